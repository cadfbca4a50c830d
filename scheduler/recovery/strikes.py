"""The text in which a host's strikes are stored on its Node, so that they outlive a leader.

It is a version, a colon, and JSON: a list of times, each with the tag of the job that was involved.
"""

import zlib

import msgspec

from sliceway.scheduler.model.hosts import Strike

VERSION = "1"
KEPT = 100
LONGEST_TEXT = 8192


def tag(job_id: str) -> str:
    """A short name that tells jobs apart."""
    return f"{zlib.crc32(job_id.encode()):08x}"


def encode(strikes: list[Strike]) -> str:
    stored = [(round(each.at, 3), each.by) for each in strikes[-KEPT:]]
    return f"{VERSION}:{msgspec.json.encode(stored).decode()}"


def decode(text: str, now: float) -> list[Strike]:
    """Text that cannot be read counts as no strikes, and no strike is later than now."""
    version, _, body = text.partition(":")
    if version != VERSION or len(text) > LONGEST_TEXT:
        return []
    try:
        stored = msgspec.json.decode(body, type=list[tuple[float, str]])
    except msgspec.DecodeError:
        return []
    return [Strike(min(at, now), by[:8]) for at, by in stored[-KEPT:]]
