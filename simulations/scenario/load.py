"""Reads a scenario and the files that it names, and resolves them into everything that a run needs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sliceway.api.durations import MAX_DURATION, format_duration, parse_duration
from sliceway.api.errors import InputError, quoted
from sliceway.api.job import SchedulingSpec
from sliceway.api.names import DEFAULT_QUEUE, JOB_KIND
from sliceway.api.validation import Location, validate
from sliceway.inputs.document import Document, read_documents
from sliceway.scheduler import (
    JobSpec,
    MemorySpec,
    QueueSpec,
    ReplicaSpec,
    job_spec,
    queue_problems,
    queue_spec,
)
from sliceway.simulations.scenario.bundled import find_scenario
from sliceway.simulations.scenario.faults import RandomFaults, ReplayedFaults
from sliceway.simulations.scenario.rentals import Rentals, rentals_of
from sliceway.simulations.scenario.schema import (
    DEFAULT_REPAIR,
    MAX_HOSTS,
    Costs,
    CostsWithMemory,
    Failures,
    JobManifest,
    ScenarioFile,
    ScriptedEvent,
    ServiceEntry,
    Trace,
    Training,
)
from sliceway.simulations.scenario.services import Schedule, SimulatedService, autoscaled, written_schedule
from sliceway.simulations.scenario.workload import (
    SimulatedJob,
    TraceSummary,
    expected_saves,
    jobs_from_trace,
    servable_shapes,
    with_room_to_finish,
)
from sliceway.simulations.traces.faults import read_fault_trace
from sliceway.simulations.traces.jobs import read_job_trace
from sliceway.simulations.traces.requests import read_requests
from sliceway.topology.catalogue import Catalogue
from sliceway.topology.family import CUBE_CHIPS
from sliceway.topology.host import Host
from sliceway.topology.shape import Carve, Shape
from sliceway.topology.synthetic import synthetic_hosts

MAX_FAULTS = 1_000_000
MAX_SAVES = 10_000_000


@dataclass(frozen=True, slots=True)
class ResolvedScenario:
    """A checked scenario, with its fleet built and its files read."""

    name: str
    seed: int
    duration: float | None
    hosts: Sequence[Host]
    peak_flops: float
    hbm_bytes: int
    queues: Sequence[QueueSpec]
    jobs: Sequence[SimulatedJob]
    trace: TraceSummary | None
    faults: RandomFaults | ReplayedFaults | None
    events: Sequence[ScriptedEvent]
    costs: CostsWithMemory
    notes: Sequence[str]
    services: Sequence[SimulatedService] = ()
    defragment: bool = False
    fair_share_half_life: float | None = None
    rentals: Sequence[Rentals] = ()  # their hosts are among `hosts`

    @property
    def repair(self) -> float:
        return self.faults.repair if self.faults else DEFAULT_REPAIR

    def assumed_costs(self) -> dict[str, float]:
        """The costs that some job can pay, by their keys in the scenario."""
        keys = set(Costs().to_json())
        if any(job.spec.memory for job in self.jobs):
            keys |= {"memorySave", "memoryStall", "memoryRestore", "step"}
        if any(job.spec.standby for job in self.jobs):
            keys.add("standbyStart")
        return {key: float(seconds) for key, seconds in self.costs.to_json().items() if key in keys}


def load_scenario(scenario: str | Path, overrides: Sequence[str] = ()) -> ResolvedScenario:
    """`scenario` is a file or a bundled name. Each override is `path=value`."""
    path = find_scenario(str(scenario))
    documents = read_documents(path)
    if len(documents) != 1 or not isinstance(documents[0].data, dict):
        raise InputError(f"{path}: a scenario is one YAML mapping, with keys such as fleet and jobs")
    document = documents[0]
    if "kind" in document.data:
        raise InputError(f"{path}: is a Kubernetes object; name it in a scenario, as a job's `file`")
    for assignment in overrides:
        _expand(document, path.parent)
        document.override(assignment)
    _expand(document, path.parent)
    return _Resolver(document, path).resolve()


def _expand(document: Document, folder: Path) -> None:
    """Write out `costs: none` and jobs' files, so that an override can reach into them."""
    data = document.data
    if isinstance(data.get("costs"), str):
        if data["costs"].lower() != "none":
            raise document.error(("costs",), "must be none, or a mapping such as {detect: 10s}")
        data["costs"] = dict.fromkeys(CostsWithMemory().to_json(), "0s")
    for index, job in enumerate(data["jobs"] if isinstance(data.get("jobs"), list) else []):
        for holder in (job, job.get("spec")) if isinstance(job, dict) else ():
            if isinstance(holder, dict) and "file" in holder:
                with _errors_at(document, ("jobs", index, "file")):
                    _fill_from_manifest(job, _beside(folder, str(holder.pop("file"))))


def _fill_from_manifest(job: dict[str, Any], path: Path) -> None:
    """Fills in a job from its manifest. A key that the scenario gives replaces the manifest's."""
    found = [
        each
        for each in read_documents(path)
        if isinstance(each.data, dict) and each.data.get("kind") == JOB_KIND
    ]
    if len(found) != 1:
        raise InputError(f"{path}: must hold one {JOB_KIND}, and holds {len(found)}")
    manifest = found[0].validate(JobManifest)
    for key, value in manifest.metadata.to_json().items():
        job.setdefault(key, value)
    if isinstance(own := job.get("spec") or {}, dict):
        job["spec"] = {**found[0].data["spec"], **own}


def _beside(folder: Path, name: str) -> Path:
    return Path.home() / name[2:] if name.startswith("~/") else folder / name


@contextmanager
def _errors_at(document: Document, path: Location) -> Iterator[None]:
    """Reports an InputError at this place in the scenario."""
    try:
        yield
    except InputError as error:
        raise document.error(path, error) from None


class _Resolver:
    """Checks what the schema cannot, and reports each mistake at its line."""

    def __init__(self, document: Document, path: Path) -> None:
        self._document = document
        self._path = path
        self._scenario = document.validate(ScenarioFile)
        self._notes: list[str] = []
        self._rentals: list[Rentals] = []
        with _errors_at(document, ("accelerators",)):
            self._catalogue: Catalogue = self._scenario.catalogue()

    def resolve(self) -> ResolvedScenario:
        scenario = self._scenario
        domains = self._domains()
        queues = self._queues()
        jobs = self._jobs()
        self._check_events(jobs)
        hosts = self._hosts(domains)
        faults = self._faults(scenario.failures, len(hosts)) if scenario.failures else None
        summary = None
        if scenario.trace:
            traced, summary = self._traced_jobs(scenario.trace, domains, jobs)
            jobs += traced
        services = self._services()
        if not jobs and scenario.duration is None:
            raise InputError(f"{self._path}: has nothing to simulate; give it jobs, a trace or a duration")
        chips = [
            (self._catalogue.family(shape.family), shape.chips * entry.most)
            for (shape, _), entry in zip(domains, scenario.fleet, strict=True)
        ]
        self._check_saves(jobs, sum(count for _, count in chips))
        return ResolvedScenario(
            name=self._path.stem,
            seed=scenario.seed,
            duration=scenario.duration,
            hosts=hosts,
            peak_flops=sum(family.peak_bf16_flops * count for family, count in chips),
            hbm_bytes=sum(family.hbm_bytes * count for family, count in chips),
            queues=queues,
            jobs=jobs,
            trace=summary,
            faults=faults,
            events=scenario.events,
            costs=scenario.costs,
            notes=self._notes,
            rentals=self._rentals,
            services=services,
            defragment=scenario.defragment,
            fair_share_half_life=parse_duration(share.half_life) if (share := scenario.fair_share) else None,
        )

    def _domains(self) -> list[tuple[Shape, Carve]]:
        domains = []
        hosts = 0
        for index, entry in enumerate(self._scenario.fleet):
            with _errors_at(self._document, ("fleet", index, "domain")):
                shape = self._catalogue.shape(entry.domain)
            family = self._catalogue.family(shape.family)
            if entry.carve is Carve.CUBES and (not family.max_cubes or shape.chips % CUBE_CHIPS):
                problem = "cubes needs a domain made of 4x4x4 cubes, such as v4-16x16x16"
                raise self._document.error(("fleet", index, "carve"), problem)
            if entry.on_demand and not family.resource:
                raise self._document.error(("fleet", index, "onDemand"), "only accelerators can be rented")
            hosts += entry.most * shape.hosts
            if hosts > MAX_HOSTS:
                problem = f"brings the fleet to {hosts:,} hosts; the limit is {MAX_HOSTS:,}"
                raise self._document.error(("fleet", index, "count"), problem)
            domains.append((shape, entry.carve or family.carve))
        return domains

    def _hosts(self, domains: Sequence[tuple[Shape, Carve]]) -> list[Host]:
        hosts = []
        numbered = Counter[str]()
        for index, ((shape, carve), entry) in enumerate(zip(domains, self._scenario.fleet, strict=True)):
            made = synthetic_hosts(
                shape, entry.most, entry.per_block, carve, self._catalogue, numbered[shape.name]
            )
            if entry.on_demand:
                owned = entry.count * shape.hosts
                self._rentals.append(rentals_of(index, entry.on_demand, shape, carve, made[owned:]))
                made[owned:] = [host for domain in self._rentals[-1].domains for host in domain]
            if entry.ends_at is not None:
                end = self._catalogue.health.end_at(entry.ends_at)
                made = [replace(host, end=end) for host in made]
            hosts += made
            numbered[shape.name] += entry.most
        return hosts

    def _queues(self) -> list[QueueSpec]:
        queues: dict[str, QueueSpec] = {}
        for index, queue in enumerate(self._scenario.queues):
            with _errors_at(self._document, ("queues", index)):
                if queue.name in queues:
                    raise InputError(f"the name {quoted(queue.name)} is used twice")
                queues[queue.name] = queue_spec(queue.name, queue, self._catalogue)
        for name, problem in queue_problems(queues):
            raise self._document.error(("queues", list(queues).index(name), "parent"), problem)
        return list(queues.values())

    def _services(self) -> list[SimulatedService]:
        scenario = self._scenario
        if scenario.services and scenario.duration is None:
            raise self._document.error(
                ("services",), "a service never ends, so the scenario needs a duration"
            )
        queues = {DEFAULT_QUEUE, *(queue.name for queue in scenario.queues)}
        services: dict[str, SimulatedService] = {}
        for index, entry in enumerate(scenario.services):
            at = ("services", index)
            if entry.name in services:
                raise self._document.error((*at, "name"), f"{quoted(entry.name)} is used twice")
            if entry.queue not in queues:
                raise self._document.error(
                    (*at, "queue"), f"{quoted(entry.queue)} is not one of the `queues`"
                )
            with _errors_at(self._document, (*at, "accelerator")):
                shape = self._catalogue.shape(entry.accelerator)
            spec = ReplicaSpec(
                entry.name,
                shape,
                namespace=entry.namespace,
                queue=entry.queue,
                priority=entry.priority,
                service=entry.name,
            )
            with _errors_at(self._document, (*at, "trace" if entry.trace else "replicas")):
                services[entry.name] = SimulatedService(spec, self._schedule(entry))
        return list(services.values())

    def _schedule(self, entry: ServiceEntry) -> Schedule:
        if (trace := entry.trace) is None:
            return written_schedule(entry.replicas or ())
        requests = read_requests(_beside(self._path.parent, trace.file), trace.column, trace.unit)
        if requests.skipped:
            self._notes.append(
                f"{requests.skipped:,} requests to {entry.name} have no time, and are left out."
            )
        return autoscaled(requests.times, trace)

    def _jobs(self) -> list[SimulatedJob]:
        jobs: dict[str, SimulatedJob] = {}
        for index, entry in enumerate(self._scenario.jobs):
            if entry.name in jobs:
                raise self._document.error(("jobs", index, "name"), f"{quoted(entry.name)} is used twice")
            with _errors_at(self._document, ("jobs", index, "spec", "accelerator")):
                self._catalogue.shape(entry.spec.accelerator)
            with _errors_at(self._document, ("jobs", index, "spec")):
                spec = replace(
                    self._spec(entry.name, entry.spec, entry.priority or 0), namespace=entry.namespace
                )
            with _errors_at(self._document, ("jobs", index, "work")):
                work = self._work(entry.work, spec)
            if entry.spec.priority_class_name and entry.priority is None:
                self._notes.append(f"{entry.name} has priority 0: a scenario gives `priority`, not a class.")
            training = entry.work if isinstance(entry.work, Training) else None
            jobs[entry.name] = SimulatedJob(spec, entry.submit_at, work, training, running=entry.running)
        self._check_predecessors(jobs)
        return list(jobs.values())

    def _check_predecessors(self, jobs: dict[str, SimulatedJob]) -> None:
        for index, job in enumerate(jobs.values()):
            for name in job.spec.after:
                if name not in jobs or jobs[name].spec.namespace != job.spec.namespace:
                    problem = f"{quoted(name)} is not one of the `jobs` of namespace {job.spec.namespace}"
                    raise self._document.error(("jobs", index, "spec", "after"), problem)

    def _spec(self, name: str, written: SchedulingSpec, priority: int) -> JobSpec:
        """A modelled program reports its steps and saves when it is told to. Its job is never deleted."""
        spec = job_spec(name, written, self._catalogue, priority=priority)
        interval = spec.checkpoint_interval or ("auto" if spec.checkpoints else None)
        if interval is not None and interval != "auto" and interval < 1:
            raise InputError("checkpoint.interval must be at least 1s")
        if spec.memory:
            self._check_memory(spec.memory)
        return replace(
            spec,
            checkpoint_interval=interval,
            start_timeout=self._start_timeout(spec),
            shows_progress=True,
            ttl=None,
        )

    def _check_memory(self, memory: MemorySpec) -> None:
        costs = self._scenario.costs
        takes_time = costs.memory_save or costs.memory_stall
        if takes_time and not costs.step and (memory.steps or memory.interval == 0):
            raise InputError(
                "checkpoint.memory would copy without end, since costs.step is 0s; give it a length"
            )

    def _start_timeout(self, spec: JobSpec) -> float:
        """Assumed costs must not make every attempt time out, so a shorter startTimeout is raised."""
        costs = self._scenario.costs
        restore = max(costs.restore, costs.memory_restore if spec.memory else 0)
        start_up = costs.worker_start + costs.compile + restore
        if start_up < spec.start_timeout:
            return spec.start_timeout
        note = (
            f"An attempt can take {format_duration(start_up)} to start, which a recovery.startTimeout of "
            f"{format_duration(spec.start_timeout)} would not allow on a cluster. The simulation allows it."
        )
        if note not in self._notes:
            self._notes.append(note)
        return start_up + 1

    def _work(self, work: Training | float | None, spec: JobSpec) -> float:
        if work is None:
            if self._scenario.duration is None and spec.time_limit is None:
                raise InputError("is required, unless the scenario has a duration or the job a timeLimit")
            return float("inf")
        if not isinstance(work, Training):
            return work
        peak = self._catalogue.family(spec.shape.family).peak_bf16_flops * spec.shape.chips * spec.slices
        if not peak:
            raise InputError(f"{spec.shape.family} has no peak FLOP/s, so give the work as a duration")
        seconds = 6 * work.parameters * work.tokens / (peak * work.mfu)
        if seconds > MAX_DURATION and self._scenario.duration is None:
            raise InputError("would take over 100 years on these slices")
        return seconds

    def _traced_jobs(
        self, trace: Trace, domains: Sequence[tuple[Shape, Carve]], others: Sequence[SimulatedJob]
    ) -> tuple[list[SimulatedJob], TraceSummary]:
        with _errors_at(self._document, ("trace", "accelerator")):
            shapes = servable_shapes(trace.accelerator, self._catalogue, domains)
        with _errors_at(self._document, ("trace", "spec")):
            if own := sorted({"accelerator", "slices", "minSlices"} & trace.spec.keys()):
                raise InputError(f"cannot give {own[0]}: each row of the trace gives its job's size")
            if "after" in trace.spec:
                raise InputError("cannot give after: only the scenario's own `jobs` can wait for others")
            written = validate(SchedulingSpec, {**trace.spec, "accelerator": shapes[0].name})
            shared = self._spec("", written, 0)
        read = read_job_trace(_beside(self._path.parent, trace.file), trace.columns.to_json(), trace.unit)
        queues = {queue.name.lower(): queue.name for queue in self._scenario.queues}
        if strays := sum(job.queue is not None and job.queue.lower() not in queues for job in read.jobs):
            self._notes.append(
                f"{strays:,} traced jobs name a queue that the scenario lacks, and use {shared.queue}."
            )
        if read.unfinished:
            self._notes.append(
                f"Traced jobs that were still running, and run for their time so far: {read.unfinished:,}."
            )
        read, raised = with_room_to_finish(read, shared, self._scenario.costs)
        if raised:
            self._notes.append(
                f"Traced jobs whose time limits were raised, so that they can finish: {raised:,}."
            )
        return jobs_from_trace(read, shapes, shared, queues, {job.spec.name for job in others})

    def _faults(self, failures: Failures, hosts: int) -> RandomFaults | ReplayedFaults:
        if failures.trace is not None:
            trace = read_fault_trace(_beside(self._path.parent, failures.trace), failures.unit)
            return ReplayedFaults(trace, failures.repair)
        bad = failures.bad_hosts
        faults = RandomFaults(
            failures.per_thousand_host_days or 0,
            failures.repair,
            failures.burst,
            *((bad.share, bad.factor) if bad else ()),
        )
        expected = faults.per_second(hosts) * (self._scenario.duration or 0)
        if expected > MAX_FAULTS:
            problem = f"would make about {expected:,.0f} faults; the limit is {MAX_FAULTS:,}"
            raise self._document.error(("failures", "perThousandHostDays"), problem)
        return faults

    def _check_saves(self, jobs: Sequence[SimulatedJob], chips: int) -> None:
        scenario = self._scenario
        expected = expected_saves(jobs, chips, scenario.duration or MAX_DURATION, scenario.costs.checkpoint)
        if expected > MAX_SAVES:
            raise InputError(
                f"{self._path}: its jobs would save about {expected:,.0f} times; the limit is {MAX_SAVES:,}. "
                "Give them a longer checkpoint.interval, or the scenario a shorter duration"
            )

    def _check_events(self, jobs: Sequence[SimulatedJob]) -> None:
        specs = {job.spec.name: job.spec for job in jobs}
        for index, event in enumerate(self._scenario.events):
            target = event.target
            path = ("events", index, event.kind)
            spec = specs.get(target.job)
            if spec is None:
                advice = f"name one, such as {quoted(next(iter(specs)))}" if specs else "add it there"
                problem = f"{quoted(target.job)} is not one of the `jobs`; {advice}"
                raise self._document.error((*path, "job"), problem)
            for key, place, count in (
                ("slice", target.slice, spec.slices),
                ("host", target.host, spec.shape.hosts),
            ):
                if place >= count:
                    raise self._document.error((*path, key), f"must be from 0 to {count - 1} for this job")
