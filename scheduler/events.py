"""What drivers tell the core. `job` is any id that is unique and never reused, such as a UID.

An event about an earlier attempt, a slice that is gone or an unknown job is ignored, and any event
but `Submitted` may be repeated.
"""

from dataclasses import dataclass

from sliceway.scheduler.model.ledger import Activity
from sliceway.scheduler.model.spec import JobSpec, QueueSpec
from sliceway.topology.host import Host


@dataclass(frozen=True, slots=True)
class HostChanged:
    """A host appeared, or something about it changed, its health included."""

    host: Host


@dataclass(frozen=True, slots=True)
class HostRemoved:
    name: str


@dataclass(frozen=True, slots=True)
class QueueChanged:
    queue: QueueSpec


@dataclass(frozen=True, slots=True)
class QueueRemoved:
    name: str


@dataclass(frozen=True, slots=True)
class Submitted:
    job: str
    spec: JobSpec
    hold: str = ""  # as in Held
    created_at: float | None = None  # its age in line, if that is not now


@dataclass(frozen=True, slots=True)
class Edited:
    job: str
    spec: JobSpec


@dataclass(frozen=True, slots=True)
class Deleted:
    job: str


@dataclass(frozen=True, slots=True)
class AdmissionGated:
    """The job cannot have pods for now, for this reason: it gives up a gang that has not started.

    An empty reason lifts the hold.
    """

    job: str
    reason: str


@dataclass(frozen=True, slots=True)
class Rejected:
    """The job can never run as it is written."""

    job: str
    reason: str


@dataclass(frozen=True, slots=True)
class Compiled:
    """The answer to Compile. An error means that it failed."""

    job: str
    slices: int
    error: str = ""


@dataclass(frozen=True, slots=True)
class SliceReady:
    """The answer to Launch: the slice's pods run, and their agents wait at the barrier."""

    job: str
    slice: int


@dataclass(frozen=True, slots=True)
class SliceLost:
    """One of the slice's pods was deleted, evicted or rejected, though its host may be well."""

    job: str
    slice: int
    reason: str
    rejected_by: str = ""  # the host, if its kubelet would not run the pod, or its worker would not stop
    own_fault: bool = False  # the pod's own container ended it, so the job takes the blame
    graceful: bool = False  # its workers still run, and may have time to save


@dataclass(frozen=True, slots=True)
class SliceGone:
    """The answer to Release or Abandon: the slice's pods hold no chips any more."""

    job: str
    slice: int


@dataclass(frozen=True, slots=True)
class CheckpointsListed:
    """The answer to Scan: the committed checkpoints' steps, or None if they cannot be known.

    While workers run it may also come unasked, to say that the folder has become unreadable.
    """

    job: str
    attempt: int
    steps: tuple[int, ...] | None
    paths: tuple[str, ...] = ()  # of those steps, where the driver knows them


@dataclass(frozen=True, slots=True)
class Working:
    """What the gang does from now on. For drivers that know; it sets no hang timer."""

    job: str
    attempt: int
    activity: Activity
    can_save: bool = False  # whether it would answer a Save


@dataclass(frozen=True, slots=True)
class Progressed:
    """A step has ended. Without another within the hang timeout, the attempt has hung."""

    job: str
    attempt: int
    step: int
    can_save: bool = False


@dataclass(frozen=True, slots=True)
class Saved:
    """A checkpoint was committed."""

    job: str
    attempt: int
    step: int
    lag: float = 0  # productive seconds since the state that it holds
    blocked: float = 0  # how long it held up training, if that was not reported through Working
    final: bool = True  # false if it is known not to be the one that a pending Save asked for


@dataclass(frozen=True, slots=True)
class Crashed:
    """A worker exited unasked, with a code other than 0."""

    job: str
    attempt: int
    host: str
    rank: int
    exit_code: int
    output: str = ""


@dataclass(frozen=True, slots=True)
class Completed:
    """Every worker exited 0 unasked."""

    job: str
    attempt: int


@dataclass(frozen=True, slots=True)
class Stopped:
    """The answer to Stop: no worker of the attempt runs on a host that can be reached."""

    job: str
    attempt: int


@dataclass(frozen=True, slots=True)
class AgentDisconnected:
    """An agent on this host lost its stream. `AgentReconnected` takes it back."""

    job: str
    host: str


@dataclass(frozen=True, slots=True)
class AgentReconnected:
    job: str
    host: str


FleetEvent = HostChanged | HostRemoved | QueueChanged | QueueRemoved
JobEvent = (
    Edited
    | Deleted
    | AdmissionGated
    | Rejected
    | Compiled
    | SliceReady
    | SliceLost
    | SliceGone
    | AgentDisconnected
    | AgentReconnected
)
AttemptEvent = CheckpointsListed | Working | Progressed | Saved | Crashed | Completed | Stopped
Event = FleetEvent | Submitted | JobEvent | AttemptEvent
