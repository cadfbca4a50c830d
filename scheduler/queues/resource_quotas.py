"""How many more slices a namespace's ResourceQuotas can hold.

The API server enforces a quota one pod at a time, so it would refuse a gang halfway, after others had been
evicted for it. Admission asks here first.
"""

from collections import Counter
from dataclasses import dataclass

from sliceway.scheduler.model.resource_quota import QuotaUsage, ResourceQuota


@dataclass(frozen=True, slots=True)
class QuotaRoom:
    """The tightest limit that a job's slices meet."""

    slices: int
    quota: str
    resource: str
    hard: int
    free: int
    per_slice: int

    def shortfall(self, slices: int) -> str:
        """Why that many slices do not fit."""
        return (
            f"its pods count {_amount(slices * self.per_slice)} of {self.resource}, but the ResourceQuota "
            f"{self.quota} has {_amount(self.free)} left of {_amount(self.hard)}"
        )


class ResourceQuotas:
    """Each namespace's quotas, and the slices that its jobs hold, whether or not their pods exist yet."""

    def __init__(self) -> None:
        self._quotas: dict[str, tuple[ResourceQuota, ...]] = {}
        self._held_by_job: dict[str, tuple[QuotaUsage, int]] = {}
        self._held: dict[str, Counter[QuotaUsage]] = {}  # slices, by namespace

    def define(self, namespace: str, quotas: tuple[ResourceQuota, ...]) -> None:
        if quotas:
            self._quotas[namespace] = quotas
        else:
            self._quotas.pop(namespace, None)

    def by_namespace(self) -> dict[str, tuple[ResourceQuota, ...]]:
        return dict(self._quotas)

    def limits(self, namespace: str) -> bool:
        """Whether the namespace has any quota."""
        return namespace in self._quotas

    def set_held(self, job: str, namespace: str, usage: QuotaUsage | None, slices: int) -> None:
        """Record how many slices a job has now, counting those whose pods are still terminating."""
        if before := self._held_by_job.pop(job, None):
            held = self._held[namespace]
            held[before[0]] -= before[1]
            if not held[before[0]]:
                del held[before[0]]
            if not held:
                del self._held[namespace]
        if usage and slices:
            self._held_by_job[job] = (usage, slices)
            self._held.setdefault(namespace, Counter())[usage] += slices

    def room(self, namespace: str, usage: QuotaUsage | None) -> QuotaRoom | None:
        """None if no quota limits such slices."""
        if usage is None or namespace not in self._quotas:
            return None
        rooms = []
        for quota in self._quotas[namespace]:
            if not quota.applies_to(usage):
                continue
            promised = self._promised(namespace, quota)
            for resource, amount in usage.amounts:
                if amount and (hard := quota.hard.get(resource)) is not None:
                    # The status misses pods that are not created yet, and may still count some that have
                    # gone. The API server goes by the status, so the larger figure is the one to fit under.
                    free = max(0, hard - max(promised[resource], quota.used.get(resource, 0)))
                    rooms.append(QuotaRoom(free // amount, quota.name, resource, hard, free, amount))
        return min(rooms, key=lambda room: room.slices, default=None)

    def refuses_swap(
        self, namespace: str, held: tuple[QuotaUsage | None, int], wanted: tuple[QuotaUsage | None, int]
    ) -> str:
        """Why a job cannot trade so many slices of one usage for so many of another, or nothing."""
        for quota in self._quotas.get(namespace, ()):
            added = Counter[str]()
            for (usage, slices), sign in ((held, -1), (wanted, 1)):
                if usage and quota.applies_to(usage):
                    added.update({resource: sign * slices * amount for resource, amount in usage.amounts})
            promised = self._promised(namespace, quota)
            for resource, amount in (+added).items():
                used = max(promised[resource], quota.used.get(resource, 0))
                if resource in quota.hard and used + amount > quota.hard[resource]:
                    return f"the ResourceQuota {quota.name} has too little {resource} left for its new pods"
        return ""

    def _promised(self, namespace: str, quota: ResourceQuota) -> Counter[str]:
        total = Counter(quota.used_by_others)
        for usage, slices in self._held.get(namespace, Counter()).items():
            if quota.applies_to(usage):
                for resource, amount in usage.amounts:
                    total[resource] += slices * amount
        return total


def _amount(thousandths: int) -> str:
    """As a Kubernetes quantity."""
    if thousandths % 1000:
        return f"{thousandths}m"
    units = thousandths // 1000
    for suffix, scale in (("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20)):
        if units and not units % scale:
            return f"{units // scale}{suffix}"
    return str(units)
