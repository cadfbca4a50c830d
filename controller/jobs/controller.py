"""All jobs: routes each object, pod, agent and action to the job that it belongs to."""

import asyncio
import time
from collections import defaultdict
from functools import partial
from itertools import count

from sliceway.api import names
from sliceway.controller.cluster.node_annotations import annotate_node
from sliceway.controller.context import Context
from sliceway.controller.coordinator.workers import WorkerGroup
from sliceway.controller.jobs.arrivals import Arrivals
from sliceway.controller.jobs.dry_run import DryRunValidator
from sliceway.controller.jobs.reconciler import JobReconciler, JobRuntime
from sliceway.controller.jobs.refresh import refresh_stalest
from sliceway.controller.jobs.spec_handler import JobSpecHandler
from sliceway.controller.jobs.status_writer import JobObject
from sliceway.controller.pods import compile as compile_pods
from sliceway.controller.pods.folder_writers import FolderWriters
from sliceway.controller.pods.reconciler import end_pod
from sliceway.controller.pods.slot import key_of
from sliceway.controller.usage import UsageRecorder
from sliceway.kube import paths
from sliceway.kube.errors import ignore_gone
from sliceway.kube.objects import Pod
from sliceway.kube.priority_classes import Priorities
from sliceway.scheduler import actions as act
from sliceway.scheduler.coordination import PodKey
from sliceway.worker.protocol import coordinator_pb2 as pb

SWEEP_SECONDS = 1
SWEEPS_BETWEEN_RESYNCS = 10
EXPLAINED_PER_SWEEP = 100  # waiting jobs whose explanations are worked out again


class JobController:
    """Each job has a `JobSpecHandler`, which reads it, and a `JobReconciler` once the core knows it."""

    def __init__(self, context: Context, priorities: Priorities, usage: UsageRecorder) -> None:
        self._context = context
        self._priorities = priorities
        self._usage = usage
        self._validator = DryRunValidator(context.client, context.nodes)
        self._arrivals = Arrivals()
        self._handlers: dict[str, JobSpecHandler] = {}
        self._reconcilers: dict[str, JobReconciler] = {}  # also of deleted jobs, until their pods have gone
        self._to_resync: set[str] = set()  # jobs that have had actions, until they end and have no pods
        self._pods: defaultdict[str, dict[str, Pod]] = defaultdict(dict)  # by job, then by UID
        self._terminated: set[tuple[str, bool]] = set()  # pods' UIDs, and whether they were to be kept
        self._read_ahead: dict[tuple[str, str], JobSpecHandler] = {}
        self._reissued: list[act.Action] = []  # what the last leader may have left undone
        self._folder_writers = FolderWriters(context.driver.tell, context.config.settings().stop_timeout)

    async def read_ahead(self, jobs: list[JobObject]) -> None:
        """Reads the jobs one at a time. `take_over` cannot pause, and the Lease must be renewed meanwhile."""
        for job in jobs:
            with self._context.guard.working_for(job.metadata.uid):
                self._read_ahead[_version_of(job)] = self._new_handler(job)
            await asyncio.sleep(0)

    def take_over(self, jobs: list[JobObject], pods: list[Pod]) -> None:
        """Rebuilds everything from the lists. Nothing is decided until `start`."""
        driver = self._context.driver
        working_for = self._context.guard.working_for
        by_age = sorted(
            jobs, key=lambda job: (job.metadata.creation_timestamp, int(job.metadata.resource_version))
        )
        for job in by_age:
            if not job.metadata.deletion_timestamp:
                with working_for(job.metadata.uid):
                    handler = self._read_ahead.get(_version_of(job)) or self._new_handler(job)
                    self._handlers[job.metadata.uid] = handler
        self._read_ahead.clear()

        recorded = [
            (uid, each.core_spec(), each.record) for uid, each in self._handlers.items() if each.record
        ]
        for uid, spec, record in recorded:
            self._arrivals.recall(spec.namespace, record.memory.submitted_at)
            with working_for(uid):
                self._context.nodes.recall(spec.shape, [*record.slices, *record.spares])
        self._reissued = driver.core.take_over(recorded, time.time())
        pods_of = defaultdict(list)
        for pod in pods:
            pods_of[self._owner(pod), pod.metadata.namespace].append(pod)
        for uid, spec, _ in recorded:
            with working_for(uid):
                reconciler = self._reconcilers[uid] = self._handlers[uid].attach_reconciler()
                if reconciler.runtime:
                    reconciler.runtime.pods.adopt(pods_of[uid, spec.namespace])
        views = [reconciler.job for reconciler in self._reconcilers.values()]
        self._context.provisioner.take_over([record for _, _, record in recorded], views)
        for pod in pods:
            with working_for(self._owner(pod) or pod.metadata.uid):
                self.pod_changed(pod)
        for uid, handler in self._handlers.items():
            with working_for(uid):
                if uid in self._reconcilers:
                    handler.resume()
                else:
                    handler.submit()

    async def start(self) -> None:
        """Lets the core decide, once the dry runs have said again what each job's pods need."""
        await self._validator.settled()
        for uid, handler in self._handlers.items():
            with self._context.guard.working_for(uid):
                handler.hold_if_unchecked()
        self._context.driver.start(self._reissued)

    def find_pod(self, uid: str, hello: pb.Hello) -> tuple[WorkerGroup, PodKey] | None:
        """The job's agents and the pod that an agent names, if that very pod is in the job's placement."""
        runtime = self._runtime(uid)
        slot = runtime.pods.by_name.get(hello.pod) if runtime else None
        return (runtime.workers, slot.key) if runtime and slot and slot.uid == hello.pod_uid != "" else None

    # Jobs.

    def changed(self, job: JobObject) -> None:
        uid = job.metadata.uid
        if job.metadata.deletion_timestamp:
            self.removed(job)
        elif uid in self._handlers:
            self._handlers[uid].edited(job)
        else:
            self._handlers[uid] = self._new_handler(job)
            self._handlers[uid].submit()

    def removed(self, job: JobObject) -> None:
        uid = job.metadata.uid
        if handler := self._handlers.pop(uid, None):
            self._usage.job_deleted(uid)
            handler.withdraw()
        runtime = self._runtime(uid)
        for pod in self._pods.get(uid, {}).values():
            slot = runtime and runtime.pods.by_name.get(pod.metadata.name)
            if not slot or slot.released:  # the others go when the core releases them
                self._terminate(pod, keep=False)

    def priorities_changed(self) -> None:
        for uid, handler in self._handlers.items():
            with self._context.guard.working_for(uid):
                handler.follow_priority()

    def _new_handler(self, job: JobObject) -> JobSpecHandler:
        return JobSpecHandler(
            self._context, self._validator, self._arrivals, self._priorities, job, self._entered
        )

    def _entered(self, uid: str) -> None:
        """The core has been told of the job."""
        reconciler = self._handlers[uid].reconciler
        assert reconciler is not None
        self._reconcilers[uid] = reconciler
        for pod in list(self._pods.get(uid, {}).values()):
            self.pod_changed(pod)

    # Pods.

    def pod_changed(self, pod: Pod) -> None:
        uid = self._owner(pod)
        if uid is None:
            self._context.nodes.count_pod(pod)
            return
        self._pods[uid][pod.metadata.uid] = pod
        runtime = self._runtime(uid)
        if runtime and runtime.pods.pod_changed(pod):
            return
        self._context.nodes.count_pod(pod)
        handler = self._handlers.get(uid)
        if handler is None or handler.unmanaged or self._folder_writers.knows(pod):
            self._folder_writers.pod_changed(pod, time.time())
        if handler and handler.unmanaged:
            return
        if handler and runtime and compile_pods.size_of(pod):
            runtime.compile_pods.pod_changed(pod)
        else:
            self._terminate(pod, keep=handler is not None and handler.finished)

    def pod_removed(self, pod: Pod) -> None:
        uid = self._owner(pod) or ""
        self._context.nodes.forget_pod(pod)
        self._folder_writers.pod_removed(pod)
        self._terminated -= {(pod.metadata.uid, False), (pod.metadata.uid, True)}
        if self._pods.get(uid, {}).pop(pod.metadata.uid, None) and not self._pods[uid]:
            del self._pods[uid]
        runtime = self._runtime(uid)
        if runtime and not runtime.pods.pod_deleted(pod) and (size := compile_pods.size_of(pod)):
            runtime.compile_pods.pod_deleted(size, pod)

    def _owner(self, pod: Pod) -> str | None:
        """The UID of the job that a controller made the pod for, whatever labels others put on theirs."""
        uid = pod.metadata.labels.get(names.JOB_UID_LABEL)
        if uid is None or (key_of(pod) is None and compile_pods.size_of(pod) is None):
            return None
        reconciler = self._reconcilers.get(uid)
        return uid if reconciler is None or reconciler.job.spec.namespace == pod.metadata.namespace else None

    def _runtime(self, uid: str) -> JobRuntime | None:
        reconciler = self._reconcilers.get(uid)
        return reconciler.runtime if reconciler else None

    def _terminate(self, pod: Pod, keep: bool) -> None:
        """Deletes a pod that is in no placement. With `keep`, as for a finished job's, only ends it."""
        context = self._context
        metadata = pod.metadata
        if metadata.deletion_timestamp or (keep and pod.finished) or (metadata.uid, keep) in self._terminated:
            return
        self._terminated.add((metadata.uid, keep))
        owner = metadata.labels[names.JOB_UID_LABEL]
        if keep:
            context.writer.submit(
                owner, partial(end_pod, context, metadata.namespace, metadata.name, metadata.uid)
            )
        else:
            path = paths.pods(metadata.namespace, metadata.name)
            context.writer.submit(owner, lambda: ignore_gone(context.client.delete(path, metadata.uid)))

    # The core's decisions.

    def deliver(self, actions: list[act.Action], changed: list[str]) -> None:
        for action in actions:
            if isinstance(action, act.Bind | act.EvictReplica):
                continue  # the serving controller's
            if isinstance(action, act.Quarantine | act.RecordStrikes):
                annotate_node(self._context, action)
            elif isinstance(action, act.Recheck):
                if handler := self._handlers.get(action.job):
                    handler.recheck()
            elif reconciler := self._reconcilers.get(action.job):
                reconciler.take(action)
                self._to_resync.add(action.job)
                changed.append(action.job)
                if isinstance(action, act.Evict | act.Shrink | act.Move) and (
                    preemptor := self._reconcilers.get(action.preemptor)
                ):
                    reconciler.follow(preemptor)
                elif isinstance(action, act.PredecessorEnded) and (
                    predecessor := self._reconcilers.get(action.predecessor)
                ):
                    # Once its status shows that it has ended it may be deleted, and its outcome with it.
                    predecessor.follow(reconciler)
        for uid in changed:
            if reconciler := self._reconcilers.get(uid):
                reconciler.wake()
                if not self._context.driver.core.knows(uid):
                    del self._reconcilers[uid]

    async def sweep(self) -> None:
        """Catches changes that have no event of their own, such as why a job is waiting."""
        for sweeps in count(1):
            await asyncio.sleep(SWEEP_SECONDS)
            self._folder_writers.forget_overdue(time.time())
            for uid in self._context.driver.core.take_reexplained(EXPLAINED_PER_SWEEP):
                self.reexplain(uid)
            refresh_stalest(self._reconcilers.values())
            if sweeps % SWEEPS_BETWEEN_RESYNCS == 0:
                self._resync()

    def reexplain(self, uid: str) -> None:
        if reconciler := self._reconcilers.get(uid):
            reconciler.wake_in_time()

    def _resync(self) -> None:
        for uid in list(self._to_resync):
            reconciler = self._reconcilers.get(uid)
            runtime = reconciler.runtime if reconciler else None
            if runtime:
                with self._context.guard.working_for(uid):
                    runtime.resync()
            if not reconciler or not runtime or (reconciler.job.finished and not runtime.pods.by_name):
                self._to_resync.discard(uid)


def _version_of(job: JobObject) -> tuple[str, str]:
    return job.metadata.uid, job.metadata.resource_version
