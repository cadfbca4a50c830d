"""Made-up fleets: nodes with the clouds' real labels for the dev cluster, and hosts for the simulator.

Both have the same names, `<accelerator>-<domain>-<host>`, padded with zeros so that they sort in order.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sliceway.api.errors import InputError, quoted
from sliceway.topology import builtin
from sliceway.topology.catalogue import BUILTIN, Catalogue, Family
from sliceway.topology.facts import NodeInfo
from sliceway.topology.host import BLOCK, DomainInfo, Host, Taint
from sliceway.topology.labels import CPU_DOMAIN, selectors
from sliceway.topology.shape import Carve, Shape, Vendor

DOMAINS_PER_BLOCK = 32
MAX_NODES = 100_000

_RESOURCES = {"cpu": "192", "memory": "2048Gi", "ephemeral-storage": "4096Gi", "pods": "110"}
_AWS_RESOURCES = {"vpc.amazonaws.com/efa": "32", "hugepages-2Mi": "40Gi"}


@dataclass(frozen=True, slots=True)
class FleetEntry:
    """`count` domains of one shape, numbered from `first`."""

    shape: Shape
    count: int
    first: int = 0
    per_block: int | None = None


def parse_fleet(text: str, catalogue: Catalogue = BUILTIN) -> list[FleetEntry]:
    """Reads "v5e-16=3,trn2-64=2". A name alone means one domain."""
    entries = []
    domains: Counter[str] = Counter()
    for part in filter(str.strip, text.split(",")):
        name, equals, count = (piece.strip() for piece in part.partition("="))
        if equals and not re.fullmatch(r"0*[1-9][0-9]{0,17}", count[:40]):
            raise InputError(f"fleet: {quoted(part.strip())} needs a count of at least 1, as in v5e-16=3")
        shape = catalogue.shape(name)
        entries.append(FleetEntry(shape, int(count[:40] or 1), first=domains[shape.name]))
        domains[shape.name] += entries[-1].count
    if not entries:
        raise InputError("fleet: is empty; write it as in v5e-16=3,trn2-64=2")
    nodes = sum(entry.count * entry.shape.hosts for entry in entries)
    if nodes > MAX_NODES:
        raise InputError(f"fleet: {nodes:,} nodes is more than the limit of {MAX_NODES:,}")
    return entries


def synthetic_hosts(
    shape: Shape,
    count: int,
    per_block: int | None = None,
    carve: Carve | None = None,
    catalogue: Catalogue = BUILTIN,
    first: int = 0,
) -> list[Host]:
    """The hosts that `read_host` makes of the same synthetic nodes, without labels, taints or limits.

    A second entry of the same shape passes as `first` the number of domains before it.
    """
    family = catalogue.family(shape.family)
    carve = carve or family.carve
    has_positions = carve in (Carve.ALIGNED, Carve.CUBES)
    has_pairs = carve is Carve.ALIGNED and _has_pairs(shape, family)
    is_subblock = shape.hosts > 1 and builtin.GKE_SUBBLOCK in family.domain_labels
    hosts = []
    for name, block, host_names in _domains(FleetEntry(shape, count, first, per_block)):
        if family.name == builtin.CPU:
            hosts += [Host(host, CPU_DOMAIN) for host in host_names]
            continue
        domain = DomainInfo(
            name=name if shape.hosts > 1 else host_names[0],
            family=family.name,
            carve=carve,
            chips_per_host=shape.chips_per_host,
            topology=shape.topology,
            network=((BLOCK, block), (builtin.SUBBLOCK, name)) if is_subblock else ((BLOCK, block),),
        )
        hosts += [
            Host(host, domain, index if has_positions else 0, _pair(name, index) if has_pairs else None)
            for index, host in enumerate(host_names)
        ]
    return hosts


def synthetic_nodes(entries: Iterable[FleetEntry], catalogue: Catalogue = BUILTIN) -> list[NodeInfo]:
    """Ready nodes, as GKE (TPUs and GPUs) and EKS (Trainium) would label them."""
    nodes = []
    for entry in entries:
        shape = entry.shape
        family = catalogue.family(entry.shape.family)
        resources = {**_RESOURCES, **({} if family.vendor is Vendor.TPU else _AWS_RESOURCES)}
        if family.resource:
            resources[family.resource] = str(shape.chips_per_host)
        for domain, block, host_names in _domains(entry):
            for index, name in enumerate(host_names):
                labels = {"kubernetes.io/hostname": name, builtin.OPERATING_SYSTEM: "linux"}
                labels[builtin.ARCHITECTURE] = family.architecture or "amd64"
                if family.name != builtin.CPU:
                    labels |= _model_labels(shape, family, catalogue)
                    labels |= _group_labels(shape, family, domain, index)
                    labels[_block_label(family, catalogue)] = block
                nodes.append(
                    NodeInfo(
                        name,
                        labels,
                        taints=_taints(family),
                        conditions={"Ready": ("True", "KubeletReady")},
                        capacity=dict(resources),
                        allocatable=dict(resources),
                    )
                )
    return nodes


def _domains(entry: FleetEntry) -> Iterator[tuple[str, str, list[str]]]:
    """Each domain's name, its block and its hosts' names. A block is named after its first domain."""
    shape = entry.shape
    per_block = entry.per_block or DOMAINS_PER_BLOCK
    digits = len(str(entry.first + entry.count - 1))
    suffixes = [str(host).zfill(len(str(shape.hosts - 1))) for host in range(shape.hosts)]
    for offset in range(entry.count):
        index = entry.first + offset
        name = f"{shape.name}-{index:0{digits}}"
        block = f"{shape.name}-block-{index - offset % per_block:0{digits}}"
        yield name, block, [f"{name}-{suffix}" for suffix in suffixes]


def _taints(family: Family) -> tuple[Taint, ...]:
    """GKE taints the nodes that have accelerators, and those with Arm CPUs."""
    taints = []
    if family.vendor in (Vendor.TPU, Vendor.NVIDIA):
        taints.append(Taint(family.resource, "present", "NoSchedule"))
    if family.architecture == "arm64":
        taints.append(Taint(builtin.ARCHITECTURE, "arm64", "NoSchedule"))
    return tuple(taints)


def _has_pairs(shape: Shape, family: Family) -> bool:
    return shape.hosts > 1 and builtin.NEURON_PAIR in family.domain_labels


def _pair(domain: str, index: int) -> tuple[str, int]:
    return f"{domain}-pair-{index // 2}", index % 2


def _model_labels(shape: Shape, family: Family, catalogue: Catalogue) -> dict[str, str]:
    key, values = next((key, values) for key, values in family.labels.items() if values)
    labels = {key: values[0], **selectors(shape, catalogue)}
    if sized := [name for name in values if builtin.INF2_CHIPS.get(name) == shape.chips]:
        labels[key] = sized[0]
    if _has_pairs(shape, family) and "trn2u.48xlarge" in values:
        labels[key] = "trn2u.48xlarge"
    if family.vendor is Vendor.TPU:
        labels[builtin.GKE_TPU_TOPOLOGY] = shape.topology
    if family.vendor is not Vendor.NEURON:
        labels[builtin.GKE_CHIP_COUNT] = str(shape.chips_per_host)
    return labels


def _group_labels(shape: Shape, family: Family, domain: str, index: int) -> dict[str, str]:
    labels = {}
    if family.domain_labels and (shape.hosts > 1 or family.vendor is Vendor.TPU):
        # Of the labels that can name a rack, a stock GKE cluster has only its own.
        keys = family.domain_labels
        labels[builtin.GKE_SUBBLOCK if builtin.GKE_SUBBLOCK in keys else keys[0]] = domain
        if family.carve is Carve.ALIGNED:
            labels[family.position_labels[0]] = str(index)
    if _has_pairs(shape, family):
        pair, place = _pair(domain, index)
        labels |= {builtin.NEURON_PAIR: pair, builtin.NEURON_PAIR_POSITION: str(place)}
    return labels


def _block_label(family: Family, catalogue: Catalogue) -> str:
    keys = catalogue.levels[BLOCK]
    return builtin.AWS_BLOCK if family.vendor is Vendor.NEURON and builtin.AWS_BLOCK in keys else keys[0]
