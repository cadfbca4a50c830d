import gzip
from pathlib import Path

import pytest

from sliceway.api.errors import InputError
from sliceway.simulations.traces.jobs import TracedJob, read_job_trace
from tests.support.scenarios import job, pools, run, scenario_of

PLAIN = "job_id,submit_time,duration,num_gpus\na,0,5400,8\nb,1200,90.5,1024\n"
JOBS = [TracedJob("a", 0, 5400, 8), TracedJob("b", 1200, 90.5, 1024)]

SAVED_OTHERWISE = {
    "bom and crlf": ("\ufeff" + PLAIN.replace("\n", "\r\n")).encode(),
    "utf-16 with tabs": PLAIN.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(PLAIN.encode()),
    "title, blanks and a total": (
        "Jobs, by time\n\n" + PLAIN.replace("\n", "\n,,,\n") + "Total,1200,5490.5,1032"
    ).encode(),
    "semicolons": b"sep=;\nJob ID;Submit Time;DURATION;GPUs\na;0;5.400;8\nb;1.200;90,5;1.024\n",
    "thousands": b'id,submit,duration,gpus\na,0,"5,400",8\nb,"1,200",90.5,"1,024"\n',
    "units in cells": b"id,submit,duration,gpus\na,0s,90 min,8\nb,20m,1m30.5s,1024\n",
    "units in headings": b"#job id,arrival time (min),runTimeMs,size\na,0,5400000,8\nb,20,90500,1024\n",
    "sacct": b"JobID|Submit|Elapsed|GPUs|\na|2025-03-01T10:00:00|0-01:30:00|8|\n"
    b"b|2025-03-01T10:20:00|00:01:30.5|1024|\n",
    "start and end": b"id,submit,start,end,nodes,gpus per node\na,1.7e9,0,5400,1,8\n"
    b"b,1700001200,9,99.5,128,8\n",
    "day first": b"id,submit,duration,gpus\na,28/02/2025 23:50,1h30m,8\nb,01/03/2025 00:10,90.5,1024\n",
    "spaces": b"id  submit  duration  gpus\na   0       5400      8\nb   1200    90.5      1024\n",
}


@pytest.mark.parametrize("form", SAVED_OTHERWISE)
def test_a_trace_reads_the_same_however_it_was_saved(form: str, tmp_path: Path) -> None:
    (tmp_path / "jobs.csv").write_bytes(SAVED_OTHERWISE[form])

    assert read_job_trace(tmp_path / "jobs.csv").jobs == JOBS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("submit,duration,gpus\n", "no usable row"),
        ("submit,steps,gpus\n0,1,1", "no column gives durations.*'steps'"),
        ("submit,duration,gpus\n\n0,long,1", "line 3, column 'duration': 'long' is not a duration"),
        ("submit,duration,gpus\n0,inf,1", "'inf' is not a duration"),
        ("submit,duration,gpus\n0,1,5,1", "line 2: has 4 cells"),
        ("submit,duration,gpus,GPUs\n0,1,1,2", "have the same name"),
        ("submit;duration;gpus\n0;1.500;1", "decimal mark or a thousands mark"),
        ("submit,duration,gpus\n01/02/2025,1,1", "with the day or with the month"),
        ("submit,duration,gpus\n45352.41,1,1\n45353.5,1,1", "a spreadsheet's day numbers"),
        ("submit,duration,gpus\n1700000000000,1,1", "unit: ms"),
        ("PK\x03\x04", "workbook"),
    ],
)
def test_a_bad_or_ambiguous_trace_is_refused_with_the_cause(text: str, message: str, tmp_path: Path) -> None:
    (tmp_path / "jobs.csv").write_text(text)

    with pytest.raises(InputError, match=message):
        read_job_trace(tmp_path / "jobs.csv")


def test_columns_can_be_mapped_and_multiplied(tmp_path: Path) -> None:
    (tmp_path / "jobs.csv").write_text("id,queued_on,steps,servers\na,0,10800,1\nb,1200,181,128\n")
    columns = {"submitAt": "Queued On", "work": "steps * 0.5", "chips": "8*servers"}

    assert read_job_trace(tmp_path / "jobs.csv", columns).jobs == JOBS


PODS = "name,num_gpu,creation_time,deletion_time,scheduled_time\n"
PODS += "a,8,0,5500,100\nb,1024,1200,1300.5,1210\nc,1,5,9,\n"
ODD = "name,gpus,submit,duration,went-in,came-out\na,8,0,1,100,5500\nb,1024,1200,1,1210,1300.5\nc,1,5,1,,9\n"


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (PODS, {}),
        (PODS, {"start": "scheduled_time", "end": "deletion_time"}),
        (PODS, {"work": "deletion_time - scheduled_time"}),
        (PODS.replace("deletion_time", "gone"), {"end": "gone"}),
        (ODD, {"start": "went-in", "end": "came-out"}),
        (ODD, {"work": "came-out-went-in"}),
        ("name,gpus,submit,start,end\na,8,0,0,5400\nb,1024,1200,1,91.5\nc,1,5,0,1700000000\n", {}),
    ],
)
def test_a_duration_can_be_the_time_between_two_columns(text: str, columns: dict, tmp_path: Path) -> None:
    (tmp_path / "jobs.csv").write_text(text)

    trace = read_job_trace(tmp_path / "jobs.csv", columns)

    assert (trace.jobs, trace.skipped) == (JOBS, {"no duration": 1})


def test_one_column_can_be_both_the_submission_and_the_start(tmp_path: Path) -> None:
    (tmp_path / "jobs.csv").write_text("id,gpus,start,end\na,8,0,5400\nb,1024,1200,1290.5\n")

    assert read_job_trace(tmp_path / "jobs.csv", {"submitAt": "start"}).jobs == JOBS


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"start": "began"}, "no column gives 'began'; correct trace.columns.start"),
        ({"work": "deletion_time - began"}, "correct trace.columns.work"),
        ({"work": "num_gpu", "end": "deletion_time"}, "work, or start and end, but not both"),
    ],
)
def test_wrongly_named_time_columns_are_refused(columns: dict, message: str, tmp_path: Path) -> None:
    (tmp_path / "jobs.csv").write_text(PODS)

    with pytest.raises(InputError, match=message):
        read_job_trace(tmp_path / "jobs.csv", columns)


@pytest.mark.parametrize("policy", ["sliceway", "baseline"])
@pytest.mark.parametrize(
    ("costs", "spec"),
    [
        ("none", {}),
        ({}, {}),
        ({}, {"checkpoint": {"interval": "1m"}}),
        ({}, {"checkpoint": {"interval": "auto", "memory": {"steps": 1, "mode": "Blocking"}}}),
    ],
)
def test_a_job_that_reached_its_recorded_limit_still_does_its_recorded_work(
    policy: str, costs: object, spec: dict, tmp_path: Path
) -> None:
    (tmp_path / "jobs.csv").write_text(
        "submit,duration,gpus,time limit\n0,7240,8,7200\n0,7200,8,7200\n0,60,8,1d"
    )
    trace = {"file": "jobs.csv", "accelerator": "h100", "spec": spec}

    result = run(tmp_path, policy, fleet=pools(3, "h100-8"), costs=costs, trace=trace)

    assert [each.phase for each in result.jobs] == ["Succeeded"] * 3
    assert [round(each.seconds["productive"]) for each in result.jobs] == [7240, 7200, 60]


def test_only_the_recorded_limits_that_are_too_short_are_raised(tmp_path: Path) -> None:
    (tmp_path / "jobs.csv").write_text("submit,duration,gpus,time limit\n0,7240,8,7200\n0,60,8,90\n0,7240,8,")
    trace = {"file": "jobs.csv", "accelerator": "h100", "spec": {"timeLimit": "1h"}}

    scenario = scenario_of(tmp_path, fleet=pools(3, "h100-8"), costs="none", trace=trace)

    assert [each.spec.time_limit for each in scenario.jobs] == [7241, 90, 3600]
    assert scenario.notes == ["Traced jobs whose time limits were raised, so that they can finish: 1."]


def test_swf_gives_time_limits_and_skips_what_it_did_not_record(tmp_path: Path) -> None:
    rest = "-1 1 1 1 -1 -1 -1 -1 -1"
    rows = [
        "; Version: 2.2",
        f"1 0 9 60 8 -1 -1 8 120 {rest}",
        f"2 5 9 30 -1 -1 -1 4 -1 {rest}",
        f"3 6 9 -1 8 -1 -1 8 -1 {rest}",
    ]
    (tmp_path / "log.swf").write_text("\n".join(rows))

    trace = read_job_trace(tmp_path / "log.swf")

    assert trace.jobs == [TracedJob("1", 0, 60, 8, time_limit=120), TracedJob("2", 5, 30, 4)]
    assert trace.skipped == {"no duration": 1}


@pytest.mark.parametrize(
    ("domain", "accelerator", "chips", "gang"),
    [
        ("h100-8", "h100", 3, "1 x h100-3"),
        ("h100-8", "h100", 59, "8 x h100-8"),
        ("h100-8", "h100-8", 0.5, "1 x h100-8"),
        ("trn2-64", "trn2", 20, "1 x trn2-32"),
        ("gb200-72", "gb200", 100, "2 x gb200-52"),
        ("v5e-16", "v5e", 4, "1 x v5e-16"),
    ],
)
def test_a_size_becomes_slices_that_the_fleet_serves(
    domain: str, accelerator: str, chips: float, gang: str, tmp_path: Path
) -> None:
    (tmp_path / "jobs.csv").write_text(f"submit,duration,chips\n0,60,{chips}")

    spec = (
        scenario_of(tmp_path, fleet=pools(1, domain), trace={"file": "jobs.csv", "accelerator": accelerator})
        .jobs[0]
        .spec
    )

    assert (f"{spec.slices} x {spec.shape.name}", spec.time_limit) == (gang, None)


def test_every_row_and_chip_hour_is_accounted_for(tmp_path: Path) -> None:
    rows = [
        "a,0,1h,8,RED",
        "a,0,2h,15,blue",
        "huge,0,1h,800,",
        "instant,9,0,1,",
        "cpu,0,1h,0,",
        "open,0,,8,",
        "lost,,3h,2,",
    ]
    (tmp_path / "jobs.csv").write_text("\n".join(["id,submit,duration,gpus,queue", *rows]))
    trace = {"file": "jobs.csv", "accelerator": "h100", "spec": {"checkpoint": {"interval": "10m"}}}
    own = job(accelerator="h100-1")

    result = run(tmp_path, fleet=pools(4, "h100-8"), queues=[{"name": "red"}], jobs=[own], trace=trace)

    hours = result.trace.chip_hours
    assert (result.trace.rows, result.trace.jobs, result.trace.rounded) == (7, 4, 1)
    assert result.trace.skipped == {"no chips": 1, "no duration": 1, "no submission time": 1}
    assert (hours.read, hours.skipped, hours.rounding, hours.completed, hours.unfinished) == (
        844,
        6,
        2,
        40,
        800,
    )
    assert [(each.name, each.queue) for each in result.jobs[:3]] == [
        ("a", "default"),
        ("a-1", "red"),
        ("a-2", "default"),
    ]
    assert result.jobs[1].seconds["saving"] == 25
