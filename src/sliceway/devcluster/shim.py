"""Runs one program as a container would: when it ends, so does everything that it started.

This file is run as a script and imports only the standard library, so that it starts in milliseconds.
It reads one line of JSON that says what to run, and answers with one: the process id or an error. After
that, any byte on standard input means SIGTERM, and its end means SIGKILL. So the program cannot outlive
whoever holds that pipe, however they die.
"""

import ctypes
import fcntl
import json
import os
import resource
import select
import signal
import subprocess
import sys
import termios
import time
from contextlib import suppress

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_LONGEST_LINE = 16384
_prctl = ctypes.CDLL(None).prctl


class _StampedLog:
    """Writes records `NANOSECONDS F line`, or `P` for part of a line, much as container runtimes do."""

    def __init__(self, file: int) -> None:
        self.source, self.sink = os.pipe()
        os.set_blocking(self.source, False)
        self._file = file
        self._unfinished = b""

    def copy(self) -> bool:
        """Copies some of what is waiting; false if nothing was."""
        try:
            data = os.read(self.source, 1 << 16)
        except BlockingIOError:
            return False
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        self._write(b"F", lines)
        if len(self._unfinished) > _LONGEST_LINE:
            self.flush()
        return True

    def flush(self) -> None:
        if self._unfinished:
            self._write(b"P", [self._unfinished])
            self._unfinished = b""

    def _write(self, tag: bytes, lines: list[bytes]) -> None:
        now = time.time_ns()
        with suppress(OSError):  # a full disk loses output, as it does on a node
            os.write(self._file, b"".join(b"%d %b %b\n" % (now, tag, line) for line in lines))


def _descendants() -> list[int]:
    """Parents before their children, so that none lives to report its child's death."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
            parent = int(stat.read().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(name))
    found = [os.getpid()]
    for pid in found:
        found.extend(children.pop(pid, ()))
    return found[1:]


def _reap(statuses: dict[int, int]) -> bool:
    """Collects the children that have ended; false once none is left."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses.setdefault(*ended)
    except ChildProcessError:
        return False
    return True


def _prepare_child() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # A shell ignores these for its background jobs, and that would be inherited.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    if os.isatty(0):  # so that Ctrl-C and job control work
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def _answer(**fields: object) -> None:
    with suppress(BrokenPipeError):
        os.write(1, json.dumps(fields).encode() + b"\n")


def main() -> int:
    if not (line := sys.stdin.buffer.readline()):
        return 0
    order = json.loads(line)
    # Orphans become our children rather than init's, whatever session they have moved to.
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)

    try:
        file = os.open(order["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        log = _StampedLog(file)
        logged = (subprocess.DEVNULL, log.sink if order["stamped"] else file, subprocess.STDOUT)
        stdin, stdout, stderr = order["streams"] or logged
        child = subprocess.Popen(
            order["argv"],
            env=order["env"],
            cwd=order["cwd"],
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
            preexec_fn=_prepare_child,
        )
    except (OSError, ValueError) as error:
        _answer(error=str(error))
        return 128
    for each in set(order["streams"]):
        os.close(each)
    _answer(pid=child.pid)

    statuses: dict[int, int] = {}
    while child.pid not in statuses:
        ready = select.select([0, signals, log.source], [], [])[0]
        if 0 in ready:
            if not os.read(0, 64):
                break
            os.kill(child.pid, signal.SIGTERM)
        if log.source in ready:
            log.copy()
        if signals in ready:
            if signal.SIGTERM in os.read(signals, 4096):
                break
            _reap(statuses)
            statuses = {pid: status for pid, status in statuses.items() if pid == child.pid}

    while _reap(statuses):
        for pid in _descendants():
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.005)
    while log.copy():
        pass
    log.flush()
    code = os.waitstatus_to_exitcode(statuses[child.pid])
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main())
