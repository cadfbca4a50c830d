"""Records what jobs and serving replicas use, for `sliceway usage`."""

import asyncio
import logging
import time
from contextlib import suppress

from sliceway.controller.context import Context
from sliceway.kube.client import ApiError
from sliceway.scheduler import Reading
from sliceway.usage import counting
from sliceway.usage.records import Journal, NewerRecord
from sliceway.usage.store import UsageStore

log = logging.getLogger(__name__)

# A count costs two writes however many jobs run, and none if no chips are held.
COUNT_SECONDS = 5
SHORTEST_PAUSE_SECONDS = 0.5


class UsageRecorder:
    """A count that fails loses nothing, because the next one starts from the same totals."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = UsageStore(context.client)
        self._deleted: dict[str, Reading] = {}  # jobs' last readings, until they are stored
        self._due = asyncio.Event()
        self._problem = ""

    def job_deleted(self, uid: str) -> None:
        """Call this before the core is told. Nothing else holds the job's totals now, so it counts soon."""
        now = time.time()
        if uid not in self._deleted and (reading := self._context.driver.core.reading(uid, now)):
            ended_at = now if reading.finished_at is None else reading.finished_at
            self._deleted[uid] = reading._replace(finished_at=ended_at)
            self._due.set()

    async def run(self) -> None:
        while True:
            self._due.clear()
            await self._record()
            await asyncio.sleep(COUNT_SECONDS if self._problem else SHORTEST_PAUSE_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._due.wait(), COUNT_SECONDS - SHORTEST_PAUSE_SECONDS)

    async def _record(self) -> None:
        deleted = list(self._deleted)
        try:
            await self._store.record(self._count)
            await self._store.prune(time.time())
        except (ApiError, NewerRecord) as error:
            self._context.metrics.usage_errors.inc()
            if str(error) != self._problem:
                log.warning("cannot record usage yet: %s", error)
            self._problem = str(error)
            return
        self._problem = ""
        for uid in deleted:
            del self._deleted[uid]

    def _count(self, last: Journal) -> Journal:
        core = self._context.driver.core
        now = time.time()
        jobs = [each for each in core.readings(now, last.settled_before) if each.id not in self._deleted]
        return counting.count(last, [*jobs, *self._deleted.values()], core.list_replicas(), now)
