"""A serving pod's PersistentVolumeClaims, handled as kube-scheduler handles them."""

from collections.abc import Iterable
from dataclasses import dataclass

from sliceway.api.errors import SlicewayError
from sliceway.kube import paths
from sliceway.kube.client import Client, Json
from sliceway.render.admitted_pod import volume_terms
from sliceway.topology.constraints import Requirement, Terms

_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"


@dataclass(frozen=True, slots=True)
class Volumes:
    """Where a pod's claims can be reached, or why that is not known yet."""

    terms: tuple[Terms, ...] = ()
    to_provision: tuple[str, ...] = ()  # claims whose volumes are made once the pod has a host
    problem: str = ""


async def read_claims(client: Client, namespace: str, claims: Iterable[str]) -> Volumes:
    terms: list[Terms] = []
    to_provision = []
    for name in claims:
        try:
            claim = await client.get(_claim_path(namespace, name))
            if claim["metadata"].get("deletionTimestamp"):
                return Volumes(problem=f"its claim {name} is being deleted")
            if claim.get("status", {}).get("phase") == "Bound":
                path = paths.resource("v1", "persistentvolumes", None, claim["spec"]["volumeName"])
                terms += volume_terms(await client.get(path))
            elif storage_class := await _class_that_waits(client, claim):
                to_provision.append(name)
                terms += _allowed_topologies(storage_class)
            else:
                return Volumes(problem=f"its claim {name} is not bound")
        except SlicewayError as error:
            return Volumes(problem=f"cannot read its claim {name}: {error}")
    return Volumes(tuple(terms), tuple(to_provision))


async def select_node(client: Client, namespace: str, claims: Iterable[str], node: str) -> None:
    """Asks for these claims' volumes to be made where the node can reach them. A choice once made stays."""
    for name in claims:
        path = _claim_path(namespace, name)
        metadata = (await client.get(path))["metadata"]
        if _SELECTED_NODE not in metadata.get("annotations", {}):
            changes = {"resourceVersion": metadata["resourceVersion"], "annotations": {_SELECTED_NODE: node}}
            await client.patch(path, {"metadata": changes}, type=bytes)


def _claim_path(namespace: str, name: str) -> str:
    return paths.resource("v1", "persistentvolumeclaims", namespace, name)


async def _class_that_waits(client: Client, claim: Json) -> Json | None:
    """The claim's StorageClass, if that provisions a volume only for the claim's first pod."""
    if not (name := claim["spec"].get("storageClassName")):
        return None
    found = await client.get(paths.resource("storage.k8s.io/v1", "storageclasses", None, name))
    waits = found.get("volumeBindingMode") == "WaitForFirstConsumer"
    return found if waits and found["provisioner"] != _NO_PROVISIONER else None


def _allowed_topologies(storage_class: Json) -> list[Terms]:
    terms = tuple(
        tuple(Requirement(e["key"], "In", tuple(e["values"])) for e in term.get("matchLabelExpressions", ()))
        for term in storage_class.get("allowedTopologies", ())
    )
    return [terms] if terms else []
