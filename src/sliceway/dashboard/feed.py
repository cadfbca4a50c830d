"""What the page is sent: the view as named pieces of JSON, so that only those that change travel again.

The format is private to the page, which comes from the same program.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from itertools import groupby
from typing import TypeVar

import msgspec

from sliceway.kube.client import Json
from sliceway.view.cluster import ClusterView, DomainView, HostView, JobView, LiveView, ResourceKind, Role

T = TypeVar("T")
Sections = Mapping[str, bytes]

# A quarantine ends with no change to any object.
_LONGEST_REUSE_SECONDS = 10


class Feed:
    """Does its work only when asked, and once for all open pages."""

    def __init__(self, live: LiveView, server: str) -> None:
        self._live, self._server = live, server
        self._version, self._made_at = -1, 0.0
        self._sections: Sections = {}
        self._sources: dict[str, object] = {}

    def update(self, sent: Sections) -> tuple[bytes, Sections]:
        """One line that brings a page that has `sent` up to date, and what it then has."""
        if self._version != self._live.version or time.monotonic() - self._made_at > _LONGEST_REUSE_SECONDS:
            self._version, self._made_at = self._live.version, time.monotonic()
            self._encode(self._live.view())
        message = {
            "now": time.time(),
            "behind": self._live.error,
            "set": {key: msgspec.Raw(data) for key, data in self._sections.items() if sent.get(key) != data},
            "drop": [key for key in sent if key not in self._sections],
        }
        return msgspec.json.encode(message) + b"\n", self._sections

    def _encode(self, view: ClusterView) -> None:
        sections = {
            "cluster": msgspec.json.encode(_cluster(view, self._server)),
            "layout": msgspec.json.encode(_layout(view)),
            "queues": msgspec.json.encode(_queues(view)),
        }
        sources: dict[str, object] = {}

        def add(key: str, source: T, describe: Callable[[T], Json]) -> None:
            unchanged = self._sources.get(key) == source
            sections[key] = self._sections[key] if unchanged else msgspec.json.encode(describe(source))
            sources[key] = source

        for domain in view.domains:
            add(f"domain:{domain.name}", domain, _domain)
        for job in view.jobs:
            add(f"job:{job.key}", job, _job)
        self._sections, self._sources = sections, sources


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
        "chips": job.chips,
        "spares": sum(slice_.role is Role.SPARE for slice_ in job.slices),
        "waiting": job.waiting,
        "finished": job.finished,
        "problem": job.problem,
        "status": job.status.model_dump(
            by_alias=True, exclude_none=True, exclude={"placement", "conditions"}
        ),
    }
    if job.spec:
        # Never the template, whose variables may hold secrets.
        shown = {"accelerator", "slices", "spare_slices", "queue", "time_limit"}
        described["spec"] = job.spec.model_dump(by_alias=True, include=shown)
    if job.record:
        # status.seconds stands still between writes; from the ledger, the page can count on.
        memory = job.record.memory
        ledger = memory.ledger
        described["ledger"] = {"seconds": ledger.seconds, "activity": ledger.activity, "since": ledger.since}
        described |= {"createdAt": memory.submitted_at, "firstInLine": memory.first_in_line}
    return described


def _queues(view: ClusterView) -> list[Json]:
    """The defined queues, and those that jobs merely name, such as `default`."""
    used: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for job in view.jobs:
        if job.spec and job.shape and job.chips:
            used[job.spec.queue][job.shape.family] += job.chips

    queues = {name: _queue(name, chips, {}, {}) for name, chips in used.items()}
    for queue in view.queues:
        quota, limit = (queue.spec.quota, queue.spec.limit) if queue.spec else ({}, {})
        # A queue's own status also counts the jobs that this user may not see.
        chips = queue.status.used if ResourceKind.JOBS in view.missing else used[queue.name]
        queues[queue.name] = _queue(queue.name, chips, quota, limit)
        queues[queue.name]["problem"] = queue.problem
    return [queue for _, queue in sorted(queues.items())]


def _queue(name: str, used: Mapping[str, int], quota: Mapping[str, int], limit: Mapping[str, int]) -> Json:
    families = [
        {"name": family, "used": used.get(family, 0), "quota": quota.get(family), "limit": limit.get(family)}
        for family in sorted({*used, *quota, *limit})
    ]
    return {"name": name, "families": families}
