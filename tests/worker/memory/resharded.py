"""One process of a gang that saves a known state, or resumes it in whatever layout this gang has.

python -m tests.worker.memory.resharded jax|torch
"""

import os
import sys

import numpy as np

from sliceway.worker import resume, save_in_memory

WHOLE = np.arange(6 * 12, dtype=np.float32).reshape(6, 12)
SLICES = int(os.environ["SLICEWAY_NUM_SLICES"])


def with_jax():
    import jax
    from jax.sharding import NamedSharding, PartitionSpec

    from sliceway.worker import get_mesh

    sharding = NamedSharding(get_mesh(), PartitionSpec(None, "chip"))

    def make(array):
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    return make, lambda array: np.asarray(array.addressable_data(0))


def with_torch():
    import torch
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

    torch.distributed.init_process_group("gloo")
    shape = (SLICES, torch.distributed.get_world_size() // SLICES)
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=("slice", "shard"))

    def make(array):
        # A sub-mesh does not say where its replicas are. With one row, some ranks have an empty shard.
        over = (mesh["shard"], [Shard(0)]) if len(array) == 1 else (mesh, [Replicate(), Shard(1)])
        return distribute_tensor(torch.from_numpy(array), *over, src_data_rank=None)

    return make, lambda tensor: tensor.to_local().numpy()


make, own_part = {"jax": with_jax, "torch": with_torch}[sys.argv[1]]()
expected = [make(WHOLE), make(WHOLE[:1])]
step, state = resume([make(0 * WHOLE), make(0 * WHOLE[:1])], otherwise=lambda: (0, expected))
np.testing.assert_equal(list(map(own_part, state)), list(map(own_part, expected)))
print(f"began at step {step}")
save_in_memory(step + 1, state)
