"""Compares in-memory checkpoints with Orbax's on one JAX state, and exits 1 if a target is missed.

    python -m benchmarks.memory_copies [--mebibytes N] [--arrays N] [--rounds N]

The state is random float32 arrays on a CPU device. Orbax is a default `StandardCheckpointer`, which is
asynchronous, on a temporary folder. Sliceway uses real agents' folders in /dev/shm, with checksums, and hands
a local state to a keeper. The two take turns. They save in one unbroken run, and then restore.
Three rounds warm both up, and the rest give medians.

    CPU to save      all threads, from the call until the checkpoint is committed or sealed
    first save       the same for the very first, which also allocates all three slots. It has no target.
    CPU to restore   all threads, until the arrays are on the device
    blocked          wall time of the call that starts a save
    step delayed     that call and the donating step after it, less that step's time alone. It has no target:
                     on a CPU it mostly shows that the step and the background work share the cores.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from tests.support.memory_hosts import Hosts, Position, memory_hosts

TARGETS = {"CPU to save": 5, "first save": None, "CPU to restore": 2, "blocked": 3, "step delayed": None}
WARM_UP_ROUNDS = 3


@partial(jax.jit, donate_argnums=0)
def train_step(state: Any) -> Any:
    return jax.tree.map(lambda array: array * 0.999 + 0.001, state)


class Orbax:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._checkpointer = ocp.StandardCheckpointer()
        self.wait = self._checkpointer.wait_until_finished

    def save(self, step: int, state: Any) -> None:
        self._checkpointer.save(self._folder / str(step), state)

    def restorer(self, step: int, like: Any) -> Callable[[], Any]:
        return lambda: self._checkpointer.restore(self._folder / str(step), like)


class Memory:
    def __init__(self, hosts: Hosts) -> None:
        self._host = hosts.add(size=1 << 40)
        self._keeper = hosts.add()
        self._attempt = 0
        self._start(resume=None)

    def save(self, step: int, state: Any) -> None:
        self._host.saver(state).save(step, state, Position(step))

    def wait(self) -> None:
        self._host.saver(None).wait()

    def restorer(self, step: int, like: Any) -> Callable[[], Any]:
        self._start(resume=(1, step))
        return lambda: self._host.restore(like, Position())

    def _start(self, resume: tuple[int, int] | None) -> None:
        self._attempt += 1
        self._keeper.start(self._attempt, rank=1, world=2)
        self._host.start(self._attempt, rank=0, world=2, resume=resume, keeper=self._keeper.address)


def time_saves(side: Orbax | Memory, step: int, state: Any) -> tuple[dict[str, float], Any, Any]:
    """Saves `step` alone, and `step + 1` under a step. Also returns the latter's content, and the state."""
    began = time.perf_counter()
    state = jax.block_until_ready(train_step(state))
    step_alone = time.perf_counter() - began

    figures = {}
    cpu = time.process_time()
    side.save(step, state)
    side.wait()
    figures["CPU to save"] = time.process_time() - cpu

    state = jax.block_until_ready(train_step(state))
    saved = jax.block_until_ready(jax.tree.map(jax.numpy.copy, state))
    began = time.perf_counter()
    side.save(step + 1, state)
    figures["blocked"] = time.perf_counter() - began
    state = jax.block_until_ready(train_step(state))
    figures["step delayed"] = time.perf_counter() - began - step_alone
    side.wait()
    return figures, saved, state


def time_restore(side: Orbax | Memory, step: int, saved: Any) -> float:
    like = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding), saved)
    restore = side.restorer(step, like)
    cpu = time.process_time()
    restored = jax.block_until_ready(restore())
    seconds = time.process_time() - cpu
    if not jax.tree.all(jax.tree.map(np.array_equal, restored, saved)):
        sys.exit(f"{type(side).__name__} restored something other than it was given")
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mebibytes", type=int, default=256)
    parser.add_argument("--arrays", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if min(options.mebibytes, options.arrays, options.rounds) < 1:
        parser.error("every number must be positive")

    random = np.random.default_rng(0)
    shape = (max((options.mebibytes << 20) // options.arrays // 4096, 1), 1024)
    state = {
        f"layer{n}": jax.numpy.array(random.standard_normal(shape, np.float32)) for n in range(options.arrays)
    }
    samples: dict[tuple[type, str], list[float]] = defaultdict(list)
    with (
        tempfile.TemporaryDirectory() as disk,
        tempfile.TemporaryDirectory(dir="/dev/shm") as ram,
        memory_hosts(Path(ram)) as hosts,
    ):
        sides = (Orbax(Path(disk)), Memory(hosts))
        steps = range(0, 2 * (WARM_UP_ROUNDS + options.rounds), 2)
        last_saved = {}
        for step in steps:
            for side in sides:
                figures, last_saved[side], state = time_saves(side, step, state)
                for name, seconds in figures.items():
                    samples[type(side), name].append(seconds)
            for old in Path(disk).glob("*") if step != steps[-1] else ():
                shutil.rmtree(old)
        for _ in steps:
            for side in sides:
                seconds = time_restore(side, steps[-1] + 1, last_saved[side])
                samples[type(side), "CPU to restore"].append(seconds)

    results = {key: statistics.median(values[WARM_UP_ROUNDS:]) for key, values in samples.items()}
    results |= {(side, "first save"): samples[side, "CPU to save"][0] for side in (Orbax, Memory)}
    print(f"{options.mebibytes} MiB in {options.arrays} arrays; medians of {options.rounds} rounds")
    print(f"{'':16}{'Orbax':>12}{'memory':>12}{'ratio':>9}  target")
    missed = False
    for name, target in TARGETS.items():
        theirs, ours = results[Orbax, name], results[Memory, name]
        is_miss = target is not None and theirs < target * ours
        missed |= is_miss
        verdict = "none" if target is None else f"{target}x{': MISSED' if is_miss else ''}"
        print(f"{name:16}{theirs * 1000:9.1f} ms{ours * 1000:9.1f} ms{theirs / ours:8.1f}x  {verdict}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
