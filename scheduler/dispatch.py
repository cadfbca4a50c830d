"""Which function handles each event and each timer."""

from collections.abc import Callable

from sliceway.scheduler import events as ev
from sliceway.scheduler.actions import Expire, Recheck
from sliceway.scheduler.admission import promises, revisions
from sliceway.scheduler.capacity import orders
from sliceway.scheduler.errors import JobError
from sliceway.scheduler.lifecycle import (
    allocation,
    attempts,
    ending_hosts,
    folders,
    handlers,
    memory_room,
    pending,
    progress,
    replicas,
    resume,
)
from sliceway.scheduler.model.reasons import WarningReason
from sliceway.scheduler.model.slices import SlicePhase
from sliceway.scheduler.model.training.checkpoints import Listing
from sliceway.scheduler.model.training.job import LONGEST_WARNING, Job
from sliceway.scheduler.model.training.stages import WITH_WORKERS, Stage
from sliceway.scheduler.recovery import failure_policy, faults, quarantine, suspicion
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer


def handle(state: State, event: ev.Event) -> None:
    """Events about a job that the core does not know are ignored."""
    if isinstance(event, ev.AttemptEvent):
        if job := state.jobs.get(event.job):
            state.changed[job.id] = None
            _attempt_event(state, job, event)
    elif isinstance(event, ev.JobEvent):
        if job := state.jobs.get(event.job):
            state.changed[job.id] = None
            _job_event(state, job, event)
    elif isinstance(event, ev.ReplicaEvent):
        _replica_event(state, event)
    else:
        _cluster_event(state, event)


def _replica_event(state: State, event: ev.ReplicaEvent) -> None:
    replica = state.serving.replicas.get(event.replica)
    match event:
        case ev.ReplicaChanged():
            replicas.changed(state, event)
        case ev.ReplicaTerminating() if replica:
            replicas.terminating(state, replica)
        case ev.ReplicaGone() if replica:
            replicas.gone(state, replica)
        case ev.EvictionRefused() if replica:
            replicas.eviction_refused(state, replica, event.reason[:LONGEST_WARNING])


def _cluster_event(state: State, event: ev.FleetEvent | ev.Submitted) -> None:
    match event:
        case ev.HostChanged():
            faults.host_changed(state, event.host)
        case ev.Submitted():
            handlers.submit(state, event)
        case ev.HostRemoved():
            faults.host_removed(state, event.name)
        case ev.QueueChanged():
            handlers.define_queue(state, event.queue.name, event.queue)
        case ev.PastUseRestored():
            state.quotas.restore_past_use(event.queue, event.past_use.items())
        case ev.QueueRemoved():
            handlers.define_queue(state, event.name, None)
        case ev.ResourceQuotasChanged():
            handlers.define_resource_quotas(state, event)
        case ev.Stalled():
            faults.stalled(state, event.seconds)
        case ev.FolderInUse():
            folders.note_stranger(state, event)


def fire_due_timers(state: State) -> None:
    while due := state.timers.pop_due(state.now):
        timer, owner = due
        if timer in _OTHER_TIMERS:
            _OTHER_TIMERS[timer](state, owner)
        else:
            state.changed[owner] = None
            for_job(_JOB_TIMERS[timer], state, state.jobs[owner])


def for_job(step: Callable[[State, Job], None], state: State, job: Job) -> None:
    """Run a step for one job, so that a bug in it names the job."""
    try:
        step(state, job)
    except Exception as error:
        raise JobError(job.id) from error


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
            handlers.edit(state, job, memory_room.spec_in_force(job, event.spec))
        case _ if job.finished:
            pass
        case ev.SliceLost():
            if (slice_ := job.owned.get(event.slice)) and slice_.phase is not SlicePhase.RELEASED:
                faults.slice_lost(state, job, slice_, event)
        case ev.Compiled():
            revisions.compiled(state, job, event)
        case ev.Revising():
            revisions.begin_check(state, job)
        case ev.Revised():
            revisions.accept(state, job, event)
        case ev.RevisionRefused():
            revisions.refuse(state, job, event.reason)
        case ev.OldAgentSeen():
            revisions.note_old_agent(state, job, event.slice)
        case ev.CompileRestarted():
            pending.compile_restarted(state, job, event.slices)
        case ev.StartDelayed():
            job.pods.start_delay = event.reason[:LONGEST_WARNING]
        case ev.Warned():
            # The agents of pods that it has given up may not clear the core's own warning.
            if not (job.memory.has_no_room and event.reason == WarningReason.MEMORY_CHECKPOINTS_OFF):
                job.warn(event.reason, event.message)
        case ev.ReplicasDiffer():
            faults.replicas_differ(state, job, event)
        case ev.AdmissionGated():
            handlers.hold(state, job, event.reason)
        case ev.WriteRefused():
            handlers.write_refused(state, job, event)
        case ev.Rejected():
            handlers.reject(state, job, event.reason)
        case ev.ProviderAnswered():
            orders.answered(state, job, event)
        case ev.AgentDisconnected():
            faults.agent_disconnected(state, job, event.host)
        case ev.AgentReconnected():
            faults.agent_reconnected(state, job, event.host)


def _attempt_event(state: State, job: Job, event: ev.AttemptEvent) -> None:
    if event.attempt != job.attempts.number:
        return
    match event:
        case ev.CheckpointsListed():
            if job.stage is Stage.LAUNCHING and job.checkpoints.listing is Listing.ASKED:
                resume.listed_before_start(state, job, event)
            elif job.stage in WITH_WORKERS:
                resume.listed_while_running(job, event)
        case ev.RestoreFailed() if job.attempts.recent and not job.finished:
            failure_policy.restore_failed(state, job, event.reason)
        case _ if job.stage not in WITH_WORKERS or job.attempts.stopped:
            pass
        case ev.Saved():
            progress.saved(state, job, event)
        case ev.Progressed():
            progress.progressed(state, job, event)
        case ev.SavedInMemory():
            progress.saved_in_memory(state, job, event)
        case ev.Straggling():
            progress.straggling(job, event)
        case ev.Completed():
            attempts.complete(state, job)
        case ev.Crashed():
            failure_policy.crashed(state, job, event)
        case ev.Stopped() if job.stage is Stage.STOPPING:
            if job.failures.pending and job.failures.pending.until <= state.now:
                failure_policy.confirm(state, job)
            attempts.stopped(state, job)


def _back_off_ended(state: State, job: Job) -> None:
    job.pods.back_off = False
    _try_again(state, job)


def _resume_scale_up(state: State, job: Job) -> None:
    job.scale_up_paused = False
    allocation.request_scale_up(state, job)


def _try_again(state: State, job: Job) -> None:
    state.to_launch[job] = None
    state.to_start[job] = None


_JOB_TIMERS: dict[Timer, Callable[[State, Job], None]] = {
    Timer.COMPILE: revisions.compile_timed_out,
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
    Timer.SPARES: _resume_scale_up,
    Timer.AFTER: attempts.reconcile_stage,
    Timer.EDIT: _try_again,
    Timer.OUTLAST: ending_hosts.restrict,
    Timer.RECHECK: lambda state, job: state.actions.append(Recheck(job.id)),
    Timer.TTL: lambda state, job: state.actions.append(Expire(job.id)),
}
_OTHER_TIMERS: dict[Timer, Callable[[State, str], None]] = {
    Timer.SUSPICION: suspicion.clear,
    Timer.HOST_END: lambda state, name: faults.host_changed(state, state.host_records.ending[name]),
    Timer.QUARANTINE: quarantine.expire,
    Timer.REPLICA: replicas.overdue,
    Timer.REPRIEVE: replicas.end_reprieve,
    Timer.HEADROOM: replicas.release_headroom,
    Timer.CAPACITY: orders.wake,
}
