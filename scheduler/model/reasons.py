"""The machine-readable reasons that a job's status gives, and its warnings."""

from dataclasses import dataclass
from enum import StrEnum


class Reason(StrEnum):
    """The values of `status.reason`."""

    # Waiting for chips.
    COMPILING = "Compiling"
    AWAITING_JOBS = "AwaitingJobs"
    HELD = "Held"
    QUEUE_UNAVAILABLE = "QueueUnavailable"
    OVER_LIMIT = "OverLimit"
    AT_LIMIT = "AtLimit"
    DOES_NOT_FIT = "DoesNotFit"
    RESERVED = "Reserved"
    NO_ROOM = "NoRoom"
    PROVISIONING = "Provisioning"
    # Admitted, but not running yet.
    AWAITING_CHIPS = "AwaitingChips"
    BACKING_OFF = "BackingOff"
    STARTING = "Starting"
    CHECKPOINTS_UNAVAILABLE = "CheckpointsUnavailable"
    CHECKPOINT_FOLDER_IN_USE = "CheckpointFolderInUse"
    # With workers.
    RUNNING = "Running"
    AGENTS_SILENT = "AgentsSilent"
    SHRUNK = "Shrunk"
    SAVING = "Saving"
    STOPPING = "Stopping"
    # Set by the controller, for a job that it cannot give to the core.
    NOT_MANAGED = "NotManaged"
    # Suspended or finished.
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    CANCELLED = "Cancelled"
    INVALID = "Invalid"
    PREDECESSOR_FAILED = "PredecessorFailed"
    COMPILE_FAILED = "CompileFailed"
    TIME_LIMIT_EXCEEDED = "TimeLimitExceeded"
    FAILED_BY_RULE = "FailedByRule"
    MAX_RESTARTS_EXCEEDED = "MaxRestartsExceeded"


class WarningReason(StrEnum):
    """The reasons in `status.warnings` that the core knows. Drivers may add others through `Warned`."""

    SHARED_CHECKPOINT_FOLDER = "SharedCheckpointFolder"
    NO_STORAGE_DRIVER = "NoStorageDriver"
    CHECKPOINTS_UNREADABLE = "CheckpointsUnreadable"
    CHECKPOINTS_NOT_RECOGNISED = "CheckpointsNotRecognised"
    STEP_BACK = "StepBack"
    MEMORY_CHECKPOINTS_OFF = "MemoryCheckpointsOff"
    SUSPECTED_CORRUPTION = "SuspectedCorruption"
    EDIT_DEFERRED = "EditDeferred"
    REVISION_REFUSED = "RevisionRefused"
    REVISION_DEFERRED = "RevisionDeferred"


@dataclass(frozen=True, slots=True)
class JobWarning:
    """Something that the job's owner should know, although the job goes on."""

    reason: str
    message: str
