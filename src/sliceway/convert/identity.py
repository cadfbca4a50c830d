"""Rewrites a pod's downward API references to its old controller's labels, so that they still work.

A spare that takes over, or a slice that moves into a gap, changes its index between attempts. The downward
API fills a variable only once, so workers get Sliceway's per-attempt variables instead.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from sliceway.api import names
from sliceway.convert.draft import Draft, Json
from sliceway.topology.shape import Vendor

_METADATA_FIELD = re.compile(r"metadata\.(labels|annotations)\[['\"](.+)['\"]\]")
BATCH = "batch.kubernetes.io/"
COMPLETION_INDEX = BATCH + "job-completion-index"
_THEIRS = ("jobset.sigs.k8s.io/", BATCH, "ray.io/", "training.kubeflow.org/")
# Sliceway sets these for each attempt, but a template's own would win.
_TPU_VARIABLES = (
    "MEGASCALE_COORDINATOR_ADDRESS",
    "MEGASCALE_NUM_SLICES",
    "MEGASCALE_SLICE_ID",
    "TPU_PROCESS_ADDRESSES",
    "TPU_WORKER_HOSTNAMES",
    "TPU_WORKER_ID",
)


@dataclass(frozen=True, slots=True)
class Replacement:
    """What replaces one label. A worker uses `variable`; other readers use `label`, or else `constant`."""

    variable: str | None = None  # a value for a worker's variable
    label: str | None = None  # one of Sliceway's labels
    constant: str | None = None  # the old label itself, set in the template
    caveat: str = ""


SLICE = Replacement("$(SLICEWAY_SLICE_ID)", names.SLICE_INDEX_LABEL)
HOST = Replacement(label=names.HOST_INDEX_LABEL)


def pod_index(draft: Draft, pods: int) -> Replacement:
    """What numbers the pods, where the original had groups of this many."""
    hosts = draft.geometry.shape.hosts
    return HOST if pods == hosts else SLICE if hosts == 1 else Replacement("$(SLICEWAY_RANK)")


def add_completion_index(draft: Draft) -> None:
    """The Job controller gives this variable to every container, so any image may be reading it."""
    for container in draft.containers:
        env = container.get("env", [])
        if all(each["name"] != "JOB_COMPLETION_INDEX" for each in env):
            reference = {"fieldRef": {"fieldPath": f"metadata.annotations['{COMPLETION_INDEX}']"}}
            container["env"] = [*env, {"name": "JOB_COMPLETION_INDEX", "valueFrom": reference}]


def drop_tpu_variables(draft: Draft) -> None:
    if draft.geometry.family.vendor is Vendor.TPU:
        drop_variables(draft, _TPU_VARIABLES)


def drop_variables(draft: Draft, variables: Collection[str]) -> None:
    for worker in draft.workers:
        if dropped := [each["name"] for each in worker.get("env", []) if each["name"] in variables]:
            worker["env"] = [each for each in worker["env"] if each["name"] not in dropped]
            draft.note(f"the template's {', '.join(dropped)} gave way to Sliceway's, set for each attempt")


def redirect(draft: Draft, replacements: Mapping[str, Replacement]) -> None:
    """Points every variable and volume that reads an old label at that label's replacement."""
    for container in draft.containers:
        is_worker = any(container is each for each in draft.workers)
        for variable in container.get("env", []):
            reference = variable.get("valueFrom", {}).get("fieldRef")
            if reference and (value := _redirect(draft, reference, replacements, is_worker)):
                del variable["valueFrom"]
                variable["value"] = value
    for reference in _field_references(draft.pod.get("volumes")):
        _redirect(draft, reference, replacements, False)
        if (path := reference["fieldPath"]) in ("metadata.labels", "metadata.annotations"):
            draft.note(f"a volume reads all of {path}, which now holds Sliceway's in place of the old ones")


def key_read_by(reference: Json) -> str:
    found = _METADATA_FIELD.fullmatch(reference.get("fieldPath", ""))
    return found[2] if found else ""


def _redirect(
    draft: Draft, reference: Json, replacements: Mapping[str, Replacement], to_worker: bool
) -> str | None:
    """Edits the reference in place, or returns a value to use instead of it."""
    key = key_read_by(reference)
    replacement = replacements.get(key, Replacement())
    if replacement.variable and to_worker:
        if replacement.caveat:
            draft.note(f"{key}: {replacement.caveat}")
        return replacement.variable
    if replacement.label:
        reference["fieldPath"] = f"metadata.labels['{replacement.label}']"
    elif replacement.constant is not None:
        place = draft.labels if reference["fieldPath"].startswith("metadata.labels") else draft.annotations
        place[key] = replacement.constant
    elif key in replacements or key.startswith(_THEIRS):
        draft.note(f"{key} is not carried{'' if to_worker else ' outside workers'}, so it reads as empty")
    return None


def _field_references(value: object) -> Iterator[Json]:
    match value:
        case {"fieldRef": {"fieldPath": str()} as reference}:
            yield reference
        case dict() | list():
            for inner in value.values() if isinstance(value, dict) else value:
                yield from _field_references(inner)
