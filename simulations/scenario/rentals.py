"""The domains of a scenario that exist only while they are rented."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sliceway.scheduler import CapacitySource
from sliceway.simulations.scenario.schema import OnDemand
from sliceway.topology.host import Host
from sliceway.topology.shape import Carve, Shape

# A job waits this much longer than the delay, as under the default `timeout` of `capacity`.
PATIENCE_SECONDS = 1800


@dataclass(frozen=True, slots=True)
class Rentals:
    """One fleet entry's `onDemand`."""

    source: CapacitySource
    domains: Sequence[Sequence[Host]]
    delay: float
    idle: float


def rentals_of(index: int, terms: OnDemand, shape: Shape, carve: Carve, hosts: Sequence[Host]) -> Rentals:
    """`hosts` are those of all the domains that the entry with this index can rent, in order."""
    title = f"fleet[{index}].onDemand"
    labels = {"pool": title}
    timeout = terms.delay + PATIENCE_SECONDS
    source = CapacitySource(title, title, shape, carve, terms.max, timeout, labels=tuple(labels.items()))
    labelled = [replace(host, labels=labels) for host in hosts]
    domains = [labelled[at : at + shape.hosts] for at in range(0, len(labelled), shape.hosts)]
    return Rentals(source, domains, terms.delay, terms.idle)
