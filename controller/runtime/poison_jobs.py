"""Keeping a defect that one job sets off from ending every term, and so stopping all the others."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sliceway.scheduler.persistence.restore import TakeoverError

# A job behind two internal errors this close together is not just unlucky.
WINDOW_SECONDS = 300
_NOTE = "while working for the job with UID "


def attribute(error: Exception, job: str) -> None:
    error.add_note(_NOTE + job)


@contextmanager
def working_for(job: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        attribute(error, job)
        raise


class PoisonJobTracker:
    """Outlives terms, but not the process: a restart gives every job another chance."""

    def __init__(self) -> None:
        self.skipped: set[str] = set()
        self._last: dict[str, float] = {}

    def learn_from(self, error: BaseException) -> None:
        now = time.monotonic()
        for job in set(_jobs_behind(error)):
            if now < self._last.get(job, -math.inf) + WINDOW_SECONDS:
                self.skipped.add(job)
            self._last[job] = now


def _jobs_behind(error: BaseException) -> Iterator[str]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _jobs_behind(inner)
    if isinstance(error, TakeoverError):
        yield error.job
    for note in getattr(error, "__notes__", ()):
        if note.startswith(_NOTE):
            yield note.removeprefix(_NOTE)
