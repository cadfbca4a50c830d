"""Queues' accounts, and what one job may take from others."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from sliceway.api.names import DEFAULT_QUEUE
from sliceway.scheduler.model.spec import QueueSpec
from sliceway.scheduler.model.training.job import Job


def borrowed_chips(used: int, quota: int) -> int:
    return max(0, used - quota)


def quota_to_reclaim(used: int, chips: int) -> int:
    """The least quota with which a queue may take `chips` more back from borrowers."""
    return used + chips


def priority_to_preempt(priorities: Iterable[int]) -> int:
    """The lowest priority that may evict jobs of all these priorities from its own queue."""
    return max(priorities) + 1


@dataclass(slots=True, eq=False)
class QueueUsage:
    """One queue's use of one family."""

    queue: str
    quota: int = 0
    limit: float = math.inf
    weight: float = 1
    used: int = 0
    by_priority: Counter[int] = field(default_factory=Counter)
    holders: dict[Job, int] = field(default_factory=dict)  # with their chips
    with_spares: dict[Job, None] = field(default_factory=dict)

    @property
    def borrowed(self) -> int:
        return borrowed_chips(self.used, self.quota)

    @property
    def share(self) -> float:
        return self.borrowed / self.weight if self.weight else math.inf

    def chips_below(self, priority: int) -> int:
        return sum([chips for level, chips in self.by_priority.items() if level < priority])


@dataclass(frozen=True, slots=True)
class PreemptionConstraints:
    """What a set of victims must satisfy."""

    evicts_own: bool  # whether lower priorities of the job's own queue may be among them
    own_chips: int = 0  # the fewest chips that must come from its own queue
    caps: dict[str, int] = field(default_factory=dict)  # the most chips from each other queue
    # A gang cannot be split, so one victim may straddle its queue's quota if nothing else will do.
    overshoot: bool = False


class Quotas:
    def __init__(self) -> None:
        self.queues: dict[str, QueueSpec] = {}
        self._by_family: dict[str, dict[str, QueueUsage]] = {}

    def of(self, job: Job) -> QueueUsage:
        return self.get(job.queue, job.spec.shape.family)

    def get(self, queue: str, family: str) -> QueueUsage:
        quotas = self.in_family(family)
        if queue not in quotas:
            quotas[queue] = QueueUsage(queue)
            self._configure(quotas[queue], family)
        return quotas[queue]

    def in_family(self, family: str) -> dict[str, QueueUsage]:
        return self._by_family.get(family) or self._by_family.setdefault(family, {})

    def of_queue(self, queue: str) -> dict[str, QueueUsage]:
        return {family: each[queue] for family, each in self._by_family.items() if queue in each}

    def define(self, name: str, queue: QueueSpec | None) -> None:
        if queue is None:
            self.queues.pop(name, None)
        else:
            self.queues[name] = queue
        for family, usage in self.of_queue(name).items():
            self._configure(usage, family)

    def refusal(self, job: Job, name: str) -> str | None:
        """Why the job may not use this queue."""
        queue = self.queues.get(name)
        if queue is None:
            return None if name == DEFAULT_QUEUE else f"queue {name} does not exist"
        if queue.problem:
            return f"queue {name} is invalid: {queue.problem}"
        if not queue.admits(job.spec.namespace):
            return f"queue {name} is not open to namespace {job.spec.namespace}"
        return None

    def charge(self, job: Job, chips: int) -> None:
        usage, priority = self.of(job), job.spec.priority
        usage.used += chips
        usage.by_priority[priority] += chips
        if not usage.by_priority[priority]:
            del usage.by_priority[priority]
        if held := usage.holders.get(job, 0) + chips:
            usage.holders[job] = held
            if job.spec.spare_slices:
                usage.with_spares[job] = None
        else:
            usage.holders.pop(job, None)
            usage.with_spares.pop(job, None)

    def preemption_constraints(self, job: Job, chips: int) -> list[PreemptionConstraints]:
        """The ways in which the job may make room for `chips` more, the preferred one first."""
        if not job.spec.preempts:
            return []
        own = self.of(job)
        lenders = [a for a in self.in_family(job.family).values() if a is not own and a.used > a.quota]
        borrowed = {usage.queue: usage.borrowed for usage in lenders}
        over_quota = quota_to_reclaim(own.used, chips) - own.quota
        if over_quota <= 0:
            # Others first: a victim of its own queue would be within quota, and reclaim in its turn.
            ways = (
                [(False, False), (False, True), (True, False), (True, True)] if lenders else [(True, False)]
            )
            return [
                PreemptionConstraints(evicts_own, 0, borrowed, overshoot) for evicts_own, overshoot in ways
            ]
        over_limit = int(max(0, own.used + chips - own.limit))
        constraints = [
            PreemptionConstraints(True, over_limit, _fair_caps(own, over_quota - over_limit, lenders))
        ]
        if lenders and chips <= own.quota:
            constraints += [
                PreemptionConstraints(True, max(over_quota, over_limit), borrowed, each)
                for each in (False, True)
            ]
        return constraints

    def _configure(self, usage: QueueUsage, family: str) -> None:
        queue = self.queues.get(usage.queue) or QueueSpec(usage.queue)
        usage.limit = queue.limit.get(family, math.inf)
        usage.quota = int(min(queue.quota.get(family, 0), usage.limit))
        usage.weight = queue.weight


def _fair_caps(own: QueueUsage, borrowing: int, others: list[QueueUsage]) -> dict[str, int]:
    """A borrower may take from another only so much that the other keeps at least as large a share.

    The victim can then never take it back, so fair sharing cannot loop.
    """
    if not own.weight or borrowing <= 0:
        return {}
    caps = {each.queue: each.borrowed - math.ceil(borrowing * each.weight / own.weight) for each in others}
    return {queue: cap for queue, cap in caps.items() if cap > 0}
