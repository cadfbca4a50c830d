"""Reading a job's pod template: which containers are workers, and what its pods need of a host."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import msgspec

from sliceway.api.errors import InputError, quoted
from sliceway.api.job import MultisliceJobSpec
from sliceway.api.quantities import parse_quantity
from sliceway.kube.client import Json
from sliceway.kube.objects import Container, PartialObject, PodSpec, Resources
from sliceway.render.memory_volume import with_memory_volumes
from sliceway.topology import constraints as checks
from sliceway.topology import host
from sliceway.topology.family import Family
from sliceway.topology.shape import Shape

NEURON_CORES = "aws.amazon.com/neuroncore"


@dataclass(frozen=True, slots=True)
class Template:
    metadata: Json
    spec: Json
    workers: tuple[int, ...]  # indexes into the containers
    asks_for_chips: bool
    constraints: checks.Constraints
    grace: int
    priority_class: str | None
    claims: tuple[str, ...]  # the PersistentVolumeClaims that it mounts
    needs_scheduler: bool
    memory_bytes: int  # of each worker's RAM volume; 0 without `checkpoint.memory`

    @property
    def worker_names(self) -> list[str]:
        return [self.spec["containers"][index]["name"] for index in self.workers]

    @property
    def has_sidecars(self) -> bool:
        """Whether its pods would outlive their workers."""
        return len(self.workers) < len(self.spec["containers"])

    def literal(self, variable: str) -> str | None:
        """The value that the first worker's `env` gives a variable."""
        env = self.spec["containers"][self.workers[0]].get("env") or []
        return next((each.get("value") for each in reversed(env) if each["name"] == variable), None)


class _Expression(PartialObject, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class _Term(PartialObject, frozen=True):
    match_expressions: tuple[_Expression, ...] = ()
    match_fields: tuple[_Expression, ...] = ()


class _Required(PartialObject, frozen=True):
    node_selector_terms: tuple[_Term, ...] = ()


class _NodeAffinity(PartialObject, frozen=True):
    required_during_scheduling_ignored_during_execution: _Required = _Required()


class _Affinity(PartialObject, frozen=True):
    node_affinity: _NodeAffinity = _NodeAffinity()
    pod_affinity: Json | None = None
    pod_anti_affinity: Json | None = None


class _Variable(PartialObject, frozen=True):
    name: str
    value: str = ""


class _Quantities(PartialObject, frozen=True):
    requests: dict[str, str | int | float] = msgspec.field(default_factory=dict)
    limits: dict[str, str | int | float] = msgspec.field(default_factory=dict)


class _Mount(PartialObject, frozen=True):
    name: str
    mount_path: str


class _Container(PartialObject, frozen=True):
    name: str
    working_dir: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()
    volume_mounts: tuple[_Mount, ...] = ()
    resources: _Quantities = _Quantities()
    restart_policy: str = ""


class _Claim(PartialObject, frozen=True):
    claim_name: str


class _Volume(PartialObject, frozen=True):
    name: str
    persistent_volume_claim: _Claim | None = None
    ephemeral: Json | None = None


class _Spec(PartialObject, frozen=True):
    containers: tuple[_Container, ...]
    init_containers: tuple[_Container, ...] = ()
    resources: _Quantities = _Quantities()
    node_name: str = ""
    node_selector: dict[str, str] = msgspec.field(default_factory=dict)
    affinity: _Affinity = _Affinity()
    tolerations: tuple[checks.Toleration, ...] = ()
    volumes: tuple[_Volume, ...] = ()
    resource_claims: tuple[Json, ...] = ()
    scheduling_gates: tuple[Json, ...] = ()
    priority_class_name: str | None = None
    termination_grace_period_seconds: int = 30
    active_deadline_seconds: int | None = None


class _Metadata(PartialObject, frozen=True):
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    annotations: dict[str, str] = msgspec.field(default_factory=dict)


class _Template(PartialObject, frozen=True):
    spec: _Spec
    metadata: _Metadata = _Metadata()


def read(job: MultisliceJobSpec, shape: Shape, family: Family) -> Template:
    """Checks what the controller itself relies on. The API server judges the rest, in a dry run."""
    raw = _without_nulls(job.template)
    assert isinstance(raw, dict)
    try:
        parsed = msgspec.convert(raw, _Template)
    except msgspec.ValidationError as error:
        raise InputError(f"spec.template: {error}".replace("`$.", "`")) from None
    spec = parsed.spec
    if spec.node_name:
        raise InputError(
            "spec.template.spec.nodeName: Sliceway chooses the nodes; use a nodeSelector to narrow them"
        )
    if spec.active_deadline_seconds is not None:
        raise InputError(
            "spec.template.spec.activeDeadlineSeconds: pods that it ended would only be replaced; "
            "use spec.timeLimit"
        )
    containers = [_container(each) for each in spec.containers]
    chips = [_chips(each, family) for each in containers]
    workers = tuple(index for index, count in enumerate(chips) if count) or (0,)
    if any(chips) and sum(chips) != shape.chips_per_host:
        raise InputError(
            f"spec.template: its containers request {sum(chips):g} of {family.resource}, but each host of "
            f"{shape.name} gives {shape.chips_per_host}; request that many, or leave the request out"
        )
    for index in workers:
        if job.agent == "Enabled" and not spec.containers[index].command:
            raise InputError(
                f"spec.template: the worker {quoted(spec.containers[index].name)} has no command, which the "
                "agent needs in order to run it; give it one, or set agent: Disabled"
            )
    memory = job.checkpoint.memory if job.checkpoint else None
    memory_bytes = -(-parse_quantity(memory.size) // 1000) if memory else 0
    if memory_bytes:
        sized = msgspec.convert(with_memory_volumes(raw["spec"], workers, memory_bytes), _Spec)
        containers = [_container(each) for each in sized.containers]
    starters = tuple(map(_container, spec.init_containers))
    needs = pod_requests(PodSpec(containers=tuple(containers), init_containers=starters))
    needs.pop(family.resource, None)
    affinity = spec.affinity
    return Template(
        metadata={"labels": parsed.metadata.labels, "annotations": parsed.metadata.annotations},
        spec=raw["spec"],
        workers=workers,
        asks_for_chips=any(chips),
        constraints=_constraints(spec, family, needs),
        grace=max(0, spec.termination_grace_period_seconds),
        priority_class=spec.priority_class_name,
        claims=tuple(
            claim.claim_name for volume in spec.volumes if (claim := volume.persistent_volume_claim)
        ),
        memory_bytes=memory_bytes,
        needs_scheduler=bool(
            spec.resource_claims
            or spec.scheduling_gates
            or affinity.pod_affinity
            or affinity.pod_anti_affinity
            or any(volume.ephemeral is not None for volume in spec.volumes)
        ),
    )


def pod_requests(spec: PodSpec) -> Counter[str]:
    """What a pod takes of its node, in thousandths, as the kubelet counts it."""
    running, starting = Counter[str](), Counter[str]()
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            running += _requests(container)
        else:
            starting |= running + _requests(container)
    for container in spec.containers:
        running += _requests(container)
    return (running | starting) + _amounts(spec.overhead) + Counter(pods=1000)


def _requests(container: Container) -> Counter[str]:
    return _amounts(container.resources.limits | container.resources.requests)


def _amounts(quantities: Mapping[str, str]) -> Counter[str]:
    return Counter({name: parse_quantity(quantity) for name, quantity in quantities.items()})


def _container(parsed: _Container) -> Container:
    requests, limits = (
        {name: str(quantity) for name, quantity in each.items()}
        for each in (parsed.resources.requests, parsed.resources.limits)
    )
    return Container(parsed.name, Resources(requests, limits), parsed.restart_policy)


def _chips(container: Container, family: Family) -> float:
    try:
        requests = _requests(container)
    except InputError as error:
        raise InputError(f"spec.template: the resources of {quoted(container.name)}: {error}") from None
    if requests[NEURON_CORES]:
        raise InputError(f"spec.template: request chips as {family.resource}, not cores as {NEURON_CORES}")
    return requests[family.resource] / 1000


def _constraints(spec: _Spec, family: Family, needs: Counter[str]) -> checks.Constraints:
    def requirements(expressions: Iterable[_Expression]) -> tuple[checks.Requirement, ...]:
        return tuple(checks.Requirement(each.key, each.operator, each.values) for each in expressions)

    terms = (
        spec.affinity.node_affinity.required_during_scheduling_ignored_during_execution.node_selector_terms
    )
    for_chips = (checks.Toleration(family.resource, "Exists"),) if family.resource else ()
    return checks.Constraints(
        selector=tuple(checks.Requirement(key, "In", (value,)) for key, value in spec.node_selector.items()),
        terms=tuple(requirements(term.match_expressions + term.match_fields) for term in terms),
        tolerations=spec.tolerations + for_chips,
        requests=host.Resources(tuple(sorted(needs.items()))),
    )


def _without_nulls(value: object) -> object:
    """Kubernetes reads a null as an absent field."""
    if isinstance(value, dict):
        return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}
    return [_without_nulls(inner) for inner in value] if isinstance(value, list) else value
