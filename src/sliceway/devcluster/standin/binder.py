"""A minimal kube-scheduler, for the pods that name no node."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from sliceway.devcluster.standin import fit
from sliceway.devcluster.standin.api import RetryingRequests
from sliceway.devcluster.standin.node import StandInNode
from sliceway.kube import paths
from sliceway.kube.client import Client, Json
from sliceway.kube.objects import Pod

_RETRY_SECONDS = 0.5


class Binder:
    """Binds each waiting pod to the first node that fits, or marks it Unschedulable."""

    def __init__(self, client: Client, requests: RetryingRequests, hosts: Mapping[str, StandInNode]) -> None:
        self._client = client
        self._requests = requests
        self._hosts = hosts
        self._waiting: dict[str, Pod] = {}  # by UID, oldest first
        self._specs: dict[str, Json] = {}
        self._marked_unschedulable: set[str] = set()  # those whose status says that they fit nowhere
        # By node, the requests of the pods that are bound to it but not yet admitted.
        self._assumed: dict[str, dict[str, dict[str, int]]] = {}
        self._work = asyncio.Event()

    def add(self, pod: Pod) -> None:
        self._waiting[pod.metadata.uid] = pod
        self._specs.pop(pod.metadata.uid, None)
        self._work.set()

    def remove(self, pod: Pod) -> None:
        """Stop trying to bind a pod that is bound or gone."""
        uid = pod.metadata.uid
        self._waiting.pop(uid, None)
        self._specs.pop(uid, None)
        self._marked_unschedulable.discard(uid)

    def forget_assumed(self, pod: Pod) -> None:
        """Stop reserving room for a pod that its node has admitted or refused, or that is gone."""
        self._assumed.get(pod.spec.node_name, {}).pop(pod.metadata.uid, None)

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._work.wait(), _RETRY_SECONDS if self._waiting else None)
            self._work.clear()
            for pod in list(self._waiting.values()):
                await self._try(pod)

    async def _try(self, pod: Pod) -> None:
        client = self._client
        uid = pod.metadata.uid
        path = paths.pods(pod.metadata.namespace, pod.metadata.name)
        if (spec := self._specs.get(uid)) is None:
            whole = await self._requests.send(lambda: client.get(path))
            if whole is None or uid not in self._waiting:
                return
            spec = self._specs[uid] = whole["spec"]
        if spec.get("schedulingGates") or spec["schedulerName"] != "default-scheduler":
            return

        wanted = fit.requests(pod)
        if name := self._choose(spec, wanted):
            self._assumed.setdefault(name, {})[uid] = wanted
            binding = {"metadata": {"name": pod.metadata.name, "uid": uid}, "target": {"name": name}}
            self.remove(pod)
            if await self._requests.send(lambda: client.create(f"{path}/binding", binding)) is None:
                self._assumed[name].pop(uid, None)
        elif uid not in self._marked_unschedulable:
            self._marked_unschedulable.add(uid)
            message = f"0/{len(self._hosts)} nodes are ready, match the pod and have room for it"
            condition = {
                "type": "PodScheduled",
                "status": "False",
                "reason": "Unschedulable",
                "message": message,
            }
            patch = {"metadata": {"uid": uid}, "status": {"conditions": [condition]}}
            await self._requests.send(lambda: client.patch(f"{path}/status", patch, "strategic"))

    def _choose(self, spec: Json, wanted: dict[str, int]) -> str | None:
        """The first that fits. The CPU node is first of all, which keeps other pods off the accelerators."""
        for name in _pinned(spec) or self._hosts:
            if (host := self._hosts.get(name)) is None:
                continue
            node = host.node
            if (
                not node.spec.unschedulable
                and any(each.type == "Ready" and each.status == "True" for each in node.status.conditions)
                and all(resource in node.status.allocatable for resource in wanted if "/" in resource)
                and not fit.mismatch(spec, node, ("NoSchedule", "NoExecute"))
                and not fit.shortage(wanted, host, (self._assumed.get(name, {}) | host.held).values())
            ):
                return name
        return None


def _pinned(spec: Json) -> list[str]:
    """The only nodes that its affinity allows, if it names them, so that the rest need not be tried."""
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    names = []
    for term in affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get(
        "nodeSelectorTerms", ()
    ):
        named = [each["values"][0] for each in term.get("matchFields", ()) if each["operator"] == "In"]
        if not named:
            return []
        names += named
    return names
