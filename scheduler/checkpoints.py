"""How often to save, and which checkpoint to resume from."""

import math

from sliceway.scheduler.job import Job
from sliceway.scheduler.spec import Settings

DAY = 86400
SHORTEST_INTERVAL = 30
LONGEST_INTERVAL = DAY
# The configured failure rate weighs as much as this many observed faults, or a week if that is less.
PRIOR_FAULTS = 5
# With no sight of a job's checkpoints, it is taken to save this often.
ASSUMED_INTERVAL = 1800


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
    """The newest that has not failed to restore. If all have, the oldest: never start over unasked."""
    usable = [step for step in committed if step not in job.unrestorable]
    return max(usable) if usable else min(committed, default=None)


def failed_to_restore(job: Job) -> bool:
    """Whether the current attempt is the second in a row to crash between resuming and its first step.

    One such crash is not enough: start-up is when most things fail, and a skipped checkpoint is lost work.
    """
    step = job.current.resume_step
    if step is None or step in job.unrestorable or not job.shows_progress or job.last_failure is None:
        return False
    tries = job.attempts[-2:]
    same_way = len(tries) == 2 and all(each.resume_step == step and not each.progressed for each in tries)
    return same_way and job.last_failure.attempt == tries[0].number


def seconds_at_risk(job: Job, now: float) -> float:
    """The work that evicting the job would lose, if it had no chance to save first."""
    unsaved = job.ledger.at_risk(now)
    return unsaved if job.checkpoints_known else min(unsaved, ASSUMED_INTERVAL / 2)
