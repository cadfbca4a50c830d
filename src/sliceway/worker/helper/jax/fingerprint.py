"""A digest of the Python values that tracing a function could depend on.

It follows closures, defaults, the globals that the code names, and the methods of the program's own classes.
Libraries count by name, because their files are checked elsewhere. A wrong match would run the wrong
program, so anything doubtful raises, and the caller then traces as usual.
"""

from __future__ import annotations

import dis
import hashlib
import pickle
import sys
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, MappingProxyType, ModuleType, SimpleNamespace
from typing import Any

import jax

from sliceway.worker.helper.standby.inputs import is_library

# What these return differs from one process to the next.
_UNSTEADY = frozenset(
    {"datetime", "numpy.random", "os", "posix", "random", "secrets", "socket", "time", "uuid"}
)


class Unknowable(Exception):
    """The function depends on something that may differ in the next process."""


def fingerprint(value: object) -> str:
    """Raises Unknowable, or whatever pickling a value raises."""
    digest = hashlib.sha256()
    _Describer(SimpleNamespace(write=digest.update)).dump(value)
    return digest.hexdigest()


class _Describer(pickle.Pickler):
    """Pickles data as usual, and code by what it refers to. The result is only ever hashed."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=4)
        self.fast = True  # or equal values would differ by whether they are the same object
        self._seen: dict[int, tuple[int, object]] = {}

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            return self._module(value, None, ())
        if isinstance(value, (FunctionType, BuiltinFunctionType, type)):
            return self._code(value)
        if isinstance(value, CodeType):
            return (value.co_code, value.co_names, value.co_consts)
        if isinstance(value, (set, frozenset)):
            return sorted(value, key=repr)
        if isinstance(value, MappingProxyType):
            return dict(value)
        if isinstance(value, jax.Device):
            return (value.platform, value.device_kind, value.process_index, value.id)
        if isinstance(value, jax.tree_util.PyTreeDef):
            return (value.node_data(), value.children(), value.num_leaves)
        if hasattr(type(value), "lower") and hasattr(value, "_jit_info"):
            return (value.__wrapped__, value._jit_info)  # its shardings, donations and compiler options
        return None

    def _code(self, value: Any) -> Any:
        owner = getattr(value, "__self__", None)
        module = value.__module__ or type(owner).__module__
        if module in _UNSTEADY or module.startswith("numpy.random"):
            raise Unknowable(f"it uses {module}")
        name = (module, value.__qualname__)
        if id(value) in self._seen:
            return (name, self._seen[id(value)][0])
        self._seen[id(value)] = (len(self._seen), value)  # the value is kept so that its id is not reused
        if isinstance(value, BuiltinFunctionType):
            return (name, None if isinstance(owner, ModuleType) else owner)
        if isinstance(value, FunctionType):
            return (name, self._function(value))
        if _is_library(sys.modules.get(module)):
            return name
        return (name, value.__bases__, list(_members(value)))

    def _function(self, function: FunctionType) -> Any:
        code = function.__code__
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        captured = [function.__defaults__, function.__kwdefaults__]
        if is_library(code.co_filename) and not _is_in_main_package(function.__globals__.get("__name__", "")):
            return [*captured, cells]
        _check_names_are_visible(function)
        names: set[str] = set()
        reached = list(cells)
        for instruction in _instructions(code):
            if instruction.opcode in dis.hasname:
                names.add(instruction.argval)
            if instruction.opname == "LOAD_GLOBAL":
                reached.append(function.__globals__.get(instruction.argval))
            elif instruction.opname == "IMPORT_NAME":
                if not _is_library(sys.modules.get(instruction.argval)):
                    raise Unknowable(f"it imports {instruction.argval} while it runs")
                reached.append(sys.modules[instruction.argval])
        described = [
            self._module(each, names, ()) if isinstance(each, ModuleType) else each for each in reached
        ]
        return [*captured, code, vars(function), described]

    def _module(self, module: ModuleType, names: set[str] | None, parents: tuple[str, ...]) -> Any:
        """A module's name, and those of its attributes that the function might use."""
        name = module.__name__
        if name in _UNSTEADY or any(f"{name}.{attribute}" in _UNSTEADY for attribute in names or ()):
            raise Unknowable(f"it uses {name}")
        if name in parents or _is_library(module):
            return name
        if names is None:
            raise Unknowable(f"it holds the module {name}")
        attributes = [(key, vars(module)[key]) for key in sorted(names & vars(module).keys())]
        return [
            (key, self._module(each, names, (*parents, name)) if isinstance(each, ModuleType) else each)
            for key, each in attributes
        ]


def _check_names_are_visible(function: FunctionType) -> None:
    """Raises Unknowable if the function can read variables of the program that its code does not name."""
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    free = dict(zip(function.__code__.co_freevars, cells, strict=True))
    module = None  # one of the program's own, if the last instruction loaded it
    for instruction in _instructions(function.__code__):
        name = instruction.argval
        if instruction.opname == "EXTENDED_ARG":
            continue
        if module:
            if instruction.opname not in ("LOAD_ATTR", "LOAD_METHOD") or name == "__dict__":
                raise Unknowable(f"it holds the module {module.__name__}")
            loaded = vars(module).get(name)
        elif instruction.opname == "LOAD_GLOBAL":
            if name in ("globals", "eval", "exec") and name not in function.__globals__:
                raise Unknowable(f"it calls {name}")
            loaded = function.__globals__.get(name)
        else:
            loaded = free.get(name) if instruction.opname == "LOAD_DEREF" else None
        module = loaded if isinstance(loaded, ModuleType) and not _is_library(loaded) else None


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _members(cls: type) -> Iterator[tuple[str, object]]:
    for name, member in vars(cls).items():
        if isinstance(member, property):
            yield name, member.fget
        elif isinstance(member, (classmethod, staticmethod)):
            yield name, member.__func__
        elif isinstance(member, FunctionType) or not name.startswith(("__", "_abc_")):
            yield name, member


def _is_in_main_package(module: str) -> bool:
    """A program that is installed as a package, and run with `python -m`, is not a library."""
    package = sys.modules["__main__"].__package__ or "__main__"
    return module == "__main__" or module.partition(".")[0] == package.partition(".")[0]


def _is_library(module: ModuleType | None) -> bool:
    if module is None or _is_in_main_package(module.__name__):
        return False
    file = vars(module).get("__file__")
    return is_library(file) if file else not hasattr(module, "__path__")
