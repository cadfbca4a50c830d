"""How often a job should save, to storage and to memory."""

import math

from sliceway.scheduler.lifecycle import memory
from sliceway.scheduler.model.spec import Settings
from sliceway.scheduler.model.training.job import Job

DAY = 86400
SHORTEST_INTERVAL = 30  # for storage
LONGEST_INTERVAL = DAY
CHEAPEST_MEMORY_SAVE = 0.001
# The configured failure rate weighs as much as this many observed faults, or a week if that is less.
PRIOR_FAULTS = 5
# The share of faults that memory is assumed not to cover in a gang of several slices, until some are seen.
PRIOR_MEMORY_MISSES = 0.05


def daly(save: float, mean_time_to_failure: float) -> float:
    """The computing time between saves that wastes least: Daly (2006), equation 37."""
    if save >= 2 * mean_time_to_failure:
        return mean_time_to_failure
    ratio = save / (2 * mean_time_to_failure)
    return math.sqrt(2 * save * mean_time_to_failure) * (1 + math.sqrt(ratio) / 3 + ratio / 9) - save


def interval(job: Job, settings: Settings, now: float) -> float | None:
    """The computing time between saves to storage. `auto` counts only the faults that need storage."""
    chosen = job.spec.checkpoint_interval
    if not isinstance(chosen, str):
        return chosen
    rate = _faults_per_second(job, settings, now)
    if job.spec.memory:
        rate *= _share_needing_storage(job)
    if not rate:
        return LONGEST_INTERVAL
    save = settings.save_seconds if job.checkpoints.save_seconds is None else job.checkpoints.save_seconds
    return min(LONGEST_INTERVAL, max(SHORTEST_INTERVAL, daly(save, 1 / rate)))


def memory_interval(job: Job, settings: Settings, now: float) -> float | None:
    """The computing time between in-memory checkpoints, unless the job has none or counts steps."""
    spec = job.spec.memory
    if spec is None or spec.steps:
        return None
    if spec.interval is not None and not isinstance(spec.interval, str):
        return spec.interval
    rate = _faults_per_second(job, settings, now)
    if not rate:
        return LONGEST_INTERVAL
    save = settings.memory_save_seconds if job.memory.save_seconds is None else job.memory.save_seconds
    return min(LONGEST_INTERVAL, daly(max(CHEAPEST_MEMORY_SAVE, save), 1 / rate))


def _faults_per_second(job: Job, settings: Settings, now: float) -> float:
    """The configured rate for a gang of this size, moved toward the rate that the job has seen."""
    hosts = (len(job.slices) or job.spec.slices) * job.spec.shape.hosts
    configured = hosts * settings.faults_per_thousand_host_days / 1000 / DAY
    prior_seconds = min(PRIOR_FAULTS / configured, 7 * DAY) if configured else DAY
    return (configured * prior_seconds + job.attempts.restarts) / (prior_seconds + job.time_held(now))


def _share_needing_storage(job: Job) -> float:
    if not memory.is_working(job):
        return 1
    # A lone slice has no other to copy from when it loses a host.
    prior = PRIOR_MEMORY_MISSES if len(job.slices) > 1 else 1
    seen = job.memory
    return (prior * PRIOR_FAULTS + seen.misses) / (PRIOR_FAULTS + seen.hits + seen.misses)
