"""Pod writes, a bounded number at a time and in turns between jobs, so that a huge launch delays nobody."""

import asyncio
import logging
import random
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable

from sliceway.controller.runtime.poison_jobs import working_for
from sliceway.kube.client import ApiError

log = logging.getLogger(__name__)

Write = Callable[[], Awaitable[object]]
LONGEST_PAUSE = 5.0


def pause(tries: int, longest: float = LONGEST_PAUSE) -> float:
    """How long to wait before trying again."""
    return min(longest, 0.1 * 2.0 ** min(tries, 20)) * random.uniform(0.75, 1)


class FairWorkQueue:
    """A write that raises ApiError is tried again, so each must check that it is still wanted."""

    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        self._waiting: OrderedDict[str, deque[tuple[Write, int]]] = OrderedDict()
        self._available = asyncio.Semaphore(0)

    def submit(self, owner: str, write: Write, tries: int = 0) -> None:
        if owner not in self._waiting:
            self._waiting[owner] = deque()
        self._waiting[owner].append((write, tries))
        self._available.release()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(self._concurrency):
                tasks.create_task(self._work())

    async def _work(self) -> None:
        while True:
            await self._available.acquire()
            owner, writes = next(iter(self._waiting.items()))
            write, tries = writes.popleft()
            if writes:
                self._waiting.move_to_end(owner)
            else:
                del self._waiting[owner]
            try:
                with working_for(owner):
                    await write()
            except ApiError as error:
                if not error.transient:
                    log.warning("a write was refused: %s", error, extra={"jobUid": owner})
                delay = pause(tries, LONGEST_PAUSE if error.transient else 60)
                asyncio.get_running_loop().call_later(delay, self.submit, owner, write, tries + 1)
                if error.transient:
                    await asyncio.sleep(
                        pause(1)
                    )  # the server is struggling, and the next write would fail too


async def ignore_gone(write: Awaitable[object]) -> bool:
    """False if the object has gone, or another has taken its name."""
    try:
        await write
    except ApiError as error:
        if error.status not in (404, 409):
            raise
        return False
    return True
