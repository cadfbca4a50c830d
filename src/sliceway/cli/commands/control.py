"""`sliceway suspend`, `resume` and `cancel`: each sets one field of the spec."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from sliceway.api.errors import InputError, SlicewayError
from sliceway.api.status import FINAL_PHASES
from sliceway.cli.commands.lookup import Job, get_job, list_jobs, status_line
from sliceway.cli.commands.target import Target
from sliceway.cli.terminal import Format, as_list, print_data, print_err, print_out
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client
from sliceway.scheduler import Phase

_POLL_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class Change:
    """One of the three edits, and how to tell that the controller has acted on it."""

    field: str
    value: bool
    done: str
    has_happened: Callable[[str | None], bool]  # by the phase


SUSPEND = Change("suspend", True, "suspended", lambda phase: phase == Phase.SUSPENDED)
RESUME = Change("suspend", False, "resumed", lambda phase: phase not in (None, Phase.SUSPENDED))
CANCEL = Change("cancel", True, "cancelled", lambda phase: phase in FINAL_PHASES)


def run(
    target: Target,
    change: Change,
    written: list[str],
    selector: str | None,
    wait: bool,
    output: Format | None,
) -> None:
    if bool(written) == (selector is not None):
        raise InputError("name the jobs, or give --selector, but not both")
    if selector is not None and not selector.strip():  # as from a shell variable that is not set
        raise InputError("--selector is empty, which would select every job")

    async def work(client: Client, namespace: str) -> list[Job]:
        # Check every job first, so that one wrong name changes nothing.
        jobs = [await get_job(client, namespace, name) for name in dict.fromkeys(written)]
        if selector:
            jobs = await _selected(client, namespace, selector, change)
        for job in jobs:
            _check_possible(change, job)
        quiet = output in (Format.JSON, Format.YAML)
        jobs = [await _apply(client, change, job, print_err if quiet else print_out) for job in jobs]
        return [await _await_effect(client, change, job) for job in jobs] if wait else jobs

    objects = [job.public() for job in target.run(work)]
    print_data(objects[0] if len(written) == 1 else as_list(objects), output)


async def _selected(client: Client, namespace: str, selector: str, change: Change) -> list[Job]:
    """Leaves out those that have ended. Waiting jobs are stopped first, so that none starts meanwhile."""
    found = await list_jobs(client, namespace, selector)
    jobs = [job for job in found if not (_ended(job) or job.spec.get("cancel"))]
    if not jobs:
        print_err(f"No unfinished job in namespace {namespace} has those labels.")
    return jobs if change is RESUME else sorted(jobs, key=lambda job: bool(job.status.slices))


def _check_possible(change: Change, job: Job) -> None:
    phase = Phase.CANCELLED if job.spec.get("cancel") and not _ended(job) else job.status.phase
    if change is not CANCEL and phase in FINAL_PHASES:
        raise SlicewayError(f"{job.name} cannot be {change.done}: it is {phase}, which is final")


async def _apply(client: Client, change: Change, job: Job, report: Callable[[str], None]) -> Job:
    if _ended(job):
        report(f"{job.name} has already ended: {job.status.phase}")
        return job
    if job.spec.get(change.field, False) == change.value:
        report(f"{job.name} is not suspended" if change is RESUME else f"{job.name} is already {change.done}")
        return job
    patch = {"metadata": {"uid": job.data["metadata"]["uid"]}, "spec": {change.field: change.value}}
    try:
        changed = Job(await client.patch(paths.jobs(job.namespace, job.name), patch))
    except ApiError as error:
        if not (error.too_large or error.status == 422):
            raise
        delete = f"kubectl delete msj {job.name} -n {job.namespace}"
        raise SlicewayError(f"{job.name} cannot be {change.done}: {error}; `{delete}` ends it") from None
    report(f"{job.name} {change.done}")
    if change is SUSPEND and job.status.slices and "dir" not in job.spec.get("checkpoint", {}):
        print_err(
            f"{job.name} has no spec.checkpoint.dir, "
            "so it keeps only what its program saves and finds by itself"
        )
    return changed


async def _await_effect(client: Client, change: Change, job: Job) -> Job:
    while True:
        seen = (job.status.observed_generation or 0) >= job.data["metadata"]["generation"]
        if change.has_happened(job.status.phase) and (seen or _ended(job)):
            return job
        if job.view.spec is None and job.status.phase is None:  # it may be too large to be given a status
            if change is CANCEL:
                return job
            raise SlicewayError(status_line(job.view))
        _check_possible(change, job)
        await asyncio.sleep(_POLL_SECONDS)
        job = Job(await client.get(paths.jobs(job.namespace, job.name)))


def _ended(job: Job) -> bool:
    return job.status.phase in FINAL_PHASES
