"""The job's devices as one JAX mesh: in a worker, in the compile pod, or outside Sliceway."""

from __future__ import annotations

import functools
import os
import signal
import sys
import threading
from collections import defaultdict
from types import TracebackType
from typing import Any

import jax
import numpy as np

from sliceway.worker.helper.jax.rendezvous import await_listener
from sliceway.worker.helper.jax.target import compiling, count, target_devices, variable
from sliceway.worker.helper.standby.parking import park

AXES = ("slice", "chip")


@functools.cache
def get_mesh() -> jax.sharding.Mesh:
    """Return a mesh with the axes ("slice", "chip"). Call it before anything else uses a device.

    In a worker this joins the gang, unless the program has called `jax.distributed.initialize`.
    In the compile pod the devices only stand for the job's. Outside Sliceway there is one slice.
    """
    park()
    if compiling():
        return _arrange(target_devices(), count("SLICEWAY_NUM_SLICES"))
    if "SLICEWAY_RANK" not in os.environ:
        return _arrange(jax.devices(), slices=1)
    if count("SLICEWAY_WORLD_SIZE") > 1 and not jax.distributed.is_initialized():
        _join_gang()
    return _arrange(jax.devices(), count("SLICEWAY_NUM_SLICES"))


def _join_gang() -> None:
    on_sigterm = signal.getsignal(signal.SIGTERM)
    address = variable("JAX_COORDINATOR_ADDRESS")
    ranks, rank = count("SLICEWAY_WORLD_SIZE"), count("SLICEWAY_RANK", least=0)
    if rank:
        await_listener(address, ranks)
    jax.distributed.initialize(
        coordinator_address=address,
        num_processes=ranks,
        process_id=rank,
        cluster_detection_method="deactivate",
    )
    # JAX's preemption service swallows SIGTERM, so that every restart would wait out the grace period.
    if on_sigterm is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_sigterm)
    _exit_at_once_on_error()


def _exit_at_once_on_error() -> None:
    """A crashed rank would wait minutes in JAX's shutdown barrier, for peers that wait for it."""
    report = sys.excepthook

    def report_and_exit(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        try:
            sys.stdout.flush()
            report(kind, error, trace)
            sys.stderr.flush()
        finally:
            os._exit(1)

    sys.excepthook = report_and_exit


def _arrange(devices: list[Any], slices: int) -> jax.sharding.Mesh:
    if len(devices) % slices:
        raise RuntimeError(f"{len(devices)} devices do not make {slices} equal slices")
    if devices[0].platform == "tpu":
        grid = _tpu_grid(devices)
    else:
        # Ranks count workers slice by slice.
        by_rank = sorted(devices, key=lambda device: (device.process_index, device.id))
        grid = np.array(by_rank).reshape(slices, -1)
    return jax.sharding.Mesh(grid, AXES)


def _tpu_grid(devices: list[Any]) -> Any:
    """One row per slice, each in the order that suits its interconnect."""
    from jax.experimental import mesh_utils

    by_slice = defaultdict(list)
    for device in devices:
        by_slice[getattr(device, "slice_index", 0)].append(device)
    return np.stack([mesh_utils.create_device_mesh((len(row),), row) for _, row in sorted(by_slice.items())])
