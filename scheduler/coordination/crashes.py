"""Which of a gang's crashes came first.

When one rank dies, its peers crash too within moments, and their reports may arrive before its own. The
first to exit is the one to show the user, and its host is the one that may get a strike.
"""

from sliceway.scheduler.events import Crashed

# Crashes that are reported this close together are compared.
WINDOW_SECONDS = 0.05


class FirstCrash:
    """Collects crashes for a short window, and keeps the one that exited first."""

    def __init__(self) -> None:
        self.deadline: float | None = None  # when the window closes
        self._first: tuple[float, Crashed] | None = None

    def add(self, crash: Crashed, exited_at: float, now: float) -> None:
        if self._first is None:
            self.deadline = now + WINDOW_SECONDS
        if self._first is None or exited_at < self._first[0]:
            self._first = (exited_at, crash)

    def close(self) -> Crashed | None:
        """Ends the window, and returns the first crash. Later calls return None."""
        if self.deadline is None or self._first is None:
            return None
        self.deadline = None
        return self._first[1]
