"""Reading a node while the daemons that describe it restart.

A device plugin or a kubelet that restarts reports no chips for a while, and a labeller that restarts removes
its labels. Pods keep running through both, so such a host is cordoned, and stays in its domain.
"""

from dataclasses import dataclass

from sliceway.topology.catalogue import Catalogue
from sliceway.topology.facts import NodeInfo
from sliceway.topology.host import Health, Host
from sliceway.topology.labels import UnknownNode, chips_of, read_host, read_host_in

NO_CHIPS = "reports no chips; its device plugin may be restarting"
NO_LABEL = "has lost a label that names its domain"
NEW_LABEL = "has a new label that names its domain, which counts once its gangs have left"


@dataclass(frozen=True, slots=True)
class Reading:
    """What `read` made of a node."""

    host: Host | None  # None for a node that has never been understood
    problem: str = ""  # why the node cannot be understood
    in_outage: bool = False  # whether its chips or its domain's label are missing


def read(
    node: NodeInfo, catalogue: Catalogue, before: Host | None, *, overdue: bool, in_use: bool = False
) -> Reading:
    """`before` is the host as it was last known. Once an outage is `overdue`, missing chips are a fault.

    A host that is `in_use` by a gang also stays in its domain when it gains a label that names it anew.
    """
    host = None
    problem = ""
    try:
        host = read_host(node, catalogue)
    except UnknownNode as error:
        problem = error.reason

    renamed = bool(in_use and before and host and _has_gained_label(before, host))
    keeps_place = before is not None and (
        renamed or host is None or _has_lost_label(node, catalogue, before, host)
    )
    place = before if keeps_place else host
    if place is None:
        return Reading(None, problem)
    resource = catalogue.family(place.domain.family).resource
    chips = chips_of(node, resource)
    no_chips = bool(resource) and chips == 0
    if not keeps_place and not no_chips:
        return Reading(host)

    if no_chips and before and before.domain.name == place.domain.name:
        place = before  # the size of a host is read from its chips, so that is unknown too
    missing = place.domain.chips_per_host - chips if resource and (chips or overdue) else 0
    health, reason = catalogue.health.read(node, missing)
    if health is Health.HEALTHY:
        health = Health.CORDONED
        reason = problem or (NO_CHIPS if no_chips else NEW_LABEL if renamed else NO_LABEL)
    kept = read_host_in(
        node,
        catalogue,
        place.domain,
        health,
        reason,
        position=place.position,
        pair=place.pair,
        label=place.domain_label,
    )
    return Reading(kept, problem, in_outage=True)


def _has_lost_label(node: NodeInfo, catalogue: Catalogue, before: Host, now: Host) -> bool:
    """Whether the host's domain has changed because a label has gone, and not because one has a new value."""
    if now.domain.name == before.domain.name:
        return False
    family = catalogue.family(before.domain.family)
    if now.domain.family != family.name:
        return bool(family.resource) and not catalogue.family(now.domain.family).resource
    return bool(before.domain_label) and not node.labels.get(before.domain_label)


def _has_gained_label(before: Host, now: Host) -> bool:
    """Whether a label that takes precedence has been added, as when GPU Feature Discovery is installed."""
    if now.domain.family != before.domain.family or now.domain.name == before.domain.name:
        return False
    label = before.domain_label
    return now.domain_label not in ("", label) and now.labels.get(label) == before.labels.get(label)
