"""The callback for Lightning."""

from __future__ import annotations

import os
import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import fsspec
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException

from sliceway.worker.helper.callbacks.resuming import warn_unless_resumed
from sliceway.worker.helper.compile_cache.store import is_url
from sliceway.worker.helper.steps import should_save

_NAME = re.compile(r"step-(\d+)\.ckpt")


class LightningCallback(Callback):  # type: ignore[misc]
    """Reports each optimizer step, and saves at the job's interval and before a planned stop.

    It writes `step-N.ckpt` in the job's checkpoint folder, and deletes all but the newest `keep` of those.
    Outside Sliceway it does nothing.
    """

    def __init__(self, keep: int | None = None) -> None:
        if keep is not None and keep < 1:
            raise ValueError(f"keep must be at least 1, or None to keep every checkpoint, not {keep}")
        self._keep = keep
        self._step = 0

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._step = trainer.global_step
        if trainer.is_global_zero:
            warn_unless_resumed(self._step, "ckpt_path")

    def on_train_batch_end(self, trainer: Trainer, *_: object) -> None:
        if trainer.global_step == self._step:
            return  # gradients are still accumulating
        self._step = trainer.global_step
        with _ending_on_sigterm():
            is_due = should_save(self._step)
        if is_due and (folder := os.environ.get("SLICEWAY_CHECKPOINT_DIR")):
            self._save(trainer, folder.rstrip("/"))

    def _save(self, trainer: Trainer, folder: str) -> None:
        final = f"{folder}/step-{self._step}.ckpt"
        # Lightning copies a file into place, and Sliceway would take half of one for a checkpoint.
        written = final if is_url(folder) else f"{final}.tmp"
        trainer.save_checkpoint(written, weights_only=False)
        trainer.strategy.checkpoint_io.teardown()  # waits, if the plugin saves in the background
        if not trainer.is_global_zero:
            return
        storage, root = fsspec.core.url_to_fs(folder)
        if written != final:
            if storage.isdir(final):  # a sharded checkpoint, of a history that was abandoned
                storage.rm(final, recursive=True)
            storage.mv(written, final)
        if self._keep:
            names = (_NAME.fullmatch(path.rpartition("/")[2]) for path in storage.ls(root, detail=False))
            saved = sorted((int(name[1]), name[0]) for name in names if name and int(name[1]) <= self._step)
            for _, name in saved[: -self._keep]:
                storage.rm(f"{root}/{name}", recursive=True)


@contextmanager
def _ending_on_sigterm() -> Iterator[None]:
    """After the last save, `should_save` waits for the stop.

    Lightning's handler only notes SIGTERM for the end of the step, so the job would keep its chips for
    the whole grace period.
    """
    if "SLICEWAY_ATTEMPT" not in os.environ or threading.current_thread() is not threading.main_thread():
        yield
        return

    def end(*_: object) -> None:
        raise SIGTERMException(128 + signal.SIGTERM)

    previous = signal.signal(signal.SIGTERM, end)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
