"""Reads job traces: CSV with usual or mapped columns, sacct's output, and the Standard Workload Format."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from sliceway.api.durations import MAX_DURATION
from sliceway.api.errors import InputError, quoted
from sliceway.inputs.text import read_text
from sliceway.simulations.traces import sacct
from sliceway.simulations.traces.cell_parsing import EPOCH_THRESHOLD, CellParser
from sliceway.simulations.traces.csv_table import MAX_ROWS, Column, CsvTable, Row, normalized, read_table

MAX_TRACE_MEGABYTES = 200

# Normalized headings, the likeliest first.
USUAL_NAMES = {
    field: names.split()
    for field, names in {
        "name": "jobid id jobnumber job name jobname",
        "submitAt": "submitat submittime submit submitted submittedat submittedtime submissiontime "
        "arrivaltime arrival creationtime createtime createdat timestamp time",
        "work": "work duration runtime elapsed elapsedraw elapsedtime runningtime executiontime",
        "chips": "chips numchips gpus numgpus numgpu gpunum ngpus gpucount gpu tpus accelerators size "
        "processors procs",
        "hosts": "hosts nodes numnodes nodenum nnodes gpuworkers",
        "chipsPerHost": "chipsperhost gpuspernode gpupernode gpuperworker gpusperworker",
        "start": "start starttime startedat started startedtime begin begintime scheduledtime scheduledat",
        "end": "end endtime endedat ended finish finishtime finishedtime finishedat finished completiontime "
        "completedat stoptime deletiontime deletedat",
        "priority": "priority",
        "queue": "queue vc partition team",
        "timeLimit": "timelimit requestedtime reqtime",
    }.items()
}

# The format's first fields, of eighteen. -1 stands for a value that was not recorded.
_SWF_HEADINGS = (
    "job",
    "submit",
    "wait",
    "run time",
    "processors",
    "cpu",
    "memory",
    "asked",
    "requested time",
)
_SWF_QUEUE = 14


class TracedJob(Struct, frozen=True):
    name: str
    submit_at: float
    work: float
    chips: float
    priority: int | None = None
    queue: str | None = None
    time_limit: float | None = None


@dataclass(frozen=True, slots=True)
class JobTrace:
    """The usable rows of a trace, and an account of the others."""

    jobs: list[TracedJob]
    skipped: Counter[str]  # rows by reason
    skipped_chip_seconds: float  # of those skipped rows that have both a size and a duration
    columns: dict[str, str]
    unfinished: int = 0  # jobs that were still running when the trace was made


def read_job_trace(
    path: Path, mapped: Mapping[str, str] | None = None, unit: float | None = None
) -> JobTrace:
    """`mapped` gives a field's column, or a product such as `nodes * 8`; `unit` is that of bare times.

    `work` may also be a difference of two columns, such as `deleted - scheduled`.
    """
    mapped = mapped or {}
    text = read_text(path, MAX_TRACE_MEGABYTES)
    if ".swf" in map(str.lower, path.suffixes):
        table = _swf_table(path, text)
    else:
        known = {name for names in USUAL_NAMES.values() for name in names} | sacct.OWN_NAMES
        for formula in mapped.values():
            known.update(map(normalized, formula.split("*") + formula.split(" - ") + formula.split("-")))
        table = sacct.read_as_printed(path, text) or read_table(path, text, known)
    reader = _JobReader(table, mapped, unit)
    jobs = reader.jobs()
    if not jobs:
        reasons = ", ".join(f"{count:,} with {reason}" for reason, count in reader.skipped.items())
        raise InputError(f"{path}: has no usable row" + (f" (skipped: {reasons})" if reasons else ""))
    first = min(job.submit_at for job in jobs)
    if first > EPOCH_THRESHOLD:
        jobs = [replace(job, submit_at=job.submit_at - first) for job in jobs]
    return JobTrace(
        jobs, reader.skipped, reader.skipped_chip_seconds, reader.columns_used(), reader.unfinished
    )


@dataclass(frozen=True, slots=True)
class _Product:
    """A field's value: the product of some columns and a constant."""

    columns: tuple[Column, ...]
    factor: float = 1

    def __str__(self) -> str:
        factors = [] if self.factor == 1 else [f"{self.factor:g}"]
        return " * ".join([column.heading for column in self.columns] + factors)


class _JobReader:
    """Finds the column for each field of a job, and reads the rows."""

    def __init__(self, table: CsvTable, mapped: Mapping[str, str], unit: float | None) -> None:
        self.skipped: Counter[str] = Counter()
        self.skipped_chip_seconds = 0.0
        self.unfinished = 0
        self._is_sacct = sacct.is_sacct(table)
        if self._is_sacct:
            table, self.skipped = sacct.only_jobs(table)
        self._unfinished_lines = sacct.unfinished(table) if self._is_sacct else set()
        self._table = table
        self._cells = (sacct.SacctCells if self._is_sacct else CellParser)(table, unit)
        mapped = self._without_difference(mapped)
        self._fields = {field: self._product(field, text) for field, text in mapped.items()}
        self._find_usual_columns()
        self._fill_gaps()

    def columns_used(self) -> dict[str, str]:
        return {field: str(self._fields[field]) for field in USUAL_NAMES if field in self._fields}

    def jobs(self) -> list[TracedJob]:
        jobs = list(self._usable_rows())
        self._cells.refuse_day_numbers(self._fields["submitAt"].columns[0], [job.submit_at for job in jobs])
        return jobs

    def _usable_rows(self) -> Iterator[TracedJob]:
        for number, row in enumerate(self._table.rows, start=1):
            submit_at = self._read(row, "submitAt")
            chips = self._read(row, "chips")
            work = self._work(row)
            if submit_at is None or submit_at < 0:
                self.skipped["no submission time"] += 1
                self.skipped_chip_seconds += max(0, chips or 0) * max(0, work or 0)
            elif chips is None or chips <= 0:
                self.skipped["no chips"] += 1
            elif work is None or work < 0:
                self.skipped["no duration"] += 1
            elif work > MAX_DURATION or chips > 1e9:
                raise InputError(f"{self._table.path}, line {row.line}: is over 100 years or a billion chips")
            else:
                priority = self._read(row, "priority")
                limit = self._read(row, "timeLimit")
                self.unfinished += row.line in self._unfinished_lines
                yield TracedJob(
                    name=self._text(row, "name") or str(number),
                    submit_at=submit_at,
                    work=work,
                    chips=chips,
                    priority=None if priority is None else round(priority),
                    queue=self._text(row, "queue") or None,
                    time_limit=limit if limit is not None and limit > 0 else None,
                )

    def _work(self, row: Row) -> float | None:
        if "work" in self._fields:
            return self._read(row, "work")
        start, end = self._read(row, "start"), self._read(row, "end")
        if start is None or end is None or start < 0:
            return None
        # Among Unix times, 0 is how a database says that the job never started.
        return None if start == 0 and end > 10 * EPOCH_THRESHOLD else end - start

    def _text(self, row: Row, field: str) -> str:
        return row[self._fields[field].columns[0]] if field in self._fields else ""

    def _read(self, row: Row, field: str) -> float | None:
        product = self._fields.get(field)
        if product is None:
            return None
        if field in ("submitAt", "start", "end"):
            value = self._cells.instant(row, product.columns[0])
        elif field in ("work", "timeLimit"):
            value = self._cells.duration(row, product.columns[0])
        else:
            value = self._cells.number(row, product.columns[0])
        for column in product.columns[1:]:
            other = self._cells.number(row, column)
            value = None if value is None or other is None or other < 0 else value * other
        return None if value is None else value * product.factor

    def _without_difference(self, mapped: Mapping[str, str]) -> Mapping[str, str]:
        """Reads `work: b - a` as `start: a` and `end: b`. Headings may have hyphens of their own."""
        work = mapped.get("work", "")
        if "work" in mapped and mapped.keys() & {"start", "end"}:
            raise InputError(f"{self._table.path}: trace.columns takes work, or start and end, but not both")
        if "-" not in work or self._table.find([normalized(work)]):
            return mapped
        splits = [(work[: sign.start()], work[sign.end() :]) for sign in re.finditer("-", work)]
        for end, start in splits:
            if self._table.find([normalized(end)]) and self._table.find([normalized(start)]):
                return {key: text for key, text in mapped.items() if key != "work"} | {
                    "start": start,
                    "end": end,
                }
        return mapped

    def _find_usual_columns(self) -> None:
        """For the fields that are not mapped."""
        fields = self._fields
        usual = {**USUAL_NAMES, **sacct.USUAL_NAMES} if self._is_sacct else dict(USUAL_NAMES)
        if fields.keys() & {"start", "end"}:
            del usual["work"]
        taken = {column.index for product in fields.values() for column in product.columns}
        for field, names in usual.items():
            column = None if field in fields else self._table.find(names)
            # One column may be both the submission and the start.
            if column and (
                column.index not in taken
                or (fields.get("submitAt") == _Product((column,)) and field == "start")
            ):
                fields[field] = _Product((column,))
        if self._is_sacct and "chips" not in fields and (column := self._table.find(sacct.RESOURCES)):
            fields["chips"] = _Product((column,))

    def _product(self, field: str, text: str) -> _Product:
        columns = []
        factor = 1.0
        for term in text.split("*"):
            if column := self._table.find([normalized(term)]):
                columns.append(column)
                continue
            try:
                factor *= float(term)
            except ValueError:
                raise self._table.missing(quoted(term.strip()), f"correct trace.columns.{field}") from None
        if not columns or not 0 < factor < math.inf:
            raise self._table.missing(quoted(text), f"name one in trace.columns.{field}")
        return _Product(tuple(columns), factor)

    def _fill_gaps(self) -> None:
        """Derives the required fields that have no column of their own, or says which is missing."""
        fields = self._fields
        hosts, per_host = fields.pop("hosts", None), fields.pop("chipsPerHost", None)
        if "chips" not in fields and hosts and per_host:
            fields["chips"] = _Product(hosts.columns + per_host.columns, hosts.factor * per_host.factor)
        if "submitAt" not in fields and "start" in fields:
            fields["submitAt"] = fields["start"]
        if "submitAt" not in fields:
            raise self._missing("submission times", "{submitAt: queued_on}")
        if "chips" not in fields:
            raise self._missing("the number of chips", "{chips: nodes * 8}")
        if "work" in fields:
            fields.pop("start", None)
            fields.pop("end", None)
        elif not ("start" in fields and "end" in fields):
            raise self._missing("durations", "{work: steps * 0.5}` or `columns: {start: began, end: left}")

    def _missing(self, what: str, example: str) -> InputError:
        otherwise = f", or save `{sacct.COMMAND}`" if self._is_sacct else ""
        return self._table.missing(what, f"name it, as in `columns: {example}`{otherwise}")


def _swf_table(path: Path, text: str) -> CsvTable:
    rows = []
    for number, line in enumerate(text.split("\n"), start=1):
        fields = line.partition(";")[0].split()
        if not fields:
            continue
        if len(fields) != 18:
            raise InputError(
                f"{path}, line {number}: has {len(fields)} fields where SWF has 18; start a comment with ';'"
            )
        if fields[4] == "-1":
            fields[4] = fields[7]
        rows.append(Row(number, [*fields[: len(_SWF_HEADINGS)], fields[_SWF_QUEUE].removeprefix("-1")]))
        if len(rows) > MAX_ROWS:
            raise InputError(f"{path}: has more than the limit of {MAX_ROWS:,} rows")
    return CsvTable(path, (*_SWF_HEADINGS, "queue"), rows)
