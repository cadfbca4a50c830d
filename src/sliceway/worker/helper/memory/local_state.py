"""A rank's own small state, which no replica has: its data iterator's position, and PyTorch's RNG."""

from __future__ import annotations

import base64
import pickle
from collections.abc import Callable
from typing import Any

from sliceway.worker.helper.memory.leaves import RestoreError

_METHODS = (("get_state", "set_state"), ("state_dict", "load_state_dict"))


def accessors(local: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    """The methods that get and set the object's state."""
    for getter, setter in _METHODS:
        if hasattr(local, getter) and hasattr(local, setter):
            return getattr(local, getter), getattr(local, setter)
    raise TypeError(
        "`local` needs get_state and set_state, or state_dict and load_state_dict, "
        f"and {type(local).__name__} has neither pair"
    )


def capture(local: Any, with_torch_rng: bool) -> str:
    """Returns the empty string if there is nothing to keep."""
    state = {}
    if local is not None:
        state["local"] = accessors(local)[0]()
    if with_torch_rng:
        from sliceway.worker.helper.memory import torch_tensors

        state["torch_rng"] = torch_tensors.rng_state()
    return pack(state) if state else ""


def restore(local: Any, packed: str) -> None:
    state = unpack(packed) if packed else {}
    if local is not None:
        if "local" not in state:
            raise RestoreError("resume was given `local`, but save_in_memory was not")
        accessors(local)[1](state["local"])
    if "torch_rng" in state:
        from sliceway.worker.helper.memory import torch_tensors

        torch_tensors.set_rng_state(state["torch_rng"])


def pack(value: Any) -> str:
    try:
        return base64.b64encode(pickle.dumps(value, protocol=5)).decode()
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TypeError(f"what is not an array must be picklable to be saved in memory: {error}") from None


def unpack(packed: str) -> Any:
    return pickle.loads(base64.b64decode(packed))
