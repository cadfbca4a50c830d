"""The virtual clock, and what is due when."""

import heapq
from collections.abc import Callable
from itertools import count


class EventQueue:
    """Calls that are due at one instant run in the order in which they were added, faults last.

    So a fault does not undo a save or a job that ends at the same instant.
    """

    def __init__(self) -> None:
        self.now = 0.0
        self._entries: list[tuple[float, bool, int, Callable[..., None], tuple[object, ...]]] = []
        self._order = count()

    def at(self, time: float, call: Callable[..., None], *arguments: object) -> None:
        heapq.heappush(self._entries, (time, False, next(self._order), call, arguments))

    def last_at(self, time: float, call: Callable[..., None], *arguments: object) -> None:
        """Like `at`, but the call runs after the others of its instant."""
        heapq.heappush(self._entries, (time, True, next(self._order), call, arguments))

    def after(self, delay: float, call: Callable[..., None], *arguments: object) -> None:
        heapq.heappush(self._entries, (self.now + delay, False, next(self._order), call, arguments))

    def next_time(self) -> float | None:
        return self._entries[0][0] if self._entries else None

    def has_due(self) -> bool:
        return bool(self._entries) and self._entries[0][0] <= self.now

    def run_due(self) -> None:
        entries = self._entries
        while entries and entries[0][0] <= self.now:
            _, _, _, call, arguments = heapq.heappop(entries)
            call(*arguments)
