"""A MultisliceJob as the commands and the dashboard see it.

Reading one never fails. The parts that make sense are kept, and `problem` names the others.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from sliceway.api.durations import MAX_DURATION, parse_duration
from sliceway.api.errors import InputError
from sliceway.api.job import MultisliceJobSpec
from sliceway.api.limits import check_size
from sliceway.api.names import parse_time
from sliceway.api.status import FINAL_PHASES, MultisliceJobStatus
from sliceway.api.validation import validate
from sliceway.kube.client import Json
from sliceway.scheduler import Activity, Phase, RecordView, SlicePhase, UnreadableRecord, view_record
from sliceway.topology.catalogue import Catalogue
from sliceway.topology.shape import Shape
from sliceway.view.status import is_plausible_time, read_job_status

_MOST_CHIPS_PER_HOST = 4096
_LONGEST_NAME = 253


class Role(StrEnum):
    """What a slice is to the job that holds it."""

    GANG = "gang"
    SPARE = "spare"
    LEAVING = "leaving"  # given up, but its pods have not gone


@dataclass(frozen=True, slots=True)
class HeldSlice:
    """One slice of a job's record."""

    job: str  # namespace/name
    role: Role
    index: int  # among the job's slices of this role; in the gang, SLICEWAY_SLICE_ID
    domain: str
    hosts: tuple[str, ...]  # in rank order
    chips_per_host: int
    # False while the job waits for a victim's pods to leave. The victim's slice is then listed too.
    has_pods: bool
    given_up: bool = False  # still in the gang, which is saving, but no longer charged to its queue

    @property
    def chips(self) -> int:
        return len(self.hosts) * self.chips_per_host


@dataclass(frozen=True, slots=True)
class JobView:
    """A job's spec, status and slices, as far as they are valid."""

    namespace: str
    name: str
    created_at: float
    spec: MultisliceJobSpec | None  # None if it is invalid
    shape: Shape | None  # None also if the catalogue does not know the accelerator
    status: MultisliceJobStatus  # its phase is None until a controller has seen the job
    record: RecordView | None  # status.placement
    slices: tuple[HeldSlice, ...]
    problem: str = ""
    priority: int | None = None  # None if its class is missing or may not be read

    @property
    def key(self) -> str:
        """The job's namespace/name, as in status.blockedBy."""
        return f"{self.namespace}/{self.name}"

    @property
    def finished(self) -> bool:
        return self.status.phase in FINAL_PHASES

    @property
    def waiting(self) -> bool:
        """Whether it is in line for chips. A job with an invalid spec never gets in line."""
        if self.status.phase is None:
            return self.spec is not None
        return self.status.phase in (Phase.QUEUED, Phase.COMPILING)

    @property
    def chips(self) -> int:
        """The chips that it holds now, spares included."""
        return sum(slice_.chips for slice_ in self.slices if slice_.role is not Role.LEAVING)

    @property
    def charged_chips(self) -> int:
        """Those of them that count in its queue. An evicted job's count in its preemptor's at once."""
        return self.chips - sum(slice_.chips for slice_ in self.slices if slice_.given_up)

    @property
    def waiting_since(self) -> float:
        """When it was submitted, or its last attempt ended, or it was last suspended or resumed."""
        record = self.record
        if record is None:
            return self.created_at
        if record.activity is Activity.SUSPENDED or record.seconds.get(Activity.SUSPENDED):
            return record.since
        ended_at = self.status.attempts[-1].ended_at if self.status.attempts else None
        return parse_time(ended_at) if ended_at else record.submitted_at

    @property
    def queue(self) -> str | None:
        """The queue that is charged for its chips, or else the one that it waits in.

        After an edit of a running job, this can differ from spec.queue.
        """
        if self.record and self.record.queue and self.chips:
            return self.record.queue
        return self.spec.queue if self.spec else None

    @property
    def priority_class(self) -> str | None:
        if self.spec is None:
            return None
        name = self.spec.priority_class_name or self.spec.template["spec"].get("priorityClassName")
        return name if name and isinstance(name, str) else None

    def seconds(self, now: float) -> dict[str, int]:
        """status.seconds, brought up to date. The controller rewrites it only now and then."""
        if self.finished or self.record is None:
            return self.status.seconds
        return {activity.value: round(spent) for activity, spent in self.record.totals(now).items()}

    def goodput(self, now: float) -> float | None:
        """status.goodput, brought up to date likewise."""
        if not self.status.goodput:
            return None
        live = None if self.finished or self.record is None else self.record.goodput(now)
        return float(self.status.goodput) if live is None else round(min(max(0, live), 1), 2)

    def time_left(self, now: float) -> float | None:
        """The seconds for which it may still hold chips, or None if nothing limits them."""
        limit = parse_duration(self.spec.time_limit) if self.spec and self.spec.time_limit else None
        left = self.record.time_left(limit, now) if self.record else limit
        return None if left is None else min(max(0, left), MAX_DURATION)


def read_job(job: Json, catalogue: Catalogue | None) -> JobView:
    """Interprets a job from the API server. Without a catalogue, its accelerator is not looked up."""
    metadata = job["metadata"]
    status, status_problems = read_job_status(job.get("status") or {})
    problems = []
    spec = shape = record = None
    try:
        # A job that a controller has taken keeps running whatever its size. One that is too large to
        # take may also be too large to be given a status that says so.
        if status.phase is None:
            check_size(job.get("spec") or {})
        spec = validate(MultisliceJobSpec, job.get("spec") or {}, "spec")
        shape = catalogue.shape(spec.accelerator) if catalogue else None
    except InputError as error:
        problems.append(str(error))
    try:
        record = _read_record(status.placement) if status.placement else None
    except UnreadableRecord as error:
        problems.append(str(error))
    return JobView(
        namespace=metadata["namespace"],
        name=metadata["name"],
        created_at=parse_time(metadata["creationTimestamp"]),
        spec=spec,
        shape=shape,
        status=status,
        record=record,
        slices=tuple(_slices(f"{metadata['namespace']}/{metadata['name']}", record)) if record else (),
        problem="; ".join(problems + status_problems),
    )


def _read_record(text: str) -> RecordView:
    """Also refuses figures that would spoil the fleet's totals, or that no clock could show."""
    record = view_record(text)
    times = (record.submitted_at, record.since, record.held_seconds, *record.seconds.values())
    if not all(map(is_plausible_time, times)):
        raise UnreadableRecord("its status.placement is damaged: it has an impossible time")
    if len(record.queue or "") > _LONGEST_NAME:
        raise UnreadableRecord("its status.placement is damaged: no queue has so long a name")
    chips_on_host = Counter[str]()
    for slice_ in (*record.slices, *record.spares, *record.leaving):
        if slice_.chips_per_host < 1:
            raise UnreadableRecord("its status.placement is damaged: a slice has no chips")
        for host in slice_.hosts:
            chips_on_host[host] += slice_.chips_per_host
    if max(chips_on_host.values(), default=0) > _MOST_CHIPS_PER_HOST:
        raise UnreadableRecord("its status.placement is damaged: it holds more chips than any host has")
    return record


def _slices(job: str, record: RecordView) -> Iterator[HeldSlice]:
    by_role = {Role.GANG: record.slices, Role.SPARE: record.spares, Role.LEAVING: record.leaving}
    for role, slices in by_role.items():
        for index, slice_ in enumerate(slices):
            has_pods = slice_.phase is not SlicePhase.NONE
            place = (slice_.domain, slice_.hosts, slice_.chips_per_host)
            yield HeldSlice(job, role, index, *place, has_pods, slice_.id in record.given_up)
