"""`sliceway submit`: from a file or from flags to jobs. None is created until all are known to be valid."""

from dataclasses import dataclass, replace
from typing import Any

from pydantic import Field

from sliceway.api import names
from sliceway.api.errors import InputError, quoted
from sliceway.api.job import MultisliceJobSpec
from sliceway.api.limits import check_size
from sliceway.api.model import Model, StatusModel
from sliceway.api.validation import validate
from sliceway.cli.commands import job_files, logs
from sliceway.cli.commands.lookup import Job, NameInUse, reference
from sliceway.cli.commands.target import Target
from sliceway.cli.terminal import Format, one_or_list, print_data, print_err, print_out
from sliceway.inputs.document import Document
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client, Json
from sliceway.kube.credentials import NoCluster
from sliceway.render.resolved_job import ResolvedJob
from sliceway.scheduler import Phase
from sliceway.topology.catalogue import BUILTIN, Catalogue
from sliceway.view.access import configured_catalogue, not_installed

EXIT_FAILED = 3
EXIT_CANCELLED = 4

# How the server words a fault of the pod itself, as opposed to a policy's refusal.
_MALFORMED_POD = (" is invalid: ", "cannot be handled as a Pod")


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
class _Candidate:
    source: str
    body: Json
    resolved: ResolvedJob | None  # None if only the controller knows its accelerator


def run(
    target: Target,
    contexts: str | None,
    options: SubmitOptions,
    dry_run: bool,
    follow: bool,
    output: Format | None,
) -> int:
    """Returns the exit code."""
    _check_text(options)
    documents = _documents(options)
    if follow and (dry_run or len(documents) > 1):
        raise InputError("--follow needs one job, and no --dry-run")
    if follow and output is Format.YAML:
        raise InputError("--follow prints lines, so it goes with -o json but not -o yaml")
    if contexts is not None:
        target = replace(target, context=_choose_context(target, contexts, documents, options))
    where = f" to context {target.context}" if contexts else ""

    async def work(client: Client, namespace: str) -> int:
        catalogue = await configured_catalogue(client)
        candidates = [_prepare(each, options, catalogue, target.namespace, namespace) for each in documents]
        _check_distinct(candidates)
        for candidate in candidates:
            await _send(client, candidate, dry_run=True)
            await _dry_run_pod(client, candidate)
        if dry_run:
            _print_bodies(candidates, output)
            return 0
        jobs = []
        for candidate in candidates:
            jobs.append(job := await _send(client, candidate, dry_run=False))
            name = reference(job.namespace, job.name, client.namespace)
            (print_err if follow or output in (Format.JSON, Format.YAML) else print_out)(
                f"{name} submitted{where}"
            )
        if follow:
            return await _follow(client, jobs[0], output)
        print_data(one_or_list([job.public() for job in jobs]), output)
        return 0

    try:
        return target.run(work)
    except NoCluster:
        # Report a mistake in the job before reporting that there is no cluster.
        candidates = [_prepare(each, options, BUILTIN, target.namespace, None) for each in documents]
        if not dry_run:
            raise
        print_err("No cluster is configured, so no API server has checked this.")
        _print_bodies(candidates, output)
        return 0


def _choose_context(target: Target, contexts: str, documents: list[Document], options: SubmitOptions) -> str:
    from sliceway.cli.clusters import choice

    if len(documents) > 1:
        raise InputError(f"--contexts needs one job, and there are {len(documents)}")

    async def check(client: Client, namespace: str) -> tuple[str, str, MultisliceJobSpec]:
        catalogue = await configured_catalogue(client)
        candidate = _prepare(documents[0], options, catalogue, target.namespace, namespace)
        job = await _send(client, candidate, dry_run=True)
        await _dry_run_pod(client, candidate)
        return job.namespace, job.name, validate(MultisliceJobSpec, job.spec, "spec")

    return choice.choose(target, contexts, check)


def _check_text(options: SubmitOptions) -> None:
    """A shell can pass bytes that are not UTF-8, which no Kubernetes object can hold."""
    flags = (options.name, options.accelerator, options.queue, options.image)
    for text in (*filter(None, flags), *options.command, *options.variables):
        if any("\ud800" <= character <= "\udfff" for character in text):
            raise InputError(f"the argument {quoted(text)} is not UTF-8 text")


def _documents(options: SubmitOptions) -> list[Document]:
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
        raise InputError(f"{found[0].source}: holds no {names.JOB_KIND}, JobSet or RayJob, only: {kinds}")
    if options.name and len(jobs) > 1:
        raise InputError(f"--name needs one job, and there are {len(jobs)}")
    for other in found:
        if not job_files.is_job(other):
            print_err(f"{job_files.title(other)}: skipped, since it is not a job; `kubectl apply` it")
    return jobs


def _prepare(
    document: Document,
    options: SubmitOptions,
    catalogue: Catalogue | None,
    asked: str | None,
    default: str | None,
) -> _Candidate:
    """Converts a document, applies the flags and validates the result.

    `catalogue` is None if the user may not read the cluster's. `asked` is the namespace given with
    --namespace, and `default` is the context's.
    """
    if job_files.is_convertible(document):
        document = _converted(document, options, catalogue or BUILTIN)
        options = replace(options, accelerator=None)
    _apply_flags(document, options)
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
    return _Candidate(document.source, body, resolved)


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
    for key in ("accelerator", "slices", "queue"):
        if (value := getattr(options, key)) is not None:
            data["spec"][key] = value
            document.overrides["spec", key] = f"--{key}"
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
        if isinstance(env := container.get("env") or [], list):
            others = [each for each in env if not (isinstance(each, dict) and each.get("name") == name)]
            container["env"] = [*others, {"name": name, "value": value}]


def _check_distinct(candidates: list[_Candidate]) -> None:
    seen = set()
    for candidate in candidates:
        metadata = candidate.body["metadata"]
        if (key := (metadata["namespace"], metadata.get("name"))) in seen and key[1]:
            raise InputError(f"{candidate.source}: two jobs are named {key[1]}")
        seen.add(key)


async def _send(client: Client, candidate: _Candidate, dry_run: bool) -> Job:
    metadata = candidate.body["metadata"]
    try:
        return Job(await client.create(paths.jobs(metadata["namespace"]), candidate.body, dry_run))
    except ApiError as error:
        if error.status == 404 and error.reason != "NotFound":
            raise not_installed(client) from None
        if error.status == 409:
            raise NameInUse(
                f"a job named {metadata.get('name')} already exists in namespace {metadata['namespace']}; "
                "choose another --name, or `kubectl delete msj` it"
            ) from None
        if error.status in (400, 404, 422) or error.too_large:
            raise InputError(f"{candidate.source}: {error}") from None
        raise


async def _dry_run_pod(client: Client, candidate: _Candidate) -> None:
    """Has the API server check the template, if the user may create pods. The controller checks it too."""
    if (job := candidate.resolved) is None:
        return
    selector = {**job.selectors, **job.template.spec.get("nodeSelector", {})}
    spec = job.template.spec | {"restartPolicy": "Never", "nodeSelector": selector}
    pod = {"metadata": job.template.metadata | {"generateName": "template-"}, "spec": spec}
    path = paths.pods(candidate.body["metadata"]["namespace"])
    try:
        await client.create(f"{path}?dryRun=All&fieldValidation=Strict", pod, type=bytes)
    except ApiError as error:
        for words in _MALFORMED_POD:
            if error.status in (400, 422) and words in error.message:
                problem = error.message.partition(words)[2].lstrip(": ")
                raise InputError(f"{candidate.source}: spec.template: {problem}") from None


def _print_bodies(candidates: list[_Candidate], output: Format | None) -> None:
    bodies = [each.body for each in candidates]
    print_data(one_or_list(bodies), output if output is Format.JSON else Format.YAML)


async def _follow(client: Client, job: Job, output: Format | None) -> int:
    name = reference(job.namespace, job.name, client.namespace)
    try:
        ended = await logs.show(client, job, logs.LogOptions(follow=True, as_json=output is Format.JSON))
    except BaseException:
        print_err(f"{name} goes on; see `sliceway logs -f {name}`, or end it with `sliceway cancel {name}`")
        raise
    phase = ended.status.phase if ended else None
    return 0 if phase == Phase.SUCCEEDED else EXIT_FAILED if phase == Phase.FAILED else EXIT_CANCELLED
