"""Publishing what a compile command wrote, and knowing when it need not run again.

The command writes to a staging folder inside the compile folder. When it succeeds its files are
renamed into place, and then a receipt records them. So a killed compile pod publishes no torn
file, and two that run at once publish equivalent ones.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import shutil
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from sliceway.worker.helper.compile_cache.store import PROGRAMS, STAGING_PREFIX, move, write_atomically

RECEIPT = ".compiled.json"
_ABANDONED_AFTER_SECONDS = 7 * 24 * 3600
# A larger file on a command line is data, not a script or its settings.
_LARGEST_INPUT_BYTES = 16 << 20


class CompileFolder:
    """One cache key's folder, and the command that fills it."""

    def __init__(self, path: Path, command: Sequence[str]) -> None:
        self.path = path
        self._inputs = {str(file): _checksum(file) for file in _files_named_in(command, outside=path)}

    def is_complete(self) -> bool:
        """Whether the command has succeeded here, and its inputs and outputs are as they were."""
        receipt = self._read_receipt()
        return (
            receipt is not None
            and receipt["inputs"] == self._inputs
            and all(_checksum(self.path / name) == checksum for name, checksum in receipt["outputs"].items())
        )

    def withdraw(self) -> None:
        """Remove stale outputs that could not be replaced, so that no worker loads them."""
        receipt = self._read_receipt()
        if receipt is None:
            return
        (self.path / RECEIPT).unlink(missing_ok=True)
        for file in _files_under(self.path):
            if str(file.relative_to(self.path)) in receipt["outputs"]:
                file.unlink(missing_ok=True)

    @contextlib.contextmanager
    def staging(self) -> Iterator[Path]:
        self._remove_abandoned_staging()
        staging = self.path / f"{STAGING_PREFIX}{uuid.uuid4().hex}"
        staging.mkdir(parents=True)
        try:
            yield staging
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def publish(self, staging: Path) -> None:
        outputs = {}
        for file in _files_under(staging):
            name = file.relative_to(staging)
            outputs[str(name)] = _checksum(file)
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            move(file, self.path / name)
        # A program that uses the helper gets no receipt. It runs every time, since it can tell
        # exactly whether its entry is stale, and stops early if it is not.
        if not (self.path / PROGRAMS).is_dir():
            receipt = {"inputs": self._inputs, "outputs": outputs}
            write_atomically(self.path / RECEIPT, json.dumps(receipt).encode())

    def _read_receipt(self) -> dict[str, dict[str, str | None]] | None:
        try:
            receipt = json.loads((self.path / RECEIPT).read_bytes())
            return {part: dict(receipt[part]) for part in ("inputs", "outputs")}
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def _remove_abandoned_staging(self) -> None:
        for folder in self.path.glob(f"{STAGING_PREFIX}*"):
            with contextlib.suppress(OSError):
                if time.time() - folder.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                    shutil.rmtree(folder)


def _files_under(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def _files_named_in(command: Sequence[str], outside: Path) -> Iterator[Path]:
    """Scripts and settings on the command line. They can change under an unchanged image tag."""
    for word in " ".join(command).replace("=", " ").split():
        file = Path(word.strip("'\";"))
        if file.suffix not in (".py", ".sh", ".yml", ".yaml", ".json", ".toml", ".gin"):
            continue
        with contextlib.suppress(OSError):
            if file.is_file() and file.stat().st_size <= _LARGEST_INPUT_BYTES and outside not in file.parents:
                yield file


def _checksum(file: Path) -> str | None:
    digest = hashlib.sha256()
    try:
        with file.open("rb") as stream:
            while chunk := stream.read(1 << 20):
                digest.update(chunk)
    except OSError:
        return None
    return digest.hexdigest()
