"""What the core knows of a host's failures is kept on its Node, so that it outlives a leader."""

import logging

from sliceway.api import names
from sliceway.controller.context import Context
from sliceway.kube import paths
from sliceway.kube.errors import ignore_gone
from sliceway.scheduler.actions import Quarantine, RecordStrikes

log = logging.getLogger(__name__)


def annotate_node(context: Context, action: Quarantine | RecordStrikes) -> None:
    if isinstance(action, RecordStrikes):
        _patch(context, action.host, names.STRIKES_ANNOTATION, action.text or None)
        return
    until = names.format_time(action.until) if action.until else None
    _patch(context, action.host, names.QUARANTINE_ANNOTATION, until)
    if until:
        log.warning("quarantined host %s until %s", action.host, until)
        about = {"apiVersion": "v1", "kind": "Node", "name": action.host, "uid": action.host}
        undo = f"kubectl annotate node {action.host} {names.QUARANTINE_ANNOTATION}-"
        context.recorder.record(
            about, "Quarantined", f"it keeps failing first; to undo: {undo}", warning=True
        )


def _patch(context: Context, node: str, annotation: str, value: str | None) -> None:
    patch = {"metadata": {"annotations": {annotation: value}}}
    context.writer.submit("", lambda: ignore_gone(context.client.patch(paths.nodes(node), patch, type=bytes)))
