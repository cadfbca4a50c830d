"""Kubernetes ResourceQuotas, and what a job's pods count against them. Amounts are in thousandths."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class QuotaUsage:
    """What one pod, or all the pods of one slice, count against a ResourceQuota."""

    amounts: tuple[tuple[str, int], ...]  # by the names that a quota uses, such as requests.cpu
    scopes: frozenset[str] = frozenset()  # those that the pods are in, such as NotTerminating
    priority_class: str = ""


@dataclass(frozen=True, slots=True)
class Scope:
    """One entry of a quota's `scopes` or `scopeSelector`."""

    name: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()

    def includes(self, usage: QuotaUsage) -> bool:
        if self.name != "PriorityClass":
            return self.name in usage.scopes
        if self.operator in ("In", "NotIn"):
            return (usage.priority_class in self.values) == (self.operator == "In")
        return bool(usage.priority_class) == (self.operator == "Exists")


@dataclass(frozen=True, slots=True)
class ResourceQuota:
    """One quota's limits and their use, by resource."""

    name: str
    hard: Mapping[str, int]
    used: Mapping[str, int]  # by every pod, as the quota's status says
    used_by_others: Mapping[str, int]  # by the pods that belong to no slice
    scopes: tuple[Scope, ...] = ()

    def applies_to(self, usage: QuotaUsage) -> bool:
        return all(scope.includes(usage) for scope in self.scopes)
