"""A job whose RAM volumes do not fit on the fleet's hosts goes on with storage alone, and says so.

The choice is made while the job waits in the queue, so all its pods are alike. A job that only has to
wait for busy hosts keeps its in-memory checkpoints.
"""

from dataclasses import replace

from sliceway.scheduler.model.reasons import WarningReason
from sliceway.scheduler.model.request import request_for
from sliceway.scheduler.model.spec import JobSpec
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.stages import Stage
from sliceway.scheduler.state import State


def spec_in_force(job: Job, asked: JobSpec) -> JobSpec:
    """The spec that the job runs with, given the one that its owner asks for."""
    if not job.memory.has_no_room:
        return asked
    job.memory.asked = asked
    if asked.without_memory is None:
        return replace(asked, memory=None)
    needs = asked.without_memory
    return replace(asked, memory=None, constraints=needs.constraints, quota_usage=needs.quota_usage)


def choose(state: State, job: Job) -> None:
    """Switch in-memory checkpoints off, or on again, for a job that has no slices and is not pending."""
    asked = job.spec
    if full := job.memory.asked:
        asked = replace(asked, memory=full.memory, constraints=full.constraints, quota_usage=full.quota_usage)
    if asked.memory is None or asked.without_memory is None:
        return
    state.memory_room.waiting.setdefault(job.family, {})[job] = None
    has_no_room = _has_no_room(state, asked)
    if has_no_room == job.memory.has_no_room:
        return
    job.memory.has_no_room = has_no_room
    job.memory.asked = None
    job.spec = spec = spec_in_force(job, asked)
    job.request = request_for(spec.shape, spec.constraints, spec.within)
    job.checkpoints.resume = replace(job.checkpoints.resume, memory=None)
    message = (
        f"too few hosts have room for checkpoint.memory.size ({asked.memory.size / (1 << 30):,.1f} GiB "
        "for each worker), on top of the memory that its pods request"
    )
    job.warn(WarningReason.MEMORY_CHECKPOINTS_OFF, message if has_no_room else "")
    state.cycles.pop(job.family, None)
    state.changed[job.id] = None


def follow_hosts(state: State, family: str) -> None:
    """Choose again for the family's pending jobs, if its hosts have changed."""
    room = state.memory_room
    if family not in room.waiting:
        return
    version = state.fleet.family(family).hosts_version
    if room.hosts_versions.get(family) == version:
        return
    room.hosts_versions[family] = version
    for job in room.waiting.pop(family):
        if job.stage is Stage.QUEUED and job in state.pending:
            state.pending.leave(job)
            choose(state, job)
            state.pending.join(job)


def _has_no_room(state: State, asked: JobSpec) -> bool:
    """Whether the RAM volumes are all that keeps the smallest gang off an empty fleet."""
    assert asked.without_memory is not None
    with_volumes = request_for(asked.shape, asked.constraints, asked.within)
    if state.indexes.get(with_volumes).capacity() >= asked.fewest_slices:
        return False
    without = request_for(asked.shape, asked.without_memory.constraints, asked.within)
    return state.indexes.get(without).capacity() >= asked.fewest_slices
