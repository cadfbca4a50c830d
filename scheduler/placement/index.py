"""An index of where slices of one kind fit, kept up to date at the cost of the domains that changed."""

import math
from bisect import bisect_left, insort
from collections import OrderedDict, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sliceway.scheduler.model.request import GroupKey, Request
from sliceway.scheduler.placement.fleet import Domain, FamilyCache, Fleet
from sliceway.scheduler.placement.host_ends import HostEnds
from sliceway.topology import carving
from sliceway.topology.carving import Layout, Unit
from sliceway.topology.host import BLOCK, DomainInfo, Host
from sliceway.topology.shape import Shape

# The cache keeps this many indexes, and more for as long as they have at most so many domains in all.
KEPT_INDEXES = 256
KEPT_DOMAIN_FITS = 200_000
DOMAIN_WORK = 10  # of counting a domain, besides that of its hosts
KEPT_LAYOUTS = 32  # in each domain


class DomainRank(NamedTuple):
    """Domains are tried in this order: partially allocated ones, then the fullest, then by name."""

    intact: bool
    free_chips: int
    name: str


UNRANKED = DomainRank(False, 0, "")


def usable_layout(domain: Domain, request: Request) -> Layout:
    """The units on which the request could run if no other slice were there."""
    layout = domain.layouts.get(request)
    if layout is None:
        if request.wider and request.outlasts is not None:
            return _without_ending(domain, usable_layout(domain, request.wider), request.outlasts)
        if request.wider and _has_resources_to_spare(domain, request):
            return usable_layout(domain, request.wider)
        if len(domain.layouts) >= KEPT_LAYOUTS:
            domain.layouts.clear()
        layout = domain.layouts[request] = _usable_layout(domain, request)
    return layout


def _without_ending(domain: Domain, layout: Layout, by: float) -> Layout:
    ending = {host.name for host in domain.ranked if host.end and host.end.drains_at <= by}
    if not ending:
        return layout
    units = tuple(unit for unit in layout.units if ending.isdisjoint(unit))
    if len(units) < layout.units_per_slice:
        return Layout()
    return Layout(units, layout.units_per_slice, layout.chips_per_host)


def _has_resources_to_spare(domain: Domain, request: Request) -> bool:
    """Whether the request asks for CPU or memory, and that makes no difference on any host of the domain."""
    amounts = request.constraints.requests.amounts if request.constraints else ()
    if not amounts or request.shape.chips_per_host < domain.info.chips_per_host:
        return False
    if domain.least_available is None:
        offers = [
            dict(each.amounts) for each in {host.available for host in domain.ranked} if each is not None
        ]
        names = {name for offer in offers for name in offer}
        domain.least_available = {name: min(offer.get(name, 0) for offer in offers) for name in names}
    return all(amount <= domain.least_available.get(name, 0) for name, amount in amounts)


def _usable_layout(domain: Domain, request: Request) -> Layout:
    whole = carving.layout(domain.info, domain.ranked, request.shape)
    chips = whole.chips_per_host
    constraints = request.constraints
    if len(whole.units) < whole.units_per_slice or request.group_of(domain.info) is None:
        return Layout()
    if not constraints and min(domain.capacity.values()) >= chips:
        return whole
    hosts = [host for host in domain.hosts.values() if domain.capacity[host.name] >= chips]
    if constraints:
        hosts = [host for host in hosts if constraints.unschedulable_reason(host) is None]
        if chips < domain.info.chips_per_host:
            # Only chips are counted between our own pods. One that wants more than its share of a
            # host's CPU or memory therefore takes the chips that go with that share too.
            share = max((constraints.share(host) for host in hosts), default=0)
            chips = max(chips, math.ceil(share * domain.info.chips_per_host))
    units = whole.units
    if len(hosts) < len(domain.hosts):
        names = {host.name for host in hosts}
        units = tuple(unit for unit in units if names.issuperset(unit))
    return Layout(units, whole.units_per_slice, chips) if len(units) >= whole.units_per_slice else Layout()


def slots(unit: Unit, layout: Layout, free: dict[str, int]) -> int:
    """How often a unit can be taken: more than once only for slices smaller than a host."""
    if len(unit) == 1:
        least = free[unit[0]]
    else:  # a unit of all the domain's hosts needs no look-ups
        least = min(free.values() if len(unit) == len(free) else map(free.__getitem__, unit))
    if least < layout.chips_per_host:
        return 0
    return least // layout.chips_per_host if layout.units_per_slice == 1 else 1


def count_slices(layout: Layout, free: dict[str, int]) -> int:
    """How many slices fit."""
    units = layout.units
    if len(units) == 1 == layout.units_per_slice and len(units[0]) == 1:  # a domain of one host
        chips = free[units[0][0]]
        return chips // layout.chips_per_host if chips > 0 else 0
    total = 0
    for unit in units:
        total += slots(unit, layout, free)
    return total // layout.units_per_slice


def slices_that_fit(info: DomainInfo, hosts: Sequence[Host], shape: Shape, free: Mapping[str, int]) -> int:
    """How many slices of this shape one domain can give, with so many chips free on each host."""
    layout = carving.layout(info, sorted(hosts, key=carving.RANK_ORDER), shape)
    return count_slices(layout, {host.name: free.get(host.name, 0) for host in hosts})


@dataclass(slots=True)
class Block:
    """The domains of one network block that have slices available."""

    available: int = 0
    in_partial_domains: int = 0  # the part of it in partially allocated domains
    ranked: list[DomainRank] = field(default_factory=list)


@dataclass(slots=True)
class Group:
    """The domains that one gang may span. Amounts are in slices."""

    available: int = 0
    capacity: int = 0  # what would be available if no slices were placed
    ranked: list[DomainRank] = field(default_factory=list)
    blocks: dict[str, Block] = field(default_factory=dict)


@dataclass(slots=True)
class DomainFit:
    """What one domain has for the request."""

    revision: int
    layout: Layout
    group: GroupKey
    block: str
    capacity: int
    available: int = 0
    rank: DomainRank = UNRANKED


class FitIndex:
    """How many slices of one request fit in each domain, block and group of a family.

    With `include_releasing`, slices whose pods are terminating count as gone. Hosts that any request in
    `excluding` could use are left out, which is how reservations work.
    """

    def __init__(
        self, cache: FamilyCache, request: Request, include_releasing: bool, excluding: tuple[Request, ...]
    ) -> None:
        self.cache = cache
        self.request = request
        self.include_releasing = include_releasing
        self.excluding = excluding
        self.by_domain: dict[str, DomainFit] = {}
        self.groups: dict[GroupKey, Group] = {}
        self.twin: FitIndex | None = None  # the same without `include_releasing`, whose surveys it can copy
        self._version = 0
        self._hosts_version = 0

    def available(self, group: GroupKey | None = None) -> int:
        """The largest gang that fits."""
        if group is not None:
            return self.groups[group].available if group in self.groups else 0
        most = 0
        for each in self.groups.values():
            if each.available > most:
                most = each.available
        return most

    def capacity(self) -> int:
        """The largest gang that would fit if no slices were placed."""
        return max([each.capacity for each in self.groups.values()], default=0)

    def refresh(self) -> None:
        """Catch up with the domains that have changed since the last call."""
        cache = self.cache
        if self._version == cache.version:
            return
        if self._version < cache.log_starts_at:
            for name in [each for each in self.by_domain if each not in cache.domains]:
                self._remove(name)
        if self.by_domain or self._hosts_version != cache.hosts_version:
            hosts = 0
            changed = cache.changed_since(self._version)
            for domain in changed:
                hosts += len(domain.hosts)
                self._update(domain)
            cache.work.done += DOMAIN_WORK * len(changed) + hosts * (1 + len(self.excluding))
        self._version = cache.version
        self._hosts_version = cache.hosts_version

    def _update(self, domain: Domain) -> None:
        """Count the domain afresh. If that changes anything, take it out of the totals and put it back."""
        fit = self.by_domain.get(domain.name)
        if fit is None or fit.revision != domain.revision:
            if fit:
                self._remove(domain.name)
            elif self._hosts_version == self.cache.hosts_version:
                return
            if not (fit := self._survey(domain)):
                return
        free = domain.free(self.include_releasing)
        available = fit.capacity if free is domain.capacity else count_slices(fit.layout, free)
        chips = sum(free.values()) if available else 0
        if fit.available:
            if available == fit.available and chips == fit.rank.free_chips:
                return
            self._index(fit, -1)
        fit.available = available
        if available:
            fit.rank = DomainRank(chips == len(free) * domain.info.chips_per_host, chips, domain.name)
            self._index(fit, 1)

    def _remove(self, name: str) -> None:
        fit = self.by_domain.pop(name)
        if fit.available:
            self._index(fit, -1)
        self.groups[fit.group].capacity -= fit.capacity
        if not self.groups[fit.group].capacity:
            del self.groups[fit.group]

    def _survey(self, domain: Domain) -> DomainFit | None:
        """Work out which of the domain's hosts the request can use. None if they make no slice."""
        known = self.twin.by_domain.get(domain.name) if self.twin else None
        if known and known.revision == domain.revision:
            fit = DomainFit(known.revision, known.layout, known.group, known.block, known.capacity)
            return self._add(domain, fit)
        layout = usable_layout(domain, self.request)
        if self.excluding and layout.units:
            taken = {
                h for other in self.excluding for unit in usable_layout(domain, other).units for h in unit
            }
            units = tuple(unit for unit in layout.units if taken.isdisjoint(unit))
            layout = Layout(units, layout.units_per_slice, layout.chips_per_host)
        capacity = count_slices(layout, domain.capacity)
        group = self.request.group_of(domain.info)
        if not capacity or group is None:
            return None
        block = domain.info.level(BLOCK) or ""
        return self._add(domain, DomainFit(domain.revision, layout, group, block, capacity))

    def _add(self, domain: Domain, fit: DomainFit) -> DomainFit:
        self.by_domain[domain.name] = fit
        group = self.groups.get(fit.group) or self.groups.setdefault(fit.group, Group())
        group.capacity += fit.capacity
        return fit

    def _index(self, fit: DomainFit, sign: int) -> None:
        """Add a domain to its group's and block's totals and rankings, or with -1 take it out."""
        group = self.groups[fit.group]
        block = group.blocks.get(fit.block) or group.blocks.setdefault(fit.block, Block())
        group.available += sign * fit.available
        block.available += sign * fit.available
        if not fit.rank.intact:
            block.in_partial_domains += sign * fit.available
        rank = fit.rank
        if sign > 0:
            insort(group.ranked, rank)
            insort(block.ranked, rank)
        else:
            del group.ranked[bisect_left(group.ranked, rank)]
            del block.ranked[bisect_left(block.ranked, rank)]
            if not block.available:
                del group.blocks[fit.block]


class FitIndexCache:
    """The indexes that were used lately."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self.ends = defaultdict[str, HostEnds](HostEnds)  # by family, once one of its hosts has had an end
        self._indexes: OrderedDict[tuple[Request, bool, tuple[Request, ...]], FitIndex] = OrderedDict()

    def get(
        self, request: Request, include_releasing: bool = False, excluding: tuple[Request, ...] = ()
    ) -> FitIndex:
        fits = self.get_stale(request, include_releasing, excluding)
        fits.refresh()
        return fits

    def get_stale(
        self, request: Request, include_releasing: bool, excluding: tuple[Request, ...]
    ) -> FitIndex:
        """For a caller that is about to change the fleet, and will refresh the index after that."""
        key = (request, include_releasing, excluding)
        fits = self._indexes.get(key)
        if fits is None:
            fits = self._indexes[key] = FitIndex(self._fleet.family(request.shape.family), *key)
            if include_releasing:
                fits.twin = self._indexes.get((request, False, excluding))
            room = max(KEPT_INDEXES, KEPT_DOMAIN_FITS // max(DOMAIN_WORK, len(self._fleet.domains)))
            while len(self._indexes) > room:
                self._indexes.popitem(last=False)
        else:
            self._indexes.move_to_end(key)
        return fits

    def rules_out(
        self, request: Request, count: int, excluding: tuple[Request, ...], ever: bool = False
    ) -> bool:
        """Whether so many slices are sure not to be free soon, or with `ever`, not to fit an empty fleet.

        It asks only the indexes of wider requests, so that a request that cannot fit needs none of its own.
        """
        wider = request.wider
        if wider is None:
            return False
        if self.rules_out(wider, count, excluding, ever):
            return True
        fits = self.get(wider, True, excluding)
        return (fits.capacity() if ever else fits.available()) < count
