"""`sliceway fleet`: the chips, who holds them, and what is wrong with any."""

from collections import defaultdict
from dataclasses import asdict

from sliceway.cli.commands.lookup import warn_of_invalid
from sliceway.cli.commands.target import Target
from sliceway.cli.terminal import Format, print_data, print_err, print_out, print_table
from sliceway.kube.client import Json
from sliceway.topology.catalogue import Catalogue
from sliceway.view import cluster as views
from sliceway.view.cluster import ClusterView, DomainView, QueueView, ResourceKind
from sliceway.view.hosts import STRANDED
from sliceway.words import abridged, as_line

_LISTED = 20  # rows of domains or hosts, without -o wide
_SERVICE_COLUMNS = "queue accelerator ready starting waiting chips"
_NEEDED = (
    ResourceKind.NODES,
    ResourceKind.JOBS,
    ResourceKind.SERVING,
    ResourceKind.QUEUES,
    ResourceKind.CATALOGUE,
)


def run(target: Target, output: Format | None) -> None:
    view = target.run(views.read)
    warn_of_missing(view, *_NEEDED)
    warn_of_invalid(job for job in view.jobs if not job.finished)
    for queue in view.queues:
        if queue.problem:
            print_err(f"warning: queue {queue.name} is invalid: {as_line(queue.problem)}")
    report = describe(view)
    if not print_data(report, output):
        print_tables(report, output is Format.WIDE)


def warn_of_missing(view: ClusterView, *kinds: ResourceKind) -> None:
    """Says which of these kinds the user could not read."""
    for kind in kinds:
        if kind in view.missing:
            print_err(f"warning: {view.missing[kind]}")


def describe(view: ClusterView) -> Json:
    """Returns what `-o json` prints."""
    domains = [_domain(domain, view.catalogue) for domain in view.domains]
    by_shape = defaultdict[str, list[Json]](list)
    for domain in domains:
        by_shape[domain["accelerator"]].append(domain)
    counts = ("hosts", "chips", "held", "free", "unavailable")
    return {
        "accelerators": [
            {"name": name, "domains": len(each), **{key: sum(d[key] for d in each) for key in counts}}
            for name, each in by_shape.items()
        ],
        "domains": domains,
        "unusableHosts": [
            {"name": each.host.name, "domain": domain.name, **asdict(cause)}
            for domain in view.domains
            for each in domain.hosts
            if (cause := each.unavailability or each.obstacle) and cause.health != STRANDED
        ],
        "strandedDomains": [
            {"name": each.name, "reason": why} for each in view.domains if (why := each.stranded)
        ],
        "unknownNodes": [{"name": name, "reason": why} for name, why in view.not_understood.items()],
        "queues": [_queue(each) for each in view.queues_by_name.values()],
        "services": [each.summary() for each in view.services],
        "warnings": list(view.missing.values()),
    }


def _queue(queue: QueueView) -> Json:
    spec = queue.spec.to_json() if queue.spec else {}
    problem = {"problem": queue.problem} if queue.problem else {}
    return {"name": queue.name, "quota": {}, "limit": {}} | spec | queue.status.to_json() | problem


def _domain(domain: DomainView, catalogue: Catalogue) -> Json:
    chips = domain.chips
    held = domain.held_chips
    free = domain.free_chips
    return {
        "name": domain.name,
        "accelerator": domain.accelerator(catalogue),
        "block": domain.block,
        "hosts": len(domain.hosts),
        "chips": chips,
        "held": held,
        "free": free,
        "unavailable": chips - held - free,
        "jobs": list(domain.jobs),
    }


def print_tables(report: Json, wide: bool) -> None:
    tables = [
        _table(report["accelerators"], "ACCELERATOR", "domains hosts chips held free unavailable", None),
        _table(report["unusableHosts"], "UNUSABLE HOST", "domain health reason", None if wide else _LISTED),
        _table(report["strandedDomains"], "STRANDED DOMAIN", "reason", None if wide else _LISTED),
        _table(report["unknownNodes"], "UNKNOWN NODE", "reason", None if wide else _LISTED),
        _table(report["queues"], "QUEUE", "running waiting used quota limit", None),
        _table(report["services"], "SERVICE", _SERVICE_COLUMNS, None if wide else _LISTED),
    ]
    if wide or len(report["domains"]) <= _LISTED:
        columns = "accelerator block hosts held free jobs" if wide else "accelerator held free jobs"
        tables.insert(1, _table(report["domains"], "DOMAIN", columns, None))
    for index, (header, rows, more) in enumerate(each for each in tables if each[1]):
        if index:
            print_out()
        print_table(header, rows)
        if more:
            print_out(f"and {more} more; -o wide lists them")


def _table(
    items: list[Json], title: str, columns: str, most: int | None
) -> tuple[list[str], list[list[object]], int]:
    keys = columns.split()
    rows = [[item["name"], *(_cell(item[key]) for key in keys)] for item in items[:most]]
    return [title, *(key.upper() for key in keys)], rows, len(items) - len(rows)


def _cell(value: object) -> object:
    if isinstance(value, dict):
        return ",".join(f"{family}={count}" for family, count in value.items())
    return abridged(value) if isinstance(value, list) else value
