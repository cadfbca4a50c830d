"""Passes a worker's output through unchanged, keeping its tail and reading steps from it."""

import asyncio
import os
import re
import select
import threading
import time
from contextlib import suppress

from sliceway.worker.agent.async_wait import in_thread
from sliceway.worker.helper.step_timing import StepTimer

STDOUT, STDERR = 1, 2

_TAIL_BYTES = 2048
_LONGEST_LINE = 16_384  # of a longer one, only the end is searched for a step
_LINE_END = re.compile(rb"[\r\n]")


class Console:
    """The agent's own standard output and error."""

    def __init__(self) -> None:
        self._mid_line = {STDOUT: False, STDERR: False}

    def write(self, stream: int, data: bytes) -> None:
        """Blocks as the worker's own write would have. If nobody reads any more, the data is dropped."""
        self._mid_line[stream] = not data.endswith(b"\n")
        rest = memoryview(data)
        with suppress(OSError):
            while rest:
                try:
                    rest = rest[os.write(stream, rest) :]
                except BlockingIOError:
                    select.select([], [stream], [])

    async def say(self, line: str, stream: int = STDOUT) -> None:
        """Prints a line of the agent's own, at the start of a line."""

        def write() -> None:
            for unfinished in (STDERR, STDOUT):
                if self._mid_line[unfinished]:
                    self.write(unfinished, b"\n")
            self.write(stream, f"{line}\n".encode(errors="replace"))

        await asyncio.wait([in_thread(write)], timeout=2)


class Output:
    """One attempt's two pipes, each copied by a thread so that a slow reader never blocks the agent."""

    def __init__(self, console: Console, pattern: re.Pattern[str] | None) -> None:
        self.pace = StepTimer()
        self._console = console
        self._pattern = pattern
        self._tail = b""
        self._lock = threading.Lock()
        self._open: set[int] = set()

    def open(self, stream: int) -> int:
        """Returns the end to write to, which the caller closes."""
        source, sink = os.pipe()
        self._open.add(source)
        threading.Thread(target=self._copy, args=(source, stream), daemon=True).start()
        return sink

    def tail(self) -> str:
        tail = self._tail
        if len(tail) == _TAIL_BYTES:
            tail = tail.partition(b"\n")[2].strip() or tail  # whole lines, if there are any
        return tail.decode(errors="replace").strip("\r\n")

    def is_caught_up(self) -> bool:
        """Whether all that was written so far is in the tail."""
        with self._lock:
            return not select.select(list(self._open), [], [], 0)[0]

    def is_closed(self) -> bool:
        return not self._open

    def _copy(self, source: int, stream: int) -> None:
        unfinished = b""
        while True:
            select.select([source], [], [])
            with self._lock:
                data = os.read(source, 65_536)
                self._tail = (self._tail + data)[-_TAIL_BYTES:]
                if self._pattern:
                    *lines, unfinished = _LINE_END.split(unfinished + (data or b"\n"))
                    unfinished = unfinished[-_LONGEST_LINE:]
                    self._read_step(self._pattern, lines)
                if not data:
                    self._open.remove(source)
                    os.close(source)
                    return
            self._console.write(stream, data)

    def _read_step(self, pattern: re.Pattern[str], lines: list[bytes]) -> None:
        for line in reversed(lines):
            if found := pattern.search(line[-_LONGEST_LINE:].decode(errors="replace")):
                with suppress(ValueError, TypeError):
                    if (step := int(found[1])) < 2**63:
                        return self.pace.reach(step, time.monotonic())
        return None
