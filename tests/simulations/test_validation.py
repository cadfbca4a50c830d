"""The simulator against results from elsewhere: shorter runs of what docs/validation.md shows."""

import math
from pathlib import Path

import pytest

from benchmarks import validation
from sliceway.simulations.engine.baselines import PROFILES
from sliceway.simulations.engine.driver import simulate
from sliceway.simulations.scenario.load import load_scenario
from tests.support.scenarios import pools, scenario_of


@pytest.mark.slow
def test_goodput_agrees_with_metas_formula() -> None:
    point = validation.META_POINTS[2]

    assert validation.expected_ettr(*point) == pytest.approx(0.901, abs=0.001)
    assert validation.simulated_ettr(point, days=100) == pytest.approx(0.901, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(("optical", "share"), [(True, 0.747), (False, 0.076)])
def test_optical_switches_keep_large_slices_working(optical: bool, share: float) -> None:
    cell = (1024, 0.99, optical)

    assert validation.expected_share(*cell) == pytest.approx(share, abs=0.001)
    assert validation.simulated_share(cell, effort=0.3) == pytest.approx(share, abs=0.02)


@pytest.mark.slow
def test_llama3_is_interrupted_about_as_often_as_meta_counted() -> None:
    assert simulate(load_scenario("llama3")).jobs[0].restarts == pytest.approx(419, abs=2 * math.sqrt(419))


@pytest.mark.slow
def test_the_50k_chip_job_keeps_95_percent_goodput() -> None:
    result = simulate(load_scenario("tpu-v5e-50k"))

    assert (result.jobs[0].chips, result.duration) == (50_944, 30 * 86400)
    assert result.jobs[0].goodput >= 0.95
    assert result.jobs[0].restarts > 250


@pytest.mark.slow
def test_rainier_runs_on_half_a_million_chips() -> None:
    big = simulate(load_scenario("rainier", ["duration=2h"])).jobs[0]

    assert (big.chips, big.started_at) == (499_200, 300)
    assert big.restarts > 0


@pytest.mark.slow
@pytest.mark.parametrize("policy", PROFILES)
def test_the_shared_cluster_has_evictions_and_faults_and_no_failed_job(policy: str) -> None:
    result = simulate(load_scenario("shared-cluster"), policy, check=policy == "sliceway")

    assert {each.phase for each in result.jobs} <= {"Succeeded", "Running"}
    assert any(each.preemptions for each in result.jobs)
    assert any(each.restarts for each in result.jobs)


def test_the_vendors_peak_figures_come_out(tmp_path: Path) -> None:
    assert scenario_of(tmp_path, duration="1s", fleet=pools(199, "v5e-256")).peak_flops == pytest.approx(
        10.0e18, rel=0.005
    )
    assert scenario_of(tmp_path, duration="1s", fleet=pools(1, "trn2-64")).hbm_bytes == 6 * 2**40
