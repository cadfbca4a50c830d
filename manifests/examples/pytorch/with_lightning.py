"""A linear model under Lightning: `torchrun with_lightning.py`.

The job says `checkpoint: {dir: DIR, committed: "step-{step}.ckpt"}`.
"""

import argparse
import os
import sys
from collections.abc import Iterator

import lightning
import torch

from sliceway.worker import LightningCallback


class Batches:
    """Lightning saves a loader's place only if it has `state_dict`. Others begin their epoch again."""

    def __init__(self, rank: int, ranks: int) -> None:
        self.rank, self.ranks, self.given = rank, ranks, 0

    def __len__(self) -> int:
        return (
            sys.maxsize
        )  # without a length, Lightning fetches ahead, and the saved place would skip a batch

    def __iter__(self) -> Iterator[torch.Tensor]:
        while True:
            self.given += 1
            seed = self.given * self.ranks + self.rank
            yield torch.randn(16, 32, generator=torch.Generator().manual_seed(seed))

    def state_dict(self) -> dict[str, int]:
        return {"given": self.given}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.given = state["given"]


class Model(lightning.LightningModule):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(32, 1)

    def train_dataloader(self) -> Batches:
        return Batches(self.global_rank, self.trainer.world_size)

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        loss = (self.layer(batch) - batch.sum(1, keepdim=True)).square().mean()
        self.print(f"step {self.global_step + 1} loss {loss.item():.6f}", flush=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters())


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=1000)
    trainer = lightning.Trainer(
        max_steps=parser.parse_args().steps,
        strategy="ddp",
        num_nodes=int(os.environ.get("SLICEWAY_WORLD_SIZE", 1)),
        devices=int(os.environ["LOCAL_WORLD_SIZE"]),
        callbacks=[LightningCallback(keep=3)],
        enable_checkpointing=False,  # the callback saves, at the job's checkpoint.interval
        enable_progress_bar=False,
        logger=False,
    )
    trainer.fit(Model(), ckpt_path=os.environ.get("SLICEWAY_RESUME_PATH"))
