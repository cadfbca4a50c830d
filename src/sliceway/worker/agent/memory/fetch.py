"""Fetches the resumed step from other agents while the worker starts.

A fetch that fails is not the end: the worker then reads what it lacks from any holder, shard by shard.
"""

import mmap
import os
import threading
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from sliceway.worker.agent.memory.store import SavedAt, Store
from sliceway.worker.helper.memory.manifest import Manifest, Shard, shard_set
from sliceway.worker.helper.memory.slots import Slot, reserve
from sliceway.worker.helper.memory.wire import Peer, PeerError
from sliceway.worker.protocol import coordinator_pb2 as pb

_CONNECTIONS = 4
_LEAST_BYTES_PER_CONNECTION = 8 << 20


class _Damaged(PeerError):
    """A shard does not match its checksum."""


class Fetch:
    """One attempt's fetch, in a thread of its own."""

    def __init__(
        self, store: Store, order: pb.Start, rank: int, secret: str, say: Callable[[str], None]
    ) -> None:
        self.done = threading.Event()
        self._store = store
        self._attempt = order.attempt
        self._plan = order.memory
        self._saved_at: SavedAt = (order.memory.resume.attempt, order.memory.resume.step)
        self._rank = rank
        self._secret = secret
        self._say = say
        self._lock = threading.Lock()
        self._is_cancelled = False
        self._peers: set[Peer] = set()

    def run(self) -> None:
        try:
            self._fetch_local()
            for source in self._plan.sources:
                # A copy of other shards stays too: it may be the only one, and two would crowd the slots.
                if self._store.copy(self._saved_at):
                    break
                with self._noting(f"step {self._saved_at[1]}", source.address):
                    self._fetch_copy(source)
        finally:
            self._store.reserve_file.unlink(missing_ok=True)
            self.done.set()
        self._hand_local_to_keeper()

    def cancel(self) -> None:
        """After this returns, the fetch changes no slot."""
        with self._lock:
            self._is_cancelled = True
            for peer in self._peers:
                peer.interrupt()
        self.done.set()

    def _fetch_local(self) -> None:
        if not (self._plan.same_layout and self._plan.local_source):
            return
        attempt, step = self._saved_at
        for address in (self._plan.local_source, *(source.address for source in self._plan.sources)):
            if self._store.local(self._saved_at, self._rank):
                return
            with self._noting("this rank's local state", address), self._connect(address) as peer:
                parts = peer.ask("local", attempt=attempt, step=step, rank=self._rank)["local"]
                with self._unless_cancelled():
                    for process, local in enumerate(parts):
                        self._store.keep(self._saved_at, self._rank, process, len(parts), local)

    def _hand_local_to_keeper(self) -> None:
        """The keeper may be new. With this, the step survives another fault before the next save."""
        parts = self._store.local(self._saved_at, self._rank)
        if not (parts and self._plan.keeper and self._plan.same_layout):
            return
        attempt, step = self._saved_at
        with suppress(OSError), self._connect(self._plan.keeper) as keeper:
            for process, local in enumerate(parts):
                whose = {"rank": self._rank, "process": process, "processes": len(parts)}
                keeper.ask("keep", attempt=attempt, step=step, local=local, **whose)

    def _fetch_copy(self, source: pb.Source) -> None:
        with self._connect(source.address) as peer:
            theirs = peer.manifests(*self._saved_at)
            if not theirs or shard_set(manifest for _, manifest in theirs) != source.shard_set:
                raise PeerError("it no longer holds those shards")
            incoming: list[tuple[Path, Slot, Manifest]] = []
            try:
                for their_slot, manifest in theirs:
                    file, slot = self._take_pages(manifest.process)
                    incoming.append((file, slot, manifest))
                    self._download(source.address, their_slot, manifest, file)
                self._seal(incoming)
            except _Damaged:
                peer.report_damage(*self._saved_at)
                raise
            finally:
                for file, _, _ in incoming:
                    file.unlink(missing_ok=True)

    def _take_pages(self, process: int) -> tuple[Path, Slot]:
        """Data goes to a file of this fetch's own, so a cancelled one cannot write into a later attempt's."""
        file = self._store.folder.path / f"incoming-{self._attempt}-{process}"
        with self._unless_cancelled():
            slot = self._store.folder.in_order_of_reuse(process)[0]
            slot.unseal()
            for pages in (slot.data, self._store.reserve_file):
                if pages.exists():
                    pages.rename(file)
                    break
        return file, slot

    def _download(self, address: str, their_slot: int, manifest: Manifest, file: Path) -> None:
        reserve(file, manifest.size)
        os.truncate(file, manifest.size)
        if not manifest.size:
            return

        def download(shards: list[Shard]) -> None:
            with self._connect(address) as peer:
                start, end = shards[0].offset, shards[-1].offset + shards[-1].size
                with view[start:end] as span:
                    peer.read_into(manifest.process, their_slot, start, span)
            for shard in shards:
                with view[shard.offset : shard.offset + shard.size] as content:
                    if zlib.crc32(content) != shard.crc:
                        raise _Damaged(f"{shard.name} fails its checksum")

        with (
            file.open("r+b") as opened,
            mmap.mmap(opened.fileno(), manifest.size) as mapping,
            memoryview(mapping) as view,
            ThreadPoolExecutor(_CONNECTIONS) as threads,
        ):
            list(threads.map(download, _split(manifest)))

    def _seal(self, incoming: list[tuple[Path, Slot, Manifest]]) -> None:
        own_local = self._store.local(self._saved_at, self._rank) if self._plan.same_layout else []
        with self._unless_cancelled():
            for file, slot, manifest in incoming:
                # A manifest's rank says whose local state it holds.
                if len(own_local) == len(incoming):
                    manifest = manifest._replace(rank=self._rank, local=own_local[manifest.process])
                elif self._plan.same_layout and not manifest.local:
                    manifest = manifest._replace(rank=self._rank)
                file.rename(slot.data)
                slot.seal(manifest)

    @contextmanager
    def _connect(self, address: str) -> Iterator[Peer]:
        with self._unless_cancelled():
            pass
        with closing(Peer(address, self._secret)) as peer:
            with self._unless_cancelled():
                self._peers.add(peer)
            try:
                yield peer
            finally:
                with self._lock:
                    self._peers.remove(peer)

    @contextmanager
    def _unless_cancelled(self) -> Iterator[None]:
        with self._lock:
            if self._is_cancelled:
                raise PeerError("the attempt has ended")
            yield

    @contextmanager
    def _noting(self, what: str, address: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self._is_cancelled:
                self._say(f"sliceway: cannot fetch {what} from {address}: {error}")


def _split(manifest: Manifest) -> list[list[Shard]]:
    """Divides the shards into runs of about equal size, one for each connection."""
    run_bytes = max(manifest.size // _CONNECTIONS + 1, _LEAST_BYTES_PER_CONNECTION)
    runs: dict[int, list[Shard]] = {}
    for shard in manifest.shards:
        runs.setdefault(shard.offset // run_bytes, []).append(shard)
    return list(runs.values())
