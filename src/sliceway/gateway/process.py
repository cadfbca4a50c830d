"""The gateway's process: it serves, and removes the uploads that no job needs.

Its own account needs one right, to `list` multislicejobs in all namespaces, and uses it only for that
removal. Without the right, or without the API server, every upload is kept.
"""

import asyncio
import logging
import signal
import ssl
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from sliceway.api.errors import InputError, SlicewayError
from sliceway.gateway import records
from sliceway.gateway.routes import Routes
from sliceway.gateway.settings import GatewaySettings
from sliceway.gateway.uploads import Uploads, named_in
from sliceway.kube.client import Client, connect

log = logging.getLogger(__name__)

_CLEANUP_SECONDS = 60.0
_SHUTDOWN_SECONDS = 2.0
# The Ray client reads no reply until it has sent its whole upload, so a refused one is still read.
_LINGER_SECONDS = 120.0


def run(settings: GatewaySettings, kubeconfig: Path | None, context: str | None) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("sliceway").setLevel(logging.INFO)
    asyncio.run(_serve(settings, kubeconfig, context))


async def _serve(settings: GatewaySettings, kubeconfig: Path | None, context: str | None) -> None:
    tls = None
    if settings.tls:
        settings.tls.load_into(tls := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH))
        settings.tls.trusted()
    uploads = Uploads(settings.uploads, settings.max_upload, settings.max_stored, settings.max_total)
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)

    async with await connect(kubeconfig, context) as client:
        runner = web.AppRunner(
            Routes(settings, uploads, client).application(),
            access_log=None,  # links to uploads are secrets
            auto_decompress=False,
            lingering_time=_LINGER_SECONDS,
            shutdown_timeout=_SHUTDOWN_SECONDS,
        )
        await runner.setup()
        try:
            await _listen(runner, *settings.listen, tls)
            while not stopping.is_set():
                try:
                    if settings.tls and tls:  # certificates are renewed in place
                        settings.tls.load_into(tls)
                except InputError as error:
                    log.warning("keeping the earlier certificate: %s", error)
                await _remove_unneeded(uploads, client, settings.keep_uploads)
                with suppress(TimeoutError):
                    await asyncio.wait_for(
                        stopping.wait(), min(_CLEANUP_SECONDS, 0.5 + settings.keep_uploads / 2)
                    )
        finally:
            await runner.cleanup()


async def _listen(runner: web.AppRunner, host: str, port: int, tls: ssl.SSLContext | None) -> None:
    try:
        await web.TCPSite(runner, host, port, ssl_context=tls).start()
    except OSError as error:
        raise SlicewayError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    log.info("serving the Ray Jobs API at %s://%s:%d/ray/NAMESPACE", "https" if tls else "http", host, port)


async def _remove_unneeded(uploads: Uploads, client: Client, keep: float) -> None:
    try:
        uploads.recount()
    except OSError as error:
        log.warning("cannot read the uploads: %s", error)
        return
    for namespace in uploads.namespaces():
        try:
            if not (unneeded := uploads.idle(namespace, keep)):
                continue
            async for job in records.list_jobs(client, namespace):
                if not job.ended:
                    unneeded -= set(named_in(job.runtime_env))
            # Check again: a submission may have used one while the jobs were being listed.
            for name in unneeded & uploads.idle(namespace, keep):
                uploads.remove(namespace, name)
        except (SlicewayError, OSError) as error:
            log.warning("keeping the uploads of %s: %s", namespace, error)
