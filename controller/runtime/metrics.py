"""Prometheus metrics. Gauges are read from the core when they are scraped."""

import time
from collections import Counter as Tally
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sliceway.scheduler.core import Scheduler
from sliceway.scheduler.model.job import Job
from sliceway.scheduler.placement.fleet import Fleet
from sliceway.topology.host import Health

_SECONDS = (0.5, 1, 2, 5, 10, 30, 60, 120, 300, 900, 3600, 4 * 3600, 86400)
CHIP_STATES = ("held", "free", "foreign", "unavailable")


class Metrics(Collector):
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.core: Scheduler | None = None  # while leading
        self._requests = Counter(
            "sliceway_api_requests",
            "Requests to the API server; code 0 is no answer.",
            ["verb", "code"],
            registry=registry,
        )
        self._errors = Counter(
            "sliceway_api_errors", "Requests that were throttled, failed or got no answer.", registry=registry
        )
        self.waits = Histogram(
            "sliceway_wait_seconds",
            "From submission to the first chips.",
            ["queue"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.recoveries = Histogram(
            "sliceway_recovery_seconds",
            "From noticing a fault to starting the next attempt.",
            buckets=_SECONDS,
            registry=registry,
        )
        self._counters: dict[tuple[str, int], Counter] = {}
        ProcessCollector(registry=registry)
        registry.register(self)

    def count_request(self, verb: str, status: int) -> None:
        if (verb, status) not in self._counters:
            self._counters[verb, status] = self._requests.labels(verb, str(status))
        self._counters[verb, status].inc()
        if status in (0, 429) or status >= 500:
            self._errors.inc()

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "sliceway_leader", "1 on the leader, which alone has the gauges.", self.core is not None
        )
        if self.core:
            yield _chips(self.core.state.fleet)
            yield GaugeMetricFamily(
                "sliceway_quarantined_hosts", "Hosts in quarantine.", len(self.core.state.quarantined)
            )
            yield from _jobs([job for job in self.core.jobs.values() if not job.deleted], time.time())


def _chips(fleet: Fleet) -> Metric:
    gauge = GaugeMetricFamily("sliceway_chips", "Chips by state.", labels=["family", "state"])
    tally = Tally[tuple[str, str]]()
    for domain in fleet.domains.values():
        family, free = domain.info.family, domain.free()
        for name, host in domain.hosts.items():
            held = max(domain.booked.get(name, 0), domain.occupied.get(name, 0))
            # The pods that a failed host seems to have are only waiting to be deleted.
            foreign = 0 if host.health is Health.FAILED else host.foreign_chips
            counts = [held, max(0, free[name]), foreign]
            counts.append(max(0, host.domain.chips_per_host - sum(counts)))
            for state, count in zip(CHIP_STATES, counts, strict=True):
                tally[family, state] += count
    for labels, count in sorted(tally.items()):
        gauge.add_metric(labels, count)
    return gauge


def _jobs(jobs: list[Job], now: float) -> Iterator[Metric]:
    by_phase = GaugeMetricFamily("sliceway_jobs", "Jobs by queue and phase.", labels=["queue", "phase"])
    for labels, count in sorted(Tally((job.spec.queue, job.phase.value) for job in jobs).items()):
        by_phase.add_metric(labels, count)
    own = ["namespace", "name"]
    goodput = GaugeMetricFamily(
        "sliceway_job_goodput", "Kept work over the time since first chips.", labels=own
    )
    seconds = GaugeMetricFamily(
        "sliceway_job_seconds", "A job's time by activity.", labels=[*own, "activity"]
    )
    restarts = CounterMetricFamily("sliceway_job_restarts", "Faults that the job outlived.", labels=own)
    for job in jobs:
        if job.started_at is not None and not job.finished:
            name = [job.spec.namespace, job.spec.name]
            restarts.add_metric(name, job.restarts)
            if job.shows_goodput:
                goodput.add_metric(name, job.goodput(now) or 0)
            for activity, total in job.ledger.totals(now).items():
                seconds.add_metric([*name, activity.value], total)
    yield from (by_phase, goodput, seconds, restarts)
