"""The devices of a job that has no chips yet, for the compile pod to compile against."""

from __future__ import annotations

import math
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from sliceway.worker.helper.compile_cache.store import say
from sliceway.worker.helper.jax import gpu

# JAX adds this to LIBTPU_INIT_ARGS on any host with TPUs, unless it is set there already.
DEFAULT_TPU_FLAG = "--xla_tpu_use_enhanced_launch_barrier=true"


def compiling() -> bool:
    """Whether this process is in a compile pod."""
    return os.environ.get("SLICEWAY_MODE") == "compile"


def variable(name: str) -> str:
    value = os.environ.get(name)
    if not value:
        raise SystemExit(f"sliceway: {name} is not set; Sliceway sets it in a job's pods")
    return value


def count(name: str, least: int = 1) -> int:
    value = variable(name)
    if not value.isdecimal() or int(value) < least:
        raise SystemExit(f"sliceway: {name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def target_devices() -> list[Any]:
    """The devices that the workers will see. They can be compiled for, but run nothing."""
    accelerator = variable("SLICEWAY_ACCELERATOR")
    if os.environ.get("JAX_PLATFORMS") == "cpu" or accelerator.startswith("cpu-"):
        return _cpu_devices(count("SLICEWAY_WORLD_SIZE"))
    if "TPU_TOPOLOGY" in os.environ:
        return _tpu_devices(accelerator, variable("TPU_TOPOLOGY"), count("SLICEWAY_NUM_SLICES"))
    family, _, chips = accelerator.partition("-")
    if family in gpu.GPUS:
        slices, workers = count("SLICEWAY_NUM_SLICES"), count("SLICEWAY_WORLD_SIZE")
        return gpu.devices(gpu.GPUS[family], slices, workers, int(chips))
    say(
        f"JAX cannot compile for {accelerator} without its hardware. "
        "The first attempt will compile, and store the program for later ones."
    )
    raise SystemExit(0)


def _tpu_devices(accelerator: str, topology: str, slices: int) -> list[Any]:
    from jax.experimental import topologies

    # This pod has no chips: keep JAX off the TPU backend, and libtpu off the metadata server.
    jax.config.update("jax_platforms", "cpu")
    os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")
    os.environ.setdefault("TPU_WORKER_HOSTNAMES", "localhost")
    os.environ.setdefault("ALLOW_MULTIPLE_LIBTPU_LOAD", "1")
    flags = os.environ.get("LIBTPU_INIT_ARGS", "")
    if DEFAULT_TPU_FLAG.partition("=")[0] not in flags:
        os.environ["LIBTPU_INIT_ARGS"] = f"{flags} {DEFAULT_TPU_FLAG}"

    family = accelerator.split("-")[0]
    sides = [int(side) for side in topology.split("x")]
    options: dict[str, Any] = {"num_slices": slices}
    if family in ("v4", "v5p"):
        options["chip_config_name"] = "megacore"
    if len(sides) == 3 and min(sides) >= 4:
        options["wrap"] = (True, True, True)
    if len(sides) == 2 and 16 in sides:  # a side as long as the TPU pod's is a ring
        options["wrap"] = (sides[0] == 16, sides[1] == 16, False)
    if sides == [1, 1, 1]:
        options["chips_per_host_bounds"] = (1, 1, 1)
    if len(sides) == 2 and math.prod(sides) <= 8 and count("SLICEWAY_WORLD_SIZE") == slices:
        # libtpu assumes hosts of 2x2 chips, but here one host holds the whole slice.
        options["chips_per_host_bounds"] = (*sides, 1)
    try:
        return list(topologies.get_topology_desc(f"{family}:{topology}", "tpu", **options).devices)
    except RuntimeError as error:
        raise SystemExit(
            f"sliceway: libtpu (from jax[tpu]) could not describe {slices} x {accelerator}: {error}"
        ) from None


def _cpu_devices(workers: int) -> list[Any]:
    """Form a whole JAX cluster inside this process, so that devices get the ids they have in a gang.

    JAX has no topology description for CPUs. These calls are private, but only the compile pod
    makes them: workers load the result through JAX's public interface.
    """
    from jax._src.lib import _jax, xla_client

    local_devices = jax.local_devices(backend="cpu")
    if workers == 1:
        return list(local_devices)

    address = f"unix-abstract:sliceway-{uuid.uuid4().hex}"
    service = _jax.get_distributed_runtime_service(address, workers)

    def join(rank: int) -> Any:
        peer = _jax.get_distributed_runtime_client(address, rank, shutdown_on_destruction=False)
        peer.connect()
        client = xla_client.make_cpu_client(
            distributed_client=peer,
            node_id=rank,
            num_nodes=workers,
            num_devices=len(local_devices),
            collectives=_jax.make_gloo_tcp_collectives(peer, hostname="127.0.0.1"),
        )
        peer.shutdown()
        return client

    with ThreadPoolExecutor(workers) as threads:
        clients = list(threads.map(join, range(workers)))
    service.shutdown()
    return list(clients[0].devices())
