"""The folder at which a standby waits, and through which it gets its attempt's variables.

Its owner (the agent, or a parked torchrun) holds a lock on the folder, and the standby blocks on that
lock. So waiting costs nothing, release takes no polling, and a standby whose owner has died wakes and exits.
"""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from sliceway.worker.helper.standby.inputs import Stamps, first_changed

_PARKED = "parked-"  # followed by a process id; it holds that process's stamps
_RELEASE = "release"  # the attempt's variables


class Gate:
    """The owner's side."""

    def __init__(self, parent: str) -> None:
        self.folder = tempfile.mkdtemp(prefix="gate-", dir=parent)
        self._lock = os.open(self.folder, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_EX)

    def is_parked(self) -> bool:
        return any(Path(self.folder).glob(f"{_PARKED}*"))

    def why_unusable(self) -> str | None:
        """Checks every file that the standby has read, so it can block."""
        try:
            records = [json.loads(file.read_bytes()) for file in Path(self.folder).glob(f"{_PARKED}*")]
        except (OSError, ValueError) as error:
            return f"its record cannot be read ({error})"
        if not records:
            return "it had not parked yet"
        for stamps in records:
            if stamps is None:
                return "it has read too many files to check"
            if path := first_changed(stamps):
                return f"{path} has changed"
        return None

    def release(self, env: Mapping[str, str]) -> None:
        _write(Path(self.folder, _RELEASE), dict(env))
        fcntl.flock(self._lock, fcntl.LOCK_UN)

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        os.close(self._lock)


def released(folder: str) -> dict[str, str] | None:
    """The attempt's variables, if the gate has been opened."""
    try:
        env: dict[str, str] = json.loads(Path(folder, _RELEASE).read_bytes())
    except OSError:
        return None
    return env


def wait(folder: str, stamps: Stamps | None) -> dict[str, str] | None:
    """Blocks until the gate opens. Returns None if its owner gave the standby up, or died."""
    try:
        lock = os.open(folder, os.O_RDONLY)
        try:
            _write(Path(folder, f"{_PARKED}{os.getpid()}"), stamps)
            fcntl.flock(lock, fcntl.LOCK_SH)
        finally:
            os.close(lock)
    except OSError:
        return None
    return released(folder)


def _write(path: Path, content: object) -> None:
    partial = path.with_name(f".{path.name}")
    partial.write_text(json.dumps(content), encoding="ascii")
    partial.replace(path)
