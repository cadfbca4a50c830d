"""Meters the chips that pods hold, and turns the core's ledgers into a result."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec import UNSET

from sliceway.scheduler import Activity, JobSpec, JobSummary, ReplicaSpec, ResumeSource, Scheduler, Stage
from sliceway.simulations.results.schema import (
    FaultTraceResult,
    FleetResult,
    JobResult,
    QueueResult,
    Result,
    Resumes,
    TraceChipHours,
    TraceResult,
)
from sliceway.simulations.results.services import ServiceMeter
from sliceway.simulations.results.stats import percentile
from sliceway.simulations.scenario.faults import ReplayedFaults
from sliceway.simulations.scenario.load import ResolvedScenario
from sliceway.simulations.scenario.workload import SimulatedJob, TraceSummary

HOUR = 3600
_ACTIVITIES = {activity: activity.value for activity in Activity}
_UNPRODUCTIVE = (
    Activity.LOST,
    Activity.SAVING,
    Activity.STARTING,
    Activity.COMPILING,
    Activity.RESTORING,
    Activity.QUEUED,
)


@dataclass(slots=True)
class _QueueUse:
    chips: int = 0  # held now
    since: float = 0
    chip_seconds: float = 0  # held before `since`

    def until(self, now: float) -> float:
        return self.chip_seconds + self.chips * (now - self.since)


@dataclass(slots=True)
class Rent:
    """The chips that are rented, and those of them that pods hold."""

    most_chips: int
    rented: _QueueUse = field(default_factory=_QueueUse)
    used: _QueueUse = field(default_factory=_QueueUse)

    def change(self, rented: int, used: int, now: float) -> None:
        self.rented = _QueueUse(rented, now, self.rented.until(now))
        self.used = _QueueUse(used, now, self.used.until(now))


@dataclass(slots=True)
class Meter:
    """Counts what the core's ledgers do not: the chips that pods hold, faults and resumes."""

    held: int = 0
    drawn_faults: int = 0
    scripted_faults: int = 0
    rent: Rent | None = None
    services: list[ServiceMeter] = field(default_factory=list)
    moves: Counter[str] = field(default_factory=Counter)  # by job
    started: set[str] = field(default_factory=set)  # the jobs that have had chips
    # Chip-seconds that jobs spent in each activity before they first had chips.
    before_start: defaultdict[Activity, float] = field(default_factory=lambda: defaultdict(float))
    resumes: defaultdict[str, Resumes] = field(default_factory=lambda: defaultdict(Resumes))  # by job
    _queues: defaultdict[str, _QueueUse] = field(default_factory=lambda: defaultdict(_QueueUse))

    def note_start(self, job: JobSummary) -> None:
        """The job gets its first chips."""
        self.started.add(job.id)
        _add_chip_seconds(self.before_start, job)

    def note_resume(self, job: str, source: ResumeSource | None) -> None:
        """An attempt starts that is not the job's first."""
        resumes = self.resumes[job]
        if source is ResumeSource.MEMORY:
            resumes.memory += 1
        elif source is ResumeSource.STORAGE:
            resumes.storage += 1
        else:
            resumes.start += 1

    def hold(self, spec: JobSpec | ReplicaSpec, slices: int, now: float) -> None:
        """The job or service has pods on this many more slices, or fewer if the number is negative."""
        chips = slices * spec.shape.chips
        use = self._queues[spec.queue]
        use.chip_seconds = use.until(now)
        use.since = now
        use.chips += chips
        self.held += chips

    def chip_seconds(self, now: float) -> dict[str, float]:
        """By queue."""
        return {queue: use.until(now) for queue, use in self._queues.items()}


@dataclass(slots=True)
class _Totals:
    """Sums over all jobs, in chip-seconds at each job's full size."""

    kept: float = 0
    spent: defaultdict[Activity, float] = field(default_factory=lambda: defaultdict(float))
    traced_completed: list[float] = field(default_factory=list)
    traced_unfinished: list[float] = field(default_factory=list)

    def add(self, simulated: SimulatedJob, job: JobSummary | None) -> None:
        kept = job.kept_work if job else 0
        if job and job.started_at is not None:
            self.kept += simulated.chips * kept
            _add_chip_seconds(self.spent, job)
        if simulated.traced:
            # A job that succeeded adds nothing unfinished, so work that its ledger missed breaks the sum.
            self.traced_completed.append(simulated.chips * kept)
            if not job or job.stage is not Stage.SUCCEEDED:
                self.traced_unfinished.append(simulated.chips * (simulated.work - kept))


def _add_chip_seconds(sums: defaultdict[Activity, float], job: JobSummary) -> None:
    chips = job.spec.slices * job.spec.shape.chips
    for activity, seconds in job.seconds.items():
        if seconds:
            sums[activity] += chips * seconds


def summary_of(scheduler: Scheduler, name: str, now: float) -> JobSummary:
    """For a job that has been submitted. The simulator deletes none, so the core still knows it."""
    summary = scheduler.summary(name, now)
    assert summary is not None
    return summary


def result_of(
    scenario: ResolvedScenario,
    policy: str,
    scheduler: Scheduler,
    meter: Meter,
    availability: float,
    notes: list[str],
    end: float,
) -> Result:
    """The result of a run that ended at `end`."""
    jobs = []
    totals = _Totals()
    for simulated in scenario.jobs:
        name = simulated.spec.name
        job = scheduler.summary(name, end)
        message = scheduler.explain(name, end).message if job else "the run ended before its submitAt"
        jobs.append(_job_result(simulated, job, message, meter))
        totals.add(simulated, job)
    return Result(
        version=1,
        scenario=scenario.name,
        policy=policy,
        seed=scenario.seed,
        duration=_tidy(end),
        costs=scenario.assumed_costs(),
        fleet=_fleet_result(scenario, totals, meter, availability, end),
        queues=_queue_results(scenario, jobs, meter.chip_seconds(end)),
        jobs=jobs,
        services=[each.result(end) for each in meter.services],
        trace=_trace_result(scenario.trace, totals) if scenario.trace else None,
        fault_trace=_fault_trace_result(scenario, meter.drawn_faults, end),
        notes=notes,
    )


def _tidy(number: float) -> float:
    """Rounds away the noise of floating-point sums, and turns -0 into 0."""
    return (round(number, 6) if number % 1 else number) + 0.0  # rounding is slow, and most times are whole


def _maybe(number: float | None) -> float | None:
    return None if number is None else _tidy(number)


def _job_result(simulated: SimulatedJob, job: JobSummary | None, message: str, meter: Meter) -> JobResult:
    training = simulated.training
    seconds = job.seconds if job else {}
    goodput = job.goodput if job else None
    tokens = goodput * training.tokens / simulated.work if training and goodput is not None else None
    return JobResult(
        name=simulated.spec.name,
        queue=simulated.spec.queue,
        chips=simulated.chips,
        phase=job.phase.value if job else "NotSubmitted",
        message=message,
        submitted_at=_maybe(job.submitted_at) if job else None,
        started_at=_maybe(job.started_at) if job else None,
        finished_at=_maybe(job.finished_at) if job else None,
        restarts=job.restarts if job else 0,
        preemptions=job.preemptions if job else 0,
        moves=meter.moves[simulated.spec.name],
        resumed_from=meter.resumes.get(simulated.spec.name) or Resumes(),
        goodput=_maybe(goodput),
        seconds={
            word: _tidy(seconds[each]) if seconds.get(each) else 0.0 for each, word in _ACTIVITIES.items()
        },
        flops_per_second=6 * training.parameters * tokens if training and tokens is not None else None,
        tokens_per_second=_maybe(tokens),
    )


def _fleet_result(
    scenario: ResolvedScenario, totals: _Totals, meter: Meter, availability: float, end: float
) -> FleetResult:
    kept = totals.kept
    spent = totals.spent
    unproductive = {each.value: spent[each] - meter.before_start[each] for each in _UNPRODUCTIVE}
    unproductive["shrunk"] = spent[Activity.PRODUCTIVE] - kept
    since_start = kept + sum(unproductive.values())
    chips = sum(host.domain.chips_per_host for host in scenario.hosts)
    rent = meter.rent
    paid_for = (chips - rent.most_chips) * end + rent.rented.until(end) if rent else chips * end
    return FleetResult(
        rented_chip_hours=_tidy(rent.rented.until(end) / HOUR) if rent else UNSET,
        used_chip_hours=_tidy(rent.used.until(end) / HOUR) if rent else UNSET,
        chips=chips,
        hosts=len(scenario.hosts),
        peak_bf16_flops=scenario.peak_flops,
        hbm_bytes=scenario.hbm_bytes,
        faults=meter.drawn_faults + meter.scripted_faults,
        availability=_tidy(availability),
        utilization=_tidy(sum(meter.chip_seconds(end).values()) / paid_for if paid_for else 0),
        goodput=_tidy(kept / since_start) if since_start else None,
        productive_chip_hours=_tidy(kept / HOUR),
        unproductive_chip_hours={
            cause: round(max(0.0, each / HOUR), 4) for cause, each in unproductive.items()
        },
    )


def _queue_results(
    scenario: ResolvedScenario, jobs: Sequence[JobResult], held: dict[str, float]
) -> list[QueueResult]:
    counts = Counter(job.queue for job in jobs)
    served = (service.spec.queue for service in scenario.services)
    waits: dict[str, list[float]] = {
        name: [] for name in (*(queue.name for queue in scenario.queues), *counts, *served)
    }
    for job in jobs:
        if job.wait is not None:
            waits[job.queue].append(job.wait)
    return [
        QueueResult(
            name=name,
            jobs=counts[name],
            chip_hours=_tidy(held.get(name, 0) / HOUR),
            median_wait=_maybe(percentile(sorted(each), 0.5)),
            p95_wait=_maybe(percentile(sorted(each), 0.95)),
        )
        for name, each in waits.items()
    ]


def _trace_result(trace: TraceSummary, totals: _Totals) -> TraceResult:
    return TraceResult(
        rows=trace.jobs + sum(trace.skipped.values()),
        jobs=trace.jobs,
        rounded=trace.rounded,
        skipped=dict(trace.skipped),
        columns=dict(trace.columns),
        chip_hours=TraceChipHours(
            read=_tidy(trace.read / HOUR),
            skipped=_tidy(trace.left_out / HOUR),
            rounding=_tidy(trace.rounding / HOUR),
            completed=_tidy(math.fsum(totals.traced_completed) / HOUR),
            unfinished=_tidy(math.fsum(totals.traced_unfinished) / HOUR),
        ),
    )


def _fault_trace_result(scenario: ResolvedScenario, replayed: int, end: float) -> FaultTraceResult | None:
    if not isinstance(scenario.faults, ReplayedFaults):
        return None
    trace = scenario.faults.trace
    late = sum(fault.at > end for fault in trace.faults)
    unplayed = {
        "a time after the run's end": late,
        "no host left in the fleet": len(trace.faults) - late - replayed,
    }
    return FaultTraceResult(
        faults=len(trace.faults),
        hosts=len({fault.host for fault in trace.faults}),
        replayed=replayed,
        skipped={**trace.skipped, **{reason: count for reason, count in unplayed.items() if count}},
        unit_seconds=trace.unit,
    )
