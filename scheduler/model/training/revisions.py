"""The revision of a job that is in force, and an edit that is to replace it."""

from dataclasses import dataclass, field
from enum import Enum, auto

from sliceway.scheduler.model.slices import Slice
from sliceway.scheduler.model.spec import JobSpec
from sliceway.scheduler.model.training.program import Compilation


@dataclass(frozen=True, slots=True)
class Revision:
    """Which of the job's templates is in force, and which of its pods can run that. Pods go by serials."""

    number: int = 1
    first_serial: int = 0  # earlier pods were made from an earlier template, so their agents must be told
    oldest_serial: int = 0  # earlier pods differ in more than an agent can change
    fixed: frozenset[int] = frozenset()  # their agents are too old to be told; learned from them, not stored

    def runs_in(self, slice_: Slice) -> bool:
        serial = slice_.serial
        return serial >= self.oldest_serial and (serial >= self.first_serial or serial not in self.fixed)


class EditStage(Enum):
    """How far an edit has come. One that is refused or does not compile is dropped."""

    CHECKING = auto()
    COMPILING = auto()
    PROVED = auto()


@dataclass(slots=True, eq=False)
class Edit:
    """A change of template or size that is not in force yet. `admission/revisions.py` keeps it.

    It is not stored: a new leader finds it again by comparing the job's spec with its record.
    """

    stage: EditStage
    spec: JobSpec  # while it is being checked, the one in force
    made_at: float
    keeps_pods: bool = True
    stays_pending: bool = False  # while it is checked, so that nobody takes the chips reserved for the job
    compilation: Compilation = field(default_factory=Compilation)
    obstacle: str = ""  # why it cannot be switched to, although it is proved
    misfit: tuple[object, str] = (None, "")  # a cache: why new pods would not fit, and as of when
    awaited_save: tuple[int | None, float] | None = None  # the last step in memory, and a deadline

    @property
    def is_imminent(self) -> bool:
        return self.stage is EditStage.PROVED and not self.obstacle
