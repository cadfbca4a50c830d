"""Numbers, durations and times in a table's cells. What could be read two ways is refused."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cached_property

from dateutil import parser as dates

from sliceway.api.durations import MAX_DURATION, parse_duration
from sliceway.api.errors import InputError, quoted
from sliceway.simulations.traces.csv_table import Column, CsvTable, Row

# Numbers past three years are taken for Unix times, and times are then counted from the earliest.
EPOCH_THRESHOLD = 1e8

_MISSING_WORDS = "- -- \u2013 \u2014 ? na n/a #n/a nan null none nil \\n unknown unlimited partition_limit"
_MISSING = frozenset(["", *_MISSING_WORDS.split()])
_CLOCK = re.compile(r"(?:(\d{1,5})(?:-| days?,? ))?(\d{1,7}):(\d\d):(\d\d(?:[.,]\d+)?)")
_GROUPING = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3}(?!\d))")
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_PLAIN = re.compile(r"[0-9]+\.([0-9]{1,2}|[0-9]{4,})")  # its point cannot be a thousands mark
_NUMBER = {
    ".": re.compile(r"[-+]?(\d*|\d{1,3}(,\d\d\d?)*,\d{3})(\.\d*)?([eE][-+]?\d+)?"),
    ",": re.compile(r"[-+]?(\d*|\d{1,3}(\.\d{3})+)(,\d*)?([eE][-+]?\d+)?"),
}
_DAY_AND_MONTH = re.compile(r"(\d\d?)([/.-])(\d\d?)\2\d{2,4}\b")


class CellParser:
    """Reads cells of one table. Each method returns None for a cell that is empty or says so."""

    def __init__(self, table: CsvTable, unit: float | None = None) -> None:
        self._table = table
        self._unit = unit

    def number(self, row: Row, column: Column) -> float | None:
        text = row[column]
        if text.lower() in _MISSING:
            return None
        number = self._number(row, column)
        if number is None:
            raise self._table.error(row, column, f"{quoted(text)} is not a number")
        return number

    def duration(self, row: Row, column: Column) -> float | None:
        if row[column].lower() in _MISSING:
            return None
        seconds = self._seconds(row, column)
        if seconds is None or seconds > MAX_DURATION:
            problem = "is not a duration of under 100 years; write seconds, 1h30m or 01:30:00"
            raise self._table.error(row, column, f"{quoted(row[column])} {problem}")
        return seconds

    def instant(self, row: Row, column: Column) -> float | None:
        """Seconds from the trace's own origin, or Unix time for a date."""
        if row[column].lower() in _MISSING:
            return None
        seconds = self._seconds(row, column)
        if seconds is None:
            return self._date(row, column)
        if seconds > 1e10:
            problem = "is too large for a time; if it is in milliseconds, give the trace `unit: ms`"
            raise self._table.error(row, column, f"{quoted(row[column])} {problem}")
        return seconds

    def refuse_day_numbers(self, column: Column, times: Sequence[float]) -> None:
        """A spreadsheet can export dates as days since 1900, which would pass for seconds."""
        if column.unit or self._unit or not times or all(time % 1 == 0 for time in times):
            return
        if min(times) >= 36_526 and max(times) <= 51_136 and max(times) - min(times) < 2000:  # 2000 to 2040
            raise InputError(
                f"{self._table.path}: column {quoted(column.heading)} looks like a spreadsheet's day "
                "numbers; write dates as 2025-03-31 14:00:00, or give the trace `unit: days` or `unit: s`"
            )

    def _seconds(self, row: Row, column: Column) -> float | None:
        number = self._number(row, column)
        if number is not None:
            return number * (column.unit or self._unit or 1)
        if clock := _CLOCK.fullmatch(row[column]):
            days, hours, minutes, seconds = (float(part.replace(",", ".")) for part in clock.groups("0"))
            return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
        try:
            return parse_duration(row[column])
        except InputError:
            return None

    def _number(self, row: Row, column: Column) -> float | None:
        text = row[column]
        if not text.isdecimal() and not _PLAIN.fullmatch(text):
            text = _GROUPING.sub("", text.removeprefix("=").strip("'\"")).replace("\u2212", "-")
            mark = self._decimal_mark_of(text)
            if mark is None:
                problem = "may hold a decimal mark or a thousands mark; write it without thousands marks"
                raise self._table.error(row, column, f"{quoted(text)} {problem}")
            if not _NUMBER[mark].fullmatch(text):
                return None
            text = text.replace(",", "") if mark == "." else text.replace(".", "").replace(",", ".")
        try:
            number = float(text)
        except ValueError:
            return None
        return number if math.isfinite(number) else None

    def _decimal_mark_of(self, text: str) -> str | None:
        if not _EITHER_WAY.fullmatch(text):
            return "." if _NUMBER["."].fullmatch(text) else ","
        return self._decimal_mark

    @cached_property
    def _decimal_mark(self) -> str | None:
        """The mark that the table's other numbers use. If none shows, a comma-separated file uses a point."""
        marks = set()
        for row in self._table.rows:
            for cell in row.cells:
                fits = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell.strip())]
                if len(fits) == 1 and any(map(str.isdigit, cell)):
                    marks.add(fits[0])
        if len(marks) == 1:
            return marks.pop()
        return "." if self._table.delimiter == "," and not marks else None

    def _date(self, row: Row, column: Column) -> float:
        text = row[column]
        try:
            try:
                moment = datetime.fromisoformat(text)
            except ValueError:
                if len(text) > 60 or not (re.search(r"\d{4}", text) or _DAY_AND_MONTH.match(text)):
                    raise
                day_first = self._day_first_in(row, column)
                moment = dates.parse(text, dayfirst=day_first, default=datetime(2000, 1, 1), tzinfos=_zone)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except (ValueError, OverflowError):
            problem = "is not a time; write seconds from the start, or a date such as 2025-03-31 14:00:00"
            raise self._table.error(row, column, f"{quoted(text)} {problem}") from None

    def _day_first_in(self, row: Row, column: Column) -> bool:
        parts = _DAY_AND_MONTH.match(row[column])
        if parts is None:
            return False
        if parts[2] == ".":
            return True
        if len(self._day_orders) != 1:
            problem = "could start with the day or with the month; write dates as 2025-03-31"
            raise self._table.error(row, column, f"{quoted(row[column])} {problem}")
        return True in self._day_orders

    @cached_property
    def _day_orders(self) -> set[bool]:
        """True if some date can only have its day first, False if some can only have it second."""
        found = (_DAY_AND_MONTH.match(cell.strip()) for row in self._table.rows for cell in row.cells)
        return {int(each[1]) > 12 for each in found if each and max(int(each[1]), int(each[3])) > 12}


def _zone(name: str | None, offset: int | None) -> int:
    if name and offset is None:
        raise ValueError("names of time zones are ambiguous")
    return offset or 0
