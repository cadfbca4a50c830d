"""`sliceway jobs`."""

import time

from sliceway.api.durations import format_duration
from sliceway.api.status import FINAL_PHASES
from sliceway.cli.commands.lookup import NO_CONTROLLER, Job, as_list, list_jobs
from sliceway.cli.commands.target import Target
from sliceway.cli.terminal import Format, percent, print_data, print_err, print_table
from sliceway.kube.client import Client

_WIDE = ("QUEUE", "CHECKPOINT", "PREEMPTIONS", "MESSAGE")


def run(target: Target, everywhere: bool, selector: str | None, active: bool, output: Format | None) -> None:
    async def fetch(client: Client, namespace: str) -> tuple[str, list[Job]]:
        return namespace, await list_jobs(client, None if everywhere else namespace, selector)

    namespace, jobs = target.run(fetch)
    jobs = [job for job in jobs if not (active and job.status.phase in FINAL_PHASES)]
    if print_data(as_list(jobs), output):
        return
    if not jobs:
        print_err("No jobs." if everywhere else f"No jobs in namespace {namespace}.")
        return

    header = ["NAMESPACE", "NAME", "PHASE", "SLICES", "STEP", "GOODPUT", "RESTARTS", "AGE", "REASON", *_WIDE]
    shown = slice(0 if everywhere else 1, None if output is Format.WIDE else -len(_WIDE))
    now = time.time()
    print_table(header[shown], (_row(job, now)[shown] for job in jobs))


def _row(job: Job, now: float) -> list[object]:
    status, spec = job.status, job.spec
    wanted = spec.get("slices", 1)
    count = f"{status.slices}/{wanted}" if 0 < status.slices < wanted else wanted
    return [
        job.namespace,
        job.name,
        status.phase or "New",
        f"{count}x{spec.get('accelerator')}",
        status.step,
        percent(float(status.goodput) if status.goodput else None),
        status.restarts,
        format_duration(max(1, round(now - job.created_at))),
        None if status.reason == status.phase else status.reason,
        spec.get("queue"),
        status.checkpoint_step,
        status.preemptions,
        (status.message or "").partition("\n")[0].removesuffix(" Last output:")
        if status.phase
        else NO_CONTROLLER,
    ]
