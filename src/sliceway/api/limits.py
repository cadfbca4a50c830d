"""Limits on a job's spec that a CRD schema cannot express. Each is far above real use."""

from typing import TypeVar

import msgspec

from sliceway.api.errors import InputError

T = TypeVar("T")

# Real pod templates are about a dozen levels deep.
MAX_DEPTH = 32
# etcd stores 1.5 MiB in one object. The rest is left for the status, and for what Sliceway adds to pods.
MAX_SPEC_BYTES = 512 * 1024
MAX_SPEC_VALUES = 50_000
# Compiling a regular expression takes up to 5 ms for each character range that goes beyond ASCII.
MAX_WIDE_RANGES = 8

_ADVICE = "move bulky data to a ConfigMap, a volume or the image"


def check_depth(value: T) -> T:
    """Return `value`, or raise ValueError if lists and mappings are nested in it too deeply."""
    level: list[object] = [value]
    for _ in range(MAX_DEPTH + 1):
        # By identity, because YAML's aliases can repeat one list any number of times.
        level = list({id(each): each for each in level if isinstance(each, dict | list)}.values())
        if not level:
            return value
        level = _children(level)
    raise ValueError(f"is nested more than {MAX_DEPTH} levels deep")


def check_size(spec: object) -> None:
    """Raise InputError if a job's spec, as decoded JSON, is too large to submit."""
    level = [spec]
    values = 0
    while level := _children(level):
        values += len(level)
        if values > MAX_SPEC_VALUES:
            raise InputError(f"spec: has more than {MAX_SPEC_VALUES:,} values; {_ADVICE}")
    if (size := len(msgspec.json.encode(spec))) > MAX_SPEC_BYTES:
        raise InputError(f"spec: has {size:,} bytes as JSON, and the limit is {MAX_SPEC_BYTES:,}; {_ADVICE}")


def _children(values: list[object]) -> list[object]:
    children: list[object] = []
    for value in values:
        if isinstance(value, dict):
            children += value.values()
        elif isinstance(value, list):
            children += value
    return children
