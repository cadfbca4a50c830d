"""The part of a kubelet's HTTPS API that `kubectl logs` and `exec` need. Only the API server can connect."""

import asyncio
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from aiohttp import web

from sliceway.api.errors import InputError
from sliceway.api.names import format_time, parse_time
from sliceway.devcluster.process import Process
from sliceway.devcluster.standin.execution import execute
from sliceway.devcluster.standin.sandbox import Launch

_POLL_SECONDS = 0.05


class Logged(Protocol):
    """A container whose output is in one file for each of its runs."""

    restarts: int

    @property
    def running(self) -> bool: ...
    @property
    def current(self) -> tuple[Launch, Process] | None: ...
    def log(self, run: int) -> Path: ...


# From namespace, pod and container. None is a container that has no output; it may raise an HTTP error.
Finder = Callable[[str, str, str], Logged | None]


class LogServer:
    """Serves `/containerLogs` and `/exec` for all stand-in nodes, on one loopback port."""

    def __init__(self, pki: Path, find: Finder) -> None:
        self._pki = pki
        self._find = find
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._socket.getsockname()[1]
        app = web.Application()
        app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", self._logs)
        app.router.add_route("*", "/exec/{namespace}/{pod}/{container}", self._exec)
        app.router.add_route("*", "/{rest:.*}", _unsupported)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)

    async def start(self) -> None:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self._pki / "server.crt", self._pki / "server.key")
        tls.load_verify_locations(self._pki / "kubelet-ca.crt")
        tls.verify_mode = ssl.CERT_REQUIRED
        await self._runner.setup()
        await web.SockSite(self._runner, self._socket, ssl_context=tls).start()

    async def stop(self) -> None:
        await self._runner.cleanup()

    async def _exec(self, request: web.Request) -> web.StreamResponse:
        names = request.match_info
        container = self._find(names["namespace"], names["pod"], names["container"])
        if container is None or container.current is None:
            raise web.HTTPBadRequest(text=f'no process runs in container "{names["container"]}"')
        return await execute(request, *container.current)

    async def _logs(self, request: web.Request) -> web.StreamResponse:
        names = request.match_info
        query = request.query
        container = self._find(names["namespace"], names["pod"], names["container"])
        if container is None:
            return web.Response()
        previous = query.get("previous") == "true"
        run = container.restarts - (previous and container.running)
        if not container.log(run).exists():
            state = "has no previous run" if previous else "is waiting to start"
            raise web.HTTPBadRequest(text=f'container "{names["container"]}" in pod "{names["pod"]}" {state}')
        try:
            since = parse_time(query["sinceTime"]) if "sinceTime" in query else 0
            since = time.time() - int(query["sinceSeconds"]) if "sinceSeconds" in query else since
            tail = int(query["tailLines"]) if "tailLines" in query else None
            room = int(query.get("limitBytes", 1 << 62))
        except (ValueError, InputError) as error:
            raise web.HTTPBadRequest(text=str(error)) from error

        response = web.StreamResponse(headers={"Content-Type": "text/plain"})
        with container.log(run).open("rb") as file, suppress(ConnectionError):
            await response.prepare(request)
            unfinished = b""
            while room > 0:
                more = query.get("follow") == "true" and container.running and container.restarts == run
                *records, unfinished = (unfinished + file.read()).split(b"\n")
                text = _text(deque(records, tail), since, query.get("timestamps") == "true")[:room]
                tail = None
                room = room - len(text)
                if text:
                    await response.write(text)
                if not more:
                    break
                await asyncio.sleep(_POLL_SECONDS)
        return response


def last_words(log: Path) -> str:
    """The end of a log, within the kubelet's limits for a termination message."""
    try:
        with log.open("rb") as file:
            start = file.seek(max(0, log.stat().st_size - (1 << 16)))
            records = file.read().split(b"\n")[1 if start else 0 : -1]
    except FileNotFoundError:
        return ""
    return _text(records[-80:], 0, False)[-2048:].decode(errors="replace")


def _text(records: Iterable[bytes], since: float, timestamps: bool) -> bytes:
    pieces = []
    continued = False
    for record in records:
        stamp, tag, line = record.split(b" ", 2)
        seconds, nanoseconds = divmod(int(stamp), 10**9)
        if seconds + nanoseconds / 1e9 < since:
            continue
        if timestamps and not continued:
            pieces.append(f"{format_time(seconds).removesuffix('Z')}.{nanoseconds:09d}Z ".encode())
        continued = tag == b"P"
        pieces.append(line if continued else line + b"\n")
    return b"".join(pieces)


async def _unsupported(_: web.Request) -> web.Response:
    raise web.HTTPBadRequest(
        text="the dev cluster's nodes serve only logs and exec: no attach or port-forward"
    )
