"""Passes a worker's output through unchanged, and reads steps and errors from it."""

import asyncio
import os
import select
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sliceway.worker.agent.async_wait import in_thread
from sliceway.worker.agent.output.diagnosis import Diagnoser, Diagnosis
from sliceway.worker.agent.output.log_pattern import LogSteps
from sliceway.worker.agent.output.log_writer import LogWriter
from sliceway.worker.agent.output.matcher import LONGEST_LINE

STDOUT, STDERR = 1, 2

_HELD_BYTES = 65_536


class Console:
    """The agent's own standard output and error."""

    def __init__(self) -> None:
        self._mid_line = {STDOUT: False, STDERR: False}
        self.log: LogWriter | None = None  # gets a copy of everything

    def write(self, stream: int, data: bytes) -> None:
        """Blocks as the worker's own write would have. If nobody reads any more, the data is dropped."""
        if self.log:
            self.log.add(stream, data)
        self._mid_line[stream] = not data.endswith(b"\n")
        rest = memoryview(data)
        with suppress(OSError):
            while rest:
                try:
                    rest = rest[os.write(stream, rest) :]
                except BlockingIOError:
                    select.select([], [stream], [])

    def write_line(self, line: str, stream: int = STDERR) -> None:
        """Prints a line of the agent's own, at the start of a line. It can block, so call it in a thread."""
        for unfinished in (STDERR, STDOUT):
            if self._mid_line[unfinished]:
                self.write(unfinished, b"\n")
        self.write(stream, f"{line}\n".encode(errors="replace"))

    async def say(self, line: str, stream: int = STDOUT) -> None:
        await asyncio.wait([in_thread(lambda: self.write_line(line, stream))], timeout=2)


class Output:
    """A command's two pipes, each copied by a thread so that a slow reader never blocks the agent.

    Nothing is passed on until `show` is called, so a standby's output is not taken for the attempt's.
    """

    def __init__(self, console: Console) -> None:
        self._console = console
        self._steps: LogSteps | None = None
        self._diagnoser = Diagnoser()
        self._on_fatal: Callable[[Diagnosis], object] | None = None
        self._lock = threading.Lock()
        self._open: set[int] = set()
        self._busy: set[int] = set()  # pipes whose last read has not reached `_steps` yet
        self._showing = threading.Lock()
        self._held: dict[int, bytes] | None = {STDOUT: b"", STDERR: b""}

    @contextmanager
    def pipes(self) -> Iterator[tuple[int, int]]:
        """Gives the ends to write to, for standard output and error, and closes them afterwards."""
        sinks = []
        try:
            for stream in (STDOUT, STDERR):
                source, sink = os.pipe()
                sinks.append(sink)
                self._open.add(source)
                threading.Thread(target=self._copy, args=(source, stream), daemon=True).start()
            yield sinks[0], sinks[1]
        finally:
            for sink in sinks:
                os.close(sink)

    def read_steps(self, steps: LogSteps | None) -> None:
        """Searches for steps in what is written from now on, whether or not it is shown yet."""
        self._steps = steps

    def report_fatal(self, report: Callable[[Diagnosis], object]) -> None:
        """Calls this, from a thread, when an exception has ended one of PyTorch's processes."""
        self._on_fatal = report

    def show(self) -> None:
        """Prints what was held back, and from now on passes everything on."""
        self._showing.acquire()
        held = self._held or {}
        self._held = None

        def print_held() -> None:
            for stream, data in held.items():
                if data:
                    self._console.write(stream, data)
            self._showing.release()

        threading.Thread(target=print_held, daemon=True).start()

    def tail(self) -> str:
        return self._diagnoser.tail()

    def diagnose(self, exit_code: int, exited_at: float) -> Diagnosis:
        with self._lock:
            return self._diagnoser.diagnose(exit_code, exited_at)

    def is_caught_up(self) -> bool:
        """Whether all that was written so far is in the tail, and has been searched for steps."""
        with self._lock:
            if self._busy or select.select(list(self._open), [], [], 0)[0]:
                return False
        return self._steps is None or self._steps.is_caught_up()

    def is_closed(self) -> bool:
        return not self._open and self.is_caught_up()

    def _copy(self, source: int, stream: int) -> None:
        unfinished = b""
        while True:
            select.select([source], [], [])
            with self._lock:
                data = os.read(source, 65_536)
                now = time.time()
                fatal = self._diagnoser.fatal(now) if self._diagnoser.feed(stream, data, now) else None
                self._busy.add(source)
            if fatal and self._on_fatal:
                self._on_fatal(fatal)
            if self._steps:
                text = unfinished + (data or b"\n")
                end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
                unfinished = text[end:][-LONGEST_LINE:]
                if end:
                    self._steps.feed(text[:end])
            with self._lock:
                self._busy.remove(source)
                if not data:
                    self._open.remove(source)
                    os.close(source)
                    return
            self._pass_on(stream, data)

    def _pass_on(self, stream: int, data: bytes) -> None:
        with self._showing:
            if self._held is not None:
                self._held[stream] = (self._held[stream] + data)[-_HELD_BYTES:]
                return
        self._console.write(stream, data)
