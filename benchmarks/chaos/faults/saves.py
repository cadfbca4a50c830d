"""Faults that put a job's saved progress at risk."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from benchmarks.chaos import workload
from benchmarks.chaos.checker import FINAL, Json
from benchmarks.chaos.storage import Folder
from benchmarks.chaos.world import World
from sliceway.worker.protocol import coordinator_pb2 as pb

_TROUBLES = (pb.Checkpoints.UNREADABLE, pb.Checkpoints.MISSING, pb.Checkpoints.NO_ANSWER)
_VOTE_SECONDS = 1


def _saving_jobs(world: World) -> list[Json]:
    return [job for job in workload.running(world) if "checkpoint" in job["spec"]]


async def storage_outage(world: World) -> bool:
    """A job's folder cannot be listed or written for a while, just when the job has to start or restart."""
    jobs = [job for job in _saving_jobs(world) if _folder(world, job).outage is None]
    if jobs and world.rng.random() < 0.8:
        job = world.rng.choice(jobs)
    elif not (job := await workload.submit(world, world.rng.choice(["periodic", "rack", "pair"]))):
        return False
    folder = _folder(world, job)
    trouble = world.rng.choice(_TROUBLES)
    world.note(f"  {job['metadata']['name']}: {pb.Checkpoints.Trouble.Name(trouble)} at step {folder.newest}")
    folder.set_outage(trouble)

    failed_before = folder.failed_listings
    uid = job["metadata"]["uid"]

    def is_over() -> bool:
        """A job that waits for chips meets the outage when it gets them."""
        ended = uid in world.checker.deleted or world.status(job).get("phase") in FINAL
        return ended or folder.failed_listings > failed_before

    async def end() -> None:
        with suppress(TimeoutError):
            await world.until(is_over)
        folder.set_outage(None)

    world.later(world.rng.uniform(0.2, 2), end)
    if agents := [agent for agent in world.agents.values() if agent.job == uid and agent.working]:
        world.rng.choice(agents).crash()
    return True


def _folder(world: World, job: Json) -> Folder:
    return world.folders[job["metadata"]["name"]]


async def lose_verdict(world: World) -> bool:
    """An agent's stream drops after its vote, and the order to commit the save plan is lost."""
    return await _break_vote(world, lambda order: order.decide.commit)


async def lose_proposal(world: World) -> bool:
    """An agent's stream drops before its vote, while its peers have voted and hold their workers."""
    return await _break_vote(world, lambda order: order.HasField("propose"))


async def _break_vote(world: World, lost: Callable[[pb.Order], bool]) -> bool:
    world.network.arm(lost)
    if jobs := _saving_jobs(world):
        job = world.rng.choice(jobs)
        await workload.edit(world, job, suspend=True)  # which asks for a last save
        await _await_break(world)
        await workload.edit(world, job, suspend=False)
    else:
        await _add_saving_job(world)  # whose first step starts a vote
        await _await_break(world)
    world.network.matches = None
    return world.network.broke.is_set()


async def _await_break(world: World) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(world.network.broke.wait(), _VOTE_SECONDS)


async def _add_saving_job(world: World) -> None:
    if sum("interval" in job["spec"].get("checkpoint", {}) for job in workload.unfinished(world)) < 2:
        await workload.submit(world, "periodic", queue="default")
