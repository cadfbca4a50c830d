"""A linear model under Ray Train: `python with_ray_train.py`, as the driver of a Ray job.

The job says `ray: {}` and `checkpoint: {dir: DIR, format: DCP}`.
"""

import argparse
import os

import ray
import ray.train.torch
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

from sliceway.worker import should_save


def train(config: dict[str, int]) -> None:
    context = ray.train.get_context()
    torch.manual_seed(0)
    model = ray.train.torch.prepare_model(torch.nn.Linear(32, 1))
    optimizer = torch.optim.AdamW(model.parameters())

    if first := int(os.environ.get("SLICEWAY_RESUME_STEP", 0)):
        weights, moments = get_state_dict(model, optimizer)
        dcp.load({"model": weights, "optimizer": moments}, checkpoint_id=os.environ["SLICEWAY_RESUME_PATH"])
        set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=moments)

    for step in range(first + 1, config["steps"] + 1):
        seed = step * context.get_world_size() + context.get_world_rank()
        batch = torch.randn(16, 32, generator=torch.Generator().manual_seed(seed))
        batch = batch.to(ray.train.torch.get_device())
        loss = (model(batch) - batch.sum(1, keepdim=True)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

        is_due = should_save(step)
        if context.get_world_rank() == 0 and step % 100 == 0:
            print(f"step {step} loss {loss.item():.6f}", flush=True)
        if is_due:
            weights, moments = get_state_dict(model, optimizer)
            folder = f"{os.environ['SLICEWAY_CHECKPOINT_DIR']}/step-{step}"
            dcp.save({"model": weights, "optimizer": moments}, checkpoint_id=folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=1000)
    ray.init()
    # One worker for each GPU. On the dev cluster, whose GPUs are only numbers, one for each host.
    gpus = int(ray.cluster_resources().get("GPU", 0)) if torch.cuda.is_available() else 0
    workers = gpus or int(os.environ["SLICEWAY_WORLD_SIZE"])
    ray.train.torch.TorchTrainer(
        train,
        train_loop_config={"steps": parser.parse_args().steps},
        scaling_config=ray.train.ScalingConfig(
            num_workers=workers, use_gpu=bool(gpus), placement_strategy="SPREAD"
        ),
        run_config=ray.train.RunConfig(storage_path=f"{os.environ['SLICEWAY_CHECKPOINT_DIR']}/runs"),
    ).fit()
