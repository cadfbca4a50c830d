"""The modelled autoscaler. It never runs out of stock, and never cancels a domain that it has ordered."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from sliceway.scheduler import CapacitySource, NodeRequest, Scheduler, slices_per_domain
from sliceway.simulations.engine.event_queue import EventQueue
from sliceway.simulations.results.accounting import Meter, Rent
from sliceway.simulations.scenario.rentals import Rentals
from sliceway.topology.host import Host
from sliceway.topology.shape import Shape


@dataclass(slots=True, eq=False)
class _Domain:
    rentals: Rentals
    hosts: Sequence[Host]
    is_ordered: bool = False  # also once it is there
    idle_until: float | None = None


class AutoscalerModel:
    """Adds domains a delay after the core asks, and removes those that have been idle for long enough."""

    def __init__(
        self,
        rentals: Sequence[Rentals],
        scheduler: Scheduler,
        clock: EventQueue,
        meter: Meter,
        set_present: Callable[[Sequence[Host], bool], None],
    ) -> None:
        self._scheduler = scheduler
        self._clock = clock
        self._set_present = set_present
        self._pools = {each.source: [_Domain(each, hosts) for hosts in each.domains] for each in rentals}
        self._asked: dict[str, tuple[Shape, str | None, tuple[NodeRequest, ...]]] = {}  # by job
        self._coming = dict.fromkeys(self._pools, 0)
        self._present: dict[_Domain, None] = {}
        chips = sum(each.source.shape.chips * len(each.domains) for each in rentals)
        self._rent = meter.rent = Rent(chips)

    def follow(self, job: str, shape: Shape, within: str | None) -> None:
        if requests := self._scheduler.nodes_wanted(job).requests:
            self._asked[job] = (shape, within, requests)
        else:
            self._asked.pop(job, None)

    def scan(self) -> bool:
        """Call this once the core has nothing left to decide. Returns whether it must be asked again."""
        now = self._clock.now
        self._order_what_is_missing()
        rented = used = 0
        removed = False
        for domain in list(self._present):
            chips = self._scheduler.chips_in_use(domain.hosts[0].domain.name)
            if chips is not None:
                domain.idle_until = None
            elif domain.idle_until is None:
                domain.idle_until = now + domain.rentals.idle
                self._clock.at(domain.idle_until, lambda: None)
            elif domain.idle_until <= now:
                domain.is_ordered, domain.idle_until, removed = False, None, True
                del self._present[domain]
                self._set_present(domain.hosts, False)
                continue
            rented += domain.rentals.source.shape.chips
            used += chips or 0
        self._rent.change(rented, used, now)
        return removed or self._clock.has_due()

    def _order_what_is_missing(self) -> None:
        wanted = defaultdict[CapacitySource, Fraction](Fraction)  # in domains
        near: dict[CapacitySource, tuple[str, str]] = {}
        for shape, within, requests in self._asked.values():
            for request in requests:
                source = request.source
                wanted[source] += Fraction(1, slices_per_domain(source.shape, source.carve, shape))
                if within and request.near:
                    near[source] = (within, request.near)
        for source, domains in wanted.items():
            if (missing := math.ceil(domains) - self._coming[source]) > 0:
                for domain in self._absent(source, near.get(source))[:missing]:
                    domain.is_ordered = True
                    self._coming[source] += 1
                    self._clock.after(domain.rentals.delay, self._arrive, domain)

    def _absent(self, source: CapacitySource, near: tuple[str, str] | None) -> list[_Domain]:
        """Those that share a network level with a given host come first."""
        pool = self._pools[source]
        absent = [each for each in pool if not each.is_ordered]
        if near:
            level, name = near
            places = {host.domain.level(level) for each in pool for host in each.hosts if host.name == name}
            absent.sort(key=lambda each: each.hosts[0].domain.level(level) not in places)
        return absent

    def _arrive(self, domain: _Domain) -> None:
        self._coming[domain.rentals.source] -= 1
        self._present[domain] = None
        self._set_present(domain.hosts, True)
