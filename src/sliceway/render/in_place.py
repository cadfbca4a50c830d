"""Which edits of a template an agent can apply in its own pod: those of commands and literal variables."""

import hashlib
import re
from collections.abc import Set

import msgspec

from sliceway.kube.client import Json
from sliceway.render.resolved_job import ResolvedJob

_REFERENCE = re.compile(r"\$\$|\$\(([^()]*)\)")
# The agent reads these itself, mostly to reach a bucket, or else the container runtime does.
_READ_OUTSIDE_THE_WORKER = re.compile(
    r"(SLICEWAY_AGENT|RAY_AUTH|AWS|GOOGLE|GCS\w*|FSSPEC|STORAGE_EMULATOR|SSL_CERT|NVIDIA)_\w+"
    r"|(?i:(https?|all|no)_proxy)|TMPDIR|HOME"
)
# Images often set these. The image's value would return with a new pod, but an agent cannot know it.
_COMMON_IN_IMAGES = re.compile(r"\w*PATH|LD_PRELOAD|LANG|LC_\w+|CUDA_(HOME|VERSION)|VIRTUAL_ENV")


def digest(template: object, compile_command: object) -> str:
    """Names a revision. The compile command belongs to it, since it usually repeats the workers' flags."""
    parts = [template, compile_command] if compile_command else template
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:16]


def is_literal(variable: Json) -> bool:
    return "valueFrom" not in variable


def references(variable: Json) -> set[str]:
    """The names in its value's `$(NAME)`s."""
    return set(filter(None, _REFERENCE.findall(variable.get("value", ""))))


def edited_variables(old: ResolvedJob, new: ResolvedJob) -> frozenset[str] | None:
    """The variables to set or unset so that pods of `old` run `new`, or None if it needs pods of its own."""
    if not new.has_agent or old.program != new.program or _fixed_part(old) != _fixed_part(new):
        return None
    edited: set[str] = set()
    for index in new.template.workers:
        before, after = (each.template.spec["containers"][index] for each in (old, new))
        names = _differing(before.get("env", []), after.get("env", []))
        if names and not _agent_can_change(names, before, after, new.variable_names()):
            return None
        edited |= names
    return frozenset(edited)


def _fixed_part(job: ResolvedJob) -> object:
    template = job.template
    containers = [
        _without_program(each) if index in template.workers else each
        for index, each in enumerate(template.spec["containers"])
    ]
    return template.metadata, template.workers, template.spec | {"containers": containers}


def _without_program(container: Json) -> Json:
    rest = {key: value for key, value in container.items() if key not in ("command", "args")}
    return rest | {"env": [each for each in container.get("env", ()) if not is_literal(each)]}


def _differing(before: list[Json], after: list[Json]) -> set[str]:
    """Also those whose values refer to one that differs. A value sees only the variables before it."""
    old, new = _definitions(before), _definitions(after)
    names = {name for name in old.keys() | new.keys() if old.get(name) != new.get(name)}
    for variable in after:
        if not names.isdisjoint(references(variable)):
            names.add(variable["name"])
    return names


def _definitions(env: list[Json]) -> dict[str, list[tuple[Json, set[str]]]]:
    found: dict[str, list[tuple[Json, set[str]]]] = {}
    for variable in env:
        visible = {name for name in references(variable) if name in found}
        found.setdefault(variable["name"], []).append((variable, visible))
    return found


def _agent_can_change(names: Set[str], before: Json, after: Json, from_sliceway: Set[str]) -> bool:
    """Whether the agent would come to the same values as a kubelet, and nothing else reads them."""
    stated = _definitions(after.get("env", []))
    # Probes, hooks and subPathExpr see the pod's variables.
    elsewhere = set(re.findall(r"\$[({]?(\w+)", msgspec.json.encode(_without_program(after)).decode()))
    if any(map(_READ_OUTSIDE_THE_WORKER.fullmatch, names)) or names & elsewhere:
        return False
    has_unknown = bool(before.get("envFrom"))
    for name in names:
        match stated.get(name):
            case None if not has_unknown and not _COMMON_IN_IMAGES.fullmatch(name):
                pass
            case [(variable, visible)] if is_literal(variable):
                if has_unknown and references(variable) - visible - from_sliceway:
                    return False
            case _:
                return False
    return True
