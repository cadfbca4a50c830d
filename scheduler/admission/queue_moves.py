"""Moving a job that holds chips to the queue that its spec now names.

Its charge moves only when that queue would admit a new job of its size. Until then it stays with the
queue that admitted it. A job that gives up its chips waits in the new queue like any other.
"""

from sliceway.scheduler.lifecycle import allocation
from sliceway.scheduler.model.reasons import WarningReason
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.queues.equivalence import order
from sliceway.scheduler.state import State


def try_all(state: State) -> None:
    for job in list(state.to_move):
        problem = _why_not_admitted(state, job)
        message = problem and f"its chips stay charged to queue {job.queue}, because {problem}"
        if job.warn(WarningReason.EDIT_DEFERRED, message):
            state.changed[job.id] = None
        if not problem:
            _move(state, job)


def _why_not_admitted(state: State, job: Job) -> str:
    """Why the queue that the job names would not admit it now, or nothing."""
    name = job.spec.queue
    if refusal := state.quotas.refusal(job, name):
        return refusal
    target = state.quotas.get(name, job.family)
    source = state.quotas.of(job)
    with source.without(chips := source.holders.get(job, 0)):
        overruns = target.overruns(chips)
    if overruns and overruns[0].is_kept:
        return f"queue {name} would borrow {job.family} chips that a lendingLimit keeps"
    if overruns:
        full = overruns[0].account
        return f"queue {full.queue} would exceed its limit of {full.limit} {job.family} chips"
    for peers in state.pending.classes(job.family, name):
        place, first = peers.members[0]
        if place > order(job) or first.slices or not target.could_ever_hold(first.chips_needed):
            continue
        if state.indexes.get(first.request, include_releasing=True).capacity() >= first.spec.fewest_slices:
            return f"{first.title} is ahead of it in queue {name}"
    return ""


def _move(state: State, job: Job) -> None:
    chips = state.quotas.of(job).holders.get(job, 0)
    state.pending.leave(job)
    state.quotas.charge(job, -chips)
    allocation.adopt_queue(state, job)
    state.quotas.charge(job, chips)
    state.cycles.pop(job.family, None)
    state.to_admit[job.family] = None
    state.changed[job.id] = None
    allocation.request_scale_up(state, job)
