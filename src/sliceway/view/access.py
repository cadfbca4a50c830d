"""What the user's credentials may read of a cluster, and the cluster's catalogue of accelerators."""

import asyncio
from dataclasses import dataclass
from enum import StrEnum

import yaml

from sliceway.api.errors import InputError, SlicewayError
from sliceway.api.names import CONFIG_KEY, CONTROLLER, SYSTEM_NAMESPACE
from sliceway.api.validation import validate
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client
from sliceway.topology.catalogue import BUILTIN, Catalogue, CatalogueExtension


class ResourceKind(StrEnum):
    CATALOGUE = "catalogue"
    NODES = "nodes"
    JOBS = "jobs"
    QUEUES = "queues"
    PRIORITIES = "priorities"


@dataclass(frozen=True, slots=True)
class Access:
    catalogue: Catalogue
    paths: dict[ResourceKind, str]  # the collections that may be listed
    namespace: str | None  # the one whose jobs may be listed; None for all
    missing: dict[ResourceKind, str]  # for each part that is missing or incomplete, why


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
    """`namespace` is where to look for jobs if the user may not look everywhere."""
    own_jobs = paths.jobs(namespace)
    answers = await asyncio.gather(*(_may_list(client, path) for path, _ in _CLUSTER_WIDE.values()))
    listable, missing, only = {}, {}, None
    for (part, (path, reason)), allowed in zip(_CLUSTER_WIDE.items(), answers, strict=True):
        if allowed:
            listable[part] = path
        else:
            missing[part] = reason

    if ResourceKind.JOBS in missing:
        only = namespace
        if await _may_list(client, own_jobs):
            listable[ResourceKind.JOBS] = own_jobs
            missing[ResourceKind.JOBS] += (
                f", so only those of {namespace} are shown, and others' chips look free"
            )
        else:
            missing[ResourceKind.JOBS] += f", nor in {namespace}; name another with --namespace"
    if ResourceKind.JOBS not in listable and ResourceKind.NODES not in listable:
        raise SlicewayError(missing[ResourceKind.JOBS])

    try:
        # Most clusters add nothing, and where one does, its nodes are listed as not understood.
        catalogue = await _read_catalogue(client) or BUILTIN
    except (InputError, yaml.YAMLError, RecursionError) as error:
        catalogue = BUILTIN
        missing[ResourceKind.CATALOGUE] = (
            f"only built-in accelerators are known: ConfigMap {SYSTEM_NAMESPACE}/{CONTROLLER}: {error}"
        )
    return Access(catalogue, listable, only, missing)


def not_installed(client: Client) -> SlicewayError:
    return SlicewayError(
        f"Sliceway is not installed in the cluster at {client.server}; run `sliceway install`"
    )


async def _may_list(client: Client, path: str) -> bool:
    try:
        await client.get(path, bytes, limit=1)
    except ApiError as error:
        if error.status == 404:
            raise not_installed(client) from None
        if error.status != 403:
            raise
        return False
    return True


async def configured_catalogue(client: Client) -> Catalogue | None:
    """None if the user may not read the controller's config, or it makes no sense."""
    try:
        return await _read_catalogue(client)
    except (InputError, yaml.YAMLError, RecursionError):
        return None


async def _read_catalogue(client: Client) -> Catalogue | None:
    try:
        config_map = await client.get(paths.resource("v1", "configmaps", SYSTEM_NAMESPACE, CONTROLLER))
    except ApiError as error:
        if error.status in (403, 404):
            return None if error.status == 403 else BUILTIN
        raise
    config = yaml.safe_load(config_map.get("data", {}).get(CONFIG_KEY, "")) or {}
    if isinstance(config, dict):
        config = {key: value for key, value in config.items() if key in CatalogueExtension.model_fields}
    return validate(CatalogueExtension, config).catalogue()
