"""A loopback proxy between one controller and the real API server, which misbehaves on request."""

import asyncio
import json
import random
import re
import ssl
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from yarl import URL

_EXPIRED = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired"}}
_THROTTLED = {"kind": "Status", "code": 429, "reason": "TooManyRequests", "message": "too many requests"}


@dataclass(frozen=True, slots=True)
class Write:
    """A write of a pod or of a job's status."""

    what: str  # such as "pod create" or "status Recovering"
    name: str


@dataclass(slots=True)
class Trap:
    """Lets `skip` writes by, then springs before or after the server has applied the next."""

    skip: int
    after: bool
    spring: Callable[[Write], Awaitable[None]]


class Proxy:
    def __init__(self, server: str, authority: str, token: str, rng: random.Random) -> None:
        self.url = ""
        self.trap: Trap | None = None
        self.throttled_until = self.lossy_until = self.stalled_until = 0.0
        self._server = server
        self._token = token
        self._rng = rng
        self._tls = ssl.create_default_context(cadata=authority)
        self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._watches: dict[aiohttp.ClientResponse, bytes | None] = {}  # with their last words, once dropped

    async def start(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._tls), timeout=aiohttp.ClientTimeout()
        )
        self._runner = web.ServerRunner(web.Server(self._forward, access_log=None), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def stop(self) -> None:
        await self._runner.cleanup()
        await self._session.close()

    def drop_watches(self, expired: bool) -> None:
        """`expired` makes the controller list again, so that it misses whatever came and went."""
        for reply in self._watches:
            self._watches[reply] = json.dumps(_EXPIRED).encode() + b"\n" if expired else b""
            reply.close()

    async def _forward(self, request: web.BaseRequest) -> web.StreamResponse:
        with suppress(aiohttp.ClientError, OSError):
            return await self._answer(request)
        if request.transport:
            request.transport.abort()
        return web.Response()

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        body = await request.content.read()  # of any size
        is_lease = "/leases" in request.path
        if time.monotonic() < self.throttled_until and not is_lease and self._rng.random() < 0.7:
            return web.json_response(_THROTTLED, status=429, headers={"Retry-After": "0"})
        write = _write_of(request, body)
        trap = None
        if write and self.trap:
            self.trap.skip -= 1
            if self.trap.skip < 0:
                trap, self.trap = self.trap, None
        if write and trap and not trap.after:
            await trap.spring(write)

        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": request.content_type}
        url = URL(self._server + request.raw_path, encoded=True)
        async with self._session.request(request.method, url, data=body, headers=headers) as reply:
            if "watch" in request.query and reply.ok:
                return await self._relay(request, reply)
            answer = await reply.read()
        if write and trap and trap.after:
            await trap.spring(write)
        if write and time.monotonic() < self.lossy_until and self._rng.random() < 0.5:
            raise ConnectionResetError
        return web.Response(status=reply.status, body=answer, content_type=reply.content_type)

    async def _relay(self, request: web.BaseRequest, reply: aiohttp.ClientResponse) -> web.StreamResponse:
        response = web.StreamResponse()
        unfinished = b""
        self._watches[reply] = None
        try:
            await response.prepare(request)
            with suppress(aiohttp.ClientError):
                async for chunk in reply.content.iter_any():
                    while time.monotonic() < self.stalled_until:
                        await asyncio.sleep(0.05)
                    if self._watches[reply] is not None:
                        break
                    lines, newline, unfinished = (unfinished + chunk).rpartition(b"\n")
                    await response.write(lines + newline)
            await response.write(self._watches[reply] or b"")
        finally:
            del self._watches[reply]
        return response


def _write_of(request: web.BaseRequest, body: bytes) -> Write | None:
    name = request.path.removesuffix("/status").rpartition("/")[2]
    if request.method in ("PUT", "PATCH") and "/multislicejobs/" in request.path:
        # A pattern, because a bad job is nested too deeply for a JSON parser.
        phase = re.search(rb'"phase": ?"(\w+)"', body)
        return Write(f"status {phase[1].decode() if phase else 'other'}", name)
    if request.method == "POST" and name == "pods" and "dryRun" not in request.query:
        return Write("pod create", json.loads(body)["metadata"]["name"])
    if request.method == "POST" and name in ("binding", "eviction") and "dryRun" not in request.query:
        return Write(f"pod {name}", json.loads(body)["metadata"]["name"])
    if request.method == "DELETE" and "/pods/" in request.path:
        return Write("pod delete", name)
    return None
