"""A scenario's `endsAt`."""

from tests.support.scenarios import job, pools, run

SAVES = {"checkpoint": {"interval": "1000s"}}


def test_a_job_takes_the_pool_that_lasts_longer_and_moves_without_a_restart_when_that_ends(tmp_path):
    fleet = pools(1, endsAt="1h") + pools(1, endsAt="2h") + pools(1)
    jobs = [job("first", "90m", **SAVES), job("second", "3h", **SAVES)]
    result = run(tmp_path, fleet=fleet, jobs=jobs, costs="none")

    assert [(each.finished_at, each.restarts) for each in result.jobs] == [(5400, 0), (10800, 0)]


def test_a_run_stops_when_its_last_hosts_have_ended(tmp_path):
    result = run(tmp_path, fleet=pools(1, endsAt="1h"), jobs=[job("a", "3h", **SAVES)], costs="none")

    assert result.jobs[0].finished_at is None
    assert result.jobs[0].seconds["productive"] == 3000
