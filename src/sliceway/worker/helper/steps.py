"""`report_step` and `should_save`: the training program's side of the board."""

from __future__ import annotations

import faulthandler
import json
import os
import time
from contextlib import suppress
from typing import SupportsInt

from sliceway.worker.helper.control_file import (
    ENV_FOLDER,
    STACKS_PREFIX,
    STACKS_SIGNAL,
    ControlFile,
    ControlState,
)
from sliceway.worker.helper.step_timing import StepTimer

# If the stop that a last save announced never comes, training goes on.
_LONGEST_HOLD_SECONDS = 900.0
_POLL_SECONDS = 0.01


def report_step(step: SupportsInt) -> None:
    """Tells Sliceway that this step is done, for progress, hang detection and goodput."""
    _call(step, asking=False)


def should_save(step: SupportsInt) -> bool:
    """Whether to save a checkpoint of this step now. Every rank must ask about the same steps.

    All get the same answer. After the save that precedes a planned stop, the next call about a later
    step waits for that stop; signal handlers and other threads still run.
    """
    return _call(step, asking=True)


class _Caller:
    """What one process has reported and been told."""

    def __init__(self, folder: str) -> None:
        self.pid = os.getpid()
        self._file = ControlFile(folder)
        self._pace = StepTimer()
        self._asked = -1
        self._answer = False
        self._last_saved_at = 0.0
        with suppress(OSError, RuntimeError):
            stacks = os.open(f"{folder}/{STACKS_PREFIX}{self.pid}", os.O_WRONLY | os.O_CREAT, 0o600)
            faulthandler.register(STACKS_SIGNAL, file=stacks, all_threads=True)

    def call(self, step: int, asking: bool) -> bool:
        arrived = time.monotonic()
        self._pace.reach(step, arrived)
        while True:
            with self._file.edit() as control:
                control.step_seconds = self._pace.step_seconds or control.step_seconds
                control.save_seconds = self._pace.save_seconds or control.save_seconds
                must_wait = self._is_past_last_save(control, step) or (asking and control.is_undecided(step))
                if not (must_wait and self._file.has_agent()):
                    self._pace.leave_out(time.monotonic() - arrived)
                    control.step = max(control.step, step)
                    return asking and self._ask(control, step)
            time.sleep(_POLL_SECONDS)

    def _is_past_last_save(self, control: ControlState, step: int) -> bool:
        if not control.plans or not control.plans[-1].last:
            return False
        in_time = time.monotonic() < self._last_saved_at + _LONGEST_HOLD_SECONDS
        return control.plans[-1].step <= self._asked < step and in_time

    def _ask(self, control: ControlState, step: int) -> bool:
        if step <= self._asked:
            return step == self._asked and self._answer
        if control.plans and self._asked < control.plans[-1].step <= step:
            self._last_saved_at = time.monotonic()
        self._answer = control.is_due(self._asked, step)
        self._asked = step
        control.asked = max(control.asked, step)
        if self._answer:
            control.saves += 1
            self._pace.begin_save()
        return self._answer


def _connect() -> _Caller | None:
    folder = os.environ.get(ENV_FOLDER)
    try:
        return _Caller(folder) if folder else None
    except OSError:
        return None


def _call(step: SupportsInt, asking: bool) -> bool:
    global _caller
    if _caller is not None and _caller.pid != os.getpid():
        _caller = _connect()  # a forked child would share its parent's lock
    if _caller is None:
        return False
    number = int(step)
    try:
        return _caller.call(number, asking)
    except (OSError, json.JSONDecodeError):
        return False  # nothing that befalls the board may end training


# On import, so that a hang before the first step has stacks too.
_caller = _connect()
