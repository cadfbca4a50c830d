"""Scanning the checkpoint folder for as long as an attempt runs."""

import asyncio
import time
from collections.abc import Callable

from sliceway.worker.agent.async_wait import happens, in_thread
from sliceway.worker.agent.checkpoints import scan
from sliceway.worker.protocol import coordinator_pb2 as pb

_EAGER_SECONDS = 30.0  # for this long after a save began, scan more often


class CheckpointWatch:
    """Sends the list whenever it changes, and scans once more after the attempt has ended."""

    def __init__(self, start: pb.Start, send: Callable[[pb.Checkpoints], None]) -> None:
        self._start = start
        self._send = send
        self._sent: pb.Checkpoints | None = None
        self._wake = asyncio.Event()

    def expect_change(self) -> None:
        """Scans at once, and then often for a while."""
        self._wake.set()

    async def run(self, stopping: asyncio.Event, ended: asyncio.Event) -> None:
        layout = self._start.watch
        scanner = scan.Scanner(layout)
        eager, idle = (1.0, 10.0) if scan.is_remote(layout) else (0.1, 1.0)
        eager_until = 0.0
        while True:
            is_last = ended.is_set()
            began = time.monotonic()
            scanning = in_thread(scanner.scan)
            await asyncio.wait([scanning], timeout=scan.SECONDS)
            if not scanning.done():
                self._report(scan.no_answer(layout))
            self._report(await scanning)
            if is_last:
                return
            now = time.monotonic()
            pause = eager if stopping.is_set() or now < eager_until else idle
            # A huge folder must not keep the agent busy all the time.
            if await happens(self._wake, max(pause, min(now - began, idle))):
                self._wake.clear()
                eager_until = time.monotonic() + _EAGER_SECONDS

    def _report(self, found: pb.Checkpoints) -> None:
        found.attempt = self._start.attempt
        if found != self._sent:
            self._sent = found
            self._send(found)
