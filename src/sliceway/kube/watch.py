"""Keeps a collection in step with the API server: list in pages, then watch, and list again if need be."""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Mapping
from contextlib import aclosing
from typing import Generic, TypeVar

import msgspec

from sliceway import backoff
from sliceway.kube.client import Client, Param
from sliceway.kube.decoding import decode, unwrap
from sliceway.kube.errors import ApiError, from_reply

T = TypeVar("T")
Key = tuple[str, str]  # namespace ("" if it has none) and name

log = logging.getLogger(__name__)

_FIRST_BACKOFF = 0.1
_LONGEST_BACKOFF = 5.0
# After this many watches in a row that end at once with no events, the collection is listed again.
_MOST_EMPTY_WATCHES = 6
# A server can accept a watch and then end it with an error. It does so sooner than this.
_PROBATION_SECONDS = 1.0
# Objects are handled for this long before other tasks, such as renewing a Lease, get a turn.
_TURN_SECONDS = 0.02


class _Metadata(msgspec.Struct, rename="camel", gc=False):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Identified(msgspec.Struct, gc=False):
    metadata: _Metadata


class _Page(msgspec.Struct):
    metadata: _Metadata
    items: list[msgspec.Raw] | None = None


class _Event(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


class Watch(Generic[T]):
    """Calls `on_change` for every new or changed object, and `on_delete` with the last state of one gone.

    `params` are selectors: `labelSelector`, `fieldSelector`. An object that does not decode as `type` is
    logged, passed to `on_undecodable` with its JSON, and otherwise treated as if that version had not come.
    Objects that are nested too deeply or have impossible times do decode: see `kube.decoding`.
    """

    def __init__(
        self,
        client: Client,
        path: str,
        type: type[T],
        on_change: Callable[[T], object],
        on_delete: Callable[[T], object],
        *,
        on_undecodable: Callable[[Key, bytes, str], object] | None = None,
        page_size: int = 1000,
        # The server is asked to end each watch sooner, so this long a silence means a dead connection.
        # Bookmarks would not do: a resource that never changes gets none.
        silence: float = 90.0,
        **params: Param,
    ) -> None:
        self.objects: dict[Key, T] = {}  # already up to date when a callback runs
        self.synced = asyncio.Event()  # set once the first list has been delivered
        self.error: ApiError | None = None  # why the watch is behind, while it is
        self.heard_at = 0.0  # the Unix time up to which every change is known to have been delivered
        self._client = client
        self._path = path
        self._params = params
        self._on_change = on_change
        self._on_delete = on_delete
        self._on_undecodable = on_undecodable
        self._page_size = page_size
        self._silence = silence
        self._type = type
        self._turn_ends = 0.0
        self._failed_in_stream = False
        self._probation: asyncio.TimerHandle | None = None
        self._seen: dict[Key, _Metadata] = {}
        self._version: str | None = None  # where to resume; None means list first

    async def run(self) -> None:
        """Runs until cancelled. Running it again resumes where it stopped."""
        failures = 0
        while True:
            began = time.monotonic()
            try:
                if self._version is None:
                    await self.list()
                resumed_from = self._version
                await self._follow()
                # A busy server cuts off a watcher that is a few events behind. Pausing makes it worse.
                if self._version != resumed_from:
                    failures = 0
                    continue
                if failures >= _MOST_EMPTY_WATCHES and time.monotonic() - began < _LONGEST_BACKOFF:
                    # The version has probably expired, and a proxy has lost the error that says so.
                    raise ApiError(410, "Expired", "the watch keeps ending at once, with no events")
            except ApiError as error:
                # 504 is a version from the future, as after etcd has been restored.
                if error.status in (410, 504):
                    self._version = None
                elif self.error is None or self.error.status != error.status:
                    log.warning("watch of %s interrupted: %s", self._path, error)
                self.error = error
            if time.monotonic() - began > _LONGEST_BACKOFF:
                failures = 0
            failures += 1
            await asyncio.sleep(backoff.delay(failures, _FIRST_BACKOFF, _LONGEST_BACKOFF, random.random()))

    async def list(self) -> None:
        """Brings the collection up to date once. A later `run` watches from there."""
        vanished = set(self._seen)
        params = {**self._params, "limit": self._page_size}
        while True:
            page = await self._get_page(params)
            for raw in page.items or ():
                metadata = decode(raw, _Identified).metadata
                vanished.discard((metadata.namespace, metadata.name))
                self._changed(metadata, raw)
                await self._share_time()
            if not page.metadata.next_page:
                break
            params["continue"] = page.metadata.next_page

        for key in sorted(vanished):
            self._deleted(key)
            await self._share_time()
        self._version = page.metadata.resource_version
        self._caught_up()
        self.synced.set()

    async def _get_page(self, params: Mapping[str, Param]) -> _Page:
        reply = await self._client.get(self._path, bytes, **params)
        try:
            return unwrap(reply, _Page)
        except msgspec.DecodeError as error:
            raise ApiError(
                0, "BadReply", f"cannot understand the reply to get {self._path}: {error}"
            ) from error

    async def _follow(self) -> None:
        chunks = self._client.stream(
            self._path,
            self._silence,
            self._reconnected,
            watch=True,
            allowWatchBookmarks=True,
            resourceVersion=self._version,
            timeoutSeconds=max(1, int(self._silence * random.uniform(0.6, 0.85))),
            **self._params,
        )
        unfinished = b""
        try:
            async with aclosing(chunks):
                async for chunk in chunks:
                    *lines, unfinished = (unfinished + chunk).split(b"\n")
                    for line in lines:
                        self._handle(line)
                        await self._share_time()
        finally:
            if self._probation:
                self._probation.cancel()

    async def _share_time(self) -> None:
        if time.monotonic() > self._turn_ends:
            await asyncio.sleep(0)
            self._turn_ends = time.monotonic() + _TURN_SECONDS

    def _reconnected(self) -> None:
        """A quiet collection may never send an event, so an accepted watch must end the error."""
        if self._failed_in_stream:
            self._probation = asyncio.get_running_loop().call_later(_PROBATION_SECONDS, self._caught_up)
        else:
            self._caught_up()

    def _caught_up(self) -> None:
        self.error = None
        self.heard_at = time.time()
        self._failed_in_stream = False

    def _handle(self, line: bytes) -> None:
        try:
            event = unwrap(line, _Event)
            if event.type == "ERROR":
                self._failed_in_stream = True
                raise from_reply(0, bytes(event.object))
            metadata = decode(event.object, _Identified).metadata
        except msgspec.DecodeError as error:
            self._version = None
            raise ApiError(0, "BadReply", f"cannot understand a watch event: {error}") from error

        if event.type == "DELETED":
            self._deleted((metadata.namespace, metadata.name), event.object)
        elif event.type != "BOOKMARK":
            self._changed(metadata, event.object)
        self._version = metadata.resource_version
        self._caught_up()

    def _changed(self, metadata: _Metadata, raw: msgspec.Raw) -> None:
        key = (metadata.namespace, metadata.name)
        if before := self._seen.get(key):
            if before.uid != metadata.uid:
                self._deleted(key)
            elif before.resource_version == metadata.resource_version:
                return
        self._seen[key] = metadata
        try:
            self.objects[key] = decoded = decode(raw, self._type)
        except msgspec.DecodeError as error:
            log.warning("skipping %s in %s: %s", "/".join(filter(None, key)), self._path, error)
            if self._on_undecodable:
                self._call(self._on_undecodable, key, bytes(raw), str(error))
        else:
            self._call(self._on_change, decoded)

    def _deleted(self, key: Key, raw: msgspec.Raw | None = None) -> None:
        self._seen.pop(key, None)
        if key not in self.objects:
            return
        known = self.objects.pop(key)
        try:
            last = known if raw is None else decode(raw, self._type)
        except msgspec.DecodeError:
            last = known
        self._call(self._on_delete, last)

    def _call(self, callback: Callable[..., object], *arguments: object) -> None:
        try:
            callback(*arguments)
        except Exception:  # one object must not stop the rest
            log.exception("could not handle an object of %s", self._path)
