"""Reading steps from the worker's output with the job's `progress.logPattern`."""

import json
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from sliceway import backoff
from sliceway.worker import bundle
from sliceway.worker.agent.output import matcher
from sliceway.worker.helper.step_timing import StepTimer

_MOST_WAITING_BYTES = 4 << 20
_LONGEST_WAIT_SECONDS = 1.0


class LogSteps:
    """Hands lines to a matcher process from a thread, and keeps the newest step in `timer`.

    `spared` is the set of process ids that the agent leaves alone when it kills the worker.
    """

    def __init__(self, pattern: str, spared: set[int], complain: Callable[[str], None]) -> None:
        self.timer = StepTimer()
        self._pattern = pattern
        self._spared = spared
        self._complain = complain
        self._problem = ""
        self._changed = threading.Condition()
        self._waiting = bytearray()
        self._arrived_at = 0.0
        self._busy = True  # the first batch is empty, and only shows whether the pattern compiles
        self._closed = False
        self._process: subprocess.Popen[bytes] | None = None
        threading.Thread(target=self._run, daemon=True).start()

    def feed(self, lines: bytes) -> None:
        """Takes whole lines. In a flood it slows the caller for a second at most, then drops the backlog."""
        with self._changed:
            has_room = self._changed.wait_for(
                lambda: self._closed or len(self._waiting) < _MOST_WAITING_BYTES, _LONGEST_WAIT_SECONDS
            )
            if self._closed or not has_room:
                self._waiting.clear()
            self._waiting += lines
            self._arrived_at = time.monotonic()
            self._changed.notify_all()

    def is_caught_up(self) -> bool:
        with self._changed:
            return self._closed or not (self._busy or self._waiting)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            if self._process:
                self._process.kill()

    def _run(self) -> None:
        """Starts the matcher again whenever it dies, for instance because the worker killed it."""
        failures = 0
        while not self._closed:
            with suppress(OSError, ValueError), self._start() as process:
                try:
                    self._serve(process)
                finally:
                    process.kill()
                    self._spared.discard(process.pid)
            failures += 1
            time.sleep(backoff.delay(failures, 0.05, 10))

    def _start(self) -> "subprocess.Popen[bytes]":
        process = self._process = subprocess.Popen(
            [*bundle.own_python(), matcher.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self._spared.add(process.pid)
        return process

    def _serve(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin and process.stdout
        pattern = self._pattern.encode()
        process.stdin.write(b"%d\n%b" % (len(pattern), pattern))
        batch = b""
        arrived_at = 0.0
        while not self._closed:
            process.stdin.write(b"%d\n%b" % (len(batch), batch))
            process.stdin.flush()
            answer = json.loads(process.stdout.readline())
            if "step" in answer:
                self.timer.reach(answer["step"], arrived_at)
            if answer.get("problem", self._problem) != self._problem:
                self._problem = answer["problem"]
                self._complain(f"sliceway: {self._problem}")
            with self._changed:
                self._busy = False
                self._changed.wait_for(lambda: self._closed or self._waiting)
                self._busy = True
                batch = bytes(self._waiting)
                arrived_at = self._arrived_at
                self._waiting.clear()
                self._changed.notify_all()
