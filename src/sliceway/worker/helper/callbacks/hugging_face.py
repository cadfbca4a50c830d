"""The callback for the Hugging Face Trainer."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from sliceway.worker.helper.callbacks.resuming import warn_unless_resumed
from sliceway.worker.helper.compile_cache.store import say
from sliceway.worker.helper.steps import should_save


class HuggingFaceCallback(TrainerCallback):  # type: ignore[misc]
    """Reports each optimizer step, and has the Trainer save at the job's interval and before a planned stop.

    The Trainer's own saves go on. Outside Sliceway this does nothing.
    """

    def __init__(self) -> None:
        self._evaluation_postponed = False

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if not state.is_world_process_zero:
            return
        warn_unless_resumed(state.global_step, "resume_from_checkpoint")
        watched = os.environ.get("SLICEWAY_CHECKPOINT_DIR")
        if watched and not Path(args.output_dir).resolve().is_relative_to(Path(watched).resolve()):
            say(f"warning: the Trainer saves to {args.output_dir}, but spec.checkpoint.dir is {watched}")

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        control.should_evaluate |= self._evaluation_postponed
        self._evaluation_postponed = False
        if should_save(state.global_step):
            control.should_save = True
            if args.save_strategy == "best":
                # An evaluation that is not the best would call this save off.
                self._evaluation_postponed, control.should_evaluate = control.should_evaluate, False
