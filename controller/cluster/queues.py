"""Queue resources: their specs go to the core, and their use comes back as status."""

import asyncio
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import msgspec

from sliceway.api import names
from sliceway.api.errors import InputError
from sliceway.api.queue import QueueSpec, QueueStatus
from sliceway.api.validation import validate
from sliceway.controller.context import Context
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Json
from sliceway.kube.objects import Metadata, PartialObject
from sliceway.scheduler.events import QueueChanged, QueueRemoved
from sliceway.scheduler.model import from_api
from sliceway.scheduler.model import spec as core
from sliceway.scheduler.model.stages import Stage

STATUS_SECONDS = 1


class QueueObject(PartialObject, frozen=True):
    metadata: Metadata
    spec: Json = msgspec.field(default_factory=dict)
    status: Json | None = None


class Queues:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._queues: dict[str, QueueObject] = {}

    def changed(self, queue: QueueObject) -> None:
        name, catalogue = queue.metadata.name, self._context.catalogue
        before, self._queues[name] = self._queues.get(name), queue
        if before and before.spec == queue.spec:
            return
        try:
            spec = from_api.queue_spec(name, validate(QueueSpec, queue.spec, "spec"), catalogue)
        except InputError as error:
            # A mistyped limit must not read as no limit, nor a mistyped quota as leave to reclaim its
            # jobs' chips. So it keeps its last good terms, and admits nobody.
            about = {
                "apiVersion": names.API_VERSION,
                "kind": names.QUEUE_KIND,
                "name": name,
                "uid": queue.metadata.uid,
            }
            self._context.recorder.record(about, "Invalid", str(error), warning=True)
            last = self._context.driver.core.state.accounts.queues.get(name) or core.QueueSpec(name)
            spec = replace(last, problem=str(error))
        self._context.driver.tell(QueueChanged(spec))

    def removed(self, queue: QueueObject) -> None:
        self._queues.pop(queue.metadata.name, None)
        self._context.driver.tell(QueueRemoved(queue.metadata.name))

    async def report_use(self) -> None:
        while True:
            jobs = self._context.driver.core.jobs.values() if self._queues else ()
            running = Counter(job.spec.queue for job in jobs if job.slices)
            waiting = Counter(job.spec.queue for job in jobs if job.stage in (Stage.QUEUED, Stage.COMPILING))
            for name, queue in list(self._queues.items()):
                accounts = self._context.driver.core.state.accounts.of_queue(name)
                status = QueueStatus(
                    used={family: each.used for family, each in accounts.items() if each.used},
                    borrowed={family: each.borrowed for family, each in accounts.items() if each.borrowed},
                    running=running[name],
                    waiting=waiting[name],
                ).to_json()
                if status != queue.status:
                    patch = [{"op": "add", "path": "/status", "value": status}]
                    with suppress(ApiError):  # the next round tries again
                        await self._context.client.patch(
                            paths.queues(name, "status"), patch, "json", type=bytes
                        )
            await asyncio.sleep(STATUS_SECONDS)
