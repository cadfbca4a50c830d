"""Prints text, tables and data. Control characters are escaped, so no job can drive the terminal."""

import json
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any, TextIO

from sliceway.words import as_text

_GAP = "  "
# A longer cell does not widen its column, so one odd row leaves the others as they are.
_WIDEST_COLUMN = 110


class Format(StrEnum):
    """The values of --output."""

    JSON = "json"
    YAML = "yaml"
    WIDE = "wide"


def print_out(text: str = "", stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    encoding = stream.encoding or "ascii"
    print(as_text(text).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def print_err(text: str) -> None:
    """Prints to standard error."""
    print_out(text, sys.stderr)


def print_wrapped(text: str, first: str = "", rest: str | None = None) -> None:
    """Prints a paragraph, with `first` before its first line and `rest` before the others.

    It is wrapped only on a terminal, so that `grep` finds a sentence whole.
    """
    rest = " " * len(first) if rest is None else rest
    for index, line in enumerate(as_text(text).split("\n")):
        indent = rest if index else first
        wrapper = textwrap.TextWrapper(_width(), indent, rest, break_long_words=False, break_on_hyphens=False)
        print_out(wrapper.fill(line))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Prints columns as kubectl does. On a terminal the last column wraps, below the row if it must."""
    table = [header, *([_cell(value) for value in row] for row in rows)]
    widths = [
        max(len(cell) for cell in column if len(cell) <= _WIDEST_COLUMN)
        for column in zip(*table, strict=True)
    ]
    for row in table:
        start = indent + "".join(
            cell.ljust(width) + _GAP for cell, width in zip(row[:-1], widths, strict=False)
        )
        if len(start) + len(row[-1]) <= _width() or " " not in row[-1]:
            print_out(start + row[-1])
        elif _width() - len(start) >= 24:
            print_wrapped(row[-1], start)
        else:
            print_out(start.rstrip())
            print_wrapped(row[-1], indent + "    ")


def print_data(data: object, output: Format | None) -> bool:
    """Prints `data` if the format is JSON or YAML. Returns whether it did."""
    if output is Format.JSON:
        print_out(json.dumps(data, indent=2))
    elif output is Format.YAML:
        from sliceway.cli.yaml_text import to_yaml

        print_out(to_yaml(data).removesuffix("\n"))
    return output in (Format.JSON, Format.YAML)


def as_list(objects: list[dict[str, Any]]) -> dict[str, Any]:
    """Wraps Kubernetes objects in a List, as kubectl does."""
    return {"apiVersion": "v1", "kind": "List", "items": objects}


def one_or_list(objects: list[dict[str, Any]]) -> dict[str, Any]:
    return objects[0] if len(objects) == 1 else as_list(objects)


def percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.0%}"


def _cell(value: object) -> str:
    return "-" if value is None or value == "" else " ".join(as_text(str(value)).split())


def _width() -> int:
    return max(40, shutil.get_terminal_size().columns) if sys.stdout.isatty() else sys.maxsize
