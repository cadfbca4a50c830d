"""`sliceway snapshot`: the live cluster as a scenario. What the cluster cannot tell is marked as assumed."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from sliceway.api.durations import exact_duration, format_duration, parse_duration
from sliceway.api.errors import InputError, SlicewayError
from sliceway.api.names import format_time
from sliceway.cli.commands import fleet
from sliceway.cli.commands.target import Target
from sliceway.cli.terminal import Format, print_data, print_out
from sliceway.cli.yaml_text import to_line
from sliceway.kube.client import Json
from sliceway.scheduler import Phase, Reason, job_spec
from sliceway.simulations.scenario.schema import Costs
from sliceway.topology.builtin import CPU
from sliceway.topology.catalogue import BUILTIN
from sliceway.topology.host import BLOCK
from sliceway.view import cluster as views
from sliceway.view.cluster import ClusterView, DomainView, JobView, ResourceKind

_ASSUMED_WORK = 24 * 3600
# The share of a timeLimit that is taken to be work. The rest is left for starting and saving.
_WORKING_SHARE = 0.8
# Not carried: these concern pods and programs, or a scenario has them in another form.
_NOT_MODELLED = {
    "template",
    "priority_class_name",
    "ttl_seconds_after_finished",
    "framework",
    "ray",
    "progress",
}


@dataclass(frozen=True, slots=True)
class _Section:
    key: str
    value: object
    remarks: tuple[str, ...] = ()


def run(target: Target, output: Format | None) -> None:
    view = target.run(views.read)
    if ResourceKind.NODES in view.missing:
        raise SlicewayError("a snapshot needs the fleet, and you may not list nodes")
    fleet.warn_of_missing(view, *ResourceKind)
    description = f"The cluster at {format_time(view.now)}."
    sections = list(_sections(view))
    if output is Format.JSON:
        remarks = [remark for section in sections for remark in section.remarks]
        data = {section.key: section.value for section in sections if section.value is not None}
        print_data({"description": "\n".join([description, *remarks]), **data}, output)
        return

    print_out(
        "# Run it with `sliceway simulate FILE`. Ask what if by editing it, or with --set fleet.0.count=N."
    )
    print_out(f"description: {to_line(description)}")
    for section in sections:
        print_out()
        for remark in section.remarks:
            print_out("# " + " ".join(remark.split()))
        if isinstance(section.value, list) and section.value:
            print_out("\n".join([f"{section.key}:", *(f"  - {to_line(item)}" for item in section.value)]))
        elif section.value is not None:
            print_out(f"{section.key}: {to_line(section.value)}")


def _sections(view: ClusterView) -> Iterator[_Section]:
    yield _Section("version", 1, tuple(f"incomplete: {why}" for why in view.missing.values()))
    if own := [each.to_json() for each in view.catalogue.families if each not in BUILTIN.families]:
        yield _Section("accelerators", own)
    yield _fleet(view)
    yield _queues(view)
    yield (jobs := _jobs(view))
    if view.services:
        yield _services(view)
    if not jobs.value:
        yield _Section("duration", "1d", ("assumed: with no jobs, nothing else would end the run",))
    example = "failures: {perThousandHostDays: 0.8, repair: 4h}"
    yield _Section("failures", None, (f"assumed: no host fails. Otherwise, for example: {example}",))
    costs = {key: format_duration(seconds) for key, seconds in Costs(compile="0s").to_json().items()}
    yield _Section("costs", costs, ("assumed: the default costs, but every program is compiled already",))


def _fleet(view: ClusterView) -> _Section:
    by_shape = defaultdict[str, list[DomainView]](list)
    remarks = []
    for domain in view.domains:
        if (shape := domain.shape(view.catalogue)) is None:
            remarks.append(f"left out: domain {domain.name}, whose hosts make no legal slice")
            continue
        by_shape[shape.name].append(domain)
        if shape.hosts != len(domain.hosts):
            remarks.append(f"assumed: {domain.name}, which has {len(domain.hosts)} hosts, is a {shape.name}")
    if not by_shape:
        raise SlicewayError("the cluster has no nodes that Sliceway understands; see `sliceway doctor`")

    entries: list[Json] = []
    # Ordinary nodes last, so that fleet.0 is an accelerator.
    for name, domains in sorted(by_shape.items(), key=lambda item: item[1][0].info.family == CPU):
        entry: Json = {"domain": name, "count": len(domains)}
        blocks = Counter(domain.block for domain in domains if domain.block)
        if len(blocks) > 1:
            entry["perBlock"] = max(blocks.values())
            remarks.append(
                f"assumed: {name}'s blocks hold {entry['perBlock']} domains each, as its largest does"
            )
        entries.append(entry)
    if unusable := sum(not host.usable for host in view.hosts.values()):
        remarks.append(f"assumed: every host is healthy, although the cluster has {unusable} unusable now")
    if view.not_understood:
        remarks.append(f"left out: the nodes that Sliceway does not understand ({len(view.not_understood)})")
    remarks.append("assumed: no other pods hold chips, and no taint or selector narrows a job's choice")
    return _Section("fleet", entries, tuple(remarks))


def _queues(view: ClusterView) -> _Section:
    entries = []
    remarks = []
    for queue in view.queues:
        if queue.spec is None or queue.rules is None:
            remarks.append(f"left out: queue {queue.name}: {queue.problem}")
            continue
        entry = {"name": queue.name, **queue.spec.model_dump(by_alias=True, exclude_defaults=True)}
        if queue.rules.parent and view.queues_by_name[queue.rules.parent].rules is None:
            remarks.append(
                f"assumed: queue {queue.name} has no parent, since {entry.pop('parent')} is left out"
            )
        entries.append(entry)
    return _Section("queues", entries, tuple(remarks))


def _services(view: ClusterView) -> _Section:
    entries = []
    remarks = ["assumed: each service keeps asking for the replicas that it has now, bound or waiting"]
    uses = Counter(service.name for service in view.services)
    for index, service in enumerate(view.services):
        queue = view.queues_by_name.get(service.queue)
        try:
            shape = view.catalogue.shape(service.accelerator)
            if queue is None or queue.rules is None or not queue.rules.admits(service.namespace):
                raise InputError(f"it cannot use queue {service.queue}")
        except InputError as error:
            remarks.append(f"left out: {service.key}: {error}")
            continue
        entry = {
            "name": service.name if uses[service.name] == 1 else f"{service.name}-{index}",
            "namespace": None if service.namespace == "default" else service.namespace,
            "queue": service.queue,
            "accelerator": shape.name,
            "priority": service.replicas[0].first.priority or None,
            "replicas": [{"at": "0s", "count": service.count("Ready", "Starting", "Waiting")}],
        }
        entries.append({key: value for key, value in entry.items() if value is not None})
    return _Section("services", entries, tuple(remarks))


def _jobs(view: ClusterView) -> _Section:
    entries: dict[str, Json] = {}  # by namespace/name
    remarks: list[str] = []
    live = [job for job in view.jobs if not job.finished]
    uses = Counter(job.name for job in live)
    for job in sorted(live, key=lambda job: not job.chips):
        try:
            entry = _job(view, job, remarks)
        except InputError as error:
            remarks.append(f"left out: {job.key}: {error}")
        else:
            entries[job.key] = {"name": job.name if uses[job.name] == 1 else job.key, **entry}
    for job in live:
        if job.spec and job.spec.after and job.key in entries:
            _keep_predecessors(job, entries, remarks)
    assumptions = (
        f"assumed: `work` is {_WORKING_SHARE:.0%} of the timeLimit that is left, or else "
        f"{format_duration(_ASSUMED_WORK)}. The cluster cannot know it: put in your own",
        "assumed: running jobs go on at 0s, at full size; those that wait arrive just after",
    )
    return _Section("jobs", list(entries.values()), (*(assumptions if entries else ()), *remarks))


def _keep_predecessors(job: JobView, entries: dict[str, Json], remarks: list[str]) -> None:
    """A scenario's job can come only after others of the scenario."""
    spec = entries[job.key]["spec"]
    keys = [f"{job.namespace}/{name}" for name in spec.pop("after")]
    if job.status.reason != Reason.AWAITING_JOBS:
        return
    if known := [entries[key]["name"] for key in keys if key in entries]:
        spec["after"] = known
    if len(known) < len(keys):
        remarks.append(f"assumed: the jobs that {job.key} comes after, but that are not here, have succeeded")


def _job(view: ClusterView, job: JobView, remarks: list[str]) -> Json:
    if job.spec is None or job.shape is None or job.problem:
        raise InputError(job.problem)
    if job.spec.suspend or job.spec.cancel:
        raise InputError("it is being cancelled" if job.spec.cancel else "it is suspended")
    if job.status.reason == Reason.HELD:
        raise InputError(f"it is held: {(job.status.message or '')[:1000]}")
    job_spec(job.name, job.spec, view.catalogue)

    spec = job.spec.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude=_NOT_MODELLED)
    if job.spec.compile:
        spec["compile"] = {} if job.spec.compile.has_pod else {"cacheDir": job.spec.compile.cache_dir}
    if job.queue != job.spec.queue:
        spec["queue"] = job.queue
        remarks.append(f"assumed: {job.key} stays in queue {job.queue}, which is charged for it now")
    if checkpoint := job.spec.checkpoint:
        # In a scenario, a checkpoint section with nothing but `memory` means that there is no storage.
        spec["checkpoint"] = {"interval": checkpoint.interval or "auto"} if checkpoint.dir else {}
        if checkpoint.dir and checkpoint.interval is None:
            remarks.append(f"assumed: {job.key} saves at the `auto` interval; its program really decides")
        if checkpoint.interval not in (None, "auto") and parse_duration(str(checkpoint.interval)) < 1:
            spec["checkpoint"]["interval"] = "1s"
            remarks.append(f"assumed: {job.key} saves every 1s, the shortest interval that is simulated")
        if checkpoint.memory:
            spec["checkpoint"]["memory"] = checkpoint.memory.model_dump(by_alias=True, exclude_defaults=True)
    if job.spec.within not in (None, BLOCK, "domain"):
        remarks.append(
            f"assumed: {job.key} is not held within one {spec.pop('within')}; scenarios have only blocks"
        )
    if job.priority is None and job.priority_class:
        remarks.append(f"assumed: {job.key} has priority 0; the value of {job.priority_class} is unknown")

    work: float = _ASSUMED_WORK
    if (left := job.time_left(view.now)) is not None:
        spec["timeLimit"] = exact_duration(max(1, round(left)))
        work = left * _WORKING_SHARE
    entry = {
        "namespace": None if job.namespace == "default" else job.namespace,
        "submitAt": None if job.chips else "1s",
        "running": job.status.phase == Phase.RUNNING or None,
        "work": format_duration(max(1, round(work))),
        "priority": job.priority or None,
        "spec": spec,
    }
    return {key: value for key, value in entry.items() if value is not None}
