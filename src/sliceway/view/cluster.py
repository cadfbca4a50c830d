"""A cluster as its user may see it: hosts, domains, jobs and queues, read once or kept up to date.

It lists no pods: the jobs' records say who holds which chips. Chips that other pods use look free.
"""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from sliceway.kube.client import Client
from sliceway.kube.objects import Metadata, Node, PartialObject, node_info
from sliceway.kube.watch import Watch
from sliceway.topology.catalogue import Catalogue
from sliceway.topology.host import Host
from sliceway.topology.labels import UnknownNode, read_host
from sliceway.view.access import Access, ResourceKind, find_access
from sliceway.view.domains import DomainView, HostView, group
from sliceway.view.resources import HeldSlice, JobView, QueueView, Resource, Role, read_job, read_queue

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
    "read",
]


@dataclass(frozen=True)
class ClusterView:
    now: float
    catalogue: Catalogue
    domains: tuple[DomainView, ...]  # by family, block and name; ordinary nodes are the domain `cpu`
    not_understood: Mapping[str, str]  # node -> why it cannot be scheduled
    jobs: tuple[JobView, ...]  # oldest first
    queues: tuple[QueueView, ...]  # by name; `default` only if somebody has defined it
    namespace: str | None  # the only one whose jobs could be listed; None for all
    missing: Mapping[ResourceKind, str]  # for each part that is missing or incomplete, why

    @cached_property
    def hosts(self) -> Mapping[str, HostView]:
        return {each.host.name: each for domain in self.domains for each in domain.hosts}

    def job(self, namespace: str, name: str) -> JobView | None:
        return next((job for job in self.jobs if (job.namespace, job.name) == (namespace, name)), None)


async def read(client: Client, namespace: str | None = None) -> ClusterView:
    """Jobs come from every namespace if the user may list them there, and otherwise from `namespace`."""
    access = await find_access(client, namespace or client.namespace)
    objects = _Objects(access)
    await asyncio.gather(*(watch.list() for watch in objects.watches(client, lambda: None)))
    return objects.view()


class LiveView:
    """`run` keeps it in step with the cluster. `version` rises whenever `view()` may have changed."""

    def __init__(self, client: Client, access: Access) -> None:
        self.version = 0
        self._objects = _Objects(access)
        self._watches = self._objects.watches(client, self._changed)

    @classmethod
    async def open(cls, client: Client, namespace: str | None = None) -> "LiveView":
        live = cls(client, await find_access(client, namespace or client.namespace))
        await asyncio.gather(*(watch.list() for watch in live._watches))
        return live

    async def run(self) -> None:
        await asyncio.gather(*(watch.run() for watch in self._watches))

    @property
    def error(self) -> str:
        """Why the view is behind the cluster, while it is."""
        return next((str(watch.error) for watch in self._watches if watch.error), "")

    def view(self) -> ClusterView:
        return self._objects.view()

    def _changed(self) -> None:
        self.version += 1


class _PriorityClass(PartialObject, frozen=True):
    metadata: Metadata
    value: int = 0
    global_default: bool = False


class _Objects:
    """Each object is interpreted when it arrives, so that a view only has to put them together."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._nodes: dict[tuple[str, str], Host | str] = {}
        self._jobs: dict[tuple[str, str], JobView] = {}
        self._queues: dict[tuple[str, str], QueueView] = {}
        self._classes: dict[tuple[str, str], _PriorityClass] = {}
        self._grouped: tuple[object, tuple[DomainView, ...]] = (None, ())

    def watches(self, client: Client, changed: Callable[[], None]) -> list[Watch[Any]]:
        kinds: dict[ResourceKind, tuple[type[Any], dict[tuple[str, str], Any], Callable[[Any], object]]] = {
            ResourceKind.NODES: (Node, self._nodes, self._read_node),
            ResourceKind.JOBS: (Resource, self._jobs, partial(read_job, catalogue=self._access.catalogue)),
            ResourceKind.QUEUES: (
                Resource,
                self._queues,
                partial(read_queue, catalogue=self._access.catalogue),
            ),
            ResourceKind.PRIORITIES: (_PriorityClass, self._classes, lambda each: each),
        }
        return [_mirror(client, path, *kinds[part], changed) for part, path in self._access.paths.items()]

    def view(self) -> ClusterView:
        now = time.time()
        jobs = [replace(job, priority=self._priority(job)) for job in self._jobs.values()]
        jobs.sort(key=lambda job: (job.record.memory.submitted_at if job.record else job.created_at, job.key))
        unknown = {name: node for (_, name), node in self._nodes.items() if isinstance(node, str)}
        return ClusterView(
            now=now,
            catalogue=self._access.catalogue,
            domains=self._domains([slice_ for job in jobs for slice_ in job.slices], now),
            not_understood=dict(sorted(unknown.items())),
            jobs=tuple(jobs),
            queues=tuple(queue for _, queue in sorted(self._queues.items())),
            namespace=self._access.namespace,
            missing=self._access.missing,
        )

    def _domains(self, slices: list[HeldSlice], now: float) -> tuple[DomainView, ...]:
        """Most changes are a job's next step, which must not cost the sorting of a whole fleet."""
        hosts = [node for node in self._nodes.values() if isinstance(node, Host)]
        inputs = (hosts, slices, sum((host.quarantined_until or 0) > now for host in hosts))
        if inputs != self._grouped[0]:
            self._grouped = (inputs, group(hosts, slices, now))
        return self._grouped[1]

    def _read_node(self, node: Node) -> Host | str:
        try:
            return read_host(node_info(node), self._access.catalogue)
        except UnknownNode as error:
            return error.reason

    def _priority(self, job: JobView) -> int | None:
        if ResourceKind.PRIORITIES in self._access.missing:
            return None
        if name := job.priority_class:
            named = self._classes.get(("", name))
            return named.value if named else None
        return min((each.value for each in self._classes.values() if each.global_default), default=0)


def _mirror(
    client: Client,
    path: str,
    kind: type[Any],
    into: dict[tuple[str, str], Any],
    interpret: Callable[[Any], object],
    changed: Callable[[], None],
) -> Watch[Any]:
    def store(each: Any) -> None:
        key, value = (each.metadata.namespace, each.metadata.name), interpret(each)
        if into.get(key) != value:  # most writes to a node are heartbeats
            into[key] = value
            changed()

    def remove(each: Any) -> None:
        into.pop((each.metadata.namespace, each.metadata.name), None)
        changed()

    return Watch(client, path, kind, store, remove)
