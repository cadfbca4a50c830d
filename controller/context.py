"""What the parts of one term as leader share."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass

from sliceway.controller.cluster.nodes import Nodes
from sliceway.controller.config import Config
from sliceway.controller.coordinator.credentials import CoordinatorCredentials
from sliceway.controller.driver import Driver
from sliceway.controller.runtime.event_recorder import EventRecorder
from sliceway.controller.runtime.metrics import Metrics
from sliceway.controller.runtime.work_queue import FairWorkQueue
from sliceway.kube.client import Client
from sliceway.topology.catalogue import Catalogue


class LeadershipLost(Exception):
    """Another controller leads, or may."""


@dataclass(frozen=True, slots=True)
class Context:
    config: Config
    catalogue: Catalogue
    client: Client
    identity: CoordinatorCredentials
    epoch: int
    driver: Driver
    nodes: Nodes
    writer: FairWorkQueue
    recorder: EventRecorder
    metrics: Metrics
    status_writes: asyncio.Semaphore
    recovery_writes: asyncio.Semaphore  # apart, so that a recovery never waits behind a burst of admissions
    tasks: asyncio.TaskGroup

    def spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None] | None:
        """Run it until the term ends. Callbacks may still arrive after that, and start nothing."""
        try:
            return self.tasks.create_task(work)
        except RuntimeError:
            work.close()
            return None
