"""Decodes the API server's JSON so that no object can break its reader.

The server stores some values that Python cannot take: lists nested 10,000 deep, in a custom resource or in
any object's managedFields, and times outside the years 1 to 9999. Both are replaced here, for every client.
"""

import re
from collections.abc import Hashable
from functools import cache
from typing import TypeVar, cast

import msgspec
from msgspec import inspect

from sliceway.api.limits import MAX_DEPTH

T = TypeVar("T")

# Deeper than a valid spec, so that one that has been cut still fails validation for its depth.
KEPT_DEPTH = 2 * MAX_DEPTH

_SCALARS = (
    inspect.StrType,
    inspect.IntType,
    inspect.FloatType,
    inspect.BoolType,
    inspect.NoneType,
    inspect.DateTimeType,
)
_AS_PARENTHESES = bytes.maketrans(b"[{]}", b"(())")
_ALL_BUT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_BARE_STRING = re.compile(rb'"[^"]*"')
_NEXT_BRACKETS = re.compile(rb'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*+")*+(?:([\[{]+)|([\]}]+))')
_IMPOSSIBLE_TIME = re.compile(
    rb'((?:Time|Timestamp|At)": ?")(?:(0000|-\d+)|\d{5,})-\d\d-\d\dT[\d:.]+Z"',
)


def decode(raw: bytes | msgspec.Raw, type: type[T]) -> T:
    """`raw` as `type`. Raises only msgspec.DecodeError, when it is not JSON or not of that type."""
    return unwrap(_shallow(bytes(raw)) if _has_untyped_parts(cast(Hashable, type)) else raw, type)


def unwrap(raw: bytes | msgspec.Raw, type: type[T]) -> T:
    """Like `decode`, for an envelope whose contents are decoded later. Those may be left too deep."""
    try:
        return msgspec.json.decode(raw, type=type)
    except (msgspec.ValidationError, RecursionError, UnicodeDecodeError):
        data = _shallow(bytes(raw))
    try:
        return _decode(data, type)
    except msgspec.ValidationError:
        return _decode(_IMPOSSIBLE_TIME.sub(_nearest_time, data), type)


def _decode(data: bytes, type: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=type)
    except (RecursionError, UnicodeDecodeError) as error:  # what a broken proxy might send
        raise msgspec.DecodeError(f"JSON is malformed: {error}") from None


@cache
def _has_untyped_parts(type: Hashable) -> bool:
    """Only those can hand a deep value on. Looking for one costs about as much as decoding a pod."""
    return _is_untyped(inspect.type_info(type))


def _is_untyped(info: inspect.Type) -> bool:
    match info:
        case inspect.StructType():
            return any(_is_untyped(field.type) for field in info.fields)
        case inspect.UnionType():
            return any(map(_is_untyped, info.types))
        case inspect.CollectionType():
            return _is_untyped(info.item_type)
        case inspect.DictType():
            return _is_untyped(info.value_type)
    return not isinstance(info, _SCALARS)


def _nearest_time(found: re.Match[bytes]) -> bytes:
    return found[1] + (b'1970-01-01T00:00:00Z"' if found[2] else b'9999-01-01T00:00:00Z"')


def _shallow(data: bytes) -> bytes:
    """`data` with null in place of each list or mapping that lies deeper than KEPT_DEPTH."""
    if not _is_too_deep(data):
        return data
    kept = []
    depth = 0
    position = 0
    keep_from = 0
    while found := _NEXT_BRACKETS.match(data, position):
        position = found.end()
        before = depth
        if opening := found[1]:
            depth += len(opening)
            if before <= KEPT_DEPTH < depth:
                kept += [data[keep_from : found.start(1) + KEPT_DEPTH - before], b"null"]
        else:
            depth -= len(found[2])
            if depth <= KEPT_DEPTH < before:
                keep_from = found.start(2) + before - KEPT_DEPTH
    return b"".join([*kept, data[keep_from:]])


def _is_too_deep(data: bytes) -> bool:
    """Most replies pass through here, so it uses only bulk operations on bytes.

    It reduces the JSON to its brackets, and then removes the innermost pairs once for each level allowed.
    """
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    brackets = data.translate(_AS_PARENTHESES, _ALL_BUT_STRUCTURE).replace(b'""', b"")
    brackets = _BARE_STRING.sub(b"", brackets)
    for _ in range(KEPT_DEPTH):
        if len(brackets) <= 2:
            return False
        brackets = brackets.replace(b"()", b"")
    return bool(brackets)
