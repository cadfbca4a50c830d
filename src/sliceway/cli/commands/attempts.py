"""A job's attempts for people: where each resumed from, and what it lost."""

import time

from sliceway.api.durations import format_duration
from sliceway.api.names import parse_time
from sliceway.api.status import Attempt
from sliceway.cli.terminal import print_table
from sliceway.scheduler import ResumeSource
from sliceway.words import counted


def source(step: int | None, stated: str | None) -> str | None:
    """Where a step was read from. A controller that does not say knows only storage."""
    return None if step is None else stated or ResumeSource.STORAGE.value


def resumed_from(step: int | None, stated: str | None) -> str | None:
    """Such as "118 (Memory)", or None for a fresh start."""
    return None if step is None else f"{step} ({source(step, stated)})"


def lost(attempt: Attempt) -> str | None:
    """The work that had to be done again, such as "12s (2 steps)"."""
    seconds = None if attempt.lost_seconds is None else format_duration(attempt.lost_seconds)
    steps = None if attempt.lost_steps is None else counted(attempt.lost_steps, "step")
    return f"{seconds} ({steps})" if seconds and steps else seconds or steps


def print_attempts(attempts: list[Attempt], indent: str = "") -> None:
    """Prints one row for each attempt. DOWN is the time from its end to the start of the next."""
    rows = []
    for attempt, following in zip(attempts, [*attempts[1:], None], strict=True):
        start = parse_time(attempt.started_at) if attempt.started_at else None
        end = parse_time(attempt.ended_at) if attempt.ended_at else None
        restart = parse_time(following.started_at) if following and following.started_at else None
        rows.append(
            (
                attempt.number,
                attempt.slices,
                resumed_from(attempt.resume_step, attempt.resume_source),
                start and format_duration(max(0, round((end or time.time()) - start))),
                lost(attempt),
                format_duration(restart - end) if restart and end else None,
                ": ".join(each for each in (attempt.cause, attempt.message) if each) or "(running)",
            )
        )
    print_table(("#", "SLICES", "FROM STEP", "RAN", "LOST", "DOWN", "ENDED BY"), rows, indent)
