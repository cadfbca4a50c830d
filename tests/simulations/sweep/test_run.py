import statistics
from pathlib import Path

import pytest

from sliceway.api.errors import InputError
from sliceway.simulations.engine.driver import simulate
from sliceway.simulations.results.stats import margin
from sliceway.simulations.scenario.load import load_scenario
from sliceway.simulations.sweep.run import run_sweep
from tests.support.scenarios import job, pools, write_scenario


@pytest.mark.slow
def test_each_point_is_the_mean_of_its_single_runs(tmp_path: Path) -> None:
    path = write_scenario(
        tmp_path, seed=7, fleet=pools(2), jobs=[job(work="9h")], failures={"perThousandHostDays": 500}
    )
    singles = [
        simulate(load_scenario(path, ["failures.repair=9h", f"seed={seed}"]), "baseline")
        for seed in (7, 8, 9)
    ]

    sweep = run_sweep(str(path), ["failures.repair=1m,9h"], policies=["sliceway", "baseline"], seeds=3)

    goodputs, point = [each.fleet.goodput for each in singles], sweep.points[3]
    assert (point.values, point.policy) == ({"failures.repair": "9h"}, "baseline")
    assert point.metrics["goodput"].mean == pytest.approx(statistics.mean(goodputs), abs=1e-6)
    assert point.metrics["goodput"].ci95 == pytest.approx(margin(goodputs), abs=1e-6)


@pytest.mark.parametrize(
    ("axes", "seeds", "message"),
    [
        (["duration"], 1, "write path=v1,v2"),
        (["a=1", "a=2"], 1, "twice"),
        (["duration=1d"], 10**9, "the limits are"),
    ],
)
def test_a_bad_sweep_is_refused_before_anything_runs(axes: list[str], seeds: int, message: str) -> None:
    with pytest.raises(InputError, match=message):
        run_sweep("llama3", axes, seeds=seeds)
