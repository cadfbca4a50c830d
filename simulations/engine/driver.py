"""Drives the core in virtual time. It models what things cost, and decides nothing."""

import gc
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from sliceway.api.durations import format_duration
from sliceway.api.errors import SlicewayError
from sliceway.scheduler import FINAL, InvariantError, ResumeSource, Scheduler, Settings, actions, events
from sliceway.scheduler.coordination import FirstCrash, StopBarrier
from sliceway.simulations.engine.autoscaler import AutoscalerModel
from sliceway.simulations.engine.baselines import PROFILES
from sliceway.simulations.engine.event_queue import EventQueue
from sliceway.simulations.engine.nodes import NodeModel
from sliceway.simulations.engine.services import ServiceModel
from sliceway.simulations.engine.stop_condition import StopCondition
from sliceway.simulations.engine.workload_model import WorkloadModel
from sliceway.simulations.results.accounting import Meter, result_of, summary_of
from sliceway.simulations.results.history import Evicted, History, Incident, Placed, Started
from sliceway.simulations.results.schema import Result
from sliceway.simulations.scenario.faults import Fault, RandomFaults
from sliceway.simulations.scenario.load import ResolvedScenario
from sliceway.simulations.scenario.schema import ScriptedEvent
from sliceway.simulations.scenario.workload import SimulatedJob
from sliceway.topology.host import Health, Host

_INSTANTS_BETWEEN_REPORTS = 200
_ROUNDS_TO_SETTLE = 10_000
_OBJECTS_PER_JOB = 100  # at most, of those that the garbage collector counts
_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000  # besides those


def simulate(
    scenario: ResolvedScenario,
    policy: str = "sliceway",
    *,
    check: bool = False,
    history: History | None = None,
    progress: Callable[[float], None] = lambda _: None,
) -> Result:
    """Runs the scenario to its end. `history`, if given, is filled in; `progress` gets the share done."""
    with rare_collections(scenario):
        return _Simulation(scenario, policy, check, history).run(progress)


@contextmanager
def rare_collections(scenario: ResolvedScenario) -> Iterator[None]:
    """A run keeps every job and makes almost no cyclic garbage, so collecting would only cost time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS + _OBJECTS_PER_JOB * len(scenario.jobs), 100, 100)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


class _Simulation:
    """One run. It passes the models' events to the core, and the core's actions to the models."""

    def __init__(self, scenario: ResolvedScenario, policy: str, check: bool, history: History | None) -> None:
        self._scenario = scenario
        self._policy = policy
        self._check = check
        self._history = history
        self._profile = PROFILES[policy]
        self._scheduler = Scheduler(
            self._profile.configure(_settings(scenario)),
            replace(
                self._profile.policy_with(scenario.defragment, scenario.fair_share_half_life),
                capacity=tuple(each.source for each in scenario.rentals),
            ),
        )
        self._clock = EventQueue()
        rentable = (host.name for each in scenario.rentals for hosts in each.domains for host in hosts)
        self._nodes = NodeModel(
            scenario.hosts, scenario.costs.detect, self._clock, self._host_changed, self._host_died, rentable
        )
        self._meter = Meter()
        self._autoscaler = None
        if rentals := scenario.rentals:
            self._autoscaler = AutoscalerModel(
                rentals, self._scheduler, self._clock, self._meter, self._set_present
            )
        self._services = ServiceModel(
            scenario.services,
            scenario.costs.pod_start,
            self._clock,
            self._meter,
            self._tell,
            lambda host: host in self._nodes.undetected,
        )
        if history:
            history.services = self._meter.services
        self._stop_condition = StopCondition(scenario, self._scheduler, self._meter)
        self._workloads: dict[str, WorkloadModel] = {}  # of the jobs that have not finished
        self._stops: dict[actions.Stop, StopBarrier[tuple[int, str]]] = {}  # those not confirmed yet
        self._crashes: dict[str, FirstCrash] = {}  # of this instant, by job
        self._actions: deque[actions.Action] = deque()
        self._notes: list[str] = []
        self._rounds = range(_ROUNDS_TO_SETTLE + 10 * len(scenario.jobs))  # of one instant, at most
        # Checking the invariants walks the whole fleet, so it is skipped while gangs only train and save.
        self._needs_check = True

    def run(self, progress: Callable[[float], None]) -> Result:
        self._set_up()
        clock = self._clock
        duration = self._scenario.duration
        instants = 0
        while True:
            following = self._run_instant()
            if self._stop_condition.is_met(self._workloads, clock.now):
                break
            if (time := clock.next_time()) is not None and time < following:
                following = time
            if duration is not None and duration < following:
                following = duration
            if following == math.inf:
                break
            clock.now = following
            instants += 1
            if instants % _INSTANTS_BETWEEN_REPORTS == 0:
                progress(self._stop_condition.share_done(self._workloads, clock.now))
        for workload in self._workloads.values():
            workload.end_of_run()
        if self._check:
            self._check_invariants()
        notes = [*self._scenario.notes, *self._notes, *self._stop_condition.notes]
        availability = self._nodes.availability()
        return result_of(
            self._scenario, self._policy, self._scheduler, self._meter, availability, notes, clock.now
        )

    def _set_up(self) -> None:
        scenario = self._scenario
        for host in scenario.hosts:
            if host.name not in self._nodes.absent:
                self._tell(events.HostChanged(host))
        for queue in scenario.queues:
            self._tell(events.QueueChanged(queue))
        self._clock.at(0, self._submit_due, deque(sorted(scenario.jobs, key=lambda job: job.submit_at)))
        for event in scenario.events:
            self._clock.last_at(event.at, self._inject_scripted, event)
        if scenario.faults:
            self._schedule_fault(scenario.faults.draw([host.name for host in scenario.hosts], scenario.seed))

    def _run_instant(self) -> float:
        """Runs timers and decisions until nothing more is due now. Returns the core's next deadline."""
        scheduler = self._scheduler
        clock = self._clock
        now = clock.now
        for _ in self._rounds:
            clock.run_due()
            if fired := scheduler.advance(now):
                self._carry_out(fired)
            if self._stops:
                self._review_stops()
            if clock.has_due():
                continue
            if decided := scheduler.decide(now):
                self._carry_out(decided)
            elif self._autoscaler and self._autoscaler.scan():
                continue
            elif (deadline := scheduler.next_deadline()) != now:
                break
        else:
            raise SlicewayError(f"the schedule does not settle at {format_duration(now)}; this is a bug")
        for name in scheduler.take_changed():
            if scheduler.stage(name) in FINAL and name in self._workloads:
                del self._workloads[name]
                self._stop_condition.note_progress()
            if self._history:
                self._history.note_phase(summary_of(scheduler, name, now), now)
        if self._history:
            self._history.note_held(self._meter.held, now)
        if self._check and self._needs_check:
            self._check_invariants()
        return math.inf if deadline is None else deadline

    def _check_invariants(self) -> None:
        now = self._clock.now
        self._needs_check = False
        try:
            self._scheduler.check_invariants(now)
        except InvariantError as error:
            raise SlicewayError(f"an invariant broke at {now:.3f} s; this is a bug: {error}") from error

    # Events and actions.

    def _tell(self, event: events.Event) -> None:
        if type(event) is events.Saved:
            self._stop_condition.note_progress()
        elif type(event) is not events.Progressed:
            self._needs_check = True
        if ordered := self._scheduler.handle(event, self._clock.now):
            self._carry_out(ordered)

    def _carry_out(self, ordered: Sequence[actions.Action]) -> None:
        """Performs actions in the core's order. Those that follow from an answer wait for their turn."""
        pending = self._actions
        is_nested = bool(pending)
        pending.extend(ordered)
        while pending and not is_nested:
            self._needs_check = True
            self._perform(pending[0])
            pending.popleft()

    def _perform(self, action: actions.Action) -> None:
        clock = self._clock
        match action:
            case actions.Launch():
                self._launch(action)
            case actions.Start():
                self._start(action)
            case actions.Release():
                self._release(action)
            case actions.Stop():
                self._stop(action)
            case actions.GiveUpStop():
                self._give_up_stop(action)
            case actions.ListCheckpoints():
                workload = self._workloads[action.job]
                self._tell(workload.list_checkpoints(action.attempt, self._nodes.failed_since))
            case actions.Save():
                self._workloads[action.job].save()
            case actions.Compile():
                compiled = events.Compiled(action.job, action.slices)
                clock.after(self._scenario.costs.compile, self._tell, compiled)
            case actions.ProvisionNodes():
                self._provision(action.job)
            case actions.Bind():
                self._services.bind(action)
            case actions.EvictReplica():
                self._services.evict(action)
            case actions.Move():
                self._meter.moves[action.job] += 1
            case actions.Evict() if self._history:
                self._history.decisions.append(Evicted(clock.now, action.job, action.preemptor))

    def _submit_due(self, jobs: deque[SimulatedJob]) -> None:
        while jobs and jobs[0].submit_at <= self._clock.now:
            workload = WorkloadModel(
                jobs.popleft(), self._scenario.costs, self._profile, self._clock, self._scheduler, self._tell
            )
            self._workloads[workload.spec.name] = workload
            self._stop_condition.note_progress()
            self._tell(events.Submitted(workload.spec.name, workload.spec))
        if jobs:
            self._clock.at(jobs[0].submit_at, self._submit_due, jobs)

    def _provision(self, name: str) -> None:
        job = summary_of(self._scheduler, name, self._clock.now)
        if job.started_at is not None and name not in self._meter.started:
            self._meter.note_start(job)  # it holds a slice that came early
        assert self._autoscaler is not None
        self._autoscaler.follow(name, job.spec.shape, job.spec.within)

    def _set_present(self, hosts: Sequence[Host], present: bool) -> None:
        for host in hosts:
            if present:
                self._nodes.rent(host.name)
            else:
                self._nodes.give_back(host.name)
                self._tell(events.HostRemoved(host.name))

    def _launch(self, order: actions.Launch) -> None:
        now = self._clock.now
        spec = self._workloads[order.job].spec
        if order.job not in self._meter.started:
            self._meter.note_start(summary_of(self._scheduler, order.job, now))
        self._meter.hold(spec, len(order.slices), now)
        seconds = 0 if self._workloads[order.job].has_started_before else self._scenario.costs.pod_start
        self._clock.after(seconds, self._pods_started, order)
        if self._history:
            hosts = tuple(each.hosts for each in order.slices)
            self._history.decisions.append(Placed(now, order.job, hosts))

    def _pods_started(self, order: actions.Launch) -> None:
        if workload := self._workloads.get(order.job):
            workload.pods_ready(order.slices)
        for each in order.slices:
            self._tell(events.SliceReady(order.job, each.id))

    def _release(self, order: actions.Release) -> None:
        workload = self._workloads[order.job]
        workload.release(order.slices)
        self._meter.hold(workload.spec, -len(order.slices), self._clock.now)
        for each in order.slices:
            self._tell(events.SliceGone(order.job, each.id))

    def _start(self, order: actions.Start) -> None:
        workload = self._workloads[order.job]
        source = None if order.resume_step is None else ResumeSource.STORAGE
        if order.memory_step is not None:
            source = ResumeSource.MEMORY
            self._stop_condition.note_progress()
        if workload.attempt:
            self._meter.note_resume(order.job, source)
        if self._history:
            self._history.attempts.append(Started(self._clock.now, order.job, len(order.slices), source))
        workload.start(order)
        if any(order.job in self._scheduler.gangs_on(host) for host in self._nodes.undetected):
            workload.stall()

    def _stop(self, order: actions.Stop) -> None:
        """Workers stop at once, but an agent on a host that has died unnoticed cannot say so."""
        workload = self._workloads[order.job]
        workload.stop()
        barrier = StopBarrier[tuple[int, str]](partial(self._scheduler.is_written_off, order.job))
        dead = {host for host in self._nodes.undetected if order.job in self._scheduler.gangs_on(host)}
        for each in workload.slices if dead else ():
            for host in sorted(dead.intersection(each.hosts)):
                barrier.unreachable((each.id, host), each.id, host)
        if barrier.confirmed:
            self._tell(events.Stopped(order.job, order.attempt))
        else:
            self._stops[order] = barrier

    def _review_stops(self) -> None:
        for order, barrier in list(self._stops.items()):
            barrier.review()
            if barrier.confirmed:
                del self._stops[order]
                self._tell(events.Stopped(order.job, order.attempt))

    def _give_up_stop(self, order: actions.GiveUpStop) -> None:
        for stop in [stop for stop in self._stops if stop.job == order.job]:
            for slice_id, host in self._stops.pop(stop).awaited:
                reason = f"the worker on {host} did not stop"
                self._tell(events.SliceLost(order.job, slice_id, reason, rejected_by=host))
        self._tell(events.Stopped(order.job, order.attempt))

    # Faults.

    def _host_died(self, host: str) -> None:
        jobs = self._scheduler.gangs_on(host)
        self._services.host_died(host)
        self._stop_condition.note_fault(hit_a_gang=bool(jobs))
        for job in jobs:
            self._workloads[job].stall()

    def _host_changed(self, event: events.HostChanged) -> None:
        if event.host.health is Health.FAILED:
            # While its agent is connected, the core lets a failed host finish a save.
            for job in self._scheduler.gangs_on(event.host.name):
                self._tell(events.AgentDisconnected(job, event.host.name))
        self._tell(event)
        if event.host.health is Health.FAILED:
            self._services.host_failed(event.host.name)

    def _schedule_fault(self, faults: Iterator[Fault]) -> None:
        if fault := next(faults, None):
            self._clock.last_at(fault.at, self._inject_fault, fault, faults)

    def _inject_fault(self, fault: Fault, later: Iterator[Fault]) -> None:
        if fault.host not in self._nodes.absent:
            self._meter.drawn_faults += 1
            self._note_incident("fault", fault.host)
            self._nodes.fail(fault.host, fault.repair)
        self._schedule_fault(later)

    def _inject_scripted(self, event: ScriptedEvent) -> None:
        target = event.target
        job = self._scheduler.job(target.job, self._clock.now)
        workload = self._workloads.get(target.job)
        needs_workers = event.hang or (event.crash and target.job not in self._crashes)
        if (
            not job
            or not workload
            or target.slice >= len(job.slices)
            or (needs_workers and not workload.is_running)
        ):
            self._notes.append(
                f"The {event.kind} at {format_duration(event.at)} did not happen: "
                f"{target.job} was not running on a slice {target.slice} then."
            )
            return
        host = job.slices[target.slice].hosts[target.host]
        repair = self._scenario.repair if event.repair is None else event.repair
        self._note_incident("fault" if event.fail else event.kind, host)
        if event.fail:
            self._meter.scripted_faults += 1
            self._nodes.fail(host, repair)
        elif event.notice:
            self._nodes.give_notice(host, event.warning, repair)
        elif event.crash:
            workload.stall()
            rank = target.slice * job.spec.shape.hosts + target.host
            self._crash(events.Crashed(job.id, job.attempt, host, rank, event.crash.exit_code))
        else:
            workload.hang()

    def _crash(self, crash: events.Crashed) -> None:
        """Modelled workers report at once, so the window for comparing crashes closes at this instant."""
        now = self._clock.now
        if crash.job not in self._crashes:
            self._crashes[crash.job] = FirstCrash()
            self._clock.last_at(now, self._report_first_crash, crash.job)
        self._crashes[crash.job].add(crash, failed_at=now, now=now)

    def _report_first_crash(self, job: str) -> None:
        if crash := self._crashes.pop(job).close():
            self._tell(crash)

    def _note_incident(self, kind: str, host: str) -> None:
        if self._history:
            self._history.incidents.append(Incident(self._clock.now, kind, host))


def _settings(scenario: ResolvedScenario) -> Settings:
    """The settings that an operator who knew this fleet would choose."""
    rate = Settings().faults_per_thousand_host_days
    if isinstance(scenario.faults, RandomFaults):
        rate = scenario.faults.per_thousand_host_days
    # After a crash the core waits for news of a dead host, which never takes longer than `detect`.
    settle = min(Settings().settle, scenario.costs.detect)
    costs = scenario.costs
    return Settings(
        faults_per_thousand_host_days=rate,
        save_seconds=costs.checkpoint,
        memory_save_seconds=costs.memory_stall,
        settle=settle,
    )
