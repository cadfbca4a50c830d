"""A small PyTorch model with AdamW and dropout, under hybrid FSDP: each slice holds it whole, in shards."""

import os

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.utils import _pytree as pytree

from sliceway.worker import resume, save_in_memory
from tests.support.trainers.memory_run import Batches, Run

WIDTH = 7  # so that the shards are uneven

dist.init_process_group("gloo")
run = Run(dist.get_rank())
batches = Batches(dist.get_rank())
slices = int(os.environ["SLICEWAY_NUM_SLICES"])
mesh = init_device_mesh("cpu", (slices, dist.get_world_size() // slices), mesh_dim_names=("slice", "shard"))
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.Dropout(0.1), torch.nn.Linear(WIDTH, 1))
fully_shard(model, mesh=mesh)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
torch.manual_seed(100 + dist.get_rank())


def current_state():
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict()}


def own_part():
    return pytree.tree_map_only(DTensor, lambda tensor: tensor.to_local().clone(), current_state())


def content():
    state = own_part()
    moments = [
        entries[key] for _, entries in sorted(state["optimizer"]["state"].items()) for key in sorted(entries)
    ]
    tensors = [*state["model"].values(), *moments, torch.get_rng_state()]
    return b"".join(tensor.numpy().tobytes() for tensor in tensors) + batches.get_state()


def load_or_initialise():
    step, saved = run.load()
    if not saved:
        return step, current_state()
    state, position, rng = saved
    batches.set_state(position)
    torch.set_rng_state(rng)

    def sharded(local, like):
        return DTensor.from_local(local, mesh, like.placements, shape=like.shape, stride=like.stride())

    for index, (name, like) in enumerate(model.named_parameters()):
        state["model"][name] = sharded(state["model"][name], like)
        moments = state["optimizer"]["state"][index]
        moments |= {key: sharded(moments[key], like) for key in ("exp_avg", "exp_avg_sq")}
    return step, state


first, state = resume(current_state(), otherwise=load_or_initialise, local=batches)
model.load_state_dict(state["model"])
optimizer.load_state_dict(state["optimizer"])
for step in run.steps(first, content()):
    batch = torch.randn(4, WIDTH, generator=torch.Generator().manual_seed(batches.next_seed()))
    optimizer.zero_grad()
    (model(batch) - batch.sum(1, keepdim=True)).square().mean().backward()
    optimizer.step()
    run.finished(step, content())
    save_in_memory(step, current_state(), local=batches)
    run.save_if_due(step, lambda: (own_part(), batches.get_state(), torch.get_rng_state()))
dist.destroy_process_group()
