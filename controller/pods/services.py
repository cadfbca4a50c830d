"""The headless Services through which pods without an agent find each other. There is one for each slice."""

import asyncio
from functools import partial

from sliceway.api import names
from sliceway.controller.context import Context
from sliceway.controller.pods import specs
from sliceway.kube import paths
from sliceway.kube.errors import ignore_gone
from sliceway.render.resolved_job import ResolvedJob

CHECKED_AT_A_TIME = 8


class Services:
    """Creates one job's Services as its pods need them, and again if they are deleted."""

    def __init__(self, context: Context, job: ResolvedJob) -> None:
        self._context = context
        self._job = job
        self._checked: set[int] = set()  # slice indexes, since the last launch
        self._next_to_check = 0
        self._removed = False
        self._one_at_a_time = asyncio.Lock()

    def forget(self) -> None:
        """Somebody may have deleted them, so each is looked for again before its slice's next pod is made."""
        self._checked.clear()

    async def ensure(self, index: int) -> None:
        async with self._one_at_a_time:
            if index not in self._checked:
                await self._create_if_missing(index)
                self._checked.add(index)

    def check_some(self, slices: int) -> None:
        """Services are not watched, so a running job's are looked for in turn."""
        for _ in range(min(slices, CHECKED_AT_A_TIME)):
            self._next_to_check = (self._next_to_check + 1) % slices
            self._context.writer.submit(self._job.uid, partial(self._create_if_missing, self._next_to_check))

    def remove(self) -> None:
        self._removed = True
        client = self._context.client
        path = paths.services(self._job.namespace)
        selector = f"{names.JOB_UID_LABEL}={self._job.uid}"
        self._context.writer.submit(
            self._job.uid, lambda: ignore_gone(client.delete(path, labelSelector=selector))
        )

    async def _create_if_missing(self, index: int) -> None:
        client = self._context.client
        namespace = self._job.namespace
        body = specs.service(self._job, index)
        # Asked for first, because a full ResourceQuota refuses even a Service that exists.
        exists = await ignore_gone(client.get(paths.services(namespace, body["metadata"]["name"]), bytes))
        if not exists and not self._removed:
            await ignore_gone(client.create(paths.services(namespace), body, type=bytes))
