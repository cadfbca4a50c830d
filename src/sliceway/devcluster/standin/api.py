"""The stand-in nodes' requests to the API server, which are retried as a kubelet's are."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from sliceway import backoff
from sliceway.api.names import format_time
from sliceway.kube.errors import ApiError

T = TypeVar("T")

log = logging.getLogger(__name__)


class RetryingRequests:
    """Sends a limited number of requests at a time, and retries while the API server is away."""

    def __init__(self, at_once: int) -> None:
        self._slots = asyncio.Semaphore(at_once)

    async def send(self, request: Callable[[], Awaitable[T]], alive: asyncio.Event | None = None) -> T | None:
        """Tries until there is an answer, and only while `alive`. None means a refusal, such as "gone"."""
        tries = 0
        while True:
            if alive:
                await alive.wait()
            try:
                async with self._slots:
                    if alive is None or alive.is_set():
                        return await request()
            except ApiError as error:
                # An API server that has just started may refuse everyone for a moment.
                if not error.transient and error.status not in (401, 403):
                    if error.status not in (404, 409):
                        log.warning("refused: %s", error)
                    return None
            tries += 1
            await asyncio.sleep(backoff.delay(tries, first=0.1, longest=2))


def now() -> str:
    return format_time(time.time())
