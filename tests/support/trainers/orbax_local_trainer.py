"""A program that knows nothing of Sliceway, and saves with Orbax's `emergency` or `p2p` manager.

    orbax_local_trainer.py MANAGER LOCAL_FOLDER STORAGE_FOLDER RESULTS_FOLDER

It joins its gang as MaxText does with `enable_emergency_checkpoint`. A fresh run stops after step 3.
A resumed one takes two more and exits. Each process writes its own shards to the results folder.
"""

import json
import sys
import threading
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
from absl import flags
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from orbax.checkpoint.experimental.emergency import checkpoint_manager as emergency
from orbax.checkpoint.experimental.emergency.p2p import args as p2p_args
from orbax.checkpoint.experimental.emergency.p2p import checkpoint_manager as p2p
from orbax.checkpoint.experimental.emergency.p2p import options as p2p_options

kind, local, storage, results = sys.argv[1:]
process_id, coordinator = Path(local, "jax-init-info.txt").read_text().split("\n")[:2]
jax.distributed.initialize(coordinator_address=coordinator, process_id=int(process_id))
ocp.multihost.initialize_runtime_to_distributed_ids()
ocp.multihost.initialize_distributed_to_device_ids()
flags.FLAGS(sys.argv[:1])
flags.FLAGS.experimental_orbax_use_distributed_process_id = True

mesh = Mesh(np.array(jax.devices()).reshape(jax.process_count(), -1), ("data", "fsdp"))
sharding = NamedSharding(mesh, PartitionSpec("fsdp"))
state_like = {"weights": jax.ShapeDtypeStruct((8,), np.int32, sharding=sharding)}
settings = emergency if kind == "emergency" else p2p_options
options = settings.CheckpointManagerOptions(
    local=settings.LocalCheckpointOptions(save_interval_steps=1),
    persistent=settings.PersistentCheckpointOptions(save_interval_steps=1000),
)
if kind == "emergency":
    manager = emergency.CheckpointManager(local, storage, mesh, state_like, options=options)
    composite = ocp.args.Composite
else:
    manager = p2p.CheckpointManager(mesh, state_like, local, storage, options=options)
    composite = p2p_args.Composite


def record(event, step, state):
    weights = np.concatenate([shard.data for shard in state["weights"].addressable_shards]).tolist()
    draft = Path(results, f"draft-{process_id}")
    draft.write_text(json.dumps({"step": step, "weights": weights}))
    draft.rename(Path(results, f"{event}-{process_id}"))


def train(state, steps):
    for step in steps:
        state = {"weights": state["weights"] * 3 + step}
        manager.save(step, args=composite(state=ocp.args.PyTreeSave(state)))
        manager.wait_until_finished()
        print(f"completed step: {step}", flush=True)
    return state


latest = manager.latest_step()
if latest is None:
    initial = jax.make_array_from_callback((8,), sharding, np.arange(8, dtype=np.int32).__getitem__)
    record("saved", 3, train({"weights": initial}, range(4)))
    threading.Event().wait()

restored = manager.restore(latest, args=composite(state=ocp.args.PyTreeRestore(state_like))).state
record("restored", latest, restored)
record("finished", latest + 2, train(restored, range(latest + 1, latest + 3)))
manager.close()
