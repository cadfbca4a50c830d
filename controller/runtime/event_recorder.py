"""Kubernetes Events. They are a courtesy: written last, and dropped when too many wait."""

import asyncio
import time
from contextlib import suppress

from sliceway.api.names import format_time
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client, Json

BACKLOG = 1000
PER_SECOND = 50


class EventRecorder:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._waiting: asyncio.Queue[tuple[str, Json]] = asyncio.Queue(BACKLOG)

    def record(self, about: Json, reason: str, message: str, warning: bool = False) -> None:
        """`about` is an object reference: apiVersion, kind, name, uid, and any namespace."""
        now = format_time(time.time())
        event = {
            "metadata": {"name": f"{about['name'][:200]}.{time.time_ns():x}"},
            "involvedObject": about,
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:1000],
            "source": {"component": "sliceway"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        with suppress(asyncio.QueueFull):
            self._waiting.put_nowait((about.get("namespace", "default"), event))

    async def run(self) -> None:
        while True:
            namespace, event = await self._waiting.get()
            with suppress(ApiError):
                await self._client.create(paths.events(namespace), event, type=bytes)
            await asyncio.sleep(1 / PER_SECOND)
