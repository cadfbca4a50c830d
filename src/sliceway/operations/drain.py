"""Draining hosts. This only annotates their nodes; the controller then has the gangs save and move."""

import asyncio
import difflib
from collections import defaultdict

from sliceway.api import names
from sliceway.api.errors import InputError, quoted
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client
from sliceway.operations import configuration
from sliceway.operations.survey import Survey, survey
from sliceway.topology.builtin import GKE_NODE_POOL
from sliceway.topology.catalogue import BUILTIN

REASON = "drained by an operator"
_WRITES_AT_ONCE = 16


async def drain(client: Client, target: str, undo: bool) -> dict[str, str]:
    """Returns what became of each node."""
    try:
        config = await configuration.in_cluster(client)
    except (ApiError, InputError):  # a drain is urgent, and most targets need no configuration
        config = None
    found = await survey(client, config.catalogue() if config else BUILTIN)
    turns = asyncio.Semaphore(_WRITES_AT_ONCE)

    async def change(name: str) -> str:
        changes, outcome = _changes(found.nodes[name].metadata.annotations, undo)
        if changes:
            try:
                async with turns:
                    await client.patch(paths.nodes(name), {"metadata": {"annotations": changes}}, type=bytes)
            except ApiError as error:
                if error.status != 404:
                    raise
                return "is gone"
        return outcome

    nodes = resolve(target, found)
    return dict(zip(nodes, await asyncio.gather(*map(change, nodes)), strict=True))


def resolve(target: str, found: Survey) -> list[str]:
    """Returns the nodes that `target` names. A node's name wins over a domain's, and that over a pool's."""
    if target in found.nodes:
        return [target]
    domains = defaultdict(list)
    for host in found.hosts.values():
        domains[host.domain.name].append(host.name)
    if target in domains:
        return domains[target]

    bare = [domain for domain in domains if "/" in domain and domain.partition("/")[2] == target]
    if len(bare) > 1:
        raise InputError(f"{quoted(target)} could be {' or '.join(sorted(bare))}; name one in full")
    # Each node of a single-host pool is a domain of its own, and one that is not understood is in none.
    pool = [name for name, node in found.nodes.items() if node.metadata.labels.get(GKE_NODE_POOL) == target]
    if nodes := sorted({*pool, *(domains[bare[0]] if bare else ())}):
        return nodes

    close = difflib.get_close_matches(target[:253], [*domains, *found.nodes], n=1)
    advice = f"did you mean {close[0]}?" if close else "`sliceway fleet` lists the domains"
    raise InputError(f"no node or domain is called {quoted(target)}; {advice}")


def _changes(annotations: dict[str, str], undo: bool) -> tuple[dict[str, str | None], str]:
    if not undo:
        if names.DRAIN_ANNOTATION in annotations:
            return {}, "was already draining"
        return {names.DRAIN_ANNOTATION: REASON}, "is draining"
    states = {names.DRAIN_ANNOTATION: "draining", names.QUARANTINE_ANNOTATION: "quarantined"}
    present = [key for key in states if key in annotations]
    if not present:
        return {}, "was neither draining nor quarantined"
    return dict.fromkeys(present), f"is no longer {' or '.join(states[key] for key in present)}"
