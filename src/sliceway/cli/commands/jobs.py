"""`sliceway jobs`: one row for each job."""

import time

from sliceway.api.durations import format_duration
from sliceway.cli.commands import attempts
from sliceway.cli.commands.lookup import NO_CONTROLLER, Job, list_jobs, reference, warn_of_invalid
from sliceway.cli.commands.target import Target
from sliceway.cli.terminal import Format, as_list, percent, print_data, print_err, print_table
from sliceway.kube.client import Client
from sliceway.scheduler import Reason
from sliceway.words import as_line, counted

_COLUMNS = ("NAMESPACE", "NAME", "PHASE", "SLICES", "STEP", "GOODPUT", "RESTARTS", "AGE", "REASON")
_WIDE = ("QUEUE", "CHECKPOINT", "MEMORY", "RESUMED", "LOST", "PREEMPTIONS", "MESSAGE")
_LONGEST_MESSAGE = 1000


def run(target: Target, everywhere: bool, selector: str | None, active: bool, output: Format | None) -> None:
    async def fetch(client: Client, namespace: str) -> tuple[str, list[Job]]:
        return namespace, await list_jobs(client, None if everywhere else namespace, selector)

    namespace, jobs = target.run(fetch)
    jobs = [job for job in jobs if not (active and job.view.finished)]
    warn_of_invalid(job.view for job in jobs)
    if print_data(as_list([job.public() for job in jobs]), output):
        return
    if not jobs:
        print_err("No jobs." if everywhere else f"No jobs in namespace {namespace}.")
        return

    print_table(*table(jobs, everywhere, output is Format.WIDE))
    for job in jobs:
        if not job.view.finished and (concerns := _concerns(job)):
            name = reference(job.namespace, job.name, namespace)
            print_err(f"warning: job {job.view.key}: {concerns}; see `sliceway explain {name}`")


def table(jobs: list[Job], with_namespace: bool, wide: bool) -> tuple[tuple[str, ...], list[list[object]]]:
    """Returns the header, and a row for each job."""
    shown = slice(0 if with_namespace else 1, None if wide else len(_COLUMNS))
    now = time.time()
    header: tuple[str, ...] = (*_COLUMNS, *_WIDE)
    return header[shown], [_row(job, now)[shown] for job in jobs]


def _row(job: Job, now: float) -> list[object]:
    status = job.status
    wanted = job.spec.get("slices", 1)
    count = f"{status.slices}/{wanted}" if 0 < status.slices < wanted else wanted
    reason = Reason.INVALID if job.view.problem else status.reason
    ended = [each for each in status.attempts if each.ended_at]
    return [
        job.namespace,
        job.name,
        status.phase or "New",
        f"{count}x{job.spec.get('accelerator')}",
        status.step,
        percent(job.view.goodput(now)),
        status.restarts,
        format_duration(max(1, round(now - job.view.created_at))),
        None if reason == status.phase else reason,
        job.queue,
        status.checkpoint_step,
        status.memory_step,
        attempts.resumed_from(status.resume_step, status.resume_source),
        attempts.lost(ended[-1]) if ended else None,
        status.preemptions,
        _message(job),
    ]


def _message(job: Job) -> str:
    message = job.view.problem or (job.status.message if job.status.phase else NO_CONTROLLER) or ""
    return message[:_LONGEST_MESSAGE].partition("\n")[0].removesuffix(" Last output:")


def _concerns(job: Job) -> str:
    """The reasons of its warnings, and how many of its hosts are slow."""
    words = [as_line(each.reason[:_LONGEST_MESSAGE]) for each in job.status.warnings]
    if job.status.stragglers:
        words.append(counted(len(job.status.stragglers), "straggler"))
    return ", ".join(words)
