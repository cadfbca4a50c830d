"""What drivers tell the core. `job` is any id that is unique and never reused, such as a UID.

An event about an earlier attempt, a slice that is gone or an unknown job is ignored, and any event
but `Submitted` may be repeated.

Events and actions are msgspec structs, which are several times quicker to make than frozen dataclasses.
"""

from collections.abc import Mapping

from msgspec import Struct

from sliceway.scheduler.model.borrowing import Borrower, Borrowing
from sliceway.scheduler.model.capacity import Answer
from sliceway.scheduler.model.resource_quota import ResourceQuota
from sliceway.scheduler.model.spec import JobSpec, QueueSpec, ReplicaSpec
from sliceway.scheduler.model.training.checkpoints import FolderTrouble as FolderTrouble
from sliceway.scheduler.model.training.checkpoints import MemoryStep as MemoryStep
from sliceway.scheduler.model.training.ledger import Activity
from sliceway.scheduler.model.training.program import Straggler as Straggler
from sliceway.topology.host import Host


class HostChanged(Struct, frozen=True):
    """A host appeared, or something about it changed, its health included."""

    host: Host


class HostRemoved(Struct, frozen=True):
    """A host's Node was deleted."""

    name: str


class QueueChanged(Struct, frozen=True):
    """A queue was created or edited."""

    queue: QueueSpec


class PastUseRestored(Struct, frozen=True):
    """What an earlier leader recorded of a queue's borrowing: its `QueueView.past_use`."""

    queue: str
    past_use: Mapping[Borrower, Borrowing]


class QueueRemoved(Struct, frozen=True):
    """A queue was deleted. Its running jobs go on, and its pending ones wait."""

    name: str


class Submitted(Struct, frozen=True):
    """A new job. Send this once for each id."""

    job: str
    spec: JobSpec
    hold: str = ""  # as in AdmissionGated
    created_at: float | None = None  # when it joined its queue, if that is not now
    saved_step: int | None = None  # what it saved to its folder in the cluster that it was moved from


class Edited(Struct, frozen=True):
    """The job's spec changed, or something that it is derived from did, such as its PriorityClass.

    The spec is that of the revision in force. Another template or size comes as `Revised`.
    """

    job: str
    spec: JobSpec


class Revising(Struct, frozen=True):
    """The job's template or size has been edited, and is being checked. `Revised` or a refusal follows."""

    job: str


class Revised(Struct, frozen=True):
    """The template and size that the job is to have, which have passed a dry run.

    Those that are in force withdraw any other.
    """

    job: str
    spec: JobSpec
    keeps_pods: bool = False  # whether agents can run this template in pods of the one in force


class RevisionRefused(Struct, frozen=True):
    """The job's edited template or size is invalid, or has failed its dry run."""

    job: str
    reason: str


class OldAgentSeen(Struct, frozen=True):
    """An agent of this slice can only run its own pod's command. Send this before it counts as connected."""

    job: str
    slice: int


class Deleted(Struct, frozen=True):
    """The job was deleted. The core forgets it once its pods have gone."""

    job: str


class AdmissionGated(Struct, frozen=True):
    """The job cannot have pods for now, for this reason: it gives up a gang that has not started.

    An empty reason lifts the hold.
    """

    job: str
    reason: str


class WriteRefused(Struct, frozen=True):
    """The API server has refused the job's pods or its status."""

    job: str
    reason: str
    seconds: float = 0  # for how long it has refused the status
    final: bool = False  # no status of this job can ever be stored


class Rejected(Struct, frozen=True):
    """The job can never run as it is written."""

    job: str
    reason: str


class Compiled(Struct, frozen=True):
    """The answer to Compile. An error means that it failed."""

    job: str
    slices: int
    error: str = ""
    template: str = ""  # that of the Compile; empty stands for any


class SliceReady(Struct, frozen=True):
    """The answer to Launch: the slice's pods run, and their agents wait at the barrier."""

    job: str
    slice: int


class SliceLost(Struct, frozen=True):
    """One of the slice's pods was deleted, evicted or rejected, though its host may be well."""

    job: str
    slice: int
    reason: str
    rejected_by: str = ""  # the host, if its kubelet would not run the pod, or its worker would not stop
    own_fault: bool = False  # the pod's own container ended it, so the job takes the blame
    graceful: bool = False  # its workers still run, and may have time to save


class SliceGone(Struct, frozen=True):
    """The answer to Release or Abandon: the slice's pods hold no chips any more."""

    job: str
    slice: int


class CheckpointsListed(Struct, frozen=True):
    """The answer to ListCheckpoints: the steps committed to storage, or None if they cannot be known.

    The core decides whether to start or to ask again later. While workers run this event may also
    come unasked, to say that something is wrong with the folder, or that it is well again.
    """

    job: str
    attempt: int
    steps: tuple[int, ...] | None
    paths: tuple[str, ...] = ()  # of those steps, where the driver knows them
    trouble: FolderTrouble | None = None
    problem: str = ""  # the trouble, in the agent's words
    memory: tuple[MemoryStep, ...] = ()  # the in-memory checkpoints of which every part survives


class Progressed(Struct, frozen=True):
    """A step has ended. Without another within the hang timeout, the attempt has hung."""

    job: str
    attempt: int
    step: int
    can_save: bool = False
    # Steps go on until the driver says otherwise, so no hang timer runs. The simulator skips steps so.
    steady: bool = False
    overheads: tuple[tuple[Activity, float], ...] = ()  # seconds since the last report that were not training


class Saved(Struct, frozen=True):
    """A checkpoint was committed."""

    job: str
    attempt: int
    step: int
    lag: float = 0  # productive seconds since the state that it holds
    blocked: float = 0  # how long it held up training
    final: bool = True  # false if it is known not to be the one that a pending Save asked for


class Crashed(Struct, frozen=True):
    """A worker exited unasked, with a code other than 0."""

    job: str
    attempt: int
    host: str
    rank: int
    exit_code: int
    output: str = ""
    error: str = ""  # what its output says went wrong
    exited_rank: int | None = None  # whose exit code it is, if this worker's launcher had not exited yet


class Completed(Struct, frozen=True):
    """Every worker exited 0 unasked."""

    job: str
    attempt: int


class Stopped(Struct, frozen=True):
    """The answer to Stop: no worker of the attempt runs on a host that can be reached."""

    job: str
    attempt: int


class AgentDisconnected(Struct, frozen=True):
    """An agent on this host lost its stream. `AgentReconnected` takes it back."""

    job: str
    host: str


class AgentReconnected(Struct, frozen=True):
    """All of the job's agents on this host are connected again."""

    job: str
    host: str


class StartDelayed(Struct, frozen=True):
    """Why the job's pods are not starting, in the kubelet's or kube-scheduler's words. Empty clears it."""

    job: str
    reason: str


class Stalled(Struct, frozen=True):
    """The driver itself was frozen for this long, so it could not hear from any job.

    Send it before any other call at the new time.
    """

    seconds: float


class FolderInUse(Struct, frozen=True):
    """Pods of `holder`, a job that the core does not know, may still write to this checkpoint folder."""

    folder: str
    holder: str  # as namespace/name
    in_use: bool


class SavedInMemory(Struct, frozen=True):
    """Every rank has sealed an in-memory checkpoint of this step."""

    job: str
    attempt: int
    step: int
    lag: float = 0  # productive seconds since the state that it holds
    blocked: float = 0  # how long one copy holds up training


class RestoreFailed(Struct, frozen=True):
    """A worker could not fetch or verify the in-memory checkpoint that the attempt was to resume from."""

    job: str
    attempt: int
    reason: str


class ReplicasDiffer(Struct, frozen=True):
    """Copies of one shard have different checksums. `odd_hosts` are the minority, if there is one."""

    job: str
    step: int
    odd_hosts: tuple[str, ...]


class Warned(Struct, frozen=True):
    """Show a warning in the job's status. An empty message clears the warning with this reason."""

    job: str
    reason: str
    message: str


class Straggling(Struct, frozen=True):
    """The hosts that are persistently slower than their peers. This replaces the last such list."""

    job: str
    attempt: int
    hosts: tuple[Straggler, ...]


class ResourceQuotasChanged(Struct, frozen=True):
    """These are now all of the namespace's ResourceQuotas."""

    namespace: str
    quotas: tuple[ResourceQuota, ...]


class CompileRestarted(Struct, frozen=True):
    """The compile pod was lost with its node and is made again, so its timeout starts afresh."""

    job: str
    slices: int


class ReplicaChanged(Struct, frozen=True):
    """A serving replica appeared or was edited. An edit applies only until the replica is told to bind.

    With `hosts`, its pods are bound there already, and it takes those chips from whoever only claims them.
    """

    replica: str
    spec: ReplicaSpec
    hold: str = ""  # why it may not be placed yet, such as a scheduling gate
    created_at: float | None = None
    hosts: tuple[str, ...] = ()  # of its whole slice, in rank order


class ReplicaTerminating(Struct, frozen=True):
    """The replica's pods are being deleted. Its quota is free at once, and its chips once they have gone."""

    replica: str


class ReplicaGone(Struct, frozen=True):
    """None of the replica's pods holds or wants chips any more. The core forgets it."""

    replica: str


class EvictionRefused(Struct, frozen=True):
    """The API server refused EvictReplica, as it does for a PodDisruptionBudget."""

    replica: str
    reason: str


class ProviderAnswered(Struct, frozen=True):
    """An autoscaler has said something about one of the job's requests for nodes, in these words."""

    job: str
    request: int
    answer: Answer
    reason: str = ""


ReplicaEvent = ReplicaChanged | ReplicaTerminating | ReplicaGone | EvictionRefused
FleetEvent = (
    HostChanged
    | HostRemoved
    | QueueChanged
    | QueueRemoved
    | PastUseRestored
    | Stalled
    | FolderInUse
    | ResourceQuotasChanged
)
JobEvent = (
    Edited
    | Revising
    | Revised
    | RevisionRefused
    | OldAgentSeen
    | Deleted
    | AdmissionGated
    | WriteRefused
    | Rejected
    | Compiled
    | CompileRestarted
    | SliceReady
    | SliceLost
    | SliceGone
    | AgentDisconnected
    | AgentReconnected
    | StartDelayed
    | ReplicasDiffer
    | Warned
    | ProviderAnswered
)
AttemptEvent = (
    Saved
    | Progressed
    | CheckpointsListed
    | Crashed
    | Completed
    | Stopped
    | SavedInMemory
    | RestoreFailed
    | Straggling
)
Event = FleetEvent | Submitted | JobEvent | AttemptEvent | ReplicaEvent
