"""Starting and stopping a gang's workers, and what becomes of the job when none run."""

from sliceway.api.durations import format_duration
from sliceway.scheduler.actions import GiveUpStop, ListCheckpoints, Save, Start, Stop
from sliceway.scheduler.events import CheckpointsListed
from sliceway.scheduler.lifecycle import allocation, checkpoints, waiting
from sliceway.scheduler.model.job import FAULTS, KEPT_ATTEMPTS, Attempt, Cause, FailureReason, Job, ScanState
from sliceway.scheduler.model.ledger import Activity
from sliceway.scheduler.model.reasons import Reason
from sliceway.scheduler.model.slices import Slice, SlicePhase, views_of
from sliceway.scheduler.model.stages import WITH_WORKERS, Stage, Transition
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer


def start_if_ready(state: State, job: Job) -> None:
    """The barrier: every slice is ready, any back-off is over, and the resume step is chosen."""
    if job.stage is not Stage.LAUNCHING or job.lost or state.timers.get(Timer.BACKOFF, job.id) is not None:
        return
    if any(slice_.pods is not SlicePhase.READY for slice_ in job.slices):
        return
    if job.silent and any(host in job.silent for slice_ in job.slices for host in slice_.hosts):
        return
    if job.spec.checkpoints and job.scan is not ScanState.DONE:
        if job.scan is ScanState.NEEDED:
            job.scan = ScanState.ASKED
            state.actions.append(ListCheckpoints(job.id, job.attempt))
            state.changed[job.id] = None
        return
    _grow(job)
    state.move(job, Transition.START)
    job.attempt = job.next_attempt
    size = len(job.slices)
    job.attempts = [
        *job.attempts[1 - KEPT_ATTEMPTS :],
        Attempt(job.attempt, size, state.now, job.resume_step),
    ]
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
    attempt = job.current
    precompiled = is_precompiled(job, attempt.slices)
    state.actions.append(
        Start(job.id, job.attempt, views_of(job.slices), attempt.resume_step, job.resume_path, precompiled)
    )


def is_precompiled(job: Job, size: int) -> bool:
    return job.compiled_down_to is not None and size >= job.compiled_down_to


def preparing(job: Job) -> Activity:
    return Activity.STARTING if job.current.resume_step is None else Activity.RESTORING


def scanned(state: State, job: Job, event: CheckpointsListed) -> None:
    steps = event.steps
    job.scan = ScanState.DONE
    job.checkpoints_known = steps is not None
    job.resume_step = job.checkpoint_step = checkpoints.choose_resume_step(job, steps or ())
    job.resume_path = dict(zip(steps or (), event.paths, strict=False)).get(
        job.resume_step or 0, job.resume_path
    )
    job.unrestorable = tuple(step for step in job.unrestorable if step in (steps or ()))
    state.to_start[job] = None


def _ready_to_grow_onto(job: Job) -> list[Slice]:
    return [slice_ for slice_ in job.spares if slice_.pods is SlicePhase.READY][: job.missing_slices]


def _grow(job: Job) -> None:
    for slice_ in _ready_to_grow_onto(job):
        job.spares.remove(slice_)
        job.slices.append(slice_)


def grow_if_free_of_loss(state: State, job: Job, just_saved: bool) -> None:
    """Restart a shrunken gang on more slices, at a moment when that loses no work."""
    if job.stage is not Stage.RUNNING or not job.missing_slices or not job.spec.checkpoints:
        return
    coming = job.spares[: job.missing_slices]
    if (just_saved or job.can_save) and coming and all(slice_.pods is SlicePhase.READY for slice_ in coming):
        stop_as_planned(state, job, Cause.GROWTH, f"growing to {len(job.slices) + len(coming)} slices")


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
    job.current.ended_at = state.now
    if job.checkpoints_known:
        job.current.lost_seconds += job.ledger.lose_unsaved(state.now)
    else:
        job.ledger.keep(state.now)
    proceed(state, job)


def complete(state: State, job: Job) -> None:
    job.current.cause, job.current.message, job.current.ended_at = Cause.COMPLETED, "", state.now
    job.ledger.keep(state.now)
    waiting.finish(state, job, Transition.COMPLETE)


def lose(state: State, job: Job, slice_: Slice) -> None:
    """Leave a slice of the gang to the recovery ladder."""
    job.lost[slice_] = None
    job.scan = ScanState.NEEDED
    state.to_repair[job] = None


def run_out_of_time(state: State, job: Job) -> None:
    message = f"it reached its timeLimit of {format_duration(job.spec.time_limit or 0)}"
    job.ending = job.ending or FailureReason(Reason.TIME_LIMIT_EXCEEDED, message)
    stop_as_planned(state, job, Cause.TIME_LIMIT, message)
    proceed(state, job)


def proceed(state: State, job: Job) -> None:
    """Make the move that the job's spec and fortunes call for, unless its workers may still run."""
    if job.finished or (job.stage in WITH_WORKERS and not job.stopped):
        return
    if job.spec.cancel:
        waiting.finish(state, job, Transition.CANCEL)
    elif job.ending:
        waiting.finish(state, job, Transition.FAIL, job.ending)
    elif job.charge and job.charge.ending:
        return  # a fatal crash waits out the settling window, in case a host was to blame
    elif job.spec.suspend:
        if job.stage is not Stage.SUSPENDED:
            job.evicted_by, job.recovering = None, False
            waiting.suspend(state, job)
    elif job.stage is Stage.SUSPENDED:
        state.move(job, Transition.RESUME)
        waiting.wait(state, job)
    elif job.stage in (Stage.QUEUED, Stage.COMPILING):
        waiting.wait(state, job)
    elif job.evicted_by or not job.has_gang or job.hold:
        allocation.release_all(state, job)
        job.evicted_by = None
        state.move(job, Transition.REQUEUE)
        waiting.wait(state, job)
    elif job.stage is Stage.STOPPING:
        _restart(state, job)


def _restart(state: State, job: Job) -> None:
    state.move(job, Transition.RESTART)
    job.recovering = True
    job.ledger.switch(Activity.STARTING, state.now)
    spent = (
        []
        if job.spec.restarts_in_place
        else [each for each in job.slices if each.pods is not SlicePhase.NONE]
    )
    for slice_ in [*job.lost, *job.doomed, *spent]:
        lose(state, job, slice_)
    job.doomed.clear()
    await_launch(state, job, back_off=job.current.cause in (Cause.CRASH, Cause.HANG))
    allocation.ask_for_more(state, job)


def await_launch(state: State, job: Job, back_off: bool) -> None:
    """The first crash is restarted at once; each further one without a new checkpoint waits longer."""
    settings, delay = state.settings, 0.0
    if back_off and job.crashes_in_a_row > 1:
        delay = min(settings.max_backoff, settings.backoff * 2 ** min(job.crashes_in_a_row - 2, 30))
        state.after(delay, Timer.BACKOFF, job)
    state.after(delay + job.spec.start_timeout, Timer.LAUNCH, job)
    state.to_launch[job] = state.to_start[job] = None
