"""Keeps Python's garbage collector away from objects that last until the command ends."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def paused() -> Iterator[None]:
    """Nothing is collected within the block, and what is alive at its end is never looked at again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # or the next collection, at the latest on exit, would go through it all
        if was_enabled:
            gc.enable()
