"""Which programs this pod has already traced, so that a later attempt can load them without tracing.

A record is found by a digest of the function's Python values, its arguments, JAX's settings, the command
line and the environment. It holds only while no file that the process had imported or read has changed.
Records exist only with `recovery.standby`, in a folder that lasts as long as the agent.
"""

from __future__ import annotations

import os
import pickle
import sys
from pathlib import Path
from typing import Any, NamedTuple

import jax

from sliceway.worker.helper.compile_cache.store import Manifest, write_atomically
from sliceway.worker.helper.jax.fingerprint import fingerprint
from sliceway.worker.helper.standby import hooks, inputs, variables

_VERSION = 1


class Verified(NamedTuple):
    """What loading an executable needs from tracing."""

    manifest: Manifest
    in_tree: Any
    out_tree: Any
    device_ids: list[int]


class Record:
    """The record for one call of `precompiled`. Its methods raise whatever goes wrong."""

    def __init__(self, jitted_fn: Any, abstract_args: Any, versions: str) -> None:
        from jax._src.config import trace_context  # the mesh, precision and other settings now in force

        leaves, tree = jax.tree.flatten(abstract_args)
        key = fingerprint(
            [
                jitted_fn,
                leaves,
                tree,
                trace_context(),
                jax.config.values,
                versions,
                jax.devices(),
                jax.process_index(),
                sys.argv,
                sorted(variables.lasting(os.environ).items()),
            ]
        )
        self._file = Path(os.environ[variables.ENV_POD_FOLDER], f"verified-{_VERSION}-{key}")

    def read(self) -> Verified | None:
        if not self._file.exists():
            return None
        stamps, verified = pickle.loads(self._file.read_bytes())
        return None if inputs.first_changed(stamps) else Verified(*verified)

    def write(self, verified: Verified) -> None:
        if stamps := hooks.stamps():
            write_atomically(self._file, pickle.dumps((stamps, verified)))


def is_possible() -> bool:
    """Whether this process has recorded every file that it has read."""
    return hooks.is_recording()
