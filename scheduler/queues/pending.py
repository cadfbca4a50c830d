"""The workloads that wait for chips.

Workloads of one queue that ask for the same thing form an equivalence class. When the first of a class
cannot start, neither can the rest, so an admission cycle costs the number of classes and not of workloads.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Hashable
from typing import NamedTuple

from sliceway.scheduler.model.workload import Workload
from sliceway.scheduler.queues.resource_quotas import ResourceQuotas


class Order(NamedTuple):
    """A workload's place in its queue. The smallest goes first."""

    minus_priority: int
    waits_its_turn: bool  # false for one that lost its gang to a fault
    submitted_at: float
    arrival: int


EquivalenceClass = list[tuple[Order, Workload]]  # sorted


def order(workload: Workload) -> Order:
    return Order(-workload.spec.priority, not workload.first_in_line, workload.submitted_at, workload.arrival)


def index_after(peers: EquivalenceClass, place: Order) -> int | None:
    """The position of the first workload behind this place, if there is one."""
    index = bisect_right(peers, place, key=lambda entry: entry[0])
    return index if index < len(peers) else None


class PendingQueue:
    """Pending workloads by family, queue and equivalence class."""

    def __init__(self, resource_quotas: ResourceQuotas) -> None:
        self._resource_quotas = resource_quotas
        self._classes: dict[str, dict[str, dict[Hashable, EquivalenceClass]]] = {}
        self._places: dict[Workload, tuple[str, Hashable, Order]] = {}

    def __contains__(self, workload: Workload) -> bool:
        return workload in self._places

    def families(self) -> list[str]:
        return list(self._classes)

    def classes(self, family: str) -> dict[str, dict[Hashable, EquivalenceClass]]:
        """By queue."""
        return self._classes.get(family, {})

    def join(self, workload: Workload) -> None:
        """Add the workload, or move it to where it now belongs."""
        self.leave(workload)
        key = self._class_of(workload)
        place = order(workload)
        self._places[workload] = (workload.queue, key, place)
        classes = self._classes.setdefault(workload.family, {}).setdefault(workload.queue, {})
        insort(classes.setdefault(key, []), (place, workload))

    def leave(self, workload: Workload) -> None:
        if workload not in self._places:
            return
        queue, key, place = self._places.pop(workload)
        queues = self._classes[workload.family]
        peers = queues[queue][key]
        del peers[bisect_left(peers, (place,))]
        if not peers:
            del queues[queue][key]
            if not queues[queue]:
                del queues[queue]

    def _class_of(self, workload: Workload) -> Hashable:
        if workload.slices:
            return workload.id  # it has a gang and waits for more slices, which must be near its own
        spec = workload.spec
        limits = (spec.namespace, spec.quota_usage) if self._resource_quotas.limits(spec.namespace) else None
        return workload.request, spec.slices, spec.fewest_slices, spec.preempts, limits
