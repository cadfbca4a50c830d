"""Reads a trace of requests to a service: a CSV table with a row, and a time, for each request."""

from dataclasses import dataclass
from pathlib import Path

from sliceway.api.errors import InputError, quoted
from sliceway.inputs.text import read_text
from sliceway.simulations.traces.cell_parsing import EPOCH_THRESHOLD, CellParser
from sliceway.simulations.traces.csv_table import normalized, read_table

MAX_TRACE_MEGABYTES = 100

_TIME = ("timestamp", "time", "at", "arrival", "arrivaltime", "arrivedat", "requesttime", "start", "datetime")
_OTHERS = ("contexttokens", "generatedtokens")  # these only help to find the header


@dataclass(frozen=True, slots=True)
class Requests:
    times: list[float]  # in order, in seconds from the start
    skipped: int  # rows without a time


def read_requests(path: Path, column: str | None = None, unit: float | None = None) -> Requests:
    """Dates and Unix times are counted from the earliest."""
    names = (normalized(column),) if column else _TIME
    table = read_table(path, read_text(path, MAX_TRACE_MEGABYTES), {*names, *_OTHERS})
    when = table.find(names)
    if when is None:
        advice = f"none is called {quoted(column)}" if column else "call it `time`, or name it in `column`"
        raise table.missing("the time of a request", advice)
    cells = CellParser(table, unit)
    times = sorted(at for row in table.rows if (at := cells.instant(row, when)) is not None and at >= 0)
    if not times:
        raise InputError(f"{path}: has no row with the time of a request")
    cells.refuse_day_numbers(when, times)
    origin = times[0] if times[0] > EPOCH_THRESHOLD else 0
    return Requests([at - origin for at in times], len(table.rows) - len(times))
