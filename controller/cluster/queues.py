"""Queue resources: their specs go to the core, and their use comes back as status."""

import asyncio
from contextlib import suppress
from dataclasses import replace

import msgspec

from sliceway import scheduler
from sliceway.api import names
from sliceway.api.errors import InputError
from sliceway.api.queue import PastUse, QueueSpec, QueueStatus
from sliceway.api.validation import validate
from sliceway.controller.context import Context
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Json
from sliceway.kube.objects import Metadata, PartialObject
from sliceway.scheduler import events

STATUS_SECONDS = 1
REFUSED_RETRY_SECONDS = 30
CONCURRENT_WRITES = 4
MOST_CHIPS = 10**9  # a larger figure in a status is forged
MOST_CHIP_SECONDS = 2**63 - 1


class QueueObject(PartialObject, frozen=True):
    """A Queue as the API server has it, not yet validated."""

    metadata: Metadata
    spec: Json = msgspec.field(default_factory=dict)
    status: Json | None = None


def terms_from_status(queue: QueueObject) -> scheduler.QueueSpec:
    """For a new leader, which never saw an invalid queue's last valid terms.

    The queue keeps the chips that its status shows to be within quota, and may not grow.
    """
    name = queue.metadata.name
    status = _stored_status(queue)
    used = {family: chips for family, chips in status.used.items() if 0 < chips <= MOST_CHIPS}
    quota = {family: max(0, chips - max(0, status.borrowed.get(family, 0))) for family, chips in used.items()}
    parent = queue.spec.get("parent")
    return scheduler.QueueSpec(name, quota, limit=used, parent=parent if isinstance(parent, str) else None)


def past_use_from_status(queue: QueueObject) -> dict[scheduler.Borrower, scheduler.Borrowing]:
    """What an earlier leader recorded, without the entries that no leader could have written."""
    found = {}
    for each in _stored_status(queue).past_use or ():
        if 0 <= each.chips <= MOST_CHIPS and 0 <= each.chip_seconds <= MOST_CHIP_SECONDS:
            with suppress(ValueError):
                borrowing = scheduler.Borrowing(each.chip_seconds, each.chips, names.parse_time(each.at))
                found[scheduler.Borrower(each.family, bool(each.own_jobs))] = borrowing
    return found


def _stored_status(queue: QueueObject) -> QueueStatus:
    try:
        return validate(QueueStatus, queue.status or {}, "status")
    except InputError:
        return QueueStatus()


def _status(view: scheduler.QueueView) -> QueueStatus:
    past_use = [
        PastUse(
            family=who.family,
            chip_seconds=round(each.chip_seconds),
            chips=each.chips,
            at=names.format_time(each.at),
            own_jobs=who.own_workloads or None,
        )
        for who, each in sorted(view.past_use.items())
    ]
    return QueueStatus(
        used=dict(view.used),
        borrowed=dict(view.borrowed),
        running=view.running,
        waiting=view.waiting,
        message=view.problem or None,
        past_use=past_use or None,
    )


class Queues:
    """Tells the core of each Queue's terms, and keeps each Queue's status up to date."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._queues: dict[str, QueueObject] = {}
        self._in_step: dict[str, scheduler.QueueView] = {}  # the views that the stored statuses show
        self._writing: set[str] = set()
        self._turns = asyncio.Semaphore(CONCURRENT_WRITES)

    def changed(self, queue: QueueObject) -> None:
        name = queue.metadata.name
        before = self._queues.get(name)
        self._queues[name] = queue
        self._in_step.pop(name, None)
        if before is None or before.spec != queue.spec:
            self._context.driver.tell(events.QueueChanged(self._terms(queue)))
        if before is None and (past_use := past_use_from_status(queue)):
            self._context.driver.tell(events.PastUseRestored(name, past_use))

    def removed(self, queue: QueueObject) -> None:
        self._queues.pop(queue.metadata.name, None)
        self._in_step.pop(queue.metadata.name, None)
        self._context.driver.tell(events.QueueRemoved(queue.metadata.name))

    async def report_use(self) -> None:
        while True:
            views = self._context.driver.core.queues() if self._queues else {}
            for name, queue in self._queues.items():
                view = views[name]
                if view == self._in_step.get(name):
                    continue
                status = _status(view).to_json()
                if status == queue.status:
                    self._in_step[name] = view
                elif name not in self._writing:
                    if (
                        view.problem
                        and not view.spec.problem
                        and view.problem != _stored_status(queue).message
                    ):
                        self._warn(queue, view.problem)
                    self._writing.add(name)
                    self._context.spawn(self._write(name, status))
            await asyncio.sleep(STATUS_SECONDS)

    def _terms(self, queue: QueueObject) -> scheduler.QueueSpec:
        """An invalid queue keeps its last valid terms, and admits no more jobs.

        Otherwise a mistyped limit would read as no limit, and a mistyped quota would let other queues
        reclaim its jobs' chips.
        """
        context = self._context
        name = queue.metadata.name
        try:
            return scheduler.queue_spec(name, validate(QueueSpec, queue.spec, "spec"), context.catalogue)
        except InputError as error:
            self._warn(queue, str(error))
            last = context.driver.core.queue_spec(name) or terms_from_status(queue)
            return replace(last, problem=str(error))

    def _warn(self, queue: QueueObject, problem: str) -> None:
        kind = {"apiVersion": names.API_VERSION, "kind": names.QUEUE_KIND}
        about = kind | {"name": queue.metadata.name, "uid": queue.metadata.uid}
        self._context.recorder.record(about, "Invalid", problem, warning=True)

    async def _write(self, name: str, status: Json) -> None:
        """Each queue has its own task, so that a write that is slow or refused delays no other queue's."""
        patch = [{"op": "add", "path": "/status", "value": status}]
        try:
            async with self._turns:
                await self._context.client.patch(paths.queues(name, "status"), patch, "json", type=bytes)
        except ApiError as error:
            if not error.transient and error.status != 404:
                await asyncio.sleep(REFUSED_RETRY_SECONDS)
        self._writing.discard(name)
