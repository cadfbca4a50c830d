"""The objects that make an autoscaler add nodes, or keep them. All are in the controller's namespace.

There they count against no user's ResourceQuota, and no user can edit them.
"""

import hashlib
from collections.abc import Mapping
from itertools import product

from sliceway.api import names
from sliceway.controller.capacity_entry import CapacityEntry
from sliceway.controller.config import Agent
from sliceway.kube.client import Json
from sliceway.render.platforms import KEEP_NODE, SAFE_TO_EVICT
from sliceway.scheduler import JobView
from sliceway.topology.constraints import NODE_NAME, Constraints, Requirement, Terms
from sliceway.topology.family import Family

REQUEST_API = "autoscaling.x-k8s.io/v1"
# On a bound pod. It is `_EVERYONE`, or the UID of the one job whose placeholders must not count on the node.
REPELS_LABEL = f"{names.GROUP}/repels"
_EVERYONE = "all"
_FOR_JOB = f"{names.GROUP}/for-job"  # an annotation, as namespace/name
_MOST_TERMS = 64

UNSCHEDULABLE = {
    "type": "PodScheduled",
    "status": "False",
    "reason": "Unschedulable",
    "message": "This pod is never bound. It stands for a host that a job is waiting for.",
}


def request_name(job: JobView, request: int) -> str:
    return f"{job.spec.name}-{_digest(job.id)}-{request}"


def host_spec(job: JobView, family: Family, selector: Mapping[str, str], agent: Agent) -> Json:
    """The spec of a pod that needs what one of the job's workers needs, on a node with these labels.

    It avoids holders and markers. Their nodes' chips look free, so an autoscaler would otherwise add nothing.
    """
    constraints = job.spec.constraints or Constraints()
    amounts = {name: amount for name, amount in constraints.requests.amounts if amount and name != "pods"}
    amounts[family.resource] = job.spec.shape.chips_per_host * 1000
    requests = {name: f"{n}m" if n % 1000 else str(n // 1000) for name, n in amounts.items()}
    # Kubernetes wants a limit for each resource that cannot be overcommitted.
    limits = {name: each for name, each in requests.items() if "/" in name or name.startswith("hugepages-")}
    selector = {each.key: each.values[0] for each in constraints.selector} | dict(selector)

    repelled = {"key": REPELS_LABEL, "operator": "In", "values": [_EVERYONE, job.id]}
    apart = [{"labelSelector": {"matchExpressions": [repelled]}, "topologyKey": "kubernetes.io/hostname"}]
    affinity: Json = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}
    models = tuple((Requirement(key, "In", values),) for key, values in family.labels.items() if values)
    names_model = not selector.keys().isdisjoint(family.labels)
    if terms := _all_of(constraints.terms, *constraints.volumes, () if names_model else models):
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        affinity["nodeAffinity"] = required
    return _idle_spec(agent, {"requests": requests, "limits": limits}) | {
        "nodeSelector": selector,
        "affinity": affinity,
        "tolerations": [
            {"key": each.key, "operator": each.operator, "value": each.value, "effect": each.effect}
            for each in constraints.tolerations
        ],
    }


def placeholder(job: JobView, name: str, spec: Json) -> Json:
    """No scheduler binds it, because it names Sliceway's."""
    return {"metadata": _metadata(job, name), "spec": spec | {"schedulerName": names.SCHEDULER_NAME}}


def pod_template(job: JobView, name: str, spec: Json) -> Json:
    return {"metadata": _metadata(job, name), "template": {"spec": spec}}


def provisioning_request(job: JobView, name: str, entry: CapacityEntry) -> Json:
    """For one slice. GKE refuses a request that has several pod sets, or that spans node pools."""
    spec: Json = {
        "provisioningClassName": entry.provisioning_class,
        "podSets": [{"podTemplateRef": {"name": name}, "count": job.spec.shape.hosts}],
    }
    if entry.parameters:
        spec["parameters"] = entry.parameters
    kind = {"apiVersion": REQUEST_API, "kind": "ProvisioningRequest"}
    return {**kind, "metadata": _metadata(job, name), "spec": spec}


def holder(job: JobView, host: str, agent: Agent) -> Json:
    """Keeps a node from being scaled down. It takes no chips, so workers can start before it has gone."""
    return _bound_pod(job, "holds", host, _EVERYONE, KEEP_NODE, agent)


def marker(job: JobView, host: str, agent: Agent) -> Json:
    """Tells autoscalers that an idle node is of no use to the job. They may still remove the node.

    A node affinity would be simpler, but Karpenter ignores a pod whose affinity names nodes.
    """
    return _bound_pod(job, "skips", host, job.id, {SAFE_TO_EVICT: "true"}, agent)


def _bound_pod(job: JobView, verb: str, host: str, repels: str, notes: Json, agent: Agent) -> Json:
    metadata = _metadata(job, f"{job.spec.name}-{_digest(job.id)}-{verb}-{_digest(host)}")
    metadata["labels"][REPELS_LABEL] = repels
    metadata["annotations"] |= notes
    spec = _idle_spec(agent, {}) | {"nodeName": host, "tolerations": [{"operator": "Exists"}]}
    return {"metadata": metadata, "spec": spec}


def _metadata(job: JobView, name: str) -> Json:
    return {"name": name, "labels": {names.PLACEHOLDER_LABEL: job.id}, "annotations": {_FOR_JOB: job.title}}


def _idle_spec(agent: Agent, resources: Json) -> Json:
    """Without an agent image the pod may never start. A pod that is bound keeps its node all the same."""
    container = {
        "name": "idle",
        "image": agent.image or "sliceway",
        "imagePullPolicy": "IfNotPresent" if agent.image else "Never",
        "command": [agent.python or "python", "-S", "-c", "import signal; signal.pause()"],
        "resources": resources,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65532,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    return {
        "containers": [container],
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 0,
    }


def _all_of(*affinities: Terms) -> list[Json]:
    """One list of terms that holds where all of these do. Leaving terms out only narrows the choice."""
    terms: list[Json] = []
    for choice in product(*filter(None, affinities)):
        term: Json = {}
        for each in (requirement for requirements in choice for requirement in requirements):
            expression = {"key": each.key, "operator": each.operator, "values": list(each.values)}
            term.setdefault("matchFields" if each.key == NODE_NAME else "matchExpressions", []).append(
                expression
            )
        if term:
            terms.append(term)
        if len(terms) == _MOST_TERMS:
            break
    return terms


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
