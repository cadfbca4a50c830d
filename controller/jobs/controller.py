"""All jobs: routes each object, pod and action to the job that it belongs to."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Collection
from functools import partial

from sliceway.api import names
from sliceway.controller.cluster.priority_classes import Priorities
from sliceway.controller.context import Context
from sliceway.controller.coordinator.workers import WorkerGroup
from sliceway.controller.jobs.dry_run import DryRunValidator
from sliceway.controller.jobs.reconciler import JobReconciler
from sliceway.controller.jobs.spec_handler import JobSpecHandler
from sliceway.controller.jobs.status_writer import JobObject
from sliceway.controller.pods import compile_pods
from sliceway.controller.pods.reconciler import end_pod, key_of
from sliceway.controller.runtime.work_queue import ignore_gone
from sliceway.kube import paths
from sliceway.kube.objects import Pod
from sliceway.scheduler import actions as act
from sliceway.scheduler.model.stages import Stage
from sliceway.scheduler.persistence import record

log = logging.getLogger(__name__)

SWEEP_SECONDS = 1
UNSEEN_SWEEPS = 10


class JobController:
    def __init__(self, context: Context, priorities: Priorities) -> None:
        self._context, self._priorities = context, priorities
        self._validator = DryRunValidator(context.client)
        self._submissions: dict[str, JobSpecHandler] = {}
        self._runners: dict[str, JobReconciler] = {}  # also of deleted jobs, until their pods have gone
        self._left_alone: set[str] = set()
        self._pods: defaultdict[str, dict[str, Pod]] = defaultdict(dict)  # by job, then by UID
        self._dismissed: set[tuple[str, bool]] = set()

    def take_over(self, jobs: list[JobObject], pods: list[Pod], skipped: Collection[str]) -> None:
        """Rebuild everything from the lists, then let the core decide."""
        driver, records = self._context.driver, {}
        by_age = sorted(
            jobs, key=lambda job: (job.metadata.creation_timestamp, int(job.metadata.resource_version))
        )
        for job in (job for job in by_age if not job.metadata.deletion_timestamp):
            submission = JobSpecHandler(self._context, self._validator, self._priorities, job)
            try:
                if submission.uid in skipped:
                    raise record.UnreadableRecord("it keeps making the controller fail; its log says how")
                if text := submission.status.written.get("placement"):
                    saved = record.decode(text)
                    if submission.invalid and (saved.slices or saved.leaving):
                        raise record.UnreadableRecord(submission.invalid)
                    records[submission.uid] = saved
            except record.UnreadableRecord as error:
                log.error("leaving the job and its pods as they are: %s", error, extra={"job": job.title})
                self._context.recorder.record(
                    submission.status.reference, "NotManaged", str(error), warning=True
                )
                self._left_alone.add(submission.uid)
            else:
                self._submissions[submission.uid] = submission

        known = [(uid, self._submissions[uid].core_spec(), saved) for uid, saved in records.items()]
        actions = driver.core.take_over(known, time.time())
        pods_of = defaultdict(list)
        for pod in pods:
            pods_of[self._owner(pod)].append(pod)
        for uid, saved in records.items():
            runner = self._runners[uid] = self._submissions[uid].attach_runner()
            if runner.group:
                runner.group.resume_path = saved.resume_path
                runner.group.slots.adopt(pods_of[uid])
                runner.group.expect_agents()
        for pod in pods:
            self.pod_changed(pod)
        for uid, submission in self._submissions.items():
            if uid in records:
                submission.resume()
            else:
                submission.submit()
        driver.start(actions)

    def group(self, uid: str) -> WorkerGroup | None:
        runner = self._runner(uid)
        return runner.group if runner else None

    def changed(self, job: JobObject) -> None:
        uid = job.metadata.uid
        if job.metadata.deletion_timestamp:
            self.removed(job)
        elif uid in self._submissions:
            self._submissions[uid].edited(job)
        elif uid not in self._left_alone:
            self._submissions[uid] = JobSpecHandler(self._context, self._validator, self._priorities, job)
            self._submissions[uid].submit()

    def removed(self, job: JobObject) -> None:
        uid = job.metadata.uid
        self._runner(uid)  # it must outlive its submission
        self._left_alone.discard(uid)
        if submission := self._submissions.pop(uid, None):
            submission.withdraw()
        group = self.group(uid)
        for pod in self._pods.get(uid, {}).values():
            slot = group and group.slots.by_name.get(pod.metadata.name)
            if not slot or slot.released:  # the others go when the core releases them
                self._dismiss(pod, keep=False)

    def priorities_changed(self) -> None:
        for submission in self._submissions.values():
            submission.follow_priority()

    def pod_changed(self, pod: Pod) -> None:
        uid = self._owner(pod)
        if uid is None:
            self._context.nodes.count_pod(pod)
            return
        self._pods[uid][pod.metadata.uid] = pod
        runner = self._runner(uid)
        if runner and runner.group and (slot := runner.group.slots.claim(pod)):
            runner.group.pod_changed(slot, pod)
            return
        self._context.nodes.count_pod(pod)
        if uid in self._left_alone:
            return
        live = runner is not None and not runner.job.deleted
        if runner and live and runner.compiler and (size := compile_pods.size_of(pod)):
            runner.compiler.pod_changed(size, pod)
        else:
            self._dismiss(pod, keep=bool(runner and live and runner.job.finished))

    def pod_removed(self, pod: Pod) -> None:
        uid = self._owner(pod) or ""
        self._context.nodes.forget_pod(pod)
        self._dismissed -= {(pod.metadata.uid, False), (pod.metadata.uid, True)}
        if self._pods.get(uid, {}).pop(pod.metadata.uid, None) and not self._pods[uid]:
            del self._pods[uid]
        runner = self._runner(uid)
        if runner and runner.group and (slot := runner.group.slots.claim(pod)):
            runner.group.pod_deleted(slot)
        elif runner and runner.compiler and (size := compile_pods.size_of(pod)):
            runner.compiler.pod_deleted(size)

    def deliver(self, actions: list[act.Action], changed: list[str]) -> None:
        for action in actions:
            if isinstance(action, act.Quarantine):
                self._quarantine(action)
            elif runner := self._runner(action.job):
                runner.take(action)
                changed.append(action.job)
                if isinstance(action, act.Evict) and (preemptor := self._runner(action.preemptor)):
                    runner.follow(preemptor)
        for uid in changed:
            if runner := self._runner(uid):
                runner.wake()
                if uid not in self._context.driver.core.jobs:
                    del self._runners[uid]

    async def sweep(self) -> None:
        """A waiting job's reason changes with the fleet, without any event of its own."""
        state, versions, sweeps = self._context.driver.core.state, dict[str, object](), 0
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            sweeps += 1
            current = {
                family: (state.fleet.pool(family).version, *state.reservations.get(family, ()))
                for family in state.line.families()
            }
            moved = {family for family, version in current.items() if versions.get(family) != version}
            versions = dict(current)
            if moved or sweeps % UNSEEN_SWEEPS == 0:
                for runner in self._runners.values():
                    if runner.job.stage is Stage.QUEUED and runner.job.family in moved:
                        runner.wake_in_time()
                    if runner.group and sweeps % UNSEEN_SWEEPS == 0:
                        runner.group.slots.look_for_unseen()

    def _owner(self, pod: Pod) -> str | None:
        """The UID of the job that a controller made the pod for, whatever labels others put on theirs."""
        uid = pod.metadata.labels.get(names.JOB_UID_LABEL)
        if uid is None or (key_of(pod) is None and compile_pods.size_of(pod) is None):
            return None
        runner = self._runner(uid)
        return uid if runner is None or runner.job.spec.namespace == pod.metadata.namespace else None

    def _runner(self, uid: str) -> JobReconciler | None:
        if uid not in self._runners and (submission := self._submissions.get(uid)) and submission.runner:
            self._runners[uid] = submission.runner
        return self._runners.get(uid)

    def _dismiss(self, pod: Pod, keep: bool) -> None:
        """A pod outside the recorded placement is deleted; a finished job's is only ended."""
        context, metadata = self._context, pod.metadata
        if metadata.deletion_timestamp or (keep and pod.finished) or (metadata.uid, keep) in self._dismissed:
            return
        self._dismissed.add((metadata.uid, keep))
        owner, path = metadata.labels[names.JOB_UID_LABEL], paths.pods(metadata.namespace, metadata.name)
        if keep:
            context.writer.submit(
                owner, partial(end_pod, context, metadata.namespace, metadata.name, metadata.uid)
            )
        else:
            context.writer.submit(owner, lambda: ignore_gone(context.client.delete(path, metadata.uid)))

    def _quarantine(self, action: act.Quarantine) -> None:
        context, until = self._context, action.until and names.format_time(action.until)
        patch = {"metadata": {"annotations": {names.QUARANTINE_ANNOTATION: until}}}
        context.writer.submit(
            "", lambda: ignore_gone(context.client.patch(paths.nodes(action.host), patch, type=bytes))
        )
        if until:
            log.warning("quarantined host %s until %s", action.host, until)
            about = {"apiVersion": "v1", "kind": "Node", "name": action.host, "uid": action.host}
            undo = f"kubectl annotate node {action.host} {names.QUARANTINE_ANNOTATION}-"
            context.recorder.record(
                about, "Quarantined", f"it keeps failing first; to undo: {undo}", warning=True
            )
