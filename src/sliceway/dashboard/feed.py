"""What the page is sent: the view as named sections of JSON, so that only those that change travel again.

The format is private to the page, which comes from the same program.
"""

import time
from collections.abc import Callable, Mapping
from itertools import groupby
from typing import TypeVar

import msgspec

from sliceway.kube.client import Json
from sliceway.view.cluster import ClusterView, DomainView, HostView, JobView, LiveView, QueueView, Role
from sliceway.view.queues import implicit_queues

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
        self._version = -1
        self._made_at = 0.0
        self._sections: Sections = {}
        self._sources: dict[str, object] = {}
        self._with_goodput: list[JobView] = []

    def update(self, sent: Sections) -> tuple[bytes, Sections]:
        """Returns the line that updates a page which already has `sent`, and the sections it then has."""
        if self._version != self._live.version or time.monotonic() - self._made_at > _LONGEST_REUSE_SECONDS:
            self._version = self._live.version
            self._made_at = time.monotonic()
            self._encode(self._live.view())
        now = time.time()
        # Goodput moves with time, whether or not the job's status is written.
        goodputs = {job.key: job.goodput(now) for job in self._with_goodput}
        self._sections = {**self._sections, "goodputs": msgspec.json.encode(goodputs)}
        message = {
            "now": now,
            "behind": self._live.error,
            "set": {key: msgspec.Raw(data) for key, data in self._sections.items() if sent.get(key) != data},
            "drop": [key for key in sent if key not in self._sections],
        }
        return msgspec.json.encode(message) + b"\n", self._sections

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
        self._with_goodput = [job for job in view.jobs if job.status.goodput and not job.finished]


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
            (slice_.job, slice_.role, slice_.index, slice_.chips_per_host, slice_.has_pods)
            for slice_ in each.slices
        ]
    if each.unavailability:
        described |= {"trouble": each.unavailability.health, "reason": each.unavailability.reason}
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
        # status.seconds changes only when it is written. With the ledger, the page can keep counting.
        seconds = dict(record.seconds)
        described["ledger"] = {"seconds": seconds, "activity": record.activity, "since": record.since}
        described |= {"createdAt": record.submitted_at, "firstInLine": record.first_in_line}
    return described


def _queues(view: ClusterView) -> list[Json]:
    """The defined queues, and those without an object whose jobs hold chips, such as `default`."""
    charged = {job.queue for job in view.jobs if job.queue and job.chips}
    charged |= {each.queue for each in view.services if each.chips}
    undefined = charged - {queue.name for queue in view.queues}
    queues = [*view.queues, *implicit_queues(undefined, view.jobs, view.services)]
    return [_queue(queue) for queue in sorted(queues, key=lambda queue: queue.name)]


def _queue(queue: QueueView) -> Json:
    used = queue.status.used
    quota = queue.rules.quota if queue.rules else {}
    limit = queue.rules.limit if queue.rules else {}
    families = [
        {
            "name": family,
            "used": used.get(family, 0),
            "borrowed": queue.status.borrowed.get(family, 0),
            "quota": quota.get(family),
            "limit": limit.get(family),
        }
        for family in sorted({*used, *quota, *limit})
    ]
    return {"name": queue.name, "families": families, "problem": queue.problem}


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
