"""A job that waits for its program to be compiled, or for chips."""

from sliceway.api.durations import format_duration
from sliceway.scheduler.actions import Compile
from sliceway.scheduler.lifecycle import ending_hosts, endings, memory_room
from sliceway.scheduler.model.reasons import Reason
from sliceway.scheduler.model.training.failures import FailureReason
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.ledger import Activity
from sliceway.scheduler.model.training.revisions import EditStage
from sliceway.scheduler.model.training.stages import Stage, Transition
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer


def wait(state: State, job: Job) -> None:
    """Start the job's compile if it needs one. Otherwise add it to the pending queue.

    Neither happens while it is held, waits for other jobs, or has an edit that is being proved. A job
    that was pending already stays so during its edit's dry run.
    """
    state.pending.leave(job)
    state.to_admit[job.family] = None
    state.changed[job.id] = None
    # One that has ordered nodes stays pending, or it would lose its place with their provider.
    edit = job.edit
    is_proving = edit and edit.stage is not EditStage.PROVED and not (edit.stays_pending or job.awaits_nodes)
    is_gated = job.hold or job.awaited or is_proving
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
    if job.edit and not job.edit.obstacle and job.compilation.down_to is not None:
        return  # the edit's compile goes first, and may make this one needless
    size = job.spec.slices if job.compilation.down_to is None else job.compilation.down_to - 1
    if size >= job.spec.fewest_slices:
        job.compilation.size = size
        state.actions.append(Compile(job.id, size, job.spec.template))
        state.after(job.spec.compile_timeout, Timer.COMPILE, job)


def compiled(state: State, job: Job, error: str) -> None:
    state.timers.clear(job.id, Timer.COMPILE)
    if error and job.compilation.size == job.spec.slices and job.spec.needs_compile:
        endings.finish(
            state, job, Transition.FAIL, FailureReason(Reason.COMPILE_FAILED, f"compiling failed: {error}")
        )
        return
    job.compilation.finish(error)
    if job.stage is Stage.COMPILING:
        wait(state, job)
    else:
        compile_next(state, job)


def compile_restarted(state: State, job: Job, size: int) -> None:
    if size == job.compiling[1].size:
        state.after(job.spec.compile_timeout, Timer.COMPILE, job)


def timeout_message(job: Job) -> str:
    message = f"it took longer than compile.timeout ({format_duration(job.spec.compile_timeout)})"
    return f"{message}: {job.pods.start_delay}" if job.pods.start_delay else message
