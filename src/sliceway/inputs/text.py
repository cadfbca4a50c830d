"""Reads an input file as text, however an editor or a spreadsheet saved it."""

import codecs
import gzip
import io
import zlib
from pathlib import Path
from typing import BinaryIO

from sliceway.api.errors import InputError

MEGABYTE = 1 << 20

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, max_megabytes: int) -> str:
    try:
        file = path.open("rb")
    except (OSError, ValueError) as error:
        raise _unreadable(str(path), error) from None
    with file:
        return read_stream(file, str(path), max_megabytes)


def read_stream(file: BinaryIO, source: str, max_megabytes: int) -> str:
    """The file's text with plain line ends. The limit holds for a gzip file's contents too."""
    limit = max_megabytes * MEGABYTE
    try:
        raw = file.read(limit + 1)
        if raw.startswith(b"\x1f\x8b") and len(raw) <= limit:
            raw = gzip.GzipFile(fileobj=io.BytesIO(raw)).read(limit + 1)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise _unreadable(source, error) from None
    if len(raw) > limit:
        raise InputError(f"{source}: is larger than the limit of {max_megabytes} MB")
    if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{source}: is a workbook or an archive; save it as text, such as CSV")
    text = _decode(raw)
    if "\0" in text:
        raise InputError(f"{source}: is not a text file; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x1a")


def _unreadable(source: str, error: Exception) -> InputError:
    return InputError(f"{source}: cannot be read: {getattr(error, 'strerror', None) or error}")


def _decode(raw: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if raw.startswith(mark):
            return raw.decode(encoding, errors="replace")
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace")
