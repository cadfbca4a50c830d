"""What a running gang reports: steps, saves and what it is busy with."""

from sliceway.scheduler.events import Progressed, Saved, Working
from sliceway.scheduler.lifecycle import attempts
from sliceway.scheduler.model.job import Job
from sliceway.scheduler.model.ledger import Activity
from sliceway.scheduler.model.stages import Stage
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer


def working(state: State, job: Job, event: Working) -> None:
    if job.stage is Stage.STOPPING:
        return
    job.ledger.switch(event.activity, state.now)
    job.can_save = event.can_save
    if event.activity is Activity.PRODUCTIVE:
        job.current.progressed = True
        state.timers.clear(job.id, Timer.PROGRESS)
        attempts.grow_if_free_of_loss(state, job, just_saved=False)


def progressed(state: State, job: Job, event: Progressed) -> None:
    """Book the time since the last report, and restart the hang timer if the step is a new one."""
    is_first = not job.current.progressed
    if not is_first:
        for activity, seconds in event.overheads:
            job.ledger.reclassify(seconds, activity, state.now)
        was_steady = state.timers.get(Timer.PROGRESS, job.id) is None
        if (event.step, event.can_save, event.steady) == (job.step, job.can_save, was_steady):
            return
    job.step = event.step
    job.can_save = event.can_save
    job.shows_progress = True
    if job.stage is Stage.STOPPING:
        return
    if is_first:
        _first_step(state, job, event)
    if job.stage is Stage.RUNNING:
        if event.steady:
            state.timers.clear(job.id, Timer.PROGRESS)
        else:
            state.after(job.spec.hang_timeout, Timer.PROGRESS, job)
        attempts.grow_if_free_of_loss(state, job, just_saved=False)


def _first_step(state: State, job: Job, event: Progressed) -> None:
    """All of the attempt's time so far was start-up, whatever it was provisionally booked as."""
    job.current.progressed = True
    start_up = attempts.preparing(job)
    job.ledger.reclassify(job.ledger.at_risk(state.now), start_up, state.now)
    job.ledger.switch(Activity.PRODUCTIVE, state.now)
    for activity, seconds in event.overheads:
        job.ledger.transfer(seconds, start_up, activity)


def saved(state: State, job: Job, event: Saved) -> None:
    is_new = job.checkpoint_step is None or event.step > job.checkpoint_step
    if is_new and event.step not in job.unrestorable:
        job.checkpoint_step, job.checkpoints_known, job.crashes_in_a_row = event.step, True, 0
        job.unrestorable = tuple(step for step in job.unrestorable if step > event.step)
        if event.blocked:
            job.save_seconds = event.blocked
            job.ledger.reclassify(event.blocked, Activity.SAVING, state.now)
        job.ledger.keep(state.now, event.lag)
        if job.stage is Stage.RUNNING:
            attempts.grow_if_free_of_loss(state, job, just_saved=True)
            return
    if job.stage is Stage.SAVING and event.final:
        attempts.stop(state, job)
