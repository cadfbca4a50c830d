"""Small runs whose every second can be worked out by hand. Unless a test says otherwise the costs are
the defaults: detect 10, podStart 60, workerStart 30, compile 300, restore 60, checkpoint 5."""

from dataclasses import replace
from pathlib import Path

import pytest

from sliceway.api.errors import SlicewayError
from sliceway.scheduler import Policy, place
from sliceway.simulations.engine.baselines import PROFILES
from sliceway.simulations.results.history import Evicted, History, Placed
from tests.support.scenarios import job, pools, run, spent

SAVES = {"checkpoint": {"interval": "1000s"}}
FAULT = {"at": "2000s", "fail": {"job": "a"}, "repair": "1d"}


def test_without_costs_jobs_take_turns_for_exactly_their_work(tmp_path: Path) -> None:
    result = run(tmp_path, fleet=pools(1), jobs=[job("a"), job("b", "30m")], costs="none")

    assert [(each.started_at, each.finished_at, each.goodput) for each in result.jobs] == [
        (0, 3600, 1),
        (3600, 5400, 1),
    ]
    assert (result.duration, result.fleet.utilization, result.fleet.productive_chip_hours) == (5400, 1, 24)
    assert [(each.chip_hours, each.median_wait, each.p95_wait) for each in result.queues] == [
        (24, 1800, 3420)
    ]


def test_a_job_that_is_running_already_pays_for_no_start_unless_it_must_wait(tmp_path: Path) -> None:
    result = run(tmp_path, fleet=pools(1), jobs=[job("a", running=True), job("b", running=True)])

    assert spent(result, 0) == {"productive": 3600}
    assert spent(result, 1) == {"queued": 3600, "starting": 90, "compiling": 300, "productive": 3600}


def test_a_job_compiles_on_its_chips_unless_it_compiles_ahead(tmp_path: Path) -> None:
    result = run(tmp_path, fleet=pools(2), jobs=[job("a"), job("b", compile={})])

    assert [(each.started_at, each.finished_at) for each in result.jobs] == [(0, 3990), (300, 3990)]
    assert spent(result, 0) == spent(result, 1) == {"starting": 90, "compiling": 300, "productive": 3600}
    assert result.fleet.unproductive_chip_hours["compiling"] == pytest.approx(16 * 300 / 3600, abs=1e-3)


def test_a_job_with_only_a_cache_starts_at_once_and_compiles_in_its_first_attempt(tmp_path: Path) -> None:
    result = run(tmp_path, fleet=pools(2), jobs=[job(compile={"cacheDir": "/c"}, **SAVES)], events=[FAULT])

    assert (result.jobs[0].started_at, result.jobs[0].restarts, spent(result)["compiling"]) == (0, 1, 300)


def test_a_fault_loses_the_work_since_the_last_save_and_the_time_to_detect_it(tmp_path: Path) -> None:
    result = run(tmp_path, fleet=pools(2), jobs=[job(compile={}, **SAVES)], events=[FAULT])

    # It trains from 390, and its first save ends at 1395.
    lost = 2000 - 1395 + 10
    assert spent(result) == {
        "compiling": 300,
        "starting": 180,
        "productive": 3600,
        "saving": 15,
        "lost": lost,
        "restoring": 60,
    }
    assert (result.jobs[0].restarts, result.fleet.faults) == (1, 1)


def test_a_job_that_never_saves_starts_over(tmp_path: Path) -> None:
    result = run(tmp_path, fleet=pools(2), jobs=[job()], events=[FAULT], costs="none")

    assert spent(result) == {"lost": 2000, "productive": 3600}


def test_a_save_that_a_fault_interrupts_is_not_kept(tmp_path: Path) -> None:
    fault = {**FAULT, "at": "1392s"}

    result = run(tmp_path, fleet=pools(2), jobs=[job(compile={}, **SAVES)], events=[fault])

    assert spent(result)["lost"] == 1010
    assert "restoring" not in spent(result)


def test_a_job_cannot_finish_on_a_host_whose_death_is_not_yet_known(tmp_path: Path) -> None:
    events = [{**FAULT, "at": "30s"}]

    result = run(tmp_path, fleet=pools(2), jobs=[job(work="1m")], events=events, costs={"detect": "20m"})

    assert result.jobs[0].finished_at == 30 + 1200 + 60 + 30 + 300 + 60


def test_a_warm_spare_saves_starting_pods(tmp_path: Path) -> None:
    result = run(tmp_path, fleet=pools(2), jobs=[job(spareSlices=1, **SAVES)], events=[FAULT])

    assert spent(result)["starting"] == 60 + 30 + 30


def test_an_elastic_job_works_at_its_size_and_grows_back(tmp_path: Path) -> None:
    elastic = job(slices=2, minSlices=1, **SAVES)

    result = run(tmp_path, fleet=pools(2), jobs=[elastic], events=[{**FAULT, "repair": "600s"}], costs="none")

    assert result.jobs[0].finished_at == 3600 + 600 / 2
    assert result.fleet.unproductive_chip_hours["shrunk"] == pytest.approx(16 * 600 / 3600, abs=1e-3)


def test_a_notice_loses_no_work_and_is_no_restart(tmp_path: Path) -> None:
    result = run(
        tmp_path, fleet=pools(2), jobs=[job(**SAVES)], events=[{"at": "2000s", "notice": {"job": "a"}}]
    )

    assert "lost" not in spent(result)
    assert (result.jobs[0].restarts, result.fleet.faults, spent(result)["restoring"]) == (0, 0, 60)


def test_a_hang_lasts_until_the_hang_timeout(tmp_path: Path) -> None:
    hanging = job(recovery={"hangTimeout": "7m"}, **SAVES)

    result = run(
        tmp_path, fleet=pools(1), jobs=[hanging], events=[{"at": "1200s", "hang": {"job": "a"}}], costs="none"
    )

    assert spent(result) == {"lost": 200 + 420, "productive": 3600}


def test_a_crash_is_judged_by_its_exit_code(tmp_path: Path) -> None:
    rules = {"rules": [{"action": "Fail", "onExitCodes": {"values": [42]}}]}
    events = [
        {"at": "10m", "crash": {"job": "a"}},
        {"at": "20m", "crash": {"job": "a", "host": 2, "exitCode": 42}},
    ]

    failed = run(tmp_path, fleet=pools(1), jobs=[job(recovery=rules)], events=events).jobs[0]

    assert (failed.phase, failed.restarts) == ("Failed", 1)
    assert "rank 2" in failed.message


@pytest.mark.parametrize(("costs", "end"), [("none", 1500), ({}, 1510)])
def test_a_fatal_crash_waits_only_for_news_of_a_dead_host_and_keeps_what_was_saved(
    tmp_path: Path, costs: object, end: int
) -> None:
    fragile, crash = job(recovery={"maxRestarts": 0}, **SAVES), {"at": "1500s", "crash": {"job": "a"}}

    failed = run(tmp_path, fleet=pools(1), jobs=[fragile], events=[crash], costs=costs).jobs[0]

    assert (failed.phase, failed.finished_at, failed.restarts) == ("Failed", end, 0)
    assert failed.goodput == pytest.approx(1000 / end, abs=1e-6)


def test_an_event_that_misses_its_job_is_reported(tmp_path: Path) -> None:
    result = run(tmp_path, fleet=pools(1), jobs=[job(submitAt="1h")], events=[FAULT])

    assert result.fleet.faults == 0
    assert "did not happen" in result.notes[0]


def test_the_history_has_placements_and_evictions_in_order(tmp_path: Path) -> None:
    jobs, history = [job("low", **SAVES), job("high", "10m", submitAt="500s", priority=1)], History()
    hosts = (("v5e-16-0-0", "v5e-16-0-1", "v5e-16-0-2", "v5e-16-0-3"),)

    result = run(tmp_path, history=history, fleet=pools(1), jobs=jobs, costs="none")

    assert history.decisions == [
        Placed(0, "low", hosts),
        Evicted(500, "low", "high"),
        Placed(500, "high", hosts),
        Placed(1100, "low", hosts),
    ]
    assert spent(result) == {"productive": 3600, "queued": 600}


def test_work_in_tokens_gives_the_time_and_the_throughput(tmp_path: Path) -> None:
    work = {"parameters": "1e9", "tokens": 1e11, "mfu": 0.5}
    rate = 32 * 197e12 * 0.5

    done = run(tmp_path, fleet=pools(2), jobs=[job(work=work, slices=2)], costs="none").jobs[0]

    assert done.finished_at == pytest.approx(6e20 / rate)
    assert (done.flops_per_second, done.tokens_per_second) == pytest.approx((rate, rate / 6e9))


def test_a_run_without_a_duration_ends_though_some_jobs_can_never_start(tmp_path: Path) -> None:
    jobs = [job("fits"), job("huge", slices=999), job("stray", queue="nowhere"), job("paused", suspend=True)]
    always_some_down = {"perThousandHostDays": 200, "repair": "1d"}

    result = run(tmp_path, fleet=pools(50), jobs=jobs, failures=always_some_down)

    assert [each.phase for each in result.jobs] == ["Succeeded", "Queued", "Queued", "Suspended"]
    assert result.duration == result.jobs[0].finished_at
    assert (result.jobs[1].started_at, result.jobs[1].goodput) == (None, None)


def test_a_run_without_a_duration_waits_for_a_repair(tmp_path: Path) -> None:
    result = run(tmp_path, fleet=pools(1), jobs=[job()], events=[FAULT], costs="none")

    assert result.jobs[0].finished_at == 2000 + 86400 + 3600


def test_a_job_that_faults_never_let_finish_does_not_run_for_ever(tmp_path: Path) -> None:
    failures = {"perThousandHostDays": 1000, "repair": "1m"}

    result = run(
        tmp_path, fleet=pools(1, "h100-8"), jobs=[job(work="99d", accelerator="h100-8")], failures=failures
    )

    assert result.jobs[0].finished_at is None
    assert "no job saved or ended" in result.notes[0]


def test_a_duration_cuts_the_run_short(tmp_path: Path) -> None:
    result = run(
        tmp_path, duration="30m", fleet=pools(2), jobs=[job(), job("late", submitAt="1h")], costs="none"
    )

    assert [(each.phase, each.submitted_at, each.finished_at) for each in result.jobs] == [
        ("Running", 0, None),
        ("NotSubmitted", None, None),
    ]
    assert result.fleet.utilization == 0.5


def test_the_check_catches_a_policy_that_gives_chips_twice(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    careless = Policy(place=lambda fits, count, group, near: place(fits, 1, group, near) * count)
    monkeypatch.setitem(PROFILES, "sliceway", replace(PROFILES["sliceway"], policy=careless))

    with pytest.raises(SlicewayError, match=r"an invariant broke .* twice"):
        run(tmp_path, fleet=pools(2), jobs=[job(slices=2)])


def test_a_stop_waits_for_news_of_a_second_dead_host_so_two_faults_cost_one_restart(tmp_path: Path) -> None:
    second = {**FAULT, "at": "2005s", "fail": {"job": "a", "slice": 1}}
    spares = job(slices=2, spareSlices=2, compile={}, **SAVES)

    result = run(tmp_path, fleet=pools(4), jobs=[spares], events=[FAULT, second])

    assert (result.jobs[0].restarts, spent(result)["lost"]) == (1, 2015 - 1395)


def test_a_stop_gives_up_on_a_dead_host_whose_news_is_slower_than_its_deadline(tmp_path: Path) -> None:
    second = {**FAULT, "at": "2100s", "fail": {"job": "a", "slice": 1}}
    spares = job(slices=2, spareSlices=2, compile={}, **SAVES)

    result = run(tmp_path, fleet=pools(4), jobs=[spares], events=[FAULT, second], costs={"detect": "200s"})

    # The stop at 2200 has a second of grace, and then 30 seconds.
    assert (result.jobs[0].restarts, spent(result)["lost"]) == (1, 2231 - 1395)


def test_of_crashes_at_one_instant_the_first_is_reported(tmp_path: Path) -> None:
    crashes = [{"at": "10m", "crash": {"job": "a", "host": host}} for host in (3, 1)]

    result = run(tmp_path, fleet=pools(1), jobs=[job(recovery={"maxRestarts": 0})], events=crashes)

    assert "rank 3" in result.jobs[0].message
    assert not result.notes


def test_a_run_that_ends_during_a_hang_does_not_count_it_as_training(tmp_path: Path) -> None:
    events = [{"at": "1200s", "hang": {"job": "a"}}]

    result = run(tmp_path, duration="1500s", fleet=pools(1), jobs=[job()], events=events, costs="none")

    assert spent(result) == {"productive": 1200, "lost": 300}


def test_a_start_that_would_time_out_on_a_cluster_is_allowed_and_noted(tmp_path: Path) -> None:
    result = run(tmp_path, fleet=pools(1), jobs=[job()], costs={"compile": "1h"})

    assert (result.jobs[0].phase, result.jobs[0].restarts) == ("Succeeded", 0)
    assert "startTimeout of 30m" in result.notes[0]


def test_a_host_that_dies_during_the_save_for_its_notice_ends_that_save(tmp_path: Path) -> None:
    notice = {"at": "2000s", "notice": {"job": "a"}, "warning": "2s"}

    result = run(tmp_path, fleet=pools(2), jobs=[job(compile={}, **SAVES)], events=[notice])

    assert spent(result)["lost"] == 2000 - 1395 + 10
