"""Jobs and queues as a user's tools see them. Reading one never fails: what is wrong becomes `problem`."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from sliceway.api.errors import InputError
from sliceway.api.job import MultisliceJobSpec
from sliceway.api.queue import QueueSpec, QueueStatus
from sliceway.api.status import FINAL_PHASES, MultisliceJobStatus
from sliceway.api.validation import validate
from sliceway.kube.objects import Metadata, PartialObject
from sliceway.scheduler.model.slices import SlicePhase
from sliceway.scheduler.model.stages import Phase
from sliceway.scheduler.persistence import record
from sliceway.topology.catalogue import Catalogue
from sliceway.topology.shape import Shape

_WAITING = (None, Phase.QUEUED, Phase.COMPILING)


class Resource(PartialObject, frozen=True):
    metadata: Metadata
    spec: Any = None
    status: Any = None


class Role(StrEnum):
    """What a slice is to the job that holds it."""

    GANG = "gang"
    SPARE = "spare"
    LEAVING = "leaving"  # given up, but its pods have not gone


@dataclass(frozen=True, slots=True)
class HeldSlice:
    job: str  # namespace/name
    role: Role
    index: int  # among the job's slices of this role; in the gang, SLICEWAY_SLICE_ID
    domain: str
    hosts: tuple[str, ...]  # in rank order
    chips_per_host: int
    # False while the chips are only claimed. The slice that they are taken from is then listed too.
    has_pods: bool

    @property
    def chips(self) -> int:
        return len(self.hosts) * self.chips_per_host


@dataclass(frozen=True, slots=True)
class JobView:
    namespace: str
    name: str
    created_at: float
    spec: MultisliceJobSpec | None  # None if it is invalid
    shape: Shape | None  # None if the catalogue does not know the accelerator either
    status: MultisliceJobStatus  # its phase is None until a controller has seen the job
    record: record.Record | None  # status.placement
    slices: tuple[HeldSlice, ...]
    problem: str = ""
    priority: int | None = None  # None if its class is missing or may not be read

    @property
    def key(self) -> str:
        """As status.blockedBy names it."""
        return f"{self.namespace}/{self.name}"

    @property
    def finished(self) -> bool:
        return self.status.phase in FINAL_PHASES

    @property
    def waiting(self) -> bool:
        return self.status.phase in _WAITING

    @property
    def chips(self) -> int:
        """What it holds now, spares included."""
        return sum(slice_.chips for slice_ in self.slices if slice_.role is not Role.LEAVING)

    @property
    def priority_class(self) -> str | None:
        if self.spec is None:
            return None
        name = self.spec.priority_class_name or self.spec.template["spec"].get("priorityClassName")
        return name if name and isinstance(name, str) else None


@dataclass(frozen=True, slots=True)
class QueueView:
    name: str
    spec: QueueSpec | None  # None if it is invalid
    status: QueueStatus
    problem: str = ""


def read_job(job: Resource, catalogue: Catalogue) -> JobView:
    metadata, problems = job.metadata, []
    spec, shape, status, placement = None, None, MultisliceJobStatus(), None
    try:
        spec = validate(MultisliceJobSpec, job.spec or {}, "spec")
        shape = catalogue.shape(spec.accelerator)
    except InputError as error:
        problems.append(str(error))
    try:
        status = validate(MultisliceJobStatus, job.status or {}, "status")
        placement = record.decode(status.placement) if status.placement else None
    except (InputError, record.UnreadableRecord) as error:
        problems.append(str(error))
    return JobView(
        namespace=metadata.namespace,
        name=metadata.name,
        created_at=metadata.creation_timestamp.timestamp() if metadata.creation_timestamp else 0,
        spec=spec,
        shape=shape,
        status=status,
        record=placement,
        slices=tuple(_slices(f"{metadata.namespace}/{metadata.name}", placement)) if placement else (),
        problem="; ".join(problems),
    )


def read_queue(queue: Resource, catalogue: Catalogue) -> QueueView:
    spec, status, problem = None, QueueStatus(), ""
    try:
        status = validate(QueueStatus, queue.status or {}, "status")
        spec = validate(QueueSpec, queue.spec or {}, "spec")
        spec = spec.model_copy(
            update={"quota": _by_family(spec.quota, catalogue), "limit": _by_family(spec.limit, catalogue)}
        )
    except InputError as error:
        problem = str(error)
    return QueueView(queue.metadata.name, spec, status, problem)


def _by_family(chips: dict[str, int], catalogue: Catalogue) -> dict[str, int]:
    """Under the families' own names, as in the status, whichever spelling the queue uses."""
    return {
        catalogue.family(name).name if catalogue.is_family(name) else name: n for name, n in chips.items()
    }


def _slices(job: str, placement: record.Record) -> Iterator[HeldSlice]:
    by_role = {Role.GANG: placement.slices, Role.SPARE: placement.spares, Role.LEAVING: placement.leaving}
    for role, slices in by_role.items():
        for index, slice_ in enumerate(slices):
            has_pods = slice_.pods is not SlicePhase.NONE
            yield HeldSlice(job, role, index, slice_.domain, slice_.hosts, slice_.chips_per_host, has_pods)
