"""The helper for training programs. It needs only the standard library, and the program's own JAX or PyTorch.

    first, state = resume(state_like, otherwise=load_or_initialise)
    for step in range(first + 1, last + 1):
        state = train_step(state, batch(step))
        save_in_memory(step, state)  # or only report_step(step)
        if should_save(step):
            save(step, state)

Outside Sliceway `resume` calls `otherwise`, `should_save` is False, and the other two do nothing.

`HuggingFaceCallback` and `LightningCallback` make those calls for a framework's own loop. They are not in
`__all__`, since a star import would then need both frameworks.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from sliceway.worker.helper.steps import report_step, should_save

__all__ = ["get_mesh", "precompiled", "report_step", "resume", "save_in_memory", "should_save"]

if TYPE_CHECKING:
    from sliceway.worker.helper.callbacks.hugging_face import HuggingFaceCallback as HuggingFaceCallback
    from sliceway.worker.helper.callbacks.lightning import LightningCallback as LightningCallback
    from sliceway.worker.helper.jax.mesh import get_mesh
    from sliceway.worker.helper.jax.precompile import precompiled
    from sliceway.worker.helper.memory.api import resume, save_in_memory
else:
    _MODULES = {
        "HuggingFaceCallback": "callbacks.hugging_face",
        "LightningCallback": "callbacks.lightning",
        "get_mesh": "jax.mesh",
        "precompiled": "jax.precompile",
        "resume": "memory.api",
        "save_in_memory": "memory.api",
    }

    def __getattr__(name):
        """Imports a part of the helper, and its framework with it, only for the programs that ask for it."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"sliceway.worker.helper.{_MODULES[name]}"), name)
