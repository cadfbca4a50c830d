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
    if job.current.progressed and event.step == job.step and event.can_save == job.can_save:
        return
    job.step, job.can_save, job.shows_progress = event.step, event.can_save, True
    if job.stage is Stage.STOPPING:
        return
    if not job.current.progressed:
        job.current.progressed = True
        job.ledger.reclassify(job.ledger.at_risk(state.now), attempts.preparing(job), state.now)
        job.ledger.switch(Activity.PRODUCTIVE, state.now)
    if job.stage is Stage.RUNNING:
        state.after(job.spec.hang_timeout, Timer.PROGRESS, job)
        attempts.grow_if_free_of_loss(state, job, just_saved=False)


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
