"""`onDemand` in a scenario."""

import pytest

from sliceway.api.errors import InputError
from sliceway.simulations.engine.baselines import PROFILES
from sliceway.simulations.report.tables import outcome_table
from sliceway.simulations.results.schema import to_json
from tests.support.scenarios import job, pools, run, scenario_of, spent


def test_job_waits_for_the_delay_and_idle_time_is_paid_for(tmp_path):
    fleet = pools(0, onDemand={"max": 8, "delay": "10m", "idle": "30m"})
    result = run(tmp_path, fleet=fleet, jobs=[job(slices=2)], duration="5h")
    assert (result.jobs[0].phase, result.jobs[0].started_at) == ("Succeeded", 600)
    used = 32 * (result.jobs[0].finished_at - 600) / 3600
    assert result.fleet.used_chip_hours == pytest.approx(used)
    assert result.fleet.rented_chip_hours == pytest.approx(used + 32 / 2)
    assert result.fleet.utilization == pytest.approx(used / (used + 16))
    assert {"chip-hours rented", "of those, used"} <= {row[0] for row in outcome_table([result]).rows}


def test_owned_slice_is_held_and_only_the_missing_one_is_rented(tmp_path):
    owned = run(tmp_path, fleet=pools(2), jobs=[job(slices=2)])
    result = run(tmp_path, fleet=pools(1, onDemand={"max": 8, "delay": "10m"}), jobs=[job(slices=2)])
    assert spent(result)["starting"] == spent(owned)["starting"] + 600
    assert result.fleet.rented_chip_hours == pytest.approx(16 * (result.duration - 600) / 3600)
    assert b"rentedChipHours" not in to_json(owned)


def test_small_jobs_share_a_rented_host_and_one_beyond_max_never_rents(tmp_path):
    jobs = [job(name, accelerator="h100-2") for name in "abcd"] + [job("large", "1h", "h100-8", slices=5)]
    result = run(tmp_path, fleet=pools(0, "h100-8", onDemand={"max": 4}), jobs=jobs)
    assert [each.phase for each in result.jobs] == [*4 * ["Succeeded"], "Queued"]
    assert result.fleet.rented_chip_hours == pytest.approx(8 * (result.duration - 600) / 3600)


@pytest.mark.parametrize("policy", PROFILES)
def test_every_job_ends_under_faults(tmp_path, policy):
    saves = {"checkpoint": {"interval": "10m"}}
    jobs = [job(f"j{n}", "4h", slices=1 + n % 3, submitAt=f"{n}h", **saves) for n in range(12)]
    fleet = pools(1, onDemand={"max": 4})
    result = run(tmp_path, policy, fleet=fleet, jobs=jobs, failures={"perThousandHostDays": 500})
    assert {each.phase for each in result.jobs} == {"Succeeded"}
    assert result.fleet.faults > 0
    assert 0 < result.fleet.used_chip_hours < result.fleet.rented_chip_hours


def test_entry_with_no_domains_at_all_is_refused(tmp_path):
    with pytest.raises(InputError, match="at least 1, unless there is onDemand"):
        scenario_of(tmp_path, fleet=pools(0), jobs=[job()])


def test_broken_domain_is_given_back_and_the_next_one_is_sound(tmp_path):
    fleet = pools(0, onDemand={"max": 1, "delay": "10m", "idle": "5m"})
    fault = {"at": "30m", "fail": {"job": "a"}, "repair": "30d"}
    result = run(tmp_path, fleet=fleet, jobs=[job("a", "1h")], events=[fault])
    assert result.jobs[0].phase == "Succeeded"
    assert result.duration < 3 * 3600
    # One host of four was down until the domain went, out of the time in which hosts were rented.
    down = (1 - result.fleet.availability) * result.fleet.rented_chip_hours / 4 * 3600
    assert down == pytest.approx(result.costs["detect"] + 300, abs=1)
