"""Hosts, grouped into domains, with the slices that jobs hold on them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from sliceway.topology.host import BLOCK, DomainInfo, Host, Unavailability
from sliceway.view.resources import HeldSlice


@dataclass(frozen=True, slots=True)
class HostView:
    host: Host
    slices: tuple[HeldSlice, ...]  # several where jobs share its chips, or one is taking them from another
    unavailability: Unavailability | None  # at the time of the view

    @property
    def usable(self) -> bool:
        """Whether a new slice may be put on it, were its chips free."""
        return self.unavailability is None

    @property
    def held_chips(self) -> int:
        return min(self.host.domain.chips_per_host, sum(slice_.chips_per_host for slice_ in self.slices))


@dataclass(frozen=True, slots=True)
class DomainView:
    info: DomainInfo
    hosts: tuple[HostView, ...]  # by position, then name

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def block(self) -> str | None:
        return self.info.level(BLOCK)

    @property
    def chips(self) -> int:
        return sum(each.host.domain.chips_per_host for each in self.hosts)

    @property
    def held_chips(self) -> int:
        return sum(each.held_chips for each in self.hosts)

    @property
    def jobs(self) -> tuple[str, ...]:
        """Those that hold any of it, as namespace/name."""
        return tuple(dict.fromkeys(slice_.job for each in self.hosts for slice_ in each.slices))


def group(hosts: Iterable[Host], slices: Iterable[HeldSlice], now: float) -> tuple[DomainView, ...]:
    """Sorted by family, block and name."""
    on_host: defaultdict[str, list[HeldSlice]] = defaultdict(list)
    for slice_ in slices:
        for name in slice_.hosts:
            on_host[name].append(slice_)

    members: defaultdict[str, list[HostView]] = defaultdict(list)
    for host in sorted(hosts, key=lambda host: (host.position, natural(host.name))):
        members[host.domain.name].append(HostView(host, tuple(on_host.get(host.name, ())), host.trouble(now)))

    domains = [DomainView(views[0].host.domain, tuple(views)) for views in members.values()]
    domains.sort(key=lambda domain: (domain.info.family, natural(domain.block or ""), natural(domain.name)))
    return tuple(domains)


@lru_cache(maxsize=1 << 16)
def natural(name: str) -> str:
    """A sort key that puts pool-2 before pool-10."""
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(12), name)
