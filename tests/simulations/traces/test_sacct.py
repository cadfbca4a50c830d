"""Slurm's accounting, in the forms that sacct prints."""

from pathlib import Path

import pytest

from sliceway.api.errors import InputError
from sliceway.simulations.traces.jobs import JobTrace, TracedJob, read_job_trace
from tests.support.scenarios import pools, run

DAY = "2025-03-01T"
HEADINGS = "JobID JobName Partition Submit Start End Elapsed Timelimit State Priority AllocTRES"
BOTH = "billing=8,cpu=8,gres/gpu:h100=16,gres/gpu=16,gres/gpumem=80G,mem=1T,node=2"
TYPED = "cpu=8,gres/gpu:a100=2,gres/gpu:1g.10gb=1,gres/gpuutil=97,node=1"
ONE = "cpu=1,gres/gpu=1"
ROWS = [
    ("701", '"träin', "gpu", "08:00", "08:10", "09:10", "01:00:00", "1-00:00:00", "COMPLETED", BOTH),
    ("701.batch", "batch", "", "08:10", "08:10", "09:10", "01:00:00", "", "COMPLETED", BOTH),
    ("701.extern", "extern", "", "08:10", "08:10", "09:10", "01:00:00", "", "COMPLETED", BOTH),
    ("701.0", "python", "", "08:10", "08:10", "09:10", "01:00:00", "", "COMPLETED", BOTH),
    ("7020000_1234", "a b|c", "gpu", "08:01", "08:01", "08:03", "00:02:00", "UNLIMITED", "FAILED", TYPED),
    ("7020000_1234.batch", "batch", "", "08:01", "08:01", "08:03", "00:02:00", "", "FAILED", TYPED),
    (
        "7020000_[5-900%4]",
        "sweep",
        "gpu",
        "08:01",
        "Unknown",
        "Unknown",
        "00:00:00",
        "00:10:00",
        "PENDING",
        "",
    ),
    ("703+1", "het", "gpu", "08:02", "08:02", "Unknown", "00:05:00", "Partition_Limit", "RUNNING", ONE),
    ("703+1.0", "srun", "", "08:02", "08:02", "Unknown", "00:05:00", "", "RUNNING", ONE),
    ("704", "gone", "gpu", "08:03", "None", "08:04", "00:00:00", "00:10:00", "CANCELLED by 1000", ""),
    ("705", "prepare", "cpu", "08:04", "08:04", "08:05", "00:01:00", "00:10:00", "COMPLETED", "cpu=4"),
]
TABLE = [
    HEADINGS.split(),
    *(
        [*row[:3], *(f"{DAY}{at}:00" if ":" in at else at for at in row[3:6]), *row[6:9], "4294", row[9]]
        for row in ROWS
    ),
]
JOBS = [
    TracedJob("701", 0, 3600, 16, queue="gpu", time_limit=86400),
    TracedJob("7020000_1234", 60, 120, 3, queue="gpu"),
    TracedJob("703+1", 120, 300, 1, queue="gpu"),
]


def fixed_width(table: list[list[str]], resources: int = 80) -> str:
    """Fields are padded to a number of bytes, and cut short with a plus sign."""
    widths = {"JobID": 12, "Submit": 19, "Start": 19, "End": 19, "AllocTRES": resources}
    sizes = [widths.get(heading, 10) for heading in table[0]]

    def field(text: str, size: int, is_first: bool) -> bytes:
        data = text.encode() if len(text.encode()) <= size else text.encode()[: size - 1] + b"+"
        return (data.ljust(size) if is_first else data.rjust(size)) + b" "

    rows = [table[0], ["-" * size for size in sizes], *table[1:]]
    lines = (b"".join(field(text, sizes[at], not at) for at, text in enumerate(row)) for row in rows)
    return b"\n".join(lines).decode()


def joined(table: list[list[str]], end: str = "") -> str:
    return "".join("|".join(row) + end + "\n" for row in table)


def only(*headings: str) -> list[list[str]]:
    return [[row[TABLE[0].index(each)] for each in headings] for row in TABLE]


def read(folder: Path, text: str, **columns: str) -> JobTrace:
    (folder / "jobs.txt").write_text(text)
    return read_job_trace(folder / "jobs.txt", columns)


FORMS = {
    "parsable2": joined(TABLE),
    "parsable": joined(TABLE, "|"),
    "line breaks in a name": joined(TABLE).replace("a b", "a\n\nb"),
    "spaced headings": joined(TABLE).replace("AllocTRES", "Alloc TRES"),
    "fixed width": fixed_width(TABLE),
    "pasted from a terminal": "$ sacct -a\r\n" + fixed_width(TABLE).replace("\n", "\r\n"),
    "a spreadsheet's copy": "\n".join(
        ",".join('"' + c.replace('"', '""') + '"' for c in row) for row in TABLE
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_job_is_read_once_with_its_gpus(form: str, tmp_path: Path) -> None:
    trace = read(tmp_path, FORMS[form])

    assert trace.jobs == JOBS
    assert (trace.skipped, trace.unfinished) == ({"a step's id": 5, "no start": 2, "no chips": 1}, 1)


def test_the_replay_has_the_jobs_chip_hours_and_accounts_for_every_row(tmp_path: Path) -> None:
    (tmp_path / "jobs.txt").write_text(joined(TABLE))
    trace = {"file": "jobs.txt", "accelerator": "h100"}

    result = run(tmp_path, fleet=pools(3, "h100-8"), costs="none", trace=trace)

    assert result.trace.rows == len(ROWS)
    assert result.trace.chip_hours.completed == pytest.approx(16 + 3 * 2 / 60 + 5 / 60, abs=1e-3)


def test_of_overlapping_exports_the_later_row_counts_and_a_requeued_run_is_its_own(tmp_path: Path) -> None:
    header = "JobID|Submit|Start|Elapsed|AllocTRES\n"
    rows = ["1|0|0|00:10:00|gres/gpu=8\n", "1|0|0|00:30:00|gres/gpu=8\n", "1|1800|1900|00:01:00|gres/gpu=8\n"]

    trace = read(tmp_path, header + rows[0] + header + rows[1] + rows[2])

    assert [each.work for each in trace.jobs] == [1800, 60]


@pytest.mark.parametrize(
    ("text", "columns", "expected"),
    [
        (
            "JobIDRaw|Submit|ElapsedRaw|TimelimitRaw|AllocGRES\n7|0|90|5|gpu:v100:4\n7.0|0|90||gpu:4",
            {},
            (90, 4, 300),
        ),
        ("JobID|Submit|Elapsed|Timelimit|ReqTRES\n7|0|01:30|05:00|gres/gpu=2K", {}, (90, 2048, 300)),
        (
            "JobID|Submit|Elapsed|NNodes\n7|0|00:01:30|1K\n8.0|0|00:01:30|1",
            {"chips": "NNodes * 4"},
            (90, 4096, None),
        ),
        ("job_id,submit,duration,gpus\n7,0,90,4\n7.batch,0,90,4\n7.0,0,90,4", {}, (90, 4, None)),
    ],
)
def test_other_fields_and_spellings(text: str, columns: dict, expected: tuple, tmp_path: Path) -> None:
    [job] = read(tmp_path, text, **columns).jobs

    assert (job.name, job.work, job.chips, job.time_limit) == ("7", *expected)


@pytest.mark.parametrize(
    "text",
    [
        "job_id,submit,duration,gpus\n7,0,90,4\n7.1,0,90,4",
        "JobID,Submit,Elapsed,AllocTRES\n7.0,0,90,gres/gpu=4\n8.0,0,90,gres/gpu=4",
    ],
)
def test_a_dot_in_an_id_is_not_always_a_step(text: str, tmp_path: Path) -> None:
    assert len(read(tmp_path, text).jobs) == 2


def test_a_column_that_is_cut_short_matters_only_if_it_is_used(tmp_path: Path) -> None:
    trace = read(tmp_path, fixed_width(TABLE, resources=10), chips="Priority", priority="Priority")

    assert [each.priority for each in trace.jobs] == [4294] * 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            fixed_width(TABLE, resources=10),
            "line 3, column 'AllocTRES': 'billing=8.' is cut short.*parsable2",
        ),
        (fixed_width(only("JobID", "Submit", "Elapsed", "AllocTRES")), "'7020000_123.' is cut short"),
        (fixed_width(only("JobID", "JobName", "Partition", "State")), "submission times.*save `sacct"),
        (joined(only("JobName", "Submit", "Elapsed", "AllocTRES")), "tell jobs from their steps"),
        ("JobID|JobName|Constraints|Submit\n1|a|b|c|0", "line 2: has 5 cells"),
        ('{"meta": {}, "jobs": []}', "is JSON.*--parsable2"),
    ],
    ids=["resources", "ids", "default fields", "no ids", "bars", "json"],
)
def test_output_that_cannot_be_read_rightly_is_refused(text: str, message: str, tmp_path: Path) -> None:
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)
