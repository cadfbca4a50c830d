"""Which of a gang's crashes came first.

When one rank dies, its peers crash too within moments, and their reports may arrive before its own. The
first to fail is the one to show the user, and its host is the one that may get a strike. Under torchrun it
may be the last to exit, because torchrun first waits for the host's other processes.
"""

from msgspec.structs import replace

from sliceway.scheduler.events import Crashed

# Crashes that are reported this close together are compared.
WINDOW_SECONDS = 0.05
# An exception does not explain another worker's crash that comes later than this.
EXPLAINS_SECONDS = 60.0


class FirstCrash:
    """Collects crashes for a short window, and keeps the first that is not an echo of another."""

    def __init__(self) -> None:
        self.deadline: float | None = None  # when the window closes
        self._first: tuple[tuple[bool, float], Crashed] | None = None
        self._raised: dict[int, tuple[float, Crashed]] = {}  # by rank, of workers that have not exited

    def expect(self, crash: Crashed, raised_at: float) -> None:
        """Starts no window: the launcher may yet restart the process, or a script go on without it."""
        self._raised[crash.rank] = (raised_at, crash)

    def add(self, crash: Crashed, failed_at: float, now: float, is_echo: bool = False) -> None:
        self._raised.pop(crash.rank, None)
        order = (is_echo, failed_at)
        if self._first is None:
            self.deadline = now + WINDOW_SECONDS
        if self._first is None or order < self._first[0]:
            self._first = (order, crash)

    def close(self) -> Crashed | None:
        """Ends the window, and returns the first crash. Later calls return None."""
        if self.deadline is None or self._first is None:
            return None
        self.deadline = None
        (is_echo, failed_at), crash = self._first
        causes = [
            (at, rank)
            for rank, (at, _) in self._raised.items()
            if failed_at - EXPLAINS_SECONDS <= at and (is_echo or at < failed_at)
        ]
        if not causes:
            return crash
        _, cause = self._raised[min(causes)[1]]
        return replace(cause, exit_code=crash.exit_code, exited_rank=crash.rank)
