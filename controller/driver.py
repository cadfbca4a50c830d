"""Runs the core in real time: gathers events that arrive together, decides once, and keeps its timer."""

import asyncio
import time
from collections.abc import Callable

from sliceway.controller.runtime.poison_jobs import attribute
from sliceway.scheduler.actions import Action
from sliceway.scheduler.core import Scheduler
from sliceway.scheduler.events import Event

# Events this close together count as one instant.
INSTANT = 0.005


class Driver:
    def __init__(self, core: Scheduler, deliver: Callable[[list[Action], list[str]], None]) -> None:
        self.core = core
        # Set if the core raises. Its state can then not be trusted, and must be rebuilt from the API.
        self.broken: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._deliver = deliver
        self._actions: list[Action] = []
        self._timer: asyncio.TimerHandle | None = None
        self._undecided = False
        self._started = False

    def start(self, actions: list[Action]) -> None:
        """Nothing is decided before this, while the lists are still coming in."""
        self._started, self._undecided = True, True
        self._actions[:0] = actions  # the rebuilding came before whatever has been told since
        self.decide()

    def stop(self) -> None:
        self._started = False
        if self._timer:
            self._timer.cancel()

    def tell(self, event: Event) -> None:
        try:
            self._actions += self.core.handle(event, time.time())
        except Exception as error:
            if job := getattr(event, "job", None):
                attribute(error, job)
            self._break(error)
        if self._started and not self._undecided:
            self._undecided = True
            self._wake_in(INSTANT)

    def decide(self) -> None:
        """Decide now if any event awaits it."""
        if self._undecided:
            self._tick()

    def _tick(self) -> None:
        if not self._started:
            return
        self._undecided = False
        try:
            now = time.time()
            actions, self._actions = [*self._actions, *self.core.advance(now), *self.core.decide(now)], []
            if (deadline := self.core.next_deadline()) is not None:
                self._wake_in(deadline - now)
            self._deliver(actions, self.core.take_changed())
        except Exception as error:
            self._break(error)

    def _wake_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._tick)

    def _break(self, error: Exception) -> None:
        self.stop()
        if not self.broken.done():
            self.broken.set_exception(error)
