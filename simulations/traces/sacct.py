"""What is particular to the output of Slurm's `sacct`: its layouts, its rows that are no jobs, its cells."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from sliceway.api.errors import InputError, quoted
from sliceway.simulations.traces.cell_parsing import CellParser
from sliceway.simulations.traces.csv_table import (
    LINES_ABOVE_HEADER,
    Column,
    CsvTable,
    Row,
    normalized,
    table_of,
)

COMMAND = "sacct --allusers --parsable2 --format=JobID,Submit,Start,End,Elapsed,Timelimit,AllocTRES,Partition"

_IDS = ("jobid", "jobidraw")
RESOURCES = ("alloctres", "allocgres", "reqtres")
_NODES = ("nnodes", "allocnodes", "reqnodes")
# Headings that other schedulers' traces do not have.
OWN_NAMES = {*RESOURCES, "allocnodes", "alloccpus", "elapsedraw", "timelimitraw", "jobidraw"}
_BLANK_IN_STEPS = ("partition", "timelimit", "timelimitraw", "user")
# `--parsable` quotes nothing, so a | in one of these makes an extra cell, and a line break an extra line.
_FREE_TEXT = ("jobname", "constraints", "comment", "submitline", "workdir")

# What replaces a job trace's usual headings. Slurm's Priority is a score that changes while a job waits;
# as a priority here, it would have almost every job evict another.
USUAL_NAMES: dict[str, Sequence[str]] = {
    "name": (*_IDS, "jobname"),
    "timeLimit": ("timelimit", "timelimitraw"),
    "priority": (),
}

_NAMED_STEPS = ("batch", "extern", "interactive")
# 701, an array's task 701_4 or a heterogeneous job's part 701+1; then, for a step, a dot and its name.
_ID = re.compile(r"\d+(?:_\d+|_\[[-\d,:%.]*\]?|_|\+\d+)?(?P<step>\.[\w+]*)?\+?")
_RULE = re.compile(r" *-{2,}( +-{2,})+ *")
_GPUS = re.compile(r"(?:gres[/:])?gpu(?P<model>:[^=]+?)?[=:](?P<count>\d+(?:\.\d+)?K?)")
_MINUTES_AND_SECONDS = re.compile(r"(\d\d?):(\d\d)")
_name_of = lru_cache(maxsize=256)(normalized)


def read_as_printed(path: Path, text: str) -> CsvTable | None:
    """The table, if `text` is in one of sacct's own two layouts. Neither is CSV."""
    if text.lstrip().startswith("{") and '"jobs"' in text:
        raise InputError(f"{path}: is JSON, and a job trace is a table; from Slurm, save `{COMMAND}`")
    early = text.split("\n", LINES_ABOVE_HEADER)[:LINES_ABOVE_HEADER]
    for start, line in enumerate(early):
        if _is_header(line.split("|")):
            headings = line.split("|")
            return table_of(path, headings, _parsable_rows(path, text, start, headings), "|")
        if start and _RULE.fullmatch(line):
            spans = [slice(*dashes.span()) for dashes in re.finditer("-+", line)]
            headings = _cut(early[start - 1], spans)
            if _is_header(headings):
                lines = enumerate(text.split("\n")[start:], start + 1)
                return table_of(path, headings, (Row(at, _cut(each, spans)) for at, each in lines), ",")
    return None


def _is_header(cells: Sequence[str]) -> bool:
    words = [cell.strip() for cell in cells]
    is_bare = len(words) > 1 and all(word.replace(" ", "").isalnum() for word in words if word)
    return is_bare and any(word == "JobID" or word.lower() in OWN_NAMES for word in words)


def _cut(line: str, spans: Sequence[slice]) -> list[str]:
    encoded = line.encode()  # sacct pads to a number of bytes
    return [encoded[span].decode(errors="replace").strip() for span in spans]


def _parsable_rows(path: Path, text: str, start: int, headings: Sequence[str]) -> Iterator[Row]:
    free = [index for index, heading in enumerate(headings) if normalized(heading) in _FREE_TEXT]
    lines = enumerate(text.split("\n")[start + 1 :], start + 2)
    for number, line in lines:
        cells = line.split("|")
        while len(cells) < len(headings) and len(cells) - 1 in free and line and (more := next(lines, None)):
            cells += (cells.pop()[:1000] + " " + more[1]).split("|")
        extra = len(cells) - len(headings)
        if extra > 0 and len(free) == 1:
            cells[free[0] : free[0] + extra + 1] = ["|".join(cells[free[0] : free[0] + extra + 1])]
        elif extra > 0 and "".join(cells[len(headings) :]).strip():
            raise InputError(
                f"{path}, line {number}: has {len(cells)} cells, but the header has {len(headings)}; leave "
                f"out the fields that can hold a |, as in `{COMMAND}`"
            )
        yield Row(number, cells)


def is_sacct(table: CsvTable) -> bool:
    """Also after a spreadsheet has saved it. In other traces, an id such as 12.1 is a job's."""
    headings = {normalized(heading) for heading in table.headings}
    if headings & OWN_NAMES or "JobID" in map(str.strip, table.headings):
        return bool(headings & {*OWN_NAMES, *_NODES, "elapsed", "timelimit", "jobname"})
    ids = table.find(_IDS)
    return ids is not None and any(row[ids].endswith((".batch", ".extern")) for row in table.rows)


def only_jobs(table: CsvTable) -> tuple[CsvTable, Counter[str]]:
    """The table with one row for each run of a job, and the other rows counted by reason."""
    skipped: Counter[str] = Counter()
    ids = table.find(_IDS)
    steps = _step_lines(table, ids)
    start, state, elapsed = map(table.find, (["start"], ["state"], ["elapsed", "elapsedraw"]))
    identity = [each for each in map(table.find, (["cluster"], ["submit"], ["start"])) if each]
    runs: dict[object, Row] = {}
    for row in table.rows:
        if row.line in steps:
            skipped["a step's id"] += 1
        elif _never_started(row, start, state, elapsed):
            skipped["no start"] += 1
        else:
            # Exports of adjoining periods both have the jobs that span them. The later knows how they ended.
            is_known = ids and identity and row[ids] and not row[ids].endswith("+")
            key = (row[ids], *(row[each] for each in identity)) if ids and is_known else row.line
            if key in runs:
                skipped["a later row for the same run"] += 1
            runs[key] = row
    return replace(table, rows=list(runs.values())), skipped


def _step_lines(table: CsvTable, ids: Column | None) -> set[int]:
    if ids is None:
        if (name := table.find(["jobname"])) and any(row[name] in _NAMED_STEPS for row in table.rows):
            raise table.missing("the ids that tell jobs from their steps", f"save `{COMMAND}`")
        return set()
    if all(row[ids].endswith(".0") for row in table.rows):
        return set()  # a data frame has written whole numbers as decimals
    lines = set()
    for row in table.rows:
        found = _ID.fullmatch(row[ids])
        if found and found["step"]:
            lines.add(row.line)
        elif found and row[ids].endswith("+") and "[" not in row[ids]:
            witness = table.find(_BLANK_IN_STEPS)
            if witness is None:
                raise _cut_short(table, row, ids)
            if not row[witness]:
                lines.add(row.line)
    return lines


def _never_started(row: Row, start: Column | None, state: Column | None, elapsed: Column | None) -> bool:
    if start and row[start].lower() in ("unknown", "none"):
        return True
    # Older versions give a job that was cancelled while it waited a start, equal to its end.
    took_no_time = elapsed is not None and not row[elapsed].strip("0:")
    return took_no_time and state is not None and row[state].upper().startswith(("PENDING", "CANCELLED"))


def unfinished(table: CsvTable) -> set[int]:
    """The lines of the jobs that had not ended when sacct ran."""
    end, state = table.find(["end"]), table.find(["state"])
    return {
        row.line
        for row in table.rows
        if (end and row[end] == "Unknown") or (state and row[state] in ("RUNNING", "SUSPENDED"))
    }


def _cut_short(table: CsvTable, row: Row, column: Column) -> InputError:
    advice = f"run sacct with --parsable2, or widen the column, as in --format={column.heading}%100"
    return table.error(row, column, f"{quoted(row[column])} is cut short; {advice}")


class SacctCells(CellParser):
    """As a number, a list of resources is its GPUs."""

    def number(self, row: Row, column: Column) -> float | None:
        heading = _name_of(column.heading)
        if heading in RESOURCES:
            return self._gpus(row, column)
        if heading in _NODES and re.fullmatch(r"\d+(\.\d+)?K", row[column]):
            return _count(row[column])
        return super().number(row, column)

    def duration(self, row: Row, column: Column) -> float | None:
        if row[column] == "INVALID":
            return None
        if row[column].endswith("+"):
            if row[column].startswith("Partition"):  # Partition_Limit
                return None
            raise _cut_short(self._table, row, column)
        if short := _MINUTES_AND_SECONDS.fullmatch(row[column]):
            return int(short[1]) * 60 + int(short[2])
        if _name_of(column.heading) == "timelimitraw":
            column = replace(column, unit=60)
        return super().duration(row, column)

    def _gpus(self, row: Row, column: Column) -> float:
        """`gres/gpu=8` is the total. `gres/gpu:h100=8` repeats a part of it, or stands in for it."""
        by_model = 0.0
        for entry in row[column].split(","):
            if found := _GPUS.fullmatch(entry.strip()):
                if not found["model"]:
                    return _count(found["count"])
                by_model += _count(found["count"])
        if row[column].endswith("+"):
            raise _cut_short(self._table, row, column)
        return by_model


def _count(text: str) -> float:
    return round(float(text[:-1]) * 1024) if text.endswith("K") else float(text)
