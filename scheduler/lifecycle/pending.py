"""A job without chips: compiling, in line, suspended or finished."""

from sliceway.api.durations import format_duration
from sliceway.scheduler.actions import Compile
from sliceway.scheduler.lifecycle import allocation, folders, memory
from sliceway.scheduler.model.reasons import Reason
from sliceway.scheduler.model.training.job import FailureReason, Job
from sliceway.scheduler.model.training.ledger import Activity
from sliceway.scheduler.model.training.stages import Stage, Transition
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer


def wait(state: State, job: Job) -> None:
    """Put a queued or compiling job where it now belongs."""
    state.pending.leave(job)
    state.to_admit[job.family] = None
    state.changed[job.id] = None
    if not job.hold:
        compile_next(state, job)
    compiling = job.compiling is not None and job.compiled_down_to is None
    if compiling != (job.stage is Stage.COMPILING):
        state.move(job, Transition.COMPILE if compiling else Transition.COMPILED)
    job.ledger.switch(Activity.COMPILING if compiling else Activity.QUEUED, state.now)
    if not compiling and not job.hold and state.quotas.refusal(job, job.queue) is None:
        state.pending.join(job)


def compile_next(state: State, job: Job) -> None:
    """The full size first; then, one at a time, each size that the job could shrink to."""
    if not job.spec.precompiles or job.compiling is not None or job.compile_error or job.finished:
        return
    size = job.spec.slices if job.compiled_down_to is None else job.compiled_down_to - 1
    if size >= job.spec.fewest_slices:
        job.compiling = size
        state.actions.append(Compile(job.id, size))
        state.after(job.spec.compile_timeout, Timer.COMPILE, job)


def compiled(state: State, job: Job, error: str) -> None:
    size, job.compiling = job.compiling, None
    assert size is not None
    state.timers.clear(job.id, Timer.COMPILE)
    if error and size == job.spec.slices and job.spec.needs_compile:
        finish(
            state, job, Transition.FAIL, FailureReason(Reason.COMPILE_FAILED, f"compiling failed: {error}")
        )
        return
    # After an error the workers compile this size, and the smaller ones, for themselves.
    job.compile_error = error
    job.compiled_down_to = size + 1 if error else size
    if job.stage is Stage.COMPILING:
        wait(state, job)
    else:
        compile_next(state, job)


def compile_restarted(state: State, job: Job, size: int) -> None:
    if size == job.compiling:
        state.after(job.spec.compile_timeout, Timer.COMPILE, job)


def compile_timed_out(state: State, job: Job) -> None:
    compiled(state, job, f"it took longer than compile.timeout ({format_duration(job.spec.compile_timeout)})")


def suspend(state: State, job: Job) -> None:
    allocation.release_all(state, job)
    state.to_admit[job.family] = None
    state.move(job, Transition.SUSPEND)
    job.ledger.switch(Activity.SUSPENDED, state.now)


def finish(state: State, job: Job, move: Transition, ending: FailureReason | None = None) -> None:
    allocation.release_all(state, job)
    state.to_admit[job.family] = None
    state.move(job, move)
    job.ending, job.finished_at, job.compiling, job.charge = ending, state.now, None, None
    job.stragglers = ()
    memory.write_off(state, job)
    folders.leave(state, job)
    job.ledger.switch(None, state.now)
    state.timers.clear(job.id, Timer.COMPILE, Timer.PROGRESS, Timer.SAVE, Timer.STOP, Timer.SETTLE)
    watch_ttl(state, job)


def watch_ttl(state: State, job: Job) -> None:
    if job.spec.ttl is None or job.finished_at is None or job.deleted:
        state.timers.clear(job.id, Timer.TTL)
    else:
        state.timers.set(Timer.TTL, job.id, max(state.now, job.finished_at + job.spec.ttl))
