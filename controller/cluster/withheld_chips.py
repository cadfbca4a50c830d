"""Says on each Node whether its host is set aside, and how many of its chips other pods hold.

Readers of the cluster could learn the first in no other way, and the second only by listing every pod.
"""

import asyncio
import logging
from itertools import islice

from sliceway.api import names
from sliceway.controller.context import Context
from sliceway.kube import paths
from sliceway.kube.client import ApiError
from sliceway.kube.errors import ignore_gone
from sliceway.topology.withheld import LONGEST_REASON, Withheld

log = logging.getLogger(__name__)

ROUND_SECONDS = 1
REFUSED_RETRY_SECONDS = 30
# Writes go one at a time, and no more than this many in a round, so that they never crowd out a launch.
WRITES_PER_ROUND = 50


async def publish(context: Context) -> None:
    """Writes only what has stood for a round, so a pod that comes and goes at once costs no write."""
    earlier: dict[str, str] = {}
    while True:
        await asyncio.sleep(ROUND_SECONDS)
        due = _differences(context)
        lasting = [(node, text) for node, text in due.items() if earlier.get(node) == text]
        # Those whose writes were tried wait out a round, so that one that is refused holds up no other.
        tried = dict(islice(lasting, WRITES_PER_ROUND))
        earlier = {node: text for node, text in due.items() if node not in tried}
        written = [await _write(context, node, text) for node, text in tried.items()]
        if not all(written):
            await asyncio.sleep(REFUSED_RETRY_SECONDS)


def _differences(context: Context) -> dict[str, str]:
    """By node, the annotation that it should have and does not. Empty text is no annotation."""
    nodes = context.nodes
    set_aside = context.driver.core.set_aside()
    differences = {}
    for name in {*set_aside, *nodes.foreign_chips, *nodes.withheld_annotations}:
        text = ""
        if not nodes.is_down(name):  # the pods that a failed host seems to have only wait to be deleted
            reason = set_aside.get(name, "")[:LONGEST_REASON]
            text = Withheld(reason, nodes.foreign_chips.get(name, 0)).encode()
        if text != nodes.withheld_annotations.get(name, ""):
            differences[name] = text
    return differences


async def _write(context: Context, node: str, text: str) -> bool:
    """False if the server refused it for good."""
    patch = {"metadata": {"annotations": {names.WITHHELD_ANNOTATION: text or None}}}
    try:
        await ignore_gone(context.client.patch(paths.nodes(node), patch, type=bytes))
    except ApiError as error:
        log.warning("cannot annotate node %s: %s", node, error)
        return error.transient
    return True
