"""Compiled programs in the compile folder.

An entry is one file: a line of JSON with its manifest and checksum, then the executable. The file
is named after a hash of the manifest, so an edited program gets a new entry beside the old one,
and jobs that share a folder never overwrite each other's programs.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import re
import shutil
import sys
import uuid
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any

PROGRAMS = "programs"
STAGING_PREFIX = ".staging-"
_SUFFIX = ".program"
_LONGEST_HEADER = 1 << 20


def say(message: str) -> None:
    """Write one line to the pod's log."""
    sys.stderr.write(f"sliceway: {' '.join(message.split())}\n")
    sys.stderr.flush()


def is_url(folder: str) -> bool:
    return "://" in folder


def move(source: Path, target: Path) -> None:
    """Renames, or copies on a mount that cannot, such as Mountpoint for S3. There a file appears whole."""
    shutil.move(str(source), str(target), copy_function=shutil.copyfile)


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one, whenever the writer dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{STAGING_PREFIX}{uuid.uuid4().hex}")
    try:
        partial.write_bytes(content)
        move(partial, path)
    finally:
        partial.unlink(missing_ok=True)


class UnusableEntry(Exception):
    """An entry is missing, stale or corrupt. The message says which."""


@dataclass(frozen=True)
class Manifest:
    """All that must match before an executable is loaded: a wrong one can abort the process."""

    name: str
    devices: str
    arguments: str
    versions: str
    flags: str
    program: str

    @property
    def prefix(self) -> str:
        return re.sub(r"[^A-Za-z0-9_]", "_", self.name)[:64] + "-"

    @property
    def file_name(self) -> str:
        digest = hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()
        return f"{self.prefix}{digest[:32]}{_SUFFIX}"

    def differences(self, stored: dict[str, str]) -> list[str]:
        return [field for field, value in asdict(self).items() if stored.get(field) != value]


class _LocalFolder:
    def __init__(self, path: Path) -> None:
        self._path = path

    def names(self) -> list[str]:
        return [file.name for file in self._path.iterdir()]

    def open(self, name: str) -> IO[bytes]:
        return (self._path / name).open("rb")

    def write(self, name: str, content: bytes) -> None:
        write_atomically(self._path / name, content)


class _Bucket:
    def __init__(self, url: str) -> None:
        try:
            import fsspec

            self._files, self._path = fsspec.core.url_to_fs(url)
        except (ImportError, ValueError) as error:
            raise OSError(
                f"{url} needs fsspec and its driver in the image (gcsfs for gs://, s3fs for s3://): {error}"
            ) from error

    def names(self) -> list[str]:
        return [path.rsplit("/", 1)[-1] for path in self._files.ls(self._path, detail=False)]

    def open(self, name: str) -> IO[bytes]:
        file: IO[bytes] = self._files.open(f"{self._path}/{name}", "rb")
        return file

    def write(self, name: str, content: bytes) -> None:
        # An object appears whole or not at all.
        self._files.pipe_file(f"{self._path}/{name}", content)


class ProgramStore:
    """The entries under one compile folder, which is a path or a URL."""

    def __init__(self, compile_dir: str) -> None:
        self._folder: _LocalFolder | _Bucket
        if is_url(compile_dir):
            self._folder = _Bucket(f"{compile_dir.rstrip('/')}/{PROGRAMS}")
            return
        path = Path(compile_dir)
        # A compile command is shown a staging folder. Entries publish themselves, so they skip it.
        if path.name.startswith(STAGING_PREFIX):
            path = path.parent
        self._folder = _LocalFolder(path / PROGRAMS)

    def write(self, manifest: Manifest, executable: bytes) -> None:
        header = {"manifest": asdict(manifest), "sha256": hashlib.sha256(executable).hexdigest()}
        self._folder.write(manifest.file_name, json.dumps(header).encode() + b"\n" + executable)

    def read(self, manifest: Manifest) -> bytes:
        """Return the executable stored for exactly this manifest, or raise `UnusableEntry`."""
        try:
            with self._folder.open(manifest.file_name) as file:
                line, _, executable = file.read().partition(b"\n")
        except FileNotFoundError:
            raise UnusableEntry(self._why_missing(manifest)) from None
        header = _parse_header(line)
        if manifest.differences(header["manifest"]):
            raise UnusableEntry("its entry is corrupt (the manifest is not this program's)")
        if header.get("sha256") != hashlib.sha256(executable).hexdigest():
            raise UnusableEntry("its entry is corrupt (the checksum does not match)")
        return executable

    def _why_missing(self, manifest: Manifest) -> str:
        """Name what changed since the most similar entry, which is what a user has to look into."""
        try:
            names = [name for name in self._folder.names() if name.startswith(manifest.prefix)]
        except OSError:
            names = []
        changes = []
        for name in names:
            with contextlib.suppress(OSError, UnusableEntry), self._folder.open(name) as file:
                header = _parse_header(file.read(_LONGEST_HEADER).partition(b"\n")[0])
                changes.append(manifest.differences(header["manifest"]))
        if not any(changes):
            return "it has no entry"
        nearest = min((each for each in changes if each), key=len)
        return f"its entry is stale (changed: {', '.join(nearest)})"


def _parse_header(line: bytes) -> dict[str, Any]:
    try:
        header = json.loads(line)
    except ValueError:
        header = None
    if not isinstance(header, dict) or not isinstance(header.get("manifest"), dict):
        raise UnusableEntry("its entry is corrupt (the manifest is unreadable)")
    return header
