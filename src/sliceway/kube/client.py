"""A thin asyncio client for the Kubernetes API: paths in, decoded bodies out.

A reply is decoded into `type`: a dict, a msgspec Struct with just the fields needed, or `bytes` to skip
decoding. Connections are not limited, so that a lease renewal never queues behind a burst of pod
writes; callers bound their own concurrency.
"""

import asyncio
import builtins
import copy
import logging
import random
import time
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import suppress
from http.client import responses
from pathlib import Path
from typing import Any, Literal, Self, TypeVar, overload
from urllib.parse import urlencode

import aiohttp
import msgspec
from yarl import URL

from sliceway.api.errors import InputError
from sliceway.kube import credentials
from sliceway.kube.decoding import decode
from sliceway.kube.errors import ApiError, from_reply

__all__ = ["ApiError", "Client", "Json", "connect"]

T = TypeVar("T")
Json = dict[str, Any]
Body = Mapping[str, Any] | Sequence[Any] | msgspec.Struct | bytes
Param = str | int | bool | None
PatchKind = Literal["merge", "json", "strategic", "apply"]

log = logging.getLogger(__name__)

_JSON = "application/json"
_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "apply": "application/apply-patch+yaml",
}
_METHODS = {"get": "GET", "create": "POST", "replace": "PUT", "patch": "PATCH", "delete": "DELETE"}
_TRANSPORT_ERRORS = (aiohttp.ClientError, OSError)
_THROTTLE_RETRIES = 5
_LONGEST_RETRY_AFTER = 10.0
_PING_SECONDS = 30.0  # load balancers close a WebSocket that is idle
# The server itself gives up on a request after 60 s.
_TIMEOUT = aiohttp.ClientTimeout(total=70, sock_connect=10)


async def connect(kubeconfig: str | Path | None = None, context: str | None = None) -> "Client":
    """Use as `async with await connect() as client`. Sends nothing yet."""
    first = await asyncio.to_thread(credentials.load, kubeconfig, context)
    return Client(_Connection(first, lambda: credentials.load(kubeconfig, context)))


class _Connection:
    """The pool and the current credentials, shared by a client and those derived from it."""

    def __init__(self, first: credentials.Credentials, reload: Callable[[], credentials.Credentials]) -> None:
        self.credentials = first
        self.good_until = first.good_until
        # The pool is keyed by TLS context, so a connection that showed our certificate never carries
        # somebody else's token.
        self.own_tls = first.tls(with_certificate=True)
        self.anonymous_tls = first.tls(with_certificate=False)
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            # Compressing a big list costs both ends more time than it saves.
            headers={"Accept": f"{_JSON}, */*", "Accept-Encoding": "identity", "User-Agent": "sliceway"},
            read_bufsize=1 << 20,
        )
        self._reload = reload
        self._refreshing = asyncio.Lock()

    async def refresh(self, stale: credentials.Credentials) -> None:
        async with self._refreshing:
            if self.credentials is not stale:
                return
            # Other requests go on with the old credentials meanwhile, and if the new cannot be had.
            self.good_until = time.monotonic() + 10
            try:
                fresh = await asyncio.to_thread(self._reload)
                if fresh.server != stale.server:  # the user has switched context; keep to the first cluster
                    return
                if fresh.tls_files != stale.tls_files:
                    self.own_tls = fresh.tls(with_certificate=True)
            except InputError as error:
                log.warning("keeping the old credentials: %s", error)
                return
            self.credentials = fresh
            self.good_until = fresh.good_until


class Client:
    """Make one with `connect`. A request that fails raises ApiError."""

    def __init__(self, connection: _Connection) -> None:
        self._connection = connection
        self._token: str | None = None
        self.server = connection.credentials.server
        self.namespace = connection.credentials.namespace
        # Called with the verb and the HTTP status (0 for no answer) of every try.
        self.on_request: Callable[[str, int], None] | None = None
        # Called just before every try of a write. It can forbid the write by raising.
        self.before_write: Callable[[], None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes the pool, also for the clients derived from this one."""
        await self._connection.session.close()

    def with_token(self, token: str) -> "Client":
        """A client on the same pool that is known to the server by this bearer token alone."""
        if not token or not token.isascii() or not token.isprintable() or " " in token:
            raise ApiError(401, "Unauthorized", "the bearer token is empty or malformed")
        other = copy.copy(self)
        other._token = token
        return other

    def fenced(self, check: Callable[[], None]) -> "Client":
        """A client on the same pool whose writes must pass `check` as well as `before_write`."""

        def both() -> None:
            check()
            if self.before_write:
                self.before_write()

        other = copy.copy(self)
        other.before_write = both
        return other

    def unfenced(self) -> "Client":
        """A client on the same pool whose writes skip `before_write`."""
        other = copy.copy(self)
        other.before_write = None
        return other

    @overload
    async def get(self, path: str, type: builtins.type[T], **params: Param) -> T: ...
    @overload
    async def get(self, path: str, **params: Param) -> Json: ...
    async def get(self, path: str, type: Any = dict, **params: Any) -> Any:
        return await self._call("get", path, params, None, type)

    @overload
    async def create(self, path: str, body: Body, dry_run: bool = ..., *, type: builtins.type[T]) -> T: ...
    @overload
    async def create(self, path: str, body: Body, dry_run: bool = ...) -> Json: ...
    async def create(self, path: str, body: Body, dry_run: bool = False, *, type: Any = dict) -> Any:
        return await self._call("create", path, {"dryRun": "All"} if dry_run else {}, body, type)

    @overload
    async def replace(self, path: str, body: Body, *, type: builtins.type[T]) -> T: ...
    @overload
    async def replace(self, path: str, body: Body) -> Json: ...
    async def replace(self, path: str, body: Body, *, type: Any = dict) -> Any:
        return await self._call("replace", path, {}, body, type)

    @overload
    async def patch(self, path: str, body: Body, kind: PatchKind = ..., *, type: builtins.type[T]) -> T: ...
    @overload
    async def patch(self, path: str, body: Body, kind: PatchKind = ...) -> Json: ...
    async def patch(self, path: str, body: Body, kind: PatchKind = "merge", *, type: Any = dict) -> Any:
        """`apply` is server-side apply as the field manager "sliceway", taking over fields in conflict."""
        params: dict[str, Param] = {"fieldManager": "sliceway", "force": True} if kind == "apply" else {}
        return await self._call("patch", path, params, body, type, _PATCH_TYPES[kind])

    async def delete(
        self, path: str, uid: str | None = None, grace: int | None = None, **params: Param
    ) -> None:
        """With `uid`, a newer object of the same name is left alone (409). A missing object gives 404."""
        options: Json = {"apiVersion": "v1", "kind": "DeleteOptions"}
        if uid is not None:
            options["preconditions"] = {"uid": uid}
        if grace is not None:
            options["gracePeriodSeconds"] = grace
        await self._call("delete", path, params, options, bytes)

    async def stream(
        self,
        path: str,
        silence: float | None = None,
        on_open: Callable[[], None] | None = None,
        **params: Param,
    ) -> AsyncGenerator[bytes, None]:
        """The reply's bytes as they arrive. Fails if nothing does for `silence` seconds."""
        timeout = aiohttp.ClientTimeout(sock_connect=10, sock_read=silence)
        async with await self._send("get", path, params, None, _JSON, timeout) as response:
            if on_open:
                on_open()
            try:
                async for chunk in response.content.iter_any():
                    yield chunk
            except _TRANSPORT_ERRORS as error:
                raise self._unreachable(error) from error

    async def websocket(
        self, path: str, query: Sequence[tuple[str, str]], protocols: Sequence[str]
    ) -> aiohttp.ClientWebSocketResponse:
        """Use as `async with await client.websocket(...) as socket`."""
        connection = self._connection
        used = connection.credentials
        authorization = used.authorization if self._token is None else f"Bearer {self._token}"
        try:
            return await connection.session.ws_connect(
                URL(f"{self.server}{path}?{urlencode(query)}", encoded=True),
                protocols=protocols,
                headers={"Authorization": authorization} if authorization else {},
                ssl=connection.own_tls if self._token is None else connection.anonymous_tls,
                server_hostname=used.server_name,
                proxy=used.proxy,
                heartbeat=_PING_SECONDS,
            )
        except aiohttp.WSServerHandshakeError as error:  # aiohttp drops the reply's body
            reason = responses.get(error.status, "")
            raise ApiError(error.status, reason, f"cannot open {path}: {error.status} {reason}") from error
        except _TRANSPORT_ERRORS as error:
            raise self._unreachable(error) from error

    async def _call(
        self,
        verb: str,
        path: str,
        params: Mapping[str, Param],
        body: Body | None,
        type: Any,
        media: str = _JSON,
    ) -> Any:
        data = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        reply = await self._read(await self._send(verb, path, params, data, media, _TIMEOUT))
        if type is bytes:
            return reply
        try:
            return decode(reply, type)
        except msgspec.DecodeError as error:
            raise ApiError(0, "BadReply", f"cannot understand the reply to {verb} {path}: {error}") from error

    async def _send(
        self,
        verb: str,
        path: str,
        params: Mapping[str, Param],
        data: bytes | None,
        media: str,
        timeout: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        """A successful response whose body is still unread."""
        connection = self._connection
        own = self._token is None
        url = URL(self.server + path + _query(params), encoded=True)
        throttled = 0
        reauthenticated = False
        while True:
            if own and time.monotonic() > connection.good_until:
                await connection.refresh(connection.credentials)
            used = connection.credentials
            headers = {"Content-Type": media}
            if authorization := used.authorization if own else f"Bearer {self._token}":
                headers["Authorization"] = authorization
            if self.before_write and verb != "get":
                self.before_write()

            try:
                response = await connection.session.request(
                    _METHODS[verb],
                    url,
                    data=data,
                    headers=headers,
                    ssl=connection.own_tls if own else connection.anonymous_tls,
                    server_hostname=used.server_name,
                    proxy=used.proxy,
                    timeout=timeout,
                    allow_redirects=False,
                )
            except _TRANSPORT_ERRORS as error:
                if self.on_request:
                    self.on_request(verb, 0)
                raise self._unreachable(error) from error
            if self.on_request:
                self.on_request(verb, response.status)
            if response.status < 300:
                return response

            refusal = from_reply(response.status, await self._read(response))
            # An eviction that a PodDisruptionBudget forbids has the status of throttling, but is an answer.
            is_throttled = response.status == 429 and "disruption budget" not in refusal.message
            if is_throttled and throttled < _THROTTLE_RETRIES:
                throttled += 1
                await asyncio.sleep(_retry_after(response))
            elif response.status == 401 and own and not reauthenticated:
                reauthenticated = True
                await connection.refresh(used)
            else:
                raise refusal

    async def _read(self, response: aiohttp.ClientResponse) -> bytes:
        try:
            return await response.read()
        except _TRANSPORT_ERRORS as error:
            raise self._unreachable(error) from error

    def _unreachable(self, error: Exception) -> ApiError:
        cause = getattr(error, "strerror", None) or str(error) or "timed out"
        return ApiError(0, "Unreachable", f"cannot reach the API server at {self.server}: {cause}")


def _query(params: Mapping[str, Param]) -> str:
    given = {
        name: str(value).lower() if isinstance(value, bool) else value
        for name, value in params.items()
        if value is not None
    }
    return f"?{urlencode(given)}" if given else ""


def _retry_after(response: aiohttp.ClientResponse) -> float:
    seconds = 1.0
    with suppress(ValueError):
        seconds = int(response.headers.get("Retry-After", ""))
    # Spread out, so that a throttled burst does not come back as a burst.
    return min(seconds, _LONGEST_RETRY_AFTER) * random.uniform(1, 1.25)
