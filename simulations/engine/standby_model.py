"""Standby processes: which of a job's slices have the next attempt's process waiting, already imported."""

from collections.abc import Iterable, Sequence

from sliceway.scheduler import SliceView
from sliceway.simulations.scenario.schema import CostsWithMemory


class StandbyModel:
    """A slice starts its standby once the gang trains, whether it is in the gang or a spare."""

    def __init__(self, costs: CostsWithMemory) -> None:
        self._cold_start = costs.worker_start
        self._warm_start = min(costs.standby_start, costs.worker_start)
        # By the id of each slice whose pods are ready: when its standby began to import, if it has.
        self._began: dict[int, float | None] = {}

    def pods_ready(self, slices: Iterable[SliceView], gang_trains: bool, now: float) -> None:
        for each in slices:
            self._began[each.id] = now if gang_trains else None

    def release(self, slices: Iterable[SliceView]) -> None:
        for each in slices:
            self._began.pop(each.id, None)

    def first_step(self, now: float) -> None:
        self._began = {id_: now if began is None else began for id_, began in self._began.items()}

    def start(self, slices: Sequence[SliceView], now: float) -> float:
        """Uses up these slices' standbys, and returns the seconds until the slowest worker has started."""
        latest = max(now if (began := self._began.get(each.id)) is None else began for each in slices)
        self._began.update(dict.fromkeys((each.id for each in slices), None))
        # A standby that is still importing has saved only the time for which it has run.
        return max(self._warm_start, self._cold_start - (now - latest))
