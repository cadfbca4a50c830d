"""Suspending and finishing a job whose workers do not run."""

from sliceway.scheduler.lifecycle import allocation, chains, folders, memory
from sliceway.scheduler.model.reasons import WarningReason
from sliceway.scheduler.model.training.failures import FailureReason
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.ledger import Activity
from sliceway.scheduler.model.training.stages import Transition
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer


def suspend(state: State, job: Job) -> None:
    allocation.release_all(state, job)
    state.to_admit[job.family] = None
    state.move(job, Transition.SUSPEND)
    job.ledger.switch(Activity.SUSPENDED, state.now)


def finish(state: State, job: Job, move: Transition, ending: FailureReason | None = None) -> None:
    allocation.release_all(state, job)
    state.to_admit[job.family] = None
    state.move(job, move)
    job.ending = ending
    job.finished_at = state.now
    job.compilation.size = None
    job.edit = job.growth = None
    state.editing.pop(job, None)
    job.warn(WarningReason.REVISION_DEFERRED, "")
    job.failures.pending = None
    job.progress.stragglers = ()
    memory.write_off(state, job)
    state.memory_room.waiting.get(job.family, {}).pop(job, None)
    folders.leave(state, job)
    chains.note_finished(state, job)
    job.ledger.switch(None, state.now)
    state.timers.clear(job.id, Timer.COMPILE, Timer.PROGRESS, Timer.SAVE, Timer.STOP, Timer.SETTLE)
    watch_ttl(state, job)


def watch_ttl(state: State, job: Job) -> None:
    if job.spec.ttl is None or job.finished_at is None or job.deleted:
        state.timers.clear(job.id, Timer.TTL)
    else:
        state.timers.set(Timer.TTL, job.id, max(state.now, job.finished_at + job.spec.ttl))
