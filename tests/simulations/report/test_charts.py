from pathlib import Path

import msgspec
import pytest

from sliceway.simulations.report import charts
from sliceway.simulations.results.history import History, Incident
from tests.support.scenarios import job, pools, run


def test_the_utilization_chart_averages_to_the_reported_figure(tmp_path: Path) -> None:
    history = History()
    result = run(
        tmp_path, history=history, fleet=pools(3), jobs=[job("a"), job("b", submitAt="2h", slices=2)]
    )

    shares = charts.utilization([(result, history)]).figure["data"][0]["y"]

    assert sum(shares) / len(shares) == pytest.approx(result.fleet.utilization, abs=1e-4)


def test_a_crowded_timeline_stays_small_and_keeps_each_phases_share(tmp_path: Path) -> None:
    result = msgspec.structs.replace(run(tmp_path, fleet=pools(1), jobs=[job()]), duration=86400 * 4)
    history = History(incidents=[Incident(at, "fault", "host") for at in range(0, 86400 * 4, 16)])
    for at in range(0, 86400 * 4, 16):
        history.phases["a"] += [(at, "Running"), (at + 12, "Recovering")]

    running, recovering, faults = charts.timeline(result, history).figure["data"]

    assert len(running["x"]) + len(recovering["x"]) + len(faults["x"]) <= 2500
    assert (sum(running["x"]), sum(recovering["x"])) == pytest.approx((3, 1), abs=0.001)
