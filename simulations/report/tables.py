"""Results as tables and sentences for people, which the terminal and the report both show."""

import heapq
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from sliceway.api.durations import format_duration
from sliceway.simulations.results.schema import FaultTraceResult, JobResult, Result, TraceResult
from sliceway.words import counted

# The keys of a result's unproductive chip-hours, in words.
CAUSES = {
    "lost": "redoing lost work",
    "saving": "saving checkpoints",
    "starting": "starting workers",
    "compiling": "compiling",
    "restoring": "restoring state",
    "queued": "waiting for chips again",
    "shrunk": "running on fewer slices",
}


@dataclass(frozen=True, slots=True)
class Table:
    """Cells that are already formatted as text."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1  # the columns after these hold figures
    caption: str = ""
    policies: Sequence[str] = ()  # those that it shows, where its cells do not say


def percent(share: float | None, places: int = 1) -> str:
    return "-" if share is None else f"{share:.{places}%}"


def span(seconds: float | None) -> str:
    return "-" if seconds is None else format_duration(seconds)


def amount(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"


def scaled(number: float, unit: str) -> str:
    for size, prefix in ((1e18, "E"), (1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{number / size:#.3g}".rstrip(".") + f" {prefix}{unit}"
    return f"{number:.3g} {unit}"


def largest_jobs(result: Result, count: int) -> list[JobResult]:
    """Those that asked for the most chip time, in the scenario's order."""
    largest = heapq.nlargest(count, result.jobs, key=lambda job: job.chips * sum(job.seconds.values()))
    names = {job.name for job in largest}
    return [job for job in result.jobs if job.name in names]


def heading(result: Result) -> str:
    fleet = result.fleet
    peak = f" ({scaled(fleet.peak_bf16_flops, 'FLOP/s')} peak bf16)" if fleet.peak_bf16_flops else ""
    services = f" and {counted(len(result.services), 'service')}" if result.services else ""
    return (
        f"{counted(len(result.jobs), 'job')}{services} on {counted(fleet.chips, 'chip')} in "
        f"{counted(fleet.hosts, 'host')}{peak}, seed {result.seed}"
    )


def assumptions(costs: Mapping[str, float]) -> str:
    return "Assumed costs: " + ", ".join(f"{name} {span(seconds)}" for name, seconds in costs.items()) + "."


def outcome_table(results: Sequence[Result]) -> Table:
    figures: dict[str, Callable[[Result], str]] = {
        "simulated time": lambda each: span(each.duration),
        "goodput": lambda each: percent(each.fleet.goodput),
        "utilization": lambda each: percent(each.fleet.utilization),
        "productive chip-hours": lambda each: amount(each.fleet.productive_chip_hours),
        "host faults": lambda each: f"{each.fleet.faults:,}",
        "restarts": lambda each: f"{sum(job.restarts for job in each.jobs):,}",
        "preemptions": lambda each: f"{sum(job.preemptions for job in each.jobs):,}",
    }
    if isinstance(results[0].fleet.rented_chip_hours, float):
        figures["chip-hours rented"] = lambda each: amount(each.fleet.rented_chip_hours or 0)
        figures["of those, used"] = lambda each: amount(each.fleet.used_chip_hours or 0)
    if results[0].services:
        figures["replica-hours served"] = lambda each: percent(each.served_share, places=2)
        figures["idle chip-hours trained"] = lambda each: percent(each.trained_share)
    if any(job.moves for each in results for job in each.jobs):
        figures["moves"] = lambda each: f"{sum(job.moves for job in each.jobs):,}"
    rows = [[name, *map(figure, results)] for name, figure in figures.items()]
    for source, name in (
        ("memory", "resumed from memory"),
        ("storage", "resumed from storage"),
        ("start", "started over"),
    ):
        counts = [sum(getattr(job.resumed_from, source) for job in each.jobs) for each in results]
        if any(counts):
            rows.append([name, *(f"{count:,}" for count in counts)])
    phases = [Counter(job.phase for job in each.jobs) for each in results]
    for phase in sorted(set[str]().union(*phases)):
        rows.append([f"jobs {phase.lower()}", *(f"{jobs[phase]:,}" for jobs in phases)])
    return Table("Outcome", ["", *(each.policy for each in results)], rows)


def unproductive_shares(result: Result) -> dict[str, float]:
    hours = result.fleet.unproductive_chip_hours
    total = result.fleet.productive_chip_hours + sum(hours.values())
    return {cause: value / total if total else 0 for cause, value in hours.items()}


def losses_table(results: Sequence[Result]) -> Table:
    shares = [unproductive_shares(each) for each in results]
    rows = [
        [CAUSES[cause], *(f"{each[cause]:.2%}" for each in shares)]
        for cause in shares[0]
        if any(each[cause] >= 0.00005 for each in shares)
    ]
    if rows:
        rows.append(["in all", *(f"{sum(each.values()):.2%}" for each in shares)])
    caption = (
        "What goodput falls short of 100% by. Work is lost when a job stops before it has saved it. A job "
        "waits for chips again after an eviction, or after a fault that no free slice can mend."
    )
    header = ["", *(each.policy for each in results)]
    return Table("Where the rest of jobs' time went", header, rows, caption=caption)


def queues_table(results: Sequence[Result]) -> Table:
    rows = [
        [
            queue.name,
            each.policy,
            f"{queue.jobs:,}",
            amount(queue.chip_hours),
            span(queue.median_wait),
            span(queue.p95_wait),
        ]
        for each in results
        for queue in each.queues
    ]
    rows.sort(key=lambda row: row[0])
    return Table("Queues", ["queue", "policy", "jobs", "chip-hours", "median wait", "p95 wait"], rows, 2)


def services_table(results: Sequence[Result]) -> Table:
    rows = [
        [
            service.name,
            each.policy,
            *map(
                amount, (service.replica_hours, service.missing_replica_hours, service.starting_replica_hours)
            ),
            f"{service.evictions:,}",
        ]
        for each in results
        for service in each.services
    ]
    rows.sort(key=lambda row: row[0])
    caption = (
        "In replica-hours. Missing ones were asked for and had no chips. Unready ones had chips, but were "
        "starting or on a dead host."
    )
    return Table(
        "Services", ["service", "policy", "with chips", "missing", "unready", "evictions"], rows, 2, caption
    )


def jobs_table(result: Result, most: int) -> Table:
    rows = [
        [
            job.name,
            job.phase,
            f"{job.chips:,}",
            span(job.wait),
            span(job.finished_at),
            f"{job.restarts:,}",
            f"{job.preemptions:,}",
            percent(job.goodput),
        ]
        for job in largest_jobs(result, most)
    ]
    title = "Jobs" if len(rows) == len(result.jobs) else f"The {most} largest of {len(result.jobs):,} jobs"
    header = ["job", "phase", "chips", "wait", "ended", "restarts", "preemptions", "goodput"]
    return Table(title, header, rows, 2, policies=[result.policy])


def remarks(result: Result, most: int) -> list[str]:
    """Throughput, what became of traces, why jobs wait or failed, and the run's own notes."""
    lines = [
        f"{job.name}: {scaled(job.flops_per_second, 'FLOP/s')} and {job.tokens_per_second:,.0f} tokens/s, "
        "averaged over its whole run."
        for job in largest_jobs(result, most)
        if job.flops_per_second is not None and job.tokens_per_second is not None
    ]
    if result.trace:
        lines += _trace_remarks(result.trace)
    if result.fault_trace:
        lines.append(_fault_trace_remark(result.fault_trace))
    stuck = [job for job in result.jobs if job.phase in ("Queued", "Failed") and job.message]
    lines += [f"{job.name} ({job.phase}): {job.message}" for job in stuck[:most]]
    if len(stuck) > most:
        lines.append(f"{len(stuck) - most:,} more jobs wait or failed; --json gives each one's reason.")
    return lines + result.notes


def _trace_remarks(trace: TraceResult) -> list[str]:
    hours = trace.chip_hours
    columns = ", ".join(f"{field} from {heading!r}" for field, heading in trace.columns.items())
    return [
        f"Job trace: {counted(trace.rows, 'row')} gave {counted(trace.jobs, 'job')}; rounded up "
        f"{trace.rounded:,} to slices that the fleet can serve; {_skipped(trace.skipped)}. "
        f"It took {columns}.",
        f"Its chip-hours: {amount(hours.read)} read - {amount(hours.skipped)} skipped + "
        f"{amount(hours.rounding)} from rounding = {amount(hours.completed)} completed + "
        f"{amount(hours.unfinished)} unfinished.",
    ]


def _fault_trace_remark(trace: FaultTraceResult) -> str:
    return (
        f"Fault trace: {counted(trace.faults, 'fault')} on {counted(trace.hosts, 'host')}, timed in units "
        f"of {span(trace.unit_seconds)}; replayed {trace.replayed:,}; {_skipped(trace.skipped)}."
    )


def _skipped(counts: Mapping[str, int]) -> str:
    reasons = ", ".join(f"{count:,} with {reason}" for reason, count in counts.items())
    return f"skipped {reasons}" if reasons else "skipped none"
