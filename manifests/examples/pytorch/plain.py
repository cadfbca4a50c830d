"""DistributedDataParallel with a loop of your own: `torchrun plain.py`.

The job says `checkpoint: {dir: DIR, format: DCP}`.
"""

import argparse
import os

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

from sliceway.worker import should_save


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=1000)
    steps = parser.parse_args().steps

    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(32, 1).to(device))
    optimizer = torch.optim.AdamW(model.parameters())

    if first := int(os.environ.get("SLICEWAY_RESUME_STEP", 0)):
        weights, moments = get_state_dict(model, optimizer)
        dcp.load({"model": weights, "optimizer": moments}, checkpoint_id=os.environ["SLICEWAY_RESUME_PATH"])
        set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=moments)

    for step in range(first + 1, steps + 1):
        # The batch follows from the step, so a resumed run sees the data that an unbroken one would.
        seed = step * dist.get_world_size() + dist.get_rank()
        batch = torch.randn(16, 32, generator=torch.Generator().manual_seed(seed)).to(device)
        loss = (model(batch) - batch.sum(1, keepdim=True)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

        is_due = should_save(step)
        print(f"step {step} loss {loss.item():.6f}", flush=True)
        if is_due:
            weights, moments = get_state_dict(model, optimizer)
            folder = f"{os.environ['SLICEWAY_CHECKPOINT_DIR']}/step-{step}"
            dcp.save({"model": weights, "optimizer": moments}, checkpoint_id=folder)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
