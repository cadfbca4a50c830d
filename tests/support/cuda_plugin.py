"""JAX's CUDA plugin, in a folder that only the tests of GPU compiling put on a path.

Installed beside JAX, its 500 MB would be loaded by every other test's processes.
"""

import sys
from pathlib import Path

import pytest

FOLDER = Path(sys.prefix, "cuda-plugin")
# The dev cluster and the tests default to JAX_PLATFORMS=cpu, which would compile for CPUs.
VARIABLES = {"PYTHONPATH": str(FOLDER), "JAX_PLATFORMS": "cuda"}

needs_cuda_plugin = pytest.mark.skipif(not FOLDER.is_dir(), reason="needs `make .venv/cuda-plugin` (550 MB)")

# One step of a square layer, WIDTH x WIDTH, whose weights are sharded within each slice.
STEP = """
import os, jax, jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec as P
from sliceway.worker import get_mesh, precompiled

mesh = get_mesh()
print("mesh", dict(mesh.shape), "of", len({device.process_index for device in mesh.devices.flat}), "workers")
def like(rows, *axes):
    shape = (rows, int(os.environ["WIDTH"]))
    return jax.ShapeDtypeStruct(shape, jnp.bfloat16, sharding=NamedSharding(mesh, P(*axes)))
def step(weights, batch):
    return weights - 0.1 * jax.grad(lambda w: (jnp.tanh(batch @ w) ** 2).sum())(weights)
weights = like(int(os.environ["WIDTH"]), None, "chip")
precompiled(jax.jit(step, donate_argnums=0), weights, like(256, "slice"))
"""
