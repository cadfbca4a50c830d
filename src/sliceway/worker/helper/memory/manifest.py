"""The description of what one process saved at one step."""

from __future__ import annotations

import hashlib
import json
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

VERSION = 1

# An index range: the start and the stop along each axis of the whole array.
Box = tuple[tuple[int, int], ...]

# BatchNorm's statistics come from each rank's own batches, so healthy replicas differ in them.
_DIFFERS_BETWEEN_REPLICAS = ("running_mean']", "running_var']")


class Shard(NamedTuple):
    """A part of an array. It is named by its content, not by a rank or a device, so any layout can use it."""

    name: str
    box: Box
    offset: int  # in the slot's data file
    size: int
    crc: int


class Manifest(NamedTuple):
    attempt: int
    step: int
    rank: int  # of the worker whose `local` this holds
    world: int
    process: int  # within the worker
    processes: int
    copies: int  # how many workers hold exactly the shards that this process's worker holds
    shards: tuple[Shard, ...]
    # These two are pickles in base64, which only training processes open.
    leaves: str  # each array's type and shape, and the value of every other leaf
    local: str  # empty if the program has no local state

    @property
    def size(self) -> int:
        return sum(shard.size for shard in self.shards)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Manifest:
        shards = tuple(
            Shard(name, tuple((start, stop) for start, stop in box), offset, size, crc)
            for name, box, offset, size, crc in fields["shards"]
        )
        return cls(**{**fields, "shards": shards})

    def encode(self) -> bytes:
        body = json.dumps(self._asdict(), separators=(",", ":")).encode()
        return _header(body) + b"\n" + body

    @classmethod
    def decode(cls, content: bytes) -> Manifest | None:
        """Returns None for a manifest that is damaged, or of another version."""
        header, _, body = content.partition(b"\n")
        return cls.from_json(json.loads(body)) if header == _header(body) else None


def shard_set(manifests: Iterable[Manifest]) -> str:
    """A digest of which shards a worker's processes hold between them."""
    return _digest({(shard.name, shard.box) for manifest in manifests for shard in manifest.shards})


def checksum(manifests: Iterable[Manifest]) -> str:
    """A digest of those shards' content, on which healthy replicas agree."""
    return _digest(
        {
            (shard.name, shard.box, shard.crc)
            for manifest in manifests
            for shard in manifest.shards
            if not shard.name.endswith(_DIFFERS_BETWEEN_REPLICAS)
        }
    )


def _header(body: bytes) -> bytes:
    return b"sliceway-slot %d %08x" % (VERSION, zlib.crc32(body))


def _digest(entries: Iterable[tuple[Any, ...]]) -> str:
    return hashlib.sha256(json.dumps(sorted(entries)).encode()).hexdigest()[:16]
