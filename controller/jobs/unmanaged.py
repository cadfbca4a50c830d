"""A job that may have pods, but that the controller cannot take over.

Its record may be damaged or come from a newer release, its spec may no longer be valid, or it may keep
causing internal errors. Its pods go on running, so that an operator has time to repair the cause without
losing the run. It is given up when its owner cancels or suspends it, or after `unmanagedTimeout`.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from sliceway.api.durations import parse_duration
from sliceway.api.errors import InputError
from sliceway.api.names import format_time, parse_time
from sliceway.controller.context import Context
from sliceway.controller.jobs import parsing
from sliceway.controller.jobs.status_writer import JobObject, StatusWriter
from sliceway.kube.client import Json
from sliceway.scheduler import Reason

log = logging.getLogger(__name__)

# Its lastTransitionTime carries the deadline from one leader to the next.
CONDITION = "Managed"


class UnmanagedJob:
    """Says in the job's status why it is not managed, and calls `give_up` when the wait is over."""

    def __init__(self, context: Context, job: JobObject, status: StatusWriter, cause: str) -> None:
        self.cause = cause
        self._context = context
        self._status = status
        self._stopped = asyncio.Event()
        self.edited(job)
        log.error("leaving the job and its pods as they are: %s", cause, extra={"job": job.title})
        context.recorder.record(status.reference, Reason.NOT_MANAGED, cause, warning=True)

    def edited(self, job: JobObject) -> None:
        controls = parsing.read_controls(job)
        if controls.cancel or controls.suspend:
            self._stopped.set()

    async def run(self, give_up: Callable[[], None]) -> None:
        before = self._status.written
        since = _unmanaged_since(before)
        deadline = since + parse_duration(self._context.config.unmanaged_timeout)
        message = f"{self.cause}; any pods are left running until {format_time(deadline)}, and then it fails"
        condition = {
            "type": CONDITION,
            "status": "False",
            "reason": Reason.NOT_MANAGED.value,
            "lastTransitionTime": format_time(since),
        }
        others = [each for each in before.get("conditions", ()) if each["type"] != CONDITION]
        await self._status.write(
            before
            | {"reason": Reason.NOT_MANAGED.value, "message": message, "conditions": [*others, condition]}
        )
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopped.wait(), deadline - time.time())
        give_up()


def _unmanaged_since(status: Json) -> float:
    now = time.time()
    for condition in status.get("conditions", ()):
        if condition["type"] == CONDITION:
            with suppress(InputError):
                return min(now, parse_time(condition.get("lastTransitionTime") or ""))
    return now
