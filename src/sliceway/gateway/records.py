"""MultisliceJobs as the Ray Jobs API shows them. A job is the only record of its submission."""

import hashlib
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from sliceway.api import names
from sliceway.api.errors import quoted
from sliceway.api.status import MultisliceJobStatus
from sliceway.gateway.refusal import Refusal
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client, Json
from sliceway.kube.decoding import decode
from sliceway.kube.objects import Metadata
from sliceway.scheduler import Phase
from sliceway.view.jobs import JobView, read_job

# What was submitted, as far as the job's spec does not show it.
SUBMISSION_ANNOTATION = f"{names.GROUP}/ray-submission"

# Any other phase is PENDING.
_RAY_STATUS: dict[str | None, str] = {
    Phase.RUNNING: "RUNNING",
    Phase.RECOVERING: "RUNNING",
    Phase.SUCCEEDED: "SUCCEEDED",
    Phase.FAILED: "FAILED",
    Phase.CANCELLED: "STOPPED",
}
_PAGE = 200


class Submitted(msgspec.Struct, frozen=True):
    """The content of the submission annotation."""

    id: str
    entrypoint: str = ""
    metadata: dict[str, str] = {}


@dataclass(frozen=True, slots=True)
class RayJob:
    """A MultisliceJob that has `spec.ray`. An invalid one is still shown, with the cause as its message."""

    metadata: Metadata
    runtime_env: Json
    view: JobView

    @property
    def status(self) -> MultisliceJobStatus:
        return self.view.status

    @property
    def ended(self) -> bool:
        return self.view.finished or self._cannot_run

    @property
    def _cannot_run(self) -> bool:
        """Whether it is invalid and has no status, as when it is too large to be given one."""
        return self.view.spec is None and self.status.phase is None

    @property
    def submitted(self) -> Submitted:
        """What was submitted. A job made with kubectl, or copied under a new name, has its name as id."""
        with suppress(KeyError, msgspec.DecodeError):
            found = decode(self.metadata.annotations[SUBMISSION_ANNOTATION].encode(), Submitted)
            if job_name(found.id) == self.metadata.name:
                return found
        return Submitted(self.metadata.name)

    @property
    def ray_status(self) -> str:
        return "FAILED" if self._cannot_run else _RAY_STATUS.get(self.status.phase, "PENDING")

    @property
    def message(self) -> str:
        message = ": ".join(filter(None, (self.status.phase, self.status.message)))
        if self.view.problem not in message:
            return "; ".join(filter(None, (message, f"Invalid: {self.view.problem}")))
        return message or "Waiting for the Sliceway controller to take the job up"

    def details(self) -> Json:
        """Returns the job as Ray's JobDetails."""
        submitted = self.submitted
        status = self.status
        return {
            "type": "SUBMISSION",
            "submission_id": submitted.id,
            "job_id": None,
            "status": self.ray_status,
            "entrypoint": submitted.entrypoint,
            "message": self.message,
            "error_type": status.reason if status.phase == Phase.FAILED else None,
            "start_time": int(1000 * self.view.created_at),
            "end_time": int(1000 * names.parse_time(status.finished_at)) if status.finished_at else None,
            "metadata": submitted.metadata,
            "runtime_env": self.runtime_env,
            "driver_exit_code": self._exit_code,
        }

    @property
    def _exit_code(self) -> int | None:
        status = self.status
        failure = status.last_failure
        if (
            status.phase == Phase.FAILED
            and failure
            and (failure.attempt, failure.rank) == (status.attempt, 0)
        ):
            return failure.exit_code
        return 0 if status.phase == Phase.SUCCEEDED else None


def read_ray_job(data: Json) -> RayJob | None:
    """Interprets a job from the API server. Returns None unless it is a Ray job."""
    ray = data.get("spec", {}).get("ray")
    if ray is None:
        return None
    metadata = decode(msgspec.json.encode(data["metadata"]), Metadata)
    return RayJob(metadata, ray.get("runtimeEnv") or {}, read_job(data, catalogue=None))


def job_name(submission_id: str) -> str:
    """Returns the id if it is a legal job name, and otherwise its legal characters followed by a hash."""
    if len(submission_id) <= names.MAX_JOB_NAME and re.fullmatch(names.JOB_NAME_PATTERN, submission_id):
        return submission_id
    digest = hashlib.sha256(submission_id.encode(errors="replace")).hexdigest()[:10]
    words = re.sub(r"[^a-z0-9]+", "-", submission_id.lower()).strip("-")
    stem = words if words[:1].isalpha() else f"ray-{words}"
    return f"{stem[: names.MAX_JOB_NAME - len(digest) - 1].rstrip('-')}-{digest}"


async def find(client: Client, namespace: str, submission_id: str) -> RayJob:
    try:
        if job := read_ray_job(await client.get(paths.jobs(namespace, job_name(submission_id)))):
            return job
    except ApiError as error:
        if error.status != 404:
            raise
    raise Refusal(404, f"namespace {namespace} has no Ray job {quoted(submission_id)}")


async def list_jobs(client: Client, namespace: str) -> AsyncIterator[RayJob]:
    more: dict[str, str] = {}
    while True:
        page = await client.get(paths.jobs(namespace), limit=_PAGE, **more)
        for job in filter(None, map(read_ray_job, page["items"])):
            yield job
        if not page["metadata"].get("continue"):
            return
        more = {"continue": page["metadata"]["continue"]}
