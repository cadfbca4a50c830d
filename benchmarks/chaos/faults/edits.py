"""What users do to their jobs, and operators to queues. An edit that would block a job is undone later."""

import asyncio

from benchmarks.chaos import workload
from benchmarks.chaos.checker import Json
from benchmarks.chaos.workload import FOR_EVER, manifest
from benchmarks.chaos.world import BACKFILL_SLICE, World
from sliceway.api import names
from sliceway.kube import paths

_QUEUE_EDITS: list[Json | None] = [
    {"quota": {"v5e": 32}},
    {"quota": {"v5e": 0, "gb200": 12, "trn2": 32}, "weight": 0},
    {"weight": 10**9},
    {"limit": {"v5e": 0, "gb200": 0, "trn2": 0, "h100": 0}},
    {"namespaces": []},
    {"quota": {"no-such-family": 10**9}},
    None,  # deleted
]
_SPEC_EDITS: list[Json] = [
    {"priorityClassName": workload.URGENT},
    {"priorityClassName": None},
    {"recovery": {"maxRestarts": 1_000_000, "hangTimeout": "3650d", "startTimeout": "3650d"}},
    {"ttlSecondsAfterFinished": 2**31 - 1},
    {"timeLimit": "3650d"},
]
_SETUP_SECONDS = 4


async def delete_job(world: World, recreate: bool = False) -> bool:
    if jobs := workload.unfinished(world):
        await workload.delete(world, job := world.rng.choice(jobs))
        if recreate:
            name = job["metadata"]["name"]
            await workload.submit(world, name.partition("-")[0], name)
    return bool(jobs)


async def suspend_or_cancel(world: World) -> bool:
    if jobs := workload.unfinished(world):
        job = world.rng.choice(jobs)
        if world.rng.random() < 0.3:
            world.checker.expected[job["metadata"]["uid"]].add("Cancelled")
            await workload.edit(world, job, cancel=True)
        else:
            await workload.edit(world, job, suspend=True)
            await asyncio.sleep(world.rng.uniform(0, 0.5))
            await workload.edit(world, job, suspend=False)
    return bool(jobs)


async def move_job(world: World) -> bool:
    """Moves a running job to a queue that is closed to it, too small, missing or open, and later on."""
    if not (jobs := workload.running(world)):
        return False
    job = world.rng.choice(jobs)
    queue = world.rng.choice([workload.PRIVATE, workload.CAPPED, "missing", *workload.TEAMS])
    # With this priority, a job that got into the private queue could evict the bystander.
    priority = world.rng.choice([{}, {"priorityClassName": workload.URGENT}])
    world.later(world.rng.uniform(1.5, 3), lambda: workload.edit(world, job, queue=names.DEFAULT_QUEUE))
    return await workload.edit(world, job, queue=queue, **priority)


async def edit_spec(world: World) -> bool:
    jobs = [job for job in workload.unfinished(world) if job["spec"].get("agent") != "Disabled"]
    return bool(jobs) and await workload.edit(world, world.rng.choice(jobs), **world.rng.choice(_SPEC_EDITS))


async def edit_queue(world: World) -> bool:
    name = world.rng.choice(workload.TEAMS)
    spec = world.rng.choice(_QUEUE_EDITS)
    world.note(f"  queue {name}: {spec}")
    if spec is None:
        await world.insist(lambda: world.client.delete(paths.queues(name)))
    else:
        await workload.define_queue(world, name, spec)
    world.later(world.rng.uniform(0.2, 2), lambda: workload.define_queue(world, name, workload.QUEUES[name]))
    return True


async def drop_time_limit(world: World) -> bool:
    """A job that was backfilled past a gang drops its time limit, and would then run for ever.

    The gang must still get its turn: if it does not, it is reported as a job that never ended.
    """
    for job in list(world.checker.jobs.values()):
        if (
            job["spec"]["accelerator"] == BACKFILL_SLICE
            and job["metadata"]["uid"] not in world.checker.deleted
        ):
            await workload.delete(world, job)  # from a try that was too slow

    async def submit(name: str, seconds: float, shows: str, *endings: str, **spec: object) -> Json:
        job = manifest(name, seconds, accelerator=BACKFILL_SLICE, **spec)
        created = await workload.create(world, job, *endings, special=True)
        if created is None:
            raise TimeoutError
        await world.until(lambda: world.status(created).get(shows), _SETUP_SECONDS)
        return created

    try:
        await submit("holder", FOR_EVER, "startedAt", "Failed", timeLimit="6s")
        gang = await submit("gang", 0.2, "expectedStart", "Succeeded", slices=2)
        backfilled = await submit("backfilled", FOR_EVER, "startedAt", "Failed", "Cancelled", timeLimit="2s")
    except TimeoutError:
        return False
    world.checker.lingering.add(backfilled["metadata"]["uid"])
    await workload.edit(world, backfilled, timeLimit=world.rng.choice([None, "1d"]))
    return "startedAt" not in world.status(gang)
