"""One family's pending workloads, sorted so that an admission cycle need look only at the front.

Joining and leaving change the equivalence classes at once. The sorted lists catch up in `refresh`, at the
cost of the classes and queues that changed. They stand still in between, so a cycle can walk along them.
"""

import math
from bisect import bisect_left, insort
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sliceway.scheduler.model.request import Request
from sliceway.scheduler.model.workload import Workload
from sliceway.scheduler.queues.equivalence import EquivalenceClass, Order
from sliceway.scheduler.queues.quota import Quotas

Head = tuple[Order, Workload, EquivalenceClass]  # the next workload to try in one class
Turn = tuple[tuple[bool, float, Order], str]  # what a queue is sorted by, and its name
Ranking = list[tuple[float, int, EquivalenceClass]]  # classes by some amount; the number breaks ties


@dataclass(slots=True)
class QueueOrdering:
    """One queue's classes."""

    heads: list[Head] = field(default_factory=list)
    by_chips: Ranking = field(default_factory=list)  # the fewest that a member could use


@dataclass(slots=True)
class ShapeOrdering:
    """The classes, of all queues, that ask for one shape."""

    by_slices: Ranking = field(default_factory=list)  # the fewest that a member could use
    by_time_left: Ranking = field(default_factory=list)  # the least that a member has


class _Listed(NamedTuple):
    """An entry, and the sorted list that it is in."""

    within: list[Any]
    entry: tuple[Any, ...]


class FamilyOrdering:
    """The classes of one family."""

    def __init__(self, family: str) -> None:
        self.family = family
        self.length = 0  # in workloads
        self.requeued = 0  # how often a workload has joined after losing its gang to a fault
        self.classes: dict[str, dict[Hashable, EquivalenceClass]] = {}  # by queue; none is empty

        # As of the last refresh.
        self.queues: dict[str, QueueOrdering] = {}
        self.shapes: dict[Request, ShapeOrdering] = {}  # by the request for that shape on any host
        self.turns: list[Turn] = []
        self.by_threshold: list[tuple[float, str]] = []  # see `QueueUsage.preemption_threshold`

        self._stale: dict[EquivalenceClass, None] = {}
        self._stale_queues: dict[str, None] = {}
        self._listed: dict[EquivalenceClass | str, list[_Listed]] = {}  # for each class and each queue

    def add(self, key: Hashable, place: Order, workload: Workload) -> EquivalenceClass:
        classes = self.classes.setdefault(workload.queue, {})
        peers = classes.get(key) or classes.setdefault(key, EquivalenceClass(workload.queue, key))
        peers.add(place, workload)
        self.length += 1
        if workload.first_in_line and not workload.slices:
            self.requeued += 1
        self._stale[peers] = None
        return peers

    def remove(self, peers: EquivalenceClass, place: Order) -> None:
        peers.remove(place)
        self.length -= 1
        self._stale[peers] = None
        if not peers.members:
            classes = self.classes[peers.queue]
            del classes[peers.key]
            if not classes:
                del self.classes[peers.queue]
            if peers not in self._listed:
                del self._stale[peers]

    def note_changed(self, queues: dict[str, None]) -> None:
        """These queues' use or terms have changed."""
        self._stale_queues |= queues

    def refresh(self, quotas: Quotas) -> None:
        queues = self._stale_queues | quotas.take_changed(self.family)
        self._stale_queues = {}
        # Entries go out before any come in, because a workload may have moved from one class to another.
        for peers in self._stale:
            self._unlist(peers)
            queues[peers.queue] = None
        for peers in self._stale:
            if peers.members:
                self._list_class(peers)
        self._stale = {}
        for name in queues:
            self._unlist(name)
            if name in self.classes:
                self._list_queue(name, quotas)
            else:
                self.queues.pop(name, None)

    def _list_class(self, peers: EquivalenceClass) -> None:
        place, first = peers.members[0]
        queue = self.queues.get(peers.queue) or self.queues.setdefault(peers.queue, QueueOrdering())
        anywhere = first.request.anywhere
        shape = self.shapes.get(anywhere) or self.shapes.setdefault(anywhere, ShapeOrdering())
        slices = 1 if first.slices else first.spec.fewest_slices
        if first.slices and not place.waits_its_turn:
            slices = 0  # a cycle must reach this gang, to send it back to its usual place once it has started
        entries = [
            _Listed(queue.heads, (place, first, peers)),
            _Listed(queue.by_chips, (first.chips_needed, first.arrival, peers)),
            _Listed(shape.by_slices, (slices, first.arrival, peers)),
        ]
        if (left := peers.least_time_left) < math.inf:
            entries.append(_Listed(shape.by_time_left, (left, first.arrival, peers)))
        self._list(peers, entries)

    def _list_queue(self, name: str, quotas: Quotas) -> None:
        queue = self.queues[name]
        place, first, _ = queue.heads[0]
        usage = quotas.get(name, self.family)
        threshold = usage.preemption_threshold(-place.minus_priority, queue.by_chips[0][0])
        turn = usage.turn(first.chips_needed, place)
        self._list(name, [_Listed(self.turns, (turn, name)), _Listed(self.by_threshold, (threshold, name))])

    def _list(self, owner: EquivalenceClass | str, entries: list[_Listed]) -> None:
        self._listed[owner] = entries
        for within, entry in entries:
            insort(within, entry)

    def _unlist(self, owner: EquivalenceClass | str) -> None:
        for within, entry in self._listed.pop(owner, ()):
            del within[bisect_left(within, entry)]
