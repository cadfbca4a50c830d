"""Moving a job that holds chips to the queue that its spec now names.

Its charge moves only when that queue would admit a new job of its size. Until then it stays with the
queue that admitted it. A job that gives up its chips waits in the new queue like any other.
"""

from sliceway.scheduler.lifecycle import allocation
from sliceway.scheduler.model.job import Job
from sliceway.scheduler.model.reasons import WarningReason
from sliceway.scheduler.queues.pending import order
from sliceway.scheduler.state import State


def try_all(state: State) -> None:
    for job in list(state.to_move):
        obstacle = _obstacle(state, job)
        message = obstacle and f"its chips stay charged to queue {job.queue}, because {obstacle}"
        if job.warn(WarningReason.EDIT_DEFERRED, message):
            state.changed[job.id] = None
        if not obstacle:
            _move(state, job)


def _obstacle(state: State, job: Job) -> str:
    name = job.spec.queue
    if refusal := state.accounts.refusal(job, name):
        return refusal
    target = state.accounts.get(name, job.family)
    if target.used + state.accounts.of(job).holders.get(job, 0) > target.limit:
        return f"queue {name} would exceed its limit of {target.limit} {job.family} chips"
    for lane in state.line.lanes(job.family).get(name, {}).values():
        place, first = lane[0]
        size = first.spec.fewest_slices
        if (
            place < order(job)
            and not first.slices
            and size * first.spec.shape.chips <= target.limit
            and state.market.offers(first.request, soon=True).potential() >= size
        ):
            return f"{first.title} is ahead of it in queue {name}"
    return ""


def _move(state: State, job: Job) -> None:
    chips = state.accounts.of(job).holders.get(job, 0)
    state.line.leave(job)
    state.accounts.charge(job, -chips)
    allocation.adopt_queue(state, job)
    state.accounts.charge(job, chips)
    state.reservations.pop(job.family, None)
    state.to_admit[job.family] = None
    state.changed[job.id] = None
    allocation.ask_for_more(state, job)
