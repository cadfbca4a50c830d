"""Lets a namespace's new jobs into the core in the order in which they were created.

Creation timestamps are whole seconds, and dry runs end in any order. So jobs of one second are ordered by
their resourceVersions, and a job whose dry run has ended waits for those ahead of it.
"""

import asyncio
import time
from bisect import bisect_left, insort
from contextlib import suppress
from dataclasses import dataclass, field

from sliceway.kube.objects import Metadata

# The longest that a job waits for earlier jobs' dry runs. Those then keep their places in the queue.
PATIENCE_SECONDS = 5
# A job that is first seen this soon after its creation timestamp counts as created at that moment.
RECENT_SECONDS = 2
TICK_SECONDS = 1e-6


@dataclass(slots=True, order=True)
class Arrival:
    """A job's place in its namespace's line."""

    created: float
    version: int
    namespace: str = field(compare=False)
    submitted_at: float = field(compare=False)  # final once it has left the line
    left: asyncio.Event = field(default_factory=asyncio.Event, compare=False)


class Arrivals:
    """One line for each namespace, so that a webhook that hangs in one does not hold up the others."""

    def __init__(self) -> None:
        self._lines: dict[str, list[Arrival]] = {}
        self._latest: dict[str, float] = {}  # the newest time of submission in each namespace

    def recall(self, namespace: str, submitted_at: float) -> None:
        """An earlier leader let a job in with this time."""
        self._latest[namespace] = max(submitted_at, self._latest.get(namespace, 0))

    def join(self, metadata: Metadata) -> Arrival:
        now = time.time()
        created = metadata.creation_timestamp.timestamp() if metadata.creation_timestamp else now
        submitted_at = created if created < now - RECENT_SECONDS else now
        arrival = Arrival(created, int(metadata.resource_version), metadata.namespace, submitted_at)
        insort(self._lines.setdefault(metadata.namespace, []), arrival)
        return arrival

    async def wait_for_turn(self, arrival: Arrival) -> None:
        """Returns when no earlier job of the namespace is left in line. Call `leave` next."""
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                while ahead := self._just_ahead(arrival):
                    await ahead.left.wait()
        while self._just_ahead(arrival):
            self.leave(self._lines[arrival.namespace][0])

    def leave(self, arrival: Arrival) -> float:
        """Returns the job's time of submission, which is later than those of the jobs created with it."""
        if not arrival.left.is_set():
            arrival.left.set()
            line = self._lines[arrival.namespace]
            del line[bisect_left(line, arrival)]
            if not line:
                del self._lines[arrival.namespace]
            latest = self._latest.get(arrival.namespace, 0)
            if arrival.submitted_at <= latest < arrival.submitted_at + RECENT_SECONDS + 1:
                arrival.submitted_at = latest + TICK_SECONDS
            self.recall(arrival.namespace, arrival.submitted_at)
        return arrival.submitted_at

    def _just_ahead(self, arrival: Arrival) -> Arrival | None:
        if arrival.left.is_set():
            return None
        line = self._lines[arrival.namespace]
        at = bisect_left(line, arrival)
        return line[at - 1] if at else None
