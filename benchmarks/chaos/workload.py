"""The jobs and queues that the faults happen to."""

import itertools

import msgspec

from benchmarks.chaos.checker import FINAL, Json
from benchmarks.chaos.workers import EXIT_CODE, SECONDS
from benchmarks.chaos.world import RENTED, World
from sliceway.api import names
from sliceway.kube import paths

NAMESPACE = "default"
URGENT = "urgent"
FOR_EVER = 1e6

# The bystander runs in a namespace and a queue of its own, within that queue's quota.
OWNER = "owner"
PRIVATE = "private"
CAPPED = "capped"
TEAMS = ("red", "blue")
QUEUES: dict[str, Json] = {
    PRIVATE: {"quota": {"v5e": 32}, "namespaces": [OWNER]},
    CAPPED: {"limit": {"v5e": 16, "trn2": 0, "gb200": 8, "h100": 4}},
    **{team: {"quota": {"v5e": 16}} for team in TEAMS},
}

_SAVES: Json = {"checkpoint": {}}
KINDS: dict[str, Json] = {
    "plain": {"accelerator": "v5e-16"},
    "pair": {"accelerator": "v5e-16", "slices": 2, **_SAVES},
    "elastic": {"accelerator": "v5e-16", "slices": 3, "minSlices": 1, **_SAVES},
    "spare": {"accelerator": "v5e-16", "spareSlices": 1},
    "compiled": {"accelerator": "trn2-32", "compile": {"command": ["compile"]}},
    "periodic": {"accelerator": "trn2-32", "checkpoint": {"interval": "1s"}},
    "rack": {"accelerator": "gb200-12", **_SAVES},
    "small": {"accelerator": "h100-4"},
    # Nothing ends a hollow pod that has no agent, but for its job's time limit.
    "agentless": {"accelerator": "gb200-8", "agent": "Disabled", "timeLimit": "4s"},
}
RENTING_KINDS: dict[str, Json] = {
    "rented": {"accelerator": RENTED[0], "slices": 2, "minSlices": 1, **_SAVES},
    "booked": {"accelerator": RENTED[1], "slices": 2},
}
_numbers = itertools.count(1)


async def prepare(world: World) -> None:
    await world.client.create(paths.priority_classes(), {"metadata": {"name": URGENT}, "value": 100})
    await world.client.create(paths.namespaces(), {"metadata": {"name": OWNER}})
    for name, spec in QUEUES.items():
        await define_queue(world, name, spec)
    # No edit touches these two, so they show whether a job got past a queue's rules.
    world.checker.most_chips[CAPPED] = QUEUES[CAPPED]["limit"]
    world.checker.most_chips[PRIVATE] = {"v5e": 32, "trn2": 0, "gb200": 0, "h100": 0}


async def define_queue(world: World, name: str, spec: Json) -> None:
    body = {"apiVersion": names.API_VERSION, "kind": names.QUEUE_KIND, "metadata": {"name": name}}
    await world.insist(lambda: world.client.patch(paths.queues(name), body | {"spec": spec}, "apply"))


def unfinished(world: World) -> list[Json]:
    """The ordinary jobs, which faults may choose from."""
    ordinary = [job for job in _present(world) if job["metadata"]["uid"] not in world.special]
    return [job for job in ordinary if job.get("status", {}).get("phase") not in FINAL]


def running(world: World) -> list[Json]:
    return [job for job in unfinished(world) if job.get("status", {}).get("phase") == "Running"]


def finished(world: World) -> list[Json]:
    return [job for job in _present(world) if job.get("status", {}).get("phase") in FINAL]


def _present(world: World) -> list[Json]:
    return [job for uid, job in world.checker.jobs.items() if uid not in world.checker.deleted]


def manifest(kind: str, seconds: float, name: str = "", exit_code: int = 0, **spec: object) -> Json:
    """A job that is named after its kind, and whose attempts each take `seconds`."""
    env = [{"name": SECONDS, "value": str(seconds)}, {"name": EXIT_CODE, "value": str(exit_code)}]
    container = {"name": "main", "image": "unused", "command": ["train"], "env": env}
    template = {"spec": {"containers": [container], "terminationGracePeriodSeconds": 1}}
    return {
        "apiVersion": names.API_VERSION,
        "kind": names.JOB_KIND,
        "metadata": {"name": name or f"{kind}-{next(_numbers):05}", "namespace": NAMESPACE},
        "spec": {"recovery": {"maxRestarts": 1000}, "template": template, **spec},
    }


async def create(world: World, job: Json, *endings: str, special: bool = False) -> Json | None:
    """Creates a job that may end in these phases. None if the API server refuses it."""
    metadata = job["metadata"]
    body = msgspec.json.encode(job)
    created = await world.insist(lambda: world.client.create(paths.jobs(metadata["namespace"]), body))
    if created:
        uid = created["metadata"]["uid"]
        world.checker.expected[uid] = set(endings)
        if special:
            world.special.add(uid)
        world.note(f"  submitted {metadata['name']} as {uid}")
    return created


async def submit(world: World, kind: str = "", name: str = "", **changes: object) -> Json | None:
    kind = kind or world.rng.choice(sorted(KINDS))
    spec = {
        **(KINDS | RENTING_KINDS)[kind],
        "queue": world.rng.choice([names.DEFAULT_QUEUE, *TEAMS]),
        **changes,
    }
    job = manifest(kind, round(world.rng.uniform(1, 4), 1), name, **spec)
    if "checkpoint" in spec:
        job["spec"]["checkpoint"] = spec["checkpoint"] | {"dir": f"/saved/{job['metadata']['name']}"}
        if not name and world.rng.random() < 0.7:
            world.folders[job["metadata"]["name"]].committed.append(100)  # it continues an earlier run
    return await create(world, job, "Failed" if "timeLimit" in spec else "Succeeded")


async def start_bystander(world: World) -> None:
    """A job whose hosts, pods and spec no fault touches. It must stay in its first attempt."""
    job = manifest("bystander", FOR_EVER, accelerator="v5e-16", slices=2, queue=PRIVATE)
    job["metadata"]["namespace"] = OWNER
    while not (created := await create(world, job, "Cancelled", special=True)):
        job["metadata"]["name"] += "x"
    world.checker.lingering.add(created["metadata"]["uid"])
    await world.until(lambda: world.status(created).get("phase") == "Running")
    world.checker.bystander = created["metadata"]["uid"]


async def edit(world: World, job: Json, **spec: object) -> bool:
    """False if the job has gone, or the API server refuses the edit."""
    metadata = job["metadata"]
    path = paths.jobs(metadata["namespace"], metadata["name"])
    patch = {"metadata": {"uid": metadata["uid"]}, "spec": spec}
    world.note(f"  {metadata['name']}: {spec}")
    return await world.insist(lambda: world.client.patch(path, patch, type=bytes)) is not None


async def delete(world: World, job: Json) -> None:
    metadata = job["metadata"]
    path = paths.jobs(metadata["namespace"], metadata["name"])
    world.checker.deleted.add(metadata["uid"])
    world.note(f"  deleting {metadata['name']}")
    await world.insist(lambda: world.client.delete(path, metadata["uid"]))
