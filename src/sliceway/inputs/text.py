"""Reads an input file as text, however an editor or a spreadsheet saved it."""

import gzip
import io
import zlib
from pathlib import Path
from typing import BinaryIO

from sliceway.api.errors import InputError

MEGABYTE = 1 << 20

# For a file with no byte order mark: what editors, Windows and Excel's "CSV (MS-DOS)" write.
_ENCODINGS = ["utf-8", "windows-1252", "cp850"]


def read_text(path: Path, max_megabytes: int) -> str:
    """Like `read_stream`, for the file at `path`."""
    try:
        file = path.open("rb")
    except (OSError, ValueError) as error:
        raise _unreadable(str(path), error) from None
    with file:
        return read_stream(file, str(path), max_megabytes)


def read_stream(file: BinaryIO, source: str, max_megabytes: int) -> str:
    """Returns the text with LF line ends. A gzip file is unpacked, and the limit applies to its contents."""
    from bs4.dammit import UnicodeDammit  # here, so that commands which read no file start sooner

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
    text = UnicodeDammit(raw, user_encodings=_ENCODINGS).unicode_markup or ""
    if "\0" in text:
        raise InputError(f"{source}: is not a text file; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x1a")


def _unreadable(source: str, error: Exception) -> InputError:
    return InputError(f"{source}: cannot be read: {getattr(error, 'strerror', None) or error}")
