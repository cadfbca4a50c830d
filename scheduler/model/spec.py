"""What the core is told about jobs, queues and its own timings. All times are in seconds."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Literal, NamedTuple, Self

from sliceway.api.names import DEFAULT_QUEUE
from sliceway.scheduler.model.resource_quota import QuotaUsage
from sliceway.topology.constraints import Constraints
from sliceway.topology.shape import Shape


class FailureAction(StrEnum):
    """What a rule says to do after a crash."""

    FAIL = "Fail"
    RESTART = "Restart"
    RESTART_UNCOUNTED = "RestartUncounted"


@dataclass(frozen=True, slots=True)
class ExitRule:
    """One of `recovery.rules`."""

    action: FailureAction
    codes: frozenset[int]
    negated: bool = False

    def matches(self, code: int) -> bool:
        return (code in self.codes) != self.negated


@dataclass(frozen=True, slots=True)
class MemorySpec:
    """In-memory checkpoints. They are taken every `steps` steps if that is set, and else by `interval`."""

    size: int  # bytes, for each worker
    interval: float | Literal["auto"] | None = "auto"
    steps: int | None = None
    blocking: bool = False


@dataclass(frozen=True, slots=True)
class PodNeeds:
    """What a variant of a job's pods requires of its host, and what a slice of them counts against quotas."""

    constraints: Constraints
    quota_usage: QuotaUsage | None = None


class RevisionKey(NamedTuple):
    """The parts of a job's spec whose edits are proved before they apply, and then apply together."""

    template: str
    slices: int
    min_slices: int | None
    spare_slices: int


@dataclass(frozen=True, slots=True)
class WorkloadSpec:
    """What queues, placement and preemption need to know of any workload."""

    name: str
    shape: Shape  # of one slice
    namespace: str = "default"
    slices: int = 1
    min_slices: int | None = None
    spare_slices: int = 0
    within: str | None = None
    constraints: Constraints | None = None
    quota_usage: QuotaUsage | None = None  # what one slice counts against ResourceQuotas
    queue: str = DEFAULT_QUEUE
    priority: int = 0
    preempts: bool = True  # false if its PriorityClass has preemptionPolicy: Never
    time_limit: float | None = None

    @property
    def fewest_slices(self) -> int:
        return self.min_slices or self.slices

    @property
    def most_slices(self) -> int:
        return self.slices + self.spare_slices


@dataclass(frozen=True, slots=True)
class JobSpec(WorkloadSpec):
    """All that the core needs to know of a MultisliceJob's spec."""

    after: tuple[str, ...] = ()  # the names of the jobs of its namespace that must succeed first
    template: str = ""  # a digest of its pod template and its compile command
    suspend: bool = False
    cancel: bool = False
    ttl: float | None = None
    restarts_in_place: bool = True  # false without an agent: every restart recreates the pods
    precompiles: bool = False
    caches_compiles: bool = False  # it has a compile cache but no compile pod, so its first attempt compiles
    compile_timeout: float = 3600
    needs_compile: bool = True  # whether a failed compile fails the job
    checkpoints: bool = False  # whether it saves to storage
    checkpoint_folder: str = ""  # equal for jobs that save to the same place; empty if that is private
    checkpoint_interval: float | Literal["auto"] | None = None  # None: the program decides
    memory: MemorySpec | None = None
    without_memory: PodNeeds | None = None  # of its pods if they have no RAM volumes
    standby: bool = False
    shows_progress: bool = False  # known before it runs, from progress.logPattern
    max_restarts: int = 3
    start_timeout: float = 1800
    hang_timeout: float = 600
    rules: tuple[ExitRule, ...] = ()
    grace: float = 30  # from SIGTERM to SIGKILL in a planned stop

    @property
    def revision(self) -> RevisionKey:
        return RevisionKey(self.template, self.slices, self.min_slices, self.spare_slices)

    def with_revision(self, key: RevisionKey) -> Self:
        return self if key == self.revision else replace(self, **key._asdict())


@dataclass(frozen=True, slots=True)
class ReplicaSpec(WorkloadSpec):
    """A serving replica: one pod, or one LeaderWorkerSet group. It is always one slice."""

    service: str = ""  # what it is a replica of, such as a Deployment's name
    revision: str = ""  # of that service's template; a rollout has two at once
    grace: float = 30  # its pods' terminationGracePeriodSeconds


@dataclass(frozen=True, slots=True)
class QueueSpec:
    """Quota and limit are chips by family. A family with no limit is unlimited."""

    name: str
    quota: Mapping[str, int] = field(default_factory=dict)
    limit: Mapping[str, int] = field(default_factory=dict)
    weight: float = 1
    namespaces: frozenset[str] | None = None
    problem: str = ""  # what is wrong with its definition; it admits no jobs meanwhile
    parent: str | None = None
    lending_limit: Mapping[str, int] = field(default_factory=dict)  # a family that it lacks is all lent

    def admits(self, namespace: str) -> bool:
        return self.namespaces is None or namespace in self.namespaces

    def can_hold(self, family: str, chips: int) -> bool:
        """Whether its limit would allow this many chips if it had no other jobs."""
        return chips <= self.limit.get(family, chips)


@dataclass(frozen=True, slots=True)
class Settings:
    """The core's timings. The keys under `timings` in the configuration file are these names."""

    settle: float = 10  # a host fault this soon after a crash takes the blame for it
    reconnect_grace: float = 10  # an agent may be silent this long before its host counts as failed
    suspicion: float = 300  # how long a host whose agent fell silent takes no slices
    fault_grace: float = 1  # from SIGTERM to SIGKILL after a fault, when nothing can be saved
    save_timeout: float = 300  # the wait for a save before a planned stop
    serving_save_timeout: float = 60  # the same, when a serving replica waits for the chips
    grow_delay: float = 300  # how long chips that serving has given up stay idle before a gang grows
    stop_timeout: float = 30  # past their grace, the wait for workers to stop or pods to go
    backoff: float = 1  # before the second crash in a row is restarted; doubles each time
    max_backoff: float = 300
    strikes: float = 3  # failures of one host within `strike_window` that quarantine it
    strike_window: float = 86400
    quarantine: float = 6 * 3600
    faults_per_thousand_host_days: float = 1  # where `checkpoint.interval: auto` starts from
    save_seconds: float = 10  # what `auto` assumes a save blocks for, until it has seen one
    memory_save_seconds: float = 0.5  # the same for an in-memory checkpoint
