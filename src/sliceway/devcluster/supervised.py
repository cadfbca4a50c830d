"""Keeps one of the dev cluster's programs running, as a Deployment would."""

import asyncio
import logging
import os
import ssl
import time
from contextlib import suppress
from pathlib import Path

import aiohttp

from sliceway import backoff
from sliceway.api.errors import SlicewayError
from sliceway.devcluster.folder import Folder
from sliceway.devcluster.process import Process, StartError
from sliceway.devcluster.services import Service

log = logging.getLogger(__name__)

_READY_SECONDS = 180.0
_STOP_SECONDS = 10.0


class SupervisedService:
    """Starts a service, waits until it is ready, and restarts it if it exits."""

    def __init__(self, service: Service, folder: Folder) -> None:
        self._service = service
        self._folder = folder
        self._process: Process | None = None
        self._restarts: asyncio.Task[None] | None = None
        folder.log(service.name).write_bytes(b"")

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process and self._process.running else None

    async def start(self) -> None:
        """Returns once it is ready. From then on it is started again whenever it ends."""
        await self.launch()
        name = self._service.name
        deadline = time.monotonic() + _READY_SECONDS
        while not await self._is_ready():
            assert self._process
            if not self._process.running and not self._restarts:
                problem = f"exited with code {await self._process.wait()}"
            elif time.monotonic() > deadline:
                problem = f"was not ready after {_READY_SECONDS:.0f} s"
            else:
                await asyncio.sleep(0.05)
                continue
            raise SlicewayError(
                f"{name} {problem}. {self._folder.log(name)} ends:\n{self._folder.log_tail(name)}"
            )
        self._restarts = self._restarts or asyncio.create_task(self._keep_running())

    async def launch(self) -> None:
        """Starts it, without waiting for it to be ready."""
        if not self._restarts and self.pid is None:
            await self._spawn()

    async def stop(self, kill: bool) -> None:
        if restarts := self._restarts:
            self._restarts = None
            restarts.cancel()
            await asyncio.wait([restarts])
        if process := self._process:
            if not kill:
                process.terminate()
                with suppress(TimeoutError):
                    await asyncio.wait_for(process.wait(), _STOP_SECONDS)
            process.kill()
            await process.wait()

    async def _spawn(self) -> None:
        service = self._service
        # Every peer is on this machine, and etcd refuses variables that shadow its flags.
        env = {
            name: value
            for name, value in os.environ.items()
            if not name.lower().endswith("_proxy") and not name.startswith("ETCD_")
        }
        try:
            self._process = await Process.start(
                service.argv, env, self._folder.state, self._folder.log(service.name)
            )
        except StartError as error:
            raise SlicewayError(f"cannot start {service.name}: {error}") from error

    async def _keep_running(self) -> None:
        failures = 0
        while self._process:
            began = time.monotonic()
            code = await self._process.wait()
            failures = 1 if time.monotonic() - began > 10 else failures + 1
            log.warning("%s exited with code %d; starting it again", self._service.name, code)
            await asyncio.sleep(backoff.delay(failures, first=0.25, longest=5))
            await self._spawn()

    async def _is_ready(self) -> bool:
        ready = self._service.ready
        if isinstance(ready, Path):
            return ready.exists()
        tls = ssl.create_default_context(cafile=self._folder.pki / "ca.crt")
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=5)) as session,
                session.get(ready, ssl=tls) as response,
            ):
                return response.status == 200
        except (aiohttp.ClientError, OSError):
            return False
