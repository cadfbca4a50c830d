"""What a serving pod asks for, read from its labels and its spec, in the core's terms."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from sliceway.api import names
from sliceway.api.errors import InputError
from sliceway.controller.cluster.anti_affinity import selects
from sliceway.kube import serving
from sliceway.kube.client import Json
from sliceway.kube.decoding import decode
from sliceway.kube.objects import PodAffinityTerm, PodSpec
from sliceway.kube.serving import ServingPod
from sliceway.render.admitted_pod import read_pod
from sliceway.render.pod_resources import NEURON_CORES
from sliceway.scheduler import ReplicaSpec
from sliceway.topology.catalogue import Catalogue, Family
from sliceway.topology.constraints import Constraints
from sliceway.topology.host import Resources, Taint
from sliceway.topology.shape import Carve, Shape

_HOSTNAME = "kubernetes.io/hostname"


class Spec(PodSpec, frozen=True):
    """A serving pod's spec. Admission has already resolved its PriorityClass."""

    priority: int = 0
    preemption_policy: str = ""
    termination_grace_period_seconds: int = 30


@dataclass(frozen=True, slots=True)
class Needs:
    """What one unbound pod asks for."""

    rank: int
    shape: Shape
    constraints: Constraints
    claims: tuple[str, ...]  # the PersistentVolumeClaims that it mounts
    gates: tuple[str, ...]


def read_needs(pod: ServingPod, spec: Spec, catalogue: Catalogue) -> Needs:
    """Raises InputError, with words for the pod's condition, if Sliceway can never place such a pod."""
    position = pod.position()
    shape = _shape(pod, position.size, catalogue)
    family = catalogue.family(shape.family)
    raw: Json = decode(pod.spec, dict)
    try:
        admitted = read_pod(raw, family.resource, hosts=1)
    except InputError as error:
        raise InputError(str(error).removeprefix("spec.template: ")) from None
    if admitted.chips > shape.chips_per_host:
        raise InputError(
            f"it requests {admitted.chips:g} of {family.resource}, "
            f"but a host of {shape.name} gives {shape.chips_per_host}"
        )
    constraints = admitted.constraints
    if dict(constraints.requests.amounts).get(NEURON_CORES):
        raise InputError(f"request chips as {family.resource}, not cores as {NEURON_CORES}")
    if unchecked := _unchecked_rule(pod, spec, raw, _takes_whole_hosts(shape, family)):
        raise InputError(f"it has {unchecked}, which only kube-scheduler can honour")
    if shape.topology in family.one_host_topologies:
        # A job's pods are made for whichever form it gets. These pods exist already.
        constraints = replace(constraints, host_chips=shape.chips_per_host)
    ephemeral = [f"{pod.metadata.name}-{v['name']}" for v in raw.get("volumes", ()) if "ephemeral" in v]
    gates = tuple(each["name"] for each in raw.get("schedulingGates", ()))
    return Needs(position.rank, shape, constraints, (*admitted.claims, *ephemeral), gates)


def replica_spec(
    pod: ServingPod, spec: Spec, shape: Shape, queue: str, constraints: Constraints | None
) -> ReplicaSpec:
    """A group has its leader's name, whichever of its pods this is."""
    return ReplicaSpec(
        name=pod.group.name if serving.LWS_NAME in pod.metadata.labels else pod.metadata.name,
        shape=shape,
        namespace=pod.metadata.namespace,
        queue=queue,
        constraints=constraints,
        priority=spec.priority,
        preempts=spec.preemption_policy != "Never",
        service=pod.service,
        revision=pod.revision,
        grace=spec.termination_grace_period_seconds,
    )


def bound_constraints(pod: ServingPod, resource: str) -> Constraints | None:
    """What a bound pod takes of its host besides chips; None if that cannot be read."""
    try:
        return read_pod(decode(pod.spec, dict), resource, hosts=1).constraints
    except (InputError, msgspec.DecodeError):
        return None


def common_constraints(pods: Sequence[Constraints]) -> Constraints:
    """What a host must offer to suit any of a group's pods, since a leader's template can differ."""
    first, *others = dict.fromkeys(pods)
    if not others:
        return first
    everyone = (first, *others)
    requests = Counter[str]()
    for each in everyone:
        requests |= Counter(dict(each.requests.amounts))
    tolerations = [
        toleration
        for toleration in dict.fromkeys(t for each in everyone for t in each.tolerations)
        if all(
            any(
                t.tolerates(Taint(toleration.key, toleration.value, toleration.effect))
                for t in each.tolerations
            )
            for each in everyone
        )
    ]
    # Like a volume's affinity, each further pod's node affinity must hold as well.
    affinities = [each.terms for each in others if each.terms and each.terms != first.terms]
    return replace(
        first,
        selector=tuple(dict.fromkeys(rule for each in everyone for rule in each.selector)),
        tolerations=tuple(tolerations),
        requests=Resources(tuple(sorted(requests.items()))),
        ports=frozenset(port for each in everyone for port in each.ports),
        volumes=tuple(dict.fromkeys([*affinities, *(terms for each in everyone for terms in each.volumes)])),
    )


def _shape(pod: ServingPod, size: int, catalogue: Catalogue) -> Shape:
    name = pod.metadata.labels.get(names.ACCELERATOR_LABEL)
    if not name:
        raise InputError(f"it needs the label {names.ACCELERATOR_LABEL}, such as trn2-16")
    try:
        shape = catalogue.shape(name)
    except InputError as error:
        raise InputError(f"its label {names.ACCELERATOR_LABEL}: {error}") from None
    forms = [shape]
    family = catalogue.family(shape.family)
    if shape.topology in family.one_host_topologies:
        forms += [each for each in family.shapes if each.topology == shape.topology]
    if fitting := next((each for each in forms if each.hosts == size), None):
        return fitting
    hosts = "one host" if shape.hosts == 1 else f"{shape.hosts} hosts"
    if serving.LWS_NAME in pod.metadata.labels:
        raise InputError(f"{shape.name} is {hosts}, but its group's size is {size}")
    raise InputError(f"{shape.name} is {hosts}, so it needs a LeaderWorkerSet with size: {shape.hosts}")


def _takes_whole_hosts(shape: Shape, family: Family) -> bool:
    return family.carve is Carve.WHOLE or shape.chips_per_host >= family.chips_per_host


def _unchecked_rule(pod: ServingPod, spec: Spec, raw: Json, whole_hosts: bool) -> str:
    """A required rule that placement does not check. To bind the pod regardless could break the rule."""
    if raw.get("resourceClaims"):
        return "resourceClaims"
    if any(each["whenUnsatisfiable"] == "DoNotSchedule" for each in raw.get("topologySpreadConstraints", ())):
        return "a topologySpreadConstraint with DoNotSchedule"
    affinity = spec.affinity
    if affinity and affinity.pod_affinity and not all(map(_is_from_lws, affinity.pod_affinity.required)):
        return "a required podAffinity"
    for term in affinity.pod_anti_affinity.required if affinity and affinity.pod_anti_affinity else ():
        # Replicas that each fill a host are on different hosts anyway.
        spreads_itself = term.topology_key == _HOSTNAME and selects(term.label_selector, pod.metadata.labels)
        if not _is_from_lws(term) and not (whole_hosts and spreads_itself):
            return "a required podAntiAffinity"
    return ""


def _is_from_lws(term: PodAffinityTerm) -> bool:
    """LeaderWorkerSet's `exclusive-topology` asks for what a slice gives: a group's hosts together."""
    expressions = term.label_selector.match_expressions if term.label_selector else ()
    return bool(expressions) and all(each.key == serving.LWS_GROUP_KEY for each in expressions)
