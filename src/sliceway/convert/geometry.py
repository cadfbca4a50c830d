"""Which slices a group of pods amounts to, judged by what the pods ask for."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sliceway.api.errors import InputError, quoted
from sliceway.api.quantities import parse_quantity
from sliceway.convert.sources import Container, PodTemplate
from sliceway.topology import builtin
from sliceway.topology.catalogue import Catalogue, Family
from sliceway.topology.shape import Carve, Shape, Vendor

DYNAMIC_TOPOLOGY = "cloud.google.com/gke-tpu-slice-topology"
NEURON_DEVICE = "aws.amazon.com/neurondevice"
NEURON_CORE = "aws.amazon.com/neuroncore"

_ADVICE = "name the slice with --accelerator (see `sliceway shapes`)"


@dataclass(frozen=True, slots=True)
class Geometry:
    """The shape and number of the slices that a converted job asks for."""

    shape: Shape
    family: Family
    slices: int


def chips_of(container: Container, catalogue: Catalogue) -> dict[str, int]:
    """Its requests for accelerators, by resource."""
    known = {family.resource for family in catalogue.families} | {NEURON_DEVICE, NEURON_CORE}
    amounts = container.resources.limits | container.resources.requests
    counts = {name: parse_quantity(str(amounts[name])) // 1000 for name in amounts if name in known}
    return {name: count for name, count in counts.items() if count}


def family_labelled(labels: Mapping[str, str], catalogue: Catalogue) -> Family | None:
    """The family of the nodes that have these labels."""
    return next(
        (f for f in catalogue.families if any(labels.get(key) in values for key, values in f.labels.items())),
        None,
    )


def wants_chips(pod: PodTemplate, catalogue: Catalogue) -> bool:
    return any(chips_of(container, catalogue) for container in pod.spec.containers)


def find_geometry(
    pod: PodTemplate,
    replicas: int,
    hosts: int,
    hints: Mapping[str, str],
    catalogue: Catalogue,
    accelerator: str | None,
) -> Geometry:
    """Finds the slices for `replicas` groups of `hosts` pods. `hints` are their labels and annotations."""
    shape = catalogue.shape(accelerator) if accelerator else _shape(pod, hosts, hints, catalogue)
    if not replicas * hosts:
        raise InputError("it has no pods; give it at least one replica and one host")
    if hosts % shape.hosts and not (accelerator and replicas * hosts % shape.hosts == 0):
        raise InputError(
            f"each replica has {hosts} pods, but a slice of {shape.name} has {shape.hosts} hosts; "
            f"make them agree, or {_ADVICE}"
        )
    return Geometry(shape, catalogue.family(shape.family), replicas * hosts // shape.hosts)


def _shape(pod: PodTemplate, hosts: int, hints: Mapping[str, str], catalogue: Catalogue) -> Shape:
    labels = dict(_required_labels(pod))
    requests = [item for each in pod.spec.containers for item in chips_of(each, catalogue).items()]
    if not requests:
        return catalogue.shape(f"{builtin.CPU}-{max(1, hosts)}")
    resource = requests[0][0]
    chips = sum(count for _, count in requests)
    family = family_labelled(labels, catalogue)
    if family is None:
        keys = {key for each in catalogue.families for key in each.labels}
        for key in sorted(keys & labels.keys()):
            raise InputError(f"no accelerator that Sliceway knows has {key}={quoted(labels[key])}; {_ADVICE}")
        raise InputError(f"its pods request {resource}, but no node selector says which model; {_ADVICE}")

    if family.vendor is Vendor.TPU:
        topology = pod.metadata.annotations.get(DYNAMIC_TOPOLOGY) or labels.get(builtin.GKE_TPU_TOPOLOGY)
        if topology is None:
            raise InputError(f"its pods have no {builtin.GKE_TPU_TOPOLOGY} selector; {_ADVICE}")
        if topology in family.one_host_topologies and chips > family.chips_per_host:
            return next(each for each in family.shapes if each.topology == topology and each.hosts == 1)
        return catalogue.shape(f"{family.name}-{topology}")

    # Trainium hosts can work alone, so they are joined only if a label or hint mentions UltraServers.
    words = " ".join([*labels, *labels.values(), *hints.values()])
    joined = family.carve is not Carve.ALIGNED or "ultraserver" in words or "trn2u" in words
    size = chips if family.shapes[0].chips < family.chips_per_host else family.chips_per_host
    fitting = [each for each in family.shapes if each.chips_per_host == size and not hosts % each.hosts]
    if not fitting:
        raise InputError(f"no {family.name} slice has {chips} chips on each host; {_ADVICE}")
    return fitting[-1] if joined else fitting[0]


def _required_labels(pod: PodTemplate) -> Iterator[tuple[str, str]]:
    """Yields the node labels that the pod requires. The selector's come last, so they win."""
    required = pod.spec.affinity.get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
    match required:
        case {"nodeSelectorTerms": [{"matchExpressions": [*expressions]}, *_]}:
            for expression in expressions:
                match expression:
                    case {"key": str(key), "operator": "In", "values": [str(value), *_]}:
                        yield key, value
    yield from pod.spec.node_selector.items()
