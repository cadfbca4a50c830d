"""Kubernetes Events. They are best effort: written at a limited rate, and dropped when too many wait."""

import asyncio
import time
from collections import Counter
from contextlib import suppress

from sliceway.api.names import format_time
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client, Json

BACKLOG = 1000
BACKLOG_PER_OBJECT = 20  # so that one object cannot crowd out the Events of all the others
PER_SECOND = 50


class EventRecorder:
    """`record` queues an Event without waiting, and `run` writes the queue."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._waiting: asyncio.Queue[tuple[str, Json]] = asyncio.Queue(BACKLOG)
        self._waiting_by_uid = Counter[str]()

    def record(self, about: Json, reason: str, message: str, warning: bool = False) -> None:
        """`about` is an object reference: apiVersion, kind, name, uid, and any namespace."""
        if self._waiting.full() or self._waiting_by_uid[about["uid"]] >= BACKLOG_PER_OBJECT:
            return
        now = format_time(time.time())
        event = {
            "metadata": {"name": f"{about['name'][:200].rstrip('.-')}.{time.time_ns():x}"},
            "involvedObject": about,
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:1000],
            "source": {"component": "sliceway"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        self._waiting.put_nowait((about.get("namespace", "default"), event))
        self._waiting_by_uid[about["uid"]] += 1

    async def run(self) -> None:
        while True:
            namespace, event = await self._waiting.get()
            self._waiting_by_uid -= Counter([event["involvedObject"]["uid"]])
            with suppress(ApiError):
                await self._client.create(paths.events(namespace), event, type=bytes)
            await asyncio.sleep(1 / PER_SECOND)
