"""Starting and stopping a gang's workers, and what becomes of the job when none run."""

from sliceway import backoff
from sliceway.api.durations import format_duration
from sliceway.scheduler.actions import GiveUpStop, Save, Start, Stop
from sliceway.scheduler.lifecycle import allocation, folders, memory, pending, resume
from sliceway.scheduler.model.reasons import Reason
from sliceway.scheduler.model.slices import Slice, SlicePhase, views_of
from sliceway.scheduler.model.training.checkpoints import ResumeSource
from sliceway.scheduler.model.training.job import (
    FAULTS,
    KEPT_ATTEMPTS,
    OWN_FAULTS,
    Attempt,
    Cause,
    FailureReason,
    Job,
    ScanState,
)
from sliceway.scheduler.model.training.ledger import Activity
from sliceway.scheduler.model.training.stages import WITH_WORKERS, Stage, Transition
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer


def start_if_ready(state: State, job: Job) -> None:
    """The barrier: every slice is ready, any back-off is over, and the resume step is chosen."""
    if job.stage is not Stage.LAUNCHING or job.lost or state.timers.get(Timer.BACKOFF, job.id) is not None:
        return
    if any(slice_.phase is not SlicePhase.READY for slice_ in job.slices):
        return
    if job.silent and any(host in job.silent for slice_ in job.slices for host in slice_.hosts):
        return
    if job.spec.restarts_in_place and folders.must_wait(state, job):
        return
    if not resume.is_chosen(state, job):
        return
    resume.commit(state, job)
    folders.note_workers(state, job)
    _grow(job)
    state.move(job, Transition.START)
    job.attempt = job.next_attempt
    size = len(job.slices)
    attempt = Attempt(job.attempt, size, state.now, job.resume.step, resume_source=job.resume.source)
    attempt.reused_pods = any(slice_.serial < job.first_unused_slice for slice_ in job.slices)
    job.attempts = [*job.attempts[1 - KEPT_ATTEMPTS :], attempt]
    job.first_unused_slice = job.next_slice
    job.start_delay = ""
    job.spares_lost = 0 if state.timers.get(Timer.SPARES, job.id) is None else job.spares_lost
    job.recovering = job.stopped = job.can_save = job.first_in_line = False
    job.scan = ScanState.NEEDED
    # Until a first step shows otherwise, a program whose progress cannot be seen is taken to be working.
    job.ledger.switch(preparing(job) if job.shows_progress else Activity.PRODUCTIVE, state.now)
    job.ledger.speed = size / job.spec.slices
    state.timers.clear(job.id, Timer.LAUNCH)
    if job.shows_progress:
        state.after(job.spec.start_timeout, Timer.PROGRESS, job)
    order_start(state, job)


def order_start(state: State, job: Job) -> None:
    point = job.resume
    precompiled = is_precompiled(job, job.current.slices)
    slices = views_of(job.slices)
    state.actions.append(
        Start(job.id, job.attempt, slices, point.storage_step, point.storage_path, precompiled, point.memory)
    )


def is_precompiled(job: Job, size: int) -> bool:
    return job.compiled_down_to is not None and size >= job.compiled_down_to


def preparing(job: Job) -> Activity:
    return Activity.STARTING if job.current.resume_step is None else Activity.RESTORING


def _ready_to_grow_onto(job: Job) -> list[Slice]:
    return [slice_ for slice_ in job.spares if slice_.phase is SlicePhase.READY][: job.missing_slices]


def _grow(job: Job) -> None:
    for slice_ in _ready_to_grow_onto(job):
        job.spares.remove(slice_)
        job.slices.append(slice_)


def maybe_scale_up(state: State, job: Job, just_saved: ResumeSource | None = None) -> None:
    """Restart a shrunken gang on more slices, at a moment when that loses no work.

    That is right after a save. A job with working in-memory checkpoints waits for its next one, and is not
    asked to save to storage. Any other job is asked now, if it takes such requests.
    """
    if job.stage is not Stage.RUNNING or not job.missing_slices:
        return
    coming = job.spares[: job.missing_slices]
    if not coming or any(slice_.phase is not SlicePhase.READY for slice_ in coming):
        return
    message = f"growing to {len(job.slices) + len(coming)} slices"
    if just_saved is ResumeSource.MEMORY:
        stop_for(state, job, Cause.GROWTH, message)
    elif job.spec.checkpoints and (just_saved or (job.can_save and not memory.is_working(job))):
        stop_as_planned(state, job, Cause.GROWTH, message)


def stop_as_planned(state: State, job: Job, cause: Cause, message: str) -> None:
    """Have the gang save first, if it can and has something to save."""
    if job.stage is not Stage.RUNNING:
        return
    _end_attempt(job, cause, message)
    if job.can_save and job.spec.checkpoints and job.ledger.at_risk(state.now) > 0:
        state.move(job, Transition.SAVE)
        state.timers.clear(job.id, Timer.PROGRESS)
        state.after(state.settings.save_timeout, Timer.SAVE, job)
        state.actions.append(Save(job.id, job.attempt))
    else:
        stop(state, job)


def stop_for(state: State, job: Job, cause: Cause, message: str) -> None:
    """Stop without a save. An attempt that was already ending keeps its first cause."""
    if job.stage is Stage.RUNNING:
        _end_attempt(job, cause, message)
    if job.stage in (Stage.RUNNING, Stage.SAVING):
        stop(state, job, hurry=cause in FAULTS)


def stop(state: State, job: Job, hurry: bool = False) -> None:
    state.move(job, Transition.STOP)
    job.ledger.switch(Activity.LOST if hurry else Activity.SAVING, state.now)
    order_stop(state, job, min(job.spec.grace, state.settings.fault_grace) if hurry else job.spec.grace)


def order_stop(state: State, job: Job, grace: float) -> None:
    state.timers.clear(job.id, Timer.PROGRESS, Timer.SAVE)
    state.after(grace + state.settings.stop_timeout, Timer.STOP, job)
    state.actions.append(Stop(job.id, job.attempt, grace, job.current.cause is Cause.HANG))


def give_up_stop(state: State, job: Job) -> None:
    state.after(state.settings.stop_timeout, Timer.STOP, job)
    state.actions.append(GiveUpStop(job.id, job.attempt))


def _end_attempt(job: Job, cause: Cause, message: str) -> None:
    job.current.cause, job.current.message = cause, message
    if cause in FAULTS:
        job.recovering = True
        job.restarts += 1


def stopped(state: State, job: Job) -> None:
    state.timers.clear(job.id, Timer.STOP)
    job.stopped = True
    job.stragglers = ()
    job.current.ended_at = state.now
    if job.checkpoints_known or job.memory.step is not None:
        job.current.lost_seconds += job.ledger.lose_unsaved(state.now)
    else:
        job.ledger.keep(state.now)
    reconcile_stage(state, job)


def complete(state: State, job: Job) -> None:
    job.current.cause, job.current.message, job.current.ended_at = Cause.COMPLETED, "", state.now
    job.ledger.keep(state.now)
    pending.finish(state, job, Transition.COMPLETE)


def lose(state: State, job: Job, slice_: Slice) -> None:
    """Leave a slice of the gang to the recovery ladder."""
    job.lost[slice_] = None
    job.scan = ScanState.NEEDED
    state.to_repair[job] = None


def give_up(state: State, job: Job, slice_: Slice) -> None:
    """Stop using a slice, whether it is a spare or part of the gang."""
    if slice_ in job.spares:
        allocation.release_spare(state, job, slice_)
    elif slice_.booked:
        lose(state, job, slice_)


def run_out_of_time(state: State, job: Job) -> None:
    message = f"it reached its timeLimit of {format_duration(job.spec.time_limit or 0)}"
    job.ending = job.ending or FailureReason(Reason.TIME_LIMIT_EXCEEDED, message)
    stop_as_planned(state, job, Cause.TIME_LIMIT, message)
    reconcile_stage(state, job)


def reconcile_stage(state: State, job: Job) -> None:
    """Make the move that the job's spec and fortunes call for, unless its workers may still run."""
    if job.finished or (job.stage in WITH_WORKERS and not job.stopped):
        return
    if job.spec.cancel:
        pending.finish(state, job, Transition.CANCEL)
    elif job.ending:
        pending.finish(state, job, Transition.FAIL, job.ending)
    elif job.charge and job.charge.ending:
        return  # a fatal crash waits out the settling window, in case a host was to blame
    elif job.spec.suspend:
        if job.stage is not Stage.SUSPENDED:
            job.evicted_by, job.recovering = None, False
            pending.suspend(state, job)
    elif job.stage is Stage.SUSPENDED:
        state.move(job, Transition.RESUME)
        pending.wait(state, job)
    elif job.stage in (Stage.QUEUED, Stage.COMPILING):
        pending.wait(state, job)
    elif job.evicted_by or not job.has_gang or job.hold:
        allocation.release_all(state, job)
        job.evicted_by = None
        state.move(job, Transition.REQUEUE)
        pending.wait(state, job)
    elif job.stage is Stage.STOPPING:
        _restart(state, job)


def _restart(state: State, job: Job) -> None:
    state.move(job, Transition.RESTART)
    job.recovering = True
    job.ledger.switch(Activity.STARTING, state.now)
    needs_new_pods = not job.spec.restarts_in_place or _pods_may_be_spoiled(job)
    spent = [each for each in job.slices if each.phase is not SlicePhase.NONE] if needs_new_pods else []
    for slice_ in [*job.lost, *job.doomed, *spent]:
        lose(state, job, slice_)
    job.doomed.clear()
    await_launch(state, job, back_off=job.current.cause in OWN_FAULTS)
    allocation.request_scale_up(state, job)


def _pods_may_be_spoiled(job: Job) -> bool:
    """Whether restarts in place keep failing before a first step, as when a killed process left a lock.

    Two such failures call for new pods. One is enough if the next would cost the job a checkpoint in
    storage or its last restart, unless new pods would cost it the state in memory.
    """
    failed = [
        each.reused_pods and each.failed_early and not each.progressed and each.cause in OWN_FAULTS
        for each in job.attempts[-2:]
    ]
    if not failed[-1]:
        return False
    source = job.current.resume_source
    if source is ResumeSource.MEMORY:
        return memory.failed_twice_after_resuming(job)
    return (
        failed == [True, True]
        or source is ResumeSource.STORAGE
        or job.counted_restarts >= job.spec.max_restarts
    )


def await_launch(state: State, job: Job, back_off: bool) -> None:
    """The first crash is restarted at once; each further one without a new checkpoint waits longer."""
    settings = state.settings
    delay = 0.0
    if back_off and job.crashes_in_a_row > 1:
        delay = backoff.delay(job.crashes_in_a_row - 1, settings.backoff, settings.max_backoff)
        state.after(delay, Timer.BACKOFF, job)
    state.after(delay + job.spec.start_timeout, Timer.LAUNCH, job)
    state.to_launch[job] = state.to_start[job] = None
