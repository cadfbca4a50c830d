"""Checks the evictions of one decision against PodDisruptionBudgets, each preemptor's together.

The Eviction API judges one pod at a time. Where a budget allows one disruption and a preemptor needs two
pods gone, it would evict the first and refuse the second. The first would have stopped for nothing.
"""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from msgspec import field

from sliceway.controller.cluster.anti_affinity import selects
from sliceway.controller.serving.member import Member
from sliceway.kube import paths
from sliceway.kube.client import Client
from sliceway.kube.objects import LabelSelector, Metadata, PartialObject


class _Spec(PartialObject, frozen=True):
    selector: LabelSelector | None = None


class _Status(PartialObject, frozen=True):
    disruptions_allowed: int = 0


class _Budget(PartialObject, frozen=True):
    metadata: Metadata
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)

    def covers(self, member: Member) -> bool:
        """A pod that is not ready uses up none of a budget."""
        return member.pod.is_ready and selects(self.spec.selector, member.pod.metadata.labels)


class _Budgets(PartialObject, frozen=True):
    items: tuple[_Budget, ...] = ()


class BudgetCheck:
    """Every victim is added before any is asked about."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._victims = defaultdict[str, dict[str, list[Member]]](dict)  # by namespace, then by preemptor
        self._refusals: dict[str, dict[str, str]] = {}  # by namespace, then by the pod's UID
        self._reading = asyncio.Lock()

    def add(self, members: Sequence[Member], preemptor: str) -> None:
        self._victims[members[0].group.namespace].setdefault(preemptor, []).extend(members)

    async def refusal(self, members: Sequence[Member]) -> str:
        """Why these pods may not go along with the other victims. Raises ApiError if that cannot be read."""
        namespace = members[0].group.namespace
        async with self._reading:
            if namespace not in self._refusals:
                self._refusals[namespace] = await self._judge(namespace)
        refusals = self._refusals[namespace]
        return next((refusals[each.uid] for each in members if each.uid in refusals), "")

    async def _judge(self, namespace: str) -> dict[str, str]:
        """Preemptors use up the budgets in turn, so a budget that is too small for all still serves some."""
        by_preemptor = self._victims[namespace].values()
        if sum(map(len, by_preemptor)) == 1:
            return {}
        path = paths.resource("policy/v1", "poddisruptionbudgets", namespace)
        budgets = (await self._client.get(path, type=_Budgets)).items
        left = {budget.metadata.name: budget.status.disruptions_allowed for budget in budgets}
        refusals: dict[str, str] = {}
        for victims in by_preemptor:
            for budget in budgets:
                name = budget.metadata.name
                covered = [each.uid for each in victims if budget.covers(each)]
                if len(covered) <= left[name]:
                    left[name] -= len(covered)
                else:
                    why = (
                        f"PodDisruptionBudget {name} lets {left[name]} of its pods go, "
                        f"and {len(covered)} would have to"
                    )
                    refusals |= dict.fromkeys(covered, why)
        return refusals
