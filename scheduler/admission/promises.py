"""Holding a backfilled job to the time limit on which it passed a waiting one.

The job may raise or drop its `timeLimit` later. If the job that it passed is then still waiting at the
time that it was promised, the backfilled job is evicted for it.
"""

from sliceway.scheduler.admission import reservations
from sliceway.scheduler.admission.plan import resource_quota_allows
from sliceway.scheduler.lifecycle import allocation, eviction
from sliceway.scheduler.model.replica import Replica, ReplicaStage
from sliceway.scheduler.model.slices import Slice
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.stages import Stage
from sliceway.scheduler.model.workload import Workload
from sliceway.scheduler.queues.equivalence import order
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer

RECHECK_SECONDS = 2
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
    """One of the job's promises is due, and its time limit has not ended it."""
    if not job.keeps_chips:
        return
    held = job.time_held(state.now)
    due = max(held, min(job.promises.values()))
    for blocked_id in [each for each, limit in job.promises.items() if limit <= due]:
        blocked = state.jobs.get(blocked_id) or state.serving.replicas.get(blocked_id)
        if blocked is None or not _still_waits_behind(job, blocked):
            del job.promises[blocked_id]
            if blocked := _next_in_line(state, job):
                job.promises[blocked.id] = due
        if blocked and _could_use_chips(state, blocked):
            del job.promises[blocked.id]
            job.first_in_line = False
            if isinstance(blocked, Job):
                state.changed[blocked.id] = None
            eviction.evict(state, job, blocked)
            return
    if any(limit <= due for limit in job.promises.values()):
        # An eviction would not help yet. After a change of leader, for one, every queued job is gated.
        state.after(RECHECK_SECONDS, Timer.PROMISE, job)
    else:
        allocation.watch_time_limit(state, job)


def _next_in_line(state: State, job: Job) -> Job | Replica | None:
    """An earlier job that this one passed too, but that had no reservation then: another held it."""
    usage = state.quotas.of(job)
    with usage.without(chips := usage.holders.get(job, 0)):
        guarantee = usage.guarantee(chips)
    for each in reservations.in_order(state, job.family):
        other = state.jobs.get(each.workload.id) or state.serving.replicas.get(each.workload.id)
        if other and other.arrival < job.arrival and _still_waits_behind(job, other):
            usable = state.indexes.get(other.request, include_releasing=True).by_domain
            if each.concerns(usage, guarantee) and any(slice_.domain in usable for slice_ in job.slices):
                return other
    return None


def _still_waits_behind(job: Job, blocked: Job | Replica) -> bool:
    if blocked.stage not in (Stage.QUEUED, Stage.COMPILING, ReplicaStage.QUEUED):
        return False
    # If the job now ranks ahead in their queue, a new submission would go first too.
    return job.queue != blocked.queue or order(blocked) < order(job)


def _could_use_chips(state: State, blocked: Workload) -> bool:
    size = blocked.spec.fewest_slices
    if blocked not in state.pending or resource_quota_allows(state, blocked) < size:
        return False
    return state.indexes.get(blocked.request, include_releasing=True).capacity() >= size
