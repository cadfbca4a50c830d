"""Starting and stopping a gang's workers, and what becomes of the job when none run."""

from sliceway import backoff
from sliceway.api.durations import format_duration
from sliceway.scheduler.actions import GiveUpStop, Save, Start, Stop
from sliceway.scheduler.lifecycle import allocation, endings, folders, memory, pending, resume, yielding
from sliceway.scheduler.model.reasons import Reason
from sliceway.scheduler.model.slices import Slice, SlicePhase, views_of
from sliceway.scheduler.model.training.attempts import FAULTS, KEPT_ATTEMPTS, OWN_FAULTS, Attempt, Cause
from sliceway.scheduler.model.training.checkpoints import Listing, ResumeSource
from sliceway.scheduler.model.training.failures import FailureReason
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.ledger import Activity
from sliceway.scheduler.model.training.revisions import EditStage
from sliceway.scheduler.model.training.stages import WITH_WORKERS, Stage, Transition
from sliceway.scheduler.placement.select import Site
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer


def admitted(state: State, job: Job, slices: list[Slice]) -> None:
    job.slices = slices
    job.checkpoints.listing = Listing.NEEDED
    state.move(job, Transition.ADMIT)


def start_if_ready(state: State, job: Job) -> None:
    """Start the next attempt if every slice is ready, any back-off is over and the resume step is chosen."""
    if (
        job.stage is not Stage.LAUNCHING
        or job.pods.failed
        or state.timers.get(Timer.BACKOFF, job.id) is not None
    ):
        return
    if job.edit and (job.edit.stage is EditStage.CHECKING or job.edit.is_imminent):
        return
    if job.revision.first_serial and replace_outdated_pods(state, job):
        return
    ready = SlicePhase.READY  # looking this up for each of thousands of slices is slow
    for slice_ in job.slices:
        if slice_.phase is not ready:
            return
    if job.pods.silent and any(host in job.pods.silent for slice_ in job.slices for host in slice_.hosts):
        return
    if job.spec.restarts_in_place and folders.must_wait(state, job):
        return
    if not resume.is_chosen(state, job):
        return
    _start(state, job)


def replace_outdated_pods(state: State, job: Job) -> bool:
    """Make new pods on the same chips, where the old ones cannot run the revision in force.

    Returns whether the gang had any such pods.
    """
    for index, spare in enumerate(job.spares):
        if not job.revision.runs_in(spare):
            site = Site(spare.domain, spare.hosts, spare.chips_per_host)
            [job.spares[index]] = allocation.take(state, job, [site])
            allocation.release(state, job, [spare])
    outdated = [slice_ for slice_ in job.slices if not job.revision.runs_in(slice_)]
    for slice_ in outdated:
        lose(state, job, slice_)
    return bool(outdated)


def _start(state: State, job: Job) -> None:
    resume.commit(state, job)
    folders.note_workers(state, job)
    if job.spares:
        _grow(job)
    state.move(job, Transition.START)
    job.attempts.number = job.attempts.next_number
    size = len(job.slices)
    attempt = Attempt(
        job.attempt, size, state.now, job.checkpoints.resume.step, resume_source=job.checkpoints.resume.source
    )
    attempt.reused_pods = any(slice_.serial < job.attempts.first_unused_slice for slice_ in job.slices)
    job.attempts.recent = [*job.attempts.recent[1 - KEPT_ATTEMPTS :], attempt]
    job.attempts.first_unused_slice = job.next_slice
    job.pods.start_delay = ""
    if not job.scale_up_paused:
        job.pods.spares_lost = 0
    job.attempts.recovering = False
    job.attempts.stopped = False
    job.progress.can_save = False
    job.first_in_line = False
    job.yield_by = None
    job.checkpoints.listing = Listing.NEEDED
    # Until a first step shows otherwise, a program whose progress cannot be seen is taken to be working.
    job.ledger.switch(preparing(job) if job.progress.visible else Activity.PRODUCTIVE, state.now)
    job.ledger.speed = size / job.spec.slices
    job.ledger.chips = size * job.spec.shape.chips
    state.timers.clear(job.id, Timer.LAUNCH)
    if job.progress.visible:
        state.after(job.spec.start_timeout, Timer.PROGRESS, job)
    order_start(state, job)


def order_start(state: State, job: Job) -> None:
    point = job.checkpoints.resume
    precompiled = is_precompiled(job, job.current.slices)
    slices = views_of(job.slices)
    state.actions.append(
        Start(job.id, job.attempt, slices, point.storage_step, point.storage_path, precompiled, point.memory)
    )


def is_precompiled(job: Job, size: int) -> bool:
    return job.compilation.down_to is not None and size >= job.compilation.down_to


def preparing(job: Job) -> Activity:
    """What the time before the current attempt's first step counts as."""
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
    if not job.spares or job.stage is not Stage.RUNNING:
        return
    coming = job.spares[: job.missing_slices]
    if not coming or any(slice_.phase is not SlicePhase.READY for slice_ in coming):
        return
    message = f"growing to {len(job.slices) + len(coming)} slices"
    # Ranks go on reporting saves to memory when one of them has stopped taking any.
    has_memory = memory.is_working(job)
    if just_saved is ResumeSource.MEMORY and has_memory:
        stop_for(state, job, Cause.GROWTH, message)
    elif job.spec.checkpoints and (
        just_saved is ResumeSource.STORAGE or (job.progress.can_save and not has_memory)
    ):
        stop_as_planned(state, job, Cause.GROWTH, message)


def stop_as_planned(state: State, job: Job, cause: Cause, message: str) -> None:
    """Have the gang save first, if it can and has something to save."""
    if job.stage is not Stage.RUNNING:
        return
    _end_attempt(job, cause, message)
    # The time of an attempt's first step is booked as start-up, so the ledger does not show that step.
    is_past_checkpoint = (job.progress.step or 0) > (job.checkpoints.step or 0)
    if job.saves_on_request and (job.ledger.at_risk(state.now) > 0 or is_past_checkpoint):
        state.move(job, Transition.SAVE)
        state.timers.clear(job.id, Timer.PROGRESS)
        state.after(_time_allowed(state, job, state.settings.save_timeout), Timer.SAVE, job)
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
    """Stop the workers. After a fault nothing can be saved, so `hurry` cuts their grace period short."""
    state.move(job, Transition.STOP)
    job.ledger.switch(Activity.LOST if hurry else Activity.SAVING, state.now)
    grace = min(job.spec.grace, state.settings.fault_grace) if hurry else job.spec.grace
    order_stop(state, job, _time_allowed(state, job, grace))


def hurry_for_serving(state: State, job: Job) -> None:
    """A replica waits for the job's chips, so its save and its grace period together have a deadline."""
    if job.yield_by is None:
        job.yield_by = state.now + state.settings.serving_save_timeout
        if (due := state.timers.get(Timer.SAVE, job.id)) is not None:
            state.timers.set(Timer.SAVE, job.id, min(due, job.yield_by))


def _time_allowed(state: State, job: Job, seconds: float) -> float:
    if job.yield_by is None:
        return seconds
    return min(seconds, max(state.settings.fault_grace, job.yield_by - state.now))


def order_stop(state: State, job: Job, grace: float) -> None:
    state.timers.clear(job.id, Timer.PROGRESS, Timer.SAVE)
    state.after(grace + state.settings.stop_timeout, Timer.STOP, job)
    state.actions.append(Stop(job.id, job.attempt, grace, job.current.cause is Cause.HANG))


def give_up_stop(state: State, job: Job) -> None:
    state.after(state.settings.stop_timeout, Timer.STOP, job)
    state.actions.append(GiveUpStop(job.id, job.attempt))


def _end_attempt(job: Job, cause: Cause, message: str) -> None:
    job.current.cause = cause
    job.current.message = message
    if cause in FAULTS:
        job.attempts.recovering = True
        job.attempts.restarts += 1


def stopped(state: State, job: Job) -> None:
    """The workers have stopped: book the unsaved work as lost, and move on."""
    state.timers.clear(job.id, Timer.STOP)
    job.attempts.stopped = True
    job.progress.stragglers = ()
    job.current.ended_at = state.now
    if job.checkpoints.known or job.memory.step is not None:
        job.current.lost_seconds += job.ledger.lose_unsaved(state.now)
    else:
        job.ledger.keep(state.now)
    reconcile_stage(state, job)


def complete(state: State, job: Job) -> None:
    job.current.cause = Cause.COMPLETED
    job.current.message = ""
    job.current.ended_at = state.now
    job.ledger.keep(state.now)
    endings.finish(state, job, Transition.COMPLETE)


def lose(state: State, job: Job, slice_: Slice) -> None:
    """Mark a slice of the gang as failed. The next decision replaces it."""
    job.pods.failed[slice_] = None
    job.checkpoints.listing = Listing.NEEDED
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
    """Apply the job's next transition, if it has one. Nothing happens while its workers may still run.

    In order of precedence: cancel, fail, suspend, resume, go back to the queue, restart on the same chips.
    """
    if job.finished or (job.stage in WITH_WORKERS and not job.attempts.stopped):
        return
    if job.yielding:
        yielding.finish(state, job)
    if job.spec.cancel:
        endings.finish(state, job, Transition.CANCEL)
    elif job.ending:
        endings.finish(state, job, Transition.FAIL, job.ending)
    elif job.failures.pending and job.failures.pending.ending:
        return  # a fatal crash waits out the settling window, in case a host was to blame
    elif job.spec.suspend:
        if job.stage is not Stage.SUSPENDED:
            job.evicted_by = None
            job.attempts.recovering = False
            endings.suspend(state, job)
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
    """Prepare the next attempt. Healthy pods are kept, unless there is a reason to replace them."""
    state.move(job, Transition.RESTART)
    job.attempts.recovering = True
    job.ledger.switch(Activity.STARTING, state.now)
    needs_new_pods = not job.spec.restarts_in_place or _needs_new_pods(job)
    spent = [each for each in job.slices if each.phase is not SlicePhase.NONE] if needs_new_pods else []
    for slice_ in [*job.pods.failed, *job.pods.to_replace, *spent]:
        lose(state, job, slice_)
    job.pods.to_replace.clear()
    await_launch(state, job, back_off=job.current.cause in OWN_FAULTS)
    allocation.request_scale_up(state, job)


def _needs_new_pods(job: Job) -> bool:
    """Whether restarts in place keep failing before a first step, as when a killed process left a lock.

    Two such failures call for new pods. One is enough if the next would cost the job a checkpoint in
    storage, unless new pods would cost it the state in memory.
    """
    failed = [
        each.reused_pods and each.failed_early and not each.progressed and each.cause in OWN_FAULTS
        for each in job.attempts.recent[-2:]
    ]
    if not failed[-1]:
        return False
    source = job.current.resume_source
    if source is ResumeSource.MEMORY:
        return memory.failed_twice_after_resuming(job)
    return failed == [True, True] or source is ResumeSource.STORAGE


def await_launch(state: State, job: Job, back_off: bool) -> None:
    """The first crash is restarted at once; each further one without a new checkpoint waits longer."""
    settings = state.settings
    delay = 0.0
    if back_off and job.failures.in_a_row > 1:
        delay = backoff.delay(job.failures.in_a_row - 1, settings.backoff, settings.max_backoff)
        state.after(delay, Timer.BACKOFF, job)
    state.after(delay + job.spec.start_timeout, Timer.LAUNCH, job)
    state.to_launch[job] = None
    state.to_start[job] = None
