"""The count of one family's chips, for each queue and for each branch of the tree of queues.

A `QueueUsage` counts the workloads of one queue. A `Branch` counts a parent with all that is below it, and
has the parent's terms. The parent's own workloads are then one more child, with the quota that the others
leave. Above everything is the root, a `Branch` that stands for the fleet.

A lending limit makes an account *keep* part of its quota. Its parent counts those chips as in use.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from sliceway.scheduler.model.workload import Workload


def borrowed_chips(used: int, quota: int) -> int:
    return max(0, used - quota)


class Account:
    """What the queues and the branches have in common."""

    __slots__ = (
        "claimed",
        "depth",
        "floor",
        "kept",
        "limit",
        "parent",
        "past_use",
        "queue",
        "quota",
        "used",
        "weight",
    )

    def __init__(self, queue: str) -> None:
        self.queue = queue
        self.parent: Branch | None = None
        self.depth = 0  # 1 at the top of a tree
        self.quota = 0
        self.limit: float = math.inf
        self.weight: float = 1
        self.kept = 0  # the part of its quota that it does not lend
        self.used = 0
        self.claimed = 0  # what is used, and the idle chips that accounts below it keep
        self.floor = 0  # what would be claimed if nothing ran
        self.past_use: float = 0  # see `past_use.py`

    @property
    def borrowed(self) -> int:
        return self.claimed - self.quota if self.claimed > self.quota else 0

    @property
    def share(self) -> float:
        """What it has borrowed, for its weight."""
        return self.borrowed / self.weight if self.weight else math.inf

    def is_within_quota(self, chips: int) -> bool:
        """Whether it could take this many more chips without borrowing."""
        return self.claimed + chips <= self.quota

    def passes_on(self, chips: int) -> int:
        """How many of so many more chips its parent would count. The rest are ones that it keeps."""
        return chips if self.claimed >= self.kept else max(0, self.claimed + chips - self.kept)

    def above(self) -> Iterator["Branch"]:
        """Nearest first, and the root last."""
        branch = self.parent
        while branch is not None:
            yield branch
            branch = branch.parent

    def is_in(self, other: "Account") -> bool:
        """Whether it is that account, or below it."""
        return self is other or any(each is other for each in self.above())

    def depth_in_common(self, other: "Account") -> int:
        """The depth of the lowest account that holds both."""
        mine, theirs = self, other
        while mine is not theirs:
            if mine.depth < theirs.depth:
                mine, theirs = theirs, mine
            assert mine.parent is not None
            mine = mine.parent
        return mine.depth


class Branch(Account):
    """A parent queue with all that is below it."""

    __slots__ = ("children_borrowed", "children_quota")

    def __init__(self, queue: str) -> None:
        super().__init__(queue)
        self.children_quota = 0  # without that of the parent's own workloads
        self.children_borrowed = 0

    def ceiling(self) -> float:
        """The most chips that may be claimed below it."""
        return self.limit


class Root(Branch):
    """The fleet. `chips` says how many it has in service."""

    __slots__ = ("_chips", "rented")

    def __init__(self, chips: Callable[[], int]) -> None:
        super().__init__("")
        self._chips = chips
        self.rented = 0  # of those, the chips that came from an autoscaler

    def ceiling(self) -> float:
        """Lending limits keep no rented chips. Idle ones would be scaled down, and nobody would have them."""
        return max(self._chips(), self.floor + self.rented) if self.rented else self._chips()


class Overrun(NamedTuple):
    """So many chips must first be given up within an account."""

    account: Account
    chips: int
    is_kept: bool = False  # there would be room but for idle chips that a lending limit keeps


class QueueUsage(Account):
    """The workloads of one queue."""

    __slots__ = ("by_priority", "holders", "with_spares")

    def __init__(self, queue: str) -> None:
        super().__init__(queue)
        self.by_priority: dict[int, int] = {}
        self.holders: dict[Workload, int] = {}  # with their chips
        self.with_spares: dict[Workload, None] = {}

    def add(self, chips: int) -> None:
        """Count chips here and in every branch above, or with a negative number give them back."""
        account: Account = self
        more = chips
        while True:
            account.used += chips
            before = account.claimed
            after = account.claimed = before + more
            if (parent := account.parent) is None:
                return
            parent.children_borrowed += max(after, account.quota) - max(before, account.quota)
            if kept := account.kept:
                more = max(after, kept) - max(before, kept)
            account = parent

    @contextmanager
    def without(self, chips: int) -> Iterator[None]:
        """For a what-if: the counts are as if it had given these chips back."""
        self.add(-chips)
        try:
            yield
        finally:
            self.add(chips)

    @property
    def is_independent(self) -> bool:
        """Whether only its own limit can hold it back: it has no parent, and no idle chips are kept."""
        parent = self.parent
        return parent is not None and parent.parent is None and parent.claimed == parent.used

    def over_limit(self, chips: int) -> float:
        """How far this many more chips would take it beyond its own limit."""
        return max(0, self.used + chips - self.limit)

    def chips_below(self, priority: int) -> int:
        return sum([chips for level, chips in self.by_priority.items() if level < priority])

    def guarantee(self, chips: int) -> int:
        """The depth of the lowest account whose quota covers this many more chips, or 0 if none does.

        The chips are not borrowed from any queue outside that account.
        """
        account: Account = self
        while account.parent is not None and account.claimed + chips > account.quota:
            chips = account.passes_on(chips)
            account = account.parent
        return account.depth

    def overruns(self, chips: int) -> list[Overrun]:
        """The limits and lending limits that this many more chips would break, nearest first.

        A lending limit binds only borrowers. A workload that a quota covers must reclaim what it can
        before it uses kept chips, or the borrowers would in effect have those.
        """
        found = [Overrun(self, int(over))] if (over := self.used + chips - self.limit) > 0 else []
        if self.is_independent:
            return found
        account: Account = self
        more = chips
        reclaimable = math.inf
        for branch in self.above():
            if reclaimable == math.inf and account.is_within_quota(more):
                reclaimable = 0
            reclaimable += branch.children_borrowed - account.borrowed
            more = account.passes_on(more)
            over = branch.used + chips - branch.limit
            over_kept: float = 0
            if branch.claimed + more > branch.used + chips:
                over_kept = min(branch.claimed + more - branch.ceiling(), more, reclaimable)
            if over > 0 or over_kept > 0:
                found.append(Overrun(branch, int(max(over, over_kept)), is_kept=over <= 0))
            account = branch
        return found

    def lasting_overrun(self, chips: int) -> Overrun | None:
        """The nearest limit or lending limit that this many chips would break even if nothing else ran."""
        if chips > self.limit:
            return Overrun(self, int(chips - self.limit))
        account: Account = self
        more = chips
        borrows = True
        for branch in self.above():
            if chips > branch.limit:
                return Overrun(branch, int(chips - branch.limit))
            borrows = borrows and account.floor + more > account.quota
            more = max(account.floor + more, account.kept) - max(account.floor, account.kept)
            if borrows and branch.floor + more > max(chips, ceiling := branch.ceiling()):
                return Overrun(branch, int(branch.floor + more - ceiling), is_kept=True)
            account = branch
        return None

    def could_ever_hold(self, chips: int) -> bool:
        return self.lasting_overrun(chips) is None
