"""Writes to pods and nodes. Jobs take turns, so that a huge launch does not delay other jobs."""

import asyncio
import logging
import math
import random
import time
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable
from functools import partial

from sliceway import backoff
from sliceway.controller.runtime.error_guard import ErrorGuard
from sliceway.kube.client import ApiError

log = logging.getLogger(__name__)

Write = Callable[[], Awaitable[object]]
FIRST_RETRY_SECONDS = 0.1
LONGEST_RETRY_SECONDS = 5.0
LONGEST_REFUSED_RETRY_SECONDS = 60.0
# After a transient error the server may be overloaded, so the worker rests before its next write.
REST_SECONDS = 0.2
# While a job recovers, other jobs with a backlog this long pause, which keeps the API server's answers quick.
# A pause is short and rare, so that a job that keeps failing cannot hold up a launch.
LONG_BACKLOG = 256
LONGEST_PAUSE_SECONDS = 1.0
SECONDS_BETWEEN_PAUSES = 5.0


class FairWorkQueue:
    """A write that raises ApiError is tried again, so each must check that it is still wanted."""

    def __init__(self, concurrency: int, guard: ErrorGuard) -> None:
        self._concurrency = concurrency
        self._guard = guard
        self._waiting: OrderedDict[str, deque[tuple[Write, int]]] = OrderedDict()
        self._available = asyncio.Semaphore(0)
        self._recovering: set[str] = set()
        self._paused_at = -math.inf
        self._pause: asyncio.TimerHandle | None = None
        self._held_back = 0  # writes that came up during the pause

    def submit(self, owner: str, write: Write, tries: int = 0) -> None:
        """`owner` is a job's UID, or empty for a write that is no job's."""
        self._waiting.setdefault(owner, deque()).append((write, tries))
        self._available.release()

    def set_recovering(self, owner: str, recovering: bool) -> None:
        if not recovering:
            self._recovering.discard(owner)
            if not self._recovering:
                self._resume()
        elif owner not in self._recovering:
            self._recovering.add(owner)
            if time.monotonic() >= self._paused_at + SECONDS_BETWEEN_PAUSES and self._has_long_backlog():
                self._paused_at = time.monotonic()
                self._pause = self._guard.call_later(LONGEST_PAUSE_SECONDS, self._resume)

    def _has_long_backlog(self) -> bool:
        return any(len(writes) >= LONG_BACKLOG for writes in self._waiting.values())

    def _resume(self) -> None:
        if self._pause:
            self._pause.cancel()
            self._pause = None
        for _ in range(self._held_back):
            self._available.release()
        self._held_back = 0

    def _next_owner(self) -> str | None:
        for owner, writes in self._waiting.items():
            if self._pause is None or len(writes) < LONG_BACKLOG or owner in self._recovering:
                return owner
        return None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(self._concurrency):
                tasks.create_task(self._work())

    async def _work(self) -> None:
        while True:
            await self._available.acquire()
            if (owner := self._next_owner()) is None:
                self._held_back += 1
                continue
            writes = self._waiting[owner]
            write, tries = writes.popleft()
            if writes:
                self._waiting.move_to_end(owner)
            else:
                del self._waiting[owner]
            with self._guard.working_for(owner):
                await self._try(owner, write, tries + 1)

    async def _try(self, owner: str, write: Write, tries: int) -> None:
        try:
            await write()
        except ApiError as error:
            if not error.transient:
                log.warning("a write was refused: %s", error, extra={"jobUid": owner})
            longest = LONGEST_RETRY_SECONDS if error.transient else LONGEST_REFUSED_RETRY_SECONDS
            delay = backoff.delay(tries, FIRST_RETRY_SECONDS, longest, random.random())
            self._guard.call_later(delay, partial(self.submit, owner, write, tries))
            if error.transient:
                await asyncio.sleep(REST_SECONDS)
