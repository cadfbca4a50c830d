"""Leader election on a Lease.

No two machines' clocks are compared: a candidate takes over once it has seen the Lease stand still for
its whole duration, and the leader gives up sooner than that, counting from before its last renewal.
"""

import asyncio
import logging
import math
import os
import socket
import time
import uuid
from contextlib import suppress
from datetime import UTC, datetime

from sliceway.kube import paths
from sliceway.kube.client import Client, Json
from sliceway.kube.errors import ApiError

log = logging.getLogger(__name__)

# A Lease that claims to last longer than this, and than our own would, is waited for only this long.
_LONGEST_WAIT = 600
_LARGEST_EPOCH = 2**31 - 1  # leaseTransitions is an int32


class Lease:
    """One candidate's side of the election: `acquire`, then `keep`, then `release`."""

    def __init__(
        self,
        client: Client,
        namespace: str,
        name: str,
        identity: str | None = None,
        *,
        duration: float = 15.0,
        renew_deadline: float | None = None,
        retry: float | None = None,
    ) -> None:
        """The leader renews every `retry` seconds, and stops leading `renew_deadline` after the last."""
        self.identity = identity or f"{socket.gethostname()}_{os.getpid()}_{uuid.uuid4().hex[:8]}"
        self.epoch = 0
        # A fence asks whether the lease is held, so it cannot apply to the writes that get it.
        self._client = client.unfenced()
        self._namespace = namespace
        self._name = name
        self._path = paths.leases(namespace, name)
        self._duration = duration
        self._renew_deadline = renew_deadline or duration * 0.8
        self._retry = retry or duration / 8
        self._held_until = -math.inf
        self._observed: Json | None = None  # the Lease's spec when we last read it
        self._observed_at = 0.0

    @property
    def held(self) -> bool:
        return time.monotonic() < self._held_until

    async def acquire(self) -> int:
        """Waits to become leader. Returns the epoch, which rises with every acquisition."""
        complaint = ""
        while True:
            try:
                async with asyncio.timeout(self._renew_deadline):
                    if await self._try_to_acquire():
                        return self.epoch
            except (ApiError, TimeoutError) as error:
                lost_race = isinstance(error, ApiError) and error.status == 409
                if not lost_race and complaint != repr(error):
                    complaint = repr(error)
                    log.warning("cannot acquire the lease %s: %s", self._name, str(error) or "timed out")
            await asyncio.sleep(self._retry)

    async def keep(self) -> None:
        """Renews the lease, and returns once it is lost."""
        while self.held:
            await asyncio.sleep(min(self._retry, self._held_until - time.monotonic()))
            if not self.held:
                break
            began = time.monotonic()
            try:
                async with asyncio.timeout(self._held_until - began):
                    await self._update_own({"renewTime": _now()})
            except TimeoutError:
                break
            except ApiError as error:
                if error.status in (404, 422):  # it was deleted, or another candidate holds it
                    break
                log.warning("cannot renew the lease %s: %s", self._name, error)
            else:
                # Once `held` has been false it stays so: writes may have been refused meanwhile.
                if self.held:
                    self._held_until = began + self._renew_deadline
        self._held_until = -math.inf

    async def release(self) -> None:
        """Lets the next leader start at once. If the server does not answer, the lease just runs out."""
        self._held_until = -math.inf
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(2):
                await self._update_own({"holderIdentity": ""})

    async def _try_to_acquire(self) -> bool:
        try:
            lease = await self._client.get(self._path)
        except ApiError as error:
            if error.status != 404:
                raise
            lease = {"metadata": {"name": self._name}}
        exists = "uid" in lease["metadata"]

        if exists and lease.get("spec") != self._observed:
            self._observed, self._observed_at = lease.get("spec"), time.monotonic()
        # If the Lease was deleted, its last holder may not know yet, and its epoch must still be passed.
        spec = self._observed or {}
        claimed = spec.get("leaseDurationSeconds", self._duration)
        expiry = self._observed_at + min(claimed, max(_LONGEST_WAIT, self._duration))
        if spec.get("holderIdentity") not in (None, "", self.identity) and time.monotonic() < expiry:
            return False

        epoch = max(self.epoch, spec.get("leaseTransitions", 0)) % _LARGEST_EPOCH + 1
        lease["metadata"].pop("managedFields", None)  # the server keeps its own, and ours may have been cut
        lease["spec"] = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": math.ceil(self._duration),
            "leaseTransitions": epoch,
            "acquireTime": _now(),
            "renewTime": _now(),
        }
        began = time.monotonic()
        if exists:
            await self._client.replace(self._path, lease, type=bytes)
        else:
            await self._client.create(paths.leases(self._namespace), lease, type=bytes)
        self.epoch = epoch
        self._held_until = began + self._renew_deadline
        return self.held

    async def _update_own(self, fields: dict[str, str]) -> None:
        """Tests the holder rather than the resourceVersion, so that a lost reply does not lose the lease."""
        patch = [
            {"op": "test", "path": "/spec/holderIdentity", "value": self.identity},
            {"op": "test", "path": "/spec/leaseTransitions", "value": self.epoch},
            *({"op": "add", "path": f"/spec/{name}", "value": value} for name, value in fields.items()),
        ]
        await self._client.patch(self._path, patch, "json", type=bytes)


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
