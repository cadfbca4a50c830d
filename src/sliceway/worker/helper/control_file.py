"""The control file: one small locked file through which an agent and its worker's processes talk.

A file, unlike a descriptor, reaches through shell wrappers and torchrun; unlike a socket, it needs no
answer, so a busy or dead agent does not slow a step. Voting on a plan and answering `should_save` both
happen under its lock, which is what makes an accepted vote a promise.

This runs in the training image's Python too, which may be older than Sliceway's own.
"""

from __future__ import annotations

import fcntl
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

ENV_FOLDER = "SLICEWAY_HELPER_DIR"
CONTROL_FILE = "board"  # released helpers open it by this name
STACKS_PREFIX = "stacks-"  # followed by the id of a process that dumps its stacks there on STACKS_SIGNAL
STACKS_SIGNAL = 60 if sys.platform == "linux" else signal.SIGURG  # a real-time signal that nothing else uses

_SIZE = 8192  # the first release's helper reads half of this, which all but the plans for memory fit in
_LOCK_SECONDS = 10.0
_OWN_STALE_SECONDS = 30.0
_PLANS_KEPT = 64  # the older ones serve a process that is some steps behind its siblings


class Plan(NamedTuple):
    """SavePlan of coordinator.proto."""

    step: int
    every: int = 0
    last: bool = False

    def is_due(self, after: int, until: int) -> bool:
        """Whether one of its saves lies past `after` and not past `until`."""
        if until < self.step:
            return False
        latest = until - (until - self.step) % self.every if self.every else self.step
        return latest > after


class ControlState:
    """The file's content. Entries that another version wrote are kept as they are.

    Saves to storage and saves to memory have separate plans and votes. The methods take `memory` to
    say which is meant.
    """

    def __init__(self, content: bytes = b"{}") -> None:
        # Written by the worker. Steps are the highest of any of its processes, and -1 before the first.
        self.step = -1
        self.asked = -1  # the last step for which it asked whether to save to storage
        self.memory_asked = -1
        self.saves = 0
        self.step_seconds = 0.0
        self.save_seconds = 0.0
        self.memory_step = -1  # the newest step known to be sealed in memory on every rank
        self.memory_seconds = 0.0  # how long the last in-memory save blocked
        # The part of a step spent outside collectives, by the slowest process that has reported lately.
        self.own_seconds = -1.0
        self.own_process = 0
        self.own_at = 0.0  # Unix time
        # Written by the agent.
        self.plans: list[Plan] = []
        self.proposed_step = -1  # the first step of a plan that is accepted and not yet decided
        self.proposed_until = 0.0  # Unix time
        self.memory_plans: list[Plan] = []
        self.memory_proposed_step = -1
        self.memory_proposed_until = 0.0
        vars(self).update(json.loads(content))
        self.plans = [Plan(*plan[:3]) for plan in self.plans]
        self.memory_plans = [Plan(*plan[:3]) for plan in self.memory_plans]

    def offer_own_seconds(self, seconds: float) -> None:
        """Keeps this process's figure, unless another of the same worker has just given a higher one."""
        is_stale = time.time() > self.own_at + max(_OWN_STALE_SECONDS, 2 * self.step_seconds)
        if seconds >= self.own_seconds or self.own_process == os.getpid() or is_stale:
            self.own_seconds = seconds
            self.own_process = os.getpid()
            self.own_at = time.time()

    def adopt(self, plan: Plan, memory: bool = False) -> None:
        """Puts a plan in force from its first step on."""
        plans = self.memory_plans if memory else self.plans
        earlier = [old for old in plans if old.step < plan.step]
        plans[:] = [*earlier, plan][-_PLANS_KEPT:]

    def is_due(self, after: int, until: int, memory: bool = False) -> bool:
        """Whether a save is planned for a step above `after` and at most `until`."""
        for plan in reversed(self.memory_plans if memory else self.plans):
            if plan.is_due(after, until):
                return True
            until = min(until, plan.step - 1)
        return False

    def hold(self, step: int, seconds: float, memory: bool = False) -> None:
        """Makes the worker wait before it asks about `step` or a later one. A step of -1 ends the wait."""
        if memory:
            self.memory_proposed_step = step
            self.memory_proposed_until = time.time() + seconds
        else:
            self.proposed_step = step
            self.proposed_until = time.time() + seconds

    def is_undecided(self, step: int, memory: bool = False) -> bool:
        """Whether the answer for this step depends on a vote that is still open."""
        first = self.memory_proposed_step if memory else self.proposed_step
        deadline = self.memory_proposed_until if memory else self.proposed_until
        return 0 <= first <= step and time.time() < deadline


class ControlFile:
    """One process's handle on the control file in a folder."""

    def __init__(self, folder: str, *, create: bool = False) -> None:
        self._threads = threading.RLock()
        self._folder = os.open(folder, os.O_RDONLY)
        try:
            flags = os.O_RDWR | (os.O_CREAT if create else 0)
            self._file = os.open(CONTROL_FILE, flags, 0o600, dir_fd=self._folder)
            if create:
                os.pwrite(self._file, b"{}".ljust(_SIZE), 0)
                # The kernel drops this lock with the agent, however it dies.
                fcntl.flock(self._folder, fcntl.LOCK_EX)
        except OSError:
            os.close(self._folder)
            raise

    def has_agent(self) -> bool:
        try:
            fcntl.flock(self._folder, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        return False

    @contextmanager
    def edit(self) -> Iterator[ControlState]:
        """Raises TimeoutError if a process froze while it had the lock."""
        with self._threads:
            try:
                self._lock()
                control = ControlState(os.pread(self._file, _SIZE, 0).rstrip())
                yield control
                os.pwrite(self._file, json.dumps(vars(control)).encode().ljust(_SIZE), 0)
            finally:
                fcntl.flock(self._file, fcntl.LOCK_UN)

    def close(self) -> None:
        with self._threads:
            os.close(self._file)
            os.close(self._folder)
            self._file = self._folder = -1

    def _lock(self) -> None:
        deadline = time.monotonic() + _LOCK_SECONDS
        while True:
            try:
                return fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise TimeoutError("the control file stayed locked") from None
                time.sleep(0.0005)
