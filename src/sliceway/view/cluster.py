"""A cluster as its user may see it: hosts, jobs, services and queues, read once or kept up to date.

The jobs' records say which chips they hold, so only serving pods are listed. The leader writes on each node
how many chips other pods hold there.
"""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from sliceway.api.names import DEFAULT_QUEUE, JOB_UID_LABEL
from sliceway.kube.client import Client, Param
from sliceway.kube.objects import Node
from sliceway.kube.priority_classes import Priorities, PriorityClass
from sliceway.kube.serving import FIELD_SELECTOR, ServingPod
from sliceway.kube.watch import Watch
from sliceway.topology.catalogue import Catalogue
from sliceway.view.access import Access, ResourceKind, find_access
from sliceway.view.controller import ControllerMonitor
from sliceway.view.domains import DomainView, HostView, group
from sliceway.view.hosts import NodeView, Offer, offers, read_node
from sliceway.view.jobs import HeldSlice, JobView, Role, read_job
from sliceway.view.queues import QueueView, implicit_queues, read_queue, with_tree_problems
from sliceway.view.serving import PodView, ServiceView, read_pod, services_of

__all__ = [
    "ClusterView",
    "DomainView",
    "HeldSlice",
    "HostView",
    "JobView",
    "LiveView",
    "QueueView",
    "ResourceKind",
    "Role",
    "ServiceView",
    "read",
]

_LARGE_FLEET = 1000  # nodes; more than one page of a list
# A live view's watches are renewed sooner than this, so a server that hangs is noticed within it.
_SILENCE_SECONDS = 10
_SERVING_PODS = {"fieldSelector": FIELD_SELECTOR, "labelSelector": f"!{JOB_UID_LABEL}"}
_PODS_UNSEEN = "you may not list pods in all namespaces, so chips that serving pods hold may look free"


@dataclass(frozen=True)
class ClusterView:
    """The cluster at one moment."""

    now: float
    catalogue: Catalogue
    domains: tuple[DomainView, ...]  # by family, block and name; ordinary nodes are the domain `cpu`
    not_understood: Mapping[str, str]  # node -> why it cannot be scheduled
    jobs: tuple[JobView, ...]  # oldest first
    services: tuple[ServiceView, ...]  # by namespace and name
    queues: tuple[QueueView, ...]  # by name; `default` only if somebody has defined it
    priorities: Priorities
    namespace: str | None  # the only one whose jobs could be listed; None for all
    missing: Mapping[ResourceKind, str]  # for each kind that is missing or incomplete, why

    @cached_property
    def hosts(self) -> Mapping[str, HostView]:
        return {each.host.name: each for domain in self.domains for each in domain.hosts}

    @cached_property
    def queues_by_name(self) -> Mapping[str, QueueView]:
        """The defined queues by name, and after them `default` if it is known to be undefined."""
        queues = list(self.queues)
        if ResourceKind.QUEUES not in self.missing and all(each.name != DEFAULT_QUEUE for each in queues):
            queues += implicit_queues([DEFAULT_QUEUE], self.jobs, self.services)
        return {each.name: each for each in queues}

    def job(self, namespace: str, name: str) -> JobView | None:
        return next((job for job in self.jobs if (job.namespace, job.name) == (namespace, name)), None)


async def read(client: Client, namespace: str | None = None, *, nodes: bool = True) -> ClusterView:
    """Reads the cluster once. Jobs come from every namespace if the user may, or else from `namespace`.

    With `nodes=False` the view has no domains, and is much quicker to read in a large cluster.
    """
    access = await find_access(client, namespace or client.namespace)
    if not nodes:
        access.paths.pop(ResourceKind.NODES, None)
    objects = _Objects(access)
    # The API server's cache, which is a moment behind etcd, lists a large fleet for a quarter of the CPU.
    cached: dict[str, Param] = {"resourceVersion": "0"} if access.node_count > _LARGE_FLEET else {}
    await asyncio.gather(*(watch.list() for watch in objects.watches(client, lambda: None, cached)))
    return objects.view()


class LiveView:
    """`run` keeps it in step with the cluster. `version` rises whenever `view()` may have changed."""

    def __init__(self, client: Client, access: Access) -> None:
        self.version = 0
        self._objects = _Objects(access)
        self._watches = self._objects.watches(client, self._changed, {})
        self.controller = ControllerMonitor(client)

    @classmethod
    async def open(cls, client: Client, namespace: str | None = None) -> "LiveView":
        live = cls(client, await find_access(client, namespace or client.namespace))
        await asyncio.gather(*(watch.list() for watch in live._watches), live.controller.check())
        return live

    async def run(self) -> None:
        await asyncio.gather(*(watch.run() for watch in self._watches), self.controller.run())

    @property
    def error(self) -> str:
        """Why the view is behind the cluster, while it is."""
        return next((str(watch.error) for watch in self._watches if watch.error), "")

    @property
    def as_of(self) -> float:
        """The Unix time up to which the view is known to have every change."""
        return min(watch.heard_at for watch in self._watches)

    def view(self) -> ClusterView:
        return self._objects.view()

    def _changed(self) -> None:
        self.version += 1


class _Objects:
    """Each object is interpreted when it arrives, so that a view only has to put them together."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._nodes: dict[tuple[str, str], NodeView | str] = {}
        self._jobs: dict[tuple[str, str], JobView] = {}
        self._pods: dict[tuple[str, str], PodView | None] = {}
        self._queues: dict[tuple[str, str], QueueView] = {}
        self._classes: dict[tuple[str, str], PriorityClass] = {}
        self._offered: tuple[object, list[Offer]] = (None, [])
        self._grouped: tuple[object, tuple[DomainView, ...]] = (None, ())

    def watches(
        self, client: Client, changed: Callable[[], None], cached: Mapping[str, Param]
    ) -> list[Watch[Any]]:
        """Returns a watch for each kind that the user may list. They fill this object.

        `cached` has further parameters for the two long lists, those of nodes and pods.
        """
        catalogue = self._access.catalogue
        kinds: dict[ResourceKind, tuple[type[Any], dict[tuple[str, str], Any], Callable[[Any], object]]] = {
            ResourceKind.NODES: (Node, self._nodes, partial(read_node, catalogue=catalogue)),
            ResourceKind.JOBS: (dict, self._jobs, partial(read_job, catalogue=catalogue)),
            ResourceKind.SERVING: (ServingPod, self._pods, read_pod),
            ResourceKind.QUEUES: (dict, self._queues, partial(read_queue, catalogue=catalogue)),
            ResourceKind.PRIORITIES: (PriorityClass, self._classes, lambda each: each),
        }
        params = {ResourceKind.NODES: cached, ResourceKind.SERVING: {**cached, **_SERVING_PODS}}
        return [
            _mirror(client, path, *kinds[kind], changed, params.get(kind, {}))
            for kind, path in self._access.paths.items()
        ]

    def view(self) -> ClusterView:
        now = time.time()
        priorities = Priorities()
        for each in self._classes.values():
            priorities.changed(each)
        jobs = list(self._jobs.values())
        if ResourceKind.PRIORITIES not in self._access.missing:
            jobs = [replace(job, priority=priorities.value(job.priority_class)) for job in jobs]
        jobs.sort(key=lambda job: (job.record.submitted_at if job.record else job.created_at, job.key))
        unknown = {name: node for (_, name), node in self._nodes.items() if isinstance(node, str)}
        services = services_of(pod for pod in self._pods.values() if pod)
        slices = [slice_ for job in jobs for slice_ in job.slices]
        slices += [slice_ for service in services for slice_ in service.slices()]
        return ClusterView(
            now=now,
            catalogue=self._access.catalogue,
            domains=self._domains(slices, now),
            not_understood=dict(sorted(unknown.items())),
            jobs=tuple(jobs),
            services=services,
            queues=with_tree_problems([queue for _, queue in sorted(self._queues.items())]),
            priorities=priorities,
            namespace=self._access.namespace,
            missing=self._missing(slices),
        )

    def _missing(self, slices: list[HeldSlice]) -> Mapping[ResourceKind, str]:
        """Few users may list all pods, so that is mentioned only if queues use more chips than are seen."""
        access = self._access
        if access.sees_all_pods or ResourceKind.JOBS in access.missing:
            return access.missing
        tops = (queue for queue in self._queues.values() if not (queue.rules and queue.rules.parent))
        used = sum(sum(queue.status.used.values()) for queue in tops)  # a parent counts its children
        unseen = used > sum(each.chips for each in slices)
        return access.missing | {ResourceKind.SERVING: _PODS_UNSEEN} if unseen else access.missing

    def _domains(self, slices: list[HeldSlice], now: float) -> tuple[DomainView, ...]:
        """Groups the hosts again only if they or the slices have changed. Most updates change neither."""
        nodes = [node for node in self._nodes.values() if isinstance(node, NodeView)]
        quarantined = sum((node.host.quarantined_until or 0) > now for node in nodes)
        ending = sum(node.host.end.drains_at <= now for node in nodes if node.host.end)
        fleet = (nodes, quarantined, ending)
        if fleet != self._offered[0]:
            self._offered = (fleet, offers(nodes, self._access.catalogue, self._access.tolerations, now))
        inputs = (self._offered[1], slices)
        if inputs != self._grouped[0]:
            self._grouped = (inputs, group(*inputs))
        return self._grouped[1]


def _mirror(
    client: Client,
    path: str,
    kind: type[Any],
    into: dict[tuple[str, str], Any],
    interpret: Callable[[Any], object],
    changed: Callable[[], None],
    params: Mapping[str, Any],
) -> Watch[Any]:
    """Returns a watch that keeps each object of a collection in `into`, as `interpret` gives it."""

    def store(each: Any) -> None:
        key = _key(each)
        value = interpret(each)
        if into.get(key) != value:  # most writes to a node are heartbeats
            into[key] = value
            changed()

    def remove(each: Any) -> None:
        into.pop(_key(each), None)
        changed()

    return Watch(client, path, kind, store, remove, silence=_SILENCE_SECONDS, **params)


def _key(each: Any) -> tuple[str, str]:
    if isinstance(each, dict):
        return each["metadata"].get("namespace", ""), each["metadata"]["name"]
    return each.metadata.namespace, each.metadata.name
