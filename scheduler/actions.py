"""What the core tells drivers to do. Each names the event that answers it."""

from dataclasses import dataclass

from sliceway.scheduler.model.slices import SliceView
from sliceway.scheduler.model.training.checkpoints import MemoryStep


@dataclass(frozen=True, slots=True)
class Compile:
    """Compile the program for this many slices, without chips. Answer: Compiled."""

    job: str
    slices: int


@dataclass(frozen=True, slots=True)
class Launch:
    """Create these slices' missing pods; their chips are free now. Answer: SliceReady for each."""

    job: str
    slices: tuple[SliceView, ...]
    attempt: int  # the one that these pods will run, which pods without an agent are told at birth


@dataclass(frozen=True, slots=True)
class Release:
    """End these slices' pods. Answer: SliceGone for each."""

    job: str
    slices: tuple[SliceView, ...]


@dataclass(frozen=True, slots=True)
class Abandon:
    """These slices' pods did not go in time. Report their chips as foreign, then SliceGone."""

    job: str
    slices: tuple[SliceView, ...]


@dataclass(frozen=True, slots=True)
class ListCheckpoints:
    """List the committed checkpoints; `attempt` is the last one started. Answer: CheckpointsListed."""

    job: str
    attempt: int


@dataclass(frozen=True, slots=True)
class Start:
    """Start the workers on these slices. Answers: Progressed, Saved, Crashed, Completed."""

    job: str
    attempt: int
    slices: tuple[SliceView, ...]  # by slice index
    resume_step: int | None  # this and the path are of storage, also when memory has a newer step
    resume_path: str
    precompiled: bool
    memory_step: MemoryStep | None = None  # resume from this; None discards every in-memory checkpoint


@dataclass(frozen=True, slots=True)
class Save:
    """Have the gang save at one agreed step and train no further. Answer: Saved."""

    job: str
    attempt: int


@dataclass(frozen=True, slots=True)
class Stop:
    """Stop the workers and keep their pods. Answer: Stopped."""

    job: str
    attempt: int
    grace: float
    dump_stacks: bool = False


@dataclass(frozen=True, slots=True)
class GiveUpStop:
    """Workers did not stop in time. Answer: SliceLost for each slice that has one, then Stopped."""

    job: str
    attempt: int


@dataclass(frozen=True, slots=True)
class Evict:
    """For the record: `job` loses its chips to `preemptor`. The Save, Stop and Release follow."""

    job: str
    preemptor: str
    preemptor_title: str  # as namespace/name


@dataclass(frozen=True, slots=True)
class Shrink:
    """For the record: `job` loses so many slices to `preemptor`, and goes on with the rest."""

    job: str
    preemptor: str
    preemptor_title: str
    slices: int


@dataclass(frozen=True, slots=True)
class Move:
    """For the record: `job` moves to other hosts, which it has booked, to make room for `preemptor`."""

    job: str
    preemptor: str
    preemptor_title: str


@dataclass(frozen=True, slots=True)
class Recheck:
    """The back-off after WriteRefused is over: try a dry run of the job's pods. Answer: AdmissionGated."""

    job: str


@dataclass(frozen=True, slots=True)
class Expire:
    """The job's time to live is over: delete it. Answer: Deleted."""

    job: str


@dataclass(frozen=True, slots=True)
class Quarantine:
    """For the record: the host takes no slices until then. None lifts it."""

    host: str
    until: float | None


@dataclass(frozen=True, slots=True)
class RecordStrikes:
    """Store this text with the host, and report it back in `Host.strikes`. Empty text removes it."""

    host: str
    text: str


@dataclass(frozen=True, slots=True)
class Bind:
    """Bind the replica's pods to these hosts, in rank order, as they appear. The chips are empty now."""

    replica: str
    slice: SliceView


@dataclass(frozen=True, slots=True)
class EvictReplica:
    """Evict the replica's pods through the Eviction API. Answer: ReplicaTerminating or EvictionRefused."""

    replica: str
    message: str  # why, such as "preempted by team/job"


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
    | Recheck
    | Expire
    | Quarantine
    | RecordStrikes
)
