"""The order in which an admission cycle tries a family's pending workloads."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field

from sliceway.scheduler.queues.equivalence import EquivalenceClass, Member
from sliceway.scheduler.queues.ordering import FamilyOrdering, Head, Ranking, Turn
from sliceway.scheduler.queues.quota import Quotas


@dataclass(slots=True)
class _Cursor:
    """How far the walk has come in one queue."""

    rest: Iterator[Head]  # the classes that are not in the heap yet
    heap: list[Head] = field(default_factory=list)
    turn: Turn | None = None  # its entry among the turns; any other is out of date

    def pull(self) -> None:
        if head := next(self.rest, None):
            heapq.heappush(self.heap, head)


class Walk:
    """Takes the first workload of the queue whose turn it is, again and again.

    It opens a queue only when its turn comes or its use changes, so a short walk is cheap with many queues.
    """

    def __init__(self, ordering: FamilyOrdering, quotas: Quotas) -> None:
        ordering.refresh(quotas)
        self.ordering = ordering
        self._quotas = quotas
        self._cursors: dict[str, _Cursor] = {}
        self._turns: list[Turn] = []  # a heap, of the queues that are open
        self._unopened = 0  # an index into the ordering's turns
        self._moved: dict[str, None] = {}  # queues whose turn must be worked out again
        self._finished: set[EquivalenceClass] = set()
        self._left = len(ordering.queues)

    def take(self) -> Head | None:
        """The next workload to try. Call `follow` before taking another."""
        self._catch_up()
        turns = self.ordering.turns
        while self._unopened < len(turns) and turns[self._unopened][1] in self._cursors:
            self._unopened += 1
        while self._turns and self._cursors[self._turns[0][1]].turn is not self._turns[0]:
            heapq.heappop(self._turns)
        if self._unopened < len(turns) and (not self._turns or turns[self._unopened] < self._turns[0]):
            name = turns[self._unopened][1]
        elif self._turns:
            name = heapq.heappop(self._turns)[1]
        else:
            return None
        cursor = self._open(name)
        head = heapq.heappop(cursor.heap)
        cursor.pull()
        self._moved[name] = None
        return head

    def follow(self, peers: EquivalenceClass, member: Member | None) -> None:
        """Say which member of the class that was just taken is to be tried later, if any."""
        heap = self._cursors[peers.queue].heap
        if member:
            heapq.heappush(heap, (*member, peers))
        else:
            self._finished.add(peers)
            self._left -= not heap

    def least(self, ranking: Ranking) -> float | None:
        """The least amount among those classes of a ranking that are still to be tried."""
        return next((amount for amount, _, peers in ranking if peers not in self._finished), None)

    def thresholds(self) -> list[tuple[float, str]]:
        """The preemption thresholds of some queues that are still to be tried, with the lowest among them."""
        self._catch_up()
        found = []
        for name, cursor in self._cursors.items():
            if cursor.heap:
                chips = self.least(self.ordering.queues[name].by_chips) or 0
                usage = self._quotas.get(name, self.ordering.family)
                found.append((usage.preemption_threshold(-cursor.heap[0][0].minus_priority, chips), name))
        unopened = next((each for each in self.ordering.by_threshold if each[1] not in self._cursors), None)
        return [*found, unopened] if unopened else found

    @property
    def queues_left(self) -> int:
        return self._left

    def _open(self, name: str) -> _Cursor:
        if name not in self._cursors:
            self._cursors[name] = _Cursor(iter(self.ordering.queues[name].heads))
            self._cursors[name].pull()
        return self._cursors[name]

    def _catch_up(self) -> None:
        """Admissions and evictions change the queues' shares, and with those their turns."""
        changed = self._quotas.take_changed(self.ordering.family)
        self.ordering.note_changed(changed)
        for name in self._moved | changed:
            if name in self.ordering.queues:
                cursor = self._open(name)
                cursor.turn = None
                if cursor.heap:
                    place, first, _ = cursor.heap[0]
                    usage = self._quotas.get(name, self.ordering.family)
                    cursor.turn = (usage.turn(first.chips_needed, place), name)
                    heapq.heappush(self._turns, cursor.turn)
        self._moved = {}
