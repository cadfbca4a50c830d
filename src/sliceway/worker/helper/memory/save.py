"""Copies states into this process's slots.

The pacing rule keeps a step that every rank has sealed, with no messages between ranks. Save n begins only
when save n-1 is sealed. So a rank that starts the step that yields save n+1 has sealed n-1. That step has a
collective of the whole gang, so once its result is here, every rank has sealed n-1. Only then is n-2
overwritten, in the third slot. The step that an attempt resumed from counts as save 0, and is therefore kept
until a newer one is sealed everywhere.
"""

from __future__ import annotations

import mmap
import os
import time
import zlib
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from sliceway.backoff import delay
from sliceway.worker.helper.memory import local_state
from sliceway.worker.helper.memory.leaves import Captured, volume
from sliceway.worker.helper.memory.manifest import Box, Manifest, Shard
from sliceway.worker.helper.memory.slots import SLOTS, Slot, reserve
from sliceway.worker.helper.memory.trees import Outline, Tree
from sliceway.worker.helper.memory.wire import HANDSHAKE_SECONDS, Peer
from sliceway.worker.helper.memory.worker_process import WorkerProcess, say
from sliceway.worker.helper.steps import record_memory_save

# For `local`, and for the leaves that are not arrays: both travel in messages, and agents hold the first.
LARGEST_PICKLE = 8 << 20


class _Save(NamedTuple):
    step: int
    captured: dict[str, Captured]
    leaves: str
    local: str


class Saver:
    def __init__(self, process: WorkerProcess, state_like: Outline) -> None:
        self._process = process
        self._state_like: Outline | None = state_like  # until the first save has been compared with it
        self._keeper = _Keeper(process)
        # Python joins this thread at exit, so a program that ends seals its last save.
        self._thread = ThreadPoolExecutor(1, "sliceway-memory")
        self._in_flight: Future[None] | None = None
        self._slots: deque[Slot] = deque()  # the next one to overwrite is first
        self._reserved = -1  # bytes in each slot
        self._mappings: dict[Slot, mmap.mmap] = {}
        self._steps: deque[int] = deque(maxlen=SLOTS)  # of the latest saves
        self._provable = -1  # sealed everywhere, as soon as the next step has finished
        self._is_off = False

    def save(self, step: int, state: Any, local: Any) -> None:
        """Waits for the save before this one, and starts this one."""
        if self._steps and step <= self._steps[-1]:
            return  # no collective has run since that save, so no slot may be overwritten
        began = time.monotonic()
        self.wait()
        if self._is_off:
            return
        settings = self._process.settings
        tree = Tree(state)
        captured = tree.capture(detach=not settings.blocking, world=settings.world)
        leaves = local_state.pack({name: vars(each.leaf) for name, each in captured.items()})
        save = _Save(step, captured, leaves, local_state.capture(local, tree.is_torch))
        if problem := self._find_problem(save):
            self._switch_off(problem)
            return

        previous = self._steps[-1] if self._steps else -1
        proven = self._provable
        self._provable = step if settings.blocking else previous
        self._steps.append(step)
        if settings.blocking:
            self._write(save, proven)
        else:
            self._in_flight = self._thread.submit(self._write, save, proven)
        record_memory_save(blocked_seconds=time.monotonic() - began)

    def note_step(self, state: Any) -> None:
        """Called for the steps between saves, which prove a seal sooner than the next save would."""
        if self._provable >= 0 and not self._is_off and Tree(state).is_ready():
            record_memory_save(sealed_everywhere=self._provable)
            self._provable = -1

    def wait(self) -> None:
        """Returns once the latest save is sealed. Raises what the devices raised while it was read."""
        in_flight, self._in_flight = self._in_flight, None
        if in_flight:
            in_flight.result()

    def _find_problem(self, save: _Save) -> str:
        # A mismatch would otherwise come to light only at the first fault.
        state_like, self._state_like = self._state_like, None
        saved = {name: each.leaf for name, each in save.captured.items()}
        if state_like and (differences := state_like.differences(saved)):
            return f"resume could not restore this state into its state_like: {differences}"
        for what, packed in (("`local`", save.local), ("what is not an array in the state", save.leaves)):
            if len(packed) * 3 // 4 > LARGEST_PICKLE:
                return f"{what} takes more than {_mebibytes(LARGEST_PICKLE)}; keep large data in arrays"
        size = sum(
            volume(box) * each.leaf.item_bytes for each in save.captured.values() for box in each.parts
        )
        needed = SLOTS * size * self._process.count
        if needed > self._process.settings.size:
            return (
                f"{SLOTS} copies of this worker's state take {_mebibytes(needed)}, "
                f"and checkpoint.memory.size is {_mebibytes(self._process.settings.size)}"
            )
        return ""

    def _write(self, save: _Save, proven: int) -> None:
        # This waits for the step, whose collective is what makes it safe to overwrite a slot.
        parts = [
            (name, box, _as_bytes(to_host()))
            for name, each in save.captured.items()
            for box, to_host in each.parts.items()
            if volume(box)
        ]
        copies = _count_copies(save.captured, self._process.settings.world)
        save.captured.clear()  # frees the copies on the devices
        if proven >= 0:
            record_memory_save(sealed_everywhere=proven)
        try:
            slot = self._next_slot(sum(len(content) for _, _, content in parts))
            shards = _write_shards(self._mapping(slot), parts) if parts else ()
            if save.local:
                self._keeper.hand_over(save.step, save.local)
            settings = self._process.settings
            manifest = Manifest(
                attempt=settings.attempt,
                step=save.step,
                rank=settings.rank,
                world=settings.world,
                process=self._process.index,
                processes=self._process.count,
                copies=copies,
                shards=shards,
                leaves=save.leaves,
                local=save.local,
            )
            slot.seal(manifest)
        except OSError as error:
            self._switch_off(f"the RAM volume does not take {SLOTS} copies of the state: {error.strerror}")

    def _next_slot(self, size: int) -> Slot:
        folder = self._process.folder
        if not self._slots:
            for slot, _ in folder.sealed() if self._process.index == 0 else ():
                if slot.process >= self._process.count:  # left by an attempt with more processes
                    slot.remove()
            self._slots.extend(folder.in_order_of_reuse(self._process.index))
        slot = self._slots[0]
        self._slots.rotate(-1)
        slot.unseal()
        if size > self._reserved:
            for each in self._slots:
                reserve(each.data, size)
            self._reserved = size
            self._mappings.clear()
        os.truncate(slot.data, self._reserved)
        return slot

    def _mapping(self, slot: Slot) -> mmap.mmap:
        """Copying into a mapping that is reused takes a third of the CPU that writing to the file does."""
        if slot not in self._mappings:
            with slot.data.open("r+b") as file:
                flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
                self._mappings[slot] = mmap.mmap(file.fileno(), self._reserved, flags)
        return self._mappings[slot]

    def _switch_off(self, problem: str) -> None:
        self._is_off = True
        self._mappings.clear()
        for slot in self._process.folder.slots(self._process.index):
            if slot.read_manifest() is None:
                slot.remove()
        self._process.report_problem(problem)


class _Keeper:
    """Hands `local` to an agent in another slice. If that fails, the save still serves for a crash."""

    # A keeper whose host has failed stops the gang within two saves, and that needs no warning of its own.
    _FAILURES_BEFORE_WARNING = 3

    def __init__(self, process: WorkerProcess) -> None:
        self._process = process
        self._peer: Peer | None = None
        self._failures = 0
        self._next_try = 0.0

    def hand_over(self, step: int, local: str) -> None:
        settings = self._process.settings
        if not settings.keeper or time.monotonic() < self._next_try:
            return
        was_connected = self._peer is not None
        try:
            self._peer = self._peer or Peer(settings.keeper, settings.secret)
            self._peer.ask(
                "keep",
                timeout=HANDSHAKE_SECONDS,
                attempt=settings.attempt,
                step=step,
                rank=settings.rank,
                process=self._process.index,
                processes=self._process.count,
                local=local,
            )
            if self._failures >= self._FAILURES_BEFORE_WARNING:
                self._process.report_keeper_problem("")
            self._failures = 0
        except OSError as error:
            if self._peer:
                self._peer.close()
            self._peer = None
            if was_connected:  # agents close connections that have been idle
                self.hand_over(step, local)
                return
            if not self._failures:
                say(
                    f"step {step} would not survive this host: {settings.keeper} cannot keep `local`: {error}"
                )
            self._failures += 1
            if self._failures == self._FAILURES_BEFORE_WARNING:
                self._process.report_keeper_problem(
                    "its copies cover a crash, but not the loss of this host, "
                    f"because the agent at {settings.keeper} cannot keep `local`: {error}"
                )
            self._next_try = time.monotonic() + delay(self._failures, first=0.5, longest=60.0)


def _write_shards(mapping: mmap.mmap, parts: list[tuple[str, Box, Any]]) -> tuple[Shard, ...]:
    import numpy as np

    # NumPy's copy and zlib's CRC release the GIL. The mapping's own copy would hold it, and stall training.
    destination = np.frombuffer(mapping, np.uint8)
    shards = []
    offset = 0
    for name, box, content in parts:
        destination[offset : offset + len(content)] = content
        shards.append(Shard(name, box, offset, len(content), zlib.crc32(content)))
        offset += len(content)
    return tuple(shards)


def _as_bytes(array: Any) -> Any:
    return array.ravel().view("uint8")


def _count_copies(captured: dict[str, Captured], world: int) -> int:
    groups = {each.replicas for each in captured.values() if each.replicas is not None}
    return len(frozenset.intersection(*groups)) if groups else world


def _mebibytes(size: int) -> str:
    return f"{size / (1 << 20):,.1f} MiB"
