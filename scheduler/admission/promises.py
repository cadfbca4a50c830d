"""Holding a backfilled job to the time limit on which it passed a waiting one.

The job may raise or drop its `timeLimit` later. If the job that it passed is then still waiting at the
time that it was promised, the backfilled job is evicted for it.
"""

from sliceway.scheduler.lifecycle import allocation, eviction
from sliceway.scheduler.model.slices import Slice
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.workload import Workload
from sliceway.scheduler.queues.pending import order
from sliceway.scheduler.state import State

FURTHEST_PROMISE = 1e10  # seconds; the record cannot hold much more


def make(state: State, job: Job, taken: list[Slice], passed: dict[Workload, float]) -> None:
    """The job has taken these slices ahead of these workloads, which expect to start at these times."""
    for blocked, start in passed.items():
        usable = state.indexes.get(blocked.request, include_releasing=True).by_domain
        if any(slice_.domain in usable for slice_ in taken):
            # The longest limit that would have let it pass. Rounding must not make that less than its own.
            longest = max(job.time_held(state.now) + start - state.now, job.spec.time_limit or 0)
            job.promises[blocked.id] = min(longest, job.promises.get(blocked.id, FURTHEST_PROMISE))


def fall_due(state: State, job: Job) -> None:
    """The job's earliest promise is due, and its time limit has not ended it."""
    blocked_id = min(job.promises, key=job.promises.__getitem__)
    del job.promises[blocked_id]
    blocked = state.jobs.get(blocked_id)
    if blocked and job.keeps_chips and _is_still_owed(state, job, blocked):
        job.first_in_line = False
        state.changed[blocked.id] = None
        eviction.evict(state, job, blocked)
    else:
        allocation.watch_time_limit(state, job)


def _is_still_owed(state: State, job: Job, blocked: Job) -> bool:
    if blocked not in state.pending or blocked.slices:
        return False
    if job.queue == blocked.queue and order(job) < order(blocked):
        return False  # a new submission would now go first too
    return state.indexes.get(blocked.request, include_releasing=True).capacity() >= blocked.spec.fewest_slices
