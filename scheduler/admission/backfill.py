"""What a blocked job holds against those behind it.

It reserves every host that it could use. Another job may pass it on those only if its `timeLimit`
ends before the blocked job could start.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.placement.index import Request
from sliceway.scheduler.placement.what_if import PreemptionSimulation
from sliceway.scheduler.state import State


@dataclass(slots=True, eq=False)
class Reservation:
    job: Job
    borrows: bool
    # A job that is held back by its queue's limit has no claim against other queues.
    at_limit: bool
    _start: tuple[tuple[int, int], float] | None = None

    def concerns(self, other: Job, within_quota: bool) -> bool:
        """A borrower cannot keep another queue from its quota."""
        if other.queue == self.job.queue:
            return True
        return not self.at_limit and not (self.borrows and within_quota)

    def start(self, state: State) -> float:
        """When the blocked job starts at the latest, or infinity if time limits do not tell."""
        cache = state.fleet.family(self.job.family)
        # Jobs that pass do not move the start, so only departures and hosts make it stale.
        version = (cache.releases, cache.hosts_version)
        if self._start is None or self._start[0] != version:
            self._start = (version, _earliest_start(state, self.job))
        return self._start[1]

    def lets_pass(self, state: State, other: Job) -> bool:
        left = other.time_left(state.now)
        return left is not None and state.now + left <= self.start(state) < math.inf


Reserve = Callable[[State, Job, list[Reservation]], Reservation | None]


def reserve(state: State, job: Job, ahead: list[Reservation]) -> Reservation | None:
    """The reservation of a job that cannot start, unless those ahead already hold what it could use."""
    usage, chips = state.quotas.of(job), job.spec.fewest_slices * job.spec.shape.chips
    within_quota = usage.used + chips <= usage.quota
    held = requests([each for each in ahead if each.concerns(job, within_quota)])
    if (
        chips > usage.limit
        or state.indexes.get(job.request, excluding=held).capacity() < job.spec.fewest_slices
    ):
        return None
    at_limit = usage.used + chips > usage.limit
    for earlier in state.reservations.get(job.family, ()):
        if (earlier.job, earlier.borrows, earlier.at_limit) == (job, not within_quota, at_limit):
            return earlier
    return Reservation(job, not within_quota, at_limit)


def requests(reservations: list[Reservation]) -> tuple[Request, ...]:
    return tuple({each.job.request: None for each in reservations})


def _earliest_start(state: State, job: Job) -> float:
    own = state.quotas.of(job)
    endings = []
    for usage in state.quotas.in_family(job.family).values():
        for other in usage.holders:
            if usage is own and other.spec.priority < job.spec.priority and job.spec.preempts:
                endings.append((state.now, other))
            elif job.id in other.promises:
                limit = min(other.promises[job.id], other.spec.time_limit or math.inf)
                endings.append((state.now + (limit - other.time_held(state.now)), other))
            elif other.spec.time_limit is not None:
                endings.append((state.now + (other.time_left(state.now) or 0), other))
    if not endings:
        return math.inf
    simulation = PreemptionSimulation(state.indexes.get(job.request, include_releasing=True))
    over_limit = own.used + job.spec.fewest_slices * job.spec.shape.chips - own.limit
    for when, other in sorted(endings, key=lambda ending: (ending[0], ending[1].arrival)):
        simulation.change([slice_ for slice_ in other.slices + other.spares if slice_.booked], 1)
        over_limit -= own.holders.get(other, 0)
        if over_limit <= 0 and simulation.most() >= job.spec.fewest_slices:
            return when
    return math.inf
