"""Saves and restores JAX trees on four CPU devices. test_frameworks.py runs it, in a process of its own."""

import sys
import threading
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sliceway.worker.helper.memory import jax_arrays, save
from sliceway.worker.helper.memory.leaves import RestoreError
from sliceway.worker.helper.memory.slots import SlotFolder
from tests.support.memory_hosts import memory_hosts

jax.config.update("jax_num_cpu_devices", 4)
MESH = Mesh(np.array(jax.devices()).reshape(2, 2), ("slice", "chip"))


class Moments(NamedTuple):
    count: Any
    mean: Any


def sharded(array, *axes, mesh=MESH):
    return jax.device_put(array, NamedSharding(mesh, PartitionSpec(*axes)))


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def content(leaf):
    if isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return str(leaf.dtype), content(jax.random.key_data(leaf))
    array = np.asarray(leaf)
    return str(array.dtype), array.shape, array.tobytes()


def through_memory(host, state, like):
    host.start()
    host.save(1, state)
    host.start(2, resume=(1, 1))
    restored = host.restore(like)
    assert jax.tree.structure(restored) == jax.tree.structure(state)
    assert list(map(content, jax.tree.leaves(restored))) == list(map(content, jax.tree.leaves(state)))
    return restored


def every_kind_of_leaf_comes_back_with_its_type_and_sharding(host):
    state = {
        "columns": sharded(numbers(4, 6), None, "chip"),
        "both": sharded(numbers(4, 6, dtype=jnp.bfloat16), "slice", "chip"),
        "replicated": Moments(sharded(np.int32(3)), sharded(numbers(5) > 0)),
        "keys": [jax.random.key(1), sharded(jax.random.split(jax.random.key(2, impl="rbg"), 4), "chip")],
        "small types": (jnp.array([1, -2], jnp.int4), jnp.ones(3, jnp.float8_e4m3fn), jnp.zeros((0, 2))),
        "weak": [jnp.asarray(0.5), sharded(0.25)],
        "host": (numbers(3, dtype=jnp.bfloat16), np.float32(2), 7, 0.1, None),
    }
    restored = through_memory(host, state, state)
    for new, old in zip(jax.tree.leaves(restored), jax.tree.leaves(state), strict=True):
        assert type(new) is type(old)
        if isinstance(old, jax.Array):
            assert (jax.typeof(new), new.sharding, new.committed) == (
                jax.typeof(old),
                old.sharding,
                old.committed,
            )


def a_state_is_restored_into_another_layout(host):
    three = Mesh(np.array(jax.devices()[:3]), ("chip",))
    keys = jax.random.split(jax.random.key(0), 6)
    state = [sharded(numbers(6, 12), "slice", "chip"), sharded(numbers(6, 4), None), sharded(keys, "chip")]
    like = [
        jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=NamedSharding(three, PartitionSpec("chip")))
        for leaf in state
    ]
    assert [leaf.sharding for leaf in through_memory(host, state, like)] == [leaf.sharding for leaf in like]


def a_range_that_several_devices_hold_is_stored_once(host):
    host.start()
    host.save(1, sharded(numbers(4, 6), None, "chip"))
    ((_, manifest),) = SlotFolder(host.folder).sealed()
    assert [shard.box for shard in manifest.shards] == [((0, 4), (0, 3)), ((0, 4), (3, 6))]


def a_counter_may_be_a_number_on_one_side_and_an_array_on_the_other(host):
    host.start()
    host.save(1, [jnp.int32(4), 5])
    host.start(2, resume=(1, 1))
    assert host.restore([0, jax.ShapeDtypeStruct((), np.int32)]) == [4, 5]
    with pytest.raises(RestoreError, match=r"\[0\] is float32\[\] in state_like, but saved as int32\[\]"):
        host.restore([jnp.float32(0), 0])


def _donate_during_the_copy(host):
    step = jax.jit(lambda x: x + 1, donate_argnums=0)
    state = step(sharded(np.zeros((512, 512), np.float32), "chip"))
    donated = threading.Event()
    write = save.Saver._write
    host.start()
    with mock.patch.object(save.Saver, "_write", lambda *args: donated.wait(60) and write(*args)):
        host.saver(state).save(1, state, None)
        later = step(step(state)).block_until_ready()
        donated.set()
        host.saver(None).wait()
    host.start(2, resume=(1, 1))
    assert (np.unique(host.restore(later)).tolist(), np.unique(later).tolist()) == ([1], [3])


def the_next_step_may_donate_the_state(host):
    _donate_during_the_copy(host)


def the_next_step_may_donate_the_state_where_it_is_copied_on_the_device(host):
    with mock.patch.object(jax_arrays, "PLATFORMS_IN_HOST_MEMORY", ()):
        _donate_during_the_copy(host)


def a_restored_state_shares_no_memory_with_its_slot_or_between_devices(host):
    state = sharded(np.ones((512, 512), np.float32))
    restored = through_memory(host, state, state)
    for step in (2, 3, 4):
        host.save(step, state * step)
    stepped = jax.jit(lambda x: x + 1, donate_argnums=0)(restored)
    assert [np.unique(shard.data).tolist() for shard in stepped.addressable_shards] == [[2]] * 4


if __name__ == "__main__":
    with memory_hosts(Path(sys.argv[1])) as hosts:
        for case in (
            every_kind_of_leaf_comes_back_with_its_type_and_sharding,
            a_state_is_restored_into_another_layout,
            a_range_that_several_devices_hold_is_stored_once,
            a_counter_may_be_a_number_on_one_side_and_an_array_on_the_other,
            the_next_step_may_donate_the_state,
            the_next_step_may_donate_the_state_where_it_is_copied_on_the_device,
            a_restored_state_shares_no_memory_with_its_slot_or_between_devices,
        ):
            case(hosts.add())
    print("all cases passed")
