"""Walks a training state: a JAX tree, a PyTorch state dictionary, or plain dictionaries and lists.

A leaf is named by its path, as in `['parameters']['embedding']`. No framework is imported here unless the
program has imported it already.
"""

from __future__ import annotations

import copy
import functools
import numbers
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from sliceway.worker.helper.memory import leaves
from sliceway.worker.helper.memory.leaves import ArrayType, Captured, RestoreError, SavedLeaf
from sliceway.worker.helper.memory.manifest import Box

Path = tuple[Any, ...]

_DIFFERENCES_SHOWN = 5


class Tree:
    """A state's leaves, by name."""

    def __init__(self, state: Any) -> None:
        self._state = state
        self._jax_structure: Any = None
        # A new PyTorch optimizer has no state until its first step. These are the paths of such empty states.
        self.unfilled: list[Path] = []
        found = list(self._walk(state, ()))
        self.is_torch = "torch" in sys.modules and any(_torch().is_array(leaf) for _, leaf in found)
        if "jax" in sys.modules and not self.is_torch:
            tree_util = sys.modules["jax"].tree_util
            with_paths, self._jax_structure = tree_util.tree_flatten_with_path(state, lambda x: x is None)
            self.leaves = {tree_util.keystr(path): leaf for path, leaf in with_paths}
            self._paths: dict[str, Path] = {}
        else:
            self.leaves = {_name(path): leaf for path, leaf in found}
            self._paths = {_name(path): path for path, _ in found}

    def capture(self, detach: bool, world: int) -> dict[str, Captured]:
        """With `detach`, the result does not change when the state is donated or changed in place."""
        captured = {}
        for name, leaf in self.leaves.items():
            try:
                if framework := _framework(leaf):
                    captured[name] = framework.capture(leaf, detach, world)
                elif leaves.is_numpy(leaf):
                    captured[name] = leaves.capture_numpy(leaf, detach)
                else:
                    captured[name] = Captured(SavedLeaf("value", leaf), {})
            except TypeError as error:
                raise TypeError(f"state{name} cannot be saved in memory: {error}") from None
            captured[name].leaf.path = self._paths.get(name, ())
        return captured

    def is_ready(self) -> bool:
        """Whether the devices have finished computing every array."""
        frameworks = ((_framework(leaf), leaf) for leaf in self.leaves.values())
        return all(framework.is_ready(leaf) for framework, leaf in frameworks if framework)

    def rebuild(self, saved: dict[str, SavedLeaf], read: Callable[[str, Box], Any]) -> Any:
        """Returns a new state of this structure and sharding, with the saved content."""
        if differences := Outline(self).differences(saved):
            raise RestoreError(f"state_like does not match the state that was saved: {differences}")
        values = {}
        for name, leaf in saved.items():
            like = self.leaves.get(name)
            if name not in self.leaves and leaf.kind == "torch":
                like = _torch().find_twin(name, saved, self.leaves)
            values[name] = _rebuild_leaf(like, leaf, functools.partial(read, name))
        if self._jax_structure is not None:
            return self._jax_structure.unflatten([values[name] for name in self.leaves])

        state = _refill(self._state, (), values)
        for name in [name for name in saved if name not in self.leaves]:
            *to_optimizer_state, parameter, key = saved[name].path
            optimizer_state = functools.reduce(lambda node, key: node[key], to_optimizer_state, state)
            optimizer_state.setdefault(parameter, {})[key] = values[name]
        return state

    def _walk(self, node: Any, path: Path) -> Iterator[tuple[Path, Any]]:
        if not isinstance(node, (dict, list, tuple)):
            yield path, node
            return
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            if key == "state" and "param_groups" in node and _is_optimizer_state(child):
                if not child:
                    self.unfilled.append((*path, key))
                for parameter, entries in child.items():
                    yield from (((*path, key, parameter, entry), leaf) for entry, leaf in entries.items())
            else:
                yield from self._walk(child, (*path, key))


class Outline:
    """The names and types of a tree's leaves, without its arrays."""

    def __init__(self, tree: Tree) -> None:
        self._types = {name: _type_of(leaf) for name, leaf in tree.leaves.items()}
        self._numbers = {name for name, leaf in tree.leaves.items() if isinstance(leaf, numbers.Number)}
        self._unfilled = tuple(_name(path) for path in tree.unfilled)

    def differences(self, saved: dict[str, SavedLeaf]) -> str:
        """Why the saved state could not be restored into this tree. Empty if it could."""
        found = [f"{name} was not saved" for name in self._types if name not in saved]
        for name, leaf in saved.items():
            if name not in self._types:
                if not name.startswith(self._unfilled):
                    found.append(f"{name} is not in state_like")
            elif not self._fits(name, leaf):
                was = leaf.type or type(leaf.value).__name__
                found.append(f"{name} is {self._types[name] or 'no array'} in state_like, but saved as {was}")
        more = len(found) - _DIFFERENCES_SHOWN
        return "; ".join(found[:_DIFFERENCES_SHOWN]) + (f"; and {more} more" if more > 0 else "")

    def _fits(self, name: str, saved: SavedLeaf) -> bool:
        expected = self._types[name]
        if expected == saved.type:
            return True
        # A counter often starts as a Python number, and comes out of the first step as an array.
        if expected is None:
            return name in self._numbers and saved.shape == ()
        return expected.shape == () and isinstance(saved.value, numbers.Number)


def _rebuild_leaf(like: Any, saved: SavedLeaf, read: leaves.Read) -> Any:
    framework = _framework(like)
    if saved.kind == "value":
        return framework.from_value(like, saved.value) if framework else saved.value
    if framework is None and not leaves.is_numpy(like) and saved.kind != "numpy":
        framework = _jax() if saved.kind == "jax" else _torch()
    return framework.rebuild(like, saved, read) if framework else leaves.rebuild_numpy(like, saved, read)


def _refill(node: Any, path: Path, values: dict[str, Any]) -> Any:
    if _name(path) in values:
        return values[_name(path)]
    if isinstance(node, dict):
        filled = copy.copy(node)  # keeps the class, and the `_metadata` of a module's state dictionary
        for key, child in node.items():
            filled[key] = _refill(child, (*path, key), values)
        return filled
    children = [_refill(child, (*path, index), values) for index, child in enumerate(node)]
    return type(node)(*children) if hasattr(node, "_fields") else type(node)(children)


def _is_optimizer_state(node: Any) -> bool:
    return isinstance(node, dict) and all(isinstance(entries, dict) for entries in node.values())


def _name(path: Path) -> str:
    return "".join(f"[{key!r}]" for key in path)


def _type_of(leaf: Any) -> ArrayType | None:
    if framework := _framework(leaf):
        array_type: ArrayType = framework.type_of(leaf)
        return array_type
    return ArrayType(str(leaf.dtype), leaf.shape) if leaves.is_numpy(leaf) else None


def _framework(leaf: Any) -> ModuleType | None:
    if "jax" in sys.modules and _jax().is_array(leaf):
        return _jax()
    if "torch" in sys.modules and _torch().is_array(leaf):
        return _torch()
    return None


@functools.cache
def _jax() -> ModuleType:
    from sliceway.worker.helper.memory import jax_arrays

    return jax_arrays


@functools.cache
def _torch() -> ModuleType:
    from sliceway.worker.helper.memory import torch_tensors

    return torch_tensors
