"""What the core tells drivers to do. Each names the event that answers it."""

from msgspec import Struct

from sliceway.scheduler.model.slices import SliceView
from sliceway.scheduler.model.training.checkpoints import MemoryStep


class Compile(Struct, frozen=True):
    """Compile the program for this many slices, without chips. Answer: Compiled."""

    job: str
    slices: int
    template: str = ""  # as in JobSpec


class Launch(Struct, frozen=True):
    """Create these slices' missing pods; their chips are free now. Answer: SliceReady for each."""

    job: str
    slices: tuple[SliceView, ...]
    attempt: int  # the one that these pods will run, which pods without an agent are told at birth


class Release(Struct, frozen=True):
    """End these slices' pods. Answer: SliceGone for each."""

    job: str
    slices: tuple[SliceView, ...]


class Abandon(Struct, frozen=True):
    """These slices' pods did not go in time. Report their chips as foreign, then SliceGone."""

    job: str
    slices: tuple[SliceView, ...]


class ListCheckpoints(Struct, frozen=True):
    """List the committed checkpoints; `attempt` is the last one started. Answer: CheckpointsListed."""

    job: str
    attempt: int


class Start(Struct, frozen=True):
    """Start the workers on these slices. Answers: Progressed, Saved, Crashed, Completed."""

    job: str
    attempt: int
    slices: tuple[SliceView, ...]  # by slice index
    resume_step: int | None  # this and the path are of storage, also when memory has a newer step
    resume_path: str
    precompiled: bool
    memory_step: MemoryStep | None = None  # resume from this; None discards every in-memory checkpoint


class Save(Struct, frozen=True):
    """Have the gang save at one agreed step and train no further. Answer: Saved."""

    job: str
    attempt: int


class Stop(Struct, frozen=True):
    """Stop the workers and keep their pods. Answer: Stopped."""

    job: str
    attempt: int
    grace: float
    dump_stacks: bool = False


class GiveUpStop(Struct, frozen=True):
    """Workers did not stop in time. Answer: SliceLost for each slice that has one, then Stopped."""

    job: str
    attempt: int


class Evict(Struct, frozen=True):
    """For the record: `job` loses its chips to `preemptor`. The Save, Stop and Release follow."""

    job: str
    preemptor: str
    preemptor_title: str  # as namespace/name


class Shrink(Struct, frozen=True):
    """For the record: `job` loses so many slices to `preemptor`, and goes on with the rest."""

    job: str
    preemptor: str
    preemptor_title: str
    slices: int


class Move(Struct, frozen=True):
    """For the record: `job` moves to other hosts, which it has booked, to make room for `preemptor`."""

    job: str
    preemptor: str
    preemptor_title: str


class PredecessorEnded(Struct, frozen=True):
    """For the record: a job that `job` waited for has ended. Store `job`'s record before the other's."""

    job: str
    predecessor: str


class Switch(Struct, frozen=True):
    """For the record: an edit of the job's template or size is now in force."""

    job: str
    description: str


class Recheck(Struct, frozen=True):
    """Try a dry run of the job's pods, after a Switch or a refused write. Answer: AdmissionGated."""

    job: str


class Expire(Struct, frozen=True):
    """The job's time to live is over: delete it. Answer: Deleted."""

    job: str


class Quarantine(Struct, frozen=True):
    """For the record: the host takes no slices until then. None lifts it."""

    host: str
    until: float | None


class RecordStrikes(Struct, frozen=True):
    """Store this text with the host, and report it back in `Host.strikes`. Empty text removes it."""

    host: str
    text: str


class Bind(Struct, frozen=True):
    """Bind the replica's pods to these hosts, in rank order, as they appear. The chips are empty now."""

    replica: str
    slice: SliceView


class EvictReplica(Struct, frozen=True):
    """Evict the replica's pods through the Eviction API. Answer: ReplicaTerminating or EvictionRefused."""

    replica: str
    message: str  # why, such as "preempted by team/job"
    preemptor: str
    longest_grace: int  # in seconds, whatever the pods ask for


class ProvisionNodes(Struct, frozen=True):
    """Make what exists for the job match `JobView.nodes`. Answers: ProviderAnswered, and HostChanged."""

    job: str


Action = (
    Compile
    | Launch
    | Release
    | Abandon
    | ListCheckpoints
    | Start
    | Save
    | Stop
    | GiveUpStop
    | Evict
    | Shrink
    | Move
    | Bind
    | EvictReplica
    | PredecessorEnded
    | Switch
    | Recheck
    | Expire
    | Quarantine
    | RecordStrikes
    | ProvisionNodes
)
