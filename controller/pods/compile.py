"""A job's compile pods. They take no chips, and kube-scheduler places them."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from sliceway import backoff
from sliceway.controller.context import Context
from sliceway.controller.pods import specs
from sliceway.controller.pods import status as pod_status
from sliceway.controller.pods.specs import PodFactory
from sliceway.kube import paths
from sliceway.kube.client import ApiError
from sliceway.kube.errors import ignore_gone
from sliceway.kube.objects import Pod, Terminated
from sliceway.scheduler import JobView, events
from sliceway.scheduler.actions import Compile

LONGEST_ERROR = 2000
FIRST_RETRY_SECONDS = 1
LONGEST_RETRY_SECONDS = 60


class _Target(NamedTuple):
    """What one pod compiles."""

    template: str
    size: int


def size_of(pod: Pod) -> int | None:
    """The number of slices that a pod compiles for, or None if it is no compile pod."""
    text = pod.metadata.annotations.get(specs.COMPILE_ANNOTATION, "")
    return int(text) if text.isdecimal() and len(text) < 10 else None


class CompilePods:
    """Keeps one pod compiling the template and size that the core asks for, and tells the core how it ends.

    Only the compile command's own exit decides the result. A pod that is deleted, evicted or on a node that
    is down is replaced under a new name, because a dead node never lets go of the old one.
    """

    def __init__(self, context: Context, factory: PodFactory) -> None:
        self._context = context
        self._factory = factory  # of the revision that is being compiled
        self._unmarked = ""  # the template of an earlier release's pods, which do not name theirs
        self._job_id = factory.job.uid
        self._compiling: _Target | None = None  # as of the last view
        self._requested: _Target | None = None  # by the last Compile action
        self._pods: dict[str, Pod] = {}  # by name
        self._creating: str | None = None  # the name of a pod that the watch has not shown yet
        self._deleted: set[str] = set()  # by UID
        self._failed_over: set[str] = set()  # the UIDs of pods for which the timeout has started again
        self._replacements = 0
        self._delay_reason = ""

    def update(self, view: JobView, revisions: Sequence[PodFactory]) -> None:
        """Follow the job, and delete the pods that it no longer needs.

        The full size's pod and any that failed stay for their logs, while their template is in force or is
        what an edit asks for.
        """
        template = view.compiled_spec.template
        self._compiling = _Target(template, view.compiling) if view.compiling else None
        self._factory = next(
            (each for each in revisions if each.revision.template == template), self._factory
        )
        self._unmarked = view.spec.template if view.revision == 1 else ""
        templates = {each.revision.template for each in revisions}
        full_sizes = {_Target(each.revision.template, each.revision.slices) for each in revisions}
        for pod in self._pods.values():
            target = self._target_of(pod)
            has_failed = target.template in templates and pod.status.phase == "Failed"
            if target != self._compiling and not (has_failed or (pod.finished and target in full_sizes)):
                self._delete(pod)

    def compile(self, action: Compile) -> None:
        """Call `update` first. An action that an edit has overtaken is dropped."""
        target = _Target(action.template, action.slices)
        if target != self._compiling:
            return
        if target != self._requested:
            self._creating = None
            self._replacements = 0
        self._requested = target
        self._reconcile()

    def _target_of(self, pod: Pod) -> _Target:
        return _Target(
            pod.metadata.annotations.get(specs.TEMPLATE_ANNOTATION, self._unmarked), size_of(pod) or 0
        )

    def pod_changed(self, pod: Pod) -> None:
        self._pods[pod.metadata.name] = pod
        if pod.metadata.name == self._creating:
            self._creating = None
        if pod.spec.node_name and not pod.finished:
            self._context.nodes.when_down(pod.spec.node_name, pod.metadata.uid, self._reconcile)
        self._reconcile()

    def pod_deleted(self, size: int, pod: Pod) -> None:
        self._pods.pop(pod.metadata.name, None)
        if self._target_of(pod) == self._requested:
            self._restart_timeout(size, [pod])
        self._deleted.discard(pod.metadata.uid)
        if pod.metadata.name == self._creating:
            self._creating = None
        self._reconcile()

    def resync(self) -> None:
        """A kubelet reports a volume that it cannot mount, such as a missing Secret, only in an Event."""
        for pod in self._pods.values():
            if self._is_pending(pod) and not pod_status.pending_reason(pod):
                self._context.writer.submit(self._job_id, partial(self._read_warning, pod))

    def _is_pending(self, pod: Pod) -> bool:
        return (
            self._target_of(pod) == self._compiling and pod.status.phase == "Pending" and self._is_live(pod)
        )

    async def _read_warning(self, pod: Pod) -> None:
        with suppress(ApiError):
            warning = await pod_status.latest_warning(self._context.client, pod)
            latest = self._pods.get(pod.metadata.name)
            if warning and latest and self._is_pending(latest):
                self._report_delay(warning)

    def _reconcile(self) -> None:
        target = self._requested
        if target is None or target != self._compiling:
            return
        pods = [pod for pod in self._pods.values() if self._target_of(pod) == target]
        if any(pod.status.phase == "Succeeded" and not pod.metadata.deletion_timestamp for pod in pods):
            self._finish(target, "")
        elif end := next(filter(None, map(_own_failure, pods)), None):
            self._finish(
                target, f"exit code {end.exit_code}: {end.message.strip()[-LONGEST_ERROR:] or end.reason}"
            )
        elif evicted := next(filter(pod_status.exceeded_own_limit, pods), None):
            self._finish(target, evicted.status.message[:LONGEST_ERROR])
        elif live := [pod for pod in pods if self._is_live(pod)]:
            self._report_delay(pod_status.pending_reason(live[-1]) or "")
        elif self._creating is None:
            self._start_pod(target, pods)

    def _is_live(self, pod: Pod) -> bool:
        return not (pod.finished or pod.metadata.deletion_timestamp or self._is_on_dead_node(pod))

    def _is_on_dead_node(self, pod: Pod) -> bool:
        return bool(pod.spec.node_name) and not self._context.nodes.is_ready(pod.spec.node_name)

    def _start_pod(self, target: _Target, lost: list[Pod]) -> None:
        size = target.size
        self._restart_timeout(size, lost)
        for pod in lost:
            if pod.finished:  # one on a dead node is left, since the node may come back and finish first
                self._report_delay(
                    f"pod {pod.metadata.name}: {pod.status.message or pod.status.reason}"[:500]
                )
                self._delete(pod)
        names = (specs.compile_pod_name(self._factory.job, size, number) for number in itertools.count())
        name = self._creating = next(name for name in names if name not in self._pods)
        # The first replacement starts at once. A pod that every node rejects must not be made in a loop.
        seconds = backoff.delay(max(0, self._replacements - 1), FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS)
        self._replacements += 1
        write = partial(self._create, target, name)
        submit = partial(self._context.writer.submit, self._job_id, write)
        self._context.driver.guard.call_later(seconds, submit, self._job_id)

    def _restart_timeout(self, size: int, lost: list[Pod]) -> None:
        """Time that was lost with a node does not count towards `compile.timeout`."""
        if new := {pod.metadata.uid for pod in lost if self._is_on_dead_node(pod)} - self._failed_over:
            self._failed_over |= new
            self._context.driver.tell(events.CompileRestarted(self._job_id, size))

    def _finish(self, target: _Target, error: str) -> None:
        self._report_delay("")
        if target == self._requested:
            self._requested = None
        self._context.driver.tell(events.Compiled(self._job_id, target.size, error, target.template))

    def _report_delay(self, reason: str) -> None:
        if reason != self._delay_reason:
            self._delay_reason = reason
            self._context.driver.tell(events.StartDelayed(self._job_id, reason))

    def _delete(self, pod: Pod) -> None:
        uid = pod.metadata.uid
        if uid not in self._deleted:
            self._deleted.add(uid)
            path = paths.pods(pod.metadata.namespace, pod.metadata.name)
            self._context.writer.submit(
                self._job_id, lambda: ignore_gone(self._context.client.delete(path, uid))
            )

    async def _create(self, target: _Target, name: str) -> None:
        if name != self._creating:
            return
        if target != self._compiling:
            self._creating = None
            return
        try:
            path = paths.pods(self._factory.job.namespace)
            await self._context.client.create(path, self._factory.compile_pod(target.size, name), type=bytes)
        except ApiError as error:
            refusal = f"the API server refused the compile pod: {error.message}"
            if error.status in (400, 422):
                self._finish(target, refusal)
            elif error.status != 409:
                self._report_delay("" if error.transient else refusal)
                raise


def _own_failure(pod: Pod) -> Terminated | None:
    """The container's exit that failed the pod, unless the cluster ended it."""
    status = pod.status
    disrupted = status.reason or any(each.type == "DisruptionTarget" for each in status.conditions)
    if status.phase != "Failed" or disrupted or pod.metadata.deletion_timestamp:
        return None
    ends = (each.state.terminated for each in (*status.container_statuses, *status.init_container_statuses))
    return next((end for end in ends if end and end.exit_code and not pod_status.lost_with_node(end)), None)
