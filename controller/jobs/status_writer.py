"""A MultisliceJob as the API server has it, and writing its status safely."""

import asyncio
import logging
import random
import time
from collections.abc import Iterator

import msgspec

from sliceway import backoff
from sliceway.api import names
from sliceway.api.durations import parse_duration
from sliceway.api.status import readable
from sliceway.controller.context import Context
from sliceway.controller.jobs import stored_template
from sliceway.controller.runtime.error_guard import LeadershipLost
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Json
from sliceway.kube.objects import Metadata, PartialObject
from sliceway.scheduler import Phase

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 0.1
LONGEST_RETRY_SECONDS = 5
FIRST_REFUSED_RETRY_SECONDS = 2
LONGEST_REFUSED_RETRY_SECONDS = 60
# An outage ends the term within one lease duration, so an error that lasts two is about this job.
PATIENCE_IN_LEASES = 2

# What is left out of a status that is too large to store, and all that is kept as a last resort.
_DETAILS = ("attempts", "firstFailure", "lastFailure", "seconds", "blockedBy", "stragglers", "warnings")
_ESSENTIALS = ("phase", "reason", "message")


class JobObject(PartialObject, frozen=True):
    """The spec and the status are decoded only when they are needed, which is seldom."""

    metadata: Metadata
    spec: msgspec.Raw = msgspec.Raw(b"{}")
    status: msgspec.Raw = msgspec.Raw(b"{}")

    @property
    def title(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}"

    @property
    def reference(self) -> Json:
        """How an Event names it."""
        metadata = self.metadata
        kind = {"apiVersion": names.API_VERSION, "kind": names.JOB_KIND}
        return kind | {"name": metadata.name, "namespace": metadata.namespace, "uid": metadata.uid}


class StatusWriter:
    """Writes one job's status, and remembers what it wrote."""

    def __init__(self, context: Context, job: JobObject) -> None:
        self.written: Json = readable(msgspec.json.decode(job.status))
        self.reference = job.reference
        self.refusal = ""  # why the last write was refused, if it was
        self.too_large = False  # whether that was for the object's size
        self._context = context
        self._metadata = job.metadata
        self._title = job.title
        self._version = job.metadata.resource_version
        self._stored_record: str | None = self.written.get("placement")
        self._refusals = 0
        self._refused_since = 0.0

    @property
    def refused_for(self) -> float:
        """For how many seconds every write has been refused."""
        return time.monotonic() - self._refused_since if self.refusal else 0

    @property
    def retry_seconds(self) -> float:
        """How long to wait after a refusal before writing again."""
        return backoff.delay(self._refusals, FIRST_REFUSED_RETRY_SECONDS, LONGEST_REFUSED_RETRY_SECONDS)

    async def write(self, status: Json) -> bool:
        """Returns True once the status is stored or the job has gone, and False if it is refused for good.

        After False, the caller may stop the job and release its chips, but must not start anything.
        """
        for version in self._ever_shorter(status):
            error = await self._store(version)
            if error is None:
                self._context.metrics.count_attempts(self.written, status)
                self.written = status
                self.refusal = ""
                self.too_large = False
                self._refusals = 0
                return True
            if not error.too_large:
                break
        assert error is not None
        self._note_refusal(error)
        return False

    def _ever_shorter(self, status: Json) -> Iterator[Json]:
        yield status
        shorter = {key: value for key, value in status.items() if key not in _DETAILS}
        yield shorter
        # The next leader needs the copy of the template only if the spec's has been edited by then.
        if stored_template.FIELD in shorter:
            yield {key: value for key, value in shorter.items() if key != stored_template.FIELD}
        # Without a record, the next leader takes the job for a new one. That is safe if it never started.
        if not self._stored_record and "startedAt" not in status:
            yield {key: status[key] for key in _ESSENTIALS if key in status}

    async def _store(self, status: Json) -> ApiError | None:
        """Try until the status is stored or the job has gone, or else return the error that will not pass."""
        context = self._context
        patience = 0 if self.refusal else PATIENCE_IN_LEASES * parse_duration(context.config.lease.duration)
        failing_since = None
        tries = 0
        while True:
            try:
                await self._replace(status)
                return None
            except ApiError as error:
                # A 422 is also what the server says when another job has taken the name.
                if error.status == 404 or (error.status in (409, 422) and not await self._catch_up()):
                    return None
                failing_since = failing_since or time.monotonic()
                invalid = error.too_large or (error.status in (400, 422) and tries > 0)
                if invalid or (tries > 0 and time.monotonic() - failing_since >= patience):
                    return error
                if tries or error.status != 409:
                    delay = backoff.delay(
                        tries + 1, FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS, random.random()
                    )
                    await asyncio.sleep(delay)
                tries += 1

    async def _replace(self, status: Json) -> None:
        """An old leader may still write after losing its lease, so the write carries the resourceVersion."""
        context = self._context
        metadata = self._metadata
        body = {
            "apiVersion": names.API_VERSION,
            "kind": names.JOB_KIND,
            "metadata": {"name": metadata.name, "uid": metadata.uid, "resourceVersion": self._version},
            "status": status,
        }
        recovering = Phase.RECOVERING in (status.get("phase"), self.written.get("phase"))
        async with context.recovery_writes if recovering else context.status_writes:
            path = paths.jobs(metadata.namespace, metadata.name, "status")
            stored = await context.client.replace(path, body, type=JobObject)
        self._version = stored.metadata.resource_version
        self._stored_record = status.get("placement")

    async def _catch_up(self) -> bool:
        """Learn the job's current resourceVersion. Returns False if the job has gone.

        If somebody else has written the record, the Lease says whether that was a newer leader, and this
        one must step down. Any other record is overwritten: an older leader cannot have acted on its own.
        """
        context = self._context
        try:
            current = await context.client.get(
                paths.jobs(self._metadata.namespace, self._metadata.name), JobObject
            )
        except ApiError as error:
            return error.status != 404
        if current.metadata.uid != self._metadata.uid:
            return False
        if readable(msgspec.json.decode(current.status)).get("placement") != self._stored_record:
            try:
                lease = await context.client.get(paths.leases(context.config.namespace, names.CONTROLLER))
            except ApiError:
                return True  # the next try conflicts again, and asks again
            if (epoch := lease["spec"].get("leaseTransitions")) != context.epoch:
                raise LeadershipLost(f"the leader of epoch {epoch} wrote the status of {self._title}")
        self._version = current.metadata.resource_version
        return True

    def _note_refusal(self, error: ApiError) -> None:
        cause = "the job is too large to store with a status" if error.too_large else error.message
        if not self.refusal:
            self._refused_since = time.monotonic()
            log.warning("cannot write status: %s", cause, extra={"job": self._title})
            self._context.recorder.record(self.reference, "StatusRefused", cause, warning=True)
        self.refusal = f"its status cannot be written: {cause}"
        self.too_large = error.too_large
        self._refusals += 1
