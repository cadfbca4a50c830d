"""In-memory checkpoints: which one to resume from, and what that means for the job's ledger.

The coordinator lists the steps of which every part survives. This module only decides which to trust.
"""

from sliceway.scheduler.model.reasons import WarningReason
from sliceway.scheduler.model.training.attempts import FAULTS, OWN_FAULTS, Cause
from sliceway.scheduler.model.training.checkpoints import MemoryStep, ResumePoint, ResumeSource
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.state import State

# A restore can fail because a peer died, or because one copy of several was bad. So a step that is
# still listed as whole is given up only after this many failures.
RESTORE_TRIES = 3
KEPT_FAILURES = 10 * RESTORE_TRIES


def is_working(job: Job) -> bool:
    """Whether the job is known to have a checkpoint in memory, and to be taking more."""
    return job.memory.step is not None and WarningReason.MEMORY_CHECKPOINTS_OFF not in job.warnings


def choose(job: Job, whole: tuple[MemoryStep, ...], storage_step: int | None) -> MemoryStep | None:
    """The newest of the whole steps that is no older than storage, and has not proved unusable."""
    if not job.spec.memory:
        return None
    memory = job.memory
    if failed_twice_after_resuming(job) and all(each.attempt < job.attempt for each in whole):
        memory.distrusted_up_to = job.attempt
    usable = [
        each
        for each in whole
        if memory.distrusted_up_to < each.attempt <= job.attempt
        and (storage_step is None or each.step >= storage_step)
        and memory.failed_restores.count(each) < RESTORE_TRIES
    ]
    return max(usable, key=lambda each: (each.step, each.attempt), default=None)


def failed_twice_after_resuming(job: Job, cause: Cause | None = None) -> bool:
    """Whether the last two attempts resumed from the same step in memory, and both failed at once.

    `cause` is that of the current attempt, if it is only now ending.
    """
    tries = job.attempts.recent[-2:]
    return len(tries) == 2 and all(
        each.resume_source is ResumeSource.MEMORY
        and each.resume_step == job.current.resume_step
        and each.failed_early
        and (each.cause or cause) in OWN_FAULTS
        for each in tries
    )


def note_failed_restore(job: Job, step: MemoryStep) -> None:
    job.memory.failed_restores = (*job.memory.failed_restores, step)[-KEPT_FAILURES:]


def correct_ledger(state: State, job: Job, point: ResumePoint) -> None:
    """Correct the ledger, now that it is known where the next attempt starts.

    When the last attempt stopped, the work up to its newest reported memory step stayed productive and
    the rest was booked as lost. The step that is really used can be older or newer. Time is shared
    out between steps evenly.
    """
    memory = job.memory
    reported = memory.last_step
    stored = job.checkpoints.step or 0
    resumed = point.step or 0
    if job.attempts.recent:
        last = job.current
        if not point.memory and resumed <= stored:
            last.lost_seconds += job.ledger.lose_memory(1, state.now)
        elif reported is not None and resumed < reported:
            share = min(1, (reported - resumed) / max(1, reported - stored))
            last.lost_seconds += job.ledger.lose_memory(share, state.now)
        elif point.memory and point.memory.attempt == last.number:
            covered = max(reported or 0, stored)
            share = (resumed - covered) / max(1, max(job.progress.step or 0, resumed) - covered)
            last.lost_seconds -= job.ledger.regain(max(0, share) * last.lost_seconds)
        if last.cause in FAULTS and (point.memory or reported is not None):
            memory.hits += point.memory is not None
            memory.misses += point.memory is None
    if not point.memory:
        job.ledger.keep(state.now)
    memory.step = point.memory.step if point.memory else None
    memory.dropped_step = None


def drop(job: Job) -> None:
    """The job gives up all its pods, and their memory with them. Its next start corrects the ledger."""
    if job.memory.step is not None:
        job.memory.dropped_step = job.memory.step
        job.memory.step = None


def write_off(state: State, job: Job) -> None:
    """The job has ended, so whatever only memory covered is lost."""
    if job.ledger.in_memory:
        job.current.lost_seconds += job.ledger.lose_memory(1, state.now)
