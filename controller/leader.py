"""One term as leader: list everything, rebuild the core from it, then follow the changes."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any, TypeVar

from sliceway.api import names
from sliceway.controller.capacity.provisioner import Provisioner
from sliceway.controller.cluster import resource_quotas, withheld_chips
from sliceway.controller.cluster.nodes import Nodes
from sliceway.controller.cluster.queues import QueueObject, Queues
from sliceway.controller.cluster.resource_quotas import QuotaObject
from sliceway.controller.config import Config
from sliceway.controller.context import Context
from sliceway.controller.coordinator import credentials, service
from sliceway.controller.coordinator.peers import Peers
from sliceway.controller.driver import Driver
from sliceway.controller.jobs import forecaster
from sliceway.controller.jobs.controller import JobController
from sliceway.controller.jobs.status_writer import JobObject
from sliceway.controller.runtime.error_guard import ErrorGuard, ErrorHistory
from sliceway.controller.runtime.event_recorder import EventRecorder
from sliceway.controller.runtime.metrics import Metrics
from sliceway.controller.runtime.work_queue import FairWorkQueue
from sliceway.controller.serving.controller import ReplicaAction, ServingController
from sliceway.controller.usage import UsageRecorder
from sliceway.kube import paths
from sliceway.kube.client import Client
from sliceway.kube.objects import Node, Pod
from sliceway.kube.priority_classes import Priorities, PriorityClass
from sliceway.kube.serving import FIELD_SELECTOR, ServingPod, is_own_pod
from sliceway.kube.watch import Watch
from sliceway.scheduler import JobError, Scheduler
from sliceway.scheduler import actions as act

log = logging.getLogger(__name__)

Watched = JobObject | Pod | ServingPod | Node | QueueObject | QuotaObject | PriorityClass
T = TypeVar("T", JobObject, Pod, ServingPod, Node, QueueObject, QuotaObject, PriorityClass)
CONCURRENT_STATUS_WRITES = 16


async def lead(
    config: Config, client: Client, epoch: int, metrics: Metrics, serving: asyncio.Event, errors: ErrorHistory
) -> None:
    """Runs until it is cancelled, or raises. `serving` is set once agents can connect."""
    identity = await credentials.load_or_create(client, config.namespace)
    catalogue = config.catalogue()
    guard = ErrorGuard(errors)

    def deliver(actions: list[act.Action], changed: list[str]) -> None:
        term.jobs.deliver(actions, changed)
        term.replicas.deliver([each for each in actions if isinstance(each, ReplicaAction)])

    driver = Driver(Scheduler(config.settings(), config.policy()), deliver, guard, metrics.decisions.observe)
    fenced = client.fenced(guard.check)
    nodes = Nodes(catalogue, driver)
    writer = FairWorkQueue(config.concurrent_writes, guard)
    try:
        async with asyncio.TaskGroup() as tasks:
            context = Context(
                config=config,
                catalogue=catalogue,
                client=fenced,
                identity=identity,
                epoch=epoch,
                guard=guard,
                driver=driver,
                nodes=nodes,
                provisioner=Provisioner(config, catalogue, fenced, driver, writer, nodes.hosts),
                writer=writer,
                recorder=EventRecorder(client),
                metrics=metrics,
                status_writes=asyncio.Semaphore(CONCURRENT_STATUS_WRITES),
                recovery_writes=asyncio.Semaphore(CONCURRENT_STATUS_WRITES),
                tasks=tasks,
            )
            term = _Term(context)
            context.spawn(term.start(serving))
            await guard.failed
    finally:
        driver.stop()
        metrics.driver = None


class _Term:
    """Connects the watches to the parts of the controller, and starts those in order."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._priorities = Priorities()
        self._queues = Queues(context)
        self._usage = UsageRecorder(context)
        self.jobs = JobController(context, self._priorities, self._usage)
        self.replicas = ServingController(context)
        self._rebuilt = False

    async def start(self, serving: asyncio.Event) -> None:
        context = self._context
        jobs = self.jobs
        quotas = context.nodes.quotas

        # 1. List everything. All but jobs and pods reach the core as they arrive.
        job_watch = self._watch(paths.jobs(), JobObject, jobs.changed, jobs.removed)
        pod_watch = self._watch(paths.pods(), Pod, self._pod_changed, self._pod_removed)
        serving_watch = self._watch(
            paths.pods(), ServingPod, self.replicas.changed, self.replicas.removed, FIELD_SELECTOR
        )
        watches: list[Watch[Any]] = [
            job_watch,
            pod_watch,
            serving_watch,
            self._watch(paths.nodes(), Node, context.nodes.changed, context.nodes.removed),
            self._watch(resource_quotas.PATH, QuotaObject, quotas.changed, quotas.removed),
            self._watch(paths.queues(), QueueObject, self._queues.changed, self._queues.removed),
            self._watch(paths.priority_classes(), PriorityClass, self._class_changed, self._class_removed),
        ]
        for watch in watches:
            context.spawn(watch.run())
        for watch in watches:
            await watch.synced.wait()

        # 2. Rebuild the jobs from their records and their pods.
        await jobs.read_ahead(self._trusted(job_watch))
        try:
            jobs.take_over(
                self._trusted(job_watch), [pod for pod in self._trusted(pod_watch) if not _serves(pod)]
            )
        except JobError as error:
            context.guard.fail(error, error.job)
        self.replicas.take_over(self._trusted(serving_watch))
        context.guard.check()
        self._rebuilt = True
        await jobs.start()

        # 3. Serve.
        context.metrics.driver = context.driver
        peers = Peers(context.guard, jobs.find_pod)
        context.spawn(service.serve(context.config.coordinator.listen, context.identity, peers, serving))
        for work in (context.writer.run(), context.recorder.run(), jobs.sweep(), self._queues.report_use()):
            context.spawn(work)
        context.spawn(self.replicas.sweep())
        context.spawn(self._usage.run())
        context.spawn(withheld_chips.publish(context))
        context.spawn(forecaster.run(context.driver, jobs.reexplain))
        for work in context.provisioner.watches():
            context.spawn(work)
        log.info(
            "leading, in epoch %d, with %d hosts and %d jobs",
            context.epoch,
            len(context.nodes.hosts),
            context.driver.core.job_count(),
        )

    def _watch(
        self,
        path: str,
        kind: type[T],
        changed: Callable[[T], None],
        removed: Callable[[T], None],
        fields: str | None = None,
    ) -> Watch[T]:
        """A watch whose callbacks are guarded. Jobs and pods are passed on only after the rebuilding."""
        needs_rebuilding = kind in (JobObject, Pod, ServingPod)

        def guarded(callback: Callable[[T], None]) -> Callable[[T], None]:
            def call(thing: T) -> None:
                if (self._rebuilt or not needs_rebuilding) and self._is_trusted(thing):
                    with self._context.guard.working_for(self._suspect(thing)):
                        callback(thing)

            return call

        return Watch(
            self._context.client, path, kind, guarded(changed), guarded(removed), fieldSelector=fields
        )

    def _pod_changed(self, pod: Pod) -> None:
        if not _serves(pod):
            self.jobs.pod_changed(pod)

    def _pod_removed(self, pod: Pod) -> None:
        if not _serves(pod):
            self.jobs.pod_removed(pod)
        else:  # it may have been counted under earlier labels
            self._context.nodes.forget_pod(pod)

    def _trusted(self, watch: Watch[T]) -> list[T]:
        return [thing for thing in watch.objects.values() if self._is_trusted(thing)]

    def _is_trusted(self, thing: Watched) -> bool:
        history = self._context.guard.history
        if isinstance(thing, JobObject):
            return not history.is_ignored(thing.metadata.uid)
        return not history.is_skipped(_subject(thing))

    def _suspect(self, thing: Watched) -> str:
        """Whom an error counts against. Skipping one pod of a job would only get the pod replaced."""
        job = thing.metadata.labels.get(names.JOB_UID_LABEL) if isinstance(thing, Pod) else None
        return job if job and self._context.driver.core.knows(job) else _subject(thing)

    def _class_changed(self, priority: PriorityClass) -> None:
        self._priorities.changed(priority)
        self.jobs.priorities_changed()

    def _class_removed(self, priority: PriorityClass) -> None:
        self._priorities.removed(priority)
        self.jobs.priorities_changed()


def _serves(pod: Pod) -> bool:
    """Such pods have a watch of their own, which reads more of them."""
    return pod.spec.scheduler_name == names.SCHEDULER_NAME and not is_own_pod(pod.metadata)


def _subject(thing: Watched) -> str:
    """A skipped queue gets another chance when its spec is edited."""
    metadata = thing.metadata
    return f"{metadata.uid}/{metadata.generation}" if isinstance(thing, QueueObject) else metadata.uid
