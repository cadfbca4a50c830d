"""`sliceway goodput`: where jobs' time went, from the ledgers in their status."""

import time
from collections import Counter
from collections.abc import Mapping

from sliceway.api.durations import format_duration
from sliceway.api.errors import InputError
from sliceway.api.names import parse_time
from sliceway.cli.commands import attempts
from sliceway.cli.commands.lookup import Job, get_job, list_jobs, warn_of_invalid
from sliceway.cli.commands.target import Target
from sliceway.cli.terminal import (
    Format,
    percent,
    print_data,
    print_err,
    print_out,
    print_table,
    print_wrapped,
)
from sliceway.kube.client import Client, Json
from sliceway.scheduler import Activity
from sliceway.topology.catalogue import BUILTIN, Catalogue
from sliceway.view.access import configured_catalogue

UNKNOWN = (
    "Goodput is known once a job shows its steps, through the helper or spec.progress.logPattern, "
    "and only if the layout of any checkpoints is recognised."
)

_MEANINGS: dict[str, str] = {
    Activity.PRODUCTIVE: "work that is kept",
    Activity.QUEUED: "waiting for chips",
    Activity.COMPILING: "compiling, without chips",
    Activity.STARTING: "starting pods and workers",
    Activity.RESTORING: "loading a checkpoint",
    Activity.SAVING: "blocked by saves",
    Activity.LOST: "work that no save covered",
    Activity.SUSPENDED: "suspended",
}
_OVERHEAD = (Activity.STARTING, Activity.RESTORING, Activity.SAVING)
_WAITING = (Activity.QUEUED, Activity.COMPILING, Activity.SUSPENDED)


def run(target: Target, written: list[str], everywhere: bool, output: Format | None) -> None:
    if written and everywhere:
        raise InputError("name jobs or pass --all-namespaces, not both")

    async def fetch(client: Client, namespace: str) -> tuple[list[Job], Catalogue]:
        named = [await get_job(client, namespace, name) for name in dict.fromkeys(written)]
        jobs = named or await list_jobs(client, None if everywhere else namespace)
        return jobs, await configured_catalogue(client) or BUILTIN

    jobs, catalogue = target.run(fetch)
    warn_of_invalid(job.view for job in jobs)
    now = time.time()
    rows = [_describe(job, catalogue, now) for job in jobs]
    report: Json = {"goodput": _overall(rows), "jobs": rows}
    if print_data(report, output):
        return
    if not rows:
        print_err("No jobs.")
    elif len(written) == 1:
        _print_one(rows[0], jobs[0])
    else:
        _print_many(report, everywhere)


def print_seconds(seconds: Mapping[str, int], indent: str = "") -> None:
    """Prints a job's time by activity, the longest first."""
    total = sum(seconds.values())
    rows = (
        (name, format_duration(spent), percent(spent / total), _MEANINGS.get(name))
        for name, spent in sorted(seconds.items(), key=lambda item: -item[1])
        if spent
    )
    print_table(("ACTIVITY", "TIME", "SHARE", "MEANING"), rows, indent)


def _describe(job: Job, catalogue: Catalogue, now: float) -> Json:
    status = job.status
    spec = job.spec
    try:
        chips = catalogue.shape(spec.get("accelerator", "")).chips * spec.get("slices", 1)
    except InputError:
        chips = None
    end = parse_time(status.finished_at) if status.finished_at else now
    return {
        "namespace": job.namespace,
        "name": job.name,
        "queue": job.queue,
        "phase": status.phase,
        "chips": chips,
        "goodput": job.view.goodput(now),
        "secondsSinceStart": max(0, round(end - parse_time(status.started_at)))
        if status.started_at
        else None,
        "restarts": status.restarts,
        "preemptions": status.preemptions,
        "seconds": job.view.seconds(now),
        "attempts": [
            {
                "number": each.number,
                "resumeStep": each.resume_step,
                "resumeSource": attempts.source(each.resume_step, each.resume_source),
                "lostSteps": each.lost_steps,
                "lostSeconds": each.lost_seconds,
            }
            for each in status.attempts
        ],
    }


def _overall(rows: list[Json]) -> float | None:
    """Each job counts by its chips and its time, so that a big job outweighs many small ones."""
    weighted = [
        (row["goodput"], row["chips"] * row["secondsSinceStart"])
        for row in rows
        if row["goodput"] is not None and row["chips"] and row["secondsSinceStart"]
    ]
    total = sum(weight for _, weight in weighted)
    return round(sum(share * weight for share, weight in weighted) / total, 4) if total else None


def _print_one(row: Json, job: Job) -> None:
    counts = f"restarts {row['restarts']}, preemptions {row['preemptions']}"
    if row["secondsSinceStart"] is None:
        print_out(f"{row['name']} has not had chips yet.")
    elif row["goodput"] is None:
        print_wrapped(f"{row['name']}: goodput unknown; {counts}. {UNKNOWN}")
    else:
        since = format_duration(row["secondsSinceStart"])
        print_wrapped(
            f"{row['name']}: goodput {percent(row['goodput'])} of {since} since it started; {counts}"
        )
    if any(row["seconds"].values()):
        print_out()
        print_seconds(row["seconds"])
    if job.status.attempts:
        print_out()
        attempts.print_attempts(job.status.attempts)


def _resumes(listed: list[Json]) -> str:
    """How many of the latest attempts resumed from each source, such as "2 Memory, 1 Storage"."""
    sources = Counter(each["resumeSource"] for each in listed if each["resumeSource"])
    return ", ".join(f"{count} {source}" for source, count in sorted(sources.items()))


def _print_many(report: Json, everywhere: bool) -> None:
    groups = ((Activity.PRODUCTIVE,), (Activity.LOST,), _OVERHEAD, _WAITING)
    header = ("NAME", "CHIPS", "GOODPUT", "PRODUCTIVE", "LOST", "OVERHEAD", "WAITING", "RESTARTS", "RESUMED")
    rows = (
        (
            f"{row['namespace']}/{row['name']}" if everywhere else row["name"],
            row["chips"],
            percent(row["goodput"]),
            *(format_duration(sum(row["seconds"].get(each, 0) for each in group)) for group in groups),
            row["restarts"],
            _resumes(row["attempts"]),
        )
        for row in report["jobs"]
    )
    print_table(header, rows)
    print_out()
    if report["goodput"] is not None:
        print_out(f"Overall goodput, weighted by chips and time: {percent(report['goodput'])}")
    if any(row["goodput"] is None and row["secondsSinceStart"] is not None for row in report["jobs"]):
        print_wrapped(UNKNOWN)
