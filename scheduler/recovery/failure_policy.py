"""Whose fault a stop was. Only the job's own failures use up `maxRestarts`.

Peers often crash before a dead host is noticed. So a crash is charged to the job at once, which lets
it restart without waiting, and the charge is dropped if a host fault shows within the settling window.
"""

from sliceway.api.durations import format_duration
from sliceway.scheduler.events import Crashed
from sliceway.scheduler.lifecycle import attempts, memory, resume
from sliceway.scheduler.model.reasons import Reason
from sliceway.scheduler.model.slices import SlicePhase
from sliceway.scheduler.model.spec import FailureAction
from sliceway.scheduler.model.training.job import (
    OWN_FAULTS,
    STEADY_SECONDS,
    Cause,
    Failure,
    FailureReason,
    Job,
    PendingFailure,
)
from sliceway.scheduler.model.training.stages import Stage
from sliceway.scheduler.recovery import quarantine
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer


def crashed(state: State, job: Job, event: Crashed) -> None:
    message = f"rank {event.rank} on {event.host} exited with code {event.exit_code}"
    failure = Failure(job.attempt, message, event.host, event.rank, event.exit_code, event.output)
    _own_fault(state, job, Cause.CRASH, failure)


def hung(state: State, job: Job) -> None:
    if job.current.progressed:
        message = f"no progress for {format_duration(job.spec.hang_timeout)} after step {job.step}"
    else:
        message = f"no first step within {format_duration(job.spec.start_timeout)}"
    _own_fault(state, job, Cause.HANG, Failure(job.attempt, message))


def failed_to_launch(state: State, job: Job, message: str) -> None:
    """The job's pods did not come up, through its own doing, such as a bad image."""
    failure = Failure(job.attempt, message)
    ending = _charge(state, job, failure).ending
    if ending and job.first_failure and job.first_failure.message != message:
        ending = FailureReason(ending.reason, f"{ending.message}\nLast failure: {message}")
    job.ending = job.ending or ending
    job.pods_back_off = True
    attempts.await_launch(state, job, back_off=True)
    attempts.reconcile_stage(state, job)


def launch_timed_out(state: State, job: Job) -> None:
    late = [slice_ for slice_ in job.slices if slice_.phase is SlicePhase.LAUNCHED]
    awaits_folder = job.folder_wait.problem or job.folder_wait.writer
    if not late and (awaits_folder or any(slice_.phase is SlicePhase.NONE for slice_ in job.slices)):
        # It waits for its checkpoint folder, or for others' pods. Neither is its own fault.
        state.after(job.spec.start_timeout, Timer.LAUNCH, job)
        return
    for slice_ in late or job.slices[:1]:
        attempts.lose(state, job, slice_)
    message = f"its pods were not ready within {format_duration(job.spec.start_timeout)}"
    failed_to_launch(state, job, f"{message}: {job.start_delay}" if job.start_delay else message)


def lost_pod_through_own_fault(state: State, job: Job, message: str) -> None:
    """A running job has brought down one of its pods or agents."""
    _own_fault(state, job, Cause.CRASH, Failure(job.attempt, message))


def restore_failed(state: State, job: Job, reason: str) -> None:
    """The step in memory could not be had. That is not the job's fault, nor is a crash that it led to."""
    attempt = job.current
    step = job.resume.memory
    if step is None or attempt.progressed or attempt.cause not in (None, *OWN_FAULTS):
        return
    if job.stage is not Stage.RUNNING and job.charge is None:
        return
    memory.note_failed_restore(job, step)
    message = f"could not restore step {step.step} from memory: {reason[:500]}"
    if job.stage is Stage.RUNNING:
        attempts.stop_for(state, job, Cause.RESTORE_FAILED, message)
    else:
        reattribute(state, job, Cause.RESTORE_FAILED, message)


def _own_fault(state: State, job: Job, cause: Cause, failure: Failure) -> None:
    if job.stage is Stage.RUNNING:
        confirm(state, job)
        if state.now - job.current.started_at > STEADY_SECONDS:
            job.crashes_in_a_row = 0
        if failure.host and job.crashes_in_a_row:
            quarantine.clear_if_wrongly_accused(state, job)
        job.current.failed_early = resume.failed_early(job, failure.exit_code, state.now)
        # The second early failure on one step in memory is put down to that step, which is not used again.
        blames_memory = memory.failed_twice_after_resuming(job, cause)
        job.charge = _charge(state, job, failure, blames_memory)
        # A dead host cannot confirm the stop, so the window stays open at least until all others have.
        state.timers.set(Timer.SETTLE, job.id, job.charge.until)
    attempts.stop_for(state, job, cause, failure.message)


def _charge(state: State, job: Job, failure: Failure, excused: bool = False) -> PendingFailure:
    code, spec = failure.exit_code, job.spec
    matching = (rule.action for rule in spec.rules if code is not None and rule.matches(code))
    action = next(matching, FailureAction.RESTART)
    if excused and action is FailureAction.RESTART:
        action = FailureAction.RESTART_UNCOUNTED
    unrestorable = None
    if (
        action is FailureAction.RESTART
        and code is not None
        and resume.failed_to_restore(job, code, state.now)
    ):
        unrestorable = job.current.resume_step
        assert unrestorable is not None
        job.unrestorable = (*job.unrestorable, unrestorable)
        if job.shows_progress:  # otherwise it is only a guess
            action = FailureAction.RESTART_UNCOUNTED
    earlier, job.last_failure = job.last_failure, failure
    job.first_failure = job.first_failure or failure
    job.crashes_in_a_row += 1
    ending = None
    if action is FailureAction.FAIL:
        ending = FailureReason(Reason.FAILED_BY_RULE, f"recovery.rules say to fail: {describe(failure)}")
    elif action is FailureAction.RESTART and job.counted_restarts >= spec.max_restarts:
        first = describe(job.first_failure)
        ending = FailureReason(
            Reason.MAX_RESTARTS_EXCEEDED, f"used up maxRestarts ({spec.max_restarts}). First failure: {first}"
        )
    counted = action is FailureAction.RESTART and ending is None
    job.counted_restarts += counted
    return PendingFailure(state.now + state.settings.settle, failure, counted, ending, earlier, unrestorable)


def describe(failure: Failure) -> str:
    return f"{failure.message}. Last output:\n{failure.output.strip()}" if failure.output else failure.message


def window_closed(state: State, job: Job) -> None:
    if job.stage is Stage.STOPPING and not job.stopped:
        return
    confirm(state, job)
    attempts.reconcile_stage(state, job)


def confirm(state: State, job: Job) -> None:
    """Let the pending charge stand."""
    charge, job.charge = job.charge, None
    if charge is None:
        return
    state.timers.clear(job.id, Timer.SETTLE)
    if charge.ending:
        job.ending = job.ending or charge.ending
        job.restarts -= 1  # no restart follows this fault
    elif charge.failure.host and charge.unrestorable is None:
        quarantine.strike(state, charge.failure.host, job)


def reattribute(state: State, job: Job, cause: Cause, message: str) -> None:
    """Something outside the job has failed, and takes the blame for a crash just before it."""
    charge = job.charge
    if charge is None or (job.attempt > charge.failure.attempt and job.current.progressed):
        return
    job.charge, job.last_failure = None, charge.earlier
    if charge.earlier is None:
        job.first_failure = None
    job.counted_restarts -= charge.counted
    if charge.unrestorable is not None:
        job.unrestorable = tuple(step for step in job.unrestorable if step != charge.unrestorable)
    job.crashes_in_a_row = max(0, job.crashes_in_a_row - 1)
    for attempt in job.attempts:
        if attempt.number == charge.failure.attempt:
            attempt.cause, attempt.message = cause, message
    state.timers.clear(job.id, Timer.SETTLE)
    attempts.reconcile_stage(state, job)
