"""What the parts of one term as leader share."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass

from sliceway.controller.cluster.nodes import Nodes
from sliceway.controller.config import Config
from sliceway.controller.coordinator.credentials import Identity
from sliceway.controller.driver import Driver
from sliceway.controller.runtime.event_recorder import Announcer
from sliceway.controller.runtime.metrics import Metrics
from sliceway.controller.runtime.work_queue import Writer
from sliceway.kube.client import Client
from sliceway.topology.catalogue import Catalogue


class Deposed(Exception):
    """Another controller leads, or may."""


@dataclass(frozen=True, slots=True)
class Context:
    config: Config
    catalogue: Catalogue
    client: Client
    identity: Identity
    epoch: int
    driver: Driver
    nodes: Nodes
    writer: Writer
    announcer: Announcer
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
