"""How long a step and a save take, from the times at which steps are reached."""

from __future__ import annotations

_SMOOTHING = 0.2


class StepTimer:
    """Smooths the time between steps, leaving out saves and waits for the agent."""

    def __init__(self) -> None:
        self.step = -1
        self.step_seconds = 0.0
        self.save_seconds = 0.0
        self._reached_at = 0.0
        self.is_saving = False

    def reach(self, step: int, now: float) -> None:
        if step <= self.step:
            return
        steps = step - self.step
        seconds = now - self._reached_at
        if self.is_saving:
            # Never 0, which means unknown.
            self.save_seconds = max(seconds - steps * self.step_seconds, 0.001)
        elif self.step >= 0:
            weight = _SMOOTHING if self.step_seconds else 1.0
            self.step_seconds += weight * (seconds / steps - self.step_seconds)
        self.step = step
        self._reached_at = now
        self.is_saving = False

    def begin_save(self) -> None:
        """The time until the next step includes a save."""
        self.is_saving = True

    def leave_out(self, seconds: float) -> None:
        self._reached_at += seconds
