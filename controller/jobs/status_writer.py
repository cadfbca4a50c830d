"""A MultisliceJob as the API server has it, and writing its status safely."""

import asyncio
import logging
from contextlib import suppress

import msgspec

from sliceway.api import names
from sliceway.controller.context import Context, LeadershipLost
from sliceway.controller.runtime.work_queue import pause
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Json
from sliceway.kube.objects import Metadata, PartialObject
from sliceway.scheduler.model.stages import Phase
from sliceway.scheduler.persistence import record

log = logging.getLogger(__name__)


class JobObject(PartialObject, frozen=True):
    """The spec and the status are decoded only when they are needed, which is seldom."""

    metadata: Metadata
    spec: msgspec.Raw = msgspec.Raw(b"{}")
    status: msgspec.Raw = msgspec.Raw(b"{}")

    @property
    def title(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}"


class StatusWriter:
    def __init__(self, context: Context, job: JobObject) -> None:
        self.written: Json = msgspec.json.decode(job.status) or {}
        self._context, self._metadata = context, job.metadata
        self._version, self._title = job.metadata.resource_version, job.title

    @property
    def reference(self) -> Json:
        kind = {"apiVersion": names.API_VERSION, "kind": names.JOB_KIND}
        return kind | {
            "name": self._metadata.name,
            "namespace": self._metadata.namespace,
            "uid": self._metadata.uid,
        }

    async def write(self, status: Json) -> None:
        """Returns once it is stored, or the job has been deleted.

        A lease does not fence, so the write carries the resourceVersion. If that has moved on because
        another controller wrote, what this one knows is stale, and it must step down.
        """
        client, metadata, tries = self._context.client, self._metadata, 0
        path = paths.jobs(metadata.namespace, metadata.name, "status")
        recovering = Phase.RECOVERING in (status.get("phase"), self.written.get("phase"))
        turn = self._context.recovery_writes if recovering else self._context.status_writes
        while True:
            identity = {"name": metadata.name, "uid": metadata.uid, "resourceVersion": self._version}
            body = {
                "apiVersion": names.API_VERSION,
                "kind": names.JOB_KIND,
                "metadata": identity,
                "status": status,
            }
            try:
                async with turn:
                    stored = await client.replace(path, body, type=JobObject)
                self._version, self.written = stored.metadata.resource_version, status
                return
            except ApiError as error:
                if error.status == 404 or (error.status in (409, 422) and not await self._catch_up()):
                    return
                if not error.transient and error.status != 409:
                    log.warning("cannot write status: %s", error, extra={"job": self._title})
                if tries or error.status != 409:
                    await asyncio.sleep(pause(tries))
                tries += 1

    async def _catch_up(self) -> bool:
        """False if the job is gone."""
        try:
            current = await self._context.client.get(
                paths.jobs(self._metadata.namespace, self._metadata.name), JobObject
            )
        except ApiError as error:
            return error.status != 404
        if current.metadata.uid != self._metadata.uid:
            return False
        placement = (msgspec.json.decode(current.status) or {}).get("placement")
        if placement and placement != self.written.get("placement"):
            with suppress(record.UnreadableRecord):
                if (epoch := record.decode(placement).epoch) != self._context.epoch:
                    raise LeadershipLost(
                        f"the leader of epoch {epoch} wrote the status of {self._metadata.name}"
                    )
        self._version = current.metadata.resource_version
        return True
