"""MultisliceJobs as the Ray Jobs API shows them. A job is the only record of its submission."""

import hashlib
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec

from sliceway.api import names
from sliceway.api.errors import quoted
from sliceway.gateway.refusal import Refusal
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client, Json
from sliceway.kube.objects import Metadata, PartialObject

# What was submitted, as far as the job's spec does not show it.
SUBMISSION_ANNOTATION = f"{names.GROUP}/ray-submission"

_FINAL = {"Succeeded": "SUCCEEDED", "Failed": "FAILED", "Cancelled": "STOPPED"}
_RUNNING = ("Running", "Recovering")
_PAGE = 200


class Submitted(msgspec.Struct, frozen=True):
    id: str
    entrypoint: str = ""
    metadata: dict[str, str] = {}


class _Ray(PartialObject, frozen=True):
    runtime_env: dict[str, Any] | None = None


class _Spec(PartialObject, frozen=True):
    ray: _Ray | None = None


class _Failure(PartialObject, frozen=True):
    attempt: int = 0
    rank: int | None = None
    exit_code: int | None = None


class _Status(PartialObject, frozen=True):
    phase: str = ""
    reason: str | None = None
    message: str = ""
    attempt: int = 0
    finished_at: datetime | None = None
    last_failure: _Failure = _Failure()


class RayJob(PartialObject, frozen=True):
    metadata: Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def ended(self) -> bool:
        return self.status.phase in _FINAL

    @property
    def runtime_env(self) -> dict[str, Any]:
        return (self.spec.ray and self.spec.ray.runtime_env) or {}

    @property
    def submitted(self) -> Submitted:
        """A job that came through kubectl is known by its name, and so is a copy of one that did not."""
        with suppress(KeyError, msgspec.DecodeError):
            found = msgspec.json.decode(self.metadata.annotations[SUBMISSION_ANNOTATION], type=Submitted)
            if job_name(found.id) == self.metadata.name:
                return found
        return Submitted(self.metadata.name)

    @property
    def ray_status(self) -> str:
        phase = self.status.phase
        return _FINAL.get(phase) or ("RUNNING" if phase in _RUNNING else "PENDING")

    @property
    def message(self) -> str:
        if not self.status.phase:
            return "Waiting for the Sliceway controller to take the job up"
        return ": ".join(filter(None, (self.status.phase, self.status.message)))

    def details(self) -> Json:
        submitted, status = self.submitted, self.status
        return {
            "type": "SUBMISSION",
            "submission_id": submitted.id,
            "job_id": None,
            "status": self.ray_status,
            "entrypoint": submitted.entrypoint,
            "message": self.message,
            "error_type": status.reason if status.phase == "Failed" else None,
            "start_time": _milliseconds(self.metadata.creation_timestamp),
            "end_time": _milliseconds(status.finished_at),
            "metadata": submitted.metadata,
            "runtime_env": self.runtime_env,
            "driver_exit_code": self._exit_code,
        }

    @property
    def _exit_code(self) -> int | None:
        status, failure = self.status, self.status.last_failure
        if status.phase == "Failed" and (failure.attempt, failure.rank) == (status.attempt, 0):
            return failure.exit_code
        return 0 if status.phase == "Succeeded" else None


class _Continuation(msgspec.Struct, frozen=True):
    token: str = msgspec.field(default="", name="continue")


class _Page(PartialObject, frozen=True):
    metadata: _Continuation
    items: tuple[RayJob, ...] = ()


def job_name(submission_id: str) -> str:
    """The id itself if that is a legal name; otherwise what is legal of it, and a hash of the whole."""
    if len(submission_id) <= names.MAX_JOB_NAME and re.fullmatch(names.JOB_NAME_PATTERN, submission_id):
        return submission_id
    digest = hashlib.sha256(submission_id.encode(errors="replace")).hexdigest()[:10]
    words = re.sub(r"[^a-z0-9]+", "-", submission_id.lower()).strip("-")
    stem = words if words[:1].isalpha() else f"ray-{words}"
    return f"{stem[: names.MAX_JOB_NAME - len(digest) - 1].rstrip('-')}-{digest}"


async def find(client: Client, namespace: str, submission_id: str) -> RayJob:
    try:
        record = await client.get(paths.jobs(namespace, job_name(submission_id)), RayJob)
        if record.spec.ray is not None:
            return record
    except ApiError as error:
        if error.status != 404:
            raise
    raise Refusal(404, f"namespace {namespace} has no Ray job {quoted(submission_id)}")


async def list_jobs(client: Client, namespace: str) -> AsyncIterator[RayJob]:
    more: dict[str, str] = {}
    while True:
        page = await client.get(paths.jobs(namespace), _Page, limit=_PAGE, **more)
        for record in page.items:
            if record.spec.ray is not None:
                yield record
        if not page.metadata.token:
            return
        more = {"continue": page.metadata.token}


def _milliseconds(time: datetime | None) -> int | None:
    return None if time is None else int(time.timestamp() * 1000)
