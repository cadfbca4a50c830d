"""Train the demo's model: `python -m sliceway.demo.train --steps 40`.

The same command is the job's compile command and its workers' command, and it also runs on a
laptop. All that it needs from Sliceway is five functions of `sliceway.worker`.
"""

import argparse
import hashlib
import math
import os
import time
from typing import Any

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sliceway.demo import data, model
from sliceway.worker import get_mesh, precompiled, resume, save_in_memory, should_save

# It divides evenly over 1 to 4 slices of 1 to 4 devices, so a job that shrinks sees the same batches.
GLOBAL_BATCH = 144


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Train a small transformer on Python's library source.")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--save-every", type=int, default=0, help="default: only when Sliceway asks")
    parser.add_argument("--width", type=int, default=48)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--learning-rate", type=float, default=0.005)
    parser.add_argument("--min-step-seconds", type=float, default=0, help="slow down, to be watched")
    options = parser.parse_args()
    if min(options.steps, options.width, options.layers) < 1 or options.save_every < 0:
        parser.error("--steps, --width, --layers and --save-every must be positive")
    if options.width % model.HEADS:
        parser.error(f"--width must be a multiple of {model.HEADS}")
    return options


def split_over_chips(mesh: Mesh, array: Any) -> jax.ShapeDtypeStruct:
    """Each slice holds a whole copy of the array, split over its chips where the last axis divides."""
    divides = array.ndim > 0 and array.shape[-1] % mesh.shape["chip"] == 0
    spec = PartitionSpec(*[None] * (array.ndim - 1), "chip") if divides else PartitionSpec()
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=NamedSharding(mesh, spec))


def place(array: Any, like: jax.ShapeDtypeStruct) -> jax.Array:
    """Put this host's part of a NumPy array on its devices."""
    return jax.make_array_from_callback(like.shape, like.sharding, lambda index: array[index])


def watch_compilations(function: str) -> list[float]:
    """Return a list that gains the duration of each compilation of the function."""
    durations: list[float] = []

    def listen(event: str, seconds: float, fun_name: str = "", **_: Any) -> None:
        if event == "/jax/core/compile/backend_compile_duration" and function in fun_name:
            durations.append(seconds)

    jax.monitoring.register_event_duration_secs_listener(listen)
    return durations


def announce(line: str) -> None:
    if jax.process_index() == 0:
        print(line, flush=True)


def main() -> None:
    options = parse_options()
    compilations = watch_compilations("train_step")
    mesh = get_mesh()
    replicated = NamedSharding(mesh, PartitionSpec())
    optimizer = optax.adam(options.learning_rate)

    # Describe the arrays before making any: the compile pod has no devices to put them on.
    shapes = model.parameter_shapes(options.width, options.layers)
    weights = {name: jax.ShapeDtypeStruct(shape, np.float32) for name, shape in shapes.items()}
    state_like = jax.tree.map(
        lambda array: split_over_chips(mesh, array),
        {"parameters": weights, "optimizer": jax.eval_shape(optimizer.init, weights)},
    )
    batch_shape = (math.ceil(GLOBAL_BATCH / mesh.size) * mesh.size, model.CONTEXT + 1)
    by_passage = NamedSharding(mesh, PartitionSpec(("slice", "chip")))
    batch_like = jax.ShapeDtypeStruct(batch_shape, np.int32, sharding=by_passage)

    def gather(parameters: model.Parameters) -> model.Parameters:
        whole: model.Parameters = jax.lax.with_sharding_constraint(parameters, replicated)
        return whole

    def train_step(state: Any, batch: jax.Array) -> tuple[Any, jax.Array]:
        loss, gradients = jax.value_and_grad(model.next_token_loss)(gather(state["parameters"]), batch)
        updates, moments = optimizer.update(gradients, state["optimizer"])
        return {"parameters": optax.apply_updates(state["parameters"], updates), "optimizer": moments}, loss

    state_shardings = jax.tree.map(lambda like: like.sharding, state_like)
    jitted_step = jax.jit(train_step, out_shardings=(state_shardings, replicated), donate_argnums=0)
    run_gather = precompiled(jax.jit(gather), state_like["parameters"], last=False)
    run_step = precompiled(jitted_step, state_like, batch_like)  # The compile pod stops here.

    checkpointer = ocp.StandardCheckpointer()
    checkpoint_dir = os.environ.get("SLICEWAY_CHECKPOINT_DIR")

    def load_or_initialise() -> tuple[int, Any]:
        # Sliceway chose this step for all ranks. A later one may exist, torn or corrupt.
        if stored_step := int(os.environ.get("SLICEWAY_RESUME_STEP") or 0):
            return stored_step, checkpointer.restore(f"{checkpoint_dir}/{stored_step}", state_like)
        initial = {
            "parameters": model.initial_parameters(options.width, options.layers),
            "optimizer": jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), state_like["optimizer"]),
        }
        return 0, jax.tree.map(place, initial, state_like)

    resume_step, state = resume(state_like, otherwise=load_or_initialise)
    if resume_step:
        announce(f"resumed from step {resume_step}")

    text = data.load_text()
    for step in range(resume_step + 1, options.steps + 1):
        started = time.monotonic()
        state, loss = run_step(state, place(data.batch_for_step(text, step, batch_shape), batch_like))
        loss = float(loss)  # waits for the devices, so that the step really is done
        save_in_memory(step, state)  # this also reports the step
        announce(f"step {step} loss {loss:.3f}")
        if step == resume_step + 1:
            print(f"train step compilations: {len(compilations)}", flush=True)

        asked = should_save(step)
        due = options.save_every and step % options.save_every == 0
        if checkpoint_dir and (asked or due):
            # It finishes in the background. `force` replaces what a failed attempt left at this step.
            checkpointer.save(f"{checkpoint_dir}/{step}", state, force=True)
        time.sleep(max(0, started + options.min_step_seconds - time.monotonic()))
    checkpointer.close()

    arrays = jax.tree.leaves(run_gather(state["parameters"]))
    digest = hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays))
    announce(f"parameters sha256 {digest.hexdigest()}")


if __name__ == "__main__":
    main()
