import json
from pathlib import Path

import pytest

from sliceway.api.errors import InputError
from sliceway.simulations.scenario.faults import DAY
from sliceway.simulations.traces.faults import TracedFault, read_fault_trace
from tests.support.scenarios import job, pools, run


def infinitehbd(*events: tuple[str, float, str]) -> str:
    return json.dumps(
        [{"node_id": n, "event_time": t, "event_type": f"fault_{kind}"} for n, t, kind in events]
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "host,start,duration\nx,0,86400\ny,43200,12h\n"),
        ("a.csv", "Faults\n\nNode;Start (h);End (h)\nx;0;24\ny;12;24,0\nTotal;12;48\n"),
        (
            "a.csv",
            "host,time,state\nx,2025-03-01,down\ny,2025-03-01 12:00,Down\nx,2025-03-02,up\ny,2025-03-02,up",
        ),
        ("a.json", infinitehbd(("x", 0, "start"), ("y", 0.5, "start"), ("x", 1, "end"), ("y", 1, "end"))),
        (
            "a.json",
            '{"faults": [{"host": "x", "at": 0, "repair": "1d"}, '
            '{"host": "y", "at": "12h", "repair": "12h"}]}',
        ),
        ("a.jsonl", '{"host": "x", "start": 0, "end": 86400}\n{"host": "y", "start": 43200, "end": 86400}\n'),
    ],
)
def test_fault_traces_in_any_layout_read_alike(name: str, text: str, tmp_path: Path) -> None:
    (tmp_path / name).write_text(text)

    assert read_fault_trace(tmp_path / name).faults == [
        TracedFault(0, "x", DAY),
        TracedFault(DAY / 2, "y", DAY / 2),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[1, 2]", "array of objects"),
        ("[" * 100_000, "is not JSON"),
        ('[{"host": "x", "at": "soon"}]', "record 1, column 'at': 'soon' is not a time"),
        ("host,time,state\nx,1,sideways", "line 2, column 'state'"),
        ("rack,start\nx,1", "no column gives the host"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_fault_trace_is_refused_with_the_cause(text: str, message: str, tmp_path: Path) -> None:
    (tmp_path / "faults").write_text(text)

    with pytest.raises(InputError, match=message):
        read_fault_trace(tmp_path / "faults")


def test_a_host_that_fails_while_down_is_back_after_the_last_repair(tmp_path: Path) -> None:
    overlapping = [("x", 1, "start"), ("x", 2, "start"), ("x", 3, "end"), ("x", 4, "end")]
    instant, others = (
        [("x", 6, "start"), ("x", 6, "end")],
        [("y", 7, "start"), ("z", 1, "end"), ("x", 99, "start")],
    )
    (tmp_path / "faults.json").write_text(infinitehbd(*overlapping, *instant, *others))
    endless = job(work=None, accelerator="h100-8")

    result = run(
        tmp_path,
        duration="10d",
        fleet=pools(1, "h100-8"),
        jobs=[endless],
        failures={"trace": "faults.json"},
        costs="none",
    )

    assert (result.fleet.availability, result.jobs[0].seconds["queued"], result.jobs[0].restarts) == (
        0.7,
        3 * DAY,
        2,
    )
    assert (result.fault_trace.faults, result.fault_trace.replayed) == (5, 3)
    assert result.fault_trace.skipped == {
        "an end without a start": 1,
        "a time after the run's end": 1,
        "no host left in the fleet": 1,
    }
