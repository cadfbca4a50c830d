"""When a forecast is worth making, and which of its starts are worth telling."""

from collections.abc import Mapping

from sliceway.scheduler.reexplain import queued_jobs
from sliceway.scheduler.state import State

# Each new start costs a write of the job's status, so one that has hardly moved stays as it is.
SMALLEST_CHANGE_SECONDS = 2
SMALLEST_CHANGE_OF_WAIT = 0.02


def jobs_to_forecast(state: State) -> list[str]:
    """The queued jobs, unless no time limit could determine any start."""
    waiting = [job.id for job in queued_jobs(state)]
    started = state.census().started.values()
    return waiting if waiting and any(job.slices and job.spec.time_limit for job in started) else []


def replace_with(state: State, starts: Mapping[str, float]) -> list[str]:
    """Returns the jobs whose expected start has changed."""
    before = state.expected_starts
    after = {}
    for job, start in starts.items():
        margin = max(SMALLEST_CHANGE_SECONDS, SMALLEST_CHANGE_OF_WAIT * (start - state.now))
        after[job] = before[job] if job in before and abs(before[job] - start) <= margin else start
    state.expected_starts = after
    return [job for job in before | after if before.get(job) != after.get(job)]
