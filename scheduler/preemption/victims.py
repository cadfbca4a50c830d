"""The search for the cheapest set of victims.

The problem is a covering one, and hard in general. A greedy pass prices each further slice of each
domain; with few candidates an exhaustive pass then finds the true optimum.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from sliceway.scheduler.model.request import GroupKey
from sliceway.scheduler.model.slices import Slice
from sliceway.scheduler.model.workload import Workload
from sliceway.scheduler.placement.index import FitIndex, slots
from sliceway.scheduler.placement.what_if import PreemptionSimulation
from sliceway.scheduler.queues.accounts import Account
from sliceway.scheduler.queues.reclaim import PreemptionConstraints

EXACT_UP_TO = 12
# Added to a victim's cost, per chip: between equals, evict less, and a spare before a gang.
TIE_BREAK = 1e-6


@dataclass(slots=True, eq=False)
class Candidate:
    """A gang, one slice of an elastic gang, or one spare slice."""

    workload: Workload
    slices: tuple[Slice, ...]
    chips: int
    cost: float  # chip-seconds of unsaved work; never quite 0, so that fewer victims are better
    is_spare: bool = False
    spares: tuple["Candidate", ...] = ()  # these go when the gang does
    is_part: bool = False  # its gang goes on without it

    @property
    def queue(self) -> str:
        return self.workload.queue

    @property
    def priority(self) -> int:
        return self.workload.spec.priority

    @property
    def held_since(self) -> float | None:
        return self.workload.held_since

    @property
    def arrival(self) -> int:
        return self.workload.arrival


class Search:
    """A set of victims under construction, to make `count` slices fit in one group of domains."""

    def __init__(
        self,
        fits: FitIndex,
        group: GroupKey,
        count: int,
        candidates: list[Candidate],
        queue: str,
        constraints: PreemptionConstraints,
        serving_caps: Mapping[str, int] | None = None,
    ) -> None:
        self.serving_caps = serving_caps or {}  # what each queue's replicas borrow, if only some of them do
        self._taken_from_serving: defaultdict[str, int] = defaultdict(int)
        self.fits = fits
        self.group = group
        self.count = count
        self.candidates = candidates
        self.chosen: dict[Candidate, None] = {}
        self.queue = queue
        self._constraints = constraints
        self._simulation = PreemptionSimulation(fits)
        self._times_chosen: defaultdict[Candidate, int] = defaultdict(int)
        self._taken: defaultdict[str, int] = defaultdict(int)
        self._taken_within: defaultdict[Account, int] = defaultdict(int)  # by branch

    @property
    def available(self) -> int:
        """How many slices would fit without the chosen victims."""
        return self._simulation.available(self.group)

    @property
    def has_slices(self) -> bool:
        return self.available >= self.count

    @property
    def satisfied(self) -> bool:
        enough = self._simulation.available(self.group) >= self.count
        if enough and (needs := self._constraints.branch_needs):
            enough = all(self._taken_within[branch] >= chips for branch, chips in needs.items())
        return enough and self._taken[self.queue] >= self._constraints.own_chips

    def helps_with_limits(self, queue: str) -> bool:
        """Whether a victim in this queue is of use wherever its chips are."""
        return queue == self.queue or self._constraints.needs_chips_of(queue)

    def allows(self, candidate: Candidate) -> bool:
        """Whether adding the candidate keeps within what may be taken from its queue and its branches."""
        queue = candidate.workload.queue
        if candidate.workload.serves and self._taken_from_serving[queue] >= self.serving_caps.get(
            queue, math.inf
        ):
            return False
        if queue == self.queue:
            return True
        if self._constraints.branch_caps and not self._branches_allow(candidate):
            return False
        total = self._taken[queue] + candidate.chips
        cap = self._constraints.caps[queue]
        if total <= cap or not self._constraints.overshoot:
            return total <= cap
        largest = max(each.chips for each in (*self.chosen, candidate) if each.workload.queue == queue)
        return total - largest < cap

    def _branches_allow(self, candidate: Candidate) -> bool:
        rules = self._constraints
        for branch in rules.branches.get(candidate.queue, ()):
            total = self._taken_within[branch] + candidate.chips
            if total > (cap := rules.branch_caps.get(branch, math.inf)):
                within = (e for e in (*self.chosen, candidate) if branch in rules.branches.get(e.queue, ()))
                if not rules.overshoot or total - max(each.chips for each in within) >= cap:
                    return False
        return True

    def add(self, candidate: Candidate) -> None:
        self.chosen[candidate] = None
        self._change(candidate, 1)

    def remove(self, candidate: Candidate) -> None:
        del self.chosen[candidate]
        self._change(candidate, -1)

    def add_until_satisfied(self, candidates: Iterable[Candidate]) -> bool:
        for candidate in candidates:
            if self.satisfied:
                break
            if candidate not in self.chosen and self.allows(candidate):
                self.add(candidate)
        return self.satisfied

    def reprieve(self, in_order: Iterable[Candidate]) -> list[Candidate]:
        """Take out each of these victims without which the gang still fits, and return the rest."""
        for candidate in list(in_order):
            self.remove(candidate)
            if not self.satisfied:
                self.add(candidate)
        return list(self.chosen)

    def clear(self) -> None:
        for candidate in list(self.chosen):
            self.remove(candidate)

    def _change(self, candidate: Candidate, sign: int) -> None:
        if candidate.workload.serves:
            self._taken_from_serving[candidate.workload.queue] += sign * candidate.chips
        for each in (candidate, *candidate.spares):
            was_leaving = self._times_chosen[each] > 0
            self._times_chosen[each] += sign
            if was_leaving != (self._times_chosen[each] > 0):
                self._simulation.change(each.slices, sign)
                self._taken[each.workload.queue] += sign * each.chips
                for branch in self._constraints.branches.get(each.workload.queue, ()):
                    self._taken_within[branch] += sign * each.chips


ChooseVictims = Callable[[Search], list[Candidate] | None]


def cheapest(search: Search) -> list[Candidate] | None:
    """The victims that lose the least work, or None if all the candidates together are not enough.

    1. Add candidates in the order of the price of the slices that they block, until the gang fits.
    2. Reprieve each victim that turns out not to be needed, dearest first.
    3. If there are few candidates, try every cheaper set.
    """
    by_cost = sorted(search.candidates, key=lambda each: each.cost)
    if not search.serving_caps and _needs_all(search):
        return by_cost if _empties_the_family(search) or search.add_until_satisfied(by_cost) else None
    best = None
    if search.add_until_satisfied(_by_price(search)) or search.add_until_satisfied(by_cost):
        best = search.reprieve(sorted(search.chosen, key=lambda each: -each.cost))
    elif len(search.chosen) == len(by_cost):
        return None
    if len(by_cost) <= EXACT_UP_TO and (best is None or len(best) < len(by_cost)):
        search.clear()
        best = (
            _search_exhaustively(search, by_cost, 0, math.inf if best is None else total_cost(best)) or best
        )
    return best


def _needs_all(search: Search) -> bool:
    """Whether sparing any one candidate leaves too few chips, so that there is nothing to choose."""
    fits = search.fits
    needed = search.count * fits.request.shape.chips
    sizes = [each.chips for each in search.candidates]
    if sum(sizes) - min(sizes) >= needed or any(each.spares for each in search.candidates):
        return False
    if _empties_the_family(search) and fits.cache.installed - min(sizes) < needed:
        return True
    held = [sum([slice_.chips for slice_ in each.slices]) for each in search.candidates]
    domains = fits.cache.domains
    free = sum([chips for name in fits.by_domain for chips in domains[name].free(True).values() if chips > 0])
    return free + sum(held) - min(held) < needed


def _empties_the_family(search: Search) -> bool:
    """Whether evicting every candidate is allowed and leaves nothing booked, so that the gang surely fits."""
    own = [len(each.slices) for each in search.candidates if each.workload.queue == search.queue]
    fits = search.fits
    return sum(own) == fits.cache.booked and fits.groups[search.group].capacity >= search.count


def total_cost(victims: Iterable[Candidate]) -> float:
    return math.fsum(each.cost for each in victims)


def _search_exhaustively(
    search: Search, rest: list[Candidate], cost: float, bound: float
) -> list[Candidate] | None:
    """The cheapest way under `bound` to complete the chosen set from `rest`, which is in order of cost."""
    if search.satisfied:
        return list(search.chosen)
    best = None
    for index, candidate in enumerate(rest):
        if cost + candidate.cost >= bound - 1e-9:
            break
        if search.allows(candidate):
            search.add(candidate)
            if found := _search_exhaustively(search, rest[index + 1 :], cost + candidate.cost, bound):
                best = found
                bound = total_cost(found)
            search.remove(candidate)
    return best


def _by_price(search: Search) -> Iterator[Candidate]:
    """Candidates, in the order of the price of the slices that they stand in the way of."""
    shape = search.fits.request.shape
    holders: defaultdict[str, defaultdict[str, list[tuple[Candidate, int]]]] = defaultdict(
        lambda: defaultdict(list)
    )
    price = {}
    for candidate in sorted(search.candidates, key=lambda each: each.cost / each.chips):
        # A large victim may clear the way for several slices, which then share its cost.
        clears = max(len({slice_.domain for slice_ in candidate.slices}), candidate.chips // shape.chips)
        price[candidate] = candidate.cost / min(search.count, clears)
        for slice_ in candidate.slices:
            for host in slice_.hosts:
                holders[slice_.domain][host].append((candidate, slice_.chips_per_host))
    steps = [step for domain, on in holders.items() for step in _steps(search, domain, on, price)]
    steps.sort(key=lambda step: step[0])
    return (candidate for _, blockers in steps for candidate in blockers)


def _steps(
    search: Search, name: str, holders: dict[str, list[tuple[Candidate, int]]], price: dict[Candidate, float]
) -> Iterator[tuple[float, list[Candidate]]]:
    """For each further slice that the domain could give: its price, and who must go for it."""
    fit = search.fits.by_domain.get(name)
    if fit is None or fit.group != search.group:
        return
    domain = search.fits.cache.domains[name]
    layout = fit.layout
    free = domain.free(include_releasing=True)
    blocked: list[dict[Candidate, None]] = []
    for unit in layout.units:
        for slot in range(1, slots(unit, layout, domain.capacity) + 1):
            blockers = _blockers(unit, slot * layout.chips_per_host, free, holders)
            if blockers is not None:
                blocked.append(blockers)
    size = layout.units_per_slice
    if size > 1:
        blocked.sort(key=lambda blockers: sum([each.cost / each.chips for each in blockers]))
    elif len(blocked) > 1:
        blocked.sort(key=lambda blockers: sum([price[each] for each in blockers]))
    gone: set[Candidate] = set()
    highest_price = 0.0
    for at in range(0, len(blocked) - size + 1, size):
        step = list(
            {each: None for blockers in blocked[at : at + size] for each in blockers if each not in gone}
        )
        gone.update(step)
        # A later step builds on the earlier ones, so it may not sort before them.
        highest_price = max(highest_price, sum([price[each] for each in step]))
        yield highest_price, step


def _blockers(
    unit: tuple[str, ...], chips: int, free: dict[str, int], holders: dict[str, list[tuple[Candidate, int]]]
) -> dict[Candidate, None] | None:
    """Who must go for each host of the unit to have this many chips free. None if that cannot be done."""
    blockers: dict[Candidate, None] = {}
    for host in unit:
        short = chips - free[host]
        for candidate, held in holders.get(host, ()):
            if short <= 0:
                break
            blockers[candidate] = None
            short -= held
        if short > 0:
            return None
    return blockers
