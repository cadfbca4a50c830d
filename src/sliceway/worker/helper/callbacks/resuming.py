"""Noticing a program that saves where Sliceway looks, but does not load what Sliceway found."""

from __future__ import annotations

import os

from sliceway.worker.helper.compile_cache.store import say


def warn_unless_resumed(step: int, parameter: str) -> None:
    """`step` is where training begins, and `parameter` is the framework's name for a checkpoint to load."""
    saved = int(os.environ.get("SLICEWAY_RESUME_STEP") or 0)
    if step < saved:
        say(
            f"warning: training begins at step {step}, although step {saved} is saved. "
            f'Pass {parameter}=os.environ.get("SLICEWAY_RESUME_PATH")'
        )
