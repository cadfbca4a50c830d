"""Queues as the commands and the dashboard see them. Reading one never fails."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from sliceway import scheduler
from sliceway.api.errors import InputError
from sliceway.api.queue import QueueSpec, QueueStatus
from sliceway.api.validation import validate
from sliceway.kube.client import Json
from sliceway.topology.catalogue import Catalogue
from sliceway.view.jobs import JobView
from sliceway.view.serving import ServiceView
from sliceway.view.status import read_queue_status


@dataclass(frozen=True, slots=True)
class QueueView:
    """A queue's spec and status, as far as they are valid."""

    name: str
    spec: QueueSpec | None  # None if it fails validation
    rules: scheduler.QueueSpec | None  # the core's form of the spec; None if it admits no jobs
    status: QueueStatus
    problem: str = ""


def read_queue(queue: Json, catalogue: Catalogue) -> QueueView:
    """Interprets a Queue from the API server."""
    name = queue["metadata"]["name"]
    status, problems = read_queue_status(queue.get("status") or {})
    spec = rules = None
    try:
        spec = validate(QueueSpec, queue.get("spec") or {}, "spec")
        rules = scheduler.queue_spec(name, spec, catalogue)
        # The core uses each family's own name, as the status does, however the queue spells it.
        spec = spec.model_copy(update={"quota": dict(rules.quota), "limit": dict(rules.limit)})
    except InputError as error:
        problems.insert(0, str(error))
    return QueueView(name, spec, rules, status, "; ".join(problems))


def with_tree_problems(queues: Sequence[QueueView]) -> tuple[QueueView, ...]:
    """Marks those with a missing parent or a cycle, in them or above them."""
    terms = {queue.name: queue.rules or scheduler.QueueSpec(queue.name) for queue in queues}
    problems = dict(scheduler.queue_problems(terms))
    return tuple(
        replace(queue, rules=None, problem=problems[queue.name]) if queue.name in problems else queue
        for queue in queues
    )


def implicit_queues(
    names: Iterable[str], jobs: Iterable[JobView], services: Sequence[ServiceView] = ()
) -> list[QueueView]:
    """Describes queues that have no Queue object, such as `default`, from the jobs in them.

    The controller reports what a queue uses in its status, and these have none.
    """
    members = defaultdict[str | None, list[JobView]](list)
    for job in jobs:
        members[job.queue].append(job)
    return [_implicit_queue(name, members[name], services) for name in names]


def _implicit_queue(name: str, jobs: list[JobView], services: Sequence[ServiceView]) -> QueueView:
    used = Counter[str]()
    for service in services:
        if service.queue == name and service.chips:  # a bound replica has its shape's own name
            used[service.accelerator.partition("-")[0]] += service.chips
    for job in jobs:
        if job.shape and job.charged_chips:
            used[job.shape.family] += job.charged_chips
    status = QueueStatus(
        used=used,
        borrowed={family: scheduler.borrowed_chips(chips, quota=0) for family, chips in used.items()},
        running=sum(bool(job.chips) for job in jobs),
        waiting=sum(job.waiting for job in jobs),
    )
    return QueueView(name, QueueSpec(weight=1.0), scheduler.QueueSpec(name), status)
