"""Whose fault a stop was. Only the job's own failures use up `maxRestarts`.

Peers often crash before a dead host is noticed. So a crash is counted against the job at once, which lets
it restart without waiting. It stays *pending* for the settling window, and is taken back if a host
fault shows by then.
"""

from sliceway.api.durations import format_duration
from sliceway.scheduler.events import Crashed
from sliceway.scheduler.lifecycle import attempts, memory, resume
from sliceway.scheduler.model.reasons import Reason
from sliceway.scheduler.model.slices import SlicePhase
from sliceway.scheduler.model.spec import FailureAction
from sliceway.scheduler.model.training.attempts import OWN_FAULTS, STEADY_SECONDS, Cause
from sliceway.scheduler.model.training.checkpoints import Listing
from sliceway.scheduler.model.training.failures import Failure, FailureReason, PendingFailure
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.stages import Stage
from sliceway.scheduler.recovery import quarantine
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer

SHORTEST_RECHECK = 1  # seconds; a tiny startTimeout must not keep the driver busy


def crashed(state: State, job: Job, event: Crashed) -> None:
    worker, exited = f"rank {event.rank} on {event.host}", f"exited with code {event.exit_code}"
    if event.exited_rank is not None:
        message = f"{worker} failed after {event.error}; rank {event.exited_rank} then {exited}"
    else:
        message = f"{worker} {exited} after {event.error}" if event.error else f"{worker} {exited}"
    failure = Failure(job.attempt, message, event.host, event.rank, event.exit_code, event.output)
    _own_fault(state, job, Cause.CRASH, failure)


def hung(state: State, job: Job) -> None:
    if job.current.progressed:
        message = f"no progress for {format_duration(job.spec.hang_timeout)} after step {job.progress.step}"
    else:
        message = f"no first step within {format_duration(job.spec.start_timeout)}"
    _own_fault(state, job, Cause.HANG, Failure(job.attempt, message))


def failed_to_launch(state: State, job: Job, message: str) -> None:
    """The job's pods did not come up, through its own doing, such as a bad image."""
    failure = Failure(job.attempt, message)
    ending = _count_failure(state, job, failure).ending
    if ending and job.failures.first and job.failures.first.message != message:
        ending = FailureReason(ending.reason, f"{ending.message}\nLast failure: {message}")
    job.ending = job.ending or ending
    job.pods.back_off = True
    attempts.await_launch(state, job, back_off=True)
    attempts.reconcile_stage(state, job)


def launch_timed_out(state: State, job: Job) -> None:
    late = [slice_ for slice_ in job.slices if slice_.phase is SlicePhase.LAUNCHED]
    wait = job.checkpoints.wait
    awaits_folder = wait.problem or wait.writer or job.checkpoints.listing is Listing.ASKED
    if not late and (awaits_folder or any(slice_.phase is SlicePhase.NONE for slice_ in job.slices)):
        # It waits for its checkpoint folder, or for others' pods. Neither is its own fault.
        state.after(max(SHORTEST_RECHECK, job.spec.start_timeout), Timer.LAUNCH, job)
        return
    for slice_ in late or job.slices[:1]:
        attempts.lose(state, job, slice_)
    message = f"its pods were not ready within {format_duration(job.spec.start_timeout)}"
    failed_to_launch(state, job, f"{message}: {job.pods.start_delay}" if job.pods.start_delay else message)


def lost_pod_through_own_fault(state: State, job: Job, message: str) -> None:
    """A running job has brought down one of its pods or agents."""
    _own_fault(state, job, Cause.CRASH, Failure(job.attempt, message))


def restore_failed(state: State, job: Job, reason: str) -> None:
    """The step in memory could not be had. That is not the job's fault, nor is a crash that it led to."""
    attempt = job.current
    step = job.checkpoints.resume.memory
    # JAX dispatches steps ahead, so other ranks may report steps while this one is still restoring.
    if step is None or attempt.saved_step is not None or attempt.cause not in (None, *OWN_FAULTS):
        return
    if job.stage is not Stage.RUNNING and job.failures.pending is None:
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
            job.failures.in_a_row = 0
        if failure.host and job.failures.in_a_row:
            quarantine.clear_if_wrongly_accused(state, job)
        job.current.failed_early = resume.failed_early(job, failure.exit_code, state.now)
        # The second early failure on one step in memory is put down to that step, which is not used again.
        blames_memory = memory.failed_twice_after_resuming(job, cause)
        job.failures.pending = _count_failure(state, job, failure, blames_memory)
        # A dead host cannot confirm the stop, so the window stays open at least until all others have.
        state.timers.set(Timer.SETTLE, job.id, job.failures.pending.until)
    attempts.stop_for(state, job, cause, failure.message)


def _count_failure(state: State, job: Job, failure: Failure, excused: bool = False) -> PendingFailure:
    """Apply the job's rules and restart budget to a failure. The result has what is needed to undo that."""
    code = failure.exit_code
    spec = job.spec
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
        job.checkpoints.unrestorable = (*job.checkpoints.unrestorable, unrestorable)
        if job.progress.visible:  # otherwise it is only a guess
            action = FailureAction.RESTART_UNCOUNTED
    earlier = job.failures.last
    job.failures.last = failure
    job.failures.first = job.failures.first or failure
    job.failures.in_a_row += 1
    ending = None
    if action is FailureAction.FAIL:
        ending = FailureReason(Reason.FAILED_BY_RULE, f"recovery.rules say to fail: {describe(failure)}")
    elif action is FailureAction.RESTART and job.failures.counted_restarts >= spec.max_restarts:
        first = describe(job.failures.first)
        ending = FailureReason(
            Reason.MAX_RESTARTS_EXCEEDED, f"used up maxRestarts ({spec.max_restarts}). First failure: {first}"
        )
    counted = action is FailureAction.RESTART and ending is None
    job.failures.counted_restarts += counted
    return PendingFailure(state.now + state.settings.settle, failure, counted, ending, earlier, unrestorable)


def describe(failure: Failure) -> str:
    return f"{failure.message}. Last output:\n{failure.output.strip()}" if failure.output else failure.message


def window_closed(state: State, job: Job) -> None:
    if job.stage is Stage.STOPPING and not job.attempts.stopped:
        return
    confirm(state, job)
    attempts.reconcile_stage(state, job)


def confirm(state: State, job: Job) -> None:
    """No host fault has explained the pending failure, so it stands."""
    pending = job.failures.pending
    job.failures.pending = None
    if pending is None:
        return
    state.timers.clear(job.id, Timer.SETTLE)
    if pending.ending:
        job.ending = job.ending or pending.ending
        job.attempts.restarts -= 1  # no restart follows this fault
    elif pending.failure.host and pending.unrestorable is None:
        quarantine.strike(state, pending.failure.host, job)


def reattribute(state: State, job: Job, cause: Cause, message: str) -> None:
    """Something outside the job has failed. Take back the pending failure, which was only a symptom of it."""
    pending = job.failures.pending
    if pending is None or (job.attempt > pending.failure.attempt and job.current.progressed):
        return
    job.failures.pending = None
    job.failures.last = pending.earlier
    if pending.earlier is None:
        job.failures.first = None
    job.failures.counted_restarts -= pending.counted
    if pending.unrestorable is not None:
        job.checkpoints.unrestorable = tuple(
            step for step in job.checkpoints.unrestorable if step != pending.unrestorable
        )
    job.failures.in_a_row = max(0, job.failures.in_a_row - 1)
    for attempt in job.attempts.recent:
        if attempt.number == pending.failure.attempt:
            attempt.cause = cause
            attempt.message = message
    state.timers.clear(job.id, Timer.SETTLE)
    attempts.reconcile_stage(state, job)
