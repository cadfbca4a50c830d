"""Which waiting workloads may need a new explanation through others' doing."""

from collections import deque
from collections.abc import Callable, Iterable

from sliceway.scheduler.model.training.stages import Stage
from sliceway.scheduler.model.workload import Workload
from sliceway.scheduler.state import State


def queued_jobs(state: State) -> Iterable[Workload]:
    waiting = (job for jobs in state.census().waiting.values() for job in jobs.values())
    return (job for job in waiting if job.stage is Stage.QUEUED)


def queued_replicas(state: State) -> Iterable[Workload]:
    return (replica for replicas in state.serving.waiting.values() for replica in replicas)


class Reexplainer:
    """Hands out the ids of one kind of workload a few at a time, once their family has changed."""

    def __init__(self, state: State, queued: Callable[[State], Iterable[Workload]]) -> None:
        self._state = state
        self._queued = queued
        self._explained: dict[str, tuple[object, ...]] = {}  # by family
        self._to_explain: deque[str] = deque()

    def take(self, most: int) -> list[str]:
        if not self._to_explain:
            self._to_explain.extend(self._stale())
        return [self._to_explain.popleft() for _ in range(min(most, len(self._to_explain)))]

    def _stale(self) -> list[str]:
        state = self._state
        versions: dict[str, tuple[object, ...]] = {
            family: (
                state.fleet.family(family).version,
                state.resource_quotas_version,
                state.provisioning.version,
                state.cycles.get(family),
                family in state.admitting,  # a paused cycle has yet to make some of its reservations
            )
            for family in state.pending.families()
        }
        moved = {family for family, version in versions.items() if self._explained.get(family) != version}
        self._explained = versions
        return [each.id for each in self._queued(state) if each.family in moved] if moved else []
