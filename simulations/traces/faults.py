"""Reads fault traces, in JSON or CSV: a row for each fault, or one for each start and each end."""

import json
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sliceway.api.errors import InputError, quoted
from sliceway.inputs.text import read_text
from sliceway.simulations.traces.cell_parsing import EPOCH_THRESHOLD, CellParser
from sliceway.simulations.traces.csv_table import MAX_ROWS, Column, CsvTable, Row, normalized, read_table

MAX_TRACE_MEGABYTES = 50

_HOST = ("host", "hostid", "hostname", "node", "nodeid", "nodename", "machine", "machineid", "server")
_START = ("at", "start", "starttime", "failedat", "downat", "faultstart", "eventtime", "time", "timestamp")
_END = ("end", "endtime", "repairedat", "upat", "faultend")
_LENGTH = ("repair", "repairtime", "duration", "downtime")
_KIND = ("eventtype", "event", "state")
_STARTS = ("faultstart", "start", "fail", "failed", "failure", "fault", "down")
_ENDS = ("faultend", "end", "repair", "repaired", "recovered", "up")


@dataclass(frozen=True, slots=True)
class TracedFault:
    at: float
    host: str
    length: float | None  # None where the trace does not say


@dataclass(frozen=True, slots=True)
class FaultTrace:
    faults: list[TracedFault]  # in time order
    skipped: Counter[str]  # rows by reason
    unit: float  # seconds in one of its bare numbers


def read_fault_trace(path: Path, unit: float | None = None) -> FaultTrace:
    text = read_text(path, MAX_TRACE_MEGABYTES)
    if text.lstrip().startswith(("[", "{")) or ".json" in map(str.lower, path.suffixes):
        table = _json_table(path, text)
    else:
        table = read_table(path, text, {*_HOST, *_START, *_END, *_LENGTH, *_KIND})
    host = table.find(_HOST)
    start = table.find(_START)
    if host is None:
        raise table.missing("the host that failed", "call it `host`")
    if start is None:
        raise table.missing("the time of a fault", "call it `start`")
    # The InfiniteHBD trace has these fields, and counts in days without saying so.
    if unit is None and {"nodeid", "eventtime", "eventtype"} <= set(map(normalized, table.headings)):
        unit = 86400
    skipped: Counter[str] = Counter()
    faults = sorted(_faults(table, CellParser(table, unit), host, start, skipped), key=lambda fault: fault.at)
    if not faults:
        raise InputError(f"{path}: has no row with both a host and the time of a fault")
    if (first := faults[0].at) > EPOCH_THRESHOLD:
        faults = [TracedFault(fault.at - first, fault.host, fault.length) for fault in faults]
    return FaultTrace(faults, skipped, start.unit or unit or 1)


def _faults(
    table: CsvTable, cells: CellParser, host: Column, start: Column, skipped: Counter[str]
) -> Iterator[TracedFault]:
    timed = []
    for row in table.rows:
        at = cells.instant(row, start)
        if at is None or at < 0 or not row[host]:
            skipped["no host or no time"] += 1
        else:
            timed.append((at, row))
    cells.refuse_day_numbers(start, [at for at, _ in timed])
    end = table.find(_END)
    length = table.find(_LENGTH)
    kind = table.find(_KIND)
    if kind and not end and not length:
        yield from _paired(table, timed, host, kind, skipped)
        return
    for at, row in timed:
        seconds = cells.duration(row, length) if length else None
        if seconds is None and end and (until := cells.instant(row, end)) is not None:
            seconds = until - at
        if seconds is not None and seconds < 0:
            skipped["an end before its start"] += 1
        else:
            yield TracedFault(at, row[host], seconds)


def _paired(
    table: CsvTable, timed: list[tuple[float, Row]], host: Column, kind: Column, skipped: Counter[str]
) -> Iterator[TracedFault]:
    """Each end closes its host's oldest open fault, since a host that is down can fail again."""
    open_since: defaultdict[str, deque[float]] = defaultdict(deque)
    for at, row in sorted(timed, key=lambda each: (each[0], normalized(each[1][kind]) in _ENDS)):
        word = normalized(row[kind])
        name = row[host]
        if word in _STARTS:
            open_since[name].append(at)
        elif word not in _ENDS:
            raise table.error(row, kind, f"{quoted(row[kind])} is neither fault_start nor fault_end")
        elif open_since[name]:
            since = open_since[name].popleft()
            yield TracedFault(since, name, at - since)
        else:
            skipped["an end without a start"] += 1
    for name, starts in open_since.items():
        yield from (TracedFault(since, name, None) for since in starts)


def _json_table(path: Path, text: str) -> CsvTable:
    """An array of objects, such an array under a key, or one object a line."""
    try:
        try:
            records = json.loads(text)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise
            records = json.loads("[" + ",".join(line for line in text.split("\n") if line.strip()) + "]")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: is not JSON: {error}") from None
    if isinstance(records, dict):
        lists = [value for value in records.values() if isinstance(value, list)]
        records = lists[0] if len(lists) == 1 else [records]
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise InputError(f'{path}: should be an array of objects such as {{"host": "a", "start": 60}}')
    if len(records) > MAX_ROWS:
        raise InputError(f"{path}: has more than the limit of {MAX_ROWS:,} records")
    keys = list(dict.fromkeys(key for record in records for key in record))[:100]
    rows = [
        Row(number, [_cell(record.get(key)) for key in keys])
        for number, record in enumerate(records, start=1)
    ]
    return CsvTable(path, keys, rows, row_word="record")


def _cell(value: object) -> str:
    return "" if value is None else str(value)
