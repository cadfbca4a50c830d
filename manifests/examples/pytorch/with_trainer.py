"""A tiny GPT-2 under the Hugging Face Trainer: `torchrun with_trainer.py`.

The job says `checkpoint: {dir: DIR, committed: "checkpoint-{step}/trainer_state.json"}`.
"""

import argparse
import os

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

from sliceway.worker import HuggingFaceCallback

WORDS, LENGTH = 64, 16


def build(steps: int, **settings: object) -> Trainer:
    set_seed(0)
    size = {"vocab_size": WORDS, "n_positions": LENGTH, "n_embd": 16, "n_layer": 1, "n_head": 2}
    model = GPT2LMHeadModel(GPT2Config(**size, bos_token_id=0, eos_token_id=0))
    texts = [(torch.arange(LENGTH) + start) % WORDS for start in range(256)]
    arguments = TrainingArguments(
        output_dir=os.environ.get("SLICEWAY_CHECKPOINT_DIR", "output"),
        max_steps=steps,
        learning_rate=1e-3,
        save_total_limit=3,
        logging_steps=1,
        disable_tqdm=True,
        use_cpu=not torch.cuda.is_available(),
        **{"save_strategy": "no"} | settings,  # the job's checkpoint.interval says when to save
    )
    data = [{"input_ids": text, "labels": text} for text in texts]
    return Trainer(
        model, arguments, train_dataset=data, eval_dataset=data[:8], callbacks=[HuggingFaceCallback()]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=1000)
    trainer = build(parser.parse_args().steps, ddp_backend="nccl" if torch.cuda.is_available() else "gloo")
    trainer.train(resume_from_checkpoint=os.environ.get("SLICEWAY_RESUME_PATH"))
