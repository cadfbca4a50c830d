"""The slots in a worker's RAM folder: three for each of its processes.

A slot is a data file, which is reused, and a manifest. A writer deletes the manifest, writes the data, and
renames a new manifest into place. So a slot that has a manifest is whole ("sealed"), wherever a kill lands.
"""

from __future__ import annotations

import os
import re
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from sliceway.worker.helper.memory.manifest import Manifest, Shard

SLOTS = 3

_MANIFEST_NAME = re.compile(r"(\d+)-(\d+)\.manifest")
_CHUNK_BYTES = 16 << 20


class Slot(NamedTuple):
    folder: Path
    process: int
    number: int

    @property
    def data(self) -> Path:
        return self.folder / f"{self.process}-{self.number}.data"

    @property
    def manifest(self) -> Path:
        return self.data.with_suffix(".manifest")

    def read_manifest(self) -> Manifest | None:
        try:
            return Manifest.decode(self.manifest.read_bytes())
        except OSError:
            return None

    def unseal(self) -> None:
        self.manifest.unlink(missing_ok=True)

    def seal(self, manifest: Manifest) -> None:
        draft = self.data.with_suffix(".draft")
        draft.write_bytes(manifest.encode())
        draft.replace(self.manifest)

    def remove(self) -> None:
        self.unseal()
        self.data.unlink(missing_ok=True)

    def read_into(self, shard: Shard, buffer: Any) -> bool:
        """Fills the buffer with the shard, and says whether its checksum is right."""
        view = memoryview(buffer)
        try:
            with self.data.open("rb") as file:
                file.seek(shard.offset)
                return file.readinto(view) == shard.size and zlib.crc32(view) == shard.crc
        except OSError:
            return False

    def is_intact(self, manifest: Manifest) -> bool:
        """Checks every shard's checksum, without holding a whole shard in memory."""
        try:
            with self.data.open("rb") as file:
                return all(_crc_on_file(file.fileno(), shard) == shard.crc for shard in manifest.shards)
        except OSError:
            return False


# What one worker saved at one step: a sealed slot for each of its processes, in their order.
Copy = list[tuple[Slot, Manifest]]


class SlotFolder:
    def __init__(self, root: str | Path) -> None:
        self.path = Path(root, "slots")

    def slots(self, process: int) -> list[Slot]:
        return [Slot(self.path, process, number) for number in range(SLOTS)]

    def sealed(self) -> list[tuple[Slot, Manifest]]:
        matches = (_MANIFEST_NAME.fullmatch(file.name) for file in self.path.glob("*.manifest"))
        slots = sorted(Slot(self.path, int(match[1]), int(match[2])) for match in matches if match)
        return [(slot, manifest) for slot in slots if (manifest := slot.read_manifest())]

    def copies(self) -> dict[tuple[int, int], Copy]:
        """The saves that every process of the worker has sealed, by attempt and step."""
        found: dict[tuple[int, int], Copy] = defaultdict(list)
        for slot, manifest in self.sealed():
            found[manifest.attempt, manifest.step].append((slot, manifest))
        return {
            saved_at: copy
            for saved_at, copy in sorted(found.items())
            if [slot.process for slot, _ in copy] == list(range(copy[0][1].processes))
        }

    def in_order_of_reuse(self, process: int) -> list[Slot]:
        """Unsealed slots come first, and then the oldest save."""

        def age(slot: Slot) -> tuple[int, int]:
            manifest = slot.read_manifest()
            return (manifest.attempt, manifest.step) if manifest else (-1, -1)

        return sorted(self.slots(process), key=age)


def reserve(file: Path, size: int) -> None:
    """Allocates the file's pages now, so that a full volume is an OSError here and not in mid-write."""
    descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        if size:
            os.posix_fallocate(descriptor, 0, size)
    finally:
        os.close(descriptor)


def _crc_on_file(descriptor: int, shard: Shard) -> int:
    crc = 0
    end = shard.offset + shard.size
    for start in range(shard.offset, end, _CHUNK_BYTES):
        crc = zlib.crc32(os.pread(descriptor, min(_CHUNK_BYTES, end - start), start), crc)
    return crc
