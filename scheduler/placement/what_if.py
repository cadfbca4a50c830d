"""How many slices would fit if some slices left."""

from collections import defaultdict
from collections.abc import Iterable

from sliceway.scheduler.model.request import GroupKey
from sliceway.scheduler.model.slices import Slice
from sliceway.scheduler.placement.index import FitIndex, count_slices


class PreemptionSimulation:
    """A trial on top of an index, which it does not change. It must count leaving slices as gone."""

    def __init__(self, fits: FitIndex) -> None:
        self._fits = fits
        self._free: dict[str, dict[str, int]] = {}
        self._available: dict[str, int] = {}
        self._gain = defaultdict[GroupKey, int](int)

    def change(self, slices: Iterable[Slice], sign: int) -> None:
        """With a sign of 1 the slices leave; with -1 they come back."""
        for slice_ in slices:
            name = slice_.domain
            fit = self._fits.by_domain.get(name)
            if fit is None:
                continue
            free = self._free.get(name)
            if free is None:
                free = self._free[name] = self._fits.cache.domains[name].free(True).copy()
                self._available[name] = fit.available
            for host in slice_.hosts:
                if host in free:
                    free[host] += sign * slice_.chips_per_host
            fits = count_slices(fit.layout, free)
            self._gain[fit.group] += fits - self._available[name]
            self._available[name] = fits

    def available(self, group: GroupKey) -> int:
        return self._fits.available(group) + self._gain[group]

    def most(self) -> int:
        return max((self.available(group) for group in self._fits.groups), default=0)
