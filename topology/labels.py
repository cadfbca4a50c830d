"""From a node's labels to a host: its family, its domain, and its place in the domain and the network."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

from sliceway.api.errors import InputError, SlicewayError, quoted
from sliceway.api.names import QUARANTINE_ANNOTATION, STRIKES_ANNOTATION, parse_time
from sliceway.api.quantities import parse_quantity
from sliceway.topology import builtin
from sliceway.topology.catalogue import BUILTIN, Catalogue, Family
from sliceway.topology.facts import NodeInfo
from sliceway.topology.host import DomainInfo, Health, Host, Resources
from sliceway.topology.shape import Carve, Shape, Vendor

__all__ = [
    "CPU_DOMAIN",
    "NodeInfo",
    "UnknownNode",
    "chips_of",
    "domain_label",
    "read_host",
    "read_host_in",
    "selectors",
]

# One domain for all ordinary nodes, wherever they are, so that a cpu-N slice can be any N of them.
CPU_DOMAIN = DomainInfo(builtin.CPU, builtin.CPU, Carve.ANY, chips_per_host=1)

# Signs of an accelerator that no family claims. Such a node must not be handed out as a `cpu` host.
_MODEL_LABELS = (builtin.GKE_TPU_ACCELERATOR, builtin.GKE_GPU, builtin.NVIDIA_PRODUCT)
_OTHER_CHIPS = ("amd.com/gpu", "habana.ai/gaudi", "aws.amazon.com/neuroncore", "aws.amazon.com/neurondevice")

_ADD_IT = "add it under `accelerators` in the controller's config"


class UnknownNode(SlicewayError):
    """A node with accelerators that cannot be scheduled, and why."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


def read_host(facts: NodeInfo, catalogue: Catalogue = BUILTIN) -> Host:
    """Raises UnknownNode, and nothing else, whatever the node says."""
    family = _family(facts, catalogue)
    if family is None:
        return read_host_in(facts, catalogue, CPU_DOMAIN, *catalogue.health.read(facts, missing_chips=0))
    domain, position = _place(facts, family, catalogue)
    missing_chips = domain.chips_per_host - _chips(facts.allocatable.get(family.resource, "0"))
    return read_host_in(
        facts,
        catalogue,
        domain,
        *catalogue.health.read(facts, missing_chips),
        position=position,
        pair=_pair(facts) if domain.carve is Carve.ALIGNED else None,
        label=domain_label(facts.labels, family) or "",
    )


def read_host_in(
    facts: NodeInfo,
    catalogue: Catalogue,
    domain: DomainInfo,
    health: Health,
    reason: str,
    *,
    position: int = 0,
    pair: tuple[str, int] | None = None,
    label: str = "",
) -> Host:
    """The host, for a node whose place and health are already known."""
    return Host(
        name=facts.name,
        domain=domain,
        domain_label=label,
        position=position,
        pair=pair,
        health=health,
        reason=reason,
        quarantined_until=_quarantined_until(facts),
        labels=facts.labels,
        taints=facts.taints,
        available=_available(tuple(facts.allocatable.items()), catalogue.family(domain.family).resource),
        strikes=facts.annotations.get(STRIKES_ANNOTATION, ""),
        end=catalogue.health.end_of(facts),
    )


def domain_label(labels: Mapping[str, str], family: Family) -> str | None:
    """The label that names the node's domain, if it has one."""
    return next((key for key in family.domain_labels if _is_group(labels.get(key))), None)


def chips_of(facts: NodeInfo, resource: str) -> int:
    """How many chips the node offers; 0 if that cannot be read."""
    try:
        return _chips(facts.allocatable.get(resource, "0"))
    except UnknownNode:
        return 0


def selectors(target: Host | Shape, catalogue: Catalogue = BUILTIN) -> dict[str, str]:
    """The node selectors without which GKE refuses a TPU pod, even one that names its node."""
    place = target.domain if isinstance(target, Host) else target
    accelerators = catalogue.family(place.family).labels.get(builtin.GKE_TPU_ACCELERATOR)
    if not accelerators:
        return {}
    wanted = {builtin.GKE_TPU_ACCELERATOR: accelerators[0], builtin.GKE_TPU_TOPOLOGY: place.topology}
    labels = target.labels if isinstance(target, Host) else {}
    return {key: labels.get(key, value) for key, value in wanted.items()}


def _family(facts: NodeInfo, catalogue: Catalogue) -> Family | None:
    """None for a node with no accelerator."""
    if family := _family_with(tuple(map(facts.labels.get, _family_labels(catalogue))), catalogue):
        return family
    for key in _MODEL_LABELS:
        if key in facts.labels:
            raise UnknownNode(f"no accelerator family has {key}={quoted(facts.labels[key])}; {_ADD_IT}")
    for resource in (*(family.resource for family in catalogue.families), *_OTHER_CHIPS):
        if _chips(facts.capacity.get(resource, "0")):
            kind = facts.labels.get(builtin.INSTANCE_TYPE)
            if kind is None:
                raise UnknownNode(f"it has {resource}, but no label that names the model; {_ADD_IT}")
            raise UnknownNode(f"no family with {resource} has the instance type {quoted(kind)}; {_ADD_IT}")
    return None


@lru_cache(maxsize=16)
def _family_labels(catalogue: Catalogue) -> tuple[str, ...]:
    return tuple(dict.fromkeys(key for family in catalogue.families for key in family.labels))


# A fleet has few kinds of node, however large it is.
@lru_cache(maxsize=256)
def _family_with(values: tuple[str | None, ...], catalogue: Catalogue) -> Family | None:
    """The first family that claims a node with these values of `_family_labels`."""
    labels = dict(zip(_family_labels(catalogue), values, strict=True))
    for family in catalogue.families:
        if any(labels[key] in known for key, known in family.labels.items()):
            return family
    return None


def _place(facts: NodeInfo, family: Family, catalogue: Catalogue) -> tuple[DomainInfo, int]:
    """The host's domain, and its position there."""
    capacity = _chips(facts.capacity.get(family.resource, "0"))
    key = domain_label(facts.labels, family)
    topology = ""
    if family.vendor is Vendor.TPU:
        shape = _tpu_shape(facts, family, capacity)
        chips = shape.chips_per_host
        topology = shape.topology
        if shape.hosts == 1:
            key = None  # a single-host pool holds many slices
        elif key is None:
            raise UnknownNode(
                f"no {' or '.join(family.domain_labels)} label says which {shape.name} it is in"
            )
    else:
        chips = family.chips_per_host if key else _chips_of_lone_host(facts, family, capacity)
        if family.carve is Carve.WHOLE:
            topology = family.shapes[-1].topology
    if capacity > chips:
        raise UnknownNode(
            f"it has {capacity} of {family.resource}, but such a {family.name} host has {chips} chips; "
            "shared and partitioned chips are not supported"
        )

    position = 0
    if key is not None and family.carve is Carve.ALIGNED:
        position = _position(facts, family.position_labels[family.domain_labels.index(key)])
    name = _domain_name(family, facts.labels[key] if key else facts.name)
    return _domain(name, family.name, family.carve, chips, topology, _network(facts, catalogue)), position


# Nodes are listed by name, so the hosts of one domain mostly follow each other, and can share one object.
_domain = lru_cache(maxsize=1024)(DomainInfo)


def _tpu_shape(facts: NodeInfo, family: Family, capacity: int) -> Shape:
    topology = facts.labels.get(builtin.GKE_TPU_TOPOLOGY)
    if topology is None:
        raise UnknownNode(f"it has no {builtin.GKE_TPU_TOPOLOGY} label; dynamic slicing is not supported")
    shape = family.shapes_by_suffix.get(topology)
    if shape is None or shape.topology != topology:
        raise UnknownNode(f"{builtin.GKE_TPU_TOPOLOGY}={quoted(topology)} is not a {family.name} topology")
    # The labels still tell the two forms of 2x4 apart when the device plugin reports no chips.
    is_large_host = (
        capacity > family.chips_per_host
        or _count(facts.labels.get(builtin.GKE_CHIP_COUNT)) == shape.chips
        or facts.labels.get(builtin.INSTANCE_TYPE, "").endswith(f"-{shape.chips}t")
    )
    if is_large_host and topology in family.one_host_topologies:
        return family.shapes_by_suffix[f"{shape.chips}t"]
    return shape


def _chips_of_lone_host(facts: NodeInfo, family: Family, capacity: int) -> int:
    """How many chips the host was built with. Only families with slices smaller than a host vary."""
    if chips := builtin.INF2_CHIPS.get(facts.labels.get(builtin.INSTANCE_TYPE, "")):
        return chips
    if capacity == 0 or family.shapes[0].chips >= family.chips_per_host:
        return family.chips_per_host
    # Machines come with 1, 2, 4 or 8 GPUs, so one that shows 7 has lost one.
    built_with = _count(facts.labels.get(builtin.GKE_CHIP_COUNT)) or 1 << (capacity - 1).bit_length()
    return min(built_with, family.chips_per_host)


def _domain_name(family: Family, group: str) -> str:
    """Starts with the family, so that equal ids in two families are two domains."""
    return group if group.startswith(f"{family.name}-") else f"{family.name}/{group}"


def _network(facts: NodeInfo, catalogue: Catalogue) -> tuple[tuple[str, str], ...]:
    places = []
    for level, keys in catalogue.levels.items():
        if value := next(filter(None, map(facts.labels.get, keys)), None):
            places.append((level, value))
    return tuple(places)


def _pair(facts: NodeInfo) -> tuple[str, int] | None:
    if not _is_group(facts.labels.get(builtin.NEURON_PAIR)):
        return None
    return facts.labels[builtin.NEURON_PAIR], _position(facts, builtin.NEURON_PAIR_POSITION)


def _position(facts: NodeInfo, key: str) -> int:
    position = _count(facts.labels.get(key))
    if position is None:
        found = f"is {quoted(facts.labels[key])}" if key in facts.labels else "is missing"
        raise UnknownNode(f"the label {key} should give its place in its group, from 0, but {found}")
    return position


@lru_cache(maxsize=4096)
def _is_group(value: str | None) -> bool:
    # Neuron writes an id of all zeros for a group size that the host does not support.
    return bool(value) and not re.fullmatch(r"0{8,}|0x0+", value or "")


@lru_cache(maxsize=4096)
def _count(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"[0-9]{1,4}", text) else None


def _chips(quantity: str) -> int:
    try:
        return parse_quantity(quantity) // 1000
    except InputError:
        raise UnknownNode(f"its count of chips, {quoted(quantity)}, is not a number") from None


def _quarantined_until(facts: NodeInfo) -> float | None:
    # A mistyped annotation must not take a host out of the fleet.
    if QUARANTINE_ANNOTATION in facts.annotations:
        with suppress(InputError):
            return parse_time(facts.annotations[QUARANTINE_ANNOTATION])
    return None


# The nodes of one pool all have the same resources.
@lru_cache(maxsize=1024)
def _available(allocatable: tuple[tuple[str, str], ...], chip_resource: str) -> Resources:
    amounts = []
    for resource, quantity in sorted(allocatable):
        if resource != chip_resource:
            with suppress(InputError):  # what cannot be read is not on offer
                amounts.append((resource, parse_quantity(quantity)))
    return Resources(tuple(amounts))
