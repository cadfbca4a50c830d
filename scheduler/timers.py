"""Deadlines. Each has a key, and setting a key again moves it."""

import heapq
from collections.abc import Container
from enum import Enum, auto
from itertools import count


class Timer(Enum):
    """The kinds of deadline. `dispatch.py` says what happens when each one passes."""

    COMPILE = auto()
    LAUNCH = auto()
    BACKOFF = auto()
    PROGRESS = auto()
    SILENCE = auto()
    SAVE = auto()
    STOP = auto()
    SETTLE = auto()
    RELEASE = auto()
    TIME_LIMIT = auto()
    TTL = auto()
    LIST_AGAIN = auto()
    FOLDER = auto()
    PROMISE = auto()
    SPARES = auto()
    SUSPICION = auto()  # this and the next belong to a host, the others to a job
    QUARANTINE = auto()

    __hash__ = object.__hash__  # Enum's own is written in Python, and these are hashed all the time


Key = tuple[Timer, str]


class Timers:
    """A heap of deadlines, in which stale entries are skipped when they reach the top."""

    def __init__(self) -> None:
        self._due: dict[Key, float] = {}
        self._heap: list[tuple[float, int, Key]] = []
        self._order = count()

    def set(self, timer: Timer, owner: str, when: float) -> None:
        key = (timer, owner)
        earlier = self._due.get(key)
        self._due[key] = when
        # A deadline that only moves later, as with every step of progress, keeps its heap entry.
        if earlier is None or when < earlier:
            heapq.heappush(self._heap, (when, next(self._order), key))

    def get(self, timer: Timer, owner: str) -> float | None:
        return self._due.get((timer, owner))

    def clear(self, owner: str, *timers: Timer) -> None:
        for timer in timers:
            self._due.pop((timer, owner), None)

    def postpone(self, timers: Container[Timer], seconds: float) -> None:
        for key in self._due:
            if key[0] in timers:
                self._due[key] += seconds

    def next(self) -> float | None:
        while self._heap:
            when, _, key = self._heap[0]
            due = self._due.get(key)
            if due == when:
                return when
            heapq.heappop(self._heap)
            if due is not None and due > when:
                heapq.heappush(self._heap, (due, next(self._order), key))
        return None

    def pop_due(self, now: float) -> Key | None:
        when = self.next()
        if when is None or when > now:
            return None
        key = heapq.heappop(self._heap)[2]
        del self._due[key]
        return key
