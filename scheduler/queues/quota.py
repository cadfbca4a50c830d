"""The rules of quota, and the one door to the modules that hold them.

A queue's *quota* is guaranteed to it. It may *borrow* idle chips beyond that, up to its *limit* and those
of its parents, and as far as others' *lending limits* allow. Borrowed chips can be reclaimed by a queue
that is within its quota, and are shared between borrowers by weight.

`tree.py` has the queues' parents, `accounts.py` and `books.py` count chips, `reclaim.py` says who may be
evicted, `standing.py` whose turn it is, and `past_use.py` remembers borrowing.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial

from sliceway.api.names import DEFAULT_QUEUE
from sliceway.scheduler.model.borrowing import Borrower, Borrowing
from sliceway.scheduler.model.spec import QueueSpec
from sliceway.scheduler.model.workload import Workload
from sliceway.scheduler.queues.accounts import Account, QueueUsage
from sliceway.scheduler.queues.books import Books
from sliceway.scheduler.queues.past_use import PastUse
from sliceway.scheduler.queues.reclaim import PreemptionConstraints, ways_to_evict
from sliceway.scheduler.queues.tree import QueueTree


def quota_to_reclaim(used: int, chips: int) -> int:
    """The least quota with which a queue may take `chips` more back from borrowers."""
    return used + chips


def priority_to_preempt(priorities: Iterable[int]) -> int:
    """The lowest priority that may evict workloads of all these priorities from its own queue."""
    return max(priorities) + 1


class Quotas:
    """The queues' definitions, and each queue's use of each family."""

    def __init__(self, chips_in_service: Callable[[str], int], clock: Callable[[], float]) -> None:
        self.queues: dict[str, QueueSpec] = {}
        self.tree = QueueTree(self.queues)
        self.books: dict[str, Books] = {}  # by family
        self.past_use: PastUse | None = None
        self._chips_in_service = chips_in_service
        self._clock = clock

    def family(self, family: str) -> Books:
        if family not in self.books:
            books = Books(family, self.queues, self.tree, partial(self._chips_in_service, family))
            self.books[family] = books
            self._follow(books, self.queues)
        return self.books[family]

    def of(self, workload: Workload) -> QueueUsage:
        try:
            return self.books[workload.spec.shape.family].usage[workload.queue]
        except KeyError:
            return self.get(workload.queue, workload.family)

    def get(self, queue: str, family: str) -> QueueUsage:
        return self.family(family).get(queue)

    def users(self, family: str) -> Collection[QueueUsage]:
        """The queues that hold chips of the family."""
        return self.family(family).users

    def borrowers(self, family: str) -> list[QueueUsage]:
        return [usage for usage in self.family(family).users if usage.used > usage.quota]

    def take_changed(self, family: str) -> dict[str, None]:
        """The queues whose use of the family, or whose terms, have changed since the last call."""
        books = self.family(family)
        changed, books.changed = books.changed, {}
        return changed

    def of_queue(self, queue: str) -> dict[str, Account]:
        """By family. A parent's account counts all that is below it."""
        return {family: books.outer(queue) for family, books in self.books.items()}

    def define(self, name: str, queue: QueueSpec | None) -> list[str]:
        """Create, edit or remove a queue. Returns the queues that may have moved in the tree."""
        above = list(self.tree.ancestors(name))
        if queue is None:
            self.queues.pop(name, None)
            if self.past_use:
                self.past_use.forget(name)
        else:
            self.queues[name] = queue
        moved = self.tree.update(name)
        for books in self.books.values():
            if moved:
                books.move(moved)
            else:
                books.configure(name)
            if self.past_use:
                self._follow(books, [name, *moved, *above, *self.tree.ancestors(name)])
        return moved

    def remember_past_use(self, half_life: float) -> None:
        self.past_use = PastUse(half_life)

    def restore_past_use(self, queue: str, records: Iterable[tuple[Borrower, Borrowing]]) -> None:
        if self.past_use:
            self.past_use.restore(queue, records, self._clock())
            for books in self.books.values():
                self._follow(books, [queue])

    def sample_past_use(self) -> None:
        if self.past_use:
            self.past_use.sample(self.books.values(), self._clock())

    def problem(self, name: str) -> str:
        """Why a queue that exists admits no jobs, or nothing."""
        return self.queues[name].problem or self.tree.refusal(name)

    def refusal(self, workload: Workload, name: str) -> str | None:
        """Why the workload may not use this queue."""
        queue = self.queues.get(name)
        if queue is None:
            return None if name == DEFAULT_QUEUE else f"queue {name} does not exist"
        if problem := self.problem(name):
            return f"queue {name} is invalid: {problem}"
        if not queue.admits(workload.spec.namespace):
            return f"queue {name} is not open to namespace {workload.spec.namespace}"
        return None

    def is_within_quota(self, workload: Workload) -> bool:
        """Whether the workload's queue could give it what it needs next without borrowing."""
        return self.of(workload).is_within_quota(workload.chips_needed)

    def headroom(self, workload: Workload, wanted: int) -> int:
        """How many of the slices that the workload wants the limits and lending limits allow."""
        usage = self.of(workload)
        chips = workload.spec.shape.chips
        if not usage.is_independent:
            return _most(wanted, lambda count: bool(usage.overruns(count * chips)))
        if usage.limit == math.inf:
            return wanted
        return int(min(wanted * chips, max(0, usage.limit - usage.used))) // chips

    def below_limits(self, workload: Workload, promised: Mapping[tuple[str, str], int]) -> float:
        """How many more chips the limits of its queue and of those above allow, whatever is lent.

        `promised` has chips that count although they are not held yet, by queue and family.
        """
        usage = self.of(workload)
        limited = [each for each in (usage, *usage.above()) if each.limit != math.inf]
        if not limited:
            return math.inf
        others = [(self.get(*key), chips) for key, chips in promised.items() if key[1] == workload.family]
        return min(
            each.limit - each.used - sum(chips for other, chips in others if other.is_in(each))
            for each in limited
        )

    def lendable(self, workload: Workload, wanted: int) -> int:
        """The same for slices that replace lost ones. A limit that was lowered since does not stop those."""
        usage = self.of(workload)
        chips = workload.spec.shape.chips
        if usage.is_independent:
            return wanted
        return _most(wanted, lambda count: any(each.is_kept for each in usage.overruns(count * chips)))

    def charge(self, workload: Workload, chips: int) -> None:
        """Count chips against the workload's queue, or with a negative number give them back."""
        usage = self.of(workload)
        priority = workload.spec.priority
        books = self.books[workload.spec.shape.family]
        usage.add(chips)
        books.changed[usage.queue] = None
        if usage.used:
            books.users[usage] = None
        else:
            books.users.pop(usage, None)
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
        if self.past_use:
            self.past_use.follow(books, usage.queue, self._clock())

    def preemption_constraints(self, workload: Workload, chips: int) -> list[PreemptionConstraints]:
        """The sets of rules under which the workload may evict others for `chips` more, best first."""
        if not workload.spec.preempts:
            return []
        return ways_to_evict(self.of(workload), chips, self.borrowers(workload.family))

    def _follow(self, books: Books, queues: Iterable[str]) -> None:
        if self.past_use:
            for queue in queues:
                self.past_use.follow(books, queue, self._clock())
                books.changed[queue] = None


def _most(wanted: int, is_too_many: Callable[[int], bool]) -> int:
    if wanted <= 0 or not is_too_many(wanted):
        return wanted
    return bisect_left(range(1, wanted), True, key=is_too_many)
