"""What `sliceway doctor` can see coming: things in the cluster that would stop or surprise a first job."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable

from sliceway.api import names
from sliceway.controller.capacity.objects import REQUEST_API
from sliceway.controller.config import Config
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client, Json
from sliceway.kube.objects import node_info
from sliceway.operations.survey import Survey
from sliceway.render.platforms import gate_advice
from sliceway.scheduler import Method
from sliceway.topology import builtin
from sliceway.topology.catalogue import Catalogue
from sliceway.topology.health import end_times
from sliceway.topology.labels import chips_of
from sliceway.topology.shape import Vendor
from sliceway.words import counted

NAMED = 3
MOST_NAMESPACES = 100
_CONCURRENCY = 10
_DRA = "/apis/resource.k8s.io"
# NVIDIA's compute-domain driver is left out. It offers no chips, and works beside the device plugin.
_DRA_DRIVERS = ("gpu.nvidia.com", "neuron.aws.com", "tpu.google.com")
# Trn2's instance types that are never part of an UltraServer.
_STAND_ALONE = ("trn2.48xlarge", "ml.trn2.48xlarge")
# Each autoscaler, what shows that it runs, and an entry of `capacity` for it.
_AUTOSCALERS = (
    (
        "Karpenter",
        "/apis/karpenter.sh",
        "{accelerator: h100-8, maxSlices: 4, nodeSelector: {karpenter.sh/nodepool: POOL}}",
    ),
    (
        "the Cluster Autoscaler",
        paths.resource("v1", "configmaps", "kube-system", "cluster-autoscaler-status"),
        "{accelerator: v5e-16, maxSlices: 4}",
    ),
)
# It passes the restricted Pod Security level, and a quota that demands requests.
_PROBE_RESOURCES = {"cpu": "100m", "memory": "64Mi"}
_PROBE: Json = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "sliceway-doctor", "labels": {names.JOB_LABEL: "doctor"}},
    "spec": {
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [
            {
                "name": "probe",
                "image": "probe",
                "resources": {"requests": _PROBE_RESOURCES, "limits": _PROBE_RESOURCES},
                "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
            }
        ],
    },
}


def without_domain(found: Survey, catalogue: Catalogue) -> list[str]:
    """Hosts that are built for racks or UltraServers, and have no label that says which they are in."""
    alone = defaultdict(list)
    for host in found.hosts.values():
        family = catalogue.family(host.domain.family)
        spans_hosts = family.vendor is not Vendor.TPU and family.shapes[-1].hosts > 1
        stands_alone = host.labels.get(builtin.INSTANCE_TYPE) in _STAND_ALONE
        if spans_hosts and family.domain_labels and not host.domain_label and not stands_alone:
            alone[family.name].append(host.name)
    return [
        f"no domain label on {_some(hosts, f'{name} host')}, so no slice of more than one host can use "
        f"them; the label is one of {', '.join(catalogue.family(name).domain_labels)}"
        for name, hosts in alone.items()
    ]


def unreadable_ends(found: Survey) -> list[str]:
    nodes = defaultdict(list)
    for name, node in found.nodes.items():
        for key, time in end_times(node.metadata.annotations).items():
            if time is None:
                nodes[key].append(name)
    return [
        f"{key} is ignored on {_some(its, 'node')}: it must be an RFC 3339 time, such as 2026-01-31T12:00:00Z"
        for key, its in nodes.items()
    ]


async def without_chips(client: Client, found: Survey, catalogue: Catalogue) -> list[str]:
    """Nodes whose chips no device plugin offers."""
    resources = {family.resource for family in catalogue.families} - {""}
    bare = {
        name
        for name, node in found.nodes.items()
        if not any(chips_of(node_info(node), resource) for resource in resources)
    }
    drivers = await _dra_drivers(client) if bare else {}
    by_driver = defaultdict(list)
    for name in sorted(bare):
        host = found.hosts.get(name)
        if name in drivers or (host and host.domain.family != builtin.CPU):
            by_driver[drivers.get(name)].append(name)
    return [
        f"{driver} offers the chips of {_some(nodes, 'node')} only through DRA, which Sliceway cannot count; "
        "run the device plugin there"
        if driver
        else f"no chips are allocatable on {_some(nodes, 'node')}; Sliceway needs the device plugin, "
        "and cannot count chips that are offered only through DRA"
        for driver, nodes in by_driver.items()
    ]


async def _dra_drivers(client: Client) -> dict[str, str]:
    """The driver of chips on each node that has one."""
    try:
        version = (await client.get(_DRA))["preferredVersion"]["groupVersion"]
        slices = await client.get(paths.resource(version, "resourceslices"))
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return {}
    specs = (each.get("spec", {}) for each in slices["items"])
    return {spec.get("nodeName", ""): spec["driver"] for spec in specs if spec.get("driver") in _DRA_DRIVERS}


async def unasked_autoscalers(client: Client, config: Config) -> list[str]:
    """Autoscalers that the controller is not told to ask, and requests that none could read."""
    by_request = [n for n, each in enumerate(config.capacity) if each.method is Method.PROVISIONING_REQUEST]
    if by_request and not await _exists(client, f"/apis/{REQUEST_API}", "provisioningrequests"):
        return [
            f"capacity[{by_request[0]}] makes ProvisioningRequests, which this cluster does not serve in "
            f"{REQUEST_API}; install their CRD, or use method: PendingPods"
        ]
    if config.capacity:
        return []
    return [
        f"{name} runs here, but adds no nodes for a queued job, which has no pods; to have them added, put "
        f"an entry for each accelerator in the configuration, as in `capacity: [{example}]`"
        for name, sign, example in _AUTOSCALERS
        if await _exists(client, sign)
    ]


async def _exists(client: Client, path: str, resource: str = "") -> bool:
    """With a `resource`, the path is an API version that must list it. What is forbidden counts as absent."""
    try:
        found = await client.get(path)
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return False
    return not resource or any(each["name"] == resource for each in found.get("resources", ()))


async def gating_webhooks(client: Client) -> list[str]:
    """Tries a pod in each namespace, in a dry run, to see whether a webhook gives it a scheduling gate."""
    turns = asyncio.Semaphore(_CONCURRENCY)
    gated = defaultdict(list)
    broken = {}

    async def probe(namespace: str) -> None:
        async with turns:
            try:
                pod = await client.create(f"{paths.pods(namespace)}?dryRun=All", _PROBE)
            except ApiError as error:
                # Any other refusal may be about this user or this pod, and so says nothing of jobs.
                if "failed calling webhook" in error.message:
                    broken[namespace] = error.message
                return
        for gate in pod["spec"].get("schedulingGates", ()):
            gated[gate["name"]].append(namespace)

    await asyncio.gather(*map(probe, await _namespaces(client)))
    warnings = [
        f"a webhook gives pods the scheduling gate {gate} in {_some(namespaces, 'namespace')}, and a gang "
        f"there holds its chips until every gate is lifted; {gate_advice(by_kueue='kueue' in gate)}"
        for gate, namespaces in sorted(gated.items())
    ]
    if broken:
        warnings.append(f"no pod can be created in {_some(broken, 'namespace')}: {broken[min(broken)][:300]}")
    return warnings


async def _namespaces(client: Client) -> list[str]:
    try:
        listed = await client.get(paths.resource("v1", "namespaces"), limit=MOST_NAMESPACES)
    except ApiError as error:
        if error.status != 403:
            raise
        return [client.namespace]
    others = (each["metadata"]["name"] for each in listed["items"])
    return sorted({client.namespace, *(name for name in others if not name.startswith("kube-"))})


def _some(things: Iterable[str], noun: str) -> str:
    """Such as "5 nodes (a, b, c, …)"."""
    ordered = sorted(things)
    named = ", ".join([*ordered[:NAMED], *["…"] * (len(ordered) > NAMED)])
    return f"{counted(len(ordered), noun)} ({named})"
