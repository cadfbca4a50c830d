"""`report_step` and `should_save`: the training program's side of the control file."""

from __future__ import annotations

import faulthandler
import json
import os
import time
from contextlib import suppress
from enum import Enum, auto
from typing import SupportsInt

from sliceway.worker.helper import own_time
from sliceway.worker.helper.control_file import (
    ENV_FOLDER,
    STACKS_PREFIX,
    STACKS_SIGNAL,
    ControlFile,
    ControlState,
)
from sliceway.worker.helper.standby import parking
from sliceway.worker.helper.step_timing import StepTimer

# If the stop that a last save announced never comes, training goes on.
_LONGEST_HOLD_SECONDS = 900.0
_POLL_SECONDS = 0.01


class _Question(Enum):
    NONE = auto()
    STORAGE = auto()
    MEMORY = auto()


def report_step(step: SupportsInt) -> None:
    """Tells Sliceway that this step is done, for progress, hang detection and goodput."""
    _call(step, _Question.NONE)


def should_save(step: SupportsInt) -> bool:
    """Whether to save a checkpoint of this step now. Every rank must ask about the same steps.

    All get the same answer. After the save that precedes a planned stop, the next call about a later
    step waits for that stop; signal handlers and other threads still run.
    """
    return _call(step, _Question.STORAGE)


def is_memory_save_due(step: SupportsInt) -> bool:
    """Reports this step, and says whether to copy it to memory. All ranks get the same answer."""
    return _call(step, _Question.MEMORY)


def record_memory_save(*, sealed_everywhere: int = -1, blocked_seconds: float = 0.0) -> None:
    """Tells the agent the newest step that every rank has sealed, or how long a copy blocked, or both.

    Any thread may call this. The blocked time is left out of the reported step time.
    """
    if client := _own_client():
        with suppress(OSError, json.JSONDecodeError):
            client.record_memory_save(sealed_everywhere, blocked_seconds)


class _Client:
    """One process's connection to the control file, with what it has reported and been told."""

    def __init__(self, folder: str) -> None:
        self.pid = os.getpid()
        self._file = ControlFile(folder)
        self._timer = StepTimer()
        self._own: own_time.OwnShare | None = None
        self._asked = -1
        self._answer = False
        self._memory_asked = -1
        self._memory_answer = False
        self._last_saved_at = 0.0
        with suppress(OSError, RuntimeError):
            stacks = os.open(f"{folder}/{STACKS_PREFIX}{self.pid}", os.O_WRONLY | os.O_CREAT, 0o600)
            faulthandler.register(STACKS_SIGNAL, file=stacks, all_threads=True)

    def call(self, step: int, question: _Question) -> bool:
        """Reports a step and answers the question. Waits while a vote or a planned stop requires it."""
        arrived = time.monotonic()
        if step > self._timer.step:
            self._measure_own_share()
        self._timer.reach(step, arrived)
        while True:
            with self._file.edit() as control:
                control.step_seconds = self._timer.step_seconds or control.step_seconds
                control.save_seconds = self._timer.save_seconds or control.save_seconds
                if self._own and self._own.share is not None:
                    control.offer_own_seconds(self._own.share * self._timer.step_seconds)
                if not (self._must_wait(control, step, question) and self._file.has_agent()):
                    self._timer.leave_out(time.monotonic() - arrived)
                    control.step = max(control.step, step)
                    if question is _Question.MEMORY:
                        return self._ask_memory(control, step)
                    return question is _Question.STORAGE and self._ask_storage(control, step)
            time.sleep(_POLL_SECONDS)

    def record_memory_save(self, sealed_everywhere: int, blocked_seconds: float) -> None:
        with self._file.edit() as control:
            control.memory_step = max(control.memory_step, int(sealed_everywhere))
            control.memory_seconds = blocked_seconds or control.memory_seconds
            self._timer.leave_out(blocked_seconds)

    def _measure_own_share(self) -> None:
        if self._own:
            self._own.end_step(is_typical=not self._timer.is_saving)
        elif own_time.is_worth_measuring():
            with suppress(RuntimeError):  # no thread can be started
                self._own = own_time.OwnShare()

    def _must_wait(self, control: ControlState, step: int, question: _Question) -> bool:
        if self._is_past_last_save(control, step):
            return True
        return question is not _Question.NONE and control.is_undecided(step, question is _Question.MEMORY)

    def _is_past_last_save(self, control: ControlState, step: int) -> bool:
        if not control.plans or not control.plans[-1].last:
            return False
        in_time = time.monotonic() < self._last_saved_at + _LONGEST_HOLD_SECONDS
        return control.plans[-1].step <= self._asked < step and in_time

    def _ask_storage(self, control: ControlState, step: int) -> bool:
        if step <= self._asked:
            return step == self._asked and self._answer
        if control.plans and self._asked < control.plans[-1].step <= step:
            self._last_saved_at = time.monotonic()
        self._answer = control.is_due(self._asked, step)
        self._asked = step
        control.asked = max(control.asked, step)
        if self._answer:
            control.saves += 1
            self._timer.begin_save()
        return self._answer

    def _ask_memory(self, control: ControlState, step: int) -> bool:
        if step <= self._memory_asked:
            return step == self._memory_asked and self._memory_answer
        self._memory_answer = control.is_due(self._memory_asked, step, memory=True)
        self._memory_asked = step
        control.memory_asked = max(control.memory_asked, step)
        return self._memory_answer


def _connect() -> _Client | None:
    folder = os.environ.get(ENV_FOLDER)
    try:
        return _Client(folder) if folder else None
    except OSError:
        return None


def _reconnect() -> None:
    """Opens the control file that the environment names now. A standby does this when it is released."""
    global _client
    _client = _connect()


def _own_client() -> _Client | None:
    if _client is not None and _client.pid != os.getpid():
        _reconnect()  # a forked child would share its parent's lock
    return _client


def _call(step: SupportsInt, question: _Question) -> bool:
    parking.note_step()
    client = _own_client()
    if client is None:
        return False
    number = int(step)
    try:
        return client.call(number, question)
    except (OSError, json.JSONDecodeError):
        return False  # a problem with the control file must not end training


# On import, so that a hang before the first step has stacks too.
_client = _connect()
parking.on_release.append(_reconnect)
