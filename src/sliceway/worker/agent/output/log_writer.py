"""Copies each attempt's output to `logs.dir` from a thread, so that slow storage never stalls the program."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from sliceway import backoff
from sliceway.worker.agent.output.log_parts import LogParts, Store
from sliceway.worker.protocol import log_layout

BACKLOG_BYTES = 16 << 20
_LONGEST_LINE = 16 << 10  # a longer one is kept as several
_BATCH_BYTES = 256 << 10
_STAMP_BYTES = len(log_layout.stamp(0))
_ENTRY_BYTES = 128  # what Python needs to hold one, besides its text
_LONGEST_RETRY_SECONDS = 30.0


@dataclass(eq=False)
class _Log:
    parts: LogParts
    dropped: int = 0  # bytes that the backlog had no room for, and that no line has mentioned yet


@dataclass(frozen=True, slots=True)
class _Entry:
    log: _Log
    time: float
    lines: bytes


class LogWriter:
    """Holds output in a bounded backlog until it is written. When that is full, the oldest is dropped."""

    def __init__(self, store: Store, job_folder: str, pod: str, cap: int, say: Callable[[str], None]) -> None:
        self._store = store
        self._job_folder = job_folder
        self._pod = pod
        self._cap = cap
        self._say = say
        self._lock = threading.Lock()  # never held while storage is used
        self._hurry = threading.Event()
        self._log: _Log | None = None
        self._unfinished: dict[int, bytes] = {}  # by stream
        self._backlog = deque[_Entry]()
        self._backlog_bytes = 0
        self._is_writing = False
        threading.Thread(target=self._run, daemon=True).start()

    def begin(self, attempt: int, rank: str) -> None:
        folder = log_layout.rank_folder(self._job_folder, attempt, rank)
        with self._lock:
            self._log = _Log(LogParts(self._store, folder, self._pod, self._cap))

    def add(self, stream: int, data: bytes) -> None:
        """Returns at once. Output between attempts is not kept."""
        with self._lock:
            if self._log is None:
                return
            *lines, rest = (self._unfinished.get(stream, b"") + data).split(b"\n")
            if len(rest) > _LONGEST_LINE:
                lines.append(rest)
                rest = b""
            self._unfinished[stream] = rest
            self._enqueue(self._log, lines)

    def end(self) -> None:
        with self._lock:
            if self._log:
                self._enqueue(self._log, list(filter(None, self._unfinished.values())))
            self._log = None
            self._unfinished = {}
        self._hurry.set()

    def is_written(self) -> bool:
        with self._lock:
            return not (self._backlog or self._is_writing)

    def _enqueue(self, log: _Log, lines: list[bytes]) -> None:
        if not lines:
            return
        if max(map(len, lines)) > _LONGEST_LINE:
            size = _LONGEST_LINE
            lines = [line[at : at + size] for line in lines for at in range(0, len(line) or 1, size)]
        entry = _Entry(log, time.time(), b"\n".join(lines))
        self._backlog.append(entry)
        self._backlog_bytes += len(entry.lines) + _ENTRY_BYTES
        while self._backlog_bytes > BACKLOG_BYTES:
            oldest = self._pop()
            oldest.log.dropped += len(oldest.lines) + 1
        if self._backlog_bytes > BACKLOG_BYTES // 8:
            self._hurry.set()

    def _pop(self) -> _Entry:
        entry = self._backlog.popleft()
        self._backlog_bytes -= len(entry.lines) + _ENTRY_BYTES
        return entry

    def _run(self) -> None:
        while True:
            self._hurry.wait(self._store.seconds)
            self._hurry.clear()
            # What arrives meanwhile waits for the next round, so that a trickle causes few writes.
            until = time.time()
            while entries := self._take(until):
                self._write(entries[0].log.parts, b"".join(map(_stamped, entries)))

    def _take(self, until: float) -> list[_Entry]:
        """The next entries of one log, after a line about any that were dropped."""
        with self._lock:
            self._is_writing = bool(self._backlog) and self._backlog[0].time <= until
            if not self._is_writing:
                return []
            log = self._backlog[0].log
            entries = []
            if log.dropped:
                note = f"sliceway: {log.dropped:,} bytes are missing here, because logs.dir did not keep up"
                entries.append(_Entry(log, self._backlog[0].time, note.encode()))
                log.dropped = 0
            size = 0
            while self._backlog and self._backlog[0].log is log and size < _BATCH_BYTES:
                entries.append(entry := self._pop())
                size += len(entry.lines) + _STAMP_BYTES * (entry.lines.count(b"\n") + 1)
            return entries

    def _write(self, parts: LogParts, lines: bytes) -> None:
        failures = 0
        while lines:
            try:
                lines = lines[parts.write_some(lines) :]
                failures = 0
            except Exception as error:  # each storage driver has errors of its own
                failures += 1
                if failures == 2:  # the first may only mean that the storage cannot append
                    self._say(f"sliceway: cannot write to logs.dir, and will keep trying: {str(error)[:500]}")
                if failures > 1:
                    time.sleep(backoff.delay(failures - 1, 0.5, _LONGEST_RETRY_SECONDS))


def _stamped(entry: _Entry) -> bytes:
    stamp = log_layout.stamp(entry.time)
    return stamp + entry.lines.replace(b"\n", b"\n" + stamp) + b"\n"
