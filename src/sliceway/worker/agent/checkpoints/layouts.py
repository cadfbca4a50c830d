"""What a committed checkpoint looks like: for Orbax, for PyTorch DCP, or by the job's own pattern."""

import json
import re
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from sliceway.worker.agent.checkpoints.name_pattern import NamePattern
from sliceway.worker.agent.checkpoints.storage import Storage
from sliceway.worker.protocol import coordinator_pb2 as pb

_ORBAX_TEMPORARY = ".orbax-checkpoint-tmp"
_ORBAX_NAME = re.compile(r"(?:^|_)(\d{1,18})$")
_STEP_IN_NAME = re.compile(r"step\D?(\d{1,18})(?!\d)", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"(?<!\d)(\d{1,18})\D*$")
_TEMPORARY = re.compile(r"(?<![a-z])(te?mp|part|partial|incomplete)(?![a-z])", re.IGNORECASE)
# What file systems, Orbax and trainers put beside the checkpoints: hidden files, settings and logs.
_BYSTANDER = re.compile(
    r"\..*|lost\+found|metadata|descriptor|logs?|runs|tensorboard|wandb|events\.out\.tfevents\..*"
    r"|.*\.log|\D*\.(jsonl?|ya?ml|toml|txt|md|csv)"
)
_MOST_FOLDERS = 1000  # that one `*` in a pattern may stand for


class BadLayout(Exception):
    """The job's format or pattern cannot be used."""


class Kind(Enum):
    COMMITTED = auto()
    UNFINISHED = auto()  # it fits the layout, and is being written or was abandoned
    FOREIGN = auto()  # it does not fit the layout


class Entry(NamedTuple):
    step: int  # -1 if the name gives none
    path: str
    kind: Kind


def entries(storage: Storage, root: str, layout: pb.CheckpointLayout) -> Iterator[Entry]:
    """The folder's entries, newest first. Each is examined lazily, so that old ones cost no requests."""
    if layout.committed:
        return _by_pattern(storage, root, layout.committed)
    if layout.format.lower() in ("orbax", ""):
        return _by_orbax(storage, root)
    if layout.format.lower() == "dcp":
        return _by_dcp(storage, root)
    raise BadLayout(f"the format {layout.format!r} is neither Orbax nor DCP")


def _numbered(names: list[str], *patterns: re.Pattern[str]) -> list[tuple[int, str]]:
    """Steps and names, newest first. Names that give no step come last, with step -1."""
    numbered = []
    for name in names:
        found = next(filter(None, (pattern.search(name) for pattern in patterns)), None)
        numbered.append((int(found[1]) if found else -1, name))
    return sorted(numbered, reverse=True)


def _unmatched(folder: str, name: str) -> Iterator[Entry]:
    if not _BYSTANDER.fullmatch(name):
        yield Entry(-1, f"{folder}/{name}", Kind.UNFINISHED if _TEMPORARY.search(name) else Kind.FOREIGN)


def _by_orbax(storage: Storage, root: str) -> Iterator[Entry]:
    for step, name in _numbered(storage.root_names(root), _ORBAX_NAME):
        path = f"{root}/{name}"
        if _ORBAX_TEMPORARY in name:
            # What follows the marker is a timestamp, which must not be taken for a step.
            yield Entry(-1, f"{root}/{name.partition(_ORBAX_TEMPORARY)[0]}", Kind.UNFINISHED)
        elif step < 0:
            yield from _unmatched(root, name)
        else:
            yield Entry(step, path, _judge_orbax(storage, path))


def _judge_orbax(storage: Storage, path: str) -> Kind:
    inside = storage.names(path)
    if "commit_success.txt" in inside:
        return Kind.COMMITTED
    if "_CHECKPOINT_METADATA" not in inside:
        return Kind.UNFINISHED if all(_ORBAX_TEMPORARY in name for name in inside) else Kind.FOREIGN
    if path.startswith(("gs://", "gcs://")):
        return Kind.UNFINISHED  # there the timestamp is written before the commit, under the final name
    try:
        stamped = json.loads(storage.read(f"{path}/_CHECKPOINT_METADATA"))["commit_timestamp_nsecs"]
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return Kind.UNFINISHED
    return Kind.COMMITTED if stamped else Kind.UNFINISHED


def _by_dcp(storage: Storage, root: str) -> Iterator[Entry]:
    for step, name in _numbered(storage.root_names(root), _STEP_IN_NAME, _LAST_NUMBER):
        path = f"{root}/{name}"
        inside = [] if step < 0 or name.endswith(".distcp") else storage.names(path)
        if ".metadata" in inside:
            yield Entry(step, path, Kind.COMMITTED)
        elif inside and all(file.endswith((".distcp", ".metadata.tmp")) for file in inside):
            yield Entry(step, path, Kind.UNFINISHED)
        elif step < 0 or inside or Path(name).suffix:
            yield from _unmatched(root, name)
        else:
            yield Entry(step, path, Kind.UNFINISHED)  # an empty folder is a save that has just begun


def _by_pattern(storage: Storage, root: str, pattern: str) -> Iterator[Entry]:
    """A checkpoint's path is the pattern up to the end of the first part that holds the step."""
    texts = [text for text in pattern.split("/") if text not in ("", ".")]
    parts = [NamePattern(text) for text in texts]
    first = next((index for index, part in enumerate(parts) if part.has_step), None)
    if first is None:
        raise BadLayout(f"the pattern {pattern!r} has no {{step}}")

    # 1. Find the folders that hold the checkpoints: only the root, unless the pattern begins with folders.
    root_names = storage.root_names(root)
    listings = {root: root_names}
    for text, part in zip(texts[:first], parts, strict=False):
        if part.has_star:
            folders = _matching(listings, part)
            if len(folders) > _MOST_FOLDERS:
                raise BadLayout(f"{text!r} in the pattern matches more than {_MOST_FOLDERS} folders")
        else:
            folders = [f"{folder}/{text}" for folder in listings]
        listings = {folder: storage.names(folder) for folder in folders}
    if first and not any(listings.values()):
        # The program may be saving under another name.
        for name in root_names:
            if not parts[0].matches(name):
                yield from _unmatched(root, name)
        return

    # 2. Read the step from each name, and look inside for the rest of the pattern.
    numbered = []
    for folder, names in listings.items():
        for name in names:
            step = parts[first].step_in(name)
            numbered.append((-1 if step is None else step, folder, name))
    for step, folder, name in sorted(numbered, reverse=True):
        if step < 0:
            yield from _unmatched(folder, name)
            continue
        paths = [f"{folder}/{name}"]
        for part in parts[first + 1 :]:
            paths = _matching({path: storage.names(path) for path in paths[:_MOST_FOLDERS]}, part, step)
        yield Entry(step, f"{folder}/{name}", Kind.COMMITTED if paths else Kind.UNFINISHED)


def _matching(listings: dict[str, list[str]], part: NamePattern, step: int = 0) -> list[str]:
    return [
        f"{folder}/{name}"
        for folder, names in listings.items()
        for name in names
        if name != "lost+found" and part.matches(name, step)
    ]
