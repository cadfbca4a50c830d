"""The report of a scenario with services, or with rented nodes."""

import re

import msgspec
import pytest

from sliceway.simulations.report import charts, tables
from sliceway.simulations.report.html import run_report
from sliceway.simulations.report.verdict import terms, verdict
from sliceway.simulations.results.history import History
from tests.simulations.engine.test_services import shared_fleet
from tests.support.scenarios import job, pools, run


@pytest.fixture
def runs(tmp_path):
    """At a peak of one hour in three, sliceway shrinks a job to a third, and the baseline evicts it."""
    policies = ("sliceway", "baseline")
    return [(run(tmp_path, policy, history := History(), **shared_fleet()), history) for policy in policies]


def test_it_opens_with_what_was_trained_beside_the_services_and_still_gives_goodput(runs):
    first, second, third, *_ = verdict([result for result, _ in runs])

    assert re.fullmatch(r"sliceway turns the most .* 97\.6% against .* fewer chips lie idle: .*", first)
    assert second.endswith("services get 100.00% under sliceway and 100.00% under baseline.")
    assert "has the best goodput" in third
    assert verdict([runs[0][0]])[0].startswith("Under sliceway, 97.6% of the chip time that services leave")


def test_it_opens_with_goodput_where_the_policies_fill_the_fleet_alike(runs):
    result, _ = runs[0]
    opening = verdict([result, msgspec.structs.replace(result, policy="baseline")])
    assert opening[0].startswith("The policies do equally well here")


def test_chips_that_were_never_rented_were_not_left_idle(tmp_path):
    owned = run(tmp_path, **shared_fleet())
    rentable = [*pools(4), {"domain": "v5e-4", "count": 0, "onDemand": {"max": 100}}]
    assert run(tmp_path, **shared_fleet(fleet=rentable)).trained_share == pytest.approx(
        owned.trained_share, rel=1e-3
    )


def test_the_chart_of_serving_adds_up_to_the_results(runs):
    result, _ = runs[0]

    serving, training, wanted = (
        sum(each["y"]) / len(each["y"]) * 3 for each in charts.serving(*runs[0]).figure["data"]
    )

    assert serving == wanted == pytest.approx(16 * result.services[0].replica_hours)
    assert serving + training == pytest.approx(result.fleet.utilization * 64 * 3, rel=1e-4)


def test_the_page_has_each_service_and_explains_its_figures(runs):
    results = [result for result, _ in runs]
    assert [row[:4] for row in tables.services_table(results).rows] == [
        ["chat", "sliceway", "5", "0"],
        ["chat", "baseline", "5", "0"],
    ]
    page = run_report(runs)
    for part in ("<dt>idle chip-hours trained", 'aria-label="Services"', 'aria-label="Serving and training"'):
        assert part in page


def test_rented_chip_hours_are_in_the_opening_and_explained(tmp_path):
    fleet = pools(0, onDemand={"max": 8, "delay": "10m", "idle": "30m"})
    result = run(tmp_path, fleet=fleet, jobs=[job(slices=2)], duration="5h")

    hours = tables.amount(result.fleet.rented_chip_hours)
    assert verdict([result])[-1] == f"The chip-hours rented are {hours} under sliceway."
    assert "chip-hours rented" in terms(["sliceway"], result)
    assert "all that could be rented" in charts.utilization([(result, History())]).caption
