"""Which chips exist, which are promised to a workload, and which have pods on them.

A slice is *booked* while its owner means to keep it, and *occupies* its chips while it has pods.
After an eviction the victim still occupies what the preemptor has booked.
"""

from bisect import bisect_left, insort
from collections import OrderedDict
from dataclasses import dataclass

from sliceway.scheduler.model.slices import Slice, SlicePhase
from sliceway.topology.carving import RANK_ORDER, Layout
from sliceway.topology.host import DomainInfo, Health, Host

# The work of trying one workload or weighing one victim, where that of looking at one host is 1.
STEP_WORK = 50
KEPT_EMPTY_DOMAINS = 32


@dataclass(slots=True)
class Work:
    """A running count of the work that decisions have done. The core has no clock to bound them by."""

    done: int = 0


class Domain:
    """Hosts that share one fast interconnect. A slice lies within one. Chips are counted by host name."""

    __slots__ = (
        "booked",
        "capacity",
        "hosts",
        "info",
        "layouts",
        "least_available",
        "name",
        "occupied",
        "ranked",
        "revision",
        "slices",
    )

    def __init__(self, info: DomainInfo) -> None:
        self.name = info.name
        self.info = info
        self.hosts: dict[str, Host] = {}
        self.ranked: list[Host] = []
        self.capacity: dict[str, int] = {}  # chips that new slices may use
        self.booked: dict[str, int] = {}
        self.occupied: dict[str, int] = {}
        self.slices: dict[Slice, None] = {}
        self.revision = 0  # of its hosts
        self.layouts: dict[object, Layout] = {}  # by request, for this revision
        self.least_available: dict[str, float] | None = None  # on any host, by resource, once worked out

    def put(self, host: Host) -> None:
        if host.name in self.hosts:
            self._unrank(self.hosts[host.name])
        self.hosts[host.name] = host
        insort(self.ranked, host, key=RANK_ORDER)

    def remove(self, name: str) -> Host:
        self._unrank(host := self.hosts.pop(name))
        return host

    def _unrank(self, host: Host) -> None:
        del self.ranked[bisect_left(self.ranked, RANK_ORDER(host), key=RANK_ORDER)]

    def free(self, include_releasing: bool = False) -> dict[str, int]:
        """Free chips by host: now, or once the slices that are leaving have gone. Do not change it."""
        booked = self.booked
        if not self.slices or (include_releasing and not booked):
            return self.capacity
        occupied = self.occupied
        if include_releasing or booked == occupied:
            free = self.capacity.copy()
            for host in booked:
                if host in free:
                    free[host] -= booked[host]
            return free
        return {
            host: chips - max(booked.get(host, 0), occupied.get(host, 0))
            for host, chips in self.capacity.items()
        }


class FamilyCache:
    """The domains of one family, with a log of changes so that indexes need redo only those."""

    def __init__(self, work: Work) -> None:
        self.work = work
        self.domains: dict[str, Domain] = {}
        self.version = 0
        self.hosts_version = 0
        self.releases = 0
        self.admissions = 0
        self.installed = 0  # chips, whatever their health
        self.in_service = 0  # chips that slices may use
        self.booked = 0  # slices
        self.leaving = 0  # slices that occupy chips that they no longer book
        self.log_starts_at = 0  # before this version, the log omits the domains that have been forgotten
        self._changed: OrderedDict[str, tuple[int, Domain]] = OrderedDict()  # by name, oldest first

    def touch(self, domain: Domain) -> None:
        self.version += 1
        self._changed[domain.name] = (self.version, domain)
        self._changed.move_to_end(domain.name)

    def forget(self, domain: Domain) -> None:
        """An empty domain stays in the log for a while, so that indexes in use learn of it cheaply."""
        del self.domains[domain.name]
        if len(self._changed) > 2 * len(self.domains) + KEPT_EMPTY_DOMAINS:
            self._changed = OrderedDict(each for each in self._changed.items() if each[0] in self.domains)
            self.log_starts_at = self.version

    def changed_since(self, version: int) -> list[Domain]:
        """Newest first."""
        domains = []
        for changed, domain in reversed(self._changed.values()):
            if changed <= version:
                break
            domains.append(domain)
        return domains


class Fleet:
    """All hosts, by domain and by family."""

    def __init__(self) -> None:
        self.hosts: dict[str, Host] = {}
        self.domains: dict[str, Domain] = {}
        self.set_aside: dict[str, dict[str, None]] = {}  # healthy hosts that take no slices, and why
        self.hosts_with_pods = 0
        self.emptied: dict[str, None] = {}  # domains that have no hosts, and are not forgotten yet
        self.work = Work()
        self._families: dict[str, FamilyCache] = {}

    def family(self, family: str) -> FamilyCache:
        if family not in self._families:
            self._families[family] = FamilyCache(self.work)
        return self._families[family]

    def add_domain(self, info: DomainInfo) -> Domain:
        if info.name not in self.domains:
            self.domains[info.name] = self.family(info.family).domains[info.name] = Domain(info)
            self.emptied[info.name] = None
        return self.domains[info.name]

    def put(self, host: Host) -> None:
        domain = self.add_domain(host.domain)
        before = self.hosts.get(host.name)
        added = host.domain.chips_per_host - (before.domain.chips_per_host if before else 0)
        self._families[domain.info.family].installed += added
        self.hosts[host.name] = host
        domain.put(host)
        if self.emptied:
            self.emptied.pop(domain.name, None)
        if domain.info is not host.domain and host.name == min(domain.hosts):
            # Hosts may disagree about their domain's labels; every driver must pick the same one.
            domain.info = host.domain
        self._recount(domain, host.name)

    def remove(self, name: str) -> None:
        domain = self.domains[self.hosts.pop(name).domain.name]
        self._families[domain.info.family].installed -= domain.remove(name).domain.chips_per_host
        self._recount(domain, name)
        if not domain.hosts:
            self.emptied[domain.name] = None

    def forget_empty_domains(self) -> None:
        """Call this between decisions. A domain stays for as long as a slice in it has yet to be given up."""
        for name in [each for each in self.emptied if not self.domains[each].slices]:
            del self.emptied[name]
            domain = self.domains.pop(name)
            self._families[domain.info.family].forget(domain)

    def put_aside(self, name: str, why: str) -> None:
        self.set_aside.setdefault(name, {})[why] = None
        self._recount_host(name)

    def take_back(self, name: str, why: str) -> None:
        reasons = self.set_aside.get(name, {})
        if why in reasons:
            del reasons[why]
            if not reasons:
                del self.set_aside[name]
            self._recount_host(name)

    def slices_on(self, name: str) -> list[Slice]:
        host = self.hosts.get(name)
        slices = self.domains[host.domain.name].slices if host else {}
        return [slice_ for slice_ in slices if name in slice_.hosts]

    def book(self, slice_: Slice) -> None:
        domain, cache = self._change(slice_)
        cache.booked += 1
        domain.slices[slice_] = None
        _add(domain.booked, slice_, 1)

    def unbook(self, slice_: Slice) -> None:
        domain, cache = self._change(slice_)
        slice_.booked = False
        _add(domain.booked, slice_, -1)
        cache.booked -= 1
        cache.releases += 1
        if slice_.phase is SlicePhase.NONE:
            del domain.slices[slice_]
        else:
            cache.leaving += 1

    def book_again(self, slice_: Slice) -> None:
        """The pods of a slice that was unbooked are not leaving after all."""
        slice_.booked = True
        self.book(slice_)
        cache = self._change(slice_)[1]
        cache.leaving -= 1
        cache.releases += 1  # expected starts counted on these chips

    def can_occupy(self, slice_: Slice) -> bool:
        domain = self.domains[slice_.domain]
        occupied = domain.occupied
        capacity = domain.capacity
        chips = slice_.chips_per_host
        if occupied:
            for host in slice_.hosts:
                if occupied.get(host, 0) + chips > capacity.get(host, 0):
                    return False
        return True

    def occupy(self, slice_: Slice) -> None:
        domain, _ = self._change(slice_)
        slice_.phase = SlicePhase.LAUNCHED
        if slice_.booked and not domain.occupied and len(domain.slices) == 1:
            domain.occupied.update(domain.booked)  # the same chips, and a copy is quicker than a count
        else:
            _add(domain.occupied, slice_, 1)
        self.hosts_with_pods += len(slice_.hosts)

    def vacate(self, slice_: Slice) -> None:
        """The pods of a slice that is no longer booked have gone."""
        domain, cache = self._change(slice_)
        del domain.slices[slice_]
        _add(domain.occupied, slice_, -1)
        cache.leaving -= 1
        self.hosts_with_pods -= len(slice_.hosts)

    def _change(self, slice_: Slice) -> tuple[Domain, FamilyCache]:
        domain = self.domains[slice_.domain]
        cache = self._families[domain.info.family]
        cache.touch(domain)
        return domain, cache

    def _recount_host(self, name: str) -> None:
        if name in self.hosts:
            self._recount(self.domains[self.hosts[name].domain.name], name)

    def _recount(self, domain: Domain, name: str) -> None:
        cache = self._families[domain.info.family]
        cache.in_service -= domain.capacity.pop(name, 0)
        if host := domain.hosts.get(name):
            usable = host.health is Health.HEALTHY and name not in self.set_aside
            domain.capacity[name] = max(0, host.domain.chips_per_host - host.foreign_chips) if usable else 0
            cache.in_service += domain.capacity[name]
        domain.layouts.clear()
        domain.least_available = None
        cache.hosts_version += 1
        domain.revision = cache.hosts_version  # so it differs from that of an earlier domain of this name
        cache.touch(domain)


def _add(chips: dict[str, int], slice_: Slice, sign: int) -> None:
    change = sign * slice_.chips_per_host
    if not chips and len(slice_.hosts) > 1:
        chips.update(dict.fromkeys(slice_.hosts, change))
        return
    for host in slice_.hosts:
        if total := chips.get(host, 0) + change:
            chips[host] = total
        else:
            del chips[host]
