"""A job's compile pods. They take no chips, and kube-scheduler places them."""

from collections.abc import Callable
from functools import partial

from sliceway.controller.context import Context
from sliceway.controller.pods import slot as pod_status
from sliceway.controller.pods.specs import COMPILE_ANNOTATION, PodFactory
from sliceway.controller.runtime.work_queue import ignore_gone
from sliceway.kube import paths
from sliceway.kube.client import ApiError
from sliceway.kube.objects import Pod
from sliceway.scheduler.events import Compiled
from sliceway.scheduler.model.job import Job

LONGEST_ERROR = 2000


def size_of(pod: Pod) -> int | None:
    text = pod.metadata.annotations.get(COMPILE_ANNOTATION, "")
    return int(text) if text.isdecimal() and len(text) < 10 else None


class Compiler:
    def __init__(self, context: Context, job: Job, factory: PodFactory, changed: Callable[[], None]) -> None:
        self.obstacle = ""
        self._context, self._job, self._factory, self._changed = context, job, factory, changed
        self._pods: dict[int, Pod] = {}
        self._deleted: set[str] = set()

    def compile(self, size: int) -> None:
        if size in self._pods:
            self.pod_changed(size, self._pods[size])
        else:
            self._context.writer.submit(self._job.id, partial(self._create, size))

    def pod_changed(self, size: int, pod: Pod) -> None:
        self._pods[size] = pod
        if size != self._job.compiling or pod.metadata.deletion_timestamp:
            return
        statuses = (*pod.status.container_statuses, *pod.status.init_container_statuses)
        end = next(
            (
                each.state.terminated
                for each in statuses
                if each.state.terminated and each.state.terminated.exit_code
            ),
            None,
        )
        disrupted = pod.status.reason or any(
            each.type == "DisruptionTarget" for each in pod.status.conditions
        )
        if pod.status.phase == "Succeeded":
            self._context.driver.tell(Compiled(self._job.id, size))
        elif pod.status.phase == "Failed" and end and not disrupted:
            words = end.message.strip()[-LONGEST_ERROR:] or end.reason
            self._context.driver.tell(Compiled(self._job.id, size, f"exit code {end.exit_code}: {words}"))
        elif pod.finished:
            self._delete(pod)  # evicted, which says nothing about the program; it is made again
        else:
            self._note(pod_status.obstacle(pod) or "")

    def pod_deleted(self, size: int) -> None:
        self._pods.pop(size, None)
        if size == self._job.compiling:
            self.compile(size)

    def tidy(self) -> None:
        """The full size's pod and any that failed stay for their logs, unless they would run on."""
        job = self._job
        for size, pod in self._pods.items():
            worth_keeping = pod.finished and (size == job.spec.slices or pod.status.phase == "Failed")
            if size != job.compiling and not worth_keeping:
                self._delete(pod)

    def _note(self, obstacle: str) -> None:
        if obstacle != self.obstacle:
            self.obstacle = obstacle
            self._changed()

    def _delete(self, pod: Pod) -> None:
        if pod.metadata.uid not in self._deleted:
            self._deleted.add(pod.metadata.uid)
            path, client = paths.pods(pod.metadata.namespace, pod.metadata.name), self._context.client
            self._context.writer.submit(
                self._job.id, lambda: ignore_gone(client.delete(path, pod.metadata.uid))
            )

    async def _create(self, size: int) -> None:
        if size != self._job.compiling or size in self._pods:
            return
        try:
            path = paths.pods(self._factory.job.namespace)
            await self._context.client.create(path, self._factory.compile_pod(size), type=bytes)
        except ApiError as error:
            refusal = f"the API server refused the compile pod: {error.message}"
            if error.status in (400, 422):
                self._context.driver.tell(Compiled(self._job.id, size, refusal))
            elif error.status != 409:
                self._note("" if error.transient else refusal)
                raise
