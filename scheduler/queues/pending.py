"""The workloads that wait for chips, by family, queue and equivalence class."""

from collections.abc import Hashable

from sliceway.scheduler.model.workload import Workload
from sliceway.scheduler.queues.equivalence import EquivalenceClass, Order, order
from sliceway.scheduler.queues.ordering import FamilyOrdering
from sliceway.scheduler.queues.resource_quotas import ResourceQuotas


class PendingQueue:
    """Keeps each family's `FamilyOrdering`, and remembers where in it each workload is."""

    def __init__(self, resource_quotas: ResourceQuotas) -> None:
        self._resource_quotas = resource_quotas
        self.orderings: dict[str, FamilyOrdering] = {}  # by family
        self._places: dict[Workload, tuple[FamilyOrdering, EquivalenceClass, Order]] = {}

    def __contains__(self, workload: Workload) -> bool:
        return workload in self._places

    def families(self) -> list[str]:
        return list(self.orderings)

    def classes(self, family: str, queue: str) -> list[EquivalenceClass]:
        ordering = self.orderings.get(family)
        return list(ordering.classes.get(queue, {}).values()) if ordering else []

    def join(self, workload: Workload) -> None:
        """Add the workload, or move it to where it now belongs."""
        if workload in self._places:
            self.leave(workload)
        family = workload.spec.shape.family
        ordering = self.orderings.get(family) or self.orderings.setdefault(family, FamilyOrdering(family))
        place = order(workload)
        self._places[workload] = (ordering, ordering.add(self._class_of(workload), place, workload), place)

    def leave(self, workload: Workload) -> None:
        if workload in self._places:
            ordering, peers, place = self._places.pop(workload)
            ordering.remove(peers, place)

    def _class_of(self, workload: Workload) -> Hashable:
        if workload.slices or workload.awaits_nodes:
            return workload.id  # it waits for more slices, which must be near its own
        spec = workload.spec
        limits = (spec.namespace, spec.quota_usage) if self._resource_quotas.limits(spec.namespace) else None
        return workload.request, spec.slices, spec.fewest_slices, spec.preempts, limits
