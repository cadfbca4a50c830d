"""Restores the step that Sliceway chose, into new buffers.

Normally the worker's own slots have every shard, perhaps because its agent has just fetched them. A shard
that is missing or damaged is read from a peer, straight into its buffer. That is the case after a change
of layout too, where a wanted range is put together from the saved ranges that overlap it.
"""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from typing import Any, NamedTuple

from sliceway.worker.helper.memory import local_state
from sliceway.worker.helper.memory.leaves import RestoreError, SavedLeaf, lengths, volume
from sliceway.worker.helper.memory.manifest import Box, Manifest, Shard
from sliceway.worker.helper.memory.slots import Slot
from sliceway.worker.helper.memory.trees import Tree
from sliceway.worker.helper.memory.wire import Peer
from sliceway.worker.helper.memory.worker_process import WorkerProcess, say

_ALIGNMENT = 64  # JAX on CPUs adopts a buffer that is aligned like this, and copies any other
_TROUBLES_SHOWN = 5


def restore(process: WorkerProcess, saved_at: tuple[int, int], state_like: Tree, local: Any) -> Any:
    own_local = process.ask_agent("prefetched")["local"]
    with ExitStack() as connections:
        reader = _Reader(process, saved_at, connections)
        state = state_like.rebuild(reader.leaves, reader.read)
    saved = reader.manifest
    settings = process.settings
    if settings.same_layout and (saved.world, saved.processes) == (settings.world, process.count):
        if saved.local and not own_local:
            raise RestoreError(f"the local state of rank {settings.rank} could not be fetched")
        local_state.restore(local, own_local[process.index] if own_local else "")
    elif saved.local and settings.rank == process.index == 0:
        say("the gang's size has changed, so `local` and PyTorch's RNG start afresh")
    return state


class _Location(NamedTuple):
    shard: Shard
    process: int
    slot: int
    peer: Peer | None  # None for this worker's own folder


class _Reader:
    """Reads ranges of the saved arrays. It turns to one more peer only when those that it has fall short."""

    def __init__(self, process: WorkerProcess, saved_at: tuple[int, int], connections: ExitStack) -> None:
        self._process = process
        self._saved_at = saved_at
        self._connections = connections
        self._locations: dict[str, dict[Box, list[_Location]]] = defaultdict(dict)
        self._manifests: list[Manifest] = []
        self._troubles: list[str] = []
        self._failed: set[Peer] = set()
        self._damaged: set[Peer | None] = set()
        self._addresses = self._ask_for_sources()

        own = process.folder.copies().get(saved_at, [])
        self._add([(slot.number, manifest) for slot, manifest in own], None)
        while not self._manifests:
            self._add_peer("no copy of the step can be reached")
        self.manifest = self._manifests[0]
        self.leaves = {
            name: SavedLeaf(**fields) for name, fields in local_state.unpack(self.manifest.leaves).items()
        }

    def read(self, name: str, wanted: Box) -> Any:
        item_bytes = self.leaves[name].item_bytes
        result = _new_buffer(volume(wanted) * item_bytes)
        # The saved ranges of one array do not overlap, so their volumes tell when the wanted one is covered.
        while sum(volume(_overlap(box, wanted)) for box in self._locations[name]) < volume(wanted):
            self._add_peer(f"nobody has all of {name}")
        for box in list(self._locations[name]):
            if box == wanted:
                self._read_shard(name, box, result)
            elif volume(overlap := _overlap(box, wanted)):
                part = _new_buffer(volume(box) * item_bytes)
                self._read_shard(name, box, part)
                _select(result, wanted, overlap)[...] = _select(part, box, overlap)
        return result

    def _read_shard(self, name: str, box: Box, buffer: Any) -> None:
        untried = self._locations[name][box]
        while True:
            while not untried:
                self._add_peer(f"no good copy of {name} is left")
            if self._try(untried[0], buffer):
                return
            untried.pop(0)

    def _try(self, location: _Location, buffer: Any) -> bool:
        shard, process, slot, peer = location
        if peer in self._failed:
            return False
        if peer is None:
            is_good = Slot(self._process.folder.path, process, slot).read_into(shard, buffer)
        else:
            try:
                peer.read_into(process, slot, shard.offset, buffer)
            except OSError as error:
                self._failed.add(peer)
                self._note(f"{peer.address}: {error}")
                return False
            is_good = zlib.crc32(buffer) == shard.crc
        if not is_good:
            self._note(f"{shard.name} fails its checksum {f'at {peer.address}' if peer else 'on this host'}")
            self._report_damage(peer)
        return is_good

    def _report_damage(self, peer: Peer | None) -> None:
        if peer in self._damaged:
            return
        self._damaged.add(peer)
        attempt, step = self._saved_at
        if peer:
            peer.report_damage(attempt, step)
        else:
            with suppress(OSError):
                self._process.ask_agent("verify", attempt=attempt, step=step)

    def _add(self, slots: list[tuple[int, Manifest]], peer: Peer | None) -> None:
        # Where several processes hold a range, this process prefers its own.
        for slot, manifest in sorted(slots, key=lambda each: each[1].process != self._process.index):
            self._manifests.append(manifest)
            for shard in manifest.shards:
                location = _Location(shard, manifest.process, slot, peer)
                self._locations[shard.name].setdefault(shard.box, []).append(location)

    def _add_peer(self, need: str) -> None:
        """Raises RestoreError, which names the need, when every source has been tried."""
        address = next(self._addresses, None)
        if address is None:
            troubles = "; ".join(self._troubles[:_TROUBLES_SHOWN])
            raise RestoreError(f"{need} ({troubles})" if troubles else need)
        try:
            peer = Peer(address, self._process.settings.secret)
            self._connections.enter_context(closing(peer))
            self._add(peer.manifests(*self._saved_at), peer)
        except OSError as error:
            self._note(f"{address}: {error}")

    def _ask_for_sources(self) -> Iterator[str]:
        yield from self._process.ask_agent("sources")["addresses"]

    def _note(self, trouble: str) -> None:
        self._troubles.append(trouble)
        say(f"restoring from memory: {trouble}")


def _new_buffer(size: int) -> Any:
    """Never a view of a slot: JAX on CPUs would share its memory, and a later save would change the state."""
    import numpy as np

    padded = np.empty(size + _ALIGNMENT, np.uint8)
    start = -padded.ctypes.data % _ALIGNMENT
    return padded[start : start + size]


def _overlap(one: Box, other: Box) -> Box:
    axes = ((max(a[0], b[0]), min(a[1], b[1])) for a, b in zip(one, other, strict=True))
    return tuple((start, max(start, stop)) for start, stop in axes)


def _select(content: Any, box: Box, part: Box) -> Any:
    """A view of the part, in a flat buffer of bytes that holds the box."""
    axes = zip(part, box, strict=True)
    index = tuple(slice(start - origin, stop - origin) for (start, stop), (origin, _) in axes)
    return content.reshape(*lengths(box), -1)[index]
