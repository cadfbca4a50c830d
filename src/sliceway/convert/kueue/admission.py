"""Does to a job what Kueue did in admitting it: finds its ClusterQueue, and adds its flavor's node labels."""

from collections.abc import Iterator

from sliceway.convert.draft import QUEUE_LABEL, Json
from sliceway.convert.kueue.objects import ClusterQueue, Setup
from sliceway.convert.sources import Metadata, OpenModel
from sliceway.inputs.document import Document

_DEFAULT_LOCAL_QUEUE = "default"  # Kueue gives it to the jobs of its namespace that name none


class _Job(OpenModel):
    metadata: Metadata


def apply(document: Document, setup: Setup) -> list[str]:
    """Edits a job that is yet to be converted, if the file has its queues. Returns notes."""
    if not setup.local_queues:
        return []
    metadata = document.validate(_Job).metadata
    local = metadata.labels.get(QUEUE_LABEL, _DEFAULT_LOCAL_QUEUE)
    targets = {
        each.spec.cluster_queue
        for each in setup.local_queues
        if each.name == local and _may_be_together(metadata, each.metadata)
    }
    if len(targets) > 1:
        problem = (
            f"the LocalQueues called {local} lead to {', '.join(sorted(targets))}; give the job a namespace"
        )
        raise document.error(("metadata",), problem)
    if not targets:
        return []
    name = targets.pop()
    document.data["metadata"].setdefault("labels", {})[QUEUE_LABEL] = name
    notes = [f"its LocalQueue {local} led to {name}"] if name != local else []
    if queue := setup.cluster_queues.get(name):
        for pod in _pod_specs(document.data.get("spec")):
            notes += _add_flavors(pod, queue, setup)
    return list(dict.fromkeys(notes))


def _may_be_together(one: Metadata, other: Metadata) -> bool:
    """An object with no namespace goes wherever it is applied."""
    return one.namespace == other.namespace or not (one.namespace and other.namespace)


def _add_flavors(pod: Json, queue: ClusterQueue, setup: Setup) -> Iterator[str]:
    """For each group of resources that the pod uses, adds what the flavors that it may have agree on."""
    selector, tolerations = pod.get("nodeSelector", {}), pod.get("tolerations", [])
    if not (isinstance(selector, dict) and isinstance(tolerations, list)):
        return  # the job's own validation says so
    requested = set(_requested(pod))
    for group in queue.spec.resource_groups:
        flavors = [
            flavor
            for each in group.flavors
            if any(resource.name in requested for resource in each.resources)
            and (flavor := setup.flavors.get(each.name))
            and all(selector.get(key, value) == value for key, value in flavor.spec.node_labels.items())
        ]
        if not flavors:
            continue
        first, *others = (each.spec for each in flavors)
        labels = dict(
            item
            for item in first.node_labels.items()
            if all(item in each.node_labels.items() for each in others)
        )
        more = [
            toleration
            for toleration in first.tolerations
            if toleration not in tolerations and all(toleration in each.tolerations for each in others)
        ]
        if others:
            listed = ", ".join(each.name for each in flavors)
            yield f"Kueue chose among the flavors {listed}; its pods get only what those have in common"
        elif more or labels.keys() - selector.keys():
            yield f"its pods get the node labels and tolerations of the flavor {flavors[0].name}"
        selector, tolerations = selector | labels, tolerations + more
    pod |= {key: value for key, value in (("nodeSelector", selector), ("tolerations", tolerations)) if value}


def _pod_specs(value: object) -> Iterator[Json]:
    match value:
        case {"containers": list()} if isinstance(value, dict):
            yield value
        case dict() | list():
            for inner in value.values() if isinstance(value, dict) else value:
                yield from _pod_specs(inner)


def _requested(pod: Json) -> Iterator[str]:
    for container in pod["containers"]:
        match container:
            case {"resources": dict(resources)}:
                for key in ("requests", "limits"):
                    if isinstance(amounts := resources.get(key), dict):
                        yield from amounts
