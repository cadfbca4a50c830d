"""Fits a line with DistributedDataParallel, and saves with torch.distributed.checkpoint. Run by torchrun."""

import os
import signal

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

STEPS, SAVE_EVERY, FATAL_STEP = 30, 10, 25

dist.init_process_group("gloo")
rank = dist.get_rank()


def train(model, steps, after_step):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for step in steps:
        batch = torch.randn(8, 4, generator=torch.Generator().manual_seed(100 * step + rank))
        optimizer.zero_grad()
        (model(batch) - batch.sum(1, keepdim=True)).square().mean().backward()
        optimizer.step()
        after_step(step)
    return torch.nn.utils.parameters_to_vector(model.parameters())


def new_model():
    torch.manual_seed(0)
    return torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))


def save_or_die(step):
    print(f"completed step: {step}")
    if step % SAVE_EVERY == 0:
        dcp.save(model.state_dict(), checkpoint_id=f"{os.environ['SLICEWAY_CHECKPOINT_DIR']}/step-{step}")
    if (step, rank, os.environ["SLICEWAY_ATTEMPT"]) == (FATAL_STEP, 1, "1"):
        os.kill(os.getpid(), signal.SIGKILL)


model = new_model()
resumed = int(os.environ.get("SLICEWAY_RESUME_STEP", 0))
if resumed:
    dcp.load(model.state_dict(), checkpoint_id=os.environ["SLICEWAY_RESUME_PATH"])
weights = train(model, range(resumed + 1, STEPS + 1), save_or_die)
unbroken = train(new_model(), range(1, STEPS + 1), lambda _: None)
print(f"rank {rank} of {dist.get_world_size()} resumed at {resumed}; same: {torch.equal(weights, unbroken)}")
dist.destroy_process_group()
