"""Follows each namespace's ResourceQuotas, and tells the core how much of them other pods use."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress

from msgspec import field

from sliceway.api.errors import InputError
from sliceway.api.quantities import parse_quantity
from sliceway.controller.driver import Driver
from sliceway.kube import paths
from sliceway.kube.objects import Metadata, PartialObject, Pod
from sliceway.render.pod_resources import quota_usage
from sliceway.scheduler import QuotaUsage, ResourceQuota, Scope, events

PATH = paths.resource("v1", "resourcequotas")


class _ScopeExpression(PartialObject, frozen=True):
    scope_name: str
    operator: str
    values: tuple[str, ...] = ()


class _ScopeSelector(PartialObject, frozen=True):
    match_expressions: tuple[_ScopeExpression, ...] = ()


class _Spec(PartialObject, frozen=True):
    hard: dict[str, str] = field(default_factory=dict)
    scopes: tuple[str, ...] = ()
    scope_selector: _ScopeSelector = _ScopeSelector()


class _Status(PartialObject, frozen=True):
    hard: dict[str, str] = field(default_factory=dict)
    used: dict[str, str] = field(default_factory=dict)


class QuotaObject(PartialObject, frozen=True):
    """A ResourceQuota, as the watch delivers it."""

    metadata: Metadata
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


class ResourceQuotaTracker:
    """The core counts its own slices against each quota. This counts every other pod."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._objects: dict[str, dict[str, QuotaObject]] = {}  # by namespace and name
        self._pods: dict[str, QuotaUsage] = {}  # by UID
        self._pod_counts: defaultdict[str, Counter[QuotaUsage]] = defaultdict(Counter)  # by namespace

    def changed(self, quota: QuotaObject) -> None:
        self._objects.setdefault(quota.metadata.namespace, {})[quota.metadata.name] = quota
        self._publish(quota.metadata.namespace)

    def removed(self, quota: QuotaObject) -> None:
        namespace = quota.metadata.namespace
        self._objects.get(namespace, {}).pop(quota.metadata.name, None)
        if not self._objects.get(namespace):
            self._objects.pop(namespace, None)
        self._publish(namespace)

    def count_pod(self, pod: Pod) -> None:
        """Counts a pod that is in no slice.

        One that is being deleted is left to the quota's status: Kubernetes stops charging for it when its
        grace period ends, even if a dead node keeps it for ever.
        """
        usage = None
        if not pod.finished and not pod.metadata.deletion_timestamp:
            with suppress(InputError):
                usage = quota_usage(pod.spec)
        self._set_usage(pod, usage)

    def forget_pod(self, pod: Pod) -> None:
        self._set_usage(pod, None)

    def refuses_move(self, namespace: str, before: QuotaUsage, after: QuotaUsage, slices: int) -> str:
        """Why running slices cannot come under the quotas that a new PriorityClass brings, or ""."""
        for quota in self._quotas(namespace):
            if quota.applies_to(after) and not quota.applies_to(before):
                for resource, amount in after.amounts:
                    used = max(quota.used.get(resource, 0), quota.used_by_others.get(resource, 0))
                    if resource in quota.hard and used + slices * amount > quota.hard[resource]:
                        return f"the ResourceQuota {quota.name} has too little {resource} left for its pods"
        return ""

    def _set_usage(self, pod: Pod, usage: QuotaUsage | None) -> None:
        namespace = pod.metadata.namespace
        before = self._pods.get(pod.metadata.uid)
        if usage == before:
            return
        counts = self._pod_counts[namespace]
        if before:
            del self._pods[pod.metadata.uid]
            counts[before] -= 1
            if not counts[before]:
                del counts[before]
        if usage:
            self._pods[pod.metadata.uid] = usage
            counts[usage] += 1
        if not counts:
            del self._pod_counts[namespace]
        if namespace in self._objects:
            self._publish(namespace)

    def _publish(self, namespace: str) -> None:
        self._driver.tell(events.ResourceQuotasChanged(namespace, self._quotas(namespace)))

    def _quotas(self, namespace: str) -> tuple[ResourceQuota, ...]:
        pods = self._pod_counts.get(namespace, Counter())
        return tuple(_read(each, pods) for _, each in sorted(self._objects.get(namespace, {}).items()))


def _read(quota: QuotaObject, pods: Mapping[QuotaUsage, int]) -> ResourceQuota:
    spec = quota.spec
    scopes = (
        *(Scope(name) for name in spec.scopes),
        *(
            Scope(each.scope_name, each.operator, each.values)
            for each in spec.scope_selector.match_expressions
        ),
    )
    # The API server enforces the copy in the status, which follows the spec. Stay under both.
    hard = _amounts(quota.status.hard)
    for resource, amount in _amounts(spec.hard).items():
        hard[resource] = min(amount, hard.get(resource, amount))
    others = Counter[str]()
    for usage, count in pods.items():
        if all(scope.includes(usage) for scope in scopes):
            others.update(
                {resource: count * amount for resource, amount in usage.amounts if resource in hard}
            )
    return ResourceQuota(quota.metadata.name, hard, _amounts(quota.status.used), others, scopes)


def _amounts(quantities: Mapping[str, str]) -> dict[str, int]:
    amounts = {}
    for resource, quantity in quantities.items():
        with suppress(InputError):  # too large to read, and so no limit
            amounts[resource] = parse_quantity(quantity)
    return amounts
