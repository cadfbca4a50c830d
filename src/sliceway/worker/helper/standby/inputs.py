"""The files that a process has imported or read, and whether any has changed since."""

# These run for each file that the program opens, so they use os.path, which is several times quicker.
# ruff: noqa: PTH116, PTH117, PTH118

from __future__ import annotations

import importlib.util
import os
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from contextlib import suppress

# For each path: its inode, size and times, or nothing if it does not exist.
Stamps = dict[str, list[int]]

_MOST_FILES = 50_000
_NOT_FILES = ("/proc/", "/sys/", "/dev/")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def is_library(file: str) -> bool:
    """Whether this source file is Python's or an installed package's, and not the program's own."""
    return file.startswith((_STANDARD_LIBRARY, "<frozen")) or "-packages/" in file


def stamp(path: str) -> list[int]:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return []
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def first_changed(stamps: Mapping[str, list[int]]) -> str | None:
    return next((path for path, then in stamps.items() if stamp(path) != then), None)


class Inputs:
    """Stamps each file as it is opened, so that an edit just after the read is not missed."""

    def __init__(self, ignored_folders: Sequence[str]) -> None:
        self._ignored = (*_NOT_FILES, *(os.path.join(folder, "") for folder in ignored_folders))
        self._stamps: Stamps = {}

    @property
    def is_full(self) -> bool:
        return len(self._stamps) >= _MOST_FILES

    def add(self, path: str) -> None:
        """Takes an absolute path. Python opens a module's cached bytecode, but its source is what counts."""
        if path.endswith(".pyc"):
            with suppress(ValueError):  # bytecode with no source
                path = importlib.util.source_from_cache(path)
        if path not in self._stamps and not f"{path}/".startswith(self._ignored) and not self.is_full:
            self._stamps[path] = stamp(path)

    def stamps(self) -> Stamps | None:
        """None if there are too many to vouch for."""
        for module in list(sys.modules.values()):
            # This finds extension modules, which Python does not open itself. A plain getattr would
            # make a lazy module load.
            try:
                file = object.__getattribute__(module, "__dict__").get("__file__")
            except AttributeError:
                continue
            if isinstance(file, str) and os.path.isabs(file):
                self.add(file)
        return None if self.is_full else dict(self._stamps)
