"""Turning what the helper wrote, or what the log pattern found, into Progress and Timing reports."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path

from sliceway.worker.agent.async_wait import happens
from sliceway.worker.agent.save_votes import SaveVoter
from sliceway.worker.agent.session import Session
from sliceway.worker.helper.control_file import ControlState
from sliceway.worker.helper.standby.parking import CAN_PARK
from sliceway.worker.helper.step_timing import StepTimer
from sliceway.worker.protocol import coordinator_pb2 as pb

_REPORT_SECONDS = 0.2
_QUIET_SECONDS = 1.0  # between reads, for an agent that has no step to report
# The first step ends a recovery, so it is looked for more often at the start.
_EAGER_SECONDS = 0.05
_EAGER_FOR_SECONDS = 10.0
_TIMING_SECONDS = 10.0


class ProgressReporter:
    """One attempt's reports. Only the agents that the coordinator names send every step."""

    def __init__(
        self, start: pb.Start, session: Session, saves: SaveVoter, on_save: Callable[[], None]
    ) -> None:
        self.logged = StepTimer()  # the steps that the log pattern found
        self.first_step = asyncio.Event()
        self.can_park = False  # the program had passed a parking point by its first step
        self._start = start
        self._session = session
        self._saves = saves
        self._on_save = on_save
        self._reports = start.reports
        self._sent: pb.Progress | None = None
        self._saves_seen = 0
        self._timed_step = -1
        self._next_timing = 0.0

    def follow(self) -> None:
        """Sends every step from now on."""
        self._reports = True

    async def run(self, ended: asyncio.Event) -> None:
        eager_until = time.monotonic() + _EAGER_FOR_SECONDS
        while True:
            if self._is_heard() and self._sent is None and time.monotonic() < eager_until:
                pause = _EAGER_SECONDS
            elif self._is_heard() or self._start.HasField("watch"):
                pause = _REPORT_SECONDS
            else:
                pause = _QUIET_SECONDS
            if await happens(ended, pause):
                return
            await self.report()

    async def report(self) -> None:
        """Sends whatever has changed."""
        control = await self._saves.read()
        if control is None and self._saves.folder:
            return  # it is closed, or locked by a frozen process
        if control and control.saves != self._saves_seen:
            self._saves_seen = control.saves
            self._on_save()
        source = control if control and control.step >= 0 else self.logged
        if not 0 <= source.step < 2**63:
            return
        if not self.first_step.is_set():
            self.can_park = self.has_passed_parking_point()
            self.first_step.set()
        if self._is_heard():
            self._send_progress(source, control)
        if control and control is source:
            self._send_timing(control)

    def has_passed_parking_point(self) -> bool:
        return self._saves.folder is not None and Path(self._saves.folder, CAN_PARK).exists()

    def _is_heard(self) -> bool:
        return self._reports or (self._start.first_step_only and self._sent is None)

    def _send_timing(self, control: ControlState) -> None:
        now = time.monotonic()
        if control.own_seconds >= 0 and control.step > self._timed_step and now >= self._next_timing:
            self._timed_step = control.step
            self._next_timing = now + _TIMING_SECONDS
            timing = pb.Timing(
                attempt=self._start.attempt, step=control.step, own_seconds=control.own_seconds
            )
            self._session.send_timing(timing)

    def _send_progress(self, source: ControlState | StepTimer, control: ControlState | None) -> None:
        progress = pb.Progress(
            attempt=self._start.attempt,
            step=source.step,
            step_seconds=source.step_seconds,
            save_seconds=source.save_seconds,
            can_park=self.can_park,
        )
        if control:
            progress.can_save = control.asked >= 0
            progress.memory_seconds = control.memory_seconds
            if 0 <= control.memory_step < 2**63:
                progress.memory_step = control.memory_step
        if progress != self._sent:
            self._sent = progress
            self._session.send_progress(progress)
