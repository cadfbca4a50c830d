"""A training job: a workload, and the parts of its lifecycle."""

from dataclasses import dataclass, field

from sliceway.scheduler.model.spec import JobSpec
from sliceway.scheduler.model.training import stages
from sliceway.scheduler.model.training.attempts import Attempt, Attempts
from sliceway.scheduler.model.training.checkpoints import Checkpoints, MemoryCheckpoints
from sliceway.scheduler.model.training.failures import FailureReason, Failures
from sliceway.scheduler.model.training.ledger import Activity, Ledger
from sliceway.scheduler.model.training.meter import Meter
from sliceway.scheduler.model.training.pods import PodTroubles
from sliceway.scheduler.model.training.program import Compilation, Progress
from sliceway.scheduler.model.training.revisions import Edit, EditStage, Revision
from sliceway.scheduler.model.training.stages import Phase, Stage
from sliceway.scheduler.model.workload import Workload

KEPT_WARNINGS = 16
LONGEST_WARNING = 1000
# A job whose checkpoints cannot be listed is assumed to save this often.
ASSUMED_SAVE_INTERVAL = 1800
MOST_MOVES = 3
_FIRST_REVISION = Revision()


@dataclass(slots=True, eq=False, kw_only=True)
class Job(Workload):
    """One MultisliceJob. Its queue and its slices are those of any workload."""

    spec: JobSpec

    stage: Stage = Stage.QUEUED
    started_at: float | None = None
    finished_at: float | None = None
    ending: FailureReason | None = None
    deleted: bool = False
    awaited: tuple[str, ...] = ()  # the names in `spec.after` that have not succeeded yet
    moves: int = 0  # how often it was moved to make room for another
    yield_by: float | None = None  # when its workers must have stopped, because serving waits for them
    warnings: dict[str, str] = field(default_factory=dict)  # messages by reason

    revision: Revision = _FIRST_REVISION
    edit: Edit | None = None

    ledger: Ledger
    meter: Meter = field(default_factory=Meter)
    compilation: Compilation = field(default_factory=Compilation)
    attempts: Attempts = field(default_factory=Attempts)
    progress: Progress = field(default_factory=Progress)
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    memory: MemoryCheckpoints = field(default_factory=MemoryCheckpoints)
    failures: Failures = field(default_factory=Failures)
    pods: PodTroubles = field(default_factory=PodTroubles)

    def seconds_at_risk(self, now: float) -> float:
        """The work since its last save to storage, in case it gets no chance to save again."""
        unsaved = self.ledger.at_risk(now)
        return unsaved if self.checkpoints.known else min(unsaved, ASSUMED_SAVE_INTERVAL / 2)

    def seconds_to_restart(self) -> float:
        """A save, and what starting has taken its attempts on average."""
        if self.stage is not Stage.RUNNING:
            return 0
        seconds = self.ledger.seconds
        starting = sum(seconds.get(each, 0) for each in (Activity.STARTING, Activity.RESTORING))
        return max(1, (self.checkpoints.save_seconds or 0) + starting / self.attempt)

    def seconds_lost_in_restart(self, now: float) -> float:
        if self.stage is not Stage.RUNNING or self.saves_on_request:
            return 0
        return self.seconds_at_risk(now) if self.memory.step is None else self.ledger.uncovered(now)

    @property
    def saves_on_request(self) -> bool:
        return self.progress.can_save and self.spec.checkpoints

    @property
    def can_move(self) -> bool:
        is_well = not (self.pods.silent or self.pods.to_replace) and self.checkpoints.known
        return self.stage is Stage.RUNNING and self.saves_on_request and is_well and self.moves < MOST_MOVES

    @property
    def is_stopping(self) -> bool:
        return self.ending is not None or self.spec.suspend or self.spec.cancel

    @property
    def chips_held(self) -> int:
        """Of its gang and its spares, from its first pod on."""
        return 0 if self.held_since is None else (len(self.owned) - len(self.leaving)) * self.spec.shape.chips

    @property
    def phase(self) -> Phase:
        return stages.phase(self.stage, self.attempts.recovering)

    @property
    def finished(self) -> bool:
        return self.stage in stages.FINAL

    @property
    def attempt(self) -> int:
        """The number of the newest attempt, or 0 before the first."""
        return self.attempts.number

    @property
    def current(self) -> Attempt:
        """The newest attempt, which may have ended."""
        return self.attempts.recent[-1]

    @property
    def shows_goodput(self) -> bool:
        """Whether enough can be seen of its steps and its saves to tell kept work from lost."""
        return self.progress.visible and (self.checkpoints.known or self.memory.step is not None)

    @property
    def compiling(self) -> tuple[JobSpec, Compilation]:
        """What its compile pod is for, if it has one: its edit, or else the revision in force."""
        if self.edit and self.edit.stage is EditStage.COMPILING:
            return self.edit.spec, self.edit.compilation
        return self.spec, self.compilation

    def describe(self, edited: JobSpec, slices: int | None = None) -> str:
        """As in "revision 2 on 4 x v5e-16"."""
        number = self.revision.number + (edited.template != self.spec.template)
        return f"revision {number} on {slices or edited.slices} x {edited.shape.name}"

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

    def goodput(self, now: float) -> float | None:
        """Kept work at full size, over the time since the job first got chips."""
        end = now if self.finished_at is None else self.finished_at
        if self.started_at is None:
            return None
        return self.ledger.goodput(self.started_at, end)
