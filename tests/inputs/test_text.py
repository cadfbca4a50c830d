"""Turning a file's bytes into text."""

import gzip
import io

import pytest

from sliceway.api.errors import InputError
from sliceway.inputs.text import MEGABYTE, read_stream

TEXT = "# “José’s” run – 5 €\nname: müller\n"  # noqa: RUF001


def read(raw):
    return read_stream(io.BytesIO(raw), "file", 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_names_the_encoding(encoding):
    assert read(f"\ufeff{TEXT}".encode(encoding)) == TEXT


@pytest.mark.parametrize("encoding", ["utf-8", "windows-1252"])
@pytest.mark.parametrize("text", ["", "é", TEXT, "a,1\n" * 100_000 + "é"], ids=len)
def test_a_file_without_a_mark_is_read_exactly_however_little_of_it_is_not_ascii(encoding, text):
    assert read(text.encode(encoding)) == text


def test_what_the_text_says_about_encodings_is_only_text():
    text = '<?xml encoding="koi8-r"?> é +AGE- \x1b$B Ã©'
    assert read(text.encode()) == text


def test_a_comment_in_another_code_page_does_not_spoil_the_rest():
    assert read("# 日本語のコメント、\na: 1\n".encode("shift-jis")).endswith("\na: 1\n")


def test_a_dos_file_loses_its_line_ends_and_its_end_mark():
    assert read("müller\r\nb\rc\x1a".encode("cp850")) == "müller\nb\nc"


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (b"\x7fELF\x02\x01\x00\x00\xff", "is not a text file"),
        (gzip.compress(b"a" * (MEGABYTE + 1)), "larger than the limit of 1 MB"),
        (gzip.compress(b"abc")[:-9], "cannot be read"),
    ],
    ids=["program", "gzip bomb", "cut gzip"],
)
def test_what_is_not_text_is_refused_with_the_cause(raw, cause):
    with pytest.raises(InputError, match=cause):
        read(raw)
