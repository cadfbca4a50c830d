"""Which entries of `capacity` could give a workload its slices, and how many more."""

from functools import lru_cache

from sliceway.scheduler.model.capacity import CapacitySource
from sliceway.scheduler.model.request import Request, request_for
from sliceway.scheduler.model.workload import Workload
from sliceway.scheduler.placement.index import slices_that_fit
from sliceway.scheduler.state import State
from sliceway.topology.constraints import Constraints, Requirement, Toleration
from sliceway.topology.host import DomainInfo, Host
from sliceway.topology.shape import Carve, Shape


@lru_cache(maxsize=1024)
def slices_per_domain(domain: Shape, carve: Carve, shape: Shape) -> int:
    """How many slices of `shape` one new domain gives."""
    if domain.family != shape.family:
        return 0
    info = DomainInfo("", domain.family, carve, domain.chips_per_host, domain.topology)
    hosts = [Host(str(position), info, position) for position in range(domain.hosts)]
    return slices_that_fit(info, hosts, shape, {host.name: domain.chips_per_host for host in hosts})


def suits(source: CapacitySource, request: Request) -> bool:
    """Whether the source's domains give such slices, on nodes whose known labels the pods accept."""
    if not slices_per_domain(source.shape, source.carve, request.shape):
        return False
    if request.constraints is None:
        return True
    labels = dict(source.labels)

    def could_hold(requirements: tuple[Requirement, ...]) -> bool:
        return all(each.accepts(labels[each.key]) for each in requirements if each.key in labels)

    affinities = (request.constraints.terms, *request.constraints.volumes)
    return could_hold(request.constraints.selector) and all(
        any(map(could_hold, terms)) for terms in affinities if terms
    )


def open_to(state: State, workload: Workload) -> list[CapacitySource]:
    """The sources that the workload may ask now, in the order in which it should."""
    order = state.provisioning.order_of(workload)
    sources = [each for each in state.policy.capacity if suits(each, workload.request)]
    if (spec := workload.spec).within == "domain":
        sources = [
            each
            for each in sources
            if slices_per_domain(each.shape, each.carve, spec.shape) >= spec.fewest_slices
        ]
    if order is None:
        return [] if state.provisioning.back_off_of(workload, state.now) else sources
    left = [each for each in sources if each not in order.exhausted]
    return sorted(left, key=lambda each: each in order.declined)


def unrented(state: State, source: CapacitySource, shape: Shape) -> int:
    """How many slices of this shape the source is short of its `maxSlices`.

    Only healthy slices count as rented, so that one with a failed host can be replaced.
    """
    fits = state.indexes.get(_on_nodes_of(source, shape))
    rented = sum(group.capacity for group in fits.groups.values())
    return max(0, source.max_slices * slices_per_domain(source.shape, source.carve, shape) - rented)


def rented_chips(state: State, family: str) -> int:
    """The family's chips that are on the nodes of its entries."""
    chips = sum(
        (each.max_slices - unrented(state, each, each.shape)) * each.shape.chips
        for each in state.policy.capacity
        if each.shape.family == family
    )
    return min(chips, state.fleet.family(family).in_service)  # entries may match the same nodes


def room(state: State, source: CapacitySource, shape: Shape) -> int:
    """How many more slices of this shape may be asked of the source."""
    asked = -(-state.provisioning.chips_by_source[source] // shape.chips)
    return max(0, unrented(state, source, shape) - asked)


def can_rent(state: State, workload: Workload, count: int) -> bool:
    return sum(room(state, each, workload.spec.shape) for each in open_to(state, workload)) >= count


def is_in_play(state: State, family: str) -> bool:
    """Whether any of the family's workloads waits for nodes, or might ask for some."""
    return bool(state.provisioning.orders.get(family)) or any(
        each.shape.family == family and room(state, each, each.shape) for each in state.policy.capacity
    )


def _on_nodes_of(source: CapacitySource, shape: Shape) -> Request:
    selector = tuple(Requirement(key, "In", (value,)) for key, value in source.labels)
    return request_for(shape, Constraints(selector, tolerations=(Toleration(operator="Exists"),)), None)
