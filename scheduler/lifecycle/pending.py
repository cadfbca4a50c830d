"""A job that waits for its program to be compiled, or for chips."""

from sliceway.api.durations import format_duration
from sliceway.scheduler.actions import Compile
from sliceway.scheduler.lifecycle import ending_hosts, endings, memory_room
from sliceway.scheduler.model.reasons import Reason
from sliceway.scheduler.model.training.failures import FailureReason
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.ledger import Activity
from sliceway.scheduler.model.training.stages import Stage, Transition
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer


def wait(state: State, job: Job) -> None:
    """Start the job's compile if it needs one. Otherwise add it to the pending queue.

    Neither happens while it is held, or waits for other jobs.
    """
    state.pending.leave(job)
    state.to_admit[job.family] = None
    state.changed[job.id] = None
    is_gated = job.hold or job.awaited
    if not is_gated:
        memory_room.choose(state, job)
        compile_next(state, job)
    compiling = job.compilation.size is not None and job.compilation.down_to is None
    if compiling != (job.stage is Stage.COMPILING):
        state.move(job, Transition.COMPILE if compiling else Transition.COMPILED)
    job.ledger.switch(Activity.COMPILING if compiling else Activity.QUEUED, state.now)
    if not compiling and not is_gated and state.quotas.refusal(job, job.queue) is None:
        ending_hosts.restrict(state, job)
        state.pending.join(job)


def compile_next(state: State, job: Job) -> None:
    """The full size first; then, one at a time, each size that the job could shrink to."""
    if not job.spec.precompiles or job.compilation.size is not None or job.compilation.error or job.finished:
        return
    size = job.spec.slices if job.compilation.down_to is None else job.compilation.down_to - 1
    if size >= job.spec.fewest_slices:
        job.compilation.size = size
        state.actions.append(Compile(job.id, size))
        state.after(job.spec.compile_timeout, Timer.COMPILE, job)


def compiled(state: State, job: Job, error: str) -> None:
    size = job.compilation.size
    job.compilation.size = None
    assert size is not None
    state.timers.clear(job.id, Timer.COMPILE)
    if error and size == job.spec.slices and job.spec.needs_compile:
        endings.finish(
            state, job, Transition.FAIL, FailureReason(Reason.COMPILE_FAILED, f"compiling failed: {error}")
        )
        return
    # After an error the workers compile this size, and the smaller ones, for themselves.
    job.compilation.error = error
    job.compilation.down_to = size + 1 if error else size
    if job.stage is Stage.COMPILING:
        wait(state, job)
    else:
        compile_next(state, job)


def compile_restarted(state: State, job: Job, size: int) -> None:
    if size == job.compilation.size:
        state.after(job.spec.compile_timeout, Timer.COMPILE, job)


def compile_timed_out(state: State, job: Job) -> None:
    message = f"it took longer than compile.timeout ({format_duration(job.spec.compile_timeout)})"
    compiled(state, job, f"{message}: {job.pods.start_delay}" if job.pods.start_delay else message)
