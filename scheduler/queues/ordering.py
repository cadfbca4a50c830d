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
from sliceway.scheduler.queues.accounts import Account, Branch, QueueUsage
from sliceway.scheduler.queues.books import Books
from sliceway.scheduler.queues.equivalence import EquivalenceClass, Order
from sliceway.scheduler.queues.quota import Quotas
from sliceway.scheduler.queues.standing import (
    Turn,
    threshold_of_branch,
    threshold_of_queue,
    turn_of_branch,
    turn_of_queue,
)

Head = tuple[Order, Workload, EquivalenceClass]  # the next workload to try in one class
Ranking = list[tuple[float, int, EquivalenceClass]]  # classes by some amount; the number breaks ties


@dataclass(slots=True)
class QueueOrdering:
    """One queue's classes."""

    heads: list[Head] = field(default_factory=list)
    by_chips: Ranking = field(default_factory=list)  # the fewest that a member could use


@dataclass(slots=True)
class BranchOrdering:
    """Those children of one branch that have pending workloads. `standing.py` has the keys."""

    turns: list[Turn] = field(default_factory=list)
    by_threshold: list[tuple[float, str, Account]] = field(default_factory=list)
    by_chips: list[tuple[int, str]] = field(default_factory=list)  # the fewest; the root needs none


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
        self.branches: dict[Branch, BranchOrdering] = {}  # the root too; none is empty

        self._stale: dict[EquivalenceClass, None] = {}
        self._stale_queues: dict[str, None] = {}
        self._listed: dict[EquivalenceClass | Account, list[_Listed]] = {}  # for each class and account
        self._was_in: dict[str, Branch | None] = {}  # by queue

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
        quotas.sample_past_use()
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
        self._list_accounts(queues, quotas.family(self.family))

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

    def _list_accounts(self, names: dict[str, None], books: Books) -> None:
        """Put these queues, and the branches above them, in their places among their siblings."""
        stale: dict[Account, None] = {}
        for name in names:
            # The branch that it was listed in may be gone, or be another by now.
            for start in (self._was_in.pop(name, None), books.get(name)):
                account: Account | None = start
                while account is not None and account not in stale:
                    stale[account] = None
                    account = account.parent
        for account in stale:
            self._unlist(account)
        for account in sorted(stale, key=lambda each: -each.depth):
            if isinstance(account, QueueUsage):
                self._list_queue(account)
            elif isinstance(account, Branch):
                self._list_branch(account)

    def _list_queue(self, usage: QueueUsage) -> None:
        if usage.queue not in self.classes:
            self.queues.pop(usage.queue, None)
            return
        queue = self.queues[usage.queue]
        place, first, _ = queue.heads[0]
        chips = int(queue.by_chips[0][0])
        threshold = threshold_of_queue(usage, -place.minus_priority, chips)
        self._list_child(usage, turn_of_queue(usage, first.chips_needed, place), threshold, chips)
        self._was_in[usage.queue] = usage.parent

    def _list_branch(self, branch: Branch) -> None:
        children = self.branches.get(branch)
        if children is None or not children.turns:
            self.branches.pop(branch, None)
        elif branch.parent is not None:
            chips = children.by_chips[0][0]
            threshold = threshold_of_branch(branch, children.by_threshold[0][0], chips)
            self._list_child(branch, turn_of_branch(branch, children.turns[0]), threshold, chips)

    def _list_child(self, account: Account, turn: Turn, threshold: float, chips: int) -> None:
        parent = account.parent
        assert parent is not None
        siblings = self.branches.get(parent) or self.branches.setdefault(parent, BranchOrdering())
        entries = [
            _Listed(siblings.turns, turn),
            _Listed(siblings.by_threshold, (threshold, account.queue, account)),
        ]
        if parent.parent is not None:
            entries.append(_Listed(siblings.by_chips, (account.passes_on(chips), account.queue)))
        self._list(account, entries)

    def _list(self, owner: EquivalenceClass | Account, entries: list[_Listed]) -> None:
        self._listed[owner] = entries
        for within, entry in entries:
            insort(within, entry)

    def _unlist(self, owner: EquivalenceClass | Account) -> None:
        for within, entry in self._listed.pop(owner, ()):
            del within[bisect_left(within, entry)]
