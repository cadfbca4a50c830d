"""What a compile pod keeps of a template that was written for accelerator hosts."""

from collections.abc import Mapping

from sliceway.kube.client import Json
from sliceway.topology.builtin import ARCHITECTURE, OPERATING_SYSTEM

_ONLY_FOR_WORKERS = (
    "nodeSelector",
    "affinity",
    "topologySpreadConstraints",
    "resourceClaims",
    "hostNetwork",
    "runtimeClassName",
    "resources",
)
_ONLY_FOR_WORKER_CONTAINERS = (
    "args",
    "resources",
    "ports",
    "livenessProbe",
    "readinessProbe",
    "startupProbe",
)
# The rest of this annotation's key names a container that GKE gives the host's GPU devices.
_GKE_DEVICES = "devices.gke.io/container."
# These ask for networks and devices that only accelerator pools have: GKE's, and Multus's.
_HOST_ANNOTATIONS = (
    "networking.gke.io/interfaces",
    "networking.gke.io/default-interface",
    "k8s.v1.cni.cncf.io/networks",
    _GKE_DEVICES,
)
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def annotations(template: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in template.items() if not key.startswith(_HOST_ANNOTATIONS)}


def container(worker: Json) -> Json:
    return {key: value for key, value in worker.items() if key not in _ONLY_FOR_WORKER_CONTAINERS}


def spec(worker: Json, annotated: Mapping[str, str], selector: Mapping[str, str], architecture: str) -> Json:
    """The worker's pod spec, for any node that can run its image.

    `selector` is `compile.nodeSelector`, which has the last word. `architecture` is that of the workers'
    hosts, if their family has only one. The image may be built for several, so it is only preferred.
    """
    platform = {ARCHITECTURE, OPERATING_SYSTEM} - selector.keys()
    pod = {key: value for key, value in worker.items() if key not in _ONLY_FOR_WORKERS}
    stated = worker.get("nodeSelector", {})
    pod["nodeSelector"] = {key: value for key, value in stated.items() if key in platform} | dict(selector)
    affinity: Json = {}
    if terms := _platform_terms(worker, platform):
        affinity[_REQUIRED] = {"nodeSelectorTerms": terms}
    if architecture and ARCHITECTURE not in pod["nodeSelector"]:
        same = {"matchExpressions": [{"key": ARCHITECTURE, "operator": "In", "values": [architecture]}]}
        affinity["preferredDuringSchedulingIgnoredDuringExecution"] = [{"weight": 100, "preference": same}]
    if affinity:
        pod["affinity"] = {"nodeAffinity": affinity}
    if "initContainers" in pod:
        pod["initContainers"] = [
            _without_claims(each)
            for each in pod["initContainers"]
            if _GKE_DEVICES + each["name"] not in annotated
        ]
    return pod


def _platform_terms(worker: Json, keys: set[str]) -> list[Json]:
    """Required node affinity, cut down to these labels. A term that names none of them allows any node."""
    required = worker.get("affinity", {}).get("nodeAffinity", {}).get(_REQUIRED, {})
    terms = [
        [each for each in term.get("matchExpressions", ()) if each.get("key") in keys]
        for term in required.get("nodeSelectorTerms", ())
    ]
    return [{"matchExpressions": term} for term in terms] if all(terms) else []


def _without_claims(init: Json) -> Json:
    if "claims" not in init.get("resources", {}):
        return init
    return init | {"resources": {key: value for key, value in init["resources"].items() if key != "claims"}}
