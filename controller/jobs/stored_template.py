"""`status.revisionTemplate`: a copy of the template that is in force, since an edit overwrites the spec's.

The text is a version, a colon, and compressed JSON in base64.
"""

import base64
import binascii
import zlib

import msgspec

from sliceway.api import limits
from sliceway.kube.client import Json
from sliceway.render import in_place

FIELD = "revisionTemplate"
VERSION = "1"


class StoredTemplate(msgspec.Struct, frozen=True):
    template: Json
    # Those that have been edited since the last edit that needed new pods. None if that was the last edit.
    variables: frozenset[str] | None = None
    compile_command: list[str] | None = None


def encode(stored: StoredTemplate) -> str:
    data = msgspec.json.encode(stored, order="sorted")
    return f"{VERSION}:{base64.b64encode(zlib.compress(data)).decode()}"


def decode(status: Json, digest: str) -> StoredTemplate | None:
    """None unless the status has a sound copy of the template with this digest."""
    version, _, packed = status.get(FIELD, "").partition(":")
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(packed), 8 * limits.MAX_SPEC_BYTES)
        stored = msgspec.json.decode(data, type=StoredTemplate)
        return (
            stored
            if version == VERSION and in_place.digest(stored.template, stored.compile_command) == digest
            else None
        )
    except (binascii.Error, zlib.error, msgspec.DecodeError, ValueError, RecursionError):
        return None
