"""Everything that the core knows. The other modules are functions over it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sliceway.scheduler.actions import Action
from sliceway.scheduler.model.hosts import Strike
from sliceway.scheduler.model.spec import Settings
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.stages import TRANSITIONS, Transition
from sliceway.scheduler.placement.fleet import Fleet
from sliceway.scheduler.placement.index import FitIndexCache
from sliceway.scheduler.queues.pending import PendingQueue
from sliceway.scheduler.queues.quota import Quotas
from sliceway.scheduler.queues.resource_quotas import ResourceQuotas
from sliceway.scheduler.timers import Timer, Timers

if TYPE_CHECKING:
    from sliceway.scheduler.admission.backfill import Reservation
    from sliceway.scheduler.policy import Policy


@dataclass(slots=True)
class Folders:
    """Who uses each checkpoint folder."""

    users: dict[str, list[Job]] = field(default_factory=dict)  # unfinished jobs
    writers: dict[str, dict[Job, None]] = field(default_factory=dict)  # jobs whose pods have had workers
    strangers: dict[str, dict[str, None]] = field(default_factory=dict)  # unknown jobs, as namespace/name
    waiting: dict[Job, None] = field(default_factory=dict)  # for a departing writer


@dataclass(slots=True)
class State:
    settings: Settings
    policy: Policy
    now: float = 0
    jobs: dict[str, Job] = field(default_factory=dict)
    fleet: Fleet = field(default_factory=Fleet)
    indexes: FitIndexCache = field(init=False)
    quotas: Quotas = field(default_factory=Quotas)
    resource_quotas: ResourceQuotas = field(default_factory=ResourceQuotas)
    resource_quotas_version: int = 0
    pending: PendingQueue = field(init=False)
    folders: Folders = field(default_factory=Folders)
    timers: Timers = field(default_factory=Timers)
    reservations: dict[str, list[Reservation]] = field(default_factory=dict)  # by family
    strikes: dict[str, list[Strike]] = field(default_factory=dict)  # by host
    quarantined: dict[str, float] = field(default_factory=dict)
    suspects: dict[str, str] = field(
        default_factory=dict
    )  # hosts that are set aside, and on which job's word
    accused: dict[str, tuple[str, float]] = field(default_factory=dict)  # hosts, by which job and when
    shortfalls: dict[str, tuple[int, dict[object, tuple[str, tuple[str, ...]]]]] = field(default_factory=dict)
    silent_hosts: int = 0
    distrust_silence_until: float = 0
    arrivals: int = 0
    # Work for the next decision. Dictionaries stand in for sets, whose order would vary between runs.
    to_repair: dict[Job, None] = field(default_factory=dict)
    to_admit: dict[str, None] = field(default_factory=dict)  # families
    to_move: dict[Job, None] = field(default_factory=dict)  # to another queue; they stay until they can
    to_launch: dict[Job, None] = field(default_factory=dict)
    to_start: dict[Job, None] = field(default_factory=dict)
    # Results for the driver.
    actions: list[Action] = field(default_factory=list)
    changed: dict[str, None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.indexes = FitIndexCache(self.fleet)
        self.pending = PendingQueue(self.resource_quotas)

    def move(self, job: Job, move: Transition) -> None:
        job.stage = TRANSITIONS[job.stage][move]
        self.changed[job.id] = None

    def after(self, seconds: float, timer: Timer, job: Job) -> None:
        self.timers.set(timer, job.id, self.now + seconds)
