"""Compiling for NVIDIA GPUs in a pod that has none.

XLA's GPU compiler needs only a description of the device. It does not refuse a program that is too
large, as the TPU's does, so `check_memory` does that.
"""

from __future__ import annotations

import os
import re
import sys
from dataclasses import dataclass
from types import TracebackType
from typing import Any

import jax

from sliceway.worker.helper.compile_cache.store import say

# Set to 1 in the job's template. Without a GPU, XLA cannot time its kernels to choose the fastest.
ENV_LOAD = "SLICEWAY_LOAD_GPU_PROGRAMS"
# With no GPU to time kernels on, JAX 0.7.0 refuses to compile a matrix product unless tuning is off.
WITHOUT_TUNING = {"xla_gpu_autotune_level": 0}

_GIB = 2**30
_DEFAULT_MEMORY_FRACTION = 0.75
# What JAX and XLA say when they need a real GPU, its driver or one of NVIDIA's libraries.
_NEEDS_HARDWARE = re.compile(
    r"cudnn|cublas|cusolver|cusparse|\bcuda\b|ptxas|nvlink|libdevice|deviceless|stream.?executor"
    r"|backend.{0,3}gpu|gpu backend|compile.?only|non-addressable",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Gpu:
    """One model, as CUDA reports it. The figures agree with those in XLA's own target specifications."""

    kind: str  # JAX's `device_kind`
    compute_capability: tuple[int, int]
    multiprocessors: int
    clock_ghz: float
    memory_bytes: int
    memory_bytes_per_second: int
    l2_cache_bytes: int

    def target_config(self) -> str:
        """XLA's GpuTargetConfigProto, as text. Hopper and Blackwell share the limits on threads."""
        major, minor = self.compute_capability
        fields = {
            "core_count": self.multiprocessors,
            "clock_rate_ghz": self.clock_ghz,
            "device_memory_size": self.memory_bytes,
            "memory_bandwidth": self.memory_bytes_per_second,
            "l2_cache_size": self.l2_cache_bytes,
            "fpus_per_core": 128,
            "threads_per_warp": 32,
            "threads_per_block_limit": 1024,
            "threads_per_core_limit": 2048,
            "block_dim_limit_x": 2**31 - 1,
            "block_dim_limit_y": 2**16 - 1,
            "block_dim_limit_z": 2**16 - 1,
            "registers_per_block_limit": 2**16,
            "registers_per_core_limit": 2**16,
            "shared_memory_per_block": 48 * 1024,
            "shared_memory_per_block_optin": 227 * 1024,
            "shared_memory_per_core": 228 * 1024,
            "cuda_compute_capability": f"{{major: {major} minor: {minor} {_all_features()}}}",
        }
        device = " ".join(f"{name}: {value}" for name, value in fields.items())
        return f'platform_name: "CUDA" device_description_str: "{self.kind}" gpu_device_info {{{device}}}'


# By the name of the family in the catalogue.
GPUS = {
    "h100": Gpu("NVIDIA H100 80GB HBM3", (9, 0), 132, 1.98, 84_942_979_072, 3_352_320_000_000, 52_428_800),
    "gb200": Gpu("NVIDIA GB200", (10, 0), 152, 2.062, 197_897_617_408, 7_928_064_000_000, 135_528_448),
    "gb300": Gpu("NVIDIA GB300", (10, 3), 152, 2.07, 297_020_948_480, 7_928_064_000_000, 135_528_448),
}


def _all_features() -> str:
    """Asks for sm_90a rather than sm_90. Older versions do so unasked, and do not know the field."""
    return "feature_extension: ACCELERATED_FEATURES" if jax.__version_info__ >= (0, 7, 2) else ""


def devices(gpu: Gpu, slices: int, workers: int, gpus_per_slice: int) -> list[Any]:
    """The job's GPUs. Exits with 0 if the image cannot describe them, since the program may be sound."""
    from jax.experimental import topologies

    jax.config.update("jax_platforms", "cpu")
    os.environ.setdefault("JAX_SKIP_CUDA_CONSTRAINTS_CHECK", "1")  # it needs the driver
    workers_per_slice = workers // slices
    shape = f"{slices}x{workers_per_slice}x{max(1, gpus_per_slice // workers_per_slice)}"
    try:
        topology = topologies.get_topology_desc(
            gpu.kind, "cuda", target_config=gpu.target_config(), topology=shape
        )
    except RuntimeError as error:
        _leave_to_workers(f"JAX's CUDA plugin (from jax[cuda12] or jax[cuda13]) cannot be used: {error}")
        raise SystemExit(0) from None
    _forgive_errors_about_hardware()
    return list(topology.devices)


def _forgive_errors_about_hardware() -> None:
    """A sound program, such as one with cuDNN's attention, must not fail because this pod has no GPU."""
    report = sys.excepthook

    def forgive(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        report(kind, error, trace)
        if _NEEDS_HARDWARE.search(str(error)):
            sys.stdout.flush()
            _leave_to_workers(f"it needs a real GPU to compile: {str(error)[:300]}")
            os._exit(0)

    sys.excepthook = forgive


def _leave_to_workers(reason: str) -> None:
    say(f"the program is not checked, and the first attempt will compile it, because {reason}")


def workers_may_load() -> bool:
    return os.environ.get(ENV_LOAD) == "1"


def memory_needed(compiled: Any) -> int:
    """Bytes on each GPU. A donated argument shares its memory with an output."""
    sizes = compiled.memory_analysis()
    held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return int(held + sizes.temp_size_in_bytes)


def check_memory(name: str, needed: int, kind: str) -> None:
    """Exits with 1 if the program cannot fit. Only warns if it fits the GPU but not JAX's share of it."""
    [present] = [gpu.memory_bytes for gpu in GPUS.values() if gpu.kind == kind]
    fraction = _memory_fraction()
    needs = f"{name} needs {needed / _GIB:.1f} GiB on each {kind}, which has {present / _GIB:.1f} GiB"
    # A fraction above 1 asks for unified memory, which spills to the host.
    if needed > present * max(1.0, fraction):
        raise SystemExit(
            f"RESOURCE_EXHAUSTED: {needs}. Shard it further, donate its state, or use a smaller batch."
        )
    if needed > present * fraction:
        say(f"warning: {needs}, but JAX takes only {fraction:.0%}; raise XLA_PYTHON_CLIENT_MEM_FRACTION")
    else:
        say(needs)


def _memory_fraction() -> float:
    given = os.environ.get("XLA_CLIENT_MEM_FRACTION") or os.environ.get("XLA_PYTHON_CLIENT_MEM_FRACTION")
    return float(given or _DEFAULT_MEMORY_FRACTION)
