"""Holding a backfilled job to the time limit on which it passed a waiting one.

The job may raise or drop its `timeLimit` later. If the job that it passed is then still waiting at the
time that it was promised, the backfilled job is evicted for it.
"""

from sliceway.scheduler.admission.backfill import Reservation
from sliceway.scheduler.lifecycle import allocation
from sliceway.scheduler.model.slices import Slice
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.preemption import eviction
from sliceway.scheduler.queues.pending import order
from sliceway.scheduler.state import State


def make(state: State, job: Job, taken: list[Slice], passed: list[Reservation]) -> None:
    """The job has taken these slices by passing these reservations."""
    for reservation in passed:
        usable = state.indexes.get(reservation.job.request, include_releasing=True).by_domain
        if any(slice_.domain in usable for slice_ in taken):
            # The longest limit that would have let it pass. Rounding must not make it less than its own.
            longest = max(
                job.time_held(state.now) + reservation.start(state) - state.now, job.spec.time_limit or 0
            )
            blocked = reservation.job.id
            job.promises[blocked] = min(longest, job.promises.get(blocked, longest))


def fall_due(state: State, job: Job) -> None:
    """The job's earliest promise is due, and its time limit has not ended it."""
    blocked_id = min(job.promises, key=job.promises.__getitem__)
    del job.promises[blocked_id]
    blocked = state.jobs.get(blocked_id)
    if blocked and job.keeps_chips and _is_still_owed(state, job, blocked):
        eviction.evict(state, job, blocked)
    else:
        allocation.watch_time_limit(state, job)


def _is_still_owed(state: State, job: Job, blocked: Job) -> bool:
    if blocked not in state.pending or blocked.slices:
        return False
    if job.queue == blocked.queue and order(job) < order(blocked):
        return False  # a new submission would now go first too
    return state.indexes.get(blocked.request, include_releasing=True).capacity() >= blocked.spec.fewest_slices
