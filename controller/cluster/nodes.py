"""Turns Nodes, and the pods on them that belong to no slice, into hosts for the core."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from sliceway.api.errors import InputError
from sliceway.api.names import WITHHELD_ANNOTATION
from sliceway.controller.cluster.anti_affinity import AntiAffinities
from sliceway.controller.cluster.resource_quotas import ResourceQuotaTracker
from sliceway.controller.driver import Driver
from sliceway.kube.objects import Node, Pod, node_info
from sliceway.render.pod_resources import NEURON_CORES, host_ports, pod_requests
from sliceway.scheduler import events
from sliceway.topology import outages
from sliceway.topology.catalogue import Catalogue
from sliceway.topology.facts import NodeInfo
from sliceway.topology.host import DomainInfo, Health, Host, HostPort, Resources
from sliceway.topology.labels import chips_of
from sliceway.topology.shape import Shape

log = logging.getLogger(__name__)

# How long a node may report no chips at all before it counts as failed. A kubelet waits as long for a
# device plugin that has gone away.
OUTAGE_SECONDS = 300


class PlacedSlice(Protocol):
    @property
    def domain(self) -> str: ...
    @property
    def hosts(self) -> Sequence[str]: ...


@dataclass(frozen=True, slots=True)
class _PodUse:
    requests: Counter[str]
    ports: frozenset[HostPort]


class Nodes:
    """Tells the core about each host whenever its Node changes, or another pod starts or ends on it."""

    def __init__(self, catalogue: Catalogue, driver: Driver) -> None:
        self.hosts: dict[str, Host] = {}  # as their nodes describe them, before other pods' use
        self.not_understood: dict[str, str] = {}
        self.foreign_chips: dict[str, int] = {}  # of the hosts on which other pods hold any
        self.withheld_annotations: dict[str, str] = {}  # of the nodes that have one
        self.quotas = ResourceQuotaTracker(driver)
        self.anti_affinities = AntiAffinities()
        self._catalogue = catalogue
        self._driver = driver
        self._nodes: dict[str, NodeInfo] = {}
        self._other_pods: dict[str, dict[str, _PodUse]] = {}  # by node and pod UID
        self._when_down: dict[str, dict[str, Callable[[], None]]] = {}  # by node and pod UID
        self._outages: dict[str, asyncio.TimerHandle | None] = {}  # None once the outage has lasted too long

    def changed(self, node: Node) -> None:
        name = node.metadata.name
        was_ready = self.is_ready(name)
        self._nodes[name] = node_info(node)
        self.withheld_annotations.pop(name, None)
        if text := node.metadata.annotations.get(WITHHELD_ANNOTATION):
            self.withheld_annotations[name] = text
        self._read(name, self.hosts.get(name))
        if was_ready and not self.is_ready(name):
            self._report_down(name)

    def removed(self, node: Node) -> None:
        name = node.metadata.name
        self._nodes.pop(name, None)
        self.foreign_chips.pop(name, None)
        self.withheld_annotations.pop(name, None)
        self.not_understood.pop(name, None)
        self._end_outage(name)
        if self.hosts.pop(name, None):
            self._driver.tell(events.HostRemoved(name))
        self._report_down(name)

    def recall(self, shape: Shape, slices: Iterable[PlacedSlice]) -> None:
        """After a change of leader: learn from a job's record where hosts were that cannot say so now."""
        family = self._catalogue.family(shape.family)
        for slice_ in slices:
            known = {name: self.hosts.get(name) for name in slice_.hosts if name in self._nodes}
            domains = [host.domain for host in known.values() if host and host.domain.name == slice_.domain]
            for position, (name, host) in enumerate(known.items()):
                if host and host.domain.name == slice_.domain:
                    continue
                chips = max(shape.chips // len(slice_.hosts), chips_of(self._nodes[name], family.resource))
                recorded = DomainInfo(slice_.domain, family.name, family.carve, chips, shape.topology)
                label = next(iter(family.domain_labels), "")
                self._read(
                    name, Host(name, domains[0] if domains else recorded, position, domain_label=label)
                )

    def is_down(self, name: str) -> bool:
        """Whether the host has failed or gone, so that its pods cannot be counted on to stop."""
        return name not in self.hosts or self.hosts[name].health is Health.FAILED

    def is_ready(self, name: str) -> bool:
        """Whether the node's kubelet says that it is Ready, whatever the state of its chips."""
        return name in self._nodes and self._nodes[name].ready

    def when_down(self, name: str, pod_uid: str, callback: Callable[[], None]) -> None:
        """Call back if the node stops being Ready while that pod is on it."""
        self._when_down.setdefault(name, {})[pod_uid] = callback

    def count_pod(self, pod: Pod) -> None:
        """Counts a pod that is in no slice against its node and its namespace, until it finishes."""
        node = pod.spec.node_name
        if pod.finished:
            self.forget_pod(pod)
            return
        self.quotas.count_pod(pod)
        if not node:
            return
        self.anti_affinities.count_pod(pod)
        try:
            use = _PodUse(pod_requests(pod.spec), host_ports(pod.spec))
        except InputError:  # a quantity beyond all reason, which no kubelet would admit
            use = _PodUse(Counter(), frozenset())
        if self._other_pods.setdefault(node, {}).get(pod.metadata.uid) != use:
            self._other_pods[node][pod.metadata.uid] = use
            self._publish(node)

    def forget_pod(self, pod: Pod) -> None:
        node = pod.spec.node_name
        self.quotas.forget_pod(pod)
        self.anti_affinities.forget_pod(pod)
        self._when_down.get(node, {}).pop(pod.metadata.uid, None)
        if self._other_pods.get(node, {}).pop(pod.metadata.uid, None) is not None:
            if not self._other_pods[node]:
                del self._other_pods[node]
            self._publish(node)

    def _read(self, name: str, before: Host | None) -> None:
        overdue = name in self._outages and self._outages[name] is None
        node = self._nodes[name]
        relabelled = before is not None and (name in self._outages or node.labels != before.labels)
        in_use = relabelled and bool(self._driver.core.gangs_on(name))
        reading = outages.read(node, self._catalogue, before, overdue=overdue, in_use=in_use)
        if not reading.problem:
            self.not_understood.pop(name, None)
        elif self.not_understood.get(name) != reading.problem:
            log.warning("cannot use node %s: %s", name, reading.problem)
            self.not_understood[name] = reading.problem
        if not reading.in_outage:
            self._end_outage(name)
        elif name not in self._outages:
            self._time_outage(name)
        if reading.host and reading.host != self.hosts.get(name):
            self.hosts[name] = reading.host
            self._publish(name)

    def _time_outage(self, name: str) -> None:
        self._outages[name] = self._driver.guard.call_later(OUTAGE_SECONDS, lambda: self._outlasted(name))

    def _outlasted(self, name: str) -> None:
        self._outages[name] = None
        self._read(name, self.hosts.get(name))
        if name in self._outages and name in self.hosts and not self.is_down(name):
            self._release_if_idle(name)

    def _release_if_idle(self, name: str) -> None:
        """A host whose domain label is gone for good leaves that domain once no gang runs on it."""
        if self._driver.core.gangs_on(name):
            self._time_outage(name)
        else:
            self._read(name, None)

    def _end_outage(self, name: str) -> None:
        if timer := self._outages.pop(name, None):
            timer.cancel()

    def _report_down(self, name: str) -> None:
        for callback in list(self._when_down.get(name, {}).values()):
            callback()

    def _publish(self, name: str) -> None:
        host = self.hosts.get(name)
        if host is None:
            return
        if pods := self._other_pods.get(name, {}).values():
            used = sum((pod.requests for pod in pods), Counter[str]())
            family = self._catalogue.family(host.domain.family)
            # Cores that other pods hold could be on any of the chips.
            chips = host.domain.chips_per_host if used[NEURON_CORES] else -(-used[family.resource] // 1000)
            amounts = host.available.amounts if host.available else ()
            available = Resources(
                tuple((resource, max(0, amount - used[resource])) for resource, amount in amounts)
            )
            ports = frozenset(port for pod in pods for port in pod.ports)
            host = replace(host, foreign_chips=chips, available=available, ports=ports)
        self.foreign_chips.pop(name, None)
        if host.foreign_chips:
            self.foreign_chips[name] = min(host.foreign_chips, host.domain.chips_per_host)
        self._driver.tell(events.HostChanged(host))
