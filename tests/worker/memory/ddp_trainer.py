"""Four steps of a DDP model with AdamW and dropout, under torchrun. Only the first two are saved."""

import hashlib
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from sliceway.worker import resume, save_in_memory

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
layers = torch.nn.Sequential(torch.nn.Linear(7, 7), torch.nn.Dropout(0.3), torch.nn.Linear(7, 1))
model = DistributedDataParallel(layers, find_unused_parameters=True)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
torch.manual_seed(100 + rank)
batches = torch.Generator().manual_seed(200 + rank)


def state():
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict()}


first, restored = resume(state(), otherwise=lambda: (0, state()), local=batches)
model.load_state_dict(restored["model"])
optimizer.load_state_dict(restored["optimizer"])
for step in range(first + 1, 5):
    batch = torch.randn(4, 7, generator=batches)
    optimizer.zero_grad()
    (model(batch) - batch.sum(1, keepdim=True)).square().mean().backward()
    optimizer.step()
    if step <= 2:
        save_in_memory(step, state(), local=batches)

weights = b"".join(tensor.numpy().tobytes() for tensor in model.state_dict().values())
Path(sys.argv[1], str(rank)).write_text(f"{first} {hashlib.sha256(weights).hexdigest()}")
dist.destroy_process_group()
