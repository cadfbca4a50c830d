"""What the parts of the controller share during one term as leader."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass

from sliceway.controller.capacity.provisioner import Provisioner
from sliceway.controller.cluster.nodes import Nodes
from sliceway.controller.config import Config
from sliceway.controller.coordinator.credentials import CoordinatorCredentials
from sliceway.controller.driver import Driver
from sliceway.controller.runtime.error_guard import ErrorGuard
from sliceway.controller.runtime.event_recorder import EventRecorder
from sliceway.controller.runtime.metrics import Metrics
from sliceway.controller.runtime.work_queue import FairWorkQueue
from sliceway.kube.client import Client
from sliceway.topology.catalogue import Catalogue


@dataclass(frozen=True, slots=True, kw_only=True)
class Context:
    """Built once for each term, in `leader.py`, and dropped when the term ends."""

    config: Config
    catalogue: Catalogue
    client: Client
    identity: CoordinatorCredentials
    epoch: int  # the Lease's count of leaders
    guard: ErrorGuard
    driver: Driver
    nodes: Nodes
    provisioner: Provisioner
    writer: FairWorkQueue
    recorder: EventRecorder
    metrics: Metrics
    status_writes: asyncio.Semaphore
    recovery_writes: asyncio.Semaphore  # separate, so that a recovery never waits behind many admissions
    tasks: asyncio.TaskGroup

    def spawn(self, work: Coroutine[None, None, None], job: str | None = None) -> asyncio.Task[None] | None:
        """Run `work`, guarded, for the job with this UID. After the term has ended, this starts nothing."""
        guarded = self.guard.run(work, job)
        try:
            task = self.tasks.create_task(guarded)
        except RuntimeError:
            guarded.close()
            work.close()
            return None
        task.add_done_callback(lambda _: work.close())  # it may be cancelled before it starts
        return task
