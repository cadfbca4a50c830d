"""`sliceway logs`, and the following that `submit --follow` shares."""

import asyncio
import json
import re
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from datetime import UTC, datetime

from sliceway.api.errors import InputError, quoted
from sliceway.api.status import FINAL_PHASES
from sliceway.cli.commands import log_folder
from sliceway.cli.commands.lookup import Job, NoSuchJob, get_job, reference, status_line
from sliceway.cli.commands.target import Target
from sliceway.cli.terminal import print_err, print_out
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client, Json
from sliceway.kube.watch import Watch
from sliceway.scheduler import Phase
from sliceway.view.logs.follow import MAX_RANKS, Kind, Line, job_output
from sliceway.words import counted

_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_CONTROLLER_PATIENCE_SECONDS = 10


@dataclass(frozen=True, slots=True)
class LogOptions:
    """Which output to print, and how."""

    ranks: tuple[int, ...] | None = (0,)  # None for all
    compile_pods: bool = True
    attempt: int | None = None
    follow: bool = False
    tail: int | None = None
    timestamps: bool = False
    as_json: bool = False
    folder: str | None = None  # where `logs.dir` is on this machine

    @property
    def source_tail(self) -> int | None:
        """The server cannot count one attempt's lines, and its tail would cut off their marker."""
        return self.tail if self.attempt is None else None


def parse_ranks(written: list[str]) -> tuple[int, ...] | None:
    """Parses values such as `3` and `0-7,12`. Returns None for `all`."""
    ranks: set[int] = set()
    for part in (part.strip() for each in written for part in each.split(",")):
        if part.lower() == "all":
            return None
        found = _RANGE.fullmatch(part)
        if found is None or int(found[1]) > int(found[2] or found[1]):
            raise InputError(f"--rank: {quoted(part)} is not a rank; write it as in 3, 0-7,12 or all")
        ranks.update(range(int(found[1]), int(found[2] or found[1]) + 1)[: MAX_RANKS + 1])
        if len(ranks) > MAX_RANKS:
            raise InputError(f"--rank: at most {MAX_RANKS} ranks can be read at once")
    return tuple(sorted(ranks))


def run(target: Target, written: str, options: LogOptions) -> None:
    async def work(client: Client, namespace: str) -> None:
        try:
            job = await get_job(client, namespace, written)
        except NoSuchJob as missing:
            if not options.folder:
                raise
            await _show_deleted(missing, options.folder, options)
            return
        latest = job.status.attempt
        if options.attempt and options.attempt > latest and not options.follow:
            raise InputError(f"--attempt: {job.name} has had {counted(latest, 'attempt')}")
        await show(client, job, options)

    target.run(work)


async def _show_deleted(job: NoSuchJob, root: str, options: LogOptions) -> None:
    stored, earlier = await log_folder.of_deleted_job(root, job.namespace, job.name, options.attempt)
    if earlier:
        print_err(f"sliceway: the logs of earlier jobs of this name are in {', '.join(earlier)}")
    lines = log_folder.stored_output(stored, options.ranks, options.source_tail)
    if not await _print_lines(lines, options) and options.tail != 0:
        print_err(f"No such output in {stored.folder}")


async def show(client: Client, job: Job, options: LogOptions) -> Job | None:
    """Prints a job's output. Returns the job as it is afterwards, or None if it has been deleted."""
    reporting = asyncio.create_task(_report_phase_changes(client, job)) if options.follow else None
    try:
        count = await _print_output(client, job, options)
    finally:
        if reporting:
            reporting.cancel()
    latest = await _reread(client, job) if options.follow else job
    if latest is None:
        print_err(f"{job.name} was deleted")
        return None

    status = latest.status
    name = reference(job.namespace, job.name, client.namespace)
    if options.follow:
        print_err(status_line(latest.view))
    elif not count and options.tail != 0:
        gone = "; its pods have gone" if status.attempt and not status.slices else ""
        print_err(f"No output{gone}. {status_line(latest.view)}")
        if gone and "logs" not in job.spec:
            print_err("A job with spec.logs.dir keeps its output after its pods have gone.")
    failure = status.first_failure
    if failure and failure.rank is not None and options.ranks and failure.rank not in options.ranks:
        print_err(f"The first failure was on rank {failure.rank}: sliceway logs {name} --rank {failure.rank}")
    return latest


async def _print_output(client: Client, job: Job, options: LogOptions) -> int:
    stored, elsewhere = await log_folder.find(job, options.folder, options.attempt)
    lines = job_output(
        client,
        job.namespace,
        job.name,
        ranks=options.ranks,
        compile_pods=options.compile_pods,
        follow=options.follow,
        tail=options.source_tail,
        stored=stored,
    )
    count = await _print_lines(lines, options)
    may_be_missing = options.folder or job.status.attempt > 1 or not count
    if elsewhere and options.ranks != () and may_be_missing:
        print_err(f"sliceway: {elsewhere}")
    return count


async def _print_lines(lines: AsyncGenerator[Line, None], options: LogOptions) -> int:
    held: dict[int | None, deque[Line]] = {}
    count = 0
    async with aclosing(lines):
        async for line in lines:
            if options.attempt is not None and line.attempt not in (options.attempt, None):
                continue
            if line.kind is Kind.NOTE:
                print_err(f"sliceway: {line.text}")
            elif options.attempt is not None and options.tail is not None:
                held.setdefault(line.rank, deque(maxlen=options.tail)).append(line)
            else:
                _print(line, options)
            count += line.kind is not Kind.NOTE
    for line in sorted((line for each in held.values() for line in each), key=lambda line: line.time or 0):
        _print(line, options)
    return count


def _print(line: Line, options: LogOptions) -> None:
    time = None
    if line.time is not None and (options.as_json or options.timestamps):
        time = (
            datetime.fromtimestamp(line.time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        )
    if options.as_json:
        print_out(
            json.dumps(
                {"rank": line.rank, "attempt": line.attempt, "pod": line.pod, "time": time, "text": line.text}
            )
        )
        return
    prefix = f"{time} " if time else ""
    if line.rank is None:
        prefix += "[compile] "
    elif options.ranks is None or len(options.ranks) > 1:
        prefix += f"[{line.rank}] "
    # A progress bar redraws itself after a carriage return; here each drawing gets a line.
    for drawing in line.text.strip("\r").split("\r"):
        print_out(prefix + drawing)


async def _report_phase_changes(client: Client, job: Job) -> None:
    """Prints the job's phase and message whenever they change, which explains any silence."""
    reported: object = (job.status.phase, job.status.reason) if job.status.phase == Phase.RUNNING else None

    def changed(data: Json) -> None:
        nonlocal reported
        latest = Job(data).view
        status = latest.status
        if status.phase and status.phase not in FINAL_PHASES and (status.phase, status.reason) != reported:
            reported = (status.phase, status.reason)
            print_err(status_line(latest))

    async def warn_if_unseen() -> None:
        await asyncio.sleep(_CONTROLLER_PATIENCE_SECONDS)
        if reported is None:
            print_err(status_line(job.view))

    path = paths.jobs(job.namespace)
    selector = f"metadata.name={job.name}"
    watch = Watch(client, path, dict, changed, lambda _: None, fieldSelector=selector)
    await asyncio.gather(watch.run(), *([] if job.status.phase else [warn_if_unseen()]))


async def _reread(client: Client, job: Job) -> Job | None:
    try:
        latest = Job(await client.get(paths.jobs(job.namespace, job.name)))
    except ApiError as error:
        if error.status == 404:
            return None
        raise
    return latest if latest.data["metadata"]["uid"] == job.data["metadata"]["uid"] else None
