"""Which chips new slices could use, for tools that only read the cluster. Placement's own code decides."""

from collections.abc import Iterable, Mapping

from sliceway.scheduler.model.request import request_for
from sliceway.scheduler.placement.fleet import Fleet
from sliceway.scheduler.placement.index import usable_layout
from sliceway.topology.catalogue import Catalogue
from sliceway.topology.constraints import Constraints
from sliceway.topology.host import Host


def usable_chips(
    hosts: Iterable[Host], set_aside: Iterable[str], catalogue: Catalogue, pods: Mapping[str, Constraints]
) -> dict[str, int]:
    """By host, the chips that some slice could take if no other were there. Hosts with none are left out.

    `pods` has, by family, what every worker's pod requires and tolerates.
    """
    fleet = Fleet()
    for name in set_aside:
        fleet.put_aside(name, "")
    for host in hosts:
        fleet.put(host)
    requests = {
        family: [request_for(shape, constraints, None) for shape in catalogue.family(family).shapes]
        for family, constraints in pods.items()
    }
    usable = {}
    for domain in fleet.domains.values():
        # Shapes come smallest first, and a larger one fits only on hosts where a smaller one does.
        layouts = (usable_layout(domain, request) for request in requests[domain.info.family])
        for unit in next((layout.units for layout in layouts if layout.units), ()):
            for name in unit:
                usable[name] = domain.capacity[name]
    return usable
