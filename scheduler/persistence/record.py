"""A job's record, `status.placement`: all that a new controller needs to go on where the last left off.

The text is a version, a colon, and compressed JSON in base64. Fields may be added to version 1 if they
have defaults; any other change needs a new version and a reader for this one.
"""

import base64
import binascii
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields

import msgspec

from sliceway.api.errors import SlicewayError
from sliceway.scheduler.model.job import Job, Memory
from sliceway.scheduler.model.ledger import Activity
from sliceway.scheduler.model.slices import Slice, SlicePhase, SliceView
from sliceway.scheduler.model.stages import WITH_WORKERS, Stage

VERSION = "1"
LARGEST_JSON = 16 << 20
_REMEMBERED = tuple(each.name for each in fields(Memory))


class UnreadableRecord(SlicewayError):
    pass


class SliceRecord(msgspec.Struct, array_like=True, frozen=True):
    id: int
    serial: int
    domain: str
    hosts: tuple[str, ...]
    chips_per_host: int
    pods: SlicePhase
    booked: bool


@dataclass(slots=True)
class Record:
    epoch: int  # of the leader that wrote it
    memory: Memory
    slices: list[SliceRecord]
    spares: list[SliceRecord]
    leaving: list[SliceRecord]
    doomed: list[int] = field(default_factory=list)
    resume_path: str = ""


def encode(job: Job, epoch: int) -> str:
    memory = Memory(**{name: getattr(job, name) for name in _REMEMBERED})
    slices, spares, leaving = (list(map(_record_of, each)) for each in (job.slices, job.spares, job.leaving))
    record = Record(
        epoch, memory, slices, spares, leaving, [slice_.id for slice_ in job.doomed], job.resume_path
    )
    return f"{VERSION}:{base64.b64encode(zlib.compress(msgspec.json.encode(record), 3)).decode()}"


def decode(text: str) -> Record:
    version, _, packed = text.partition(":")
    if version != VERSION:
        raise UnreadableRecord("its status was written by a newer Sliceway")
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(packed), LARGEST_JSON)
        return _checked(msgspec.json.decode(data, type=Record))
    except (binascii.Error, zlib.error, msgspec.DecodeError, ValueError, RecursionError) as error:
        raise UnreadableRecord(f"its status.placement is damaged: {error}") from None


@dataclass(frozen=True, slots=True)
class RecordView:
    """What tools that only read the cluster can learn from a job's record."""

    epoch: int
    submitted_at: float
    first_in_line: bool
    queue: str | None  # the queue that is charged for its chips; None means the one in its spec
    slices: tuple[SliceView, ...]  # by slice index
    spares: tuple[SliceView, ...]
    leaving: tuple[SliceView, ...]
    held_seconds: float  # with chips, up to `held_since`
    held_since: float | None
    seconds: Mapping[Activity, float]  # up to `since`
    activity: Activity | None  # from `since` on
    since: float

    def time_left(self, limit: float | None, now: float) -> float | None:
        """How much longer a job with this timeLimit may hold chips."""
        if limit is None:
            return None
        return limit - self.held_seconds - (0 if self.held_since is None else now - self.held_since)


def view_record(text: str) -> RecordView:
    """Raises UnreadableRecord."""
    record = decode(text)
    memory = record.memory
    slices, spares, leaving = (
        tuple(SliceView(s.id, s.serial, s.domain, s.hosts, s.chips_per_host, s.pods) for s in group)
        for group in (record.slices, record.spares, record.leaving)
    )
    return RecordView(
        epoch=record.epoch,
        submitted_at=memory.submitted_at,
        first_in_line=memory.first_in_line,
        queue=None,
        slices=slices,
        spares=spares,
        leaving=leaving,
        held_seconds=memory.held_seconds,
        held_since=memory.held_since,
        seconds=memory.ledger.seconds,
        activity=memory.ledger.activity,
        since=memory.ledger.since,
    )


def _checked(record: Record) -> Record:
    memory, slices = record.memory, record.slices + record.spares + record.leaving
    has_workers = memory.stage in WITH_WORKERS
    if not memory.attempts and (has_workers or memory.attempt or memory.recovering):
        raise ValueError("it lists no attempts")
    if (record.slices or record.spares) and not (has_workers or memory.stage is Stage.LAUNCHING):
        raise ValueError(f"it holds chips while {memory.stage}")
    if not record.slices and memory.stage in (Stage.RUNNING, Stage.SAVING):
        raise ValueError("it runs on no slices")
    if len({slice_.id for slice_ in slices}) < len(slices) or not all(slice_.hosts for slice_ in slices):
        raise ValueError("a slice is repeated or empty")
    return record


def remember(job: Job, memory: Memory) -> None:
    for name in _REMEMBERED:
        setattr(job, name, getattr(memory, name))


def _record_of(slice_: Slice) -> SliceRecord:
    return SliceRecord(
        slice_.id,
        slice_.serial,
        slice_.domain,
        slice_.hosts,
        slice_.chips_per_host,
        slice_.pods,
        slice_.booked,
    )
