"""What an agent holds in memory: its worker's slots, and the local state of the ranks that it keeps."""

import threading
from contextlib import suppress
from pathlib import Path

from sliceway.worker.helper.memory.manifest import checksum, shard_set
from sliceway.worker.helper.memory.slots import SLOTS, Copy, SlotFolder
from sliceway.worker.protocol import coordinator_pb2 as pb

SavedAt = tuple[int, int]  # the attempt that saved it, and the step

# One more than the slots, because a worker's processes may be a save apart.
_LOCALS_PER_RANK = SLOTS + 1


class Store:
    """Any thread may use it."""

    def __init__(self, root: str | Path) -> None:
        self.folder = SlotFolder(root)
        self.reserve_file = self.folder.path / "reserve"  # pages that a spare allocated for its first fetch
        self._lock = threading.RLock()
        self._kept: dict[tuple[SavedAt, int], list[str]] = {}  # by save and rank: one entry for each process
        self._damaged: set[SavedAt] = set()

    def inventory(self) -> pb.Inventory:
        inventory = pb.Inventory()
        with self._lock:
            for (attempt, step), copy in self.folder.copies().items():
                if (attempt, step) in self._damaged:
                    continue
                manifests = [manifest for _, manifest in copy]
                inventory.sealed.add(
                    attempt=attempt,
                    step=step,
                    rank=manifests[0].rank,
                    world=manifests[0].world,
                    shard_set=shard_set(manifests),
                    checksum=checksum(manifests),
                    copies=manifests[0].copies,
                    has_local=any(manifest.local for manifest in manifests),
                )
            for ((attempt, step), rank), parts in sorted(self._kept.items()):
                if all(parts):
                    inventory.kept.add(attempt=attempt, step=step, rank=rank)
        return inventory

    def copy(self, saved_at: SavedAt) -> Copy:
        """It may be a damaged one, whose other shards are still of use to a restore that is under way."""
        return self.folder.copies().get(saved_at, [])

    def local(self, saved_at: SavedAt, rank: int) -> list[str]:
        """That rank's local state, for each of its processes. Empty if it is not here."""
        with self._lock:
            if (parts := self._kept.get((saved_at, rank))) and all(parts):
                return list(parts)
        parts = [manifest.local for _, manifest in self.copy(saved_at) if manifest.rank == rank]
        return parts if any(parts) else []

    def keep(self, saved_at: SavedAt, rank: int, process: int, processes: int, local: str) -> None:
        with self._lock:
            self._kept.setdefault((saved_at, rank), [""] * processes)[process] = local
            for key in sorted(key for key in self._kept if key[1] == rank)[:-_LOCALS_PER_RANK]:
                del self._kept[key]

    def verify(self, saved_at: SavedAt) -> bool:
        """Checks a copy against its checksums. A damaged one leaves the inventory."""
        copy = self.copy(saved_at)
        if all(slot.is_intact(manifest) for slot, manifest in copy):
            return True
        with self._lock:
            self._keep_local_of(copy)
            self._damaged.add(saved_at)
        return False

    def drop(self, saved_at: SavedAt) -> None:
        """Gives up a copy's shards, and keeps its local state."""
        with self._lock:
            copy = self.copy(saved_at)
            self._keep_local_of(copy)
            for slot, _ in copy:
                slot.unseal()

    def roll_back(self, resume: SavedAt | None, attempt: int) -> None:
        """Discards all that was saved after `resume`, so that two histories never mix. None discards all."""

        def is_history(saved_at: SavedAt) -> bool:
            if resume is None or saved_at == resume:
                return resume is not None
            return saved_at[0] <= resume[0] and saved_at[1] < resume[1]

        with self._lock:
            whole = self.folder.copies().keys() - self._damaged
            for slot, manifest in self.folder.sealed():
                saved_at = (manifest.attempt, manifest.step)
                if not (saved_at in whole and is_history(saved_at)):
                    slot.unseal()
            self._damaged.clear()
            recent = sorted({saved_at for saved_at, _ in self._kept if is_history(saved_at)})
            self._kept = {
                (saved_at, rank): parts
                for (saved_at, rank), parts in self._kept.items()
                # A quick peer may have saved in the new attempt already.
                if saved_at in recent[-_LOCALS_PER_RANK:] or saved_at[0] >= attempt
            }

    def free_pages(self) -> None:
        """Removes the slots' data, whose sizes may not suit the next attempt. None may be sealed."""
        for file in self.folder.path.glob("*.data"):
            with suppress(OSError):
                file.unlink()

    def _keep_local_of(self, copy: Copy) -> None:
        for _, saved in copy:
            if saved.local:
                self.keep(
                    (saved.attempt, saved.step), saved.rank, saved.process, saved.processes, saved.local
                )
