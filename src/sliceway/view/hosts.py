"""What each host could give to a new slice, and why that is less than all its chips."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from sliceway.api.names import WITHHELD_ANNOTATION
from sliceway.kube.objects import Node, node_info
from sliceway.scheduler import usable_chips
from sliceway.topology import withheld
from sliceway.topology.catalogue import Catalogue
from sliceway.topology.constraints import Constraints, Toleration, platform_tolerations
from sliceway.topology.host import Host, Unavailability
from sliceway.topology.labels import UnknownNode, read_host
from sliceway.words import counted

SET_ASIDE = "set-aside"
# Why chips of a healthy host are not free.
TAINTED = "tainted"
OCCUPIED = "occupied"
STRANDED = "stranded"


@dataclass(frozen=True, slots=True)
class NodeView:
    """A host, with what the leader has written of it."""

    host: Host
    set_aside: str  # the reason, if it is


@dataclass(frozen=True, slots=True)
class Offer:
    """What a host has for new slices, whatever slices are on it now."""

    host: Host
    chips: int
    unavailability: Unavailability | None  # if the host is out of service
    obstacle: Unavailability | None  # if it is in service, and still offers less than it has


def read_node(node: Node, catalogue: Catalogue) -> NodeView | str:
    """Gives the reason instead if the node cannot be scheduled."""
    try:
        host = read_host(node_info(node), catalogue)
    except UnknownNode as error:
        return error.reason
    said = withheld.decode(node.metadata.annotations.get(WITHHELD_ANNOTATION, ""))
    if said.foreign_chips:
        host = replace(host, foreign_chips=min(said.foreign_chips, host.domain.chips_per_host))
    return NodeView(host, said.set_aside)


def offers(
    nodes: Sequence[NodeView], catalogue: Catalogue, rented: Mapping[str, Iterable[Toleration]], now: float
) -> list[Offer]:
    """`rented` has, by family, the tolerations that the controller's `capacity` adds to workers' pods."""
    pods = {
        family: Constraints(
            tolerations=(*platform_tolerations(catalogue.family(family)), *rented.get(family, ()))
        )
        for family in {node.host.domain.family for node in nodes}
    }
    troubles = {node.host.name: trouble for node in nodes if (trouble := _trouble(node, now))}
    usable = usable_chips((node.host for node in nodes), troubles, catalogue, pods)

    short = [node.host for node in nodes if usable.get(node.host.name, 0) < node.host.domain.chips_per_host]
    obstacles = {}
    culprits = defaultdict[str, list[str]](list)
    for host in short:
        cause = troubles.get(host.name)
        if cause is None and (cause := _own_obstacle(host, pods[host.domain.family])):
            obstacles[host.name] = cause
        if cause:
            culprits[host.domain.name].append(f"{host.name} is {cause.health}")
    for host in short:
        if host.name not in troubles and host.name not in obstacles:
            cause_in_words = next(iter(culprits[host.domain.name]), "its domain lacks a host")
            obstacles[host.name] = Unavailability(STRANDED, cause_in_words)
    return [
        Offer(host, usable.get(host.name, 0), troubles.get(host.name), obstacles.get(host.name))
        for host in (node.host for node in nodes)
    ]


def _trouble(node: NodeView, now: float) -> Unavailability | None:
    return node.host.trouble(now) or (Unavailability(SET_ASIDE, node.set_aside) if node.set_aside else None)


def _own_obstacle(host: Host, pod: Constraints) -> Unavailability | None:
    if reason := pod.unschedulable_reason(host):
        return Unavailability(TAINTED, f"it {reason} unless a job's template says so")
    if host.foreign_chips:
        return Unavailability(OCCUPIED, f"other pods hold {counted(host.foreign_chips, 'chip')}")
    return None
