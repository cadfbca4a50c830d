"""Hosts and their domains, as the scheduler sees them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from sliceway.api.names import format_time
from sliceway.topology.shape import Carve

BLOCK = "block"
QUARANTINED = "quarantined"


class Health(StrEnum):
    """Whether a host may take new slices, and keep those that it has."""

    HEALTHY = "healthy"
    CORDONED = "cordoned"  # takes no new slices; those on it stay
    DRAINING = "draining"  # its gangs save and move
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class DomainInfo:
    """What all hosts of a domain share."""

    name: str
    family: str
    carve: Carve
    chips_per_host: int
    # The geometry of the whole domain, as in Shape.topology. A `whole` domain serves only this one.
    topology: str = ""
    # Where it is on the data-centre network: (level, value) pairs, widest first.
    network: tuple[tuple[str, str], ...] = ()

    def level(self, name: str) -> str | None:
        return self.name if name == "domain" else dict(self.network).get(name)


@dataclass(frozen=True, slots=True)
class Taint:
    """One of a node's taints."""

    key: str
    value: str
    effect: str


@dataclass(frozen=True, slots=True)
class Resources:
    """Amounts by Kubernetes resource name, in thousandths of a unit, leaving out the chips."""

    amounts: tuple[tuple[str, int], ...] = ()


@dataclass(frozen=True, slots=True)
class HostPort:
    """A port that a pod holds on its node."""

    port: int
    protocol: str = "TCP"
    address: str = ""  # empty for every address of the node

    def conflicts_with(self, other: "HostPort") -> bool:
        on_one_address = self.address == other.address or not self.address or not other.address
        return on_one_address and (self.port, self.protocol) == (other.port, other.protocol)


@dataclass(frozen=True, slots=True)
class Unavailability:
    """Why a host takes no new slice, as every command and the dashboard say it."""

    health: str  # one of Health, or QUARANTINED
    reason: str


@dataclass(frozen=True, slots=True)
class End:
    """When a node will be taken away, as at the end of a reservation."""

    at: float
    drains_at: float  # from then on it is under a maintenance notice


@dataclass(frozen=True, slots=True)
class Host:
    """A node as the scheduler sees it: its place in a domain, its health, and what is free on it."""

    name: str
    domain: DomainInfo
    # Its place in the domain, from 0. Required under `aligned` and `cubes`; elsewhere ties go by name.
    position: int = 0
    # The fixed pair that it belongs to, and its place in it, where labels say so.
    pair: tuple[str, int] | None = None
    health: Health = Health.HEALTHY
    reason: str = ""  # why it is not healthy, such as "NotReady"
    quarantined_until: float | None = None
    foreign_chips: int = 0  # held by pods that are in no placement
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    available: Resources | None = None  # allocatable less foreign pods' requests; None is unlimited
    ports: frozenset[HostPort] = frozenset()  # held by pods that are in no placement
    # The label that its domain was read from; empty if there is none.
    domain_label: str = field(default="", compare=False)
    strikes: str = ""  # the node's strikes annotation, which the core writes and parses
    end: End | None = None

    def as_of(self, now: float) -> "Host":
        """The host with the health that it has at this time: it drains once its end is near or past."""
        if self.end is None or now < self.end.drains_at or self.health in (Health.FAILED, Health.DRAINING):
            return self
        return replace(self, health=Health.DRAINING, reason=f"it ends at {format_time(self.end.at)}")

    def trouble(self, now: float) -> Unavailability | None:
        host = self.as_of(now)
        if host.health is not Health.HEALTHY:
            return Unavailability(host.health.value, host.reason)
        if self.quarantined_until is not None and self.quarantined_until > now:
            return Unavailability(QUARANTINED, f"until {format_time(self.quarantined_until)}")
        return None
