"""What the demo knows of its job. All of it comes through the Kubernetes API, as it would for a user."""

import re
from dataclasses import dataclass

from sliceway.api import names
from sliceway.api.status import MultisliceJobStatus
from sliceway.demo.manifest import NAME
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client
from sliceway.kube.objects import PartialObject, Pod
from sliceway.worker.protocol import ATTEMPT_STARTED_PATTERN

_STEP = re.compile(r"^step (\d+) loss (\S+)\n", re.MULTILINE)
_COMPILATIONS = re.compile(r"^train step compilations: (\d+)$", re.MULTILINE)
_DIGEST = re.compile(r"^parameters sha256 (\w+)$", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Output:
    """One rank's output in one attempt."""

    attempt: int
    rank: int
    text: str

    @property
    def losses(self) -> list[tuple[int, float]]:
        return [(int(step), float(loss)) for step, loss in _STEP.findall(self.text)]

    @property
    def compilations(self) -> int | None:
        return int(found[1]) if (found := _COMPILATIONS.search(self.text)) else None

    @property
    def digest(self) -> str | None:
        return found[1] if (found := _DIGEST.search(self.text)) else None


class _Pods(PartialObject, frozen=True):
    items: list[Pod]


async def status(client: Client) -> MultisliceJobStatus:
    job = await client.get(paths.jobs(client.namespace, NAME))
    return MultisliceJobStatus.model_validate(job.get("status", {}))


async def slices(client: Client) -> list[list[Pod]]:
    """The workers' pods, by slice and host."""
    selector = f"{names.JOB_LABEL}={NAME},{names.SLICE_INDEX_LABEL}"
    found: dict[str, list[Pod]] = {}
    for pod in (await client.get(paths.pods(client.namespace), _Pods, labelSelector=selector)).items:
        if not pod.metadata.deletion_timestamp:
            found.setdefault(pod.metadata.labels[names.SLICE_INDEX_LABEL], []).append(pod)
    return [found[index] for index in sorted(found)]


async def outputs(client: Client, pod: Pod) -> list[Output]:
    try:
        log = await client.get(paths.pods(client.namespace, pod.metadata.name, "log"), bytes)
    except ApiError:  # it has not started, or has gone
        return []
    parts = ATTEMPT_STARTED_PATTERN.split(log.decode(errors="replace"))[1:]
    return [Output(int(parts[at]), int(parts[at + 1]), parts[at + 2]) for at in range(0, len(parts), 3)]
