"""The order in which an admission cycle tries a family's pending workloads."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from sliceway.scheduler.queues.accounts import Account, Branch, QueueUsage
from sliceway.scheduler.queues.equivalence import EquivalenceClass, Member
from sliceway.scheduler.queues.ordering import BranchOrdering, FamilyOrdering, Head, Ranking
from sliceway.scheduler.queues.quota import Quotas
from sliceway.scheduler.queues.standing import (
    Turn,
    threshold_of_branch,
    threshold_of_queue,
    turn_of_branch,
    turn_of_queue,
)


@dataclass(slots=True)
class _Cursor:
    """How far the walk has come in one queue."""

    rest: Iterator[Head]  # the classes that are not in the heap yet
    heap: list[Head] = field(default_factory=list)

    def pull(self) -> None:
        if head := next(self.rest, None):
            heapq.heappush(self.heap, head)


@dataclass(slots=True)
class _Level:
    """How far the walk has come among the children of one branch."""

    listed: BranchOrdering
    unopened: int = 0  # an index into the listed turns
    # The children that are open, each with its turn if it has any left. Other turns are out of date.
    opened: dict[Account, Turn | None] = field(default_factory=dict)
    heap: list[Turn] = field(default_factory=list)

    def first(self) -> Turn | None:
        turns, heap = self.listed.turns, self.heap
        while self.unopened < len(turns) and turns[self.unopened].account in self.opened:
            self.unopened += 1
        while heap and self.opened[heap[0].account] is not heap[0]:
            heapq.heappop(heap)
        if self.unopened < len(turns) and (not heap or turns[self.unopened] < heap[0]):
            return turns[self.unopened]
        return heap[0] if heap else None


class Walk:
    """Takes the first workload of the queue whose turn it is, again and again.

    Siblings take turns at every level of the tree. The walk opens a queue or a branch only when its turn
    comes or its use changes, so a short walk is cheap with many queues.
    """

    def __init__(self, ordering: FamilyOrdering, quotas: Quotas) -> None:
        ordering.refresh(quotas)
        self.ordering = ordering
        self._quotas = quotas
        self._books = quotas.family(ordering.family)
        self._cursors: dict[str, _Cursor] = {}
        self._levels: dict[Branch, _Level] = {}
        self._moved: dict[str, None] = {}  # queues whose turn must be worked out again
        self._finished: set[EquivalenceClass] = set()
        self._skipped: dict[Branch, None] = {}
        self._blocked_in = Counter[Branch]()
        self._shares: dict[Branch, float] | None = None
        self._left = len(ordering.queues)

    def take(self) -> Head | None:
        """The next workload to try. Call `follow` before taking another."""
        if (turn := self.next_turn()) is None:
            return None
        cursor = self._open(turn.queue)
        head = heapq.heappop(cursor.heap)
        cursor.pull()
        self._moved[turn.queue] = None
        return head

    def next_turn(self) -> Turn | None:
        self._catch_up()
        return self._level(self._books.root).first()

    def follow(self, peers: EquivalenceClass, member: Member | None) -> None:
        """Say which member of the class that was just taken is to be tried later, if any."""
        heap = self._cursors[peers.queue].heap
        if member:
            heapq.heappush(heap, (*member, peers))
        else:
            self._finished.add(peers)
            self._left -= not heap

    def skip(self, branch: Branch) -> None:
        """Leave out all that is left in the branch, until `resume`."""
        self._skipped[branch] = None
        self._set_turn(branch, None)

    def is_due_a_look(self, branch: Branch) -> bool:
        """Count a workload that the branch's limit holds back. True whenever their number has doubled."""
        self._blocked_in[branch] += 1
        return self._blocked_in[branch].bit_count() == 1

    def highest_shares(self) -> dict[Branch, float]:
        """For each branch in which a child borrows: the highest share of any."""
        self._catch_up()
        if self._shares is None:
            shares: dict[Branch, float] = {}
            self._shares = shares
            for usage in self._quotas.borrowers(self.ordering.family):
                account: Account = usage
                while account.borrowed and (parent := account.parent) is not None:
                    shares[parent] = max(shares.get(parent, 0), account.share)
                    account = parent
        return self._shares

    def is_skipped(self, branch: Branch) -> bool:
        return branch in self._skipped or any(each in self._skipped for each in branch.above())

    def resume(self) -> None:
        skipped, self._skipped = self._skipped, {}
        for branch in skipped:
            self._set_turn(branch, self._turn_of(branch))

    def least(self, ranking: Ranking) -> float | None:
        """The least amount among those classes of a ranking that are still to be tried."""
        return next((amount for amount, _, peers in ranking if peers not in self._finished), None)

    def least_chips(self, branch: Branch) -> int:
        """A lower bound on what any workload in a branch below the root would add to its count."""
        level = self._level(branch)
        opened = [
            each.passes_on(self.least_chips(each) if isinstance(each, Branch) else self._least_chips(each))
            for each, turn in level.opened.items()
            if turn
        ]
        return min([*opened, *(chips for chips, _ in level.listed.by_chips[:1])], default=0)

    def lowest_threshold(self, branch: Branch) -> float:
        """The lowest preemption threshold among the branch's children that are still to be tried."""
        self._catch_up()
        level = self._level(branch)
        unopened = (threshold for threshold, _, each in level.listed.by_threshold if each not in level.opened)
        opened = (self.threshold(each) for each, turn in level.opened.items() if turn)
        return min([next(unopened, math.inf), *opened])

    def threshold(self, account: Account) -> float:
        """The preemption threshold of a branch, or of a queue that is open and has workloads left."""
        if isinstance(account, Branch):
            return threshold_of_branch(account, self.lowest_threshold(account), self.least_chips(account))
        assert isinstance(account, QueueUsage)
        priority = -self._cursors[account.queue].heap[0][0].minus_priority
        return threshold_of_queue(account, priority, self._least_chips(account))

    @property
    def queues_left(self) -> int:
        return self._left

    def _least_chips(self, usage: Account) -> int:
        return int(self.least(self.ordering.queues[usage.queue].by_chips) or 0)

    def _open(self, name: str) -> _Cursor:
        if name not in self._cursors:
            self._cursors[name] = _Cursor(iter(self.ordering.queues[name].heads))
            self._cursors[name].pull()
        return self._cursors[name]

    def _level(self, branch: Branch) -> _Level:
        if branch not in self._levels:
            self._levels[branch] = _Level(self.ordering.branches.get(branch) or BranchOrdering())
        return self._levels[branch]

    def _catch_up(self) -> None:
        """Admissions and evictions change the queues' shares, and with those their turns."""
        if not (self._moved or self._books.changed):
            return
        changed = self._quotas.take_changed(self.ordering.family)
        self.ordering.note_changed(changed)
        if changed:
            self._shares = None
        for name in self._moved | changed:
            usage = self._books.get(name)
            turn = None
            if name in self.ordering.queues and (heap := self._open(name).heap):
                place, first, _ = heap[0]
                turn = turn_of_queue(usage, first.chips_needed, place)
            self._set_turn(usage, turn)
        self._moved = {}

    def _set_turn(self, account: Account, turn: Turn | None) -> None:
        """Give the account a new turn among its siblings, and so each branch above it."""
        while (parent := account.parent) is not None:
            level = self._level(parent)
            level.opened[account] = turn
            if turn:
                heapq.heappush(level.heap, turn)
            if parent.parent is None:
                return
            account, turn = parent, self._turn_of(parent)

    def _turn_of(self, branch: Branch) -> Turn | None:
        first = None if branch in self._skipped else self._level(branch).first()
        return turn_of_branch(branch, first) if first else None
