"""What the user's credentials may read of a cluster, and the cluster's catalogue of accelerators."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum

import msgspec

from sliceway.api.errors import InputError, SlicewayError
from sliceway.api.names import CONFIG_KEY, CONTROLLER, SYSTEM_NAMESPACE
from sliceway.api.validation import validate
from sliceway.inputs.document import parse_one
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client
from sliceway.topology.catalogue import BUILTIN, Catalogue, CatalogueExtension
from sliceway.topology.constraints import Toleration


class ResourceKind(StrEnum):
    """The things that a view is read from."""

    CATALOGUE = "catalogue"
    NODES = "nodes"
    JOBS = "jobs"
    SERVING = "serving"
    QUEUES = "queues"
    PRIORITIES = "priorities"


@dataclass(frozen=True, slots=True)
class Access:
    """What the user may list, and what is missing from their view as a result."""

    catalogue: Catalogue
    paths: dict[ResourceKind, str]  # the collections that may be listed
    namespace: str | None  # the one whose jobs may be listed; None for all
    missing: dict[ResourceKind, str]  # for each kind that is missing or incomplete, why
    node_count: int  # an estimate; 0 if nodes may not be listed
    tolerations: dict[str, list[Toleration]]  # by family, those that `capacity` adds to workers' pods

    @property
    def sees_all_pods(self) -> bool:
        return self.paths.get(ResourceKind.SERVING) == paths.pods()


_CLUSTER_WIDE = {
    ResourceKind.NODES: (paths.nodes(), "you may not list nodes, so the fleet is not shown"),
    ResourceKind.QUEUES: (paths.queues(), "you may not list queues, so quotas are not shown"),
    ResourceKind.PRIORITIES: (
        paths.priority_classes(),
        "you may not list PriorityClasses, so priorities are unknown",
    ),
    ResourceKind.JOBS: (paths.jobs(), "you may not list jobs in all namespaces"),
}


async def find_access(client: Client, namespace: str) -> Access:
    """Finds out what the user may list. `namespace` is where to look for jobs if not everywhere."""
    own_jobs = paths.jobs(namespace)
    answers = await asyncio.gather(*(_count(client, path) for path, _ in _CLUSTER_WIDE.values()))
    counts = dict(zip(_CLUSTER_WIDE, answers, strict=True))
    listable = {kind: path for kind, (path, _) in _CLUSTER_WIDE.items() if counts[kind] is not None}
    missing = {kind: reason for kind, (_, reason) in _CLUSTER_WIDE.items() if counts[kind] is None}

    only = None
    if ResourceKind.JOBS in missing:
        only = namespace
        if await _count(client, own_jobs) is not None:
            listable[ResourceKind.JOBS] = own_jobs
            missing[ResourceKind.JOBS] += (
                f", so only those of {namespace} are shown, and others' chips look free"
            )
        else:
            missing[ResourceKind.JOBS] += f", nor in {namespace}; name another with --namespace"
    if ResourceKind.JOBS not in listable and ResourceKind.NODES not in listable:
        raise SlicewayError(missing[ResourceKind.JOBS])

    for pods in (paths.pods(), paths.pods(namespace)):
        if await _count(client, pods) is not None:
            listable[ResourceKind.SERVING] = pods
            break

    try:
        # Most clusters add nothing, and where one does, its nodes are listed as not understood.
        config = (await _read_config(client)) or {}
        catalogue = _catalogue(config)
        tolerations = _rented_tolerations(config, catalogue)
    except InputError as error:
        catalogue, tolerations = BUILTIN, {}
        missing[ResourceKind.CATALOGUE] = (
            f"only built-in accelerators are known: ConfigMap {SYSTEM_NAMESPACE}/{CONTROLLER}: {error}"
        )
    return Access(catalogue, listable, only, missing, counts[ResourceKind.NODES] or 0, tolerations)


def not_installed(client: Client) -> SlicewayError:
    return SlicewayError(
        f"Sliceway is not installed in the cluster at {client.server}; run `sliceway install`"
    )


async def _count(client: Client, path: str) -> int | None:
    """Returns about how many objects a collection has, or None if the user may not list it."""
    try:
        page = await client.get(path, limit=1)
    except ApiError as error:
        if error.status == 404:
            raise not_installed(client) from None
        if error.status != 403:
            raise
        return None
    return len(page["items"]) + int(page["metadata"].get("remainingItemCount", 0))


async def configured_catalogue(client: Client) -> Catalogue | None:
    """Returns the cluster's catalogue; None if the controller's config is invalid or may not be read."""
    try:
        config = await _read_config(client)
        return None if config is None else _catalogue(config)
    except InputError:
        return None


async def _read_config(client: Client) -> object:
    """The controller's config as parsed; None if it may not be read."""
    try:
        config_map = await client.get(paths.resource("v1", "configmaps", SYSTEM_NAMESPACE, CONTROLLER))
    except ApiError as error:
        if error.status in (403, 404):
            return None if error.status == 403 else {}
        raise
    return parse_one(config_map.get("data", {}).get(CONFIG_KEY, ""), CONFIG_KEY).data


def _catalogue(config: object) -> Catalogue:
    if isinstance(config, dict):
        config = {key: value for key, value in config.items() if key in CatalogueExtension.model_fields}
    return BUILTIN if config == {} else validate(CatalogueExtension, config).catalogue()


class _CapacityEntry(msgspec.Struct):
    accelerator: str
    tolerations: tuple[Toleration, ...] = ()


class _Capacity(msgspec.Struct):
    capacity: tuple[_CapacityEntry, ...] = ()


def _rented_tolerations(config: object, catalogue: Catalogue) -> dict[str, list[Toleration]]:
    """`doctor` reports a `capacity` that makes no sense. Here it only adds nothing."""
    by_family: dict[str, list[Toleration]] = {}
    with suppress(msgspec.ValidationError, InputError):
        for entry in msgspec.convert(config, _Capacity).capacity:
            by_family.setdefault(catalogue.shape(entry.accelerator).family, []).extend(entry.tolerations)
    return by_family
