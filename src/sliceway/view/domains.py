"""Hosts, grouped into domains, with the slices that jobs hold on them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from sliceway.scheduler import slices_that_fit
from sliceway.topology.builtin import CPU
from sliceway.topology.catalogue import Catalogue
from sliceway.topology.host import BLOCK, DomainInfo, Host, Unavailability
from sliceway.topology.shape import Shape
from sliceway.view.hosts import STRANDED, Offer
from sliceway.view.jobs import HeldSlice


@dataclass(frozen=True, slots=True)
class HostView:
    """A host, with the slices on it."""

    host: Host
    slices: tuple[HeldSlice, ...]  # several where jobs share its chips, or one is taking them from another
    offer: Offer

    @property
    def unavailability(self) -> Unavailability | None:
        """Why it is out of service, at the time of the view."""
        return self.offer.unavailability

    @property
    def obstacle(self) -> Unavailability | None:
        """Why, though it is in service, it has chips that are neither held nor free."""
        return self.offer.obstacle if self.held_chips < self.host.domain.chips_per_host else None

    @property
    def free_chips(self) -> int:
        """Those that no job holds and that a new slice could use."""
        return max(0, self.offer.chips - self.held_chips)

    @property
    def usable(self) -> bool:
        """Whether it is healthy enough to take a new slice."""
        return self.unavailability is None

    @property
    def held_chips(self) -> int:
        return min(self.host.domain.chips_per_host, sum(slice_.chips_per_host for slice_ in self.slices))


@dataclass(frozen=True, slots=True)
class DomainView:
    """A domain, with its hosts."""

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
        """The jobs that hold any of its chips, as namespace/name."""
        return tuple(dict.fromkeys(slice_.job for each in self.hosts for slice_ in each.slices))

    def shape(self, catalogue: Catalogue) -> Shape | None:
        """The domain as one slice: the shape that it was built with, or else the largest that it can give."""
        info = self.info
        shapes = [
            each
            for each in catalogue.family(info.family).shapes
            if each.chips_per_host == info.chips_per_host
            and (each.topology == info.topology if info.topology else each.hosts <= len(self.hosts))
        ]
        return shapes[-1] if shapes else None

    def could_give(self, shape: Shape) -> bool:
        """Whether a slice of this shape would fit if every host were healthy and empty."""
        hosts = [each.host for each in self.hosts]
        return (
            slices_that_fit(self.info, hosts, shape, {each.name: self.info.chips_per_host for each in hosts})
            > 0
        )

    def accelerator(self, catalogue: Catalogue) -> str:
        """The name of that shape, or of the family where there is none or its hosts are ordinary nodes."""
        shape = self.shape(catalogue)
        return shape.name if shape and shape.family != CPU else self.info.family

    @property
    def free_chips(self) -> int:
        return sum(each.free_chips for each in self.hosts)

    @property
    def stranded(self) -> str:
        """Why healthy hosts of it can be in no slice, if any cannot."""
        obstacles = (each.obstacle for each in self.hosts)
        return next((each.reason for each in obstacles if each and each.health == STRANDED), "")


def group(offers: Iterable[Offer], slices: Iterable[HeldSlice]) -> tuple[DomainView, ...]:
    """Groups hosts into domains, which are sorted by family, block and name."""
    on_host: defaultdict[str, list[HeldSlice]] = defaultdict(list)
    for slice_ in slices:
        for name in slice_.hosts:
            on_host[name].append(slice_)

    members: defaultdict[str, list[HostView]] = defaultdict(list)
    for offer in sorted(offers, key=lambda offer: (offer.host.position, natural(offer.host.name))):
        host = offer.host
        members[host.domain.name].append(HostView(host, tuple(on_host.get(host.name, ())), offer))

    domains = [DomainView(views[0].host.domain, tuple(views)) for views in members.values()]
    domains.sort(key=lambda domain: (domain.info.family, natural(domain.block or ""), natural(domain.name)))
    return tuple(domains)


@lru_cache(maxsize=1 << 16)
def natural(name: str) -> str:
    """A sort key that puts pool-2 before pool-10."""
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(12), name)
