"""Adds domains for unschedulable pods and for ProvisioningRequests, and removes those that are idle."""

import asyncio
import logging
import time
from collections import defaultdict
from dataclasses import dataclass
from itertools import count

import msgspec

from sliceway.api.errors import InputError, quoted
from sliceway.devcluster.standin.api import now
from sliceway.devcluster.standin.autoscaler import crd
from sliceway.devcluster.standin.autoscaler.packing import Bin, pack
from sliceway.devcluster.standin.autoscaler.settings import (
    BEST_EFFORT,
    POOL_LABEL,
    QUEUED,
    QUEUED_TAINT,
    Behaviour,
    pool_sizes,
)
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client, Json
from sliceway.kube.errors import ignore_gone
from sliceway.kube.objects import Node, node_info
from sliceway.kube.watch import Watch
from sliceway.topology.catalogue import BUILTIN
from sliceway.topology.synthetic import FleetEntry, synthetic_nodes

log = logging.getLogger(__name__)

_API = f"{crd.GROUP}/v1"
_REVOKED = "CapacityRevoked"
_SCAN_SECONDS = 0.5
_FIRST_DOMAIN = 100_000  # beyond those of any fleet
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_STOCK_OUT = "the zone has run out of this machine type"
_OVER = ("Failed", "BookingExpired", _REVOKED)


@dataclass(slots=True)
class _Domain:
    pool: str
    nodes: dict[str, Json]
    ordered_at: float
    to_create: list[str]
    request: Json | None = None  # the ProvisioningRequest that it was added for
    idle_since: float | None = None


class Autoscaler:
    """Scans the cluster twice a second, as the Cluster Autoscaler does every ten."""

    def __init__(self, client: Client, on_demand: str) -> None:
        self.behaviour = Behaviour()
        self._client = client
        self._pools = pool_sizes(on_demand)
        self._domains: list[_Domain] = []
        self._numbers = count(_FIRST_DOMAIN)
        self._said: dict[str, str] = {}  # the reason of the last Event, by pod UID
        self._booked_at: dict[str, float] = {}  # by request UID
        self._scanning = asyncio.Lock()
        self._nodes = Watch(client, paths.nodes(), Node, id, id)
        self._pods = Watch[Json](client, paths.pods(), dict, id, id)
        self._requests = Watch[Json](client, paths.resource(_API, crd.PLURAL), dict, id, id)
        self._templates = Watch[Json](client, paths.resource("v1", "podtemplates"), dict, id, id)

    @property
    def rented(self) -> list[str]:
        """The names of the nodes that it has ordered and not removed, whether or not they have come."""
        return [name for domain in self._domains for name in domain.nodes]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for watch in (self._nodes, self._pods, self._requests, self._templates):
                tasks.create_task(watch.run())
                await watch.synced.wait()
            while True:
                await asyncio.sleep(_SCAN_SECONDS)
                try:
                    async with self._scanning:
                        await self._scan()
                except ApiError as error:  # the next scan starts from what is there
                    log.info("the autoscaler's scan ended early: %s", error)
                except Exception:
                    log.exception("the autoscaler's scan failed")

    async def revoke(self, node: str) -> None:
        """The cloud takes back the node's whole domain, with no warning."""
        async with self._scanning:
            domain = next((each for each in self._domains if node in each.nodes), None)
            if domain is None:
                raise InputError(f"the autoscaler has no node {quoted(node)}")
            if domain.request and (request := self._requests.objects.get(_key(domain.request))):
                await ignore_gone(self._set(request, _REVOKED, True, _REVOKED, "its run time is over"))
            await self._remove(domain)

    async def _scan(self) -> None:
        await self._create_due_nodes()
        bound = defaultdict[str, list[Json]](list)
        waiting = []
        for pod in self._pods.objects.values():
            if pod["status"]["phase"] in ("Succeeded", "Failed") or "deletionTimestamp" in pod["metadata"]:
                continue
            if node := pod["spec"].get("nodeName"):
                bound[node].append(pod)
            elif _condition(pod, "PodScheduled").get("reason") == "Unschedulable":
                waiting.append(pod)
        bins = self._bins(bound)

        # Bookings take their room first, as the fake pods that the Cluster Autoscaler injects for them do.
        requests = list(self._requests.objects.values())
        for request in sorted(requests, key=lambda each: each["metadata"]["uid"] not in self._booked_at):
            await self._serve(request, bins)
        for pod in waiting:
            if not pack([pod], list(bins.values())):
                await self._say(pod, *self._add_for([pod], bins))
        uids = {each["metadata"]["uid"] for each in (*waiting, *requests)}
        self._said = {uid: said for uid, said in self._said.items() if uid in uids}
        self._booked_at = {uid: at for uid, at in self._booked_at.items() if uid in uids}
        await self._scale_down(bins, bound)

    def _bins(self, bound: dict[str, list[Json]]) -> dict[str, Bin]:
        """The nodes that are Ready, and those on their way: not seen yet, or seen with no condition."""
        seen = {name: node for (_, name), node in self._nodes.objects.items()}
        nodes = {n: each for n, each in seen.items() if node_info(each).ready and not each.spec.unschedulable}
        for domain in self._domains:
            for name, manifest in domain.nodes.items():
                if name not in seen or not seen[name].status.conditions:
                    nodes[name] = msgspec.convert(manifest, Node)
        return {name: Bin(node, list(bound.get(name, ()))) for name, node in nodes.items()}

    def _add_for(
        self, pods: list[Json], bins: dict[str, Bin], request: Json | None = None
    ) -> tuple[str, str]:
        """Orders one domain that holds all of the pods. Returns an Event's reason and message."""
        outcome = "NotTriggerScaleUp", "no node pool has nodes that the pod fits"
        for pool, most in self._pools.items():
            if not pack(pods, _empty_bins(_manifests(pool, _FIRST_DOMAIN))):
                continue
            if sum(each.pool == pool for each in self._domains) >= most:
                outcome = "NotTriggerScaleUp", f"the node pool {pool} is at its largest size"
            elif self.behaviour.stock is not None and len(self._domains) >= self.behaviour.stock:
                outcome = "FailedScaleUp", _STOCK_OUT
            else:
                nodes = _manifests(pool, next(self._numbers))
                if request and request["spec"]["provisioningClassName"] == QUEUED:
                    for node in nodes.values():
                        node["spec"]["taints"] = [*node["spec"]["taints"], QUEUED_TAINT]
                to_create = list(nodes)[: -1 if self.behaviour.partial else None]
                self._domains.append(_Domain(pool, nodes, time.monotonic(), to_create, request))
                pack(pods, added := _empty_bins(nodes))
                bins |= zip(nodes, added, strict=True)
                return "TriggeredScaleUp", f"the node pool {pool} grows by {len(nodes)}"
        return outcome

    async def _serve(self, request: Json, bins: dict[str, Bin]) -> None:
        uid = request["metadata"]["uid"]
        kind = request["spec"]["provisioningClassName"]
        if kind not in (BEST_EFFORT, QUEUED) or any(_condition(request, each) for each in _OVER):
            return
        if not _condition(request, "Accepted"):
            await self._set(request, "Accepted", True, "Accepted", "the autoscaler has seen it")
        if (pods := self._pods_of(request)) is None:
            await self._set(request, "Failed", True, "FailedToCreatePods", "a PodTemplate is missing")
            return
        own = next(
            (each for each in self._domains if each.request and _key(each.request) == _key(request)), None
        )
        if own or uid in self._booked_at:
            pack(pods, [bins[name] for name in own.nodes if name in bins] if own else list(bins.values()))
        elif kind == QUEUED and len(request["spec"]["podSets"]) > 1:
            await self._set(request, "Failed", True, "MultiplePodSetsUnsupported", "it has several pod sets")
            return
        elif kind == QUEUED or not pack(pods, list(bins.values())):
            reason, message = self._add_for(pods, bins, request)
            if reason == "TriggeredScaleUp":
                own = self._domains[-1]
            elif kind == QUEUED:
                why = "ResourcePoolExhausted" if reason == "FailedScaleUp" else "NodepoolSizeReached"
                await self._set(request, "Failed", True, why, message)
                return
            else:
                await self._set(request, "Provisioned", False, "CapacityIsNotFound", message)
                return

        # The best-effort class says Provisioned as soon as it has ordered the machines.
        if kind == QUEUED and own and own.to_create:
            return
        reason = "CapacityIsProvisioned" if own else "CapacityIsFound"
        await self._set(request, "Provisioned", True, reason, "there is room for its pods")
        if time.monotonic() > self._booked_at.setdefault(uid, time.monotonic()) + self.behaviour.booking:
            await self._set(
                request, "BookingExpired", True, "CapacityReservationTimeExpired", "it was not used"
            )

    def _pods_of(self, request: Json) -> list[Json] | None:
        namespace = request["metadata"]["namespace"]
        pods = []
        for pod_set in request["spec"]["podSets"]:
            template = self._templates.objects.get((namespace, pod_set["podTemplateRef"]["name"]))
            if template is None:
                return None
            pod = {"metadata": {"namespace": namespace}, "spec": template["template"]["spec"]}
            pods += [pod] * pod_set["count"]
        return pods

    async def _create_due_nodes(self) -> None:
        for domain in self._domains:
            while domain.to_create and time.monotonic() >= domain.ordered_at + self.behaviour.delay:
                try:
                    await self._client.create(paths.nodes(), domain.nodes[domain.to_create[0]], type=bytes)
                except ApiError as error:
                    if error.status != 409:
                        raise
                del domain.to_create[0]

    async def _scale_down(self, bins: dict[str, Bin], bound: dict[str, list[Json]]) -> None:
        """As unkind as Karpenter: only a pod that forbids it keeps a node. A domain goes as a whole."""
        for domain in list(self._domains):
            annotations = (
                pod["metadata"].get("annotations", {}) for n in domain.nodes for pod in bound.get(n, ())
            )
            if any(each.get(_SAFE_TO_EVICT) == "false" for each in annotations) or any(
                bins[name].is_wanted for name in domain.nodes if name in bins
            ):
                domain.idle_since = None
            elif domain.idle_since is None:
                domain.idle_since = time.monotonic()
            elif time.monotonic() > domain.idle_since + self.behaviour.idle:
                await self._remove(domain)

    async def _remove(self, domain: _Domain) -> None:
        for name in domain.nodes:
            try:
                await self._client.delete(paths.nodes(name))
            except ApiError as error:
                if error.status != 404:
                    raise
        self._domains.remove(domain)

    async def _set(self, request: Json, kind: str, holds: bool, reason: str, message: str) -> None:
        if _condition(request, kind).get("status") == str(holds):
            return
        others = [each for each in request.get("status", {}).get("conditions", ()) if each["type"] != kind]
        words = {"reason": reason, "message": message, "lastTransitionTime": now()}
        status = {"conditions": [*others, {"type": kind, "status": str(holds), **words}]}
        path = paths.resource(_API, crd.PLURAL, *_key(request), "status")
        request.update(await self._client.replace(path, request | {"status": status}))

    async def _say(self, pod: Json, reason: str, message: str) -> None:
        metadata = pod["metadata"]
        if self._said.get(metadata["uid"]) != reason:
            about = {"kind": "Pod", **{key: metadata[key] for key in ("namespace", "name", "uid")}}
            event = {"metadata": {"generateName": f"{metadata['name']}."}, "involvedObject": about}
            words = {"reason": reason, "message": message, "source": {"component": "cluster-autoscaler"}}
            await self._client.create(paths.events(metadata["namespace"]), event | words, type=bytes)
            self._said[metadata["uid"]] = reason


def _manifests(pool: str, number: int) -> dict[str, Json]:
    return {
        node.name: {
            "metadata": {"name": node.name, "labels": {**node.labels, POOL_LABEL: pool}},
            "spec": {"taints": msgspec.to_builtins(node.taints)},
            "status": {"capacity": node.capacity, "allocatable": node.allocatable},
        }
        for node in synthetic_nodes([FleetEntry(BUILTIN.shape(pool), 1, number)])
    }


def _empty_bins(nodes: dict[str, Json]) -> list[Bin]:
    return [Bin(msgspec.convert(each, Node)) for each in nodes.values()]


def _key(thing: Json) -> tuple[str, str]:
    return thing["metadata"]["namespace"], thing["metadata"]["name"]


def _condition(thing: Json, kind: str) -> Json:
    return next((each for each in thing.get("status", {}).get("conditions", ()) if each["type"] == kind), {})
