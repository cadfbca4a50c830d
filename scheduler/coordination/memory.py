"""Which in-memory checkpoints survive whole, and where each worker gets its part of one.

A worker's part of a checkpoint is a *shard set*. In a multislice job the workers at the same place in each
slice usually hold the same set, so one surviving copy of each set is enough. Each copy says how many ranks
held its set. A step therefore survives whole when those counts, over the distinct sets that are left, add
up to the number of ranks.

A rank's *local* state, its RNG and iterator, has no replica. The rank's own agent holds it, and so does
its keeper, an agent in another slice.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from sliceway.scheduler.coordination.orders import Source
from sliceway.scheduler.coordination.reports import Inventory, Sealed
from sliceway.scheduler.events import MemoryStep

MOST_SOURCES = 3


class _Copy(NamedTuple):
    holder: str
    sealed: Sealed


class Restore(NamedTuple):
    """Where one worker gets what it lacks."""

    sources: tuple[Source, ...]
    local_source: str
    same_layout: bool
    distrust_own: bool


@dataclass(slots=True)
class _Step:
    world: int = 0
    good: dict[str, list[_Copy]] = field(default_factory=dict)  # by shard set
    odd: list[_Copy] = field(default_factory=list)  # outvoted by their replicas
    tied: list[_Copy] = field(default_factory=list)  # differ from as many replicas as they agree with
    is_disputed: bool = False  # it has a tie, or follows one and has no replica to be compared with
    set_of_rank: dict[int, str] = field(default_factory=dict)
    local_holders: defaultdict[int, list[str]] = field(default_factory=lambda: defaultdict(list))
    has_local: bool = False

    def add(self, copy: _Copy) -> None:
        sealed = copy.sealed
        self.world = sealed.world
        self.good.setdefault(sealed.shard_set, []).append(copy)
        self.set_of_rank[sealed.rank] = sealed.shard_set
        if sealed.has_local:
            self.has_local = True
            self.local_holders[sealed.rank].append(copy.holder)

    def compare_replicas(self) -> None:
        """Follows the majority of each shard set's copies. In a tie it follows the lowest rank."""
        for shard_set, copies in self.good.items():
            by_checksum = defaultdict(list)
            for copy in copies:
                by_checksum[copy.sealed.checksum].append(copy)
            if len(by_checksum) > 1:
                best, *others = sorted(by_checksum.values(), key=_most_copies_then_lowest_rank)
                self.good[shard_set] = best
                differing = self.odd if 2 * len(best) > len(copies) else self.tied
                differing += [copy for group in others for copy in group]
        self.is_disputed = bool(self.tied)

    def inherit_doubts(self, odd_holders: set[str], tied_sets: set[str]) -> list[_Copy]:
        """Corruption carries over from earlier steps. Returns the copies that this rules out."""
        ruled_out = []
        for shard_set, copies in self.good.items():
            ruled_out += [copy for copy in copies if copy.holder in odd_holders]
            self.good[shard_set] = left = [copy for copy in copies if copy.holder not in odd_holders]
            self.is_disputed |= shard_set in tied_sets and len(left) < 2
        return ruled_out

    def is_whole(self, world: int) -> bool:
        covered = sum(copies[0].sealed.copies for copies in self.good.values() if copies)
        if not self.world or covered != self.world:
            return False
        # A gang of another size cannot use the old ranks' local state.
        needs_local = self.has_local and world == self.world
        return not needs_local or all(rank in self.local_holders for rank in range(world))


def _most_copies_then_lowest_rank(copies: list[_Copy]) -> tuple[int, int]:
    return -len(copies), min(copy.sealed.rank for copy in copies)


class MemoryCopies:
    """What a gang's agents hold at one moment. A holder is named by the address at which it serves."""

    def __init__(self, inventories: Iterable[tuple[str, Inventory]]) -> None:
        self._steps: defaultdict[MemoryStep, _Step] = defaultdict(_Step)
        self._held: dict[tuple[str, MemoryStep], Sealed] = {}
        self._distrusted: set[tuple[str, MemoryStep]] = set()
        for holder, inventory in inventories:
            for sealed in inventory.sealed:
                step = MemoryStep(sealed.attempt, sealed.step)
                self._steps[step].add(_Copy(holder, sealed))
                self._held[holder, step] = sealed
            for kept in inventory.kept:
                self._steps[MemoryStep(kept.attempt, kept.step)].local_holders[kept.rank].append(holder)
        # Each attempt's steps are judged in order. A host that is one save ahead has no replica to
        # outvote it at that step, but it may have been outvoted at the one before.
        odd_holders: defaultdict[int, set[str]] = defaultdict(set)
        tied_sets: defaultdict[int, set[str]] = defaultdict(set)
        for step in sorted(self._steps, key=lambda each: each.step):
            copies = self._steps[step]
            copies.compare_replicas()
            odd = odd_holders[step.attempt]
            tied = tied_sets[step.attempt]
            ruled_out = copies.inherit_doubts(odd, tied) if odd or tied else []
            self._distrusted.update((copy.holder, step) for copy in copies.odd + copies.tied + ruled_out)
            odd.update(copy.holder for copy in copies.odd)
            tied.update(copy.sealed.shard_set for copy in copies.tied)

    def whole_steps(self, world: int) -> tuple[MemoryStep, ...]:
        """The steps that a gang of `world` ranks could resume from, oldest first.

        A step whose replicas disagree with no majority is offered only if there is no other.
        """
        whole = [step for step, copies in self._steps.items() if copies.is_whole(world)]
        undisputed = [step for step in whole if not self._steps[step].is_disputed]
        return tuple(sorted(undisputed or whole, key=lambda each: (each.step, each.attempt)))

    def disagreement(self) -> tuple[MemoryStep, tuple[str, ...]] | None:
        """The newest step whose replicas differ, with the holders that a majority outvoted.

        A step with a majority comes before a later tie, which may only lack the copy of a rank that was
        stopped while it saved.
        """
        differing = [step for step, copies in self._steps.items() if copies.odd or copies.tied]
        if not differing:
            return None
        step = max(differing, key=lambda each: (bool(self._steps[each].odd), each.step))
        return step, tuple(copy.holder for copy in self._steps[step].odd)

    def restore(self, step: MemoryStep, holder: str, rank: int, world: int, ranks_per_slice: int) -> Restore:
        """Names the sources for the worker that has this rank in the next attempt.

        The worker learns what it needs only when it builds its state, so this is a guess that lets its
        agent fetch meanwhile. After a wrong guess the agent asks for `all_sources`.
        """
        copies = self._steps[step]
        same_layout = world == copies.world
        distrust_own = (holder, step) in self._distrusted
        own = None if distrust_own else self._held.get((holder, step))
        alike = range(rank % ranks_per_slice, copies.world, ranks_per_slice)
        wanted = copies.set_of_rank.get(rank) if same_layout else None
        wanted = wanted or next(filter(None, map(copies.set_of_rank.get, alike)), None)
        sources: tuple[Source, ...] = ()
        if wanted and not (own and own.shard_set == wanted):
            sources = _some(copies.good[wanted], start=rank // ranks_per_slice)
        local_holders = copies.local_holders.get(rank, []) if same_layout else []
        local_source = "" if holder in local_holders else next(iter(local_holders), "")
        return Restore(sources, local_source, same_layout, distrust_own)

    def all_sources(self, step: MemoryStep, rank: int) -> tuple[Source, ...]:
        return tuple(source for copies in self._steps[step].good.values() for source in _some(copies, rank))


def _some(copies: list[_Copy], start: int) -> tuple[Source, ...]:
    """Workers begin at different places in the list, so that they do not all fetch from one holder."""
    chosen = (copies[(start + offset) % len(copies)] for offset in range(min(MOST_SOURCES, len(copies))))
    return tuple(Source(copy.holder, copy.sealed.shard_set) for copy in chosen)


def keeper_of(rank: int, world: int, ranks_per_slice: int, ranks_per_host: int) -> int | None:
    """The rank that keeps this one's local state: in the next slice, or else on the next host."""
    keeper = (rank + (ranks_per_slice if world > ranks_per_slice else ranks_per_host)) % world
    return None if keeper == rank else keeper
