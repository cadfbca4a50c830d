"""Finding jobs in a cluster, with errors that say what to do next."""

import asyncio
import difflib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from sliceway.api import names
from sliceway.api.errors import InputError, SlicewayError, quoted
from sliceway.api.status import PRIVATE_FIELDS, MultisliceJobStatus
from sliceway.cli.commands.target import Target
from sliceway.cli.terminal import print_err
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client, Json
from sliceway.kube.objects import Metadata, PartialObject
from sliceway.scheduler import Reason
from sliceway.view.access import not_installed
from sliceway.view.jobs import JobView, read_job
from sliceway.words import as_line

NO_CONTROLLER = "no controller has seen it yet; if that lasts, run `sliceway doctor`"

_PAGE = 500
_KINDS = (names.JOB_SHORT_NAME, names.JOB_KIND.lower(), names.JOB_PLURAL, f"multislicejob.{names.GROUP}")


class NoSuchJob(InputError):
    def __init__(self, namespace: str, name: str, advice: str) -> None:
        super().__init__(f"no job {quoted(name)} in namespace {namespace}{advice}")
        self.namespace = namespace
        self.name = name


class NameInUse(SlicewayError):
    """A job cannot be created, because the namespace has one of that name."""


@dataclass(frozen=True)
class Job:
    """A MultisliceJob as the server gave it. `view` has the parts of it that are valid."""

    data: Json

    @cached_property
    def view(self) -> JobView:
        return read_job(self.data, catalogue=None)

    @property
    def name(self) -> str:
        return str(self.data["metadata"]["name"])

    @property
    def namespace(self) -> str:
        return str(self.data["metadata"]["namespace"])

    @property
    def spec(self) -> Json:
        """The spec as it is stored. Only the CRD's schema has checked it."""
        return dict(self.data.get("spec", {}))

    @property
    def status(self) -> MultisliceJobStatus:
        return self.view.status

    @property
    def queue(self) -> str | None:
        return self.view.queue or self.spec.get("queue")

    def public(self) -> Json:
        """Returns the object without the server's and the controller's private records."""
        shown = dict(self.data)
        for part, private in (("metadata", ("managedFields",)), ("status", PRIVATE_FIELDS)):
            if part in shown:
                shown[part] = {key: value for key, value in shown[part].items() if key not in private}
        return shown


def status_line(job: JobView) -> str:
    """One sentence on where a job stands."""
    if job.status.phase:
        return f"{job.name} is {job.status.phase}: {job.status.message or job.problem}"
    return f"{job.name} is invalid: {job.problem}" if job.problem else f"{job.name}: {NO_CONTROLLER}"


def warn_of_invalid(jobs: Iterable[JobView]) -> None:
    """Names the cause for each invalid job. Once a job has failed for it, its status does that."""
    for job in jobs:
        if job.problem and job.status.reason != Reason.INVALID:
            print_err(f"warning: job {job.key} is invalid: {as_line(job.problem)}")


def reference(namespace: str, name: str, own_namespace: str) -> str:
    """How to name a job in a command that is run in `own_namespace`."""
    return name if namespace == own_namespace else f"{namespace}/{name}"


async def list_jobs(client: Client, namespace: str | None, selector: str | None = None) -> list[Job]:
    """Lists the jobs of a namespace, or of all for None, oldest first."""
    jobs: list[Job] = []
    params: dict[str, str | int | None] = {"limit": _PAGE, "labelSelector": selector}
    while True:
        try:
            page = await client.get(paths.jobs(namespace), **params)
        except ApiError as error:
            if error.status == 404:
                raise not_installed(client) from None
            if error.status == 400 and selector:
                raise InputError(f"--selector: {error}") from None
            raise
        jobs += map(Job, page["items"])
        if not page["metadata"].get("continue"):
            return sorted(jobs, key=lambda job: (job.view.created_at, job.namespace, job.name))
        params["continue"] = page["metadata"]["continue"]


async def get_job(client: Client, namespace: str, written: str) -> Job:
    """Fetches a job. `written` is NAME, NAMESPACE/NAME or, as kubectl has it, msj/NAME."""
    prefix, _, name = written.rpartition("/")
    namespace = prefix if prefix and prefix.lower() not in _KINDS else namespace
    try:
        return Job(await client.get(paths.jobs(namespace, name)))
    except ApiError as error:
        if error.status != 404:
            raise
        if error.reason != "NotFound":
            raise not_installed(client) from None
    raise NoSuchJob(namespace, name, await _advice(client, namespace, name))


def complete_names(target: Target, start: str) -> list[str]:
    """Returns the job names that a shell may complete `start` to."""

    async def fetch(client: Client, namespace: str) -> list[Metadata]:
        async with asyncio.timeout(3):
            return await _identities(client, namespace)

    with suppress(SlicewayError, TimeoutError):  # a shell has nowhere to show them
        return [each.name for each in target.run(fetch) if each.name.startswith(start)]
    return []


class _Identified(PartialObject, frozen=True):
    metadata: Metadata


class _Identities(PartialObject, frozen=True):
    items: tuple[_Identified, ...] = ()


async def _identities(client: Client, namespace: str | None, selector: str | None = None) -> list[Metadata]:
    found = await client.get(paths.jobs(namespace), _Identities, fieldSelector=selector, limit=10 * _PAGE)
    return [each.metadata for each in found.items]


async def _advice(client: Client, namespace: str, name: str) -> str:
    with suppress(ApiError):
        if elsewhere := await _identities(client, None, f"metadata.name={name}"):
            return f"; did you mean {' or '.join(f'{each.namespace}/{name}' for each in elsewhere[:3])}?"
    with suppress(ApiError):
        known = [each.name for each in await _identities(client, namespace)]
        close = difflib.get_close_matches(name[:60].lower(), known) or [k for k in known if name in k][:3]
        return f"; did you mean {' or '.join(close)}?" if close else "; `sliceway jobs -A` lists them"
    return ""
