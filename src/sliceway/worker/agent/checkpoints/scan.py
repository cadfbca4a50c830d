"""Which checkpoints in a folder are committed. This only lists and reads: it never deletes or unpickles."""

import json
import os
import re
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path
from typing import Protocol

from sliceway.worker.protocol import coordinator_pb2 as pb

_NEWEST = 10
_ORBAX_TEMPORARY = ".orbax-checkpoint-tmp"
_ORBAX_NAME = re.compile(r"^(?:.*_)?(\d{1,18})$")
_STEP_IN_NAME = re.compile(r"step\D?(\d{1,18})(?!\d)", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"(?<!\d)(\d{1,18})\D*$")
_PLACEHOLDER = re.compile(r"\{step(?::\d*d?)?\}")
# File systems and Orbax put these beside the steps.
_BYSTANDERS = frozenset({"lost+found", "metadata", "descriptor"})
_PACKAGES = {"gs": "gcsfs", "gcs": "gcsfs", "s3": "s3fs"}


class _Verdict(Enum):
    COMMITTED = auto()
    TORN = auto()
    FOREIGN = auto()


class _Storage(Protocol):
    def names(self, path: str) -> list[str]:
        """Empty if there is no such folder."""

    def read(self, path: str) -> bytes: ...


class _Files:
    def names(self, path: str) -> list[str]:
        try:
            return [entry.name for entry in Path(path).iterdir()]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def read(self, path: str) -> bytes:
        with Path(path).open("rb") as file:
            return file.read(1 << 20)


class _Bucket:
    def __init__(self, scheme: str) -> None:
        import fsspec

        # Listing needs neither gcsfs's probe of its surroundings nor its extra API and permission.
        os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")
        os.environ.setdefault("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
        try:
            self._files = fsspec.filesystem(scheme, use_listings_cache=False)
        except ImportError:
            raise ImportError(f"{scheme}:// needs the {_PACKAGES[scheme]} package beside the agent") from None

    def names(self, path: str) -> list[str]:
        try:
            entries = [entry.rstrip("/") for entry in self._files.ls(path, detail=False)]
        except FileNotFoundError:
            return []
        # Listing an object, or a folder's placeholder, gives that object itself.
        return [entry.rpartition("/")[2] for entry in entries if entry != path.partition("://")[2]]

    def read(self, path: str) -> bytes:
        return bytes(self._files.cat_file(path))


def is_remote(layout: pb.CheckpointLayout) -> bool:
    return "://" in layout.dir


def scan(layout: pb.CheckpointLayout) -> pb.Checkpoints:
    """Blocks. Whatever goes wrong, the answer is `known=False` with the reason."""
    try:
        return _scan(layout)
    except Exception as error:  # each storage library has errors of its own
        problem = f"cannot read {layout.dir}: {str(error) or type(error).__name__}"
        return pb.Checkpoints(problem=problem.encode(errors="replace").decode()[:500])


def _scan(layout: pb.CheckpointLayout) -> pb.Checkpoints:
    if not layout.dir:
        raise ValueError("no folder was named")
    root = layout.dir.rstrip("/") or "/"
    storage = _open(root)
    if layout.committed:
        root, entries = _by_pattern(storage, root, layout.committed)
    elif layout.format.lower() in ("orbax", ""):
        entries = _by_orbax(storage, root)
    elif layout.format.lower() == "dcp":
        entries = _by_dcp(storage, root)
    else:
        raise ValueError(f"the format {layout.format!r} is neither Orbax nor DCP")

    committed: dict[int, str] = {}
    foreign = []
    for step, name, verdict in entries:
        if verdict is _Verdict.COMMITTED:
            committed.setdefault(step, f"{root}/{name}")
        elif verdict is _Verdict.FOREIGN:
            foreign.append(name)
        if len(committed) == _NEWEST:
            break
    if foreign and not committed:
        expected = layout.committed or layout.format or "Orbax"
        return pb.Checkpoints(
            problem=f"{root} holds {foreign[0]!r}, which does not fit the layout {expected}"
        )
    found = [pb.Checkpoint(step=step, path=path) for step, path in sorted(committed.items())]
    return pb.Checkpoints(known=True, committed=found)


def _open(root: str) -> _Storage:
    scheme, separator, _ = root.partition("://")
    if not separator:
        if Path(root).is_file():
            raise NotADirectoryError("it is a file")
        return _Files()
    if scheme not in _PACKAGES:
        raise ValueError("only folders, gs:// and s3:// are supported")
    return _Bucket(scheme)


# Step, name and verdict: newest first and lazily, so that old checkpoints cost no requests.
_Entries = Iterator[tuple[int, str, _Verdict]]


def _numbered(storage: _Storage, root: str, *patterns: re.Pattern[str]) -> list[tuple[int, str]]:
    """The folder's entries, newest first; those whose names give no step come last, with step -1."""
    entries = []
    for name in storage.names(root):
        found = next(filter(None, (pattern.search(name) for pattern in patterns)), None)
        if found or not (name.startswith(".") or name in _BYSTANDERS):
            entries.append((int(found[1]) if found else -1, name))
    return sorted(entries, reverse=True)


def _by_orbax(storage: _Storage, root: str) -> _Entries:
    for step, name in _numbered(storage, root, _ORBAX_NAME):
        if _ORBAX_TEMPORARY in name:
            yield step, name, _Verdict.TORN
        else:
            yield step, name, _judge_orbax(storage, f"{root}/{name}") if step >= 0 else _Verdict.FOREIGN


def _judge_orbax(storage: _Storage, path: str) -> _Verdict:
    inside = storage.names(path)
    if "commit_success.txt" in inside:
        return _Verdict.COMMITTED
    if "_CHECKPOINT_METADATA" not in inside:
        return _Verdict.TORN if all(_ORBAX_TEMPORARY in name for name in inside) else _Verdict.FOREIGN
    if path.startswith(("gs://", "gcs://")):
        return _Verdict.TORN  # there the timestamp is written before the commit, under the final name
    try:
        stamped = json.loads(storage.read(f"{path}/_CHECKPOINT_METADATA"))["commit_timestamp_nsecs"]
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return _Verdict.TORN
    return _Verdict.COMMITTED if stamped else _Verdict.TORN


def _by_dcp(storage: _Storage, root: str) -> _Entries:
    for step, name in _numbered(storage, root, _STEP_IN_NAME, _LAST_NUMBER):
        if step < 0 or name.endswith(".distcp"):
            yield step, name, _Verdict.FOREIGN
        elif ".metadata" in (inside := storage.names(f"{root}/{name}")):
            yield step, name, _Verdict.COMMITTED
        elif inside and all(file.endswith((".distcp", ".metadata.tmp")) for file in inside):
            yield step, name, _Verdict.TORN
        else:
            # An empty folder is a save that has just begun; a file such as model_100.pt is not.
            yield step, name, _Verdict.FOREIGN if inside or Path(name).suffix else _Verdict.TORN


def _by_pattern(storage: _Storage, root: str, pattern: str) -> tuple[str, _Entries]:
    """A checkpoint's path is the pattern up to the end of the first part that holds the step."""
    parts = [part for part in pattern.split("/") if part not in ("", ".")]
    first = next((index for index, part in enumerate(parts) if _PLACEHOLDER.search(part)), None)
    if first is None:
        raise ValueError(f"the pattern {pattern!r} has no {{step}}")
    root = "/".join([root, *parts[:first]])
    before, *after = map(re.escape, _PLACEHOLDER.split(parts[first]))
    named = re.compile(rf"^{before}(\d{{1,18}})" + r"0*(?:\1)".join(after) + "$")

    def exists(path: str, step: int, rest: list[str]) -> bool:
        if not rest:
            return True
        wanted = re.compile(f"0*{step}".join(map(re.escape, _PLACEHOLDER.split(rest[0]))))
        return any(
            exists(f"{path}/{name}", step, rest[1:]) for name in filter(wanted.fullmatch, storage.names(path))
        )

    def entries() -> _Entries:
        numbered = _numbered(storage, root, named)
        for step, name in numbered:
            if step >= 0:
                done = exists(f"{root}/{name}", step, parts[first + 1 :])
                yield step, name, _Verdict.COMMITTED if done else _Verdict.TORN
            elif numbered[0][0] < 0:  # beside a torn save, other files prove nothing about the layout
                yield step, name, _Verdict.FOREIGN

    return root, entries()
