"""Everything that the core knows. The other modules are functions over it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sliceway.scheduler.actions import Action
from sliceway.scheduler.model.job import Job
from sliceway.scheduler.model.spec import Settings
from sliceway.scheduler.model.stages import TRANSITIONS, Transition
from sliceway.scheduler.placement.fleet import Fleet
from sliceway.scheduler.placement.index import FitIndexCache
from sliceway.scheduler.queues.pending import PendingQueue
from sliceway.scheduler.queues.quota import Quotas
from sliceway.scheduler.timers import Timer, Timers

if TYPE_CHECKING:
    from sliceway.scheduler.admission.backfill import Reservation
    from sliceway.scheduler.policy import Policy


@dataclass(slots=True)
class State:
    settings: Settings
    policy: Policy
    now: float = 0
    jobs: dict[str, Job] = field(default_factory=dict)
    fleet: Fleet = field(default_factory=Fleet)
    market: FitIndexCache = field(init=False)
    accounts: Quotas = field(default_factory=Quotas)
    line: PendingQueue = field(default_factory=PendingQueue)
    timers: Timers = field(default_factory=Timers)
    reservations: dict[str, list[Reservation]] = field(default_factory=dict)  # by family
    strikes: dict[str, list[tuple[float, str | None]]] = field(default_factory=dict)  # by host
    quarantined: dict[str, float] = field(default_factory=dict)
    shortfalls: dict[str, tuple[int, dict[object, tuple[str, tuple[str, ...]]]]] = field(default_factory=dict)
    silent_hosts: int = 0
    distrust_silence_until: float = 0
    arrivals: int = 0
    # Work for the next decision. Dictionaries stand in for sets, whose order would vary between runs.
    to_repair: dict[Job, None] = field(default_factory=dict)
    to_admit: dict[str, None] = field(default_factory=dict)  # families
    to_launch: dict[Job, None] = field(default_factory=dict)
    to_start: dict[Job, None] = field(default_factory=dict)
    # Results for the driver.
    actions: list[Action] = field(default_factory=list)
    changed: dict[str, None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.market = FitIndexCache(self.fleet)

    def move(self, job: Job, move: Transition) -> None:
        job.stage = TRANSITIONS[job.stage][move]
        self.changed[job.id] = None

    def after(self, seconds: float, timer: Timer, job: Job) -> None:
        self.timers.set(timer, job.id, self.now + seconds)
