"""What a blocked job holds against those behind it.

It reserves every host that it could use. Another job may pass it on those only if its `timeLimit`
ends before the blocked job could start.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from sliceway.scheduler.model.job import Job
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
        pool = state.fleet.pool(self.job.family)
        # Jobs that pass do not move the start, so only departures and hosts make it stale.
        version = (pool.releases, pool.hosts_version)
        if self._start is None or self._start[0] != version:
            self._start = (version, _earliest_start(state, self.job))
        return self._start[1]

    def lets_pass(self, state: State, other: Job) -> bool:
        left = other.time_left(state.now)
        return left is not None and state.now + left <= self.start(state) < math.inf


Reserve = Callable[[State, Job, list[Reservation]], Reservation | None]


def reserve(state: State, job: Job, ahead: list[Reservation]) -> Reservation | None:
    """The reservation of a job that cannot start, unless those ahead already hold what it could use."""
    account, chips = state.accounts.of(job), job.spec.fewest_slices * job.spec.shape.chips
    within_quota = account.used + chips <= account.quota
    held = requests([each for each in ahead if each.concerns(job, within_quota)])
    if (
        chips > account.limit
        or state.market.offers(job.request, outside=held).potential() < job.spec.fewest_slices
    ):
        return None
    at_limit = account.used + chips > account.limit
    for earlier in state.reservations.get(job.family, ()):
        if (earlier.job, earlier.borrows, earlier.at_limit) == (job, not within_quota, at_limit):
            return earlier
    return Reservation(job, not within_quota, at_limit)


def requests(reservations: list[Reservation]) -> tuple[Request, ...]:
    return tuple({each.job.request: None for each in reservations})


def _earliest_start(state: State, job: Job) -> float:
    own = state.accounts.of(job)
    endings = []
    for account in state.accounts.in_family(job.family).values():
        for other in account.holders:
            if account is own and other.spec.priority < job.spec.priority and job.spec.preempts:
                endings.append((state.now, other))
            elif job.id in other.promises:
                limit = min(other.promises[job.id], other.spec.time_limit or math.inf)
                endings.append((state.now + (limit - other.time_held(state.now)), other))
            elif other.spec.time_limit is not None:
                endings.append((state.now + (other.time_left(state.now) or 0), other))
    if not endings:
        return math.inf
    vacancy = PreemptionSimulation(state.market.offers(job.request, soon=True))
    over_limit = own.used + job.spec.fewest_slices * job.spec.shape.chips - own.limit
    for when, other in sorted(endings, key=lambda ending: (ending[0], ending[1].arrival)):
        vacancy.change([slice_ for slice_ in other.slices + other.spares if slice_.booked], 1)
        over_limit -= own.holders.get(other, 0)
        if over_limit <= 0 and vacancy.most() >= job.spec.fewest_slices:
            return when
    return math.inf
