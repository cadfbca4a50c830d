"""A small JAX model with momentum and dropout. Each slice holds it whole, split over its hosts."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from sliceway.worker import get_mesh, resume, save_in_memory
from tests.support.trainers.memory_run import Batches, Run

WIDTH = 12
ROWS_PER_DEVICE = 4

mesh = get_mesh()
run = Run(jax.process_index())
batches = Batches(jax.process_index())
by_column = NamedSharding(mesh, PartitionSpec(None, "chip"))
by_row = NamedSharding(mesh, PartitionSpec(("slice", "chip")))
replicated = NamedSharding(mesh, PartitionSpec())
state_like = {
    "key": jax.ShapeDtypeStruct((), jax.eval_shape(jax.random.key, 0).dtype, sharding=replicated),
    "momentum": jax.ShapeDtypeStruct((WIDTH, WIDTH), jnp.bfloat16, sharding=by_column),
    "weights": jax.ShapeDtypeStruct((WIDTH, WIDTH), jnp.float32, sharding=by_column),
}


def train_step(state, batch):
    key, dropout = jax.random.split(state["key"])
    kept = batch * jax.random.bernoulli(dropout, 0.9, batch.shape)
    gradient = jax.grad(lambda weights: jnp.mean((jnp.tanh(kept @ weights) - batch) ** 2))(state["weights"])
    momentum = (0.9 * state["momentum"] + gradient).astype(jnp.bfloat16)
    return {"key": key, "momentum": momentum, "weights": state["weights"] - 0.1 * momentum}


def own_part(state):
    numbers = {**state, "key": jax.random.key_data(state["key"])}
    return {name: np.array(array.addressable_data(0)) for name, array in numbers.items()}


def content(state):
    return b"".join(array.tobytes() for array in own_part(state).values()) + batches.get_state()


def load_or_initialise():
    step, saved = run.load()
    if saved:
        part, position = saved
        batches.set_state(position)
    else:
        shape = by_column.shard_shape((WIDTH, WIDTH))
        part = {
            "key": np.array([0, 7], np.uint32),
            "momentum": np.zeros(shape, jnp.bfloat16),
            "weights": np.full(shape, 0.01, np.float32),
        }
    state = {}
    for name, like in state_like.items():
        arrays = [jax.device_put(part[name])]
        state[name] = jax.make_array_from_single_device_arrays(like.shape or (2,), like.sharding, arrays)
    return step, {**state, "key": jax.random.wrap_key_data(state["key"])}


shardings = jax.tree.map(lambda like: like.sharding, state_like)
run_step = jax.jit(train_step, out_shardings=shardings, donate_argnums=0)
first, state = resume(state_like, otherwise=load_or_initialise, local=batches)
for step in run.steps(first, content(state)):
    rows = np.random.default_rng(batches.next_seed()).standard_normal((ROWS_PER_DEVICE, WIDTH), np.float32)
    shape = (ROWS_PER_DEVICE * mesh.size, WIDTH)
    state = run_step(state, jax.make_array_from_single_device_arrays(shape, by_row, [jax.device_put(rows)]))
    run.finished(step, content(state))
    save_in_memory(step, state, local=batches)
    run.save_if_due(step, lambda state=state: (own_part(state), batches.get_state()))
