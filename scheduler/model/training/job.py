"""One job's state."""

from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto

from sliceway.scheduler.model.reasons import Reason
from sliceway.scheduler.model.slices import Slice
from sliceway.scheduler.model.spec import JobSpec
from sliceway.scheduler.model.training import stages
from sliceway.scheduler.model.training.checkpoints import (
    FolderWait,
    MemoryCheckpoints,
    ResumePoint,
    ResumeSource,
)
from sliceway.scheduler.model.training.failures import Doubts
from sliceway.scheduler.model.training.ledger import Ledger
from sliceway.scheduler.model.training.stages import Phase, Stage
from sliceway.scheduler.placement.index import Request

KEPT_ATTEMPTS = 10
KEPT_WARNINGS = 16
LONGEST_WARNING = 1000
# A failure after an attempt has lasted this long is not one in a row, even if nothing was saved.
STEADY_SECONDS = 600


class Cause(StrEnum):
    """Why an attempt ended."""

    CRASH = "Crash"
    HANG = "Hang"
    HOST_FAULT = "HostFault"
    POD_LOST = "PodLost"
    RESTORE_FAILED = "RestoreFailed"
    PREEMPTED = "Preempted"
    MAINTENANCE = "Maintenance"
    GROWTH = "Growth"
    SUSPENDED = "Suspended"
    CANCELLED = "Cancelled"
    TIME_LIMIT = "TimeLimit"
    REJECTED = "Rejected"
    COMPLETED = "Completed"


OWN_FAULTS = frozenset({Cause.CRASH, Cause.HANG})
FAULTS = OWN_FAULTS | {Cause.HOST_FAULT, Cause.POD_LOST, Cause.RESTORE_FAILED}


@dataclass(slots=True)
class Attempt:
    number: int
    slices: int
    started_at: float
    resume_step: int | None
    progressed: bool = False
    ended_at: float | None = None
    cause: Cause | None = None
    message: str = ""
    lost_seconds: float = 0
    resume_source: ResumeSource | None = None  # None for a fresh start
    lost_steps: int | None = None  # known once the next attempt has chosen where to resume
    saved_step: int | None = None  # the newest that it is known to have saved, to memory or storage
    reused_pods: bool = False  # whether an earlier attempt ran in any of its pods
    failed_early: bool = False  # whether it crashed or hung just after it started


@dataclass(frozen=True, slots=True)
class Straggler:
    """A host whose own part of a step takes `ratio` times as long as its peers'."""

    host: str
    rank: int
    ratio: float


@dataclass(frozen=True, slots=True)
class Failure:
    """A fault of the job's own."""

    attempt: int
    message: str
    host: str | None = None
    rank: int | None = None
    exit_code: int | None = None
    output: str = ""


@dataclass(frozen=True, slots=True)
class FailureReason:
    """Why a job failed, or is going to once its workers have stopped."""

    reason: Reason
    message: str


@dataclass(frozen=True, slots=True)
class PendingFailure:
    """A crash that is held against the job unless a host fault shows before `until`."""

    until: float
    failure: Failure
    counted: bool
    ending: FailureReason | None
    earlier: Failure | None  # the last failure before it, to put back
    unrestorable: int | None = None  # the checkpoint that it was put down to


class ScanState(Enum):
    NEEDED = auto()
    ASKED = auto()
    DONE = auto()


@dataclass(slots=True, eq=False, kw_only=True)
class Job:
    submitted_at: float
    ledger: Ledger
    stage: Stage = Stage.QUEUED
    started_at: float | None = None
    finished_at: float | None = None
    ending: FailureReason | None = None
    # Its place in line, and its chips.
    first_in_line: bool = False
    evicted_by: str | None = None
    victims: tuple[str, ...] = ()
    next_slice: int = 0
    held_seconds: float = 0  # against timeLimit, up to `held_since`
    held_since: float | None = None
    # Its attempts.
    attempt: int = 0
    numbered: int = 0  # the attempt that its newest pods were born with, if it has no agent
    attempts: list[Attempt] = field(default_factory=list)
    recovering: bool = False
    restarts: int = 0
    counted_restarts: int = 0
    crashes_in_a_row: int = 0
    preemptions: int = 0
    charge: PendingFailure | None = None
    first_failure: Failure | None = None
    last_failure: Failure | None = None
    quarantined_host: str = ""  # the one host that its crashes have put in quarantine
    # Its program.
    compiled_down_to: int | None = None  # every size from this one up has been compiled, or tried
    compile_error: str = ""
    shows_progress: bool = False
    can_save: bool = False
    step: int | None = None
    checkpoint_step: int | None = None
    checkpoints_known: bool = True
    unrestorable: tuple[int, ...] = ()
    save_seconds: float | None = None
    id: str
    spec: JobSpec
    request: Request
    arrival: int  # breaks ties between jobs submitted at one instant
    slices: list[Slice] = field(default_factory=list)  # by slice index
    spares: list[Slice] = field(default_factory=list)  # those that it will grow onto come first
    owned: dict[int, Slice] = field(default_factory=dict)  # both of those, and the ones still leaving
    lost: dict[Slice, None] = field(default_factory=dict)  # those of `slices` that await recovery
    leaving: dict[Slice, float] = field(default_factory=dict)  # with their deadlines
    doomed: dict[Slice, None] = field(default_factory=dict)  # lost as soon as the workers stop
    silent: dict[str, float] = field(default_factory=dict)  # hosts, and since when
    hold: str = ""
    compiling: int | None = None
    scan: ScanState = ScanState.NEEDED
    queue: str  # the queue that is charged for its chips, which can lag behind an edit of the spec
    # For each waiting job that it passed: the most time with chips that it may have while that one waits.
    promises: dict[str, float] = field(default_factory=dict)
    first_unused_slice: int = 0  # no attempt has run in pods whose serial is this or higher
    resume: ResumePoint = field(default_factory=ResumePoint)
    folder_wait: FolderWait = field(default_factory=FolderWait)
    memory: MemoryCheckpoints = field(default_factory=MemoryCheckpoints)
    doubts: Doubts = field(default_factory=Doubts)
    warnings: dict[str, str] = field(default_factory=dict)  # by reason
    stragglers: tuple[Straggler, ...] = ()
    start_delay: str = ""  # why its pods are not starting, as the cluster says
    pods_back_off: bool = False  # whether new pods wait for the back-off too, and not only the workers
    spares_lost: int = 0  # since the attempt began
    stopped: bool = False
    deleted: bool = False

    @property
    def family(self) -> str:
        return self.spec.shape.family

    @property
    def title(self) -> str:
        return f"{self.spec.namespace}/{self.spec.name}"

    @property
    def phase(self) -> Phase:
        return stages.phase(self.stage, self.recovering)

    @property
    def finished(self) -> bool:
        return self.stage in stages.FINAL

    @property
    def current(self) -> Attempt:
        return self.attempts[-1]

    @property
    def next_attempt(self) -> int:
        return max(self.attempt + 1, self.numbered)

    @property
    def missing_slices(self) -> int:
        """How far an elastic gang is from its full size."""
        return self.spec.slices - len(self.slices)

    @property
    def has_gang(self) -> bool:
        """Whether it holds enough slices to run."""
        return len(self.slices) >= self.spec.fewest_slices

    @property
    def keeps_chips(self) -> bool:
        """Whether it has a gang and means to go on with it."""
        going = self.evicted_by or self.ending or self.spec.suspend or self.spec.cancel
        return self.has_gang and not going

    @property
    def shows_goodput(self) -> bool:
        """Whether enough can be seen of its steps and its saves to tell kept work from lost."""
        return self.shows_progress and (self.checkpoints_known or self.memory.step is not None)

    def warn(self, reason: str, message: str) -> bool:
        """Set a warning, or clear it with an empty message. Returns whether that changed anything."""
        message = message[:LONGEST_WARNING]
        if message == self.warnings.get(reason, ""):
            return False
        if not message:
            del self.warnings[reason]
        elif reason in self.warnings or len(self.warnings) < KEPT_WARNINGS:
            self.warnings[str(reason)] = message
        return True

    def time_left(self, now: float) -> float | None:
        if self.spec.time_limit is None:
            return None
        return self.spec.time_limit - self.time_held(now)

    def time_held(self, now: float) -> float:
        return self.held_seconds + (0 if self.held_since is None else now - self.held_since)

    def goodput(self, now: float) -> float | None:
        """Kept work at full size, over the time since the job first got chips."""
        end = now if self.finished_at is None else self.finished_at
        if self.started_at is None:
            return None
        return self.ledger.kept_work(end) / (end - self.started_at) if end > self.started_at else 0
