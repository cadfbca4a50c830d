"""What the coordinator tells agents. `coordinator.proto` says how an agent obeys each."""

from dataclasses import dataclass
from typing import NamedTuple

from sliceway.scheduler.events import MemoryStep


class SavePlan(NamedTuple):
    """Save at `step`, and then after each `every` further steps."""

    step: int
    every: int = 0  # 0: only once
    last: bool = False  # the gang is about to be stopped


class Source(NamedTuple):
    """An agent that holds a set of shards."""

    address: str  # with its port
    shard_set: str


class Peer(NamedTuple):
    """One pod of the gang, as the other workers reach it."""

    host: str
    address: str


@dataclass(frozen=True, slots=True, eq=False)
class AttemptLayout:
    """What all the workers of one attempt share."""

    attempt: int
    slices: tuple[tuple[Peer, ...], ...]
    resume_step: int | None  # in storage
    resume_path: str


@dataclass(frozen=True, slots=True)
class MemoryOrder:
    """One worker's part in saving to memory and resuming from it."""

    plan: SavePlan
    keeper: str  # the agent that is to keep this rank's own state
    resume: MemoryStep | None = None
    sources: tuple[Source, ...] = ()
    local_source: str = ""  # the agent that kept this rank's own state
    same_layout: bool = False
    distrust_own: bool = False  # its own copy differs from most of its replicas


class WorkerStart(NamedTuple):
    """The part of a start that differs from one worker to the next."""

    host_index: int
    worker: int
    reports: bool  # it reports every step, and not only its first
    watches: bool  # it watches the checkpoint folder
    memory: MemoryOrder | None


@dataclass(frozen=True, slots=True)
class StartSlice:
    """Starts workers of one slice. There is one `WorkerStart` for each connection that it is sent to."""

    layout: AttemptLayout
    index: int
    workers: tuple[WorkerStart, ...]


@dataclass(frozen=True, slots=True)
class Stop:
    attempt: int
    grace: float = 0
    dump_stacks: bool = False


@dataclass(frozen=True, slots=True)
class ListCheckpoints:
    request: int


@dataclass(frozen=True, slots=True)
class Propose:
    """Asks for a vote on a save plan. See `save_plan.py`."""

    attempt: int
    proposal: int
    plan: SavePlan
    memory: bool  # the plan is for saves to memory, and not to storage


@dataclass(frozen=True, slots=True)
class Decide:
    """The result of a vote: the plan is committed, or called off."""

    attempt: int
    proposal: int
    commit: bool


@dataclass(frozen=True, slots=True)
class Follow:
    """Report every step from now on."""

    attempt: int


@dataclass(frozen=True, slots=True)
class Sources:
    """The answer to `WantSources`: the agents that hold each shard set."""

    attempt: int
    sources: tuple[Source, ...]


@dataclass(frozen=True, slots=True)
class Standby:
    """Start a process that waits, already imported, for this spare slice to join the gang."""


@dataclass(frozen=True, slots=True)
class Finish:
    """The job has ended, so the agent exits with this code."""

    exit_code: int


@dataclass(frozen=True, slots=True)
class Route:
    """Join the relay at this address. With no address, become the group's relay."""

    relay: str


@dataclass(frozen=True, slots=True)
class HangUp:
    """End the connection, because a newer one speaks for the same worker."""


Order = (
    StartSlice
    | Stop
    | ListCheckpoints
    | Propose
    | Decide
    | Follow
    | Sources
    | Standby
    | Finish
    | Route
    | HangUp
)


class Send(NamedTuple):
    """An order may be lost with its connection. An agent that reconnects is told again what it needs."""

    to: tuple[int, ...]  # connections, as the driver numbered them
    order: Order
