"""The helper for training programs. It needs only the standard library, and JAX for its JAX part.

    for step in range(first, last):
        state = train_step(state, batch(step))
        report_step(step)
        if should_save(step):
            save(step, state)

Outside Sliceway `report_step` does nothing and `should_save` is False.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from sliceway.worker.helper.steps import report_step, should_save

__all__ = ["get_mesh", "precompiled", "report_step", "should_save"]

if TYPE_CHECKING:
    from sliceway.worker.helper.jax.mesh import get_mesh
    from sliceway.worker.helper.jax.precompile import precompiled
else:

    def __getattr__(name):
        """Imports JAX only for the programs that ask for it."""
        if name == "get_mesh":
            from sliceway.worker.helper.jax.mesh import get_mesh

            return get_mesh
        if name == "precompiled":
            from sliceway.worker.helper.jax.precompile import precompiled

            return precompiled
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
