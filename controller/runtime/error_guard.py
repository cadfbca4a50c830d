"""The controller's one policy for unexpected exceptions.

An exception may leave state half changed, wherever it comes from: the core, a watch callback, an agent's
message, a timer or a task. So it always ends the leader's term, and the next term rebuilds everything from
the API. The guard notes which object was being handled. An object that keeps causing errors is skipped, so
that it cannot end every term.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine
from types import TracebackType

# An object behind two errors this close together is taken to be their cause.
WINDOW_SECONDS = 300
ERRORS_TO_SKIP = 2
# A skipped job still gets a status and can be cancelled. If even that fails, it is ignored altogether.
ERRORS_TO_IGNORE = 4


class LeadershipLost(Exception):
    """Another controller leads, or may."""


class InternalError(Exception):
    """Ends a term. Its `__cause__` is the unexpected exception."""

    def __init__(self, subject: str | None) -> None:
        super().__init__(f"while handling the object {subject}" if subject else "while handling no object")
        self.subject = subject


class ErrorHistory:
    """Counts errors by object. It outlives terms, but a new process gives every object another chance."""

    def __init__(self) -> None:
        self._errors = Counter[str]()
        self._last_at: dict[str, float] = {}

    def add(self, subject: str, now: float) -> None:
        if not self.is_skipped(subject) and now > self._last_at.get(subject, now) + WINDOW_SECONDS:
            self._errors[subject] = 0
        self._errors[subject] += 1
        self._last_at[subject] = now

    def is_skipped(self, subject: str) -> bool:
        return self._errors[subject] >= ERRORS_TO_SKIP

    def is_ignored(self, subject: str) -> bool:
        return self._errors[subject] >= ERRORS_TO_IGNORE

    def count_skipped(self) -> int:
        return sum(map(self.is_skipped, self._errors))


class ErrorGuard:
    """Catches the exceptions of one term. The first one completes `failed`, which the leader awaits."""

    def __init__(self, history: ErrorHistory) -> None:
        self.history = history
        self._loop = asyncio.get_running_loop()
        self.failed: asyncio.Future[None] = self._loop.create_future()

    def working_for(self, subject: str | None) -> "_Scope":
        """A `with` block in which an exception ends the term, and counts against `subject`, a UID."""
        return _Scope(self, subject)

    async def run(self, work: Coroutine[None, None, None], job: str | None) -> None:
        with self.working_for(job):
            await work

    def call_later(
        self, seconds: float, callback: Callable[[], object], job: str | None = None
    ) -> asyncio.TimerHandle:
        """Like the event loop's own, but guarded. The callback is dropped if the term has ended."""

        def call() -> None:
            if not self.failed.done():
                with self.working_for(job):
                    callback()

        return self._loop.call_later(seconds, call)

    def fail(self, error: Exception, subject: str | None) -> None:
        """End the term. Later errors are ignored, because the first one may have caused them."""
        if self.failed.done():
            return
        if isinstance(error, LeadershipLost):
            self.failed.set_exception(error)
            return
        if subject:
            self.history.add(subject, self._loop.time())
        internal = InternalError(subject)
        internal.__cause__ = error
        self.failed.set_exception(internal)

    def check(self) -> None:
        """Raise if the term is ending, so that nothing half changed is written to the API."""
        if self.failed.done():
            raise LeadershipLost("the term has ended")


class _Scope:
    """A class rather than a generator, because one is made for every watch event and agent's message."""

    __slots__ = ("_guard", "_subject")

    def __init__(self, guard: ErrorGuard, subject: str | None) -> None:
        self._guard = guard
        self._subject = subject

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        if not isinstance(error, Exception):
            return False
        self._guard.fail(error, self._subject)
        return True
