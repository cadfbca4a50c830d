"""Reads the fixtures, and compares today's values with them."""

import base64
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

FIXTURES = Path(__file__).with_name("fixtures")
INPUTS = FIXTURES / "inputs"


def released(name: str) -> Any:
    return json.loads((FIXTURES / f"{name}.json").read_text())


def manifest(name: str) -> Any:
    return yaml.safe_load((INPUTS / f"{name}.yaml").read_text())


def record_at(placement: str, now: float) -> Any:
    """Unpacks a record of version 1 without any of Sliceway's code.

    A new leader closes a waiting job's open period in the ledger, so this does the same to every record.
    """
    version, _, packed = placement.partition(":")
    assert version == "1"
    record = json.loads(zlib.decompress(base64.b64decode(packed)))
    ledger = record["memory"]["ledger"]
    activity, seconds = ledger["activity"], ledger["seconds"]
    if activity in ("queued", "compiling") and now > ledger["since"]:
        seconds[activity] = seconds.get(activity, 0) + now - ledger["since"]
        ledger["since"] = now
    return record


def changes(then: Any, now: Any, path: str = "") -> list[str]:
    """Lists each released value that is missing or different now. New keys of a map are allowed."""
    return list(_changes(then, now, path))


def _changes(then: Any, now: Any, path: str) -> Iterator[str]:
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            if key in now:
                yield from _changes(value, now[key], f"{path}.{key}")
            else:
                yield f"{path}.{key} is missing"
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, (old, new) in enumerate(zip(then, now, strict=True)):
            yield from _changes(old, new, f"{path}[{index}]")
    elif then != now:
        yield f"{path} was {then!r} and is {now!r}"
