"""A job's logs for the Ray client: the compile pod's and the driver's, across attempts."""

import asyncio
import logging
from collections import deque
from contextlib import aclosing, suppress

from aiohttp import web

from sliceway.gateway.records import RayJob, read_ray_job
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client
from sliceway.kube.watch import Watch
from sliceway.scheduler import Phase
from sliceway.view.logs.follow import job_output

log = logging.getLogger(__name__)

_MOST_CHARACTERS = 16 << 20
_PING_SECONDS = 20.0  # proxies drop a connection that is silent for a minute, as a queued job's is
_RETRY_SECONDS = 1.0


async def read_logs(client: Client, job: RayJob) -> str:
    """Returns the output so far. It goes in one reply, so a very long log loses its beginning."""
    kept = deque[str]()
    size = dropped = 0
    async with aclosing(job_output(client, job.metadata.namespace, job.metadata.name)) as lines:
        async for line in lines:
            kept.append(f"{line.text}\n")
            size += len(kept[-1])
            while size > _MOST_CHARACTERS:
                size -= len(kept.popleft())
                dropped += 1
    if dropped:
        kept.appendleft(f"sliceway: {dropped} earlier lines are left out; `ray job logs -f` has them all\n")
    return "".join(kept)


async def tail(request: web.Request, client: Client, job: RayJob) -> web.WebSocketResponse:
    """Streams the output over a WebSocket.

    The socket is closed cleanly only once the job has ended, because the Ray CLI treats that as success.
    """
    socket = web.WebSocketResponse()
    await socket.prepare(request)
    sending = asyncio.create_task(_send_lines(socket, client, job))
    hearing = asyncio.create_task(_read_until_closed(socket))
    tasks = [sending, hearing, asyncio.create_task(_send_reasons(socket, client, job))]
    ended = False
    try:
        while not (
            await asyncio.wait([sending, hearing], timeout=_PING_SECONDS, return_when="FIRST_COMPLETED")
        )[0]:
            await socket.ping()
        if sending.done():
            sending.result()
            ended = True
    except ApiError as error:
        with suppress(ConnectionError):
            await socket.send_str(f"sliceway: cannot follow the logs, though the job goes on: {error}\n")
    except ConnectionError:
        log.debug("a reader of %s has left", job.metadata.name)
    finally:
        if not ended and request.transport:
            request.transport.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    if ended:
        await socket.close()
    return socket


async def _read_until_closed(socket: web.WebSocketResponse) -> None:
    async for _ in socket:
        pass


async def _send_lines(socket: web.WebSocketResponse, client: Client, job: RayJob) -> None:
    """If the API server cannot be reached, starts over and skips what has been sent."""
    if job.ended and job.status.phase is None:  # no status will ever end the following
        await socket.send_str(f"sliceway: {job.message}\n")
        return
    sent: dict[str | None, int] = {}  # lines, by pod
    while True:
        skip = dict(sent)
        try:
            lines = job_output(client, job.metadata.namespace, job.metadata.name, follow=True)
            async with aclosing(lines):
                async for line in lines:
                    if skip.get(line.pod):
                        skip[line.pod] -= 1
                    else:
                        await socket.send_str(f"{line.text}\n")
                        sent[line.pod] = sent.get(line.pod, 0) + 1
            return
        except ApiError as error:
            if not error.transient:
                raise
        await asyncio.sleep(_RETRY_SECONDS)


async def _send_reasons(socket: web.WebSocketResponse, client: Client, job: RayJob) -> None:
    """Says why the job is waiting or restarting, where the user would otherwise see nothing."""
    changed = asyncio.Event()
    last = ""
    watch = Watch(
        client,
        paths.jobs(job.metadata.namespace),
        dict,
        lambda _: changed.set(),
        lambda _: None,
        fieldSelector=f"metadata.name={job.metadata.name}",
    )
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(watch.run())
        while await changed.wait():
            changed.clear()
            for now in filter(None, map(read_ray_job, list(watch.objects.values()))):
                if not now.ended and now.status.phase not in (None, Phase.RUNNING) and now.message != last:
                    last = now.message
                    await socket.send_str(f"sliceway: {last}\n")
