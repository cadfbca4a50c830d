"""What the page is sent: the view as named sections of JSON, so that only those that change travel again.

The format is private to the page, which comes from the same program.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import asdict
from itertools import groupby
from typing import TypeVar

import msgspec

from sliceway.kube.client import Json
from sliceway.view.cluster import ClusterView, DomainView, HostView, JobView, LiveView, QueueView, Role
from sliceway.view.queues import implicit_queues
from sliceway.view.remedies import remedies

T = TypeVar("T")
Sections = Mapping[str, bytes]

# A quarantine ends with no change to any object.
_LONGEST_REUSE_SECONDS = 10
# In characters. The controller writes less.
_LONGEST_TEXT = 4_000
_LONGEST_OUTPUT = 100_000


class Feed:
    """Encodes the view when a page asks for an update, and shares the result among all open pages."""

    def __init__(self, live: LiveView, server: str) -> None:
        self._live = live
        self._server = server
        self._view = live.view()
        self._version = -1
        self._made_at = 0.0
        self._sections: Sections = {}
        self._sources: dict[str, object] = {}

    def update(self, sent: Sections) -> tuple[bytes, Sections]:
        """Returns the line that updates a page which already has `sent`, and the sections it then has."""
        if self._version != self._live.version or time.monotonic() - self._made_at > _LONGEST_REUSE_SECONDS:
            self._version = self._live.version
            self._made_at = time.monotonic()
            self._view = self._live.view()
            self._encode(self._view)
        # While the cluster is out of sight, no clock may count on as if all were well.
        now = self._live.as_of if self._live.error else time.time()
        self._sections = {**self._sections, "times": msgspec.json.encode(_times(self._view, now))}
        message = {
            "now": now,
            "asOf": self._live.as_of,
            "behind": self._live.error,
            "controller": self._live.controller.state,
            "set": {key: msgspec.Raw(data) for key, data in self._sections.items() if sent.get(key) != data},
            "drop": [key for key in sent if key not in self._sections],
        }
        return msgspec.json.encode(message) + b"\n", self._sections

    def remedies(self, key: str) -> bytes:
        """What `explain` advises for a job, with commands that work from any namespace."""
        jobs = {job.key: job for job in self._view.jobs}
        if key not in jobs:
            return b"[]"
        blockers = [jobs[other] for other in jobs[key].status.blocked_by if other in jobs]
        return _to_json(
            [asdict(each) for each in remedies(self._view, jobs[key], blockers, own_namespace="")]
        )

    def _encode(self, view: ClusterView) -> None:
        sections = {
            "cluster": msgspec.json.encode(_cluster(view, self._server)),
            "layout": msgspec.json.encode(_layout(view)),
            "queues": _to_json(_queues(view)),
            "services": _to_json([each.summary() | {"why": each.why_waiting} for each in view.services]),
        }
        sources: dict[str, object] = {}

        def add(key: str, source: T, describe: Callable[[T], Json]) -> None:
            unchanged = self._sources.get(key) == source
            sections[key] = self._sections[key] if unchanged else _to_json(describe(source))
            sources[key] = source

        for domain in view.domains:
            add(f"domain:{domain.name}", domain, _domain)
        for job in view.jobs:
            add(f"job:{job.key}", job, _job)
        self._sections = sections
        self._sources = sources


def _cluster(view: ClusterView, server: str) -> Json:
    return {"server": server, "missing": view.missing, "notUnderstood": list(view.not_understood.items())}


def _layout(view: ClusterView) -> list[Json]:
    families = [
        {
            "name": family,
            "blocks": [
                {"name": block, "domains": [domain.name for domain in members]}
                for block, members in groupby(domains, lambda domain: domain.block)
            ],
        }
        for family, domains in groupby(view.domains, lambda domain: domain.info.family)
    ]
    return sorted(families, key=lambda family: family["name"] == "cpu")


def _domain(domain: DomainView) -> Json:
    return {
        "name": domain.name,
        "family": domain.info.family,
        "block": domain.block,
        "topology": domain.info.topology,
        "hosts": [_host(each) for each in domain.hosts],
    }


def _host(each: HostView) -> Json:
    host = each.host
    described: Json = {"name": host.name, "chips": host.domain.chips_per_host}
    if each.slices:
        described["held"] = [
            (
                held.job,
                Role.LEAVING if held.given_up else held.role,
                held.index,
                held.chips_per_host,
                held.has_pods,
            )
            for held in each.slices
        ]
    if each.unavailability:
        described |= {"trouble": each.unavailability.health, "reason": each.unavailability.reason}
    elif each.obstacle:
        described |= {"obstacle": each.obstacle.health, "reason": each.obstacle.reason}
    if unusable := host.domain.chips_per_host - each.held_chips - each.free_chips:
        described["unusable"] = unusable
    return described


def _job(job: JobView) -> Json:
    described: Json = {
        "key": job.key,
        "namespace": job.namespace,
        "name": job.name,
        "createdAt": job.created_at,
        "priority": job.priority,
        "priorityClass": job.priority_class,
        "queue": job.queue,
        "chips": job.chips,
        "spares": sum(slice_.role is Role.SPARE for slice_ in job.slices),
        "waiting": job.waiting,
        "waitingSince": job.waiting_since,
        "finished": job.finished,
        "problem": job.problem,
        "status": job.status.model_dump(
            by_alias=True, exclude_none=True, exclude={"placement", "revision_template", "conditions"}
        ),
    }
    if job.spec:
        # Never the template, whose variables may hold secrets.
        shown = {"accelerator", "slices", "spare_slices", "queue", "time_limit"}
        described["spec"] = job.spec.model_dump(by_alias=True, include=shown)
    if record := job.record:
        described |= {"createdAt": record.submitted_at, "firstInLine": record.first_in_line}
    return described


def _times(view: ClusterView, now: float) -> Json:
    """Goodput and seconds of the jobs that have started and not ended. Both are of one moment."""
    return {
        job.key: {
            "goodput": job.goodput(now),
            "seconds": {name: n for name, n in job.seconds(now).items() if n},
        }
        for job in view.jobs
        if job.status.started_at and not job.finished
    }


def _queues(view: ClusterView) -> list[Json]:
    """The defined queues, and those without an object whose jobs hold chips, such as `default`.

    Each comes after its parent.
    """
    charged = {job.queue for job in view.jobs if job.queue and job.chips}
    charged |= {each.queue for each in view.services if each.chips}
    undefined = charged - {queue.name for queue in view.queues}
    queues = [*view.queues, *implicit_queues(undefined, view.jobs, view.services)]
    parents = {queue.name: queue.rules.parent for queue in queues if queue.rules}  # a cycle's have no rules

    def path(name: str) -> list[str]:
        names = [name]
        while parent := parents.get(names[0]):
            names.insert(0, parent)
        return names

    return [
        _queue(queue) | {"depth": len(path(queue.name)) - 1}
        for queue in sorted(queues, key=lambda queue: path(queue.name))
    ]


def _queue(queue: QueueView) -> Json:
    used = queue.status.used
    quota = queue.rules.quota if queue.rules else {}
    limit = queue.rules.limit if queue.rules else {}
    lending_limit = queue.rules.lending_limit if queue.rules else {}
    families = [
        {
            "name": family,
            "used": used.get(family, 0),
            "borrowed": queue.status.borrowed.get(family, 0),
            "quota": quota.get(family),
            "limit": limit.get(family),
            "lendingLimit": lending_limit.get(family),
        }
        for family in sorted({*used, *quota, *limit})
    ]
    # The controller also knows of problems that no one queue's spec shows.
    problem = queue.problem or queue.status.message or ""
    admits = queue.rules is not None and not queue.status.message
    parent = queue.spec.parent if queue.spec else None
    return {"name": queue.name, "parent": parent, "families": families, "problem": problem, "admits": admits}


def _to_json(value: object) -> bytes:
    return msgspec.json.encode(_clipped(value))


def _clipped(value: object, longest: int = _LONGEST_TEXT) -> object:
    """Cuts long strings short, so that one object cannot bury the others on the page."""
    match value:
        case str() if len(value) > longest:
            return f"{value[:longest]}…"
        case dict():
            return {
                key: _clipped(inner, _LONGEST_OUTPUT if key in ("output", "stacks") else longest)
                for key, inner in value.items()
            }
        case list():
            return [_clipped(inner, longest) for inner in value]
    return value
