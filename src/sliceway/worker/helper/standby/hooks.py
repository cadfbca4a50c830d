"""How a program that knows nothing of standbys is made to call `park`. `parking.py` lists the points."""

# These run for each file that the program opens, so they use os.path, which is several times quicker.
# ruff: noqa: PTH100, PTH112, PTH113, PTH118

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any

from sliceway.worker.helper.standby import variables
from sliceway.worker.helper.standby.inputs import Inputs, Stamps, is_library

Park = Callable[[str], None]
Undo = Callable[[], None]

# By module: the function before which to park. Each takes a device, meets the gang or begins to train.
_FUNCTIONS = {
    "jax._src.distributed": "initialize",
    "jax._src.xla_bridge": "backends",
    "torch.cuda": "_lazy_init",
    "torch.distributed.distributed_c10d": "init_process_group",
    "torch.optim.optimizer": "Optimizer.__init__",
}
_TAKES_DEVICES_IN_NATIVE_CODE = "torch_xla"
_READS = frozenset({"open", "os.listdir", "os.scandir"})
_DESTROYS = frozenset({"os.remove", "os.rename", "os.rmdir", "os.truncate", "shutil.rmtree"})
_EVENTS = _READS | _DESTROYS | {"socket.bind"}

_inputs: Inputs | None = None


def install(park: Park, is_standby: bool) -> list[Undo]:
    """Returns the functions that take the hooks away. Files that are read are recorded even after that."""
    return [_watch_files(park, is_standby), _watch_variables(park), _ImportHook(park).install()]


def stamps() -> Stamps | None:
    """The files that this process has read. None if they were not all recorded."""
    return _inputs.stamps() if _inputs else None


def is_recording() -> bool:
    return _inputs is not None


def stop_recording() -> None:
    """After this, opening a file costs the program nothing more."""
    global _inputs
    _inputs = None


def _watch_variables(park: Park) -> Undo:
    plain: Any = type(os.environ)

    def check(name: object) -> None:
        if isinstance(name, str) and (variables.is_per_attempt(name) or name in variables.STATE_FOLDERS):
            park(name)

    class Environment(plain):  # type: ignore[misc]
        def __getitem__(self, name: str) -> Any:
            check(name)
            return plain.__getitem__(self, name)

        def __delitem__(self, name: str) -> None:
            check(name)
            plain.__delitem__(self, name)

        def __iter__(self) -> Iterator[str]:
            if not _is_importing_a_library():
                park("")
            return plain.__iter__(self)  # type: ignore[no-any-return]

    os.environ.__class__ = Environment
    return lambda: setattr(os.environ, "__class__", plain)


def _watch_files(park: Park, is_standby: bool) -> Undo:
    global _inputs
    state_folders = tuple(
        os.path.join(os.path.abspath(os.environ[name]), "")
        for name in variables.STATE_FOLDERS
        if os.environ.get(name)
    )
    ignored = [*state_folders, os.environ[variables.ENV_POD_FOLDER]]
    if compile_dir := os.environ.get("SLICEWAY_COMPILE_DIR"):
        # These caches fill up as the job runs, and an entry's name already says what it holds.
        ignored += [os.path.abspath(f"{compile_dir}/{cache}") for cache in ("programs", "jax")]
    _inputs = Inputs(ignored)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS or (inputs := _inputs) is None:
            return
        if event == "socket.bind":
            address = arguments[1]
            if is_standby and not (isinstance(address, tuple) and address[1:2] == (0,)):
                park("")
            return
        name = "." if arguments[0] is None else arguments[0]
        if not isinstance(name, (str, bytes, os.PathLike)):
            return  # a file descriptor
        path = os.path.abspath(os.fsdecode(name))
        flags = arguments[2] if event == "open" else os.O_RDONLY
        if is_standby:
            destroys = event in _DESTROYS or (flags & os.O_TRUNC and os.path.isfile(path))
            if f"{path}/".startswith(state_folders) or (destroys and not _is_python_itself()):
                park("")
        if event == "open":
            is_input = flags & os.O_ACCMODE == os.O_RDONLY and not os.path.isdir(path)
        else:
            # Python lists the folders that it imports from, and one of those may also be where logs go.
            is_input = event in _READS and not _is_python_itself()
        if is_input:
            inputs.add(path)

    def undo() -> None:
        nonlocal is_standby
        is_standby = False  # an audit hook cannot be removed

    sys.addaudithook(audit)
    return undo


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals is not globals():
            yield frame
        frame = frame.f_back


def _is_python_itself() -> bool:
    """Whether the import system is acting, or a library that is being imported."""
    caller = next(_callers(), None)
    is_importer = caller is not None and "importlib" in caller.f_code.co_filename
    return is_importer or _is_importing_a_library()


def _is_importing_a_library() -> bool:
    frame = next((frame for frame in _callers() if frame.f_code.co_name == "<module>"), None)
    if frame is None or frame.f_globals.get("__name__") == "__main__":
        return False
    return is_library(frame.f_code.co_filename)


class _ImportHook:
    """Wraps each of `_FUNCTIONS` as its module is imported, before another module can take a reference."""

    def __init__(self, park: Park) -> None:
        self._park = park
        self._waiting = dict(_FUNCTIONS)
        self._originals: list[tuple[object, str, object]] = []

    def install(self) -> Undo:
        sys.meta_path.insert(0, self)
        return self._undo

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name == _TAKES_DEVICES_IN_NATIVE_CODE:
            self._park(name)
        function = self._waiting.pop(name, None)
        spec = importlib.util.find_spec(name) if function else None
        if function is None or spec is None or spec.loader is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_wrap(module: ModuleType) -> None:
            del loader.exec_module
            execute(module)
            self._wrap(module, function)

        loader.exec_module = execute_and_wrap
        return spec

    def _wrap(self, module: ModuleType, path: str) -> None:
        class_name, _, name = path.rpartition(".")
        owner = getattr(module, class_name, None) if class_name else module
        original = getattr(owner, name, None)
        if original is None:
            return

        @functools.wraps(original)
        def park_first(*arguments: Any, **options: Any) -> Any:
            self._park(path)
            return original(*arguments, **options)

        self._originals.append((owner, name, original))
        setattr(owner, name, park_first)

    def _undo(self) -> None:
        # A new list, because an import that is under way may be going through the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
        for owner, name, original in self._originals:
            setattr(owner, name, original)
