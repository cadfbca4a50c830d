"""Queue resources: their specs go to the core, and their use comes back as status."""

import asyncio
from dataclasses import replace

import msgspec

from sliceway import scheduler
from sliceway.api import names
from sliceway.api.errors import InputError
from sliceway.api.queue import QueueSpec, QueueStatus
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
    try:
        status = validate(QueueStatus, queue.status or {}, "status")
    except InputError:
        return scheduler.QueueSpec(name)
    used = {family: chips for family, chips in status.used.items() if 0 < chips <= MOST_CHIPS}
    quota = {family: max(0, chips - max(0, status.borrowed.get(family, 0))) for family, chips in used.items()}
    return scheduler.QueueSpec(name, quota, limit=used)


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
                status = QueueStatus(
                    used=dict(view.used),
                    borrowed=dict(view.borrowed),
                    running=view.running,
                    waiting=view.waiting,
                    message=view.spec.problem or None,
                ).to_json()
                if status == queue.status:
                    self._in_step[name] = view
                elif name not in self._writing:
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
            kind = {"apiVersion": names.API_VERSION, "kind": names.QUEUE_KIND}
            about = kind | {"name": name, "uid": queue.metadata.uid}
            context.recorder.record(about, "Invalid", str(error), warning=True)
            last = context.driver.core.queue_spec(name) or terms_from_status(queue)
            return replace(last, problem=str(error))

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
