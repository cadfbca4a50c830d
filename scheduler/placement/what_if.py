"""How much room there would be if some slices left."""

from collections import Counter
from collections.abc import Iterable

from sliceway.scheduler.model.slices import Slice
from sliceway.scheduler.placement.index import FitIndex, GroupKey, room


class PreemptionSimulation:
    """A trial over `offers`, which must count slices that are already leaving as gone."""

    def __init__(self, offers: FitIndex) -> None:
        self._offers = offers
        self._free: dict[str, dict[str, int]] = {}
        self._room: dict[str, int] = {}
        self._gain = Counter[GroupKey]()

    def change(self, slices: Iterable[Slice], sign: int) -> None:
        """With a sign of 1 the slices leave; with -1 they come back."""
        for slice_ in slices:
            name = slice_.domain
            offer = self._offers.by_domain.get(name)
            if offer is None:
                continue
            free = self._free.get(name)
            if free is None:
                free = self._free[name] = dict(self._offers.pool.domains[name].free(soon=True))
                self._room[name] = offer.room
            for host in slice_.hosts:
                if host in free:
                    free[host] += sign * slice_.chips_per_host
            fits = room(offer.layout, free)
            self._gain[offer.group] += fits - self._room[name]
            self._room[name] = fits

    def room(self, group: GroupKey) -> int:
        return self._offers.room(group) + self._gain[group]

    def most(self) -> int:
        return max((self.room(group) for group in self._offers.groups), default=0)
