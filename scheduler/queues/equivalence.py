"""Pending workloads of one queue that ask for the same thing.

When the first of such a class cannot start, the rest cannot either, unless a time limit lets one backfill.
"""

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Hashable
from operator import itemgetter
from typing import NamedTuple

from sliceway.scheduler.model.workload import Workload

CHUNK = 64


class Order(NamedTuple):
    """A workload's place in its queue. The smallest goes first."""

    minus_priority: int
    waits_its_turn: bool  # false for one that lost its gang to a fault
    submitted_at: float
    arrival: int


Member = tuple[Order, Workload]


def order(workload: Workload) -> Order:
    if workload.growth and workload.slices:
        since = max(workload.submitted_at, workload.growth.since)
        return Order(-workload.spec.priority, True, since, workload.arrival)
    since = max(workload.submitted_at, workload.grew_at) if workload.grew_at else workload.submitted_at
    return Order(-workload.spec.priority, not workload.first_in_line, since, workload.arrival)


class EquivalenceClass:
    """Its members in order, with an index of their time limits."""

    __slots__ = ("_chunks", "_shortest", "key", "members", "queue")

    def __init__(self, queue: str, key: Hashable) -> None:
        self.queue = queue
        self.key = key
        self.members: list[Member] = []
        # The members that have time limits, in order and in chunks, so that a search can skip a whole chunk.
        self._chunks: list[list[tuple[Order, float, Workload]]] = []
        self._shortest: list[float] = []  # the least time left in each chunk

    def __lt__(self, other: "EquivalenceClass") -> bool:
        """Breaks a tie in a cycle's heap, where a requeued victim can be under both its old and new class."""
        return len(self.members) < len(other.members)

    @property
    def least_time_left(self) -> float:
        return min(self._shortest, default=math.inf)

    def add(self, place: Order, workload: Workload) -> None:
        insort(self.members, (place, workload))
        if workload.spec.time_limit is None:
            return
        # A gang uses up its time while it waits for more slices, so any amount may be left.
        left = -math.inf if workload.slices else workload.spec.time_limit - workload.held_seconds
        if not self._chunks:
            self._chunks.append([(place, left, workload)])
            self._shortest.append(left)
            return
        at = self._chunk_of(place)
        chunk = self._chunks[at]
        insort(chunk, (place, left, workload))
        self._shortest[at] = min(self._shortest[at], left)
        if len(chunk) >= 2 * CHUNK:
            self._replace(at, chunk[:CHUNK], chunk[CHUNK:])

    def remove(self, place: Order) -> None:
        del self.members[bisect_left(self.members, (place,))]
        if self._chunks:
            at = self._chunk_of(place)
            chunk = self._chunks[at]
            index = bisect_left(chunk, (place,))
            if index < len(chunk) and chunk[index][0] == place:
                del chunk[index]
                self._replace(at, chunk)

    def with_time_limits(self) -> list[Workload]:
        return [workload for chunk in self._chunks for _, _, workload in chunk]

    def after(self, place: Order) -> Member | None:
        """The first member behind this place."""
        index = bisect_right(self.members, place, key=itemgetter(0))
        return self.members[index] if index < len(self.members) else None

    def first_to_end_by(self, deadline: float, now: float, behind: Order) -> Member | None:
        """The first member behind a place whose time limit would end it by the deadline."""
        for at in range(self._chunk_of(behind), len(self._chunks)):
            if now + self._shortest[at] <= deadline:
                for place, left, workload in self._chunks[at]:
                    if now + left <= deadline and place > behind:
                        return place, workload
        return None

    def _chunk_of(self, place: Order) -> int:
        return max(0, bisect_right(self._chunks, place, key=lambda chunk: chunk[0][0]) - 1)

    def _replace(self, at: int, *chunks: list[tuple[Order, float, Workload]]) -> None:
        self._chunks[at : at + 1] = [chunk for chunk in chunks if chunk]
        self._shortest[at : at + 1] = [min(map(itemgetter(1), chunk)) for chunk in chunks if chunk]
