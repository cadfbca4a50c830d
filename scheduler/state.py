"""Everything that the core knows. The lifecycle, recovery and admission modules are functions over it."""

from dataclasses import dataclass, field

from sliceway.scheduler.actions import Action
from sliceway.scheduler.cluster import Cluster
from sliceway.scheduler.model.capacity import Provisioning
from sliceway.scheduler.model.hosts import HostRecords
from sliceway.scheduler.model.replica import Replica, Serving
from sliceway.scheduler.model.spec import Settings
from sliceway.scheduler.model.training.census import Census
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.stages import TRANSITIONS, Transition
from sliceway.scheduler.policy import Policy
from sliceway.scheduler.timers import Timer, Timers


@dataclass(slots=True)
class Folders:
    """Who uses each checkpoint folder."""

    users: dict[str, list[Job]] = field(default_factory=dict)  # unfinished jobs
    writers: dict[str, dict[Job, None]] = field(default_factory=dict)  # jobs whose pods have had workers
    strangers: dict[str, dict[str, None]] = field(default_factory=dict)  # unknown jobs, as namespace/name
    waiting: dict[Job, None] = field(default_factory=dict)  # for a departing writer


@dataclass(slots=True)
class Chains:
    """What `spec.after` refers to, by namespace/name."""

    by_title: dict[str, Job] = field(default_factory=dict)  # without deleted jobs
    followers: dict[str, dict[Job, None]] = field(default_factory=dict)  # the jobs that wait for that name


@dataclass(slots=True)
class MemoryRoom:
    """By family: the jobs that wait and ask for RAM volumes, and the hosts that they were last tried on."""

    waiting: dict[str, dict[Job, None]] = field(default_factory=dict)
    hosts_versions: dict[str, int] = field(default_factory=dict)


@dataclass(slots=True, kw_only=True)
class State(Cluster):
    """The cluster, with its jobs, replicas and timers, and the work that is left for the next decision."""

    settings: Settings
    policy: Policy
    jobs: dict[str, Job] = field(default_factory=dict)
    serving: Serving = field(default_factory=Serving)
    arrivals: int = 0
    timers: Timers = field(default_factory=Timers)
    folders: Folders = field(default_factory=Folders)
    chains: Chains = field(default_factory=Chains)
    memory_room: MemoryRoom = field(default_factory=MemoryRoom)
    host_records: HostRecords = field(default_factory=HostRecords)
    provisioning: Provisioning = field(default_factory=Provisioning)

    # For `explain`: a count of changes to ResourceQuotas, and a cache of its surveys by family.
    resource_quotas_version: int = 0
    shortfalls: dict[str, tuple[int, dict[object, tuple[str, tuple[str, ...]]]]] = field(default_factory=dict)
    expected_starts: dict[str, float] = field(default_factory=dict)  # by job, from the last forecast

    # Work for the next decision. Dictionaries stand in for sets, whose order would vary between runs.
    to_repair: dict[Job, None] = field(default_factory=dict)
    to_admit: dict[str, None] = field(default_factory=dict)  # families
    admitting: list[str] = field(default_factory=list)  # families whose cycles are under way or next
    to_move: dict[Job, None] = field(default_factory=dict)  # to another queue; they stay until they can
    editing: dict[Job, None] = field(default_factory=dict)  # they stay until their edits apply or are dropped
    to_launch: dict[Job, None] = field(default_factory=dict)
    to_start: dict[Job, None] = field(default_factory=dict)

    # Results for the driver.
    actions: list[Action] = field(default_factory=list)
    changed: dict[str, None] = field(default_factory=dict)

    # The driver and the census both follow `changed`. Whichever empties it leaves a copy here for the other.
    _unreported: dict[str, None] = field(default_factory=dict)
    _uncounted: dict[str, None] = field(default_factory=dict)
    _census: Census = field(default_factory=Census)

    def workload(self, workload_id: str) -> Job | Replica:
        return self.jobs.get(workload_id) or self.serving.replicas[workload_id]

    def take_changed(self) -> list[str]:
        changed = self.changed
        self.changed = {}
        self._uncounted |= changed
        if len(self._uncounted) > 2 * len(self.jobs):  # most have been deleted, and nobody reads the census
            self.census()
        if self._unreported:
            changed = self._unreported | changed
            self._unreported = {}
        return list(changed)

    def census(self) -> Census:
        """The counts of jobs, brought up to date."""
        if self.changed or self._uncounted:
            self._census.update(self._uncounted | self.changed, self.jobs)
            self._unreported |= self.changed
            self._uncounted = {}
            self.changed = {}
        return self._census

    def move(self, job: Job, transition: Transition) -> None:
        """Take the job to its next stage. A transition that the table lacks is a bug."""
        job.stage = TRANSITIONS[job.stage][transition]
        self.changed[job.id] = None

    def after(self, seconds: float, timer: Timer, owner: Job | Replica) -> None:
        """Set one of the workload's timers, or move it."""
        self.timers.set(timer, owner.id, self.now + seconds)
