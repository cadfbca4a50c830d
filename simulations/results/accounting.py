"""Meters the chips that pods hold, and turns the core's ledgers into a result."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from sliceway.scheduler.core import Scheduler
from sliceway.scheduler.model.job import Job
from sliceway.scheduler.model.ledger import Activity
from sliceway.scheduler.model.stages import Stage
from sliceway.simulations.results.schema import (
    FaultTraceResult,
    FleetResult,
    JobResult,
    QueueResult,
    Result,
    TraceChipHours,
    TraceResult,
)
from sliceway.simulations.results.stats import percentile
from sliceway.simulations.scenario.faults import ReplayedFaults
from sliceway.simulations.scenario.load import ResolvedScenario
from sliceway.simulations.scenario.workload import SimulatedJob, TraceSummary

HOUR = 3600
_ACTIVITIES = {activity: activity.value for activity in Activity}
_SETBACKS = (
    Activity.LOST,
    Activity.SAVING,
    Activity.STARTING,
    Activity.COMPILING,
    Activity.RESTORING,
    Activity.QUEUED,
)


@dataclass(slots=True)
class Meter:
    held: int = 0
    drawn_faults: int = 0
    scripted_faults: int = 0
    # Chip-seconds that jobs spent in each activity before they first had chips.
    before_start: defaultdict[Activity, float] = field(default_factory=lambda: defaultdict(float))
    _started: set[str] = field(default_factory=set)
    _queues: dict[str, tuple[int, float, float]] = field(default_factory=dict)  # chips, since, chip-seconds

    def hold(self, job: Job, slices: int, now: float) -> None:
        """The job has pods on this many more slices, or fewer."""
        spec, chips = job.spec, slices * job.spec.shape.chips
        held, since, total = self._queues.get(spec.queue, (0, now, 0))
        self._queues[spec.queue] = (held + chips, now, total + held * (now - since))
        self.held += chips
        if job.id not in self._started:
            self._started.add(job.id)
            for activity, seconds in job.ledger.seconds.items():
                self.before_start[activity] += seconds * spec.slices * spec.shape.chips

    def chip_seconds(self, now: float) -> dict[str, float]:
        return {queue: total + held * (now - since) for queue, (held, since, total) in self._queues.items()}


def result_of(
    scenario: ResolvedScenario,
    policy: str,
    scheduler: Scheduler,
    meter: Meter,
    availability: float,
    notes: list[str],
    end: float,
) -> Result:
    jobs = [_job_result(simulated, scheduler, end) for simulated in scenario.jobs]
    return Result(
        version=1,
        scenario=scenario.name,
        policy=policy,
        seed=scenario.seed,
        duration=_tidy(end),
        costs={name: float(seconds) for name, seconds in scenario.costs.to_json().items()},
        fleet=_fleet_result(scenario, scheduler, meter, availability, end),
        queues=_queue_results(scenario, jobs, meter.chip_seconds(end)),
        jobs=jobs,
        trace=_trace_result(scenario.trace, scenario.jobs, scheduler, end) if scenario.trace else None,
        fault_trace=_fault_trace_result(scenario, meter.drawn_faults, end),
        notes=notes,
    )


def _tidy(number: float) -> float:
    """Without the noise of floating-point sums, and never -0."""
    return round(number, 6) + 0.0


def _maybe(number: float | None) -> float | None:
    return None if number is None else _tidy(number)


def _totals(job: Job, end: float) -> dict[Activity, float]:
    # A closed ledger needs no adding up, which counts with a hundred thousand jobs.
    return job.ledger.seconds if job.finished else job.ledger.totals(end)


def _job_result(simulated: SimulatedJob, scheduler: Scheduler, end: float) -> JobResult:
    name, training = simulated.spec.name, simulated.training
    job = scheduler.jobs.get(name)
    totals = _totals(job, end) if job else {}
    goodput = job.goodput(end) if job else None
    tokens = goodput * training.tokens / simulated.work if training and goodput is not None else None
    return JobResult(
        name=name,
        queue=simulated.spec.queue,
        chips=simulated.chips,
        phase=job.phase.value if job else "NotSubmitted",
        message=scheduler.explain(name, end).message if job else "the run ended before its submitAt",
        submitted_at=_maybe(job.submitted_at) if job else None,
        started_at=_maybe(job.started_at) if job else None,
        finished_at=_maybe(job.finished_at) if job else None,
        restarts=job.restarts if job else 0,
        preemptions=job.preemptions if job else 0,
        goodput=_maybe(goodput),
        seconds={word: _tidy(totals[each]) if each in totals else 0.0 for each, word in _ACTIVITIES.items()},
        flops_per_second=6 * training.parameters * tokens if training and tokens is not None else None,
        tokens_per_second=_maybe(tokens),
    )


def _fleet_result(
    scenario: ResolvedScenario, scheduler: Scheduler, meter: Meter, availability: float, end: float
) -> FleetResult:
    kept, spent = 0.0, defaultdict[Activity, float](float)
    for job in scheduler.jobs.values():
        if job.started_at is not None:
            size = job.spec.slices * job.spec.shape.chips
            kept += size * job.ledger.kept_work(end)
            for activity, seconds in _totals(job, end).items():
                spent[activity] += size * seconds
    unproductive = {each.value: spent[each] - meter.before_start[each] for each in _SETBACKS}
    unproductive["shrunk"] = spent[Activity.PRODUCTIVE] - kept
    since_start = kept + sum(unproductive.values())
    chips = sum(host.domain.chips_per_host for host in scenario.hosts)
    return FleetResult(
        chips=chips,
        hosts=len(scenario.hosts),
        peak_bf16_flops=scenario.peak_flops,
        hbm_bytes=scenario.hbm_bytes,
        faults=meter.drawn_faults + meter.scripted_faults,
        availability=_tidy(availability),
        utilization=_tidy(sum(meter.chip_seconds(end).values()) / (chips * end) if end else 0),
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
    waits: dict[str, list[float]] = {
        name: [] for name in (*(queue.name for queue in scenario.queues), *counts)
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


def _trace_result(
    account: TraceSummary, jobs: Sequence[SimulatedJob], scheduler: Scheduler, end: float
) -> TraceResult:
    """A job that succeeded has nothing unfinished, so the sum holds only if the ledgers saw all its work."""
    completed, unfinished = [], []
    for simulated in (each for each in jobs if each.traced):
        job = scheduler.jobs.get(simulated.spec.name)
        kept = job.ledger.kept_work(end) if job else 0
        completed.append(simulated.chips * kept)
        if not job or job.stage is not Stage.SUCCEEDED:
            unfinished.append(simulated.chips * (simulated.work - kept))
    return TraceResult(
        rows=account.jobs + sum(account.skipped.values()),
        jobs=account.jobs,
        rounded=account.rounded,
        skipped=dict(account.skipped),
        columns=dict(account.columns),
        chip_hours=TraceChipHours(
            read=_tidy(account.read / HOUR),
            skipped=_tidy(account.left_out / HOUR),
            rounding=_tidy(account.rounding / HOUR),
            completed=_tidy(math.fsum(completed) / HOUR),
            unfinished=_tidy(math.fsum(unfinished) / HOUR),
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
