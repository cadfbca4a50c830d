"""What a running gang reports: steps, saves and what it is busy with."""

from sliceway.scheduler.events import Progressed, Saved, SavedInMemory, Straggling
from sliceway.scheduler.lifecycle import attempts
from sliceway.scheduler.model.training.checkpoints import ResumeSource
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.ledger import Activity
from sliceway.scheduler.model.training.stages import Stage
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer

KEPT_STRAGGLERS = 10
LONGEST_PAUSE = 86400


def progressed(state: State, job: Job, event: Progressed) -> None:
    """Book the time since the last report, and restart the hang timer if the step is a new one."""
    is_first = not job.current.progressed
    if not is_first:
        for activity, seconds in event.overheads:
            job.ledger.reclassify(seconds, activity, state.now)
        was_steady = state.timers.get(Timer.PROGRESS, job.id) is None
        if (event.step, event.can_save, event.steady) == (
            job.progress.step,
            job.progress.can_save,
            was_steady,
        ):
            return
    if state.policy.defragment and event.can_save and not job.progress.can_save:
        state.to_admit[job.family] = None  # it can now be moved for a job that waits
    job.progress.step = event.step
    job.progress.can_save = event.can_save
    job.progress.visible = True
    if job.stage is Stage.STOPPING:
        return
    if is_first:
        _first_step(state, job, event)
    if job.stage is Stage.RUNNING:
        if event.steady:
            state.timers.clear(job.id, Timer.PROGRESS)
        else:
            state.after(job.spec.hang_timeout, Timer.PROGRESS, job)
        attempts.maybe_scale_up(state, job)


def _first_step(state: State, job: Job, event: Progressed) -> None:
    """All of the attempt's time so far was start-up, whatever it was provisionally booked as."""
    job.current.progressed = True
    start_up = attempts.preparing(job)
    job.ledger.reclassify(job.ledger.uncovered(state.now), start_up, state.now)
    job.ledger.switch(Activity.PRODUCTIVE, state.now)
    for activity, seconds in event.overheads:
        job.ledger.transfer(seconds, start_up, activity)


def saved(state: State, job: Job, event: Saved) -> None:
    is_new = job.checkpoints.step is None or event.step > job.checkpoints.step
    if is_new and event.step not in job.checkpoints.unrestorable:
        job.checkpoints.step = event.step
        job.checkpoints.known = True
        if job.checkpoints.unrestorable:
            job.checkpoints.unrestorable = tuple(
                each for each in job.checkpoints.unrestorable if each > event.step
            )
        _note_save(job, event.step)
        if event.blocked > 0:
            job.checkpoints.save_seconds = min(event.blocked, LONGEST_PAUSE)
            job.ledger.reclassify(event.blocked, Activity.SAVING, state.now)
        job.ledger.keep(state.now, max(0, event.lag))
        if job.stage is Stage.RUNNING:
            attempts.maybe_scale_up(state, job, ResumeSource.STORAGE)
            return
    if job.stage is Stage.SAVING and event.final:
        attempts.stop(state, job)


def saved_in_memory(state: State, job: Job, event: SavedInMemory) -> None:
    spec = job.spec.memory
    before = job.current.resume_step if job.memory.step is None else job.memory.step
    if spec is None or (before is not None and event.step <= before):
        return
    job.memory.step = event.step
    _note_save(job, event.step)
    if event.blocked > 0:
        job.memory.save_seconds = min(event.blocked, LONGEST_PAUSE)
        # Steps can be faster than reports, so one report may stand for several copies.
        copies = max(1, (event.step - before) // spec.steps) if spec.steps and before is not None else 1
        job.ledger.reclassify(copies * job.memory.save_seconds, Activity.SAVING, state.now)
    job.ledger.keep_in_memory(state.now, max(0, event.lag))
    attempts.maybe_scale_up(state, job, ResumeSource.MEMORY)


def straggling(job: Job, event: Straggling) -> None:
    job.progress.stragglers = tuple(sorted(event.hosts, key=lambda each: -each.ratio)[:KEPT_STRAGGLERS])


def _note_save(job: Job, step: int) -> None:
    job.failures.in_a_row = 0
    attempt = job.current
    if attempt.saved_step is None or step > attempt.saved_step:
        attempt.saved_step = step
