"""One term as leader: list everything, rebuild the core from it, then follow the changes."""

import asyncio
import logging
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from sliceway.controller.cluster.nodes import Nodes
from sliceway.controller.cluster.queues import QueueObject, Queues
from sliceway.controller.config import Config
from sliceway.controller.context import Context
from sliceway.controller.coordinator import credentials as identities
from sliceway.controller.coordinator import service
from sliceway.controller.driver import Driver
from sliceway.controller.jobs.controller import JobController
from sliceway.controller.jobs.status_writer import JobObject
from sliceway.controller.runtime.event_recorder import EventRecorder
from sliceway.controller.runtime.metrics import Metrics
from sliceway.controller.runtime.work_queue import FairWorkQueue
from sliceway.kube import paths
from sliceway.kube.client import Client
from sliceway.kube.objects import Node, Pod
from sliceway.kube.priority_classes import Priorities, PriorityClass
from sliceway.kube.watch import Watch
from sliceway.scheduler.core import Scheduler

log = logging.getLogger(__name__)

T = TypeVar("T")
CONCURRENT_STATUS_WRITES = 16


async def lead(
    config: Config,
    client: Client,
    epoch: int,
    metrics: Metrics,
    serving: asyncio.Event,
    skipped: Collection[str],
) -> None:
    """Runs until it is cancelled, or raises."""
    identity = await identities.load_or_create(client, config.namespace)
    catalogue, priorities, rebuilt = config.catalogue(), Priorities(), False
    driver = Driver(Scheduler(config.settings()), lambda actions, changed: jobs.deliver(actions, changed))

    def once_rebuilt(callback: Callable[[T], None]) -> Callable[[T], None]:
        return lambda thing: callback(thing) if rebuilt else None

    def reprioritise(change: Callable[[PriorityClass], None]) -> Callable[[PriorityClass], None]:
        def apply(priority: PriorityClass) -> None:
            change(priority)
            jobs.priorities_changed()

        return apply

    try:
        async with asyncio.TaskGroup() as tasks:
            nodes, writer, recorder = (
                Nodes(catalogue, driver),
                FairWorkQueue(config.concurrent_writes),
                EventRecorder(client),
            )
            status_writes = asyncio.Semaphore(CONCURRENT_STATUS_WRITES)
            recovery_writes = asyncio.Semaphore(CONCURRENT_STATUS_WRITES)
            context = Context(
                config,
                catalogue,
                client,
                identity,
                epoch,
                driver,
                nodes,
                writer,
                recorder,
                metrics,
                status_writes,
                recovery_writes,
                tasks,
            )
            jobs, queues = JobController(context, priorities), Queues(context)
            job_watch = Watch(
                client, paths.jobs(), JobObject, once_rebuilt(jobs.changed), once_rebuilt(jobs.removed)
            )
            pod_watch = Watch(
                client, paths.pods(), Pod, once_rebuilt(jobs.pod_changed), once_rebuilt(jobs.pod_removed)
            )
            watches: list[Watch[Any]] = [
                job_watch,
                pod_watch,
                Watch(client, paths.nodes(), Node, nodes.changed, nodes.removed),
                Watch(client, paths.queues(), QueueObject, queues.changed, queues.removed),
                Watch(
                    client,
                    paths.priority_classes(),
                    PriorityClass,
                    reprioritise(priorities.changed),
                    reprioritise(priorities.removed),
                ),
            ]
            for watch in watches:
                tasks.create_task(watch.run())
            for watch in watches:
                await watch.synced.wait()

            jobs.take_over(list(job_watch.objects.values()), list(pod_watch.objects.values()), skipped)
            rebuilt, metrics.core = True, driver.core
            agents = service.serve(config.coordinator.listen, identity, jobs.group, serving)
            for work in (agents, writer.run(), recorder.run(), jobs.sweep(), queues.report_use()):
                tasks.create_task(work)
            log.info(
                "leading, in epoch %d, with %d hosts and %d jobs",
                epoch,
                len(nodes.hosts),
                len(driver.core.jobs),
            )
            await driver.broken
    finally:
        driver.stop()
        metrics.core = None
