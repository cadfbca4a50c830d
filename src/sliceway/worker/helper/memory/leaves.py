"""What saving and restoring know about a leaf of a state, whatever its framework; and NumPy's arrays."""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sliceway.worker.helper.memory.manifest import Box

# Returns that range of the leaf being restored, as a new, flat NumPy array of bytes.
Read = Callable[[Box], Any]


class RestoreError(RuntimeError):
    """The step that Sliceway chose cannot be restored from memory. It ends the attempt."""


class ArrayType(NamedTuple):
    dtype: str
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass
class SavedLeaf:
    """What a slot records about a leaf, besides its shards. Every rank records the same."""

    kind: str  # "value" (it is pickled), "numpy", "jax" or "torch"
    value: Any = None
    dtype: str = ""
    shape: tuple[int, ...] = ()
    item_bytes: int = 0
    details: dict[str, Any] = field(default_factory=dict)  # for the framework's module
    path: tuple[Any, ...] = ()  # the keys that lead to it, in a PyTorch state

    @property
    def type(self) -> ArrayType | None:
        return None if self.kind == "value" else ArrayType(self.dtype, self.shape)


class Captured(NamedTuple):
    """A leaf as it was when the program asked to save it. Later steps do not change it."""

    leaf: SavedLeaf
    # For each range that this process holds, a function that waits for it and returns it as a NumPy array.
    parts: dict[Box, Callable[[], Any]]
    # The workers that hold the same ranges as this one. None means all of them.
    replicas: frozenset[int] | None = None


def whole(shape: Iterable[int]) -> Box:
    return tuple((0, length) for length in shape)


def lengths(box: Box) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in box)


def volume(box: Box) -> int:
    return math.prod(lengths(box))


def replicas_of(process: int, held: Iterable[tuple[int, Box]], processes: int, world: int) -> frozenset[int]:
    """The workers that hold what this process's worker holds, given each process's ranges of one array."""
    per_worker = max(processes // world, 1)
    by_worker: dict[int, set[Box]] = defaultdict(set)
    for holder, box in held:
        if volume(box):
            by_worker[holder // per_worker].add(box)
    own = by_worker[process // per_worker]
    return frozenset(worker for worker in range(world) if by_worker[worker] == own)


def is_numpy(leaf: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(leaf, numpy.ndarray) and not leaf.dtype.hasobject


def capture_numpy(leaf: Any, detach: bool) -> Captured:
    array = leaf.copy() if detach else leaf
    saved = SavedLeaf("numpy", dtype=str(leaf.dtype), shape=leaf.shape, item_bytes=leaf.itemsize)
    return Captured(saved, {whole(leaf.shape): lambda: array})


def rebuild_numpy(like: Any, saved: SavedLeaf, read: Read) -> Any:
    dtype = like.dtype if is_numpy(like) else saved.dtype
    return read(whole(saved.shape)).view(dtype).reshape(saved.shape)
