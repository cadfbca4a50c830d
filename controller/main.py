"""The controller's process: stand by, lead while the lease holds, and start afresh whenever a term ends."""

import asyncio
import gc
import logging
import random
import resource
import signal
import time
from contextlib import suppress
from pathlib import Path

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from sliceway import backoff
from sliceway.api import names
from sliceway.api.durations import parse_duration
from sliceway.api.errors import SlicewayError
from sliceway.controller import leader
from sliceway.controller.config import Config
from sliceway.controller.runtime import agent_image, json_logs
from sliceway.controller.runtime.error_guard import ErrorHistory, LeadershipLost
from sliceway.controller.runtime.metrics import Metrics
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client, connect
from sliceway.kube.lease import Lease

log = logging.getLogger(__name__)

LEASE = names.CONTROLLER
FIRST_RETRY_SECONDS = 0.2
LONGEST_RETRY_SECONDS = 30
LONGEST_LISTEN_RETRY_SECONDS = 5
# A term that lasted this long was healthy, so the error that ended it does not lengthen the back-off.
HEALTHY_TERM_SECONDS = 60


def run(config: Config, kubeconfig: Path | None, context: str | None) -> None:
    json_logs.configure()
    # The heap is large and long-lived, and with the default thresholds a launch walks it many times.
    gc.set_threshold(50_000, 20, 100)
    # There is a connection for every worker, and a container may start with a limit of 1,024 files.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS refuses "unlimited"
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    asyncio.run(_until_told_to_stop(config, kubeconfig, context))


async def _until_told_to_stop(config: Config, kubeconfig: Path | None, context: str | None) -> None:
    async with await connect(kubeconfig, context) as client:
        config = await agent_image.with_agent_source(config, client)
        serving = asyncio.create_task(Manager(config, client).serve())
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
        with suppress(asyncio.CancelledError):
            await serving


class Manager:
    """Runs for the Lease, leads for a term whenever it wins, and serves probes and metrics throughout."""

    def __init__(self, config: Config, client: Client) -> None:
        self._config = config
        self._client = client
        self._metrics = Metrics()
        self._lease = Lease(client, config.namespace, LEASE, duration=parse_duration(config.lease.duration))
        self._serving = asyncio.Event()
        self._errors = ErrorHistory()
        self._metrics.skipped_objects.set_function(self._errors.count_skipped)
        client.on_request = self._metrics.count_request
        client.before_write = self._fence

    async def serve(self) -> None:
        probes = asyncio.create_task(self._serve_probes())
        failures = 0
        try:
            while True:
                epoch = await self._lease.acquire()
                began = time.monotonic()
                failed = await self._lead(epoch)
                failures = failures + 1 if failed and time.monotonic() < began + HEALTHY_TERM_SECONDS else 0
                await self._lease.release()
                await asyncio.sleep(
                    backoff.delay(failures + 1, FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS, random.random())
                )
        finally:
            probes.cancel()
            if self._lease.held:
                await self._lease.release()

    async def _lead(self, epoch: int) -> bool:
        """Returns whether the term ended with an internal error."""
        failed = False
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(
                    leader.lead(self._config, self._client, epoch, self._metrics, self._serving, self._errors)
                )
                await self._lease.keep()
                raise LeadershipLost("the lease ran out")
        except* (LeadershipLost, SlicewayError) as errors:
            log.warning("no longer leading: %s", _first(errors))
        except* Exception as errors:
            self._metrics.internal_errors.inc()
            log.error("starting afresh from the API after an internal error", exc_info=_first(errors))
            failed = True
        self._serving.clear()
        return failed

    def _fence(self) -> None:
        if not self._lease.held:
            raise LeadershipLost("the lease ran out")

    async def _is_ready(self) -> bool:
        """A standby is ready too, or a rolling update would wait for it for ever."""
        if self._lease.held:
            return self._serving.is_set()
        with suppress(ApiError):
            lease = await self._client.get(paths.leases(self._config.namespace, LEASE))
            return lease["spec"].get("holderIdentity") not in (None, "", self._lease.identity)
        return False

    async def _serve_probes(self) -> None:
        async def metrics(_: web.Request) -> web.Response:
            return web.Response(
                body=generate_latest(self._metrics.registry), headers={"Content-Type": CONTENT_TYPE_LATEST}
            )

        async def alive(_: web.Request) -> web.Response:
            return web.Response(text="ok\n")

        async def ready(_: web.Request) -> web.Response:
            return (
                web.Response(text="ok\n")
                if await self._is_ready()
                else web.Response(status=503, text="starting\n")
            )

        app = web.Application()
        app.add_routes([web.get("/metrics", metrics), web.get("/healthz", alive), web.get("/readyz", ready)])
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        host, _, port = self._config.metrics.listen.rpartition(":")
        tries = 0
        while True:
            try:
                await web.TCPSite(runner, host.strip("[]"), int(port)).start()
                return
            except OSError as error:
                if not tries:
                    log.warning(
                        "cannot serve metrics on %s yet: %s", self._config.metrics.listen, error.strerror
                    )
                tries += 1
                await asyncio.sleep(backoff.delay(tries, FIRST_RETRY_SECONDS, LONGEST_LISTEN_RETRY_SECONDS))


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
