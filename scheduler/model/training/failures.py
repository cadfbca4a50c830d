"""The failures that are held against a job, and those that may be."""

from dataclasses import dataclass, field

from sliceway.scheduler.model.reasons import Reason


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


@dataclass(frozen=True, slots=True)
class Incident:
    """A fault that could be a host's or the job's."""

    at: float
    host: str  # the first host that it pointed to; empty if a pod was simply lost


@dataclass(slots=True)
class Doubts:
    """A job's unexplained faults since it last got further than ever. See `recovery/suspicion.py`."""

    incidents: tuple[Incident, ...] = ()
    furthest_step: int | None = None
    # Faults of the same attempt, on slices older than `next_slice`, are part of the last incident.
    attempt: int = 0
    next_slice: int = 0


@dataclass(slots=True)
class Failures:
    """A job's own failures. `recovery/failure_policy.py` keeps them."""

    counted_restarts: int = 0  # against maxRestarts
    in_a_row: int = 0  # with no new checkpoint between them; this sets the back-off
    pending: PendingFailure | None = None
    first: Failure | None = None
    last: Failure | None = None
    quarantined_host: str = ""  # the one host that its failures have put in quarantine
    doubts: Doubts = field(default_factory=Doubts)
