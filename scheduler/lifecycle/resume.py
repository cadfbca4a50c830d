"""Choosing the step that an attempt resumes from, or waiting because that cannot be known.

A job never starts from older state than it is known to have saved without a StepBack warning.
"""

from sliceway import backoff
from sliceway.scheduler.actions import ListCheckpoints
from sliceway.scheduler.events import CheckpointsListed
from sliceway.scheduler.lifecycle import memory
from sliceway.scheduler.model.reasons import WarningReason
from sliceway.scheduler.model.training.checkpoints import (
    FolderTrouble,
    FolderWait,
    Listing,
    ResumePoint,
    ResumeSource,
)
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer

FIRST_RETRY_SECONDS = 1
LONGEST_RETRY_SECONDS = 15
# A readable folder that lacks a known checkpoint is listed this many more times, in case it only lags.
STALE_RETRIES = 3
# When more checkpoints than this in a row fail to restore, the program is the likelier cause.
MOST_SKIPPED = 3
# If a job does not report its steps, an error this soon after its start may have come from restoring.
RESTORE_SECONDS = 120
KILLED = 128  # exit codes above this mean a signal

_FOLDER_WARNINGS = (
    WarningReason.CHECKPOINTS_UNREADABLE,
    WarningReason.NO_STORAGE_DRIVER,
    WarningReason.CHECKPOINTS_NOT_RECOGNISED,
)


def is_chosen(state: State, job: Job) -> bool:
    """Whether the job knows where to resume. If it does not, this asks the driver for a listing."""
    if not (job.spec.checkpoints or job.spec.memory) or job.checkpoints.listing is Listing.DONE:
        return True
    if job.checkpoints.listing is Listing.NEEDED and state.timers.get(Timer.LIST_AGAIN, job.id) is None:
        job.checkpoints.listing = Listing.ASKED
        state.actions.append(ListCheckpoints(job.id, job.attempt))
        state.changed[job.id] = None
    return False


def listed_before_start(state: State, job: Job, event: CheckpointsListed) -> None:
    """Choose the step that the next attempt resumes from.

    1. From storage, take the newest committed step that has not failed to restore.
    2. From memory, take the newest whole step that is no older. If there is one, it is used.
    3. If the folder cannot be listed, or lacks a step that the job saved, wait and list it again,
       unless memory has a step that is at least as new.
    4. Record the choice. `commit` makes it final when the workers start.
    """
    steps = _steps_in(job, event)
    if steps is None:
        storage_step = job.checkpoints.step
        path = (
            job.checkpoints.resume.storage_path if storage_step == job.checkpoints.resume.storage_step else ""
        )
    else:
        storage_step = _choose_from_storage(job, steps)
        path = dict(zip(steps, event.paths, strict=False)).get(storage_step or 0, "")
    in_memory = memory.choose(job, event.memory, storage_step)
    _warn_of_folder(job, event)

    # A step in memory that is as new as any known save makes the state of the folder irrelevant.
    covered = in_memory is not None and in_memory.step >= (job.checkpoints.step or 0)
    if not covered and (problem := _reason_to_wait(job, event, steps)):
        _list_again(state, job, problem, is_stale=steps is not None)
        return

    if steps is None and not (covered and path):
        storage_step = None
        path = ""
    job.checkpoints.listing = Listing.DONE
    job.checkpoints.wait.problem = ""
    job.checkpoints.known = steps is not None
    job.checkpoints.resume = ResumePoint(storage_step, path, in_memory)
    if steps is not None:
        job.checkpoints.unrestorable = tuple(step for step in job.checkpoints.unrestorable if step in steps)
    state.to_start[job] = None


def listed_while_running(job: Job, event: CheckpointsListed) -> None:
    if event.trouble is not FolderTrouble.NO_ANSWER:
        job.checkpoints.known = _steps_in(job, event) is not None
        _warn_of_folder(job, event)


def commit(state: State, job: Job) -> None:
    """The resume point is final. Record what the last attempt lost, and warn of a step back."""
    point = job.checkpoints.resume
    job.checkpoints.wait = FolderWait()
    job.warn(WarningReason.STEP_BACK, _step_back(job, point))
    if job.attempts.recent:
        job.current.lost_steps = _lost_steps(job, point)
    if job.spec.memory or job.memory.has_no_room:
        memory.correct_ledger(state, job, point)
    if job.checkpoints.known or not point.memory:
        job.checkpoints.step = point.storage_step


def failed_early(job: Job, exit_code: int | None, now: float) -> bool:
    """Whether the current attempt, which has just failed, did so before it got anywhere."""
    attempt = job.current
    is_quick_error = (
        exit_code is not None and exit_code <= KILLED and now - attempt.started_at < RESTORE_SECONDS
    )
    if attempt.progressed:
        # Bad state from memory may last a few steps, but not until the next save.
        return is_quick_error and attempt.resume_source is ResumeSource.MEMORY and attempt.saved_step is None
    return job.progress.visible or is_quick_error


def failed_to_restore(job: Job, exit_code: int, now: float) -> bool:
    """Whether the current attempt is the second in a row to crash between reading storage and its first step.

    One such crash is not enough: start-up is when most things fail, and a skipped checkpoint is lost work.
    """
    step = job.current.resume_step
    tries = job.attempts.recent[-2:]
    last = job.failures.last
    if step is None or step in job.checkpoints.unrestorable or step != job.checkpoints.step:
        return False
    if last is None or last.exit_code is None or len(tries) < 2 or last.attempt != tries[0].number:
        return False
    if any(
        each.resume_step != step or each.progressed or each.resume_source is ResumeSource.MEMORY
        for each in tries
    ):
        return False
    were_quick = all((each.ended_at or now) - each.started_at < RESTORE_SECONDS for each in tries)
    return job.progress.visible or (were_quick and max(exit_code, last.exit_code) <= KILLED)


def _steps_in(job: Job, event: CheckpointsListed) -> tuple[int, ...] | None:
    """The steps in storage, or None if the listing does not tell."""
    if not job.spec.checkpoints:
        return ()
    if event.trouble is FolderTrouble.MISSING:
        # The program has yet to make the folder, or the folder went with the pods that held it.
        return () if job.checkpoints.step is None or not job.spec.checkpoint_folder else None
    return event.steps


def _choose_from_storage(job: Job, committed: tuple[int, ...]) -> int | None:
    """The newest that has not failed to restore. If going back has not helped, the newest of all."""
    usable = [step for step in committed if step not in job.checkpoints.unrestorable]
    return max(
        usable if usable and len(job.checkpoints.unrestorable) <= MOST_SKIPPED else committed, default=None
    )


def _reason_to_wait(job: Job, event: CheckpointsListed, steps: tuple[int, ...] | None) -> str:
    """What keeps the job from starting on this listing, or nothing."""
    known = job.checkpoints.step
    if steps is None and event.trouble is not FolderTrouble.UNRECOGNISED:
        if event.trouble is FolderTrouble.MISSING:
            return (
                f"its checkpoint folder is missing, although it held step {known}; "
                "bring it back, or create it empty to start over"
            )
        # Waiting does not cure the other errors, so they only hold up a job that is known to have saved.
        may_pass = event.trouble in (FolderTrouble.UNREADABLE, FolderTrouble.NO_ANSWER)
        return _cannot_list(event) if may_pass or (event.trouble and known is not None) else ""
    lacks_known = known is not None and max(steps or (), default=-1) < known
    if lacks_known and job.spec.checkpoint_folder and job.checkpoints.wait.stale_tries < STALE_RETRIES:
        return f"its checkpoint folder does not show step {known}, which it saved"
    return ""


def _cannot_list(event: CheckpointsListed) -> str:
    return f"cannot list its checkpoints: {event.problem[:500] or 'no agent answered'}"


def _list_again(state: State, job: Job, problem: str, is_stale: bool) -> None:
    wait = job.checkpoints.wait
    wait.problem = problem
    wait.tries += 1
    wait.stale_tries += is_stale
    if not is_stale:
        job.warn(WarningReason.CHECKPOINTS_UNREADABLE, problem)
    job.checkpoints.listing = Listing.NEEDED
    delay = backoff.delay(wait.tries, FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS)
    state.after(delay, Timer.LIST_AGAIN, job)
    state.after(delay + job.spec.start_timeout, Timer.LAUNCH, job)


def _warn_of_folder(job: Job, event: CheckpointsListed) -> None:
    """Show the one warning that fits the listing, and clear the others."""
    reason = None
    message = ""
    detail = f" ({event.problem[:500]})" if event.problem else ""
    match event.trouble if job.spec.checkpoints else None:
        case FolderTrouble.NO_DRIVER:
            reason = WarningReason.NO_STORAGE_DRIVER
            message = f"its image cannot list the checkpoints, so the program must find its own step{detail}"
        case FolderTrouble.UNRECOGNISED:
            reason = WarningReason.CHECKPOINTS_NOT_RECOGNISED
            message = (
                f"nothing in its checkpoint folder matches checkpoint.format or checkpoint.committed{detail}"
            )
        case FolderTrouble.MISSING if _steps_in(job, event) is None:
            reason = WarningReason.CHECKPOINTS_UNREADABLE
            message = f"its checkpoint folder is missing, although it held step {job.checkpoints.step}"
        case FolderTrouble.UNREADABLE | FolderTrouble.UNSTATED | FolderTrouble.NO_ANSWER:
            reason = WarningReason.CHECKPOINTS_UNREADABLE
            message = _cannot_list(event)
    for each in _FOLDER_WARNINGS:
        job.warn(each, message if each is reason else "")


def _step_back(job: Job, point: ResumePoint) -> str:
    """The warning for starting from older state than the job had saved, or nothing."""
    in_memory = job.memory.last_step
    saved = max((step for step in (job.checkpoints.step, in_memory) if step is not None), default=None)
    if saved is None or (point.step is not None and point.step >= saved):
        return ""
    if saved != job.checkpoints.step:
        distrusted = job.memory.distrusted_up_to == job.attempt
        why = (
            "it failed twice just after resuming from there" if distrusted else "no whole, valid copy is left"
        )
        lost = f"step {saved} in memory: {why}"
    elif saved in job.checkpoints.unrestorable:
        lost = f"step {saved}: that checkpoint twice failed to restore"
    else:
        lost = f"step {saved}: that checkpoint is no longer in its folder"
    origin = "the beginning" if point.step is None else f"step {point.step}"
    return f"attempt {job.attempts.next_number} starts from {origin}, although the job had saved {lost}"


def _lost_steps(job: Job, point: ResumePoint) -> int | None:
    """The steps of the last attempt that must be done again, if its steps and its saves can be seen."""
    last = job.current
    sees_saves = point.memory or (job.checkpoints.known and (job.spec.checkpoints or job.spec.memory))
    if job.progress.step is None or not sees_saves:
        return None
    reached = max(job.progress.step if last.progressed else 0, last.saved_step or 0, last.resume_step or 0)
    return max(0, reached - (point.step or 0))
