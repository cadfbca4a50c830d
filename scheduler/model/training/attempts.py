"""A job's attempts. Each is one start of all its workers."""

from dataclasses import dataclass, field
from enum import StrEnum

from sliceway.scheduler.model.training.checkpoints import ResumeSource

KEPT_ATTEMPTS = 10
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
    SHRUNK = "Shrunk"
    MOVED = "Moved"
    MAINTENANCE = "Maintenance"
    GROWTH = "Growth"
    EDITED = "Edited"
    SUSPENDED = "Suspended"
    CANCELLED = "Cancelled"
    TIME_LIMIT = "TimeLimit"
    REJECTED = "Rejected"
    COMPLETED = "Completed"


OWN_FAULTS = frozenset({Cause.CRASH, Cause.HANG})
FAULTS = OWN_FAULTS | {Cause.HOST_FAULT, Cause.POD_LOST, Cause.RESTORE_FAILED}


@dataclass(slots=True)
class Attempt:
    """How one attempt began and ended."""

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


@dataclass(slots=True)
class Attempts:
    """A job's history of attempts. `lifecycle/attempts.py` keeps it."""

    number: int = 0  # of the newest that has started
    recent: list[Attempt] = field(default_factory=list)  # oldest first
    stopped: bool = False  # the newest one's workers are confirmed to have stopped
    recovering: bool = False  # the newest one has ended, and another is to follow
    restarts: int = 0  # after faults, whoever's they were
    pod_attempt: int = 0  # the number that its newest pods were created with, if it has no agent
    first_unused_slice: int = 0  # no attempt has run in pods whose serial is this or higher

    @property
    def next_number(self) -> int:
        return max(self.number + 1, self.pod_attempt)
