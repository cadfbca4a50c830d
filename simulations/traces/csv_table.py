"""Finds the table in a CSV file: its delimiter, its header, and the columns that a reader wants."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from msgspec import Struct

from sliceway.api.errors import InputError, quoted

MAX_ROWS = 1_000_000
LINES_ABOVE_HEADER = 50
_DELIMITERS = ",;\t| "

UNITS: dict[str, float] = {
    spelling: seconds
    for seconds, spellings in (
        (1e-9, "ns nanoseconds"),
        (1e-6, "us microseconds"),
        (1e-3, "ms msec millis milliseconds"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
    )
    for spelling in spellings.split()
}

_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|average):?", re.IGNORECASE)
_WORDS = re.compile(r"[A-Z]+(?![a-z])s?|[A-Z]?[a-z]+|[^\W_A-Za-z]+")


@dataclass(frozen=True, slots=True)
class Column:
    index: int
    heading: str
    unit: float | None  # seconds, where the heading names a unit of time


class Row(Struct, frozen=True):
    line: int
    cells: Sequence[str]

    def __getitem__(self, column: Column) -> str:
        return self.cells[column.index].strip() if column.index < len(self.cells) else ""


def normalized(heading: str) -> str:
    """A heading without its case, spaces and punctuation."""
    return "".join(filter(str.isalnum, heading)).lower()


def split_unit(heading: str) -> tuple[str, float | None]:
    """'Run time (min)' is ('runtime', 60)."""
    words = re.findall(r"[^\W_]+", heading)
    if len(words) == 1:
        words = _WORDS.findall(words[0])
    words = [word.lower() for word in words]
    if len(words) < 2 or words[-1] not in UNITS:
        return normalized(heading), None
    name = words[:-2] if len(words) > 2 and words[-2] == "in" else words[:-1]
    return "".join(name), UNITS[words[-1]]


@dataclass(frozen=True)
class CsvTable:
    """A header and its rows. JSON and SWF traces are read into one too."""

    path: Path
    headings: Sequence[str]
    rows: Sequence[Row]
    delimiter: str = ","
    row_word: str = "line"

    def find(self, names: Iterable[str]) -> Column | None:
        """The column with the earliest of these normalized names."""
        for name in names:
            found = [
                Column(index, heading.strip(), None if name == whole else unit)
                for index, (heading, whole, bare, unit) in enumerate(self._parsed_headings)
                if name in (whole, bare)
            ]
            if len(found) > 1:
                raise InputError(
                    f"{self.path}: the columns {quoted(found[0].heading)} and {quoted(found[1].heading)} "
                    "have the same name; remove or rename one"
                )
            if found:
                return Column(found[0].index, found[0].heading, found[0].unit or self._unit_of(found[0]))
        return None

    def missing(self, what: str, advice: str) -> InputError:
        headings = ", ".join(quoted(each.strip(), 30) for each in self.headings[:30] if each.strip())
        return InputError(f"{self.path}: no column gives {what}; {advice}. Its columns are {headings}")

    def error(self, row: Row, column: Column, problem: str) -> InputError:
        return InputError(
            f"{self.path}, {self.row_word} {row.line}, column {quoted(column.heading)}: {problem}"
        )

    @cached_property
    def _parsed_headings(self) -> list[tuple[str, str, str, float | None]]:
        return [(heading, normalized(heading), *split_unit(heading)) for heading in self.headings]

    def _unit_of(self, column: Column) -> float | None:
        return self._parsed_headings[column.index][3]


def read_table(path: Path, text: str, known: Collection[str]) -> CsvTable:
    """Takes as the header the early line with the most `known` names, so that titles are skipped."""
    lines = text.split("\n", LINES_ABOVE_HEADER)
    if not text.strip():
        raise InputError(f"{path}: is empty")
    try:
        _, _, start, delimiter = min(_header_candidates(lines[:LINES_ABOVE_HEADER], known))
        records = _records("\n".join(lines[start:]), delimiter, start)
        table = table_of(path, next(records).cells, records, delimiter)
    except (csv.Error, StopIteration) as error:
        raise InputError(f"{path}: is not a CSV table: {error or 'it has no header'}") from None
    headings = table.headings
    for row in table.rows:
        if len(row.cells) > len(headings) and "".join(row.cells[len(headings) :]).strip():
            raise InputError(
                f"{path}, line {row.line}: has {len(row.cells)} cells, but the header has {len(headings)}; "
                f"put quotes round a value that holds {delimiter!r}"
            )
    return table


def table_of(path: Path, headings: Sequence[str], records: Iterable[Row], delimiter: str) -> CsvTable:
    """Keeps the records that hold data."""
    rows = list(islice((row for row in records if _holds_data(row, headings)), MAX_ROWS + 1))
    if len(rows) > MAX_ROWS:
        raise InputError(f"{path}: has more than the limit of {MAX_ROWS:,} rows")
    return CsvTable(path, headings, rows, delimiter)


def _header_candidates(lines: Sequence[str], known: Collection[str]) -> Iterator[tuple[int, int, int, str]]:
    """Each early line under each delimiter. The least has the most known names, then the most cells."""
    for number, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
            hits = sum(normalized(cell) in known or split_unit(cell)[0] in known for cell in cells)
            if delimiter == " ":
                # Prose splits on spaces too, so such a header must be mostly known names.
                spaced = 2 * hits > len(cells) and not any(other in line for other in _DELIMITERS[:-1])
                yield -hits if spaced else 0, 0, number, delimiter
            else:
                yield -hits, -len(cells), number, delimiter


def _records(text: str, delimiter: str, lines_before: int) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        yield Row(lines_before + reader.line_num, cells)


def _holds_data(row: Row, headings: Sequence[str]) -> bool:
    """False for blank rows, rules of dashes, comments and a repeated header and a row of totals."""
    joined = "".join(row.cells).strip()
    is_comment = joined.startswith("#") and (len(row.cells) < len(headings) or joined.startswith("# "))
    is_total = _TOTAL.fullmatch(next(filter(None, map(str.strip, row.cells)), ""))
    return bool(joined.strip("-= ")) and not is_comment and not is_total and row.cells != headings
