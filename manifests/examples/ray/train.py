"""Data-parallel training with Ray: one placement group for each slice, and one actor on each host.

    ray job submit --working-dir . -- python train.py --steps 200

with the metadata {"accelerator": "v4-16", "slices": "2", "checkpointCommitted": "{step}/done"}.

The model is a softmax classifier in NumPy, so that it runs on the dev cluster in seconds. It holds the
chips but does not compute on them. There is no recovery code here: when a host is lost, Sliceway starts a
new Ray cluster, runs this again, and names the checkpoint to resume from.
"""

import argparse
import hashlib
import os
import time
from pathlib import Path

import numpy as np
import ray
from numpy.typing import NDArray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy
from ray.util.tpu import get_current_pod_name, slice_placement_group

from sliceway.worker import report_step, should_save

Array = NDArray[np.float64]

FEATURES, CLASSES, BATCH_PER_HOST, LEARNING_RATE = 32, 8, 256, 2.0


class Trainer:
    def __init__(self, rank: int) -> None:
        self.rank = rank
        self.truth = np.random.default_rng(0).normal(size=(FEATURES, CLASSES))

    def slice_name(self) -> str:
        return str(get_current_pod_name())

    def gradient(self, weights: Array, step: int) -> tuple[float, Array]:
        # The batch follows from the step, so a resumed run repeats an unbroken one exactly.
        inputs = np.random.default_rng([step, self.rank]).normal(size=(BATCH_PER_HOST, FEATURES))
        targets = np.eye(CLASSES)[(inputs @ self.truth).argmax(axis=1)]
        scores = inputs @ weights
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        chances = odds / odds.sum(axis=1, keepdims=True)
        loss = -np.log((chances * targets).sum(axis=1)).mean()
        return float(loss), inputs.T @ (chances - targets) / BATCH_PER_HOST


def start_trainers() -> list[ray.actor.ActorHandle]:
    reserved = slice_placement_group(
        topology=os.environ["TPU_TOPOLOGY"],
        accelerator_version=os.environ["TPU_ACCELERATOR_TYPE"].split("-")[0],
        num_slices=int(os.environ["SLICEWAY_NUM_SLICES"]),
        pg_per_slice=True,
    )
    actor = ray.remote(Trainer).options
    trainers: list[ray.actor.ActorHandle] = []
    for group in reserved.slice_placement_groups:
        for bundle in range(group.bundle_count):
            place = PlacementGroupSchedulingStrategy(group, placement_group_bundle_index=bundle)
            chips = {"TPU": reserved.chips_per_host}
            trainers.append(actor(resources=chips, scheduling_strategy=place).remote(len(trainers)))
    print("trainers on", *ray.get([trainer.slice_name.remote() for trainer in trainers]))
    return trainers


def save(folder: Path, weights: Array) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "weights.npy", weights)
    (folder / "done").touch()  # last, since this is what makes the step count as committed


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a classifier across the job's slices.")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--save-every", type=int, default=20)
    parser.add_argument("--min-step-seconds", type=float, default=0.1, help="slow down, to be watched")
    options = parser.parse_args()

    ray.init()
    trainers = start_trainers()
    checkpoints = Path(os.environ["SLICEWAY_CHECKPOINT_DIR"])
    weights = np.zeros((FEATURES, CLASSES))
    if first := int(os.environ.get("SLICEWAY_RESUME_STEP") or 0):
        weights = np.load(checkpoints / str(first) / "weights.npy")
        print(f"resumed from step {first}")

    for step in range(first + 1, options.steps + 1):
        started = time.monotonic()
        results = ray.get([trainer.gradient.remote(weights, step) for trainer in trainers])
        weights = weights - LEARNING_RATE * np.mean([gradient for _, gradient in results], axis=0)
        print(f"step {step} loss {np.mean([loss for loss, _ in results]):.3f}")
        report_step(step)
        if should_save(step) or step % options.save_every == 0:
            save(checkpoints / str(step), weights)
        time.sleep(max(0, started + options.min_step_seconds - time.monotonic()))
    print(f"weights sha256 {hashlib.sha256(weights.tobytes()).hexdigest()}")


if __name__ == "__main__":
    main()
