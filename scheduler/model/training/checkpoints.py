"""The places that an attempt can resume from, and what can be wrong with them."""

from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto

from sliceway.scheduler.model.spec import JobSpec


class ResumeSource(StrEnum):
    """Where an attempt got its state from."""

    MEMORY = "Memory"
    STORAGE = "Storage"


@dataclass(frozen=True, slots=True)
class MemoryStep:
    """An in-memory checkpoint: a step, and the attempt that saved it."""

    attempt: int
    step: int


class FolderTrouble(StrEnum):
    """Why listing the checkpoint folder gave no steps."""

    UNREADABLE = "Unreadable"
    MISSING = "Missing"
    NO_DRIVER = "NoDriver"  # the image has no driver for the bucket
    UNRECOGNISED = "Unrecognised"  # the folder has content, but nothing matches the format
    UNSTATED = "Unstated"  # an older agent, which describes the problem in words only
    NO_ANSWER = "NoAnswer"


@dataclass(frozen=True, slots=True)
class ResumePoint:
    """Where an attempt starts. Workers learn of the checkpoint in storage even if they use memory."""

    storage_step: int | None = None
    storage_path: str = ""
    memory: MemoryStep | None = None

    @property
    def step(self) -> int | None:
        return self.memory.step if self.memory else self.storage_step

    @property
    def source(self) -> ResumeSource | None:
        if self.memory:
            return ResumeSource.MEMORY
        return None if self.storage_step is None else ResumeSource.STORAGE


@dataclass(slots=True)
class FolderWait:
    """Why a job whose pods are ready does not start yet."""

    problem: str = ""  # with the last listing of its checkpoint folder
    tries: int = 0  # listings in a row that were not good enough to start from
    stale_tries: int = 0  # those of them that could be read, but lacked a checkpoint that it had saved
    writer: str = ""  # the departing job that may still be saving into the folder
    writer_since: float | None = None


class Listing(Enum):
    """How far the listing of checkpoints for the next attempt has come."""

    NEEDED = auto()
    ASKED = auto()
    DONE = auto()


@dataclass(slots=True)
class Checkpoints:
    """What is known of a job's checkpoints in storage, and its resume point. See `lifecycle/resume.py`."""

    step: int | None = None  # the newest that is committed
    known: bool = True  # false while its folder cannot be listed
    unrestorable: tuple[int, ...] = ()  # steps that failed to restore
    save_seconds: float | None = None  # how long the last save held up training
    listing: Listing = Listing.NEEDED
    wait: FolderWait = field(default_factory=FolderWait)
    # Of the newest attempt, or of the next once it is chosen.
    resume: ResumePoint = field(default_factory=ResumePoint)


@dataclass(slots=True)
class MemoryCheckpoints:
    """What is known of a job's in-memory checkpoints. See `lifecycle/memory.py`."""

    step: int | None = None  # the newest that every rank has sealed
    dropped_step: int | None = None  # what `step` was when the job gave up all its pods
    save_seconds: float | None = None  # how long the last copy held up training
    failed_restores: tuple[MemoryStep, ...] = ()  # one entry for each failure
    distrusted_up_to: int = 0  # nothing that this attempt or an earlier one saved may be used
    # How often a fault was followed by a resume from memory, and how often memory had nothing to give.
    hits: int = 0
    misses: int = 0
    differed_at: int | None = None  # the last step at which replicas were reported to differ
    has_no_room: bool = False  # for its RAM volumes, so it goes without; see `lifecycle/memory_room.py`
    asked: JobSpec | None = None  # meanwhile, its spec as its owner wrote it

    @property
    def last_step(self) -> int | None:
        """The newest step that was sealed, whether or not its pods still exist."""
        return self.dropped_step if self.step is None else self.step
