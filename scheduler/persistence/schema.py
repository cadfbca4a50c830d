"""The stored form of a job's record, version 1.

These structs are the format, and only `record.py` converts them to and from the core's own classes.
Never rename or remove a field here, or reorder those of `SliceRecord`: records written by earlier
releases must keep opening. A new field needs a default. Any other change needs a new version.
"""

from typing import Annotated

from msgspec import Meta, Struct

from sliceway.scheduler.model.reasons import Reason
from sliceway.scheduler.model.slices import SlicePhase
from sliceway.scheduler.model.spec import RevisionKey
from sliceway.scheduler.model.training.attempts import Cause
from sliceway.scheduler.model.training.ledger import Activity
from sliceway.scheduler.model.training.stages import Stage

# A time or a duration. The bounds keep a damaged record from overflowing the dates made from it.
Seconds = Annotated[float, Meta(ge=-1e10, le=1e11)]
Count = Annotated[int, Meta(ge=0, le=2**53)]
ChipSeconds = Annotated[float, Meta(ge=0, le=1e16)]
Size = Annotated[int, Meta(ge=1, le=2**31)]


class SliceRecord(Struct, array_like=True, frozen=True):
    id: Count
    serial: Count
    domain: str
    hosts: tuple[str, ...]
    chips_per_host: Count
    pods: SlicePhase
    booked: bool


class LedgerRecord(Struct):
    since: Seconds
    activity: Activity | None = Activity.QUEUED
    seconds: dict[Activity, Seconds] = {}
    speed: Annotated[float, Meta(ge=0, le=1e6)] = 1
    unsaved: Seconds = 0
    work: Seconds = 0
    in_memory: Seconds = 0
    work_in_memory: Seconds = 0


class MeterRecord(Struct):
    chips: Count
    since: Seconds
    chip_seconds: ChipSeconds
    last_chips: Count
    last_queue: Annotated[str, Meta(max_length=253)]
    gang_chips: Count  # these two are the ledger's
    productive_chip_seconds: ChipSeconds


class AttemptRecord(Struct):
    number: Count
    slices: Count
    started_at: Seconds
    resume_step: int | None
    progressed: bool = False
    ended_at: Seconds | None = None
    cause: Cause | None = None
    message: str = ""
    lost_seconds: Seconds = 0
    from_memory: bool = False
    restore_failed: bool = False  # `cause` is then PodLost, because older readers know no better one
    lost_steps: int | None = None
    saved_step: int | None = None
    reused_pods: bool = False
    failed_early: bool = False
    gave_way: Cause | None = None  # Shrunk or Moved; `cause` is then Preempted, for the same reason
    edited: bool = False  # `cause` is then Growth, for the same reason


class FailureRecord(Struct):
    attempt: Count
    message: str
    host: str | None = None
    rank: int | None = None
    exit_code: int | None = None
    output: str = ""


class EndingRecord(Struct):
    reason: Reason
    message: str


class ChargeRecord(Struct):
    until: Seconds
    failure: FailureRecord
    counted: bool
    ending: EndingRecord | None
    earlier: FailureRecord | None
    unrestorable: int | None = None


class MemoryStepRecord(Struct):
    attempt: Count
    step: int


class ResumedMemoryRecord(Struct):
    """The current attempt resumed from memory."""

    memory: MemoryStepRecord
    storage_step: int | None


class MemoryCheckpointsRecord(Struct):
    step: int | None = None
    dropped_step: int | None = None
    save_seconds: Seconds | None = None
    failed_restores: tuple[MemoryStepRecord, ...] = ()
    distrusted_up_to: Count = 0
    hits: Count = 0
    misses: Count = 0
    differed_at: int | None = None
    has_no_room: bool = False


class DoubtsRecord(Struct):
    incidents: tuple[tuple[Seconds, str], ...] = ()
    furthest_step: int | None = None
    attempt: Count = 0
    next_slice: Count = 0


class RevisionRecord(Struct):
    """The template and size that are in force, which the job's spec may be ahead of."""

    template: str
    slices: Size
    min_slices: Size | None
    spare_slices: Count
    number: Count = 1
    first_serial: Count = 0
    oldest_serial: Count = 0
    grew_at: Seconds = 0

    @property
    def key(self) -> RevisionKey:
        return RevisionKey(self.template, self.slices, self.min_slices, self.spare_slices)


class JobRecord(Struct):
    submitted_at: Seconds
    ledger: LedgerRecord
    stage: Stage = Stage.QUEUED
    started_at: Seconds | None = None
    finished_at: Seconds | None = None
    ending: EndingRecord | None = None
    first_in_line: bool = False
    evicted_by: str | None = None
    victims: tuple[str, ...] = ()
    next_slice: Count = 0
    held_seconds: Seconds = 0
    held_since: Seconds | None = None
    attempt: Count = 0
    numbered: Count = 0
    attempts: list[AttemptRecord] = []
    recovering: bool = False
    restarts: int = 0
    counted_restarts: int = 0
    crashes_in_a_row: int = 0
    preemptions: int = 0
    charge: ChargeRecord | None = None
    first_failure: FailureRecord | None = None
    last_failure: FailureRecord | None = None
    quarantined_host: str = ""
    compiled_down_to: int | None = None
    compile_error: str = ""
    shows_progress: bool = False
    can_save: bool = False
    step: int | None = None
    checkpoint_step: int | None = None
    checkpoints_known: bool = True
    unrestorable: tuple[int, ...] = ()
    save_seconds: float | None = None
    queue: str | None = None  # that is charged for its chips; None means the one in its spec
    promises: dict[str, Seconds] = {}
    first_unused_slice: Count = 0
    warnings: dict[str, str] = {}
    doubts: DoubtsRecord | None = None
    resumed: ResumedMemoryRecord | None = None
    memory_checkpoints: MemoryCheckpointsRecord | None = None
    moves: Count = 0
    meter: MeterRecord | None = None
    awaited: tuple[str, ...] = ()
    revision: RevisionRecord | None = None  # None if the release that wrote it allowed no such edits


class NodeRequestRecord(Struct):
    id: Count
    source: str  # the key of an entry of `capacity`
    method: str
    near: str = ""


class NodeOrderRecord(Struct):
    since: Seconds
    requests: list[NodeRequestRecord] = []
    held: list[SliceRecord] = []
    deadlines: dict[str, Seconds] = {}
    declined: list[str] = []
    exhausted: list[str] = []
    unmatched: Count = 0
    refusal: str = ""


class Record(Struct):
    """A decoded `status.placement`."""

    epoch: int  # of the leader that wrote it
    memory: JobRecord  # the name is older than in-memory checkpoints, and has nothing to do with them
    slices: list[SliceRecord]
    spares: list[SliceRecord]
    leaving: list[SliceRecord]
    doomed: list[int] = []
    resume_path: str = ""
    nodes: NodeOrderRecord | None = None
