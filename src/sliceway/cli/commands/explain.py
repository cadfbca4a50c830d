"""`sliceway explain`: why a job waits and what would let it start; or where it runs and what went wrong."""

import time
from dataclasses import asdict

from sliceway.api.durations import format_duration
from sliceway.api.errors import InputError, SlicewayError, quoted
from sliceway.api.names import parse_time
from sliceway.api.status import PRIVATE_FIELDS, Failure
from sliceway.cli.commands import attempts, explain_serving, fleet, goodput
from sliceway.cli.commands.lookup import get_job, status_line
from sliceway.cli.commands.target import Target
from sliceway.cli.terminal import Format, percent, print_data, print_out, print_table, print_wrapped
from sliceway.kube.client import Client, Json
from sliceway.scheduler import Phase
from sliceway.view import cluster as views
from sliceway.view.cluster import ClusterView, JobView, ResourceKind, Role
from sliceway.view.remedies import Remedy, needs_nodes, remedies
from sliceway.view.serving import ReplicaView

_INDENT = "  "
# How many are shown without -o wide.
_LISTED_SLICES = 8
_LISTED_LINES = 15


def run(target: Target, written: str, output: Format | None) -> None:
    """A name that no job has may be a service's, or a serving pod's."""
    try:
        _explain_job(target, written, output)
    except InputError:

        async def fetch(client: Client, namespace: str) -> list[ReplicaView]:
            namespace = explain_serving.namespace_in(written, namespace)
            return explain_serving.find(await views.read(client, namespace, nodes=False), namespace, written)

        if replicas := target.run(fetch):
            explain_serving.show(replicas, output)
        elif explain_serving.names_a_kind(written):
            raise InputError(
                f"{quoted(written)} has no pod with schedulerName: sliceway that you may see"
            ) from None
        else:
            raise


def _explain_job(target: Target, written: str, output: Format | None) -> None:
    async def fetch(client: Client, namespace: str) -> tuple[ClusterView, JobView | None, str]:
        found = await get_job(client, namespace, written)
        with_nodes = needs_nodes(found.view)
        view = await views.read(client, found.namespace, nodes=with_nodes)
        job = view.job(found.namespace, found.name)
        if job and needs_nodes(job) and not with_nodes:  # its reason changed in between
            view = await views.read(client, found.namespace)
            job = view.job(found.namespace, found.name)
        return view, job, client.namespace

    view, job, own_namespace = target.run(fetch)
    if job is None:
        raise SlicewayError(view.missing.get(ResourceKind.JOBS, f"{written} has just been deleted"))
    if job.waiting:
        fleet.warn_of_missing(view, *ResourceKind)
    by_key = {each.key: each for each in view.jobs}
    blockers = [by_key[key] for key in job.status.blocked_by if key in by_key]
    steps = remedies(view, job, blockers, own_namespace)
    replicas = {each.key: each for service in view.services for each in service.replicas}
    in_the_way = [
        _serving_blocker(replicas[key])
        if key in replicas and key not in by_key
        else _blocker(key, by_key.get(key), view.now)
        for key in job.status.blocked_by
    ]
    slices = [
        {"index": each.index, "role": each.role.value, "domain": each.domain, "hosts": list(each.hosts)}
        for each in job.slices
    ]
    status = {key: value for key, value in job.status.to_json().items() if key not in PRIVATE_FIELDS}
    report: Json = {"namespace": job.namespace, "name": job.name, "priority": job.priority, "status": status}
    if job.problem:
        report["problem"] = job.problem
    if print_data(
        report | {"blockers": in_the_way, "slices": slices, "remedies": list(map(asdict, steps))}, output
    ):
        return

    _print_summary(view, job)
    _print_warnings(job)
    _print_stragglers(job)
    _print_blockers(in_the_way)
    _print_slices(job, output is Format.WIDE)
    _print_attempts(job)
    _print_failures(job, output is Format.WIDE)
    if job.status.started_at and any(job.status.seconds.values()):
        _heading("Where its time went")
        goodput.print_seconds(job.seconds(view.now), _INDENT)
    _print_remedies(steps, job.waiting or job.status.phase == Phase.SUSPENDED)


def _blocker(key: str, job: JobView | None, now: float) -> Json:
    """`job` is None if it is in a namespace that the user may not read."""
    left = job.time_left(now) if job else None
    return {
        "job": key,
        "phase": job and job.status.phase,
        "queue": job and job.queue,
        "priority": job and job.priority,
        "chips": job and job.chips,
        "secondsLeft": None if left is None else round(left),
    }


def _serving_blocker(replica: ReplicaView) -> Json:
    pod = replica.first
    known = {"phase": "Serving", "queue": pod.queue, "priority": pod.priority, "chips": replica.chips}
    return {"job": replica.key, **known, "secondsLeft": None}


def _heading(title: str) -> None:
    print_out()
    print_out(f"{title}:")


def _ago(moment: str | float) -> str:
    seconds = round(time.time() - (parse_time(moment) if isinstance(moment, str) else moment))
    return f"{format_duration(seconds)} ago" if seconds >= 0 else f"in {format_duration(-seconds)}"


def _print_summary(view: ClusterView, job: JobView) -> None:
    line = status_line(job)
    if job.status.first_failure and job.status.first_failure.output:  # shown below
        line = line.partition(" Last output:\n")[0]
    print_wrapped(line)
    print_out()
    facts = {"Submitted": _ago(job.created_at)} | _request_facts(view, job) | _progress_facts(view, job)
    if job.problem not in line:
        facts["Problem"] = job.problem
    for label, text in facts.items():
        print_wrapped(text, f"{_INDENT}{label:14}")


def _request_facts(view: ClusterView, job: JobView) -> dict[str, str]:
    facts = {}
    if spec := job.spec:
        least = f", at least {spec.min_slices}" if spec.min_slices else ""
        spares = f", and {spec.spare_slices} spare" if spec.spare_slices else ""
        facts["Asks for"] = f"{spec.slices} x {spec.accelerator}{least}{spares}"
        facts["Queue"] = _queue(view, job)
        if job.queue != spec.queue:
            facts["Queue"] += f"; its spec now names {spec.queue}"
    if job.priority is not None or job.priority_class:
        known = (each for each in (job.priority, job.priority_class) if each is not None)
        facts["Priority"] = " ".join(map(str, known))
    return facts


def _progress_facts(view: ClusterView, job: JobView) -> dict[str, str]:
    status = job.status
    facts = {}
    if status.revision and status.revision > 1:
        facts["Revision"] = str(status.revision)
    if status.expected_start:
        facts["Should start"] = f"{_ago(status.expected_start)} ({status.expected_start})"
    if status.finished_at:
        facts["Ended"] = _ago(status.finished_at)
    elif (left := job.time_left(view.now)) is not None:
        facts["Time left"] = format_duration(round(left))
    if (status.step, status.checkpoint_step, status.memory_step) != (None, None, None):
        saved = "none" if status.checkpoint_step is None else status.checkpoint_step
        facts["Step"] = f"{'unknown' if status.step is None else status.step}; last checkpoint: {saved}"
        if status.memory_step is not None:
            facts["Step"] += f"; in memory: {status.memory_step}"
    if resumed := attempts.resumed_from(status.resume_step, status.resume_source):
        facts["Resumed from"] = f"step {resumed}"
    if status.goodput:
        facts["Goodput"] = percent(job.goodput(view.now)) or ""
    if job.spec and status.restarts:
        facts["Restarts"] = (
            f"{status.restarts}, of which {status.counted_restarts} count against "
            f"maxRestarts ({job.spec.recovery.max_restarts})"
        )
    return facts


def _queue(view: ClusterView, job: JobView) -> str:
    name = job.queue or ""
    queue = view.queues_by_name.get(name)
    if queue is None or job.shape is None or job.finished:
        return name
    family = job.shape.family
    quota = queue.spec.quota.get(family) if queue.spec else None
    limit = queue.spec.limit.get(family) if queue.spec else None
    terms = (f"quota {quota}" if quota else "no quota", "no limit" if limit is None else f"limit {limit}")
    return f"{name}, which uses {queue.status.used.get(family, 0)} {family} chips ({', '.join(terms)})"


def _print_warnings(job: JobView) -> None:
    if job.status.warnings:
        _heading("Warnings")
    for warning in job.status.warnings:
        print_wrapped(": ".join(filter(None, (warning.reason, warning.message))), f"{_INDENT}- ")


def _print_stragglers(job: JobView) -> None:
    if job.status.stragglers:
        _heading("Stragglers")
        rows = (
            (each.host, each.rank, each.ratio and f"{each.ratio:.3g}x as long as its peers'")
            for each in job.status.stragglers
        )
        print_table(("HOST", "RANK", "ITS OWN PART OF A STEP"), rows, _INDENT)


def _print_blockers(blockers: list[Json]) -> None:
    if blockers:
        _heading("In its way")
        rows = (
            [
                *(each[key] for key in ("job", "phase", "queue", "priority", "chips")),
                None if each["secondsLeft"] is None else format_duration(each["secondsLeft"]),
            ]
            for each in blockers
        )
        print_table(("JOB", "PHASE", "QUEUE", "PRIORITY", "CHIPS", "TIME LEFT"), rows, _INDENT)


def _print_slices(job: JobView, wide: bool) -> None:
    if not job.slices:
        return
    _heading("Where it runs")
    shown = job.slices if wide else job.slices[:_LISTED_SLICES]
    rows = (
        (
            each.index if each.role is Role.GANG else each.role.value,
            each.domain,
            ", ".join(each.hosts)
            if wide or len(each.hosts) < 3
            else f"{each.hosts[0]} to {each.hosts[-1]} ({len(each.hosts)})",
        )
        for each in shown
    )
    print_table(("SLICE", "DOMAIN", "HOSTS"), rows, _INDENT)
    if len(shown) < len(job.slices):
        print_out(f"{_INDENT}and {len(job.slices) - len(shown)} more; -o wide lists them")


def _print_attempts(job: JobView) -> None:
    if listed := job.status.attempts:
        _heading("Attempts" if listed[0].number == 1 else "Latest attempts")
        attempts.print_attempts(listed, _INDENT)


def _print_failures(job: JobView, wide: bool) -> None:
    first = job.status.first_failure
    last = job.status.last_failure
    if first:
        _print_failure("First failure", first, wide)
    if last and last != first:
        _print_failure("Latest failure", last, wide)


def _print_failure(title: str, failure: Failure, wide: bool) -> None:
    _heading(f"{title}, in attempt {failure.attempt}" if failure.attempt else title)
    print_wrapped(failure.message or "", _INDENT)
    for text, kept in ((failure.output, slice(-_LISTED_LINES, None)), (failure.stacks, slice(_LISTED_LINES))):
        lines = (
            (text or "").replace("\r\n", "\n").replace("\r", "\n").rstrip("\n").split("\n") if text else []
        )
        shown = lines if wide else lines[kept]
        for line in shown:
            print_out(f"{_INDENT}| {line}")
        if len(shown) < len(lines):
            print_out(f"{_INDENT}({len(lines) - len(shown)} more lines; -o wide shows them)")


def _print_remedies(steps: list[Remedy], waiting: bool) -> None:
    if steps:
        _heading("What would let it start" if waiting else "What to do")
    for step in steps:
        print_wrapped(step.text, f"{_INDENT}- ")
        if step.command:
            print_out(f"{_INDENT * 3}{step.command}")
