"""All the rules of quota.

A queue's *quota* is guaranteed to it. It may *borrow* idle chips beyond that, up to its *limit*. Borrowed
chips can be reclaimed by a queue that is within its quota, and are shared between borrowers by weight.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from sliceway.api.names import DEFAULT_QUEUE
from sliceway.scheduler.model.spec import QueueSpec
from sliceway.scheduler.model.workload import Workload
from sliceway.scheduler.queues.equivalence import Order

# Preemption thresholds that are below every share.
EVICTS_OWN = -2.0
WITHIN_QUOTA = -1.0


def borrowed_chips(used: int, quota: int) -> int:
    return max(0, used - quota)


def quota_to_reclaim(used: int, chips: int) -> int:
    """The least quota with which a queue may take `chips` more back from borrowers."""
    return used + chips


def priority_to_preempt(priorities: Iterable[int]) -> int:
    """The lowest priority that may evict workloads of all these priorities from its own queue."""
    return max(priorities) + 1


@dataclass(slots=True, eq=False)
class QueueUsage:
    """One queue's use of one family."""

    queue: str
    quota: int = 0
    limit: float = math.inf
    weight: float = 1
    used: int = 0
    by_priority: dict[int, int] = field(default_factory=dict)
    holders: dict[Workload, int] = field(default_factory=dict)  # with their chips
    with_spares: dict[Workload, None] = field(default_factory=dict)

    @property
    def borrowed(self) -> int:
        return borrowed_chips(self.used, self.quota)

    @property
    def share(self) -> float:
        """What it has borrowed, for its weight."""
        return self.borrowed / self.weight if self.weight else math.inf

    def is_within_quota(self, chips: int) -> bool:
        """Whether it could take this many more chips without borrowing."""
        return self.used + chips <= self.quota

    def over_limit(self, chips: int) -> float:
        """How far this many more chips would take it beyond its limit."""
        return max(0, self.used + chips - self.limit)

    def could_ever_hold(self, chips: int) -> bool:
        return chips <= self.limit

    def turn(self, chips: int, place: Order) -> tuple[bool, float, Order]:
        """Sorts queues by their first workloads: those within quota, then the one with the smallest share."""
        return (False, 0, place) if self.is_within_quota(chips) else (True, self.share, place)

    def preemption_threshold(self, priority: int, chips: float) -> float:
        """The share that some borrower must exceed for this queue's workloads to evict anybody.

        It is a lower bound on `Quotas.preemption_constraints`, for workloads of at most this priority
        that need at least so many chips.
        """
        if self.with_spares or min(self.by_priority, default=priority) < priority:
            return EVICTS_OWN
        borrowing = self.used + chips - self.quota
        if borrowing <= 0:
            return WITHIN_QUOTA
        return borrowing / self.weight if self.weight else math.inf

    def chips_below(self, priority: int) -> int:
        return sum([chips for level, chips in self.by_priority.items() if level < priority])


@dataclass(frozen=True, slots=True)
class PreemptionConstraints:
    """What a set of victims must satisfy."""

    evicts_own: bool  # whether lower priorities of the workload's own queue may be among them
    own_chips: int = 0  # the fewest chips that must come from its own queue
    caps: dict[str, int] = field(default_factory=dict)  # the most chips from each other queue
    # A gang cannot be split, so one victim may straddle its queue's quota if nothing else will do.
    overshoot: bool = False


class Quotas:
    """The queues' definitions, and each queue's use of each family."""

    def __init__(self) -> None:
        self.queues: dict[str, QueueSpec] = {}
        # All by family.
        self._by_family: defaultdict[str, dict[str, QueueUsage]] = defaultdict(dict)
        self._users: defaultdict[str, dict[QueueUsage, None]] = defaultdict(dict)
        self._changed: defaultdict[str, dict[str, None]] = defaultdict(dict)

    def of(self, workload: Workload) -> QueueUsage:
        family = workload.spec.shape.family
        return self._by_family[family].get(workload.queue) or self.get(workload.queue, family)

    def get(self, queue: str, family: str) -> QueueUsage:
        quotas = self._by_family[family]
        if queue not in quotas:
            quotas[queue] = QueueUsage(queue)
            self._configure(quotas[queue], family)
        return quotas[queue]

    def users(self, family: str) -> Collection[QueueUsage]:
        """The queues that hold chips of the family."""
        return self._users[family]

    def borrowers(self, family: str) -> list[QueueUsage]:
        return [usage for usage in self._users[family] if usage.used > usage.quota]

    def take_changed(self, family: str) -> dict[str, None]:
        """The queues whose use of the family, or whose terms, have changed since the last call."""
        return self._changed.pop(family, {})

    def of_queue(self, queue: str) -> dict[str, QueueUsage]:
        return {family: each[queue] for family, each in self._by_family.items() if queue in each}

    def define(self, name: str, queue: QueueSpec | None) -> None:
        if queue is None:
            self.queues.pop(name, None)
        else:
            self.queues[name] = queue
        for family, usage in self.of_queue(name).items():
            self._configure(usage, family)
            self._changed[family][name] = None

    def refusal(self, workload: Workload, name: str) -> str | None:
        """Why the workload may not use this queue."""
        queue = self.queues.get(name)
        if queue is None:
            return None if name == DEFAULT_QUEUE else f"queue {name} does not exist"
        if queue.problem:
            return f"queue {name} is invalid: {queue.problem}"
        if not queue.admits(workload.spec.namespace):
            return f"queue {name} is not open to namespace {workload.spec.namespace}"
        return None

    def is_within_quota(self, workload: Workload) -> bool:
        """Whether the workload's queue could give it what it needs next without borrowing."""
        return self.of(workload).is_within_quota(workload.chips_needed)

    def headroom(self, workload: Workload, wanted: int) -> int:
        """How many of the slices that the workload wants its queue's limit allows."""
        usage = self.of(workload)
        if usage.limit == math.inf:
            return wanted
        chips = workload.spec.shape.chips
        return int(min(wanted * chips, max(0, usage.limit - usage.used))) // chips

    def charge(self, workload: Workload, chips: int) -> None:
        """Count chips against the workload's queue, or with a negative number give them back."""
        usage = self.of(workload)
        priority = workload.spec.priority
        family = workload.spec.shape.family
        usage.used += chips
        self._changed[family][usage.queue] = None
        if usage.used:
            self._users[family][usage] = None
        else:
            self._users[family].pop(usage, None)
        if at_priority := usage.by_priority.get(priority, 0) + chips:
            usage.by_priority[priority] = at_priority
        else:
            usage.by_priority.pop(priority, None)
        if held := usage.holders.get(workload, 0) + chips:
            usage.holders[workload] = held
            if workload.spec.spare_slices:
                usage.with_spares[workload] = None
        else:
            usage.holders.pop(workload, None)
            usage.with_spares.pop(workload, None)

    def preemption_constraints(self, workload: Workload, chips: int) -> list[PreemptionConstraints]:
        """The sets of rules under which the workload may evict others for `chips` more, best first.

        Within its queue's quota, it reclaims what other queues have borrowed, and evicts lower priorities
        of its own queue only if that is not enough. Beyond the quota, it evicts lower priorities of its
        own queue, and takes from other borrowers as far as fair sharing allows. Failing that, it evicts
        enough of its own queue to get back within the quota, and may then reclaim.
        """
        if not workload.spec.preempts:
            return []
        own = self.of(workload)
        borrowers = [usage for usage in self.borrowers(workload.family) if usage is not own]
        borrowed = {usage.queue: usage.borrowed for usage in borrowers}
        over_quota = quota_to_reclaim(own.used, chips) - own.quota
        if over_quota <= 0:
            # Other queues go first, because a victim from its own would reclaim from them anyway.
            ways = (
                [(False, False), (False, True), (True, False), (True, True)] if borrowers else [(True, False)]
            )
            return [
                PreemptionConstraints(evicts_own, 0, borrowed, overshoot) for evicts_own, overshoot in ways
            ]
        over_limit = int(own.over_limit(chips))
        constraints = [
            PreemptionConstraints(True, over_limit, _fair_caps(own, over_quota - over_limit, borrowers))
        ]
        if borrowers and chips <= own.quota:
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
