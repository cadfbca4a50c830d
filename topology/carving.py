"""The four ways to carve a domain, reduced to one: a slice is some number of fixed units of hosts.

| carve   | a unit is                        | units in a slice   |
|---------|----------------------------------|--------------------|
| whole   | every host                       | 1                  |
| aligned | a partition of the slice's size  | 1                  |
| any     | one host                         | the slice's hosts  |
| cubes   | a cube, or an aligned part of it | the slice's cubes  |
"""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

from msgspec import Struct

from sliceway.topology.family import CUBE_CHIPS
from sliceway.topology.host import DomainInfo, Host
from sliceway.topology.shape import Carve, Shape

Unit = tuple[str, ...]
RANK_ORDER = attrgetter("position", "name")


class Layout(Struct, frozen=True):
    """Where slices of one shape can lie in one domain."""

    units: tuple[Unit, ...] = ()  # each in rank order
    units_per_slice: int = 1
    chips_per_host: int = 1


def layout(domain: DomainInfo, ranked: Sequence[Host], shape: Shape) -> Layout:
    """Every complete unit, whatever its hosts' health. The hosts come in RANK_ORDER."""
    if domain.carve is Carve.WHOLE:
        # Counted in chips: a 2x4 TPU slice is either two nodes or one of eight chips.
        if domain.topology != shape.topology or len(ranked) * domain.chips_per_host != shape.chips:
            return Layout()
        return Layout((tuple([host.name for host in ranked]),), 1, domain.chips_per_host)
    if shape.chips_per_host > domain.chips_per_host:
        return Layout()
    match domain.carve:
        case Carve.ANY:
            return Layout(tuple([(host.name,) for host in ranked]), shape.hosts, shape.chips_per_host)
        case Carve.ALIGNED:
            size = shape.hosts
        case Carve.CUBES:
            size = min(shape.hosts, CUBE_CHIPS // domain.chips_per_host)
    return Layout(_partitions(ranked, size), shape.hosts // size, shape.chips_per_host)


def _partitions(ranked: Sequence[Host], size: int) -> tuple[Unit, ...]:
    members: defaultdict[object, list[tuple[int, str]]] = defaultdict(list)
    for host in ranked:
        group, place = host.pair if size == 2 and host.pair else divmod(host.position, size)
        members[group].append((place, host.name))
    return tuple(
        tuple(name for _, name in sorted(group))
        for group in members.values()
        if len(group) == size == len({place for place, _ in group})
    )
