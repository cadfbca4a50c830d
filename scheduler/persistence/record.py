"""A job's record, `status.placement`: all that a new controller needs to go on where the last left off.

The text is a version, a colon, and compressed JSON in base64. `schema.py` defines the JSON.
"""

import base64
import binascii
import zlib
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from sliceway.api.errors import SlicewayError
from sliceway.scheduler.model.capacity import NodeOrder
from sliceway.scheduler.model.slices import SlicePhase, SliceView
from sliceway.scheduler.model.spec import RevisionKey
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.ledger import Activity, Ledger
from sliceway.scheduler.model.training.stages import WITH_WORKERS, Stage
from sliceway.scheduler.persistence import convert, node_orders
from sliceway.scheduler.persistence.schema import Record, SliceRecord

VERSION = "1"
LARGEST_JSON = 16 << 20


class UnreadableRecord(SlicewayError):
    """The record is damaged, or is of a version that this release does not know."""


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
    given_up: frozenset[int]  # the ids of the gang's slices that others may book, while its workers save
    held_seconds: float  # with chips, up to `held_since`
    held_since: float | None
    seconds: Mapping[Activity, float]  # up to `since`
    activity: Activity | None  # from `since` on
    since: float
    started_at: float | None
    work: float  # kept seconds at full size, up to `since`
    speed: float  # the gang's size over the full size

    def totals(self, now: float) -> dict[Activity, float]:
        """The seconds in every activity. A job goes on with its activity until its record changes."""
        return self._ledger().totals(now)

    def goodput(self, now: float) -> float | None:
        """Of an unfinished job."""
        return None if self.started_at is None else self._ledger().goodput(self.started_at, now)

    def _ledger(self) -> Ledger:
        return Ledger(self.since, self.activity, dict(self.seconds), speed=self.speed, work=self.work)

    def time_left(self, limit: float | None, now: float) -> float | None:
        """How much longer a job with this timeLimit may hold chips."""
        if limit is None:
            return None
        return limit - self.held_seconds - (0 if self.held_since is None else now - self.held_since)


def encode(job: Job, epoch: int, order: NodeOrder | None = None) -> str:
    record = convert.to_record(job, epoch)
    if order and not job.finished:
        node_orders.add_to(record, job, order)
    data = msgspec.json.encode(record)
    return f"{VERSION}:{base64.b64encode(zlib.compress(data, 3)).decode()}"


def revision_in(record: Record, asked: RevisionKey) -> RevisionKey:
    """The template and size that are in force, given those in the job's spec."""
    if record.memory.revision:
        return record.memory.revision.key
    # An earlier release wrote it, and the spec may have been edited since. The gang must stay legal.
    held = len(record.slices)
    if held and not (asked.min_slices or asked.slices) <= held <= asked.slices:
        return asked._replace(slices=held, min_slices=None)
    return asked


def decode(text: str) -> Record:
    """Raises UnreadableRecord, whatever the text is."""
    version, _, packed = text.partition(":")
    if version != VERSION:
        raise UnreadableRecord("its status was written by a newer Sliceway")
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(packed), LARGEST_JSON)
        return _checked(msgspec.json.decode(data, type=Record))
    except (binascii.Error, zlib.error, msgspec.DecodeError, ValueError, RecursionError) as error:
        raise UnreadableRecord(f"its status.placement is damaged: {error}") from None


def view_record(text: str) -> RecordView:
    """Raises UnreadableRecord, whatever the text is."""
    record = decode(text)
    stored = record.memory
    return RecordView(
        epoch=record.epoch,
        submitted_at=stored.submitted_at,
        first_in_line=stored.first_in_line,
        queue=stored.queue,
        slices=_views(record.slices),
        spares=_views(record.spares + (record.nodes.held if record.nodes else [])),
        leaving=_views(record.leaving),
        given_up=frozenset(each.id for each in record.slices if not each.booked),
        held_seconds=stored.held_seconds,
        held_since=stored.held_since,
        seconds=stored.ledger.seconds,
        activity=stored.ledger.activity,
        since=stored.ledger.since,
        started_at=stored.started_at,
        work=stored.ledger.work,
        speed=stored.ledger.speed,
    )


def _views(slices: list[SliceRecord]) -> tuple[SliceView, ...]:
    return tuple(SliceView(s.id, s.serial, s.domain, s.hosts, s.chips_per_host, s.pods) for s in slices)


def _checked(record: Record) -> Record:
    stored = record.memory
    held = record.nodes.held if record.nodes else []
    slices = record.slices + record.spares + record.leaving + held
    has_workers = stored.stage in WITH_WORKERS
    if not stored.attempts and (has_workers or stored.attempt or stored.recovering):
        raise ValueError("it lists no attempts")
    if (record.slices or record.spares) and not (has_workers or stored.stage is Stage.LAUNCHING):
        raise ValueError(f"it holds chips while {stored.stage}")
    if any(stored.stage is not Stage.QUEUED or each.pods is not SlicePhase.NONE for each in held):
        raise ValueError(f"it holds early slices that have pods, or while {stored.stage}")
    if not record.slices and stored.stage in (Stage.RUNNING, Stage.SAVING):
        raise ValueError("it runs on no slices")
    if len({slice_.id for slice_ in slices}) < len(slices) or not all(slice_.hosts for slice_ in slices):
        raise ValueError("a slice is repeated or empty")
    return record
