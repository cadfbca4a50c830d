"""Manifests of serving workloads, and what their pods say."""

from sliceway.api import names
from tests.support.cluster import container

LWS = "leaderworkerset.sigs.k8s.io/"
TPU = "google.com/tpu"


def template(name, accelerator="v5e-4", queue="serving", command="exec sleep 1000", main=None, **spec):
    """`main` adds to the container, and other keywords to the pod's spec."""
    labels = {"app": name, names.QUEUE_LABEL: queue, names.ACCELERATOR_LABEL: accelerator}
    defaults = {
        "schedulerName": "sliceway",
        "tolerations": [{"key": TPU, "operator": "Exists"}],
        "containers": [container(command, resources={"limits": {TPU: "4"}}) | (main or {})],
    }
    return {"metadata": {"labels": labels}, "spec": defaults | spec}


def deployment(name, replicas, pod=None, **spec):
    spec |= {"replicas": replicas, "selector": {"matchLabels": {"app": name}}}
    spec["template"] = pod or template(name)
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def lone_pod(name, **fields):
    made = template(name, **fields)
    made["metadata"]["name"] = name
    return {"apiVersion": "v1", "kind": "Pod", **made}


def group_pod(service, rank, size, accelerator, **fields):
    """Named, labelled and annotated as LeaderWorkerSet does it, for group 0."""
    made = lone_pod(service, accelerator=accelerator, **fields)
    metadata = made["metadata"]
    metadata["name"] = f"{service}-0-{rank}" if rank else f"{service}-0"
    metadata["labels"] |= {LWS + "name": service, LWS + "group-index": "0", LWS + "worker-index": str(rank)}
    metadata["annotations"] = {LWS + "size": str(size)}
    return made


def condition(pod, kind):
    return next((each for each in pod["status"].get("conditions", ()) if each["type"] == kind), {})


def is_ready(pod):
    return condition(pod, "Ready").get("status") == "True" and "deletionTimestamp" not in pod["metadata"]
