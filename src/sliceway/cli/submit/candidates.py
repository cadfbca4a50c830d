"""Turning files and flags into the bodies of valid jobs. This needs no cluster."""

from dataclasses import dataclass, replace
from typing import Any

from pydantic import Field

from sliceway.api import names
from sliceway.api.errors import InputError, quoted
from sliceway.api.job import MultisliceJobSpec
from sliceway.api.limits import check_size
from sliceway.api.model import Model, StatusModel
from sliceway.cli.commands import job_files
from sliceway.cli.terminal import print_err
from sliceway.cli.workdir import uploads
from sliceway.cli.workdir.packing import Archive
from sliceway.convert.kueue import admission
from sliceway.convert.kueue.objects import read_setup
from sliceway.inputs.document import Document
from sliceway.kube.client import Json
from sliceway.render.resolved_job import ResolvedJob
from sliceway.topology.catalogue import BUILTIN, Catalogue


@dataclass(frozen=True, slots=True)
class SubmitOptions:
    """The files and flags that describe the jobs."""

    files: list[str]
    command: list[str]
    name: str | None
    accelerator: str | None
    slices: int | None
    queue: str | None
    image: str | None
    variables: list[str]
    assignments: list[str]
    framework: str | None
    after: list[str]
    array: str | None
    code: Archive | None


class _Metadata(StatusModel):
    """What `kubectl get -o yaml` adds is ignored, so that a job can be submitted again."""

    name: str | None = None
    generate_name: str | None = None
    namespace: str | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    owner_references: list[dict[str, Any]] | None = None


class _Manifest(Model):
    api_version: str = Field(pattern=rf"^{names.API_VERSION}$")
    kind: str
    metadata: _Metadata = _Metadata()
    spec: MultisliceJobSpec
    status: Any = None


@dataclass(frozen=True, slots=True)
class Candidate:
    """A job that is ready to be sent."""

    source: str
    body: Json
    resolved: ResolvedJob | None  # None if only the controller knows its accelerator


def check_text(options: SubmitOptions) -> None:
    """A shell can pass bytes that are not UTF-8, which no Kubernetes object can hold."""
    flags = (options.name, options.accelerator, options.queue, options.image)
    for text in (*filter(None, flags), *options.command, *options.variables, *options.after):
        if any("\ud800" <= character <= "\udfff" for character in text):
            raise InputError(f"the argument {quoted(text)} is not UTF-8 text")


def read_documents(options: SubmitOptions) -> list[Document]:
    if not options.files:
        if not (options.accelerator and options.image and options.command):
            raise InputError(
                "give a file, or the job itself: "
                "sliceway submit --name N --accelerator v5e-16 --image IMAGE -- python train.py"
            )
        template = {"spec": {"containers": [{"name": "main"}]}}
        kind = {"apiVersion": names.API_VERSION, "kind": names.JOB_KIND}
        spec = {"accelerator": options.accelerator, "slices": 1, "template": template}
        return [Document("the command line", kind | {"metadata": {"generateName": "job-"}, "spec": spec})]

    found = [each for file in options.files for each in job_files.read_objects(file)]
    jobs = [each for each in found if job_files.is_job(each)]
    if not jobs:
        kinds = ", ".join(dict.fromkeys(each.data["kind"] for each in found))
        raise InputError(
            f"{found[0].source}: holds no {names.JOB_KIND}, {job_files.CONVERTIBLE}, only: {kinds}"
        )
    if options.name and len(jobs) > 1:
        raise InputError(f"--name needs one job, and there are {len(jobs)}")
    if kueues := job_files.kueue_objects(found):
        setup = read_setup(kueues)
        for job in filter(job_files.is_convertible, jobs):
            for note in admission.apply(job, setup):
                print_err(f"{job_files.title(job)}: {note}")
    for other in found:
        if not job_files.is_job(other):
            print_err(f"{job_files.title(other)}: skipped, since it is not a job; `kubectl apply` it")
    return jobs


def prepare(
    document: Document,
    options: SubmitOptions,
    catalogue: Catalogue | None,
    asked: str | None,
    default: str | None,
) -> Candidate:
    """Converts a document, applies the flags and validates the result.

    `catalogue` is None if the user may not read the cluster's. `asked` is the namespace given with
    --namespace, and `default` is the context's.
    """
    if job_files.is_convertible(document):
        document = _converted(document, options, catalogue or BUILTIN)
        options = replace(options, accelerator=None)
    _apply_flags(document, options)
    if options.code:
        uploads.attach(document.data, options.code.upload)
    manifest = document.validate(_Manifest)
    metadata = manifest.metadata.to_json()
    spec = manifest.spec
    if asked and metadata.get("namespace", asked) != asked:
        problem = f"is {quoted(metadata['namespace'])}, but --namespace is {quoted(asked)}"
        raise document.error(("metadata", "namespace"), problem)
    if namespace := metadata.get("namespace") or asked or default:
        metadata["namespace"] = namespace

    resolved = None
    try:
        check_size(document.data["spec"])
        job_files.check_name(metadata)
        if catalogue or BUILTIN.is_family(spec.accelerator.partition("-")[0]):
            levels = {spec.within: [""]} if not catalogue and spec.within not in (None, "domain") else {}
            resolved = job_files.check_spec(spec, (catalogue or BUILTIN).extended(levels=levels))
        else:
            print_err(
                f"{quoted(spec.accelerator)} is not built in; the controller will say whether it knows it"
            )
    except InputError as error:
        raise InputError(f"{document.source}: {error}") from None
    # Send only the fields that the user set. The API server fills in the defaults.
    written = spec.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude_none=True)
    body = {"apiVersion": names.API_VERSION, "kind": names.JOB_KIND, "metadata": metadata, "spec": written}
    return Candidate(document.source, body, resolved)


def _converted(document: Document, options: SubmitOptions, catalogue: Catalogue) -> Document:
    conversion = job_files.convert(document, catalogue, options.accelerator)
    title = job_files.title(document)
    for note in conversion.notes:
        print_err(f"{title}: {note}")
    if conversion.drops_pods:
        raise InputError(
            f"{document.source}: some of the pods of {title} would not run; "
            "if the job can do without them, submit what `sliceway convert` prints"
        )
    return Document(f"{document.source}, as converted", conversion.job)


def _apply_flags(document: Document, options: SubmitOptions) -> None:
    data = document.data
    data["metadata"] = data.get("metadata") or {}
    if not all(isinstance(data.get(key), dict) for key in ("metadata", "spec")):
        return  # validation says so
    if options.name:
        data["metadata"]["name"] = options.name
        data["metadata"].pop("generateName", None)
    for key in ("accelerator", "slices", "queue", "framework"):
        if (value := getattr(options, key)) is not None:
            data["spec"][key] = value
            document.overrides["spec", key] = f"--{key}"
    if options.after and isinstance(written := data["spec"].get("after") or [], list):
        data["spec"]["after"] = written + [each for each in options.after if each not in written]
        document.overrides["spec", "after"] = "--after"
    match data["spec"]:
        case {"template": {"spec": {"containers": [dict(first), *others]}}}:
            if others and (options.image or options.command or options.variables):
                raise InputError(f"{document.source}: has several containers; change one with --set")
            _change_container(first, options)
    for assignment in options.assignments:
        if "=" not in assignment:
            raise InputError(f"--set: {quoted(assignment)} must be PATH=VALUE, as in spec.timeLimit=2h")
        document.override(assignment)


def _change_container(container: Json, options: SubmitOptions) -> None:
    if options.image:
        container["image"] = options.image
    if options.command:
        container["command"] = options.command
        container.pop("args", None)
    for variable in options.variables:
        name, equals, value = variable.partition("=")
        if not (name and equals):
            raise InputError(f"--env: {quoted(variable)} must be NAME=VALUE")
        set_variable(container, name, value)


def set_variable(container: object, name: str, value: str, first: bool = False) -> None:
    """A malformed container is left as it is, for validation to report."""
    if isinstance(container, dict) and isinstance(env := container.get("env") or [], list):
        others = [each for each in env if not (isinstance(each, dict) and each.get("name") == name)]
        others.insert(0 if first else len(others), {"name": name, "value": value})
        container["env"] = others


def check_distinct(candidates: list[Candidate]) -> None:
    seen = set()
    for candidate in candidates:
        metadata = candidate.body["metadata"]
        if (key := (metadata["namespace"], metadata.get("name"))) in seen and key[1]:
            raise InputError(f"{candidate.source}: two jobs are named {key[1]}")
        seen.add(key)
