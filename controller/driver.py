"""Runs the core in real time: gathers events that arrive together, decides once, and keeps its timer."""

import asyncio
import time
from collections.abc import Callable

from sliceway.controller.runtime.error_guard import ErrorGuard
from sliceway.scheduler import JobError, Scheduler
from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev

# Events this close together count as one instant.
INSTANT = 0.005
# The driver reads the clock this often. A longer gap than STALL_SECONDS means that the process was frozen.
HEARTBEAT_SECONDS = 0.25
STALL_SECONDS = 0.75
# One decision does this much work, about a tenth of a second's. If more is left, the driver pauses before it
# goes on, so that the Lease is renewed and agents are heard meanwhile.
DECISION_BUDGET = 100_000
PAUSE_SECONDS = 0.02


class Driver:
    """Passes events to the core, and its actions and the UIDs of changed jobs to `deliver`."""

    def __init__(
        self,
        core: Scheduler,
        deliver: Callable[[list[act.Action], list[str]], None],
        guard: ErrorGuard,
        observe: Callable[[float], None] = lambda _: None,
    ) -> None:
        """`observe` is given the seconds that each decision took."""
        self._observe = observe
        self._pausing = False
        self._core = core
        self._deliver = deliver
        self.guard = guard
        self._actions: list[act.Action] = []
        self._timer: asyncio.TimerHandle | None = None
        self._undecided = False
        self._started = False
        self.started = asyncio.Event()
        self._awake_at = time.time()
        self._new_specs: set[str] = set()  # the jobs submitted, edited or released since the last decision

    @property
    def core(self) -> Scheduler:
        """For reading. The core first learns of any stall, because every call moves its clock on."""
        self._now()
        return self._core

    def start(self, actions: list[act.Action]) -> None:
        """Begin deciding, once the core has been rebuilt. `actions` are those of the rebuilding."""
        self._started = True
        self.started.set()
        self._undecided = True
        self._actions[:0] = actions
        self._awake_at = time.time()
        self._heartbeat()
        self.decide()

    def stop(self) -> None:
        self._started = False
        if self._timer:
            self._timer.cancel()

    def tell(self, event: ev.Event) -> None:
        """Give the core an event. It decides an instant later, together with any others."""
        if isinstance(event, ev.Submitted | ev.Edited | ev.AdmissionGated):
            self._new_specs.add(event.job)
        self._handle(event, self._now())

    def decide(self) -> None:
        """Decide now if any event awaits it."""
        if self._undecided:
            self._tick()

    def has_decided(self) -> bool:
        """Whether the core has decided on every event that it was told of."""
        return self._started and not self._undecided

    def _handle(self, event: ev.Event, now: float) -> None:
        try:
            self._actions += self._core.handle(event, now)
        except Exception as error:
            if not (job := getattr(event, "job", None)):
                raise  # the caller's guard knows which node or queue this was about
            self.guard.fail(error, job)
        if self._started and not self._undecided:
            self._undecided = True
            self._wake_in(INSTANT)

    def _now(self) -> float:
        """The time, after telling the core if this process has just been frozen.

        Agents' reports from that time are still unread, so the core must not take the silence for a hang.
        """
        now = time.time()
        gap = now - self._awake_at
        self._awake_at = now
        if gap > STALL_SECONDS and self._started:
            self._handle(ev.Stalled(gap), now)
        return now

    def _heartbeat(self) -> None:
        if self._started:
            self._now()
            self.guard.call_later(HEARTBEAT_SECONDS, self._heartbeat)

    def _tick(self) -> None:
        if not self._started or self.guard.failed.done():
            return
        try:
            now = self._now()
            self._undecided = False
            began = time.perf_counter()
            # However many events and callers come during a pause, they add no repairs or admissions to it.
            budget = 0 if self._pausing else DECISION_BUDGET
            actions = [*self._actions, *self._core.advance(now), *self._core.decide(now, budget)]
            self._observe(time.perf_counter() - began)
            if self._core.has_work_left() and not self._pausing:
                self._pausing = True
                self.guard.call_later(PAUSE_SECONDS, self._go_on)
            self._actions = []
            if (deadline := self._core.next_deadline()) is not None:
                self._wake_in(deadline - now)
            self._deliver(actions, self._core.take_changed())
        except JobError as error:
            self.guard.fail(error, error.job)
        except Exception as error:
            # The error names no job. If just one has brought the core something new, it is the suspect.
            self.guard.fail(error, self._new_specs.pop() if len(self._new_specs) == 1 else None)
        self._new_specs.clear()

    def _go_on(self) -> None:
        self._pausing = False
        self._tick()

    def _wake_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self.guard.call_later(seconds, self._tick)
