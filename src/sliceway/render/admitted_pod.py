"""What placement needs to know of a worker pod, read from the pod as the API server admits it.

Admission adds to a template: a RuntimeClass's selector, tolerations and overhead, a LimitRange's defaults,
a namespace's node selector, and whatever webhooks inject. docs/placement.md lists the checks.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import msgspec

from sliceway.api.errors import InputError
from sliceway.kube.client import Json
from sliceway.kube.objects import Expression, Metadata, PartialObject, PodSpec
from sliceway.render import pod_resources
from sliceway.scheduler import QuotaUsage
from sliceway.topology.constraints import Constraints, Requirement, Terms, Toleration
from sliceway.topology.host import Resources

# Volumes of these types are attached to a node, which limits their number and who may share them.
ATTACHED_VOLUMES = frozenset(
    ("awsElasticBlockStore", "azureDisk", "cinder", "gcePersistentDisk", "iscsi", "portworxVolume", "rbd")
)
# The labels that tie a PersistentVolume to a zone or a region, with the node label that answers each.
_ZONE_LABELS = {
    "topology.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region": "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
}


class _Term(PartialObject, frozen=True):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class _NodeSelector(PartialObject, frozen=True):
    node_selector_terms: tuple[_Term, ...] = ()

    def terms(self) -> Terms:
        return tuple(
            tuple(
                Requirement(each.key, each.operator, each.values)
                for each in term.match_expressions + term.match_fields
            )
            for term in self.node_selector_terms
        )


class _NodeAffinity(PartialObject, frozen=True):
    required_during_scheduling_ignored_during_execution: _NodeSelector = _NodeSelector()


class _Affinity(PartialObject, frozen=True):
    node_affinity: _NodeAffinity = _NodeAffinity()


class _Scheduling(PartialObject, frozen=True):
    """The fields that `PodSpec` leaves out, because they are not needed of other people's pods."""

    containers: tuple[Json, ...]
    node_selector: dict[str, str] = msgspec.field(default_factory=dict)
    affinity: _Affinity = _Affinity()
    tolerations: tuple[Toleration, ...] = ()
    volumes: tuple[Json, ...] = ()
    resource_claims: tuple[Json, ...] = ()
    scheduling_gates: tuple[Json, ...] = ()
    topology_spread_constraints: tuple[Json, ...] = ()
    host_users: bool = True


class _Claim(PartialObject, frozen=True):
    claim_name: str


class _VolumeAffinity(PartialObject, frozen=True):
    required: _NodeSelector = _NodeSelector()


@dataclass(frozen=True, slots=True)
class AdmittedPod:
    """What a worker pod requires of its host and counts against its namespace."""

    constraints: Constraints
    quota_usage: QuotaUsage  # of one slice
    priority_class: str | None
    chips: float
    claims: tuple[str, ...]  # the PersistentVolumeClaims that it mounts
    needs_scheduler: bool  # whether it asks for a check that only kube-scheduler makes
    without_memory: "AdmittedPod | None" = None  # the same pod without its RAM volumes, if it has any

    def with_volumes(self, volumes: Sequence[Json]) -> "AdmittedPod":
        """Adds where the PersistentVolumes that its claims are bound to can be reached."""
        terms = tuple(each for volume in volumes for each in volume_terms(volume))
        plain = self.without_memory and self.without_memory.with_volumes(volumes)
        return replace(self, constraints=replace(self.constraints, volumes=terms), without_memory=plain)

    def with_priority_class(self, name: str | None) -> "AdmittedPod":
        usage = replace(self.quota_usage, priority_class=name or "")
        plain = self.without_memory and self.without_memory.with_priority_class(name)
        return replace(self, priority_class=name, quota_usage=usage, without_memory=plain)


def read_pod(raw: Json, chip_resource: str, hosts: int) -> AdmittedPod:
    """Reads a pod's spec, of which a slice has `hosts`. Its `nodeName` is ignored."""
    try:
        rules = msgspec.convert(raw, _Scheduling)
        spec = msgspec.convert(_with_quantities_as_text(raw), PodSpec)
        claims = [each["persistentVolumeClaim"] for each in rules.volumes if "persistentVolumeClaim" in each]
        claim_names = tuple(msgspec.convert(each, _Claim).claim_name for each in claims)
        needs = pod_resources.pod_requests(spec)
        usage = pod_resources.quota_usage(spec, hosts)
    except (msgspec.ValidationError, InputError) as error:
        raise InputError(f"spec.template: {error}".replace("`$.", "`spec.")) from None
    chips = needs.pop(chip_resource, 0) / 1000
    constraints = Constraints(
        selector=tuple(
            Requirement(key, "In", (value,)) for key, value in sorted(rules.node_selector.items())
        ),
        terms=rules.affinity.node_affinity.required_during_scheduling_ignored_during_execution.terms(),
        tolerations=rules.tolerations,
        requests=Resources(tuple(sorted(needs.items()))),
        ports=pod_resources.host_ports(spec),
    )
    return AdmittedPod(
        constraints=constraints,
        quota_usage=usage,
        priority_class=spec.priority_class_name or None,
        chips=chips,
        claims=claim_names,
        needs_scheduler=_needs_scheduler(spec, rules),
    )


def _needs_scheduler(spec: PodSpec, rules: _Scheduling) -> bool:
    return bool(
        rules.resource_claims
        or rules.scheduling_gates
        or (spec.affinity and (spec.affinity.pod_affinity or spec.affinity.pod_anti_affinity))
        or any(each.get("whenUnsatisfiable") == "DoNotSchedule" for each in rules.topology_spread_constraints)
        or any("ephemeral" in volume or volume.keys() & ATTACHED_VOLUMES for volume in rules.volumes)
        # These two need features that a node has to declare.
        or any(container.get("restartPolicyRules") for container in rules.containers)
        or (spec.host_network and not rules.host_users)
    )


def volume_terms(volume: Json) -> Iterable[Terms]:
    affinity = msgspec.convert(volume["spec"].get("nodeAffinity", {}), _VolumeAffinity)
    if terms := affinity.required.terms():
        yield terms
    # kube-scheduler lets a node with no zone labels at all use any volume.
    unzoned = tuple(Requirement(key, "DoesNotExist") for key in _ZONE_LABELS)
    for key, value in msgspec.convert(volume["metadata"], Metadata).labels.items():
        if key in _ZONE_LABELS:
            places = tuple(value.split("__"))
            yield (Requirement(key, "In", places),), (Requirement(_ZONE_LABELS[key], "In", places),), unzoned


def _with_quantities_as_text(spec: Json) -> Json:
    """A template may give quantities as numbers. The API server's replies never do."""

    def as_text(holder: Json, key: str) -> Json:
        if not isinstance(quantities := holder.get(key), dict):
            return holder
        return holder | {key: {name: str(quantity) for name, quantity in quantities.items()}}

    def converted(holder: Json) -> Json:
        if not isinstance(resources := holder.get("resources"), dict):
            return holder
        return holder | {"resources": as_text(as_text(resources, "requests"), "limits")}

    containers = {
        key: [converted(each) for each in spec.get(key, ())] for key in ("containers", "initContainers")
    }
    return as_text(converted(spec), "overhead") | containers
