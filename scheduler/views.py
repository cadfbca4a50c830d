"""Frozen copies of the core's state. Drivers read these, and never the state itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from operator import add
from typing import NamedTuple

from msgspec import Struct

from sliceway.scheduler.capacity import report
from sliceway.scheduler.lifecycle import intervals
from sliceway.scheduler.model.borrowing import Borrower, Borrowing
from sliceway.scheduler.model.reasons import JobWarning
from sliceway.scheduler.model.replica import Replica, ReplicaStage
from sliceway.scheduler.model.slices import SliceView, views_of
from sliceway.scheduler.model.spec import JobSpec, QueueSpec, ReplicaSpec
from sliceway.scheduler.model.training.attempts import Attempt
from sliceway.scheduler.model.training.failures import Failure
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.ledger import Activity
from sliceway.scheduler.model.training.program import Straggler
from sliceway.scheduler.model.training.stages import FINAL, Phase, Stage
from sliceway.scheduler.state import State
from sliceway.topology.host import Health


@dataclass(frozen=True, slots=True, kw_only=True)
class JobView:
    """One job at one moment."""

    id: str
    spec: JobSpec
    queue: str  # the queue that is charged for it, which lags behind an edit that was not allowed yet
    stage: Stage
    phase: Phase
    deleted: bool
    hold: str  # why admission is gated, or empty
    submitted_at: float
    started_at: float | None
    finished_at: float | None
    slices: tuple[SliceView, ...]  # by slice index
    spares: tuple[SliceView, ...]
    leaving: tuple[SliceView, ...]
    compiling: int | None  # the number of slices that is being compiled for
    compiled_spec: JobSpec  # what that is for: an edit's spec, or else `spec`
    revision: int
    attempt: int
    attempts: tuple[Attempt, ...]
    restarts: int
    counted_restarts: int
    preemptions: int
    first_failure: Failure | None
    last_failure: Failure | None
    step: int | None
    checkpoint_step: int | None  # None also while the folder cannot be listed
    unrestorable: tuple[int, ...]  # steps whose checkpoints failed to restore
    goodput: float | None  # None unless the job's steps and saves can be seen
    seconds: Mapping[Activity, float]
    time_left: float | None  # of its timeLimit
    warnings: tuple[JobWarning, ...]
    save_interval: float | None  # seconds of computing between saves; None if its program decides
    memory_interval: float | None  # the same for memory; None also if the spec counts steps
    memory_step: int | None  # the newest step that memory could give
    stragglers: tuple[Straggler, ...]
    nodes: report.NodesWanted = report.NOTHING
    moves: int  # how often it was moved to make room for another

    @property
    def family(self) -> str:
        return self.spec.shape.family

    @property
    def title(self) -> str:
        return f"{self.spec.namespace}/{self.spec.name}"

    @property
    def finished(self) -> bool:
        return self.stage in FINAL


class JobSummary(Struct, frozen=True):
    """The part of a JobView that costs the same however large the gang is."""

    id: str
    spec: JobSpec
    stage: Stage
    phase: Phase
    attempt: int
    progressed: bool  # whether its newest attempt has made a step
    submitted_at: float
    started_at: float | None
    finished_at: float | None
    restarts: int
    preemptions: int
    goodput: float | None  # also if its steps and saves cannot be seen
    kept_work: float  # seconds at full size
    seconds: Mapping[Activity, float]
    moves: int


def job_summary(job: Job, now: float) -> JobSummary:
    return JobSummary(
        id=job.id,
        spec=job.spec,
        stage=job.stage,
        phase=job.phase,
        attempt=job.attempt,
        progressed=bool(job.attempts.recent) and job.current.progressed,
        submitted_at=job.submitted_at,
        started_at=job.started_at,
        finished_at=job.finished_at,
        restarts=job.attempts.restarts,
        preemptions=job.preemptions,
        goodput=job.goodput(now),
        kept_work=job.ledger.kept_work(now),
        seconds=job.ledger.totals(now),
        moves=job.moves,
    )


@dataclass(frozen=True, slots=True)
class ReplicaView:
    """One serving replica at one moment."""

    id: str
    spec: ReplicaSpec
    stage: ReplicaStage
    slice: SliceView | None
    created_at: float
    bound_at: float | None


@dataclass(frozen=True, slots=True)
class QueueView:
    """A queue's terms and its use. Chips are by family, without the families of which it has none.

    A parent's figures include those of all the queues below it.
    """

    spec: QueueSpec
    used: Mapping[str, int]
    borrowed: Mapping[str, int]
    running: int  # jobs that hold chips
    waiting: int
    replicas: int = 0  # serving replicas that hold chips
    waiting_replicas: int = 0
    problem: str = ""  # why it admits no jobs
    past_use: Mapping[Borrower, Borrowing] = field(default_factory=dict)


class ChipCounts(NamedTuple):
    """The chips of one family, by state."""

    held: int = 0
    free: int = 0
    foreign: int = 0  # used by pods that are not Sliceway's
    unavailable: int = 0


@dataclass(frozen=True, slots=True)
class FleetView:
    """The whole fleet at one moment."""

    chips: Mapping[str, ChipCounts]  # by family
    quarantined: tuple[str, ...]  # hosts


def queue_views(state: State) -> dict[str, QueueView]:
    census = state.census()
    quotas = state.quotas
    counts = {name: [0, 0, 0, 0] for name in quotas.queues}
    for name in quotas.queues:
        jobs = census.running[name], len(census.waiting.get(name, ()))
        own = *jobs, state.serving.placed[name], len(state.serving.waiting.get(name, ()))
        for each in (name, *quotas.tree.ancestors(name)) if any(own) else ():
            counts[each] = list(map(add, counts[each], own))
    views = {}
    for name, spec in quotas.queues.items():
        usage = quotas.of_queue(name)
        used = {family: each.used for family, each in usage.items() if each.used}
        borrowed = {
            family: each.used - each.quota for family, each in usage.items() if each.used > each.quota
        }
        past_use = quotas.past_use.of(name) if quotas.past_use else {}
        running, waiting, placed, unplaced = counts[name]
        views[name] = QueueView(
            spec, used, borrowed, running, waiting, placed, unplaced, quotas.problem(name), past_use
        )
    return views


def replica_view(replica: Replica) -> ReplicaView:
    slice_ = views_of(replica.slices)[0] if replica.slices else None
    return ReplicaView(
        replica.id, replica.spec, replica.stage, slice_, replica.submitted_at, replica.held_since
    )


def fleet_view(state: State) -> FleetView:
    chips: dict[str, ChipCounts] = {}
    for domain in state.fleet.domains.values():
        family = domain.info.family
        free_by_host = domain.free()
        for name, host in domain.hosts.items():
            held = max(domain.booked.get(name, 0), domain.occupied.get(name, 0))
            free = max(0, free_by_host[name])
            # The pods that a failed host seems to have are only waiting to be deleted.
            foreign = 0 if host.health is Health.FAILED else host.foreign_chips
            unavailable = max(0, host.domain.chips_per_host - held - free - foreign)
            so_far = chips.get(family, ChipCounts())
            chips[family] = ChipCounts(*map(add, so_far, (held, free, foreign, unavailable)))
    return FleetView(chips, tuple(state.host_records.quarantined))


def job_view(state: State, job: Job) -> JobView:
    now = state.now
    compiled_spec, compilation = job.compiling
    return JobView(
        id=job.id,
        spec=job.spec,
        queue=job.queue,
        stage=job.stage,
        phase=job.phase,
        deleted=job.deleted,
        hold=job.hold,
        submitted_at=job.submitted_at,
        started_at=job.started_at,
        finished_at=job.finished_at,
        slices=views_of(job.slices),
        spares=views_of(job.spares),
        leaving=views_of(job.leaving),
        compiling=compilation.size,
        compiled_spec=compiled_spec,
        revision=job.revision.number,
        attempt=job.attempt,
        attempts=tuple(replace(attempt) for attempt in job.attempts.recent),
        restarts=job.attempts.restarts,
        counted_restarts=job.failures.counted_restarts,
        preemptions=job.preemptions,
        first_failure=job.failures.first,
        last_failure=job.failures.last,
        step=job.progress.step,
        checkpoint_step=job.checkpoints.step if job.checkpoints.known else None,
        unrestorable=job.checkpoints.unrestorable,
        goodput=job.goodput(now) if job.shows_goodput else None,
        seconds=job.ledger.totals(now),
        time_left=job.time_left(now),
        warnings=tuple([JobWarning(*each) for each in job.warnings.items()]),
        save_interval=intervals.interval(job, state.settings, now),
        memory_interval=intervals.memory_interval(job, state.settings, now),
        memory_step=job.memory.step,
        stragglers=job.progress.stragglers,
        moves=job.moves,
        nodes=report.wanted(state, job),
    )
