"""Whether a controller is running, judged by its Lease.

This machine's clock may differ from the leader's, so the Lease's times are never compared with it. As for
a candidate, the leader is gone once the Lease has been seen to stand still for its whole duration.
"""

import asyncio
import time
from contextlib import suppress
from enum import StrEnum

from sliceway.api.names import CONTROLLER, SYSTEM_NAMESPACE
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client
from sliceway.kube.objects import PartialObject

_POLL_SECONDS = 2
_ANSWER_SECONDS = 10
_LONGEST_DURATION = 600  # whatever the Lease claims


class ControllerState(StrEnum):
    """What the Lease says."""

    RUNNING = "running"
    ABSENT = "absent"
    UNKNOWN = "unknown"  # the user may not read the Lease


class _Spec(PartialObject, frozen=True):
    holder_identity: str = ""
    renew_time: str | None = None
    lease_duration_seconds: int = 0


class _Lease(PartialObject, frozen=True):
    spec: _Spec = _Spec()


class ControllerMonitor:
    """`run` keeps `state` up to date. While the API server gives no answer, `state` stays as it was."""

    def __init__(self, client: Client) -> None:
        self.state = ControllerState.RUNNING
        self._client = client
        self._last: _Spec | None = None
        self._unchanged_since = 0.0

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            await self.check()

    async def check(self) -> None:
        asked_at = time.monotonic()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_ANSWER_SECONDS):
                    lease = await self._client.get(paths.leases(SYSTEM_NAMESPACE, CONTROLLER), _Lease)
                self._judge(lease.spec, asked_at)
        except ApiError as error:
            by_status = {403: ControllerState.UNKNOWN, 404: ControllerState.ABSENT}
            self.state = by_status.get(error.status, self.state)

    def _judge(self, spec: _Spec, asked_at: float) -> None:
        if spec != self._last:
            self._last, self._unchanged_since = spec, time.monotonic()
        expired = asked_at - self._unchanged_since > min(spec.lease_duration_seconds, _LONGEST_DURATION)
        leads = spec.holder_identity and not expired
        self.state = ControllerState.RUNNING if leads else ControllerState.ABSENT
