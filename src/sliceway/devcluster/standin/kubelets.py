"""Every stand-in node's kubelet, in one event loop: follows nodes and pods, and fails hosts on request."""

import asyncio
import difflib
import logging
import os
from collections import defaultdict
from collections.abc import Coroutine, Iterator
from typing import Any, Self

from aiohttp import web
from msgspec import field

from sliceway.api.errors import InputError, quoted
from sliceway.devcluster.binaries import KUBERNETES
from sliceway.devcluster.folder import ClusterSettings, Folder
from sliceway.devcluster.standin import maintenance
from sliceway.devcluster.standin.agents import Agents
from sliceway.devcluster.standin.api import RetryingRequests, now
from sliceway.devcluster.standin.binder import Binder
from sliceway.devcluster.standin.hollow import HollowPod, PodWithEnv
from sliceway.devcluster.standin.logs import Logged, LogServer
from sliceway.devcluster.standin.node import Addresses, StandInNode
from sliceway.devcluster.standin.pod import PodWorker, ProcessPod, SharedResources
from sliceway.kube import paths
from sliceway.kube.client import Client, Json
from sliceway.kube.objects import Node, NodeStatus, PartialObject, Pod
from sliceway.kube.watch import Watch
from sliceway.topology.facts import NodeInfo
from sliceway.topology.synthetic import parse_fleet, synthetic_nodes
from sliceway.worker.bundle.build import pack_helper

log = logging.getLogger(__name__)

CPU_NODE = "dev-cpu"
_VERSION = f"v{KUBERNETES}.0-stand-in"
_CPU_RESOURCES = {"cpu": "256", "memory": "2Ti", "ephemeral-storage": "10Ti", "pods": "1000"}
_READY = ("True", "KubeletReady", "kubelet is posting ready status")
_CREATES_AT_ONCE = 32
_REQUESTS_AT_ONCE = 16


class _NodeInfo(PartialObject, frozen=True):
    kubelet_version: str = ""


class _Status(NodeStatus, frozen=True):
    node_info: _NodeInfo = field(default_factory=_NodeInfo)


class _Node(Node, frozen=True):
    status: _Status = field(default_factory=_Status)


class Kubelets:
    """Registers the fleet's nodes, and starts a `PodWorker` for each pod that is bound to one."""

    def __init__(self, client: Client, folder: Folder, settings: ClusterSettings) -> None:
        self._client = client
        self._settings = settings
        self.agents = Agents()
        self._shared = SharedResources(
            client,
            RetryingRequests(_REQUESTS_AT_ONCE),
            Addresses(),
            folder.state,
            folder.ram.resolve(),
            self.agents,
        )
        self._logs = LogServer(folder.pki, self._find_container)
        self._hosts: dict[str, StandInNode] = {}
        self._registered: dict[str, str] = {}  # the addresses of nodes that we made and have not yet seen
        self._workers: defaultdict[str, dict[str, PodWorker]] = defaultdict(dict)  # by node, then UID
        self._binder = Binder(client, self._shared.requests, self._hosts)
        self._nodes = Watch(client, paths.nodes(), _Node, self._node_changed, self._node_deleted)
        view = PodWithEnv if settings.hollow else Pod
        self._pods = Watch[Pod](client, paths.pods(), view, self._pod_changed, self._pod_deleted)
        self._pods_of_unknown_nodes: defaultdict[str, dict[str, Pod]] = defaultdict(dict)
        self._power_offs: dict[str, asyncio.Task[Any]] = {}  # by node
        self._tasks: set[asyncio.Task[Any]] = set()

    async def __aenter__(self) -> Self:
        if not self._settings.hollow:
            pack_helper(self._shared.state)
        await self._logs.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        workers = [worker for on_node in self._workers.values() for worker in on_node.values()]
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.gather(*(worker.ended() for worker in workers if isinstance(worker, ProcessPod)))
        await self.agents.close()
        await self._logs.stop()
        self._shared.addresses.close()

    async def start(self) -> None:
        """Creates the fleet's nodes and starts to serve them."""
        nodes = self._fleet()

        async def create_some() -> None:
            for node in nodes:
                await self._register(node)

        await asyncio.gather(*(create_some() for _ in range(_CREATES_AT_ONCE)))
        self._node_changed(await self._client.get(paths.nodes(CPU_NODE), _Node))  # first in line for pods
        for watch in (self._nodes, self._pods):
            self._spawn(watch.run())
            await watch.synced.wait()
        if self._settings.scheduler:
            self._spawn(self._binder.run())

    async def fail(self, name: str, silently: bool) -> None:
        host = await self._host(name)
        host.alive.clear()
        workers = list(self._workers[name].values())
        for worker in workers:
            worker.node_failed()
        if not silently:
            await self._set_ready(
                name, "Unknown", "NodeStatusUnknown", "Kubelet stopped posting node status."
            )
        await asyncio.gather(*(worker.ended() for worker in workers if isinstance(worker, ProcessPod)))

    async def repair(self, name: str) -> None:
        if name not in self._hosts:
            for node in self._fleet():
                if node["metadata"]["name"] == name and not await self._exists(name):
                    await self._register(node)
        host = await self._host(name)
        if power_off := self._power_offs.pop(name, None):
            power_off.cancel()
        host.shutting_down = False
        host.alive.set()
        await maintenance.set_notice(self._client, name, announced=False)
        await self._set_ready(name, *_READY)

    async def notice(self, name: str) -> None:
        await self._host(name)
        await maintenance.set_notice(self._client, name, announced=True)

    async def shut_down(self, name: str, grace: float) -> None:
        """A graceful node shutdown: NotReady and SIGTERM at once, and no power after `grace` seconds."""
        host = await self._host(name)
        host.shutting_down = True
        await self._set_ready(name, "False", "KubeletNotReady", "node is shutting down")
        for worker in self._workers[name].values():
            worker.shut_down(grace)

        async def power_off() -> None:
            await asyncio.sleep(grace)
            if self._hosts.get(name) is host:
                await self.fail(name, silently=False)

        if name not in self._power_offs:
            self._power_offs[name] = self._spawn(power_off())

    async def crash(self, name: str) -> None:
        await self._host(name)
        workers = [worker for worker in self._workers[name].values() if isinstance(worker, HollowPod)]
        if not any(agent.crash() for worker in workers for agent in worker.agents):
            raise InputError(f"no hollow worker is running on {name}")

    def _fleet(self) -> Iterator[Json]:
        labels = {"kubernetes.io/hostname": CPU_NODE, "kubernetes.io/os": "linux"}
        labels["kubernetes.io/arch"] = "arm64" if os.uname().machine == "aarch64" else "amd64"
        yield {"metadata": {"name": CPU_NODE, "labels": labels}}
        if self._settings.fleet:
            yield from map(_manifest, synthetic_nodes(parse_fleet(self._settings.fleet)))

    async def _register(self, node: Json) -> None:
        ip = self._registered[node["metadata"]["name"]] = self._shared.addresses.take()
        status = {"capacity": _CPU_RESOURCES, "conditions": [_condition(*_READY)], **node.get("status", {})}
        await self._client.create(
            paths.nodes(), {**node, "status": status | self._addresses_and_version(ip)}, type=bytes
        )

    def _addresses_and_version(self, ip: str) -> Json:
        return {
            "addresses": [
                {"type": "InternalIP", "address": ip},
                {"type": "ExternalIP", "address": "127.0.0.1"},
            ],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._logs.port}},
            "nodeInfo": {"kubeletVersion": _VERSION},
        }

    async def _exists(self, name: str) -> bool:
        return bool((await self._client.get(paths.nodes(), fieldSelector=f"metadata.name={name}"))["items"])

    async def _host(self, name: str) -> StandInNode:
        # A node made a moment ago may not have come through the watch yet.
        if (
            name not in self._hosts
            and name.replace("-", "").replace(".", "").isalnum()
            and await self._exists(name)
        ):
            for _ in range(100):
                if ("", name) in self._nodes.objects:
                    break
                await asyncio.sleep(0.05)
        if name not in self._hosts:
            nearest = difflib.get_close_matches(name, self._hosts, n=3, cutoff=0)
            raise InputError(
                f"the dev cluster has no node {quoted(name)}; the nearest are {', '.join(nearest)}"
            )
        return self._hosts[name]

    async def _set_ready(self, name: str, status: str, reason: str, message: str) -> None:
        node = await self._client.get(paths.nodes(name), Node)
        if not any(each.type == "Ready" and each.status == status for each in node.status.conditions):
            patch = {"status": {"conditions": [_condition(status, reason, message)]}}
            await self._client.patch(paths.nodes(name, "status"), patch, "strategic", type=bytes)

    def _node_changed(self, node: _Node) -> None:
        name = node.metadata.name
        if host := self._hosts.get(name):
            host.node = node
            return
        if node.status.node_info.kubelet_version not in ("", _VERSION):  # it has a real kubelet
            return

        ip = self._registered.pop(name, None)
        host = self._hosts[name] = StandInNode(node, ip or self._shared.addresses.take())
        host.alive.set()
        if ip is None:
            self._spawn(self._adopt(host))
        for pod in self._pods_of_unknown_nodes.pop(name, {}).values():
            self._pod_changed(pod)

    async def _adopt(self, host: StandInNode) -> None:
        """Completes the status of a node that a user made."""
        node = host.node
        status = self._addresses_and_version(host.ip)
        status["capacity"] = _CPU_RESOURCES | node.status.capacity
        status["allocatable"] = _CPU_RESOURCES | node.status.allocatable
        if not node.status.conditions:
            status["conditions"] = [_condition(*_READY)]
        path = paths.nodes(node.metadata.name, "status")
        await self._shared.requests.send(lambda: self._client.patch(path, {"status": status}, type=bytes))

    def _node_deleted(self, node: _Node) -> None:
        """Its machine is gone. Its pods go at once; kube-controller-manager would always wait a minute."""
        name = node.metadata.name
        if host := self._hosts.pop(name, None):
            for worker in self._workers[name].values():
                worker.forget()
                self._spawn(self._remove(worker.pod))
            host.alive.set()  # so that nothing waits for it any longer
            self._shared.addresses.give_back(host.ip)

    def _pod_changed(self, pod: Pod) -> None:
        name = pod.spec.node_name
        uid = pod.metadata.uid
        if not name:
            if self._settings.scheduler and not pod.finished and not pod.metadata.deletion_timestamp:
                self._binder.add(pod)
            return
        self._binder.remove(pod)
        if pod.status.start_time:
            self._binder.forget_assumed(pod)

        if worker := self._workers[name].get(uid):
            worker.update(pod)
        elif host := self._hosts.get(name):
            kind = HollowPod if self._settings.hollow else ProcessPod
            worker = self._workers[name][uid] = kind(self._shared, host, pod)
            self._spawn(self._run_worker(worker))
        else:
            self._pods_of_unknown_nodes[name][uid] = pod
            if pod.metadata.deletion_grace_period_seconds and ("", name) not in self._nodes.objects:
                self._spawn(self._remove(pod))

    def _pod_deleted(self, pod: Pod) -> None:
        self._binder.remove(pod)
        self._binder.forget_assumed(pod)
        self._pods_of_unknown_nodes.get(pod.spec.node_name, {}).pop(pod.metadata.uid, None)
        if worker := self._workers[pod.spec.node_name].get(pod.metadata.uid):
            worker.forget()

    async def _run_worker(self, worker: PodWorker) -> None:
        await worker.run()
        del self._workers[worker.pod.spec.node_name][worker.pod.metadata.uid]

    async def _remove(self, pod: Pod) -> None:
        path = paths.pods(pod.metadata.namespace, pod.metadata.name)
        await self._shared.requests.send(lambda: self._client.delete(path, pod.metadata.uid, 0))

    def _find_container(self, namespace: str, name: str, container: str) -> Logged | None:
        pod = self._pods.objects.get((namespace, name))
        worker = self._workers[pod.spec.node_name].get(pod.metadata.uid) if pod else None
        if worker and not worker.host.alive.is_set():
            raise web.HTTPServiceUnavailable(text=f"node {worker.pod.spec.node_name} is down")
        if self._settings.hollow:
            return None
        if not isinstance(worker, ProcessPod) or container not in worker.containers:
            raise web.HTTPBadRequest(text=f'container "{container}" in pod "{name}" is waiting to start')
        return worker.containers[container]

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _manifest(facts: NodeInfo) -> Json:
    return {
        "metadata": {"name": facts.name, "labels": facts.labels},
        "spec": {"taints": facts.taints},
        "status": {"capacity": facts.capacity, "allocatable": facts.allocatable},
    }


def _condition(status: str, reason: str, message: str) -> Json:
    times = {"lastHeartbeatTime": now(), "lastTransitionTime": now()}
    return {"type": "Ready", "status": status, "reason": reason, "message": message, **times}
