"""How often to save, and which checkpoint to resume from."""

import math

from sliceway.scheduler.model.job import Job
from sliceway.scheduler.model.spec import Settings

DAY = 86400
SHORTEST_INTERVAL = 30
LONGEST_INTERVAL = DAY
# The configured failure rate weighs as much as this many observed faults, or a week if that is less.
PRIOR_FAULTS = 5
# With no sight of a job's checkpoints, it is taken to save this often.
ASSUMED_INTERVAL = 1800
# When more than this many in a row fail to restore, the fault is not theirs.
MOST_SKIPPED = 3
# With no sight of a job's steps, an error this soon after its start may have come from restoring.
RESTORE_SECONDS = 120
KILLED = 128  # exit codes above this mean a signal


def daly(save: float, mean_time_to_failure: float) -> float:
    """The computing time between saves that wastes least: Daly (2006), equation 37."""
    if save >= 2 * mean_time_to_failure:
        return mean_time_to_failure
    ratio = save / (2 * mean_time_to_failure)
    return math.sqrt(2 * save * mean_time_to_failure) * (1 + math.sqrt(ratio) / 3 + ratio / 9) - save


def interval(job: Job, settings: Settings, now: float) -> float | None:
    chosen = job.spec.checkpoint_interval
    if not isinstance(chosen, str):
        return chosen
    hosts = (len(job.slices) or job.spec.slices) * job.spec.shape.hosts
    configured = hosts * settings.faults_per_thousand_host_days / 1000 / DAY
    prior_seconds = min(PRIOR_FAULTS / configured, 7 * DAY) if configured else DAY
    rate = (configured * prior_seconds + job.restarts) / (prior_seconds + job.time_held(now))
    if not rate:
        return LONGEST_INTERVAL
    save = settings.save_seconds if job.save_seconds is None else job.save_seconds
    return min(LONGEST_INTERVAL, max(SHORTEST_INTERVAL, daly(save, 1 / rate)))


def choose_resume_step(job: Job, committed: tuple[int, ...]) -> int | None:
    """The newest that has not failed to restore. If going back has not helped, the newest of all."""
    usable = [step for step in committed if step not in job.unrestorable]
    return max(usable if usable and len(job.unrestorable) <= MOST_SKIPPED else committed, default=None)


def failed_to_restore(job: Job, exit_code: int, now: float) -> bool:
    """Whether the current attempt is the second in a row to crash between resuming and its first step.

    One such crash is not enough: start-up is when most things fail, and a skipped checkpoint is lost work.
    """
    step, tries, last = job.current.resume_step, job.attempts[-2:], job.last_failure
    if step is None or step in job.unrestorable or step != job.checkpoint_step:
        return False
    if last is None or last.exit_code is None or len(tries) < 2 or last.attempt != tries[0].number:
        return False
    if any(each.resume_step != step or each.progressed for each in tries):
        return False
    soon = all((each.ended_at or now) - each.started_at < RESTORE_SECONDS for each in tries)
    return job.shows_progress or (soon and max(exit_code, last.exit_code) <= KILLED)


def seconds_at_risk(job: Job, now: float) -> float:
    """The work that evicting the job would lose, if it had no chance to save first."""
    unsaved = job.ledger.at_risk(now)
    return unsaved if job.checkpoints_known else min(unsaved, ASSUMED_INTERVAL / 2)
