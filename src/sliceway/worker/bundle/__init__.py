"""The agent with its own Python, for images that have none: `python -m sliceway.worker.bundle DEST`.

DEST/ld.so, lib/     the dynamic loader and every shared library
DEST/bin/python      the interpreter; the ._pth file beside it fixes sys.path
DEST/python/         the standard library, sliceway.worker and what that needs
DEST/helper/         the helper alone, for the training program's own Python

The image's PYTHON* variables and LD_LIBRARY_PATH do not affect the agent. Nor does LD_PRELOAD, if the bundle
is made where launcher.c is on PATH as `sliceway-launcher`, as it is in Sliceway's image. That program then
stands at DEST/ld.so, and the loader at DEST/ld.so.real.
"""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

MARKER = "sliceway-bundle"
_HIDDEN = "SLICEWAY_HIDDEN_"  # launcher.c puts this before the names that the loader must not see


def command(dest: str | os.PathLike[str], module: str = "sliceway.worker.agent") -> list[str]:
    """Runs a module of sliceway.worker from the bundle that is, or will be, at `dest`."""
    return [*_python(Path(dest)), "-m", module]


def own_python() -> list[str]:
    """Starts this interpreter again, in or out of a bundle, for a script that needs no packages."""
    root = location()
    return _python(root) if root else [sys.executable, "-I", "-S"]


def _python(root: Path) -> list[str]:
    loader = [str(root / "ld.so"), "--library-path", str(root / "lib")]
    return [*loader, str(root / "bin/python"), "-I", "-S", "-X", "utf8"]


def location() -> Path | None:
    """The bundle that this process runs from, if it does."""
    python = Path(__file__).parents[3]
    return python.parent if (python / MARKER).exists() else None


def with_helper(env: Mapping[str, str]) -> dict[str, str]:
    """The environment for a user's program, with the bundle's helper last on PYTHONPATH."""
    root = location()
    if root is None:
        return dict(env)
    return {**env, "PYTHONPATH": os.pathsep.join(filter(None, [env.get("PYTHONPATH"), str(root / "helper")]))}


def container_environment() -> dict[str, str]:
    """The variables that this process was given, without Python's own additions such as LC_CTYPE."""
    try:
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    except OSError:
        return dict(os.environ)
    pairs = (entry.partition("=") for entry in entries)
    return {name.removeprefix(_HIDDEN): value for name, equals, value in pairs if name and equals}
