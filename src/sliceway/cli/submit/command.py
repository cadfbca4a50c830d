"""Checking jobs against a cluster, and creating them. None is created until all are known to be valid."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from sliceway.api.errors import InputError
from sliceway.api.job import MultisliceJobSpec
from sliceway.api.validation import validate
from sliceway.cli.commands import logs
from sliceway.cli.commands.lookup import Job, NameInUse, reference
from sliceway.cli.commands.target import Target
from sliceway.cli.submit import array, references
from sliceway.cli.submit.candidates import (
    Candidate,
    SubmitOptions,
    check_distinct,
    check_text,
    prepare,
    read_documents,
)
from sliceway.cli.terminal import Format, one_or_list, print_data, print_err, print_out
from sliceway.cli.workdir import uploads
from sliceway.cli.workdir.packing import Archive
from sliceway.inputs.document import Document
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client
from sliceway.kube.credentials import NoCluster
from sliceway.scheduler import Phase
from sliceway.topology.catalogue import BUILTIN
from sliceway.view.access import configured_catalogue, not_installed

if TYPE_CHECKING:
    from sliceway.operations.forecast import NewJob

EXIT_FAILED = 3
EXIT_CANCELLED = 4

# How the server words a fault of the pod itself, as opposed to a policy's refusal.
_MALFORMED_POD = (" is invalid: ", "cannot be handled as a Pod")


@dataclass(frozen=True, slots=True)
class Mode:
    """The flags that say what to do with the jobs."""

    dry_run: bool
    estimate: bool
    follow: bool
    output: Format | None


def run(target: Target, contexts: str | None, options: SubmitOptions, mode: Mode) -> int:
    """Returns the exit code."""
    check_text(options)
    documents = read_documents(options)
    indices = None if options.array is None else array.parse_indices(options.array)
    _check_flags(len(documents), indices, mode)
    if contexts is not None:
        target = replace(target, context=_choose_context(target, contexts, documents, indices, options))

    async def work(client: Client, namespace: str) -> int:
        candidates = await _checked(client, documents, indices, options, target.namespace, namespace)
        await references.warn_of_missing(client, candidates)
        if mode.estimate:
            from sliceway.cli.submit import estimate

            await estimate.show(client, _as_new_jobs(candidates), mode.output)
            return 0
        if mode.dry_run:
            _print_bodies(candidates, mode.output)
            return 0
        where = f" to context {target.context}" if contexts else ""
        return await _create(client, candidates, options.code, mode, where)

    try:
        return target.run(work)
    except NoCluster:
        # Report a mistake in the job before reporting that there is no cluster.
        candidates = [prepare(each, options, BUILTIN, target.namespace, None) for each in documents]
        candidates = array.members(candidates[0], indices) if indices else candidates
        if not mode.dry_run:
            raise
        print_err("No cluster is configured, so no API server has checked this.")
        _print_bodies(candidates, mode.output)
        return 0


def _check_flags(documents: int, indices: list[int] | None, mode: Mode) -> None:
    if indices and documents > 1:
        raise InputError(f"--array needs one job, and there are {documents}")
    if mode.estimate and (mode.dry_run or mode.follow):
        raise InputError("--estimate submits nothing, and goes with neither --dry-run nor --follow")
    if mode.follow and (mode.dry_run or documents > 1 or len(indices or ()) > 1):
        raise InputError("--follow needs one job, and no --dry-run")
    if mode.follow and mode.output is Format.YAML:
        raise InputError("--follow prints lines, so it goes with -o json but not -o yaml")


async def _checked(
    client: Client,
    documents: list[Document],
    indices: list[int] | None,
    options: SubmitOptions,
    asked: str | None,
    default: str,
) -> list[Candidate]:
    """The jobs to create, once the API server has said that it would take them all."""
    catalogue = await configured_catalogue(client)
    candidates = [prepare(each, options, catalogue, asked, default) for each in documents]
    check_distinct(candidates)
    for candidate in candidates:
        await references.expand_arrays(client, candidate, options.after)
    to_create = array.members(candidates[0], indices) if indices else candidates
    for candidate in to_create:
        await _send(client, candidate, dry_run=True)
    for candidate in candidates:
        await _dry_run_pod(client, candidate)
    return to_create


async def _create(
    client: Client, candidates: list[Candidate], code: Archive | None, mode: Mode, where: str
) -> int:
    report = print_err if mode.follow or mode.output in (Format.JSON, Format.YAML) else print_out
    jobs = []
    async with uploads.shipped(client, [each.body for each in candidates], [code] if code else []) as created:
        for candidate in candidates:
            jobs.append(job := await _send(client, candidate, dry_run=False))
            created.append(job.data)
            report(f"{reference(job.namespace, job.name, client.namespace)} submitted{where}")
    if mode.follow:
        return await _follow(client, jobs[0], mode.output)
    print_data(one_or_list([job.public() for job in jobs]), mode.output)
    return 0


def _as_new_jobs(candidates: list[Candidate]) -> list["NewJob"]:
    from sliceway.operations.forecast import NewJob

    return [
        NewJob(metadata["namespace"], metadata.get("name", "job"), validate(MultisliceJobSpec, spec, "spec"))
        for metadata, spec in ((each.body["metadata"], each.body["spec"]) for each in candidates)
    ]


def _choose_context(
    target: Target,
    contexts: str,
    documents: list[Document],
    indices: list[int] | None,
    options: SubmitOptions,
) -> str:
    from sliceway.cli.submit import choice

    async def check(client: Client, namespace: str) -> list["NewJob"]:
        return _as_new_jobs(await _checked(client, documents, indices, options, target.namespace, namespace))

    return choice.choose(target, contexts, check)


async def _send(client: Client, candidate: Candidate, dry_run: bool) -> Job:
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


async def _dry_run_pod(client: Client, candidate: Candidate) -> None:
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


def _print_bodies(candidates: list[Candidate], output: Format | None) -> None:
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
