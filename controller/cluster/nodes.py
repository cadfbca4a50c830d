"""Nodes, and the pods on them that are in no placement, as hosts for the core."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from sliceway.api.errors import InputError
from sliceway.controller.driver import Driver
from sliceway.kube.objects import Node, Pod, node_info
from sliceway.render.template import NEURON_CORES, pod_requests
from sliceway.scheduler.events import HostChanged, HostRemoved
from sliceway.topology.catalogue import Catalogue
from sliceway.topology.host import Health, Host, Resources
from sliceway.topology.labels import UnknownNode, read_host

log = logging.getLogger(__name__)


class Nodes:
    def __init__(self, catalogue: Catalogue, driver: Driver) -> None:
        self.hosts: dict[str, Host] = {}  # as their nodes describe them, before other pods' use
        self.not_understood: dict[str, str] = {}
        self._catalogue, self._driver = catalogue, driver
        self._foreign: dict[str, dict[str, Counter[str]]] = {}  # by node and pod UID
        self._ready: set[str] = set()
        self._when_down: dict[str, dict[str, Callable[[], None]]] = {}

    def changed(self, node: Node) -> None:
        name, before = node.metadata.name, self.hosts.get(node.metadata.name)
        self._set_ready(name, any(c.type == "Ready" and c.status == "True" for c in node.status.conditions))
        try:
            host = read_host(node_info(node), self._catalogue)
        except UnknownNode as error:
            if self.not_understood.get(name) != error.reason:
                log.warning("cannot use node %s: %s", name, error.reason)
            self.not_understood[name] = error.reason
            if before is None:
                return
            # A mangled label must not stop a job that runs well there, but real faults still count.
            broken = any(each.type == "Ready" and each.status != "True" for each in node.status.conditions)
            host = replace(before, health=Health.FAILED if broken else Health.CORDONED, reason=error.reason)
        else:
            self.not_understood.pop(name, None)
        if host != before:
            self.hosts[name] = host
            self._publish(name)

    def removed(self, node: Node) -> None:
        self._set_ready(node.metadata.name, False)
        self.not_understood.pop(node.metadata.name, None)
        if self.hosts.pop(node.metadata.name, None):
            self._driver.tell(HostRemoved(node.metadata.name))

    def is_down(self, name: str) -> bool:
        return name not in self.hosts or self.hosts[name].health is Health.FAILED

    def is_ready(self, name: str) -> bool:
        return name in self._ready

    def when_down(self, name: str, pod_uid: str, callback: Callable[[], None]) -> None:
        """Call back if the node stops being Ready while that pod is on it."""
        self._when_down.setdefault(name, {})[pod_uid] = callback

    def _set_ready(self, name: str, ready: bool) -> None:
        if ready:
            self._ready.add(name)
        elif name in self._ready:
            self._ready.remove(name)
            for callback in list(self._when_down.get(name, {}).values()):
                callback()

    def count_pod(self, pod: Pod) -> None:
        """Counts a pod that no slice accounts for against its node, for as long as it holds anything."""
        node, uid = pod.spec.node_name, pod.metadata.uid
        if pod.finished or not node:
            self.forget_pod(pod)
            return
        try:
            requests = pod_requests(pod.spec)
        except InputError:  # a quantity beyond all reason, which no kubelet would admit
            requests = Counter()
        if self._foreign.setdefault(node, {}).get(uid) != requests:
            self._foreign[node][uid] = requests
            self._publish(node)

    def forget_pod(self, pod: Pod) -> None:
        node = pod.spec.node_name
        self._when_down.get(node, {}).pop(pod.metadata.uid, None)
        if self._foreign.get(node, {}).pop(pod.metadata.uid, None) is not None:
            if not self._foreign[node]:
                del self._foreign[node]
            self._publish(node)

    def _publish(self, name: str) -> None:
        host = self.hosts.get(name)
        if host is None:
            return
        if used := sum(self._foreign.get(name, {}).values(), Counter[str]()):
            family = self._catalogue.family(host.domain.family)
            # Cores that other pods hold could be on any of the chips.
            chips = host.domain.chips_per_host if used[NEURON_CORES] else -(-used[family.resource] // 1000)
            amounts = host.spare.amounts if host.spare else ()
            spare = Resources(
                tuple((resource, max(0, amount - used[resource])) for resource, amount in amounts)
            )
            host = replace(host, foreign_chips=chips, spare=spare)
        self._driver.tell(HostChanged(host))
