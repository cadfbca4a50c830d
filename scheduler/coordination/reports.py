"""What the coordinator is told about a job's pods and agents. `coordinator.proto` has the agents' side."""

from dataclasses import dataclass
from typing import NamedTuple

from sliceway.scheduler.events import FolderTrouble


class PodKey(NamedTuple):
    """Identifies a pod within its job."""

    serial: int  # of its slice
    host: str


@dataclass(frozen=True, slots=True)
class ContainerExit:
    code: int
    reason: str = ""
    message: str = ""
    at: float = 0


@dataclass(frozen=True, slots=True)
class Disruption:
    """The cluster deleted, evicted or rejected a pod."""

    reason: str
    rejected: bool = False  # by its kubelet
    in_grace_period: bool = False  # its containers still run
    own_fault: bool = False  # it was evicted for exceeding its own limit


@dataclass(frozen=True, slots=True)
class PodStatus:
    """What the Kubernetes API says of a worker pod."""

    name: str
    address: str = ""
    pending: bool = False
    finished: bool = False
    disruption: Disruption | None = None
    exits: tuple[ContainerExit | None, ...] = ()  # by worker
    failed_start: str | None = None  # why it failed before its workers ran


@dataclass(frozen=True, slots=True)
class Sealed:
    """One worker's complete copy of its part of an in-memory checkpoint."""

    attempt: int
    step: int
    rank: int
    world: int  # the number of ranks in that attempt
    shard_set: str  # a digest of which shards these are
    checksum: str  # a digest of their content
    copies: int  # how many ranks of that attempt held exactly these shards
    has_local: bool = False  # it includes the rank's own RNG and iterator state


class Kept(NamedTuple):
    """Another rank's own state, which an agent keeps for it."""

    attempt: int
    step: int
    rank: int


@dataclass(frozen=True, slots=True)
class Inventory:
    """What an agent holds in memory."""

    port: int = 0  # on which it serves its peers
    sealed: tuple[Sealed, ...] = ()
    kept: tuple[Kept, ...] = ()
    problem: str = ""  # why its worker does not save in memory
    failure: str = ""  # why its worker could not restore from memory in this attempt


@dataclass(frozen=True, slots=True)
class AgentState:
    """Whether an agent's worker runs, and how it ended."""

    attempt: int = 0  # the last one that it started
    running: bool = False  # until every process of the worker has gone
    exited: bool = False
    exit_code: int = 0
    asked: bool = False  # the worker had been told to stop
    exited_at: float = 0
    output: str = ""
    stacks: str = ""
    terminating: bool = False  # the agent itself got SIGTERM
    memory: Inventory | None = None  # None: unchanged
    error: str = ""  # what its output says went wrong
    raised_at: float = 0  # if that is an exception that has ended a process, perhaps under a launcher
    is_echo: bool = False  # the error only says that another process has died


@dataclass(frozen=True, slots=True)
class Hello:
    """An agent's first message on each connection. It repeats all that a new leader needs to know."""

    pod: PodKey
    worker: int  # which of the pod's workers this is
    address: str
    state: AgentState = AgentState()
    undecided: tuple[int, ...] = ()  # proposals that it accepted, and has heard no verdict on
    committed: tuple[int, ...] = ()  # the last proposals that it committed
    port: int = 0  # on which it serves the other agents of its job
    sequence: int = 0  # counts its Hellos
    takes_programs: bool = True  # whether a Start can give it another command than its pod's


@dataclass(frozen=True, slots=True)
class Progress:
    attempt: int = 0
    step: int = 0
    step_seconds: float = 0
    can_save: bool = False
    save_seconds: float = 0
    memory_step: int | None = None  # the newest that every rank has sealed
    memory_seconds: float = 0  # how long a copy to memory blocks a step
    can_park: bool = False  # its program reaches a point at which a standby process can wait


@dataclass(frozen=True, slots=True)
class Listing:
    """The committed checkpoints in storage."""

    attempt: int
    request: int  # the id of the order that it answers, or 0
    steps: tuple[int, ...] | None
    paths: tuple[str, ...] = ()
    trouble: FolderTrouble | None = None
    problem: str = ""


@dataclass(frozen=True, slots=True)
class Vote:
    """An agent's answer to `Propose`."""

    attempt: int
    proposal: int
    accepted: bool


@dataclass(frozen=True, slots=True)
class Timing:
    attempt: int
    own_seconds: float  # the part of a step that this rank spends outside collectives


@dataclass(frozen=True, slots=True)
class WantSources:
    """The worker needs shards that none of the sources in its Start has."""

    attempt: int


Report = AgentState | Progress | Listing | Vote | Timing | WantSources
