"""From a Ray submission and the operator's template to a MultisliceJob."""

import copy
import json
import re
import secrets
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from sliceway.api import names
from sliceway.api.errors import InputError, quoted
from sliceway.api.job import MultisliceJobSpec
from sliceway.api.limits import check_size
from sliceway.api.model import Model
from sliceway.api.validation import validate
from sliceway.gateway.records import SUBMISSION_ANNOTATION, Submitted, job_name
from sliceway.inputs.document import MAX_MEGABYTES, parse_one
from sliceway.inputs.text import read_text
from sliceway.kube.client import Json
from sliceway.kube.decoding import decode
from sliceway.topology.catalogue import BUILTIN
from sliceway.worker.protocol import ray as ray_protocol

# Metadata key -> where it goes in the spec. `image` and `compile` are the two that need more than that.
_FIELDS = {
    "accelerator": ("accelerator",),
    "slices": ("slices",),
    "minSlices": ("minSlices",),
    "queue": ("queue",),
    "priorityClassName": ("priorityClassName",),
    "timeLimit": ("timeLimit",),
    "maxRestarts": ("recovery", "maxRestarts"),
    "checkpointDir": ("checkpoint", "dir"),
    "checkpointCommitted": ("checkpoint", "committed"),
}
# Ray's users write time_limit, and Kubernetes' timeLimit.
_SPELLINGS = {key.lower(): key for key in (*_FIELDS, "image", "compile")} | {
    "priorityclass": "priorityClassName"
}
# The Ray client puts an id into URLs as it is, so it could never ask about one that had these.
_UNADDRESSABLE = re.compile(r"[/?#%\\{}]|^\.{0,2}$|^\s|\s$")
_LONGEST_ID = 253


class _Template(Model):
    """The operator's template, after a submission has completed its spec."""

    api_version: str | None = None
    kind: str | None = None
    metadata: dict[str, Any] | None = None
    spec: MultisliceJobSpec


class Submission(msgspec.Struct, frozen=True):
    """The body of POST /api/jobs/."""

    entrypoint: str
    submission_id: str | None = None
    job_id: str | None = None  # its old name
    runtime_env: dict[str, Any] | None = None
    metadata: dict[str, str] | None = None
    entrypoint_num_cpus: float | None = None
    entrypoint_num_gpus: float | None = None
    entrypoint_memory: int | None = None
    entrypoint_resources: dict[str, float] | None = None
    entrypoint_label_selector: dict[str, str] | None = None


def read_request(body: bytes) -> Submission:
    """Parses a submission, and gives it an id if it has none."""
    try:
        request = decode(body, Submission)
    except msgspec.DecodeError as error:
        raise InputError(f"the submission is not valid: {error}") from None
    if not request.entrypoint.strip() or "\0" in request.entrypoint:
        raise InputError("the entrypoint must be a shell command")
    if request.entrypoint_label_selector:
        raise InputError("entrypoint_label_selector is not supported: the driver always runs on rank 0")
    # Unlike Ray's own ids, this is a legal name, so kubectl knows the job by it too.
    chosen = request.submission_id or request.job_id or f"raysubmit-{secrets.token_hex(6)}"
    if len(chosen) > _LONGEST_ID or not chosen.isprintable() or _UNADDRESSABLE.search(chosen):
        raise InputError(
            f"the submission id {quoted(chosen)} must be at most {_LONGEST_ID} printable characters, "
            "without / ? # % \\ { } and without spaces at its ends"
        )
    return msgspec.structs.replace(request, submission_id=chosen)


def load_template(path: Path) -> Json:
    """Reads the template and makes a trial job from it, so that a mistake shows at start-up."""
    document = parse_one(read_text(path, MAX_MEGABYTES), str(path), kubernetes=True)
    match template := document.data:
        case {"spec": {"template": {"spec": {"containers": [dict(), *_]}}} as spec}:
            pass
        case _:
            raise InputError(f"{path}: must be a MultisliceJob with at least spec.template.spec.containers")
    metadata = {"accelerator": "cpu-1", "image": "any", "compile": "true", "checkpointDir": "/any"}
    if "accelerator" in spec:
        del metadata["accelerator"]
    if "minSlices" in spec and "slices" not in spec:
        metadata["slices"] = str(spec["minSlices"])
    trial = Submission("true", "trial", metadata=metadata)
    try:
        filled = _spec(template, "default", "trial", trial, None)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    replace(document, data={**template, "spec": filled}).validate(_Template)  # which knows the lines
    try:
        manifest(template, "default", trial, None)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return dict(template)


def manifest(template: Json, namespace: str, request: Submission, uploads: Json | None) -> Json:
    """Returns the MultisliceJob for a submission. `uploads` tells the head where to fetch its uploads."""
    assert request.submission_id is not None
    name = job_name(request.submission_id)
    own = _section(dict(template), "metadata")
    submitted = Submitted(request.submission_id, request.entrypoint, request.metadata or {})
    note = {SUBMISSION_ANNOTATION: msgspec.json.encode(submitted).decode()}
    return {
        "apiVersion": names.API_VERSION,
        "kind": names.JOB_KIND,
        "metadata": {
            "name": name,
            "labels": _section(dict(own), "labels"),
            "annotations": _section(dict(own), "annotations") | note,
        },
        "spec": _checked(_spec(template, namespace, name, request, uploads)),
    }


def _spec(template: Json, namespace: str, name: str, request: Submission, uploads: Json | None) -> Json:
    chosen = _choices(request.metadata or {})
    spec: Json = copy.deepcopy(template["spec"])

    if folder := _section(spec, "checkpoint").get("dir"):
        # Jobs that shared a folder would resume from each other's checkpoints.
        spec["checkpoint"]["dir"] = f"{str(folder).rstrip('/')}/{namespace}/{name}"
    for key, (*sections, field) in _FIELDS.items():
        if key in chosen:
            (_section(spec, *sections) if sections else spec)[field] = chosen[key]
    if "dir" not in spec["checkpoint"] and "checkpointCommitted" not in chosen:
        # The template's settings for storage apply only to jobs that name a folder.
        memory = spec.pop("checkpoint").get("memory")
        if memory:
            spec["checkpoint"] = {"memory": memory}
    if "compile" in chosen:
        _section(spec, "compile")["command"] = _shell(chosen["compile"])
    elif "command" not in _section(spec, "compile"):
        del spec["compile"]

    ray = _section(spec, "ray")
    ray["runtimeEnv"] = _merged(_section(ray, "runtimeEnv"), request.runtime_env or {})
    _fill_container(spec["template"]["spec"]["containers"][0], request, chosen.get("image"), uploads)
    return spec


def _choices(metadata: dict[str, str]) -> dict[str, str]:
    """Returns the metadata that sets fields of the job, under the keys' canonical spellings."""
    plain = {re.sub(r"[-_]", "", key).lower(): value for key, value in metadata.items()}
    return {_SPELLINGS[key]: value for key, value in plain.items() if key in _SPELLINGS}


def _fill_container(container: Json, request: Submission, image: str | None, uploads: Json | None) -> None:
    container["image"] = image or container.get("image")
    if not container["image"]:
        raise InputError("""the job needs an image that has Ray: --metadata-json '{"image": "NAME"}'""")
    container["command"] = _shell(request.entrypoint)
    container.pop("args", None)
    reserve = {
        "num_cpus": request.entrypoint_num_cpus,
        "num_gpus": request.entrypoint_num_gpus,
        "memory": request.entrypoint_memory,
        "resources": request.entrypoint_resources,
    }
    settings = {
        ray_protocol.ENV_UPLOADS: uploads,
        ray_protocol.ENV_METADATA: request.metadata,
        ray_protocol.ENV_RESERVE: {option: amount for option, amount in reserve.items() if amount},
    }
    if not isinstance(own := container.get("env") or [], list):
        raise InputError("spec.template: env must be a list")
    added = [
        {"name": name, "value": _literal(json.dumps(value))} for name, value in settings.items() if value
    ]
    container["env"] = [*own, *added]


def _checked(spec: Json) -> Json:
    if not spec.get("accelerator"):
        raise InputError(
            """the job needs an accelerator, as in --metadata-json '{"accelerator": "v5e-16"}'. """
            "`sliceway shapes` lists them"
        )
    check_size(spec)
    checked = validate(MultisliceJobSpec, spec, "spec")
    # Any other family may be an operator's own, which only the controller knows.
    if BUILTIN.is_family(checked.accelerator.partition("-")[0]):
        BUILTIN.shape(checked.accelerator)
    return checked.to_json()


def _merged(defaults: Json, runtime_env: Json) -> Json:
    """The submission's fields replace the template's, except that `env_vars` are merged by name."""
    merged = defaults | runtime_env
    if variables := _section(dict(defaults), "env_vars") | _section(dict(runtime_env), "env_vars"):
        merged["env_vars"] = variables
    return merged


def _section(parent: Json, key: str) -> Json:
    section = parent[key] = parent.get(key) or {}
    if not isinstance(section, dict):
        raise InputError(f"{key}: must be a mapping of keys to values")
    return section


def _shell(command: str) -> list[str]:
    return ["/bin/sh", "-c", _literal(command)]


def _literal(text: str) -> str:
    """Escapes dollar signs, since Kubernetes expands $(NAME) and $$ before the shell sees them."""
    return text.replace("$", "$$")
