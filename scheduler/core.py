"""The scheduler's front door: events and the time go in, actions come out."""

from collections.abc import Callable, Iterable

from sliceway.scheduler import events as ev
from sliceway.scheduler import invariants
from sliceway.scheduler.actions import Action, Expire
from sliceway.scheduler.admission import cycle, promises, queue_moves
from sliceway.scheduler.errors import JobError
from sliceway.scheduler.explain import Explanation, explain
from sliceway.scheduler.lifecycle import (
    allocation,
    attempts,
    folders,
    handlers,
    intervals,
    pending,
    progress,
    resume,
)
from sliceway.scheduler.model.slices import SlicePhase
from sliceway.scheduler.model.spec import JobSpec, QueueSpec, Settings
from sliceway.scheduler.model.training.job import LONGEST_WARNING, Job, ScanState
from sliceway.scheduler.model.training.stages import WITH_WORKERS, Stage
from sliceway.scheduler.persistence import record, restore
from sliceway.scheduler.persistence.schema import Record
from sliceway.scheduler.policy import Policy
from sliceway.scheduler.queues.pending import order
from sliceway.scheduler.recovery import failure_policy, faults, quarantine, strategies, suspicion
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer
from sliceway.scheduler.views import (
    FleetView,
    JobSummary,
    JobView,
    QueueView,
    fleet_view,
    job_summary,
    job_view,
    queue_views,
)
from sliceway.topology.host import Health


class Scheduler:
    """At each instant a driver calls `handle` for every event, then `advance`, then `decide`."""

    def __init__(self, settings: Settings | None = None, policy: Policy | None = None) -> None:
        self.state = State(settings or Settings(), policy or Policy())
        self.jobs = self.state.jobs
        self._explained: dict[str, tuple[object, ...]] = {}  # by family

    def handle(self, event: ev.Event, now: float) -> list[Action]:
        """Take note of one event. No chips are given out here."""
        state = self._at(now)
        match event:
            case ev.HostChanged():
                faults.host_changed(state, event.host)
            case ev.Submitted():
                handlers.submit(state, event)
            case ev.HostRemoved():
                faults.host_removed(state, event.name)
            case ev.QueueChanged():
                handlers.define_queue(state, event.queue.name, event.queue)
            case ev.QueueRemoved():
                handlers.define_queue(state, event.name, None)
            case ev.ResourceQuotasChanged():
                handlers.define_resource_quotas(state, event)
            case ev.Stalled():
                faults.stalled(state, event.seconds)
            case ev.FolderInUse():
                folders.note_stranger(state, event)
            case _ if job := state.jobs.get(event.job):
                state.changed[job.id] = None
                if isinstance(event, ev.AttemptEvent):
                    _attempt_event(state, job, event)
                else:
                    _job_event(state, job, event)
        return self._actions()

    def advance(self, now: float) -> list[Action]:
        """Fire the timers that are due."""
        state = self._at(now)
        while due := state.timers.pop_due(state.now):
            timer, owner = due
            if timer in _HOST_TIMERS:
                _HOST_TIMERS[timer](state, owner)
            else:
                state.changed[owner] = None
                _run(_JOB_TIMERS[timer], state, state.jobs[owner])
        return self._actions()

    def decide(self, now: float) -> list[Action]:
        """Mend broken gangs, admit waiting jobs, launch pods on chips that are free, and start workers."""
        state = self._at(now)
        if state.suspects:
            suspicion.clear_unfounded(state)
        if state.to_move:
            queue_moves.try_all(state)
        while state.to_repair or state.to_admit:
            for job in sorted(_drain(state.to_repair), key=order):
                _run(strategies.repair, state, job)
            families = sorted(state.to_admit)
            state.to_admit = {}
            for family in families:
                cycle.admit(state, family)
            if state.to_move:
                queue_moves.try_all(state)
        if state.folders.waiting:
            folders.wake_waiting(state)
        for job in _drain(state.to_launch):
            _run(allocation.launch, state, job)
        for job in _drain(state.to_start):
            _run(attempts.start_if_ready, state, job)
        return self._actions()

    def take_over(self, records: Iterable[tuple[str, JobSpec, Record]], now: float) -> list[Action]:
        """Go on from the records that another scheduler left, each with its job's id and spec."""
        restore.take_over(self._at(now), records)
        return self._actions()

    def next_deadline(self) -> float | None:
        return self.state.timers.next()

    def job(self, job: str, now: float) -> JobView | None:
        """None once the core has forgotten the job."""
        return job_view(self._at(now), self.jobs[job]) if job in self.jobs else None

    def summary(self, job: str, now: float) -> JobSummary | None:
        return job_summary(self.jobs[job], now) if job in self.jobs else None

    def stage(self, job: str) -> Stage | None:
        return self.jobs[job].stage if job in self.jobs else None

    def list_jobs(self, now: float) -> list[JobView]:
        """Every job, also deleted ones whose pods have not gone yet."""
        state = self._at(now)
        return [job_view(state, job) for job in state.jobs.values()]

    def knows(self, job: str) -> bool:
        return job in self.jobs

    def job_count(self) -> int:
        return len(self.jobs)

    def queues(self) -> dict[str, QueueView]:
        """The queues that are defined, by name. This takes a pass over all jobs."""
        return queue_views(self.state)

    def queue_spec(self, name: str) -> QueueSpec | None:
        return self.state.quotas.queues.get(name)

    def fleet(self) -> FleetView:
        """This takes a pass over all hosts."""
        return fleet_view(self.state)

    def gangs_on(self, host: str) -> list[str]:
        """The jobs that have a ready pod of their gang on this host. Spares do not count."""
        slices = (each for each in self.state.fleet.slices_on(host) if each.phase is SlicePhase.READY)
        return [each.job for each in slices if each not in self.jobs[each.job].spares]

    def take_reexplained(self) -> list[str]:
        """The queued jobs whose explanation may have changed since the last call, through others' doing."""
        state = self.state
        versions = {
            family: (
                state.fleet.family(family).version,
                state.resource_quotas_version,
                *state.reservations.get(family, ()),
            )
            for family in state.pending.families()
        }
        moved = {family for family, version in versions.items() if self._explained.get(family) != version}
        self._explained = versions
        if not moved:
            return []
        return [job.id for job in state.jobs.values() if job.stage is Stage.QUEUED and job.family in moved]

    def check_invariants(self, now: float) -> None:
        """Raise InvariantError if the state is inconsistent. Call it only after `decide`; it is slow."""
        invariants.check_state(self.state, now)

    def record(self, job: str, epoch: int) -> str:
        """What the leader of this epoch stores in the job's `status.placement`."""
        return record.encode(self.jobs[job], epoch)

    def is_written_off(self, job: str, slice_id: int, host: str) -> bool:
        """Whether a stop may count as confirmed without an answer from this host."""
        known, fleet = self.jobs.get(job), self.state.fleet
        slice_ = known.owned.get(slice_id) if known else None
        if known is None or slice_ is None or slice_.phase is not SlicePhase.READY or slice_ in known.lost:
            return True
        return host not in fleet.hosts or fleet.hosts[host].health is Health.FAILED or host in fleet.set_aside

    def explain(self, job: str, now: float) -> Explanation:
        return explain(self._at(now), self.jobs[job])

    def save_interval(self, job: str, now: float) -> float | None:
        """The computing time between the job's saves, or None if its program decides."""
        return intervals.interval(self.jobs[job], self.state.settings, now)

    def memory_interval(self, job: str, now: float) -> float | None:
        """The computing time between in-memory checkpoints, or None if it has none or counts steps."""
        return intervals.memory_interval(self.jobs[job], self.state.settings, now)

    def take_changed(self) -> list[str]:
        """The jobs that may have changed since the last call, forgotten ones included."""
        changed, self.state.changed = list(self.state.changed), {}
        return changed

    def _at(self, now: float) -> State:
        # A wall clock can step back; the core's time never does.
        if now > self.state.now:
            self.state.now = now
        return self.state

    def _actions(self) -> list[Action]:
        actions, self.state.actions = self.state.actions, []
        return actions


def _run(step: Callable[[State, Job], None], state: State, job: Job) -> None:
    try:
        step(state, job)
    except Exception as error:
        raise JobError(job.id) from error


def _drain(jobs: dict[Job, None]) -> list[Job]:
    taken = list(jobs)
    jobs.clear()
    return taken


def _job_event(state: State, job: Job, event: ev.JobEvent) -> None:
    match event:
        case ev.SliceReady():
            slice_ = job.owned.get(event.slice)
            if slice_ and slice_.phase is SlicePhase.LAUNCHED:
                slice_.phase = SlicePhase.READY
                state.to_start[job] = None
                attempts.maybe_scale_up(state, job)
        case ev.SliceGone():
            if (slice_ := job.owned.get(event.slice)) and slice_.phase is SlicePhase.RELEASED:
                allocation.gone(state, job, slice_)
                handlers.forget_if_gone(state, job)
        case ev.Deleted():
            handlers.delete(state, job)
        case ev.Edited():
            handlers.edit(state, job, event.spec)
        case _ if job.finished:
            pass
        case ev.SliceLost():
            if (slice_ := job.owned.get(event.slice)) and slice_.phase is not SlicePhase.RELEASED:
                faults.slice_lost(state, job, slice_, event)
        case ev.Compiled():
            if event.slices == job.compiling:
                pending.compiled(state, job, event.error)
        case ev.CompileRestarted():
            pending.compile_restarted(state, job, event.slices)
        case ev.StartDelayed():
            job.start_delay = event.reason[:LONGEST_WARNING]
        case ev.Warned():
            job.warn(event.reason, event.message)
        case ev.ReplicasDiffer():
            faults.replicas_differ(state, job, event)
        case ev.AdmissionGated():
            handlers.hold(state, job, event.reason)
        case ev.Rejected():
            handlers.reject(state, job, event.reason)
        case ev.AgentDisconnected():
            faults.silent(state, job, event.host)
        case ev.AgentReconnected():
            faults.heard(state, job, event.host)


def _attempt_event(state: State, job: Job, event: ev.AttemptEvent) -> None:
    if event.attempt != job.attempt:
        return
    match event:
        case ev.CheckpointsListed():
            if job.stage is Stage.LAUNCHING and job.scan is ScanState.ASKED:
                resume.listed_before_start(state, job, event)
            elif job.stage in WITH_WORKERS:
                resume.listed_while_running(job, event)
        case ev.RestoreFailed() if job.attempts and not job.finished:
            failure_policy.restore_failed(state, job, event.reason)
        case _ if job.stage not in WITH_WORKERS or job.stopped:
            pass
        case ev.SavedInMemory():
            progress.saved_in_memory(state, job, event)
        case ev.Straggling():
            progress.straggling(job, event)
        case ev.Saved():
            progress.saved(state, job, event)
        case ev.Progressed():
            progress.progressed(state, job, event)
        case ev.Completed():
            attempts.complete(state, job)
        case ev.Crashed():
            failure_policy.crashed(state, job, event)
        case ev.Stopped() if job.stage is Stage.STOPPING:
            if job.charge and job.charge.until <= state.now:
                failure_policy.confirm(state, job)
            attempts.stopped(state, job)


def _back_off_ended(state: State, job: Job) -> None:
    job.pods_back_off = False
    _try_again(state, job)


def _try_again(state: State, job: Job) -> None:
    state.to_launch[job] = None
    state.to_start[job] = None


_JOB_TIMERS: dict[Timer, Callable[[State, Job], None]] = {
    Timer.COMPILE: pending.compile_timed_out,
    Timer.LAUNCH: failure_policy.launch_timed_out,
    Timer.BACKOFF: _back_off_ended,
    Timer.PROGRESS: failure_policy.hung,
    Timer.SILENCE: faults.judge_silence,
    Timer.SAVE: attempts.stop,
    Timer.STOP: attempts.give_up_stop,
    Timer.SETTLE: failure_policy.window_closed,
    Timer.RELEASE: allocation.abandon_overdue,
    Timer.TIME_LIMIT: attempts.run_out_of_time,
    Timer.LIST_AGAIN: _try_again,
    Timer.FOLDER: _try_again,
    Timer.PROMISE: promises.fall_due,
    Timer.SPARES: allocation.request_scale_up,
    Timer.TTL: lambda state, job: state.actions.append(Expire(job.id)),
}
_HOST_TIMERS: dict[Timer, Callable[[State, str], None]] = {
    Timer.SUSPICION: suspicion.clear,
    Timer.QUARANTINE: quarantine.expire,
}
