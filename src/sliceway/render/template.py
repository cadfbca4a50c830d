"""Reads and checks a job's pod template, and finds which of its containers are workers."""

from dataclasses import dataclass

import msgspec

from sliceway.api.errors import InputError, quoted
from sliceway.api.job import MultisliceJobSpec
from sliceway.api.quantities import parse_quantity
from sliceway.kube.client import Json
from sliceway.kube.objects import PartialObject, Resources
from sliceway.render import workdir
from sliceway.render.admitted_pod import read_pod
from sliceway.render.pod_resources import NEURON_CORES, requests
from sliceway.topology.family import Family
from sliceway.topology.shape import Shape


@dataclass(frozen=True, slots=True)
class Template:
    """A pod template that has passed the controller's own checks, with nulls removed."""

    metadata: Json
    spec: Json
    workers: tuple[int, ...]  # indexes into the containers
    asks_for_chips: bool
    grace: int
    priority_class: str | None
    memory_bytes: int  # of each worker's RAM volume; 0 without `checkpoint.memory`
    upload: workdir.Upload | None  # the code that `submit --workdir` has shipped

    @property
    def worker_names(self) -> list[str]:
        return [self.spec["containers"][index]["name"] for index in self.workers]

    def literal(self, variable: str) -> str | None:
        """The value that the first worker's `env` gives a variable."""
        env = self.spec["containers"][self.workers[0]].get("env") or []
        return next((each.get("value") for each in reversed(env) if each["name"] == variable), None)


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


class _Volume(PartialObject, frozen=True):
    name: str


class _Spec(PartialObject, frozen=True):
    containers: tuple[_Container, ...]
    init_containers: tuple[_Container, ...] = ()
    resources: _Quantities = _Quantities()
    node_name: str = ""
    volumes: tuple[_Volume, ...] = ()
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
    chips = [_chips(each, family) for each in spec.containers]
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
    read_pod(raw["spec"], family.resource, shape.hosts)  # raises for what placement could not read
    return Template(
        metadata={"labels": parsed.metadata.labels, "annotations": parsed.metadata.annotations},
        spec=raw["spec"],
        workers=workers,
        asks_for_chips=any(chips),
        grace=max(0, spec.termination_grace_period_seconds),
        priority_class=spec.priority_class_name,
        memory_bytes=memory_bytes,
        upload=_upload(job, parsed.metadata),
    )


def _upload(job: MultisliceJobSpec, metadata: _Metadata) -> workdir.Upload | None:
    upload = workdir.read(metadata.annotations)
    folders = {
        "checkpoint.dir": job.checkpoint.dir if job.checkpoint else None,
        "compile.cacheDir": job.compile.cache_dir if job.compile else None,
    }
    for field, folder in folders.items():
        if upload and folder and not folder.startswith("/") and "://" not in folder:
            raise InputError(
                f"spec.{field}: with --workdir it must be an absolute path or a URL, because the working "
                "directory goes with its pod"
            )
    return upload


def _chips(container: _Container, family: Family) -> float:
    stated = container.resources.limits | container.resources.requests
    try:
        amounts = requests(Resources({name: str(quantity) for name, quantity in stated.items()}))
    except InputError as error:
        raise InputError(f"spec.template: the resources of {quoted(container.name)}: {error}") from None
    if amounts[NEURON_CORES]:
        raise InputError(f"spec.template: request chips as {family.resource}, not cores as {NEURON_CORES}")
    return amounts[family.resource] / 1000


def _without_nulls(value: object) -> object:
    """Kubernetes reads a null as an absent field."""
    if isinstance(value, dict):
        return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}
    return [_without_nulls(inner) for inner in value] if isinstance(value, list) else value
