"""`sliceway explain`: why a job waits and what would let it start; or where it runs and what went wrong."""

import time
from dataclasses import asdict

from sliceway.api.durations import format_duration, parse_duration
from sliceway.api.errors import SlicewayError
from sliceway.api.names import parse_time
from sliceway.api.status import Failure
from sliceway.cli.commands import fleet, goodput
from sliceway.cli.commands.lookup import NO_CONTROLLER, get_job
from sliceway.cli.commands.remedies import Remedy, remedies
from sliceway.cli.commands.target import Target
from sliceway.cli.terminal import Format, percent, print_data, print_out, print_table, print_wrapped
from sliceway.kube.client import Client, Json
from sliceway.view import cluster as views
from sliceway.view.cluster import ClusterView, JobView, ResourceKind, Role

_INDENT = "  "
_LISTED_SLICES, _LISTED_LINES = 8, 15  # without -o wide


def run(target: Target, written: str, output: Format | None) -> None:
    async def fetch(client: Client, namespace: str) -> tuple[ClusterView, JobView | None, str]:
        found = await get_job(client, namespace, written)
        view = await views.read(client, found.namespace)
        return view, view.job(found.namespace, found.name), client.namespace

    view, job, own_namespace = target.run(fetch)
    if job is None:
        raise SlicewayError(view.missing.get(ResourceKind.JOBS, f"{written} has just been deleted"))
    if job.waiting:
        fleet.warn_of_missing(view, *ResourceKind)
    by_key = {each.key: each for each in view.jobs}
    blockers = [by_key[key] for key in job.status.blocked_by if key in by_key]
    steps = remedies(view, job, blockers, own_namespace)
    in_the_way = [_blocker(key, by_key.get(key), view.now) for key in job.status.blocked_by]
    slices = [
        {"index": each.index, "role": each.role.value, "domain": each.domain, "hosts": list(each.hosts)}
        for each in job.slices
    ]
    status = job.status.to_json()
    status.pop("placement", None)
    report = {"namespace": job.namespace, "name": job.name, "priority": job.priority, "status": status}
    if print_data(
        report | {"blockers": in_the_way, "slices": slices, "remedies": list(map(asdict, steps))}, output
    ):
        return

    _print_summary(view, job)
    _print_blockers(in_the_way)
    _print_slices(job, output is Format.WIDE)
    _print_attempts(job)
    _print_failures(job, output is Format.WIDE)
    if job.status.started_at and any(job.status.seconds.values()):
        _heading("Where its time went")
        goodput.print_seconds(job.status.seconds, _INDENT)
    _print_remedies(steps, job.waiting or job.status.phase == "Suspended")


def seconds_left(job: JobView, now: float) -> float | None:
    """Of its timeLimit."""
    if job.spec is None or job.spec.time_limit is None:
        return None
    memory = job.record.memory if job.record else None
    used = memory.held_seconds + (now - (memory.held_since or now)) if memory else 0
    return max(0, parse_duration(job.spec.time_limit) - used)


def _blocker(key: str, job: JobView | None, now: float) -> Json:
    """`job` is None if it is in a namespace that the user may not read."""
    left = seconds_left(job, now) if job else None
    return {
        "job": key,
        "phase": job and job.status.phase,
        "queue": job.spec.queue if job and job.spec else None,
        "priority": job and job.priority,
        "chips": job and job.chips,
        "secondsLeft": None if left is None else round(left),
    }


def _heading(title: str) -> None:
    print_out()
    print_out(f"{title}:")


def _ago(moment: str | float) -> str:
    seconds = round(time.time() - (parse_time(moment) if isinstance(moment, str) else moment))
    return f"{format_duration(seconds)} ago" if seconds >= 0 else f"in {format_duration(-seconds)}"


def _print_summary(view: ClusterView, job: JobView) -> None:
    status, spec = job.status, job.spec
    message = status.message or ""
    if status.first_failure and status.first_failure.output:  # shown below
        message = message.partition(" Last output:\n")[0]
    print_wrapped(
        f"{job.name} is {status.phase}: {message}" if status.phase else f"{job.name}: {NO_CONTROLLER}"
    )
    print_out()
    facts = {"Submitted": _ago(job.created_at)}
    if spec:
        least = f", at least {spec.min_slices}" if spec.min_slices else ""
        spares = f", and {spec.spare_slices} spare" if spec.spare_slices else ""
        facts["Asks for"] = f"{spec.slices} x {spec.accelerator}{least}{spares}"
        facts["Queue"] = _queue(view, job, spec.queue)
    if job.priority is not None or job.priority_class:
        facts["Priority"] = " ".join(
            str(each) for each in (job.priority, job.priority_class) if each is not None
        )
    if status.expected_start:
        facts["Should start"] = f"{_ago(status.expected_start)} ({status.expected_start})"
    if status.finished_at:
        facts["Ended"] = _ago(status.finished_at)
    elif (left := seconds_left(job, view.now)) is not None:
        facts["Time left"] = format_duration(round(left))
    if status.step is not None or status.checkpoint_step is not None:
        saved = "none" if status.checkpoint_step is None else status.checkpoint_step
        facts["Step"] = f"{'unknown' if status.step is None else status.step}; last checkpoint: {saved}"
    if status.goodput:
        facts["Goodput"] = percent(float(status.goodput)) or ""
    if spec and status.restarts:
        facts["Restarts"] = (
            f"{status.restarts}, of which {status.counted_restarts} count against "
            f"maxRestarts ({spec.recovery.max_restarts})"
        )
    if job.problem and job.problem not in message:
        facts["Problem"] = job.problem
    for label, text in facts.items():
        print_wrapped(text, f"{_INDENT}{label:14}")


def _queue(view: ClusterView, job: JobView, name: str) -> str:
    queue = next((each for each in fleet.queues(view) if each["name"] == name), None)
    if queue is None or job.shape is None or job.finished:
        return name
    family = job.shape.family
    quota, limit = queue["quota"].get(family), queue["limit"].get(family)
    terms = (
        f"{f'quota {quota}' if quota else 'no quota'}, {'no limit' if limit is None else f'limit {limit}'}"
    )
    return f"{name}, which uses {queue['used'].get(family, 0)} {family} chips ({terms})"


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
    attempts = job.status.attempts
    if not attempts:
        return
    _heading("Attempts" if attempts[0].number == 1 else "Latest attempts")
    rows = []
    for attempt, following in zip(attempts, [*attempts[1:], None], strict=True):
        start = parse_time(attempt.started_at) if attempt.started_at else None
        end = parse_time(attempt.ended_at) if attempt.ended_at else None
        restart = parse_time(following.started_at) if following and following.started_at else None
        words = ": ".join(each for each in (attempt.cause, attempt.message) if each)
        rows.append(
            (
                attempt.number,
                attempt.slices,
                attempt.resume_step,
                start and format_duration(max(0, round((end or time.time()) - start))),
                None if attempt.lost_seconds is None else format_duration(attempt.lost_seconds),
                format_duration(restart - end) if restart and end else None,
                words or "(running)",
            )
        )
    print_table(("#", "SLICES", "FROM STEP", "RAN", "LOST", "DOWN", "ENDED BY"), rows, _INDENT)


def _print_failures(job: JobView, wide: bool) -> None:
    first, last = job.status.first_failure, job.status.last_failure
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
