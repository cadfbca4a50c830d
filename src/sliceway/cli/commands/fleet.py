"""`sliceway fleet`: the chips, who holds them, and what is wrong with any."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict

from sliceway.api.names import DEFAULT_QUEUE
from sliceway.cli.commands.target import Target
from sliceway.cli.terminal import Format, print_data, print_err, print_out, print_table
from sliceway.kube.client import Json
from sliceway.topology.builtin import CPU
from sliceway.topology.catalogue import Catalogue
from sliceway.topology.shape import Carve, Shape
from sliceway.view import cluster as views
from sliceway.view.cluster import ClusterView, DomainView, ResourceKind

_LISTED = 20  # rows of domains or hosts, without -o wide


def run(target: Target, output: Format | None) -> None:
    view = target.run(views.read)
    warn_of_missing(view, ResourceKind.NODES, ResourceKind.JOBS, ResourceKind.QUEUES, ResourceKind.CATALOGUE)
    report = describe(view)
    if not print_data(report, output):
        _print(report, output is Format.WIDE)


def warn_of_missing(view: ClusterView, *parts: ResourceKind) -> None:
    for part in parts:
        if part in view.missing:
            print_err(f"warning: {view.missing[part]}")


def shape_of(domain: DomainView, catalogue: Catalogue) -> Shape | None:
    """The domain as one slice: the shape that it was built with, or else the largest that its hosts give."""
    info = domain.info
    shapes = [
        each
        for each in catalogue.family(info.family).shapes
        if each.chips_per_host == info.chips_per_host
        and (each.topology == info.topology if info.topology else each.hosts <= len(domain.hosts))
    ]
    return shapes[-1] if shapes else None


def describe(view: ClusterView) -> Json:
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
            {"name": each.host.name, "domain": domain.name, **asdict(each.unavailability)}
            for domain in view.domains
            for each in domain.hosts
            if each.unavailability
        ],
        "unknownNodes": [{"name": name, "reason": why} for name, why in view.not_understood.items()],
        "queues": queues(view),
        "warnings": list(view.missing.values()),
    }


def queues(view: ClusterView) -> list[Json]:
    """With `default`, which has no status until somebody defines it."""
    found = [
        {"name": queue.name, "quota": {}, "limit": {}}
        | (queue.spec.to_json() if queue.spec else {})
        | queue.status.to_json()
        for queue in view.queues
    ]
    jobs = [job for job in view.jobs if job.spec and job.spec.queue == DEFAULT_QUEUE]
    if ResourceKind.QUEUES not in view.missing and all(queue.name != DEFAULT_QUEUE for queue in view.queues):
        used = defaultdict[str, int](int)
        for job in jobs:
            if job.shape and job.chips:
                used[job.shape.family] += job.chips
        terms = {"name": DEFAULT_QUEUE, "quota": {}, "limit": {}, "weight": 1.0}
        counts = {
            "running": sum(bool(job.chips) for job in jobs),
            "waiting": sum(job.waiting for job in jobs),
        }
        found.append(terms | {"used": dict(used), "borrowed": dict(used)} | counts)
    return found


def _domain(domain: DomainView, catalogue: Catalogue) -> Json:
    shape, per_host = shape_of(domain, catalogue), domain.info.chips_per_host
    usable = [host for host in domain.hosts if host.usable]
    if domain.info.carve is Carve.WHOLE and len(usable) < (shape.hosts if shape else len(domain.hosts)):
        usable = []  # one bad or missing host spoils it
    free = sum(per_host - host.held_chips for host in usable)
    return {
        "name": domain.name,
        "accelerator": shape.name if shape and shape.family != CPU else domain.info.family,
        "block": domain.block,
        "hosts": len(domain.hosts),
        "chips": domain.chips,
        "held": domain.held_chips,
        "free": free,
        "unavailable": domain.chips - domain.held_chips - free,
        "jobs": list(domain.jobs),
    }


def _print(report: Json, wide: bool) -> None:
    tables = [
        _table(report["accelerators"], "ACCELERATOR", "domains hosts chips held free unavailable", None),
        _table(report["unusableHosts"], "UNUSABLE HOST", "domain health reason", None if wide else _LISTED),
        _table(report["unknownNodes"], "UNKNOWN NODE", "reason", None if wide else _LISTED),
        _table(report["queues"], "QUEUE", "running waiting used quota limit", None),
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
    return some(value) if isinstance(value, list) else value


def some(words: Iterable[str], most: int = 4) -> str:
    listed = list(words)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")
