"""Captures and rebuilds JAX arrays, with any sharding. Only a program that has imported JAX gets here."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from sliceway.worker.helper.memory.leaves import (
    ArrayType,
    Captured,
    Read,
    SavedLeaf,
    lengths,
    replicas_of,
    whole,
)
from sliceway.worker.helper.memory.manifest import Box

# Here NumPy can view a device's buffer, and XLA does not reuse a donated buffer while it is viewed.
PLATFORMS_IN_HOST_MEMORY = ("cpu",)


def is_array(leaf: Any) -> bool:
    return isinstance(leaf, (jax.Array, jax.ShapeDtypeStruct))


def type_of(leaf: Any) -> ArrayType:
    return ArrayType(_dtype_name(leaf.dtype), tuple(leaf.shape))


def is_ready(leaf: Any) -> bool:
    return bool(_as_numbers(leaf).is_ready())


def capture(leaf: Any, detach: bool, world: int) -> Captured:
    """With `detach`, the result stays valid when the next step donates the array."""
    if not isinstance(leaf, jax.Array):
        raise TypeError("it is a jax.ShapeDtypeStruct, which has no content to save")
    numbers = _as_numbers(leaf)
    # A typed key is stored as a few integers, which count here as one item.
    key_shape = numbers.shape[leaf.ndim :]
    item_bytes = numbers.dtype.itemsize * int(np.prod(key_shape)) if key_shape else numbers.dtype.itemsize
    saved = SavedLeaf("jax", dtype=_dtype_name(leaf.dtype), shape=leaf.shape, item_bytes=item_bytes)
    saved.details = {"weak_type": getattr(leaf, "weak_type", False)}
    if numbers is not leaf:
        saved.details["key"] = (str(jax.random.key_impl(leaf)), str(numbers.dtype), key_shape)

    parts: dict[Box, Callable[[], Any]] = {}
    for shard in numbers.addressable_shards:
        box = _box(shard.index, leaf.shape)
        if box not in parts:
            parts[box] = functools.partial(np.asarray, _hold(shard, detach))
    replicas = None if numbers.is_fully_addressable else _replicas(leaf.sharding, leaf.shape, world)
    return Captured(saved, parts, replicas)


def rebuild(like: Any, saved: SavedLeaf, read: Read) -> Any:
    """Makes an array with the sharding of `like`, which need not be the one that was saved."""
    key_impl, dtype, key_shape = saved.details.get("key") or (None, saved.dtype, ())

    @functools.cache
    def part(box: Box) -> Any:
        return read(box).view(dtype).reshape(lengths(box) + key_shape)

    array = _place(like, saved.shape + key_shape, lambda index: part(_box(index, saved.shape)))
    if key_impl:
        return jax.random.wrap_key_data(array, impl=key_impl)
    return _weakly_typed(array) if saved.details.get("weak_type") else array


def from_value(like: Any, value: Any) -> Any:
    """Makes an array of what was saved as a number."""
    return _place(like, (), lambda _: np.asarray(value, like.dtype))


def _place(like: Any, shape: tuple[int, ...], part: Any) -> Any:
    sharding = getattr(like, "sharding", None)
    # An array that was never put on a particular device must stay free to follow the others.
    if sharding is None or (len(sharding.device_set) == 1 and not getattr(like, "committed", True)):
        return jax.device_put(part(tuple(slice(*axis) for axis in whole(shape))))
    return jax.make_array_from_callback(shape, sharding, part)


def _weakly_typed(array: Any) -> Any:
    """Otherwise the next step would be compiled again, and might promote types differently.

    JAX has no public way to make such an array from data.
    """
    from jax._src.lax.lax import _convert_element_type

    return _convert_element_type(array, array.dtype, weak_type=True)


def _hold(shard: Any, detach: bool) -> Any:
    data = shard.data
    if shard.device.platform in PLATFORMS_IN_HOST_MEMORY:
        return np.asarray(data)
    if detach:
        data = jax.device_put(data, may_alias=False)
    data.copy_to_host_async()
    return data


def _as_numbers(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if _is_key(leaf.dtype) else leaf


@functools.cache
def _is_key(dtype: Any) -> bool:
    return bool(jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key))


@functools.cache
def _dtype_name(dtype: Any) -> str:
    return str(dtype)  # slow enough to matter for a state with many leaves


def _box(index: tuple[slice, ...], shape: tuple[int, ...]) -> Box:
    return tuple(axis.indices(length)[:2] for axis, length in zip(index, shape, strict=False))


@functools.lru_cache(maxsize=4096)
def _replicas(sharding: Any, shape: tuple[int, ...], world: int) -> frozenset[int]:
    held = (
        (device.process_index, _box(index, shape))
        for device, index in sharding.devices_indices_map(shape).items()
    )
    return replicas_of(jax.process_index(), held, jax.process_count(), world)
