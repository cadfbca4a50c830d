"""When waiting jobs will start, found by running a second scheduler forward from the present.

In that future no host fails and nothing is submitted. Pods start, save and end in no time. A job succeeds
just as its time limit runs out, and one without a limit runs for ever.
"""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator

from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev
from sliceway.scheduler.core import Scheduler
from sliceway.scheduler.persistence.present import Present

_STEP_BUDGET = 10_000  # of one call to `decide`: about 10 ms
_BEFORE_THE_LIMIT = 0.001
# Once no job is due to end, a few timers may still free chips. Others repeat for ever.
_MOST_IDLE_INSTANTS = 100


class Forecast:
    """`begin` and `run` yield after each small step, so that a driver can do other work in between."""

    def __init__(self, present: Present) -> None:
        self.core = Scheduler(present.settings, present.policy)
        self.now = present.now
        self.starts: dict[str, float] = {}  # by job: when its workers first started in the forecast
        self.sizes: dict[str, int] = {}  # and on how many slices
        self.victims: dict[str, dict[str, None]] = {}  # by job: those that lost chips to it
        self._present = present
        self._actions: deque[act.Action] = deque()
        self._ends: list[tuple[float, str, int]] = []  # a heap of times, jobs and attempts

    def begin(self) -> Iterator[None]:
        """Rebuild the present, and make the decisions that are due in it."""
        present = self._present
        yield from self._tell(map(ev.HostChanged, present.hosts))
        yield from self._tell(map(ev.QueueChanged, present.queues))
        self._actions += self.core.take_over(present.records, self.now)
        yield from self._tell(present.events)
        yield from self._settle()

    def run(self, jobs: Iterable[str]) -> Iterator[None]:
        """After `begin`: go on until these jobs have started, or nothing more will change."""
        waiting = list(jobs)
        idle = 0
        while idle < _MOST_IDLE_INSTANTS:
            while waiting and waiting[-1] in self.starts:
                waiting.pop()
            due = [each for each in (self.core.next_deadline(), self._next_end()) if each is not None]
            if not (waiting and due):
                return
            self.now = max(self.now, min(due))
            idle += not self._ends
            while self._ends and self._ends[0][0] <= self.now:
                _, job, attempt = heapq.heappop(self._ends)
                yield from self._tell([ev.Completed(job, attempt)])
            yield from self._settle()

    def _next_end(self) -> float | None:
        return self._ends[0][0] if self._ends else None

    def _tell(self, events: Iterable[ev.Event]) -> Iterator[None]:
        for event in events:
            self._actions += self.core.handle(event, self.now)
            yield

    def _settle(self) -> Iterator[None]:
        """Answer the core's actions until it has no more."""
        while True:
            while self._actions:
                yield from self._tell(self._answers(self._actions.popleft()))
            self._actions += self.core.advance(self.now) or self.core.decide(self.now, _STEP_BUDGET)
            yield
            if not (self._actions or self.core.has_work_left()):
                return

    def _answers(self, action: act.Action) -> list[ev.Event]:
        match action:
            case act.Compile(job, slices):
                return [ev.Compiled(job, slices)]
            case act.Launch(job, slices):
                return [ev.SliceReady(job, each.id) for each in slices]
            case act.Release(job, slices) | act.Abandon(job, slices):
                return [ev.SliceGone(job, each.id) for each in slices]
            case act.ListCheckpoints(job, attempt):
                view = self.core.job(job, self.now)
                steps = (view.checkpoint_step,) if view and view.checkpoint_step is not None else ()
                return [ev.CheckpointsListed(job, attempt, steps)]
            case act.Start(job, attempt):
                view = self.core.job(job, self.now)
                self.starts.setdefault(job, self.now)
                self.sizes.setdefault(job, len(view.slices) if view else 0)
                if view and view.time_left is not None:
                    heapq.heappush(self._ends, (self.now + view.time_left - _BEFORE_THE_LIMIT, job, attempt))
                return [ev.Progressed(job, attempt, self._next_step(job), steady=True)]
            case act.Save(job, attempt):
                return [ev.Saved(job, attempt, self._next_step(job))]
            case act.Stop(job, attempt):
                return [ev.Stopped(job, attempt)]
            case act.EvictReplica(replica, _, preemptor):
                self.victims.setdefault(preemptor, {})[replica] = None
                return [ev.ReplicaGone(replica)]
            case act.Evict(job, preemptor) | act.Shrink(job, preemptor) | act.Move(job, preemptor):
                self.victims.setdefault(preemptor, {})[job] = None
        return []

    def _next_step(self, job: str) -> int:
        view = self.core.job(job, self.now)
        return max(view.step or 0, view.checkpoint_step or 0) + 1 if view else 1
