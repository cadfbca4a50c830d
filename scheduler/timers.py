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
    RECHECK = auto()
    OUTLAST = auto()
    AFTER = auto()
    EDIT = auto()
    SUSPICION = auto()  # this and the next two belong to a host, those above to a job
    QUARANTINE = auto()
    HOST_END = auto()
    REPLICA = auto()
    REPRIEVE = auto()  # of a service
    HEADROOM = auto()  # of a family
    CAPACITY = auto()  # belongs to a family

    __hash__ = object.__hash__  # Enum's own is written in Python, and these are hashed all the time


Key = tuple[Timer, str]
SPARE_ENTRIES = 64  # stale ones that are tolerated beyond one for each deadline


class Timers:
    """A heap of deadlines. Each key has one current entry in it; the others are dropped."""

    def __init__(self) -> None:
        self._due: dict[Key, float] = {}
        self._heap: list[tuple[float, int, Key]] = []
        self._current: dict[Key, int] = {}  # the number of each key's newest entry
        self._order = count()

    def set(self, timer: Timer, owner: str, when: float) -> None:
        key = (timer, owner)
        earlier = self._due.get(key)
        self._due[key] = when
        # A deadline that only moves later, as with every step of progress, keeps its heap entry.
        if earlier is None or when < earlier:
            self._push(key, when)
            if len(self._heap) > 2 * len(self._due) + SPARE_ENTRIES:
                self._compact()

    def get(self, timer: Timer, owner: str) -> float | None:
        return self._due.get((timer, owner))

    def clear(self, owner: str, *timers: Timer) -> None:
        if due := self._due:
            for timer in timers:
                if (timer, owner) in due:
                    del due[timer, owner]

    def postpone(self, timers: Container[Timer], seconds: float) -> None:
        for key in self._due:
            if key[0] in timers:
                self._due[key] += seconds

    def next(self) -> float | None:
        while self._heap:
            when, number, key = self._heap[0]
            due = self._due.get(key)
            if due == when:
                return when
            heapq.heappop(self._heap)
            if self._current.get(key) == number:
                del self._current[key]
                if due is not None:
                    self._push(key, due)
        return None

    def may_be_due(self, now: float) -> bool:
        """A quick test that is false if `pop_due` is sure to find nothing."""
        return bool(self._heap) and self._heap[0][0] <= now

    def pop_due(self, now: float) -> Key | None:
        when = self.next()
        if when is None or when > now:
            return None
        key = heapq.heappop(self._heap)[2]
        del self._due[key]
        del self._current[key]
        return key

    def _push(self, key: Key, when: float) -> None:
        number = self._current[key] = next(self._order)
        heapq.heappush(self._heap, (when, number, key))

    def _compact(self) -> None:
        self._current = {key: self._current[key] for key in self._due}
        self._heap = [entry for entry in self._heap if self._current.get(entry[2]) == entry[1]]
        heapq.heapify(self._heap)
