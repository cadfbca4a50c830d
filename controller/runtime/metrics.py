"""Prometheus metrics. Gauges are read from the core when they are scraped."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import groupby

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sliceway.api.status import FINAL_PHASES
from sliceway.controller.driver import Driver
from sliceway.kube.client import Json
from sliceway.scheduler import FleetView, JobView, Phase, QueueView, ReplicaStage, ReplicaView

_SECONDS = (0.5, 1, 2, 5, 10, 30, 60, 120, 300, 900, 3600, 4 * 3600, 86400)
_DECISION_SECONDS = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10)
_JOB_LABELS = ["namespace", "name"]


class Metrics(Collector):
    """All of the process's metrics. Counters and histograms outlive a term; the gauges are the leader's."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.driver: Driver | None = None  # while leading
        self._requests = Counter(
            "sliceway_api_requests",
            "Requests to the API server; code 0 is no answer.",
            ["verb", "code"],
            registry=registry,
        )
        self._errors = Counter(
            "sliceway_api_errors", "Requests that were throttled, failed or got no answer.", registry=registry
        )
        self.internal_errors = Counter(
            "sliceway_internal_errors", "Unexpected errors, each of which ended a term.", registry=registry
        )
        self.usage_errors = Counter(
            "sliceway_usage_errors", "Counts of usage that could not be stored.", registry=registry
        )
        self.skipped_objects = Gauge(
            "sliceway_skipped_objects", "Objects skipped for causing internal errors.", registry=registry
        )
        self.waits = Histogram(
            "sliceway_wait_seconds",
            "From submission to the first chips.",
            ["queue"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.replica_waits = Histogram(
            "sliceway_replica_wait_seconds",
            "From the creation of a serving replica's first pod to its binding.",
            ["queue"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.evictions = Counter(
            "sliceway_replica_evictions",
            "Evictions of serving replicas, by result: evicted or refused.",
            ["result"],
            registry=registry,
        )
        self.recoveries = Histogram(
            "sliceway_recovery_seconds",
            "From noticing a fault to starting the next attempt.",
            buckets=_SECONDS,
            registry=registry,
        )
        self.decisions = Histogram(
            "sliceway_decision_seconds",
            "The time that one scheduling decision took.",
            buckets=_DECISION_SECONDS,
            registry=registry,
        )
        self._attempts = Counter(
            "sliceway_attempts",
            "Attempts started, by where they resumed from: Memory, Storage or None.",
            ["resume_source"],
            registry=registry,
        )
        self._lost_steps = Counter(
            "sliceway_lost_steps", "Steps that had to be made again.", registry=registry
        )
        self._lost_seconds = Counter(
            "sliceway_lost_seconds", "Work that had to be done again.", registry=registry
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

    def count_attempts(self, before: Json, status: Json) -> None:
        """Count what a newly stored status says of the job's attempts, beyond what the last one said."""
        started = {attempt["number"] for attempt in before.get("attempts") or ()}
        for attempt in status.get("attempts") or ():
            if attempt["number"] not in started:
                self._attempts.labels(attempt.get("resumeSource", "None")).inc()
        counted = {attempt["number"] for attempt in _settled_attempts(before)}
        for attempt in _settled_attempts(status):
            if attempt["number"] not in counted:
                self._lost_steps.inc(max(0, attempt.get("lostSteps") or 0))
                self._lost_seconds.inc(max(0, attempt.get("lostSeconds") or 0))

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "sliceway_leader", "1 on the leader, which alone has the gauges.", self.driver is not None
        )
        if self.driver:
            core = self.driver.core
            yield from _fleet(core.fleet())
            yield _jobs_by_phase(core.jobs_by_phase())
            started, replicas = core.started_jobs(time.time()), core.list_replicas()
            yield from _replicas(replicas)
            yield from _queues(core.queues(), started, replicas)
            yield _requested_chips(core.requested_chips())
            yield from _each_job(started)
            yield _job_chips(started)


def _settled_attempts(status: Json) -> list[Json]:
    """What an attempt lost is known only once the next has chosen where to resume, or the job has ended."""
    attempts: list[Json] = status.get("attempts") or []
    return attempts if status.get("phase") in FINAL_PHASES else attempts[:-1]


def _fleet(fleet: FleetView) -> Iterator[Metric]:
    chips = GaugeMetricFamily("sliceway_chips", "Chips by state.", labels=["family", "state"])
    for family, counts in sorted(fleet.chips.items()):
        for state, count in sorted(counts._asdict().items()):
            chips.add_metric([family, state], count)
    yield chips
    yield GaugeMetricFamily("sliceway_quarantined_hosts", "Hosts in quarantine.", len(fleet.quarantined))


def _jobs_by_phase(counts: Mapping[tuple[str, Phase], int]) -> Metric:
    gauge = GaugeMetricFamily("sliceway_jobs", "Jobs by queue and phase.", labels=["queue", "phase"])
    for (queue, phase), count in sorted(counts.items()):
        gauge.add_metric([queue, phase.value], count)
    return gauge


def _queues(
    queues: Mapping[str, QueueView], jobs: list[JobView], replicas: list[ReplicaView]
) -> Iterator[Metric]:
    labels = ["queue", "family"]
    used = GaugeMetricFamily("sliceway_queue_used_chips", "Chips charged to a queue.", labels=labels)
    borrowed = GaugeMetricFamily("sliceway_queue_borrowed_chips", "Those beyond its quota.", labels=labels)
    quota = GaugeMetricFamily("sliceway_queue_quota_chips", "A queue's guarantee.", labels=labels)
    limit = GaugeMetricFamily("sliceway_queue_limit_chips", "The most that a queue may use.", labels=labels)
    for name, queue in sorted(queues.items()):
        spec = queue.spec
        for family in sorted({*queue.used, *spec.quota, *spec.limit}):
            used.add_metric([name, family], queue.used.get(family, 0))
            borrowed.add_metric([name, family], queue.borrowed.get(family, 0))
            quota.add_metric([name, family], spec.quota.get(family, 0))
            if family in spec.limit:
                limit.add_metric([name, family], spec.limit[family])

    # A queue with no object, as `default` often is, has no terms, but chips are charged to it all the same.
    undefined = defaultdict[tuple[str, str], int](int)
    for job in jobs:
        if job.queue not in queues:
            undefined[job.queue, job.family] += _chips_of_job(job)
    for replica in replicas:
        if replica.spec.queue not in queues:
            undefined[replica.spec.queue, replica.spec.shape.family] += _chips_of_replica(replica)
    for key, chips in sorted(undefined.items()):
        if chips:
            used.add_metric(key, chips)
    yield from (used, borrowed, quota, limit)


def _requested_chips(requested: Mapping[tuple[str, str], int]) -> Metric:
    gauge = GaugeMetricFamily(
        "sliceway_queue_requested_chips", "Chips that autoscalers are asked for.", labels=["queue", "family"]
    )
    for key, chips in sorted(requested.items()):
        gauge.add_metric(key, chips)
    return gauge


def _chips_of_job(job: JobView) -> int:
    return (len(job.slices) + len(job.spares)) * job.spec.shape.chips


def _chips_of_replica(replica: ReplicaView) -> int:
    is_charged = replica.slice is not None and replica.stage is not ReplicaStage.TERMINATING
    return replica.spec.shape.chips if is_charged else 0


def _job_chips(jobs: list[JobView]) -> Metric:
    """Joined with this on namespace and name, a job's other series gain its queue and its size."""
    gauge = GaugeMetricFamily(
        "sliceway_job_chips",
        "The chips that a job holds, spares included.",
        labels=[*_JOB_LABELS, "queue", "family"],
    )
    for job in jobs:
        gauge.add_metric([job.spec.namespace, job.spec.name, job.queue, job.family], _chips_of_job(job))
    return gauge


def _replicas(replicas: list[ReplicaView]) -> Iterator[Metric]:
    labels = ["namespace", "service", "queue", "stage"]
    counts = GaugeMetricFamily("sliceway_replicas", "Serving replicas by stage.", labels=labels)
    keys = sorted((r.spec.namespace, r.spec.service, r.spec.queue, r.stage.value) for r in replicas)
    for key, same in groupby(keys):
        counts.add_metric(key, len(list(same)))
    yield counts

    labels = ["namespace", "service", "queue", "family"]
    gauge = GaugeMetricFamily("sliceway_service_chips", "The chips of a service's replicas.", labels=labels)
    totals = defaultdict[tuple[str, ...], int](int)
    for replica in replicas:
        spec = replica.spec
        totals[spec.namespace, spec.service, spec.queue, spec.shape.family] += _chips_of_replica(replica)
    for service, chips in sorted(totals.items()):
        gauge.add_metric(service, chips)
    yield gauge


def _each_job(jobs: list[JobView]) -> Iterator[Metric]:
    goodput = GaugeMetricFamily(
        "sliceway_job_goodput", "Kept work over the time since first chips.", labels=_JOB_LABELS
    )
    seconds = GaugeMetricFamily(
        "sliceway_job_seconds", "A job's time by activity.", labels=[*_JOB_LABELS, "activity"]
    )
    restarts = CounterMetricFamily(
        "sliceway_job_restarts", "Faults that the job outlived.", labels=_JOB_LABELS
    )
    memory_step = GaugeMetricFamily(
        "sliceway_job_memory_step", "The newest step that memory could give.", labels=_JOB_LABELS
    )
    stragglers = GaugeMetricFamily(
        "sliceway_job_straggler_ratio",
        "A slow host's own part of a step, over that of its peers.",
        labels=[*_JOB_LABELS, "host"],
    )
    for job in jobs:
        name = [job.spec.namespace, job.spec.name]
        restarts.add_metric(name, job.restarts)
        if job.goodput is not None:
            goodput.add_metric(name, job.goodput)
        for activity, total in job.seconds.items():
            seconds.add_metric([*name, activity.value], total)
        if job.memory_step is not None:
            memory_step.add_metric(name, job.memory_step)
        # A host may have several slow workers; its slowest is reported.
        slowest = {each.host: each.ratio for each in sorted(job.stragglers, key=lambda each: each.ratio)}
        for host, ratio in slowest.items():
            stragglers.add_metric([*name, host], ratio)
    yield from (goodput, seconds, restarts, memory_step, stragglers)
