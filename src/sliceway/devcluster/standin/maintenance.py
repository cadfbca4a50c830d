"""Maintenance notices, as the clouds write them on a node."""

from sliceway.kube import paths
from sliceway.kube.client import Client, Json
from sliceway.kube.errors import ApiError

_GKE_LABEL = "cloud.google.com/active-node-maintenance"
_GKE_TAINT = "cloud.google.com/impending-node-termination"
_AWS_TAINT = "aws-node-termination-handler/scheduled-maintenance"


async def set_notice(client: Client, name: str, announced: bool) -> None:
    while True:
        node = await client.get(paths.nodes(name))
        labels = node["metadata"].get("labels", {})
        taints = node["spec"].get("taints", [])
        on_aws = any("k8s.aws/" in key or "amazonaws.com/" in key for key in labels)
        wanted: list[Json] = [taint for taint in taints if taint["key"] not in (_GKE_TAINT, _AWS_TAINT)]
        if announced:
            wanted.append({"key": _AWS_TAINT if on_aws else _GKE_TAINT, "effect": "NoSchedule"})
        label = "ONGOING" if announced and not on_aws else None
        if wanted == taints and label == labels.get(_GKE_LABEL):
            return

        # Taints are replaced whole, so somebody else's change must make this write fail.
        metadata = {"resourceVersion": node["metadata"]["resourceVersion"], "labels": {_GKE_LABEL: label}}
        try:
            await client.patch(
                paths.nodes(name), {"metadata": metadata, "spec": {"taints": wanted}}, type=bytes
            )
        except ApiError as error:
            if error.status != 409:
                raise
        else:
            return
