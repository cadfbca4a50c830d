"""Drives the core in virtual time. It models what things cost, and decides nothing."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from sliceway.api.durations import format_duration
from sliceway.api.errors import SlicewayError
from sliceway.scheduler import actions, events, invariants
from sliceway.scheduler.core import Scheduler
from sliceway.scheduler.model.slices import SlicePhase
from sliceway.scheduler.model.spec import Settings
from sliceway.simulations.engine.baselines import PROFILES
from sliceway.simulations.engine.event_queue import EventQueue
from sliceway.simulations.engine.nodes import NodeModel
from sliceway.simulations.engine.stop_condition import StopCondition
from sliceway.simulations.engine.workload_model import WorkloadModel
from sliceway.simulations.results.accounting import Meter, result_of
from sliceway.simulations.results.history import Evicted, History, Incident, Placed
from sliceway.simulations.results.schema import Result
from sliceway.simulations.scenario.faults import Fault, RandomFaults
from sliceway.simulations.scenario.load import ResolvedScenario
from sliceway.simulations.scenario.schema import ScriptedEvent
from sliceway.simulations.scenario.workload import SimulatedJob

_INSTANTS_BETWEEN_REPORTS = 200
_ROUNDS_TO_SETTLE = 10_000


def simulate(
    scenario: ResolvedScenario,
    policy: str = "sliceway",
    *,
    check: bool = False,
    history: History | None = None,
    progress: Callable[[float], None] = lambda _: None,
) -> Result:
    """Run the scenario to its end. `history`, if given, is filled in; `progress` gets the share done."""
    return _Simulation(scenario, policy, check, history).run(progress)


class _Simulation:
    def __init__(self, scenario: ResolvedScenario, policy: str, check: bool, history: History | None) -> None:
        self._scenario, self._policy, self._check, self._history = scenario, policy, check, history
        self._profile = PROFILES[policy]
        self._scheduler = Scheduler(self._profile.configure(_settings(scenario)), self._profile.policy)
        self._clock = EventQueue()
        self._nodes = NodeModel(
            scenario.hosts, scenario.costs.detect, self._clock, self._tell, self._host_died
        )
        self._meter = Meter()
        self._stop_condition = StopCondition(scenario, self._scheduler, self._meter)
        self._workloads: dict[str, WorkloadModel] = {}  # of the jobs that have not finished
        self._orders: deque[actions.Action] = deque()
        self._notes: list[str] = []
        # True while gangs have only trained and saved since the last check, which walks the whole fleet.
        self._is_routine = False

    def run(self, progress: Callable[[float], None]) -> Result:
        self._set_up()
        clock, instants = self._clock, 0
        while True:
            self._settle()
            if self._stop_condition.has_come(self._workloads, clock.now):
                break
            times = (clock.next_time(), self._scheduler.next_deadline(), self._scenario.duration)
            following = min([time for time in times if time is not None], default=math.inf)
            if following == math.inf:
                break
            clock.now = following
            instants += 1
            if instants % _INSTANTS_BETWEEN_REPORTS == 0:
                progress(self._stop_condition.share_done(self._workloads, clock.now))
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
            self._tell(events.HostChanged(host))
        for queue in scenario.queues:
            self._tell(events.QueueChanged(queue))
        self._clock.at(0, self._submit_due, deque(sorted(scenario.jobs, key=lambda job: job.submit_at)))
        for event in scenario.events:
            self._clock.last_at(event.at, self._act_out, event)
        if scenario.faults:
            self._await_fault(scenario.faults.draw([host.name for host in scenario.hosts], scenario.seed))

    def _settle(self) -> None:
        """Everything that happens at this instant."""
        scheduler, clock, now = self._scheduler, self._clock, self._clock.now
        for _ in range(_ROUNDS_TO_SETTLE + 10 * len(self._scenario.jobs)):
            clock.run_due()
            self._carry_out(scheduler.advance(now))
            if clock.has_due():
                continue
            decided = scheduler.decide(now)
            self._carry_out(decided)
            if not decided and scheduler.next_deadline() != now:
                break
        else:
            raise SlicewayError(f"the schedule does not settle at {format_duration(now)}; this is a bug")
        for name in scheduler.take_changed():
            job = scheduler.jobs[name]
            if job.finished and name in self._workloads:
                del self._workloads[name]
                self._stop_condition.note_progress()
            if self._history:
                self._history.note_phase(job, now)
        if self._history:
            self._history.note_held(self._meter.held, now)
        if self._check and not self._is_routine:
            self._check_invariants()

    def _check_invariants(self) -> None:
        now, self._is_routine = self._clock.now, True
        try:
            invariants.check(self._scheduler, now)
        except invariants.InvariantError as error:
            raise SlicewayError(f"an invariant broke at {now:.3f} s; this is a bug: {error}") from error

    def _tell(self, event: events.Event) -> None:
        if type(event) is events.Saved:
            self._stop_condition.note_progress()
        elif type(event) is not events.Working:
            self._is_routine = False
        if ordered := self._scheduler.handle(event, self._clock.now):
            self._carry_out(ordered)

    def _carry_out(self, ordered: Sequence[actions.Action]) -> None:
        """In the core's order: those that an answer brings wait behind the one that is being answered."""
        orders, is_busy = self._orders, bool(self._orders)
        orders.extend(ordered)
        while orders and not is_busy:
            self._is_routine = False
            self._perform(orders[0])
            orders.popleft()

    def _perform(self, action: actions.Action) -> None:
        costs, clock = self._scenario.costs, self._clock
        match action:
            case actions.Launch():
                self._meter.hold(self._scheduler.jobs[action.job], len(action.slices), clock.now)
                clock.after(costs.pod_start, self._pods_started, action)
                if self._history:
                    hosts = tuple(slice_.hosts for slice_ in action.slices)
                    self._history.decisions.append(Placed(clock.now, action.job, hosts))
            case actions.Start():
                self._start(action)
            case actions.Release():
                self._meter.hold(self._scheduler.jobs[action.job], -len(action.slices), clock.now)
                for slice_ in action.slices:
                    self._tell(events.SliceGone(action.job, slice_.id))
            case actions.Stop():
                self._workloads[action.job].stop()
                self._tell(events.Stopped(action.job, action.attempt))
            case actions.ListCheckpoints():
                self._tell(
                    events.CheckpointsListed(
                        action.job, action.attempt, self._workloads[action.job].committed_steps()
                    )
                )
            case actions.Save():
                self._workloads[action.job].save()
            case actions.Compile():
                clock.after(costs.compile, self._tell, events.Compiled(action.job, action.slices))
            case actions.Evict() if self._history:
                self._history.decisions.append(Evicted(clock.now, action.job, action.preemptor))

    def _submit_due(self, jobs: deque[SimulatedJob]) -> None:
        while jobs and jobs[0].submit_at <= self._clock.now:
            simulated = jobs.popleft()
            name = simulated.spec.name
            self._workloads[name] = WorkloadModel(
                simulated, self._scenario.costs, self._profile, self._clock, self._tell, self._save_interval
            )
            self._stop_condition.note_progress()
            self._tell(events.Submitted(name, self._profile.adapt(simulated.spec)))
        if jobs:
            self._clock.at(jobs[0].submit_at, self._submit_due, jobs)

    def _save_interval(self, job: str) -> float | None:
        return self._scheduler.save_interval(job, self._clock.now)

    def _pods_started(self, launch: actions.Launch) -> None:
        for slice_ in launch.slices:
            self._tell(events.SliceReady(launch.job, slice_.id))

    def _start(self, order: actions.Start) -> None:
        workload = self._workloads[order.job]
        workload.start(order)
        if any(order.job in self._jobs_with_workers_on(host) for host in self._nodes.undetected):
            workload.stall()

    def _jobs_with_workers_on(self, host: str) -> list[str]:
        jobs, slices = self._scheduler.jobs, self._scheduler.state.fleet.slices_on(host)
        return [
            each.job for each in slices if each.pods is SlicePhase.READY and each not in jobs[each.job].spares
        ]

    def _host_died(self, host: str) -> None:
        hit = self._jobs_with_workers_on(host)
        self._stop_condition.note_fault(hit_a_gang=bool(hit))
        for job in hit:
            self._workloads[job].stall()

    def _await_fault(self, faults: Iterator[Fault]) -> None:
        if fault := next(faults, None):
            self._clock.last_at(fault.at, self._meet_fault, fault, faults)

    def _meet_fault(self, fault: Fault, later: Iterator[Fault]) -> None:
        self._meter.drawn_faults += 1
        self._note_incident("fault", fault.host)
        self._nodes.fail(fault.host, fault.repair)
        self._await_fault(later)

    def _act_out(self, event: ScriptedEvent) -> None:
        target = event.target
        job, workload = self._scheduler.jobs.get(target.job), self._workloads.get(target.job)
        needs_workers = event.crash or event.hang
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
            self._tell(events.Crashed(job.id, job.attempt, host, rank, event.crash.exit_code))
        else:
            workload.hang()

    def _note_incident(self, kind: str, host: str) -> None:
        if self._history:
            self._history.incidents.append(Incident(self._clock.now, kind, host))


def _settings(scenario: ResolvedScenario) -> Settings:
    """What an operator who knew this fleet would configure."""
    rate = Settings().faults_per_thousand_host_days
    if isinstance(scenario.faults, RandomFaults):
        rate = scenario.faults.per_thousand_host_days
    # A crash waits for news of a dead host, so it need wait no longer than that news takes.
    settle = min(Settings().settle, scenario.costs.detect)
    return Settings(faults_per_thousand_host_days=rate, save_seconds=scenario.costs.checkpoint, settle=settle)
