"""The stored form of usage, format 1: a UsageRecord for each day, and one that is the journal.

A record's `data` is compressed JSON in base64, and these structs define the JSON. Never rename, remove or
reorder their fields. A new field needs a default, and any other change needs a new format.
"""

import base64
import zlib
from datetime import UTC, datetime
from typing import Annotated, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Struct

from sliceway.api import names
from sliceway.api.errors import SlicewayError
from sliceway.kube.client import Json

FORMAT = 1
HOUR = 3600
DAY = 24 * HOUR
KEPT_DAYS = 400
JOURNAL = "journal"
# Days since 1970, so that a label selector can pick a range.
DAY_LABEL = f"{names.GROUP}/day"
_LARGEST_JSON = 32 << 20

ChipSeconds = Annotated[int, Meta(ge=-(2**60), le=2**60)]
ByHour = Annotated[list[ChipSeconds], Meta(min_length=24, max_length=24)]
Time = Annotated[float, Meta(ge=0, le=1e11)]


class Account(NamedTuple):
    queue: str
    namespace: str
    family: str


class Row(Struct, array_like=True):
    """One account's chip-seconds in each hour of a day."""

    account: Account
    held: ByHour
    productive: ByHour


class Day(Struct):
    """A day in UTC."""

    number: Annotated[int, Meta(ge=0, le=10**6)]
    counted_at: Time = 0  # of the last journal whose entries were added
    rows: list[Row] = []


class Entry(Struct, array_like=True):
    """Chip-seconds to add to an hour."""

    hour: Annotated[int, Meta(ge=0, le=24 * 10**6)]  # since 1970
    account: Account
    held: ChipSeconds
    productive: ChipSeconds


class Cursor(Struct, array_like=True):
    """How much of one job's or replica's use has been counted."""

    held: ChipSeconds
    productive: ChipSeconds
    seen_at: Time  # when it was last known to be unfinished


class Journal(Struct):
    """The latest count. One write stores both what was counted and that it was, so they cannot disagree."""

    counted_at: Time = 0
    settled_before: Time = 0  # a job that started earlier, and has no cursor, has been counted
    cursors: dict[str, Cursor] = {}
    entries: list[Entry] = []


T = TypeVar("T", Day, Journal)


class DamagedRecord(SlicewayError):
    """It has this release's format, but cannot be read."""


class NewerRecord(SlicewayError):
    """A later release wrote it, so this one must leave it alone."""


def day_name(number: int) -> str:
    return datetime.fromtimestamp(number * DAY, UTC).date().isoformat()


def encode(content: Day | Journal) -> Json:
    """A whole UsageRecord."""
    metadata: Json = {"name": JOURNAL}
    if isinstance(content, Day):
        metadata = {"name": day_name(content.number), "labels": {DAY_LABEL: str(content.number)}}
    return {
        "apiVersion": names.API_VERSION,
        "kind": names.USAGE_KIND,
        "metadata": metadata,
        "format": FORMAT,
        "data": base64.b64encode(zlib.compress(msgspec.json.encode(content), 3)).decode(),
    }


def decode(record: Json, kind: type[T]) -> T:
    name = record["metadata"]["name"]
    if record["format"] > FORMAT:
        raise NewerRecord(f"the UsageRecord {name} was written by a newer Sliceway")
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(record["data"]), _LARGEST_JSON)
        content = msgspec.json.decode(data, type=kind)
    except (zlib.error, msgspec.DecodeError, ValueError, RecursionError) as error:
        raise DamagedRecord(f"the UsageRecord {name} is damaged: {error}") from None
    if isinstance(content, Day) and day_name(content.number) != name:
        raise DamagedRecord(f"the UsageRecord {name} is damaged: it holds another day")
    return content
