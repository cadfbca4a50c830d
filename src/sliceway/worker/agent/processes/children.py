"""The agent's children: starting a process group, reaping, and finding those that left it."""

import asyncio
import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36


class Group:
    """A command and whatever it starts, in a process group of their own."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str], stdout: int, stderr: int) -> None:
        # A background group that read the terminal would be stopped.
        stdin = subprocess.DEVNULL if os.isatty(0) else None
        self.leader = subprocess.Popen(
            command, env=env, stdin=stdin, stdout=stdout, stderr=stderr, process_group=0
        )
        self.exit_code: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._empty = False

    def send(self, number: int) -> None:
        if self._empty:
            return  # its id may belong to another by now
        try:
            os.killpg(self.leader.pid, number)
        except ProcessLookupError:
            self._empty = True
        except PermissionError:
            pass

    def is_empty(self) -> bool:
        self.send(0)
        return self._empty


class Children:
    """Makes this process the parent of its descendants' orphans, and reaps them all."""

    def __init__(self) -> None:
        # The leaders of process groups that are not the worker's: a standby, and the log pattern's matcher.
        self.spared: set[int] = set()
        self._groups: dict[int, Group] = {}
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self.reap)

    def start(self, command: Sequence[str], env: Mapping[str, str], stdout: int, stderr: int) -> Group:
        group = Group(command, env, stdout, stderr)
        self._groups[group.leader.pid] = group
        return group

    def reap(self) -> bool:
        """Returns whether any child is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if group := self._groups.pop(pid, None):
                code = group.leader.returncode = os.waitstatus_to_exitcode(status)
                group.exit_code.set_result(code if code >= 0 else 128 - code)

    def send_all(self, number: int) -> bool:
        """Signals the worker's processes, in whatever group. Returns whether there was one to signal."""
        if not self.reap():
            return False
        found = False
        for process in self.of_worker():
            with suppress(psutil.Error):
                process.send_signal(number)
                found = True
        return found

    def of_worker(self) -> list[psutil.Process]:
        """Every descendant that does not belong to one of `spared`, parents before their children."""
        return [process for process, owner in self._owners() if owner is None]

    def of_spared(self, leader: int) -> list[psutil.Process]:
        return [process for process, owner in self._owners() if owner == leader]

    def _owners(self) -> list[tuple[psutil.Process, int | None]]:
        """Each descendant, with the spared process that it descends from or shares a group with."""
        try:
            descendants = psutil.Process().children(recursive=True)
        except (OSError, psutil.Error):
            return []  # there is no /proc
        owners: dict[int, int] = {}
        for process in descendants:
            with suppress(OSError, psutil.Error):
                group = os.getpgid(process.pid)
                if group in self.spared:
                    owners[process.pid] = group
                elif process.ppid() in owners:
                    owners[process.pid] = owners[process.ppid()]
        return [(process, owners.get(process.pid)) for process in descendants]
