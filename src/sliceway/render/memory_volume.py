"""The RAM volumes that `checkpoint.memory` adds to a job's pods."""

from collections.abc import Sequence

from sliceway.api.quantities import parse_quantity
from sliceway.kube.client import Json

VOLUME_PREFIX = "sliceway-memory-"
MOUNT_PATH = "/sliceway-memory"


def with_memory_volumes(pod: Json, workers: Sequence[int], size: int) -> Json:
    """A copy of a pod's spec in which each worker has a RAM volume of `size` bytes.

    Files in such a volume count against the memory limit of the container that wrote them, but not as a
    request. So the size is added to both: the worker keeps the memory that it asked for, the node has room,
    and a Guaranteed pod stays Guaranteed.
    """
    containers = list(pod["containers"])
    volumes = list(pod.get("volumes", ()))
    for number, index in enumerate(workers):
        name = f"{VOLUME_PREFIX}{number}"
        volumes.append({"name": name, "emptyDir": {"medium": "Memory", "sizeLimit": str(size)}})
        container = containers[index]
        resources = container.get("resources", {})
        if not any("memory" in resources.get(side, {}) for side in ("requests", "limits")):
            resources = resources | {"requests": resources.get("requests", {}) | {"memory": 0}}
        containers[index] = container | {
            "volumeMounts": [*container.get("volumeMounts", ()), {"name": name, "mountPath": MOUNT_PATH}],
            "resources": _with_more_memory(resources, size),
        }
    pod = pod | {"containers": containers, "volumes": volumes}
    if "resources" in pod:
        pod["resources"] = _with_more_memory(pod["resources"], size * len(workers))
    return pod


def with_disk_volumes(pod: Json, workers: Sequence[int]) -> Json:
    """The same mounts on the node's disk, so that a program that uses the folder runs without the RAM."""
    containers = list(pod["containers"])
    volumes = list(pod.get("volumes", ()))
    for number, index in enumerate(workers):
        name = f"{VOLUME_PREFIX}{number}"
        volumes.append({"name": name, "emptyDir": {}})
        mounts = [*containers[index].get("volumeMounts", ()), {"name": name, "mountPath": MOUNT_PATH}]
        containers[index] = containers[index] | {"volumeMounts": mounts}
    return pod | {"containers": containers, "volumes": volumes}


def stated_memory(pod: Json) -> Json:
    """The memory request and limit of each container of a pod's spec, by the container's name."""
    return {
        container["name"]: {
            side: amounts["memory"]
            for side in ("requests", "limits")
            if "memory" in (amounts := container.get("resources", {}).get(side, {}))
        }
        for container in pod["containers"]
    }


def with_stated_memory(pod: Json, workers: Sequence[int], stated: Json) -> Json:
    """A copy of a pod's spec in which the workers have the memory that `stated_memory` found."""
    containers = list(pod["containers"])
    for index in workers:
        container = containers[index]
        resources = dict(container.get("resources", {}))
        for side, memory in stated.get(container["name"], {}).items():
            resources[side] = {"memory": memory} | resources.get(side, {})
        containers[index] = container | {"resources": resources}
    return pod | {"containers": containers}


def _with_more_memory(resources: Json, size: int) -> Json:
    raised = dict(resources)
    for side in ("requests", "limits"):
        if "memory" in resources.get(side, {}):
            stated = -(-parse_quantity(resources[side]["memory"]) // 1000)
            raised[side] = resources[side] | {"memory": str(stated + size)}
    return raised
