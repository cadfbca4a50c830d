"""A forecast gives the starts that the scheduler then makes, and leaves the scheduler as it was."""

import random
from collections import deque

import pytest

from sliceway.scheduler import Forecast, Policy
from sliceway.scheduler.model.spec import QueueSpec
from tests.support.core import Bench, fleet

HOUR = 3600


def foresee(bench):
    """Does what the controller does, and returns the jobs whose expected start changed."""
    jobs = bench.core.jobs_to_forecast()
    forecast = Forecast(bench.core.present(bench.now))
    deque(forecast.begin(), maxlen=0)
    deque(forecast.run(jobs), maxlen=0)
    return bench.core.expect_starts({job: forecast.starts[job] for job in jobs if job in forecast.starts})


def expected_hours(bench, *jobs):
    return [start and round(start / HOUR, 3) for job in jobs for start in [bench.why(job).expected_start]]


def test_every_job_whose_start_the_time_limits_determine_is_told_it():
    bench = Bench(fleet("v5e-4", 2))
    bench.submit("running", "v5e-4", 2, time_limit=HOUR)
    bench.submit("first", "v5e-4", 2, time_limit=2 * HOUR)
    bench.submit("second", "v5e-4", 1, time_limit=HOUR)
    bench.submit("endless", "v5e-4", 1)
    bench.submit("third", "v5e-4", 1, time_limit=HOUR)
    bench.submit("behind-endless", "v5e-4", 2)
    foresee(bench)
    waiting = ("first", "second", "endless", "third", "behind-endless")
    assert expected_hours(bench, *waiting) == [1, 3, 3, 4, None]

    bench.wait(1)
    assert foresee(bench) == []
    bench.edit("running", time_limit=None)
    assert "third" in foresee(bench)
    assert expected_hours(bench, *waiting) == [None] * 5


def test_a_job_is_expected_when_the_last_of_its_predecessors_must_end():
    bench = Bench(fleet("v5e-4", 3))
    bench.submit("done", "v5e-4")
    bench.submit("train", "v5e-4", time_limit=2 * HOUR)
    bench.submit("evaluate", "v5e-4", after=("done", "train"))
    bench.finish("done")
    foresee(bench)
    assert expected_hours(bench, "evaluate") == [2]


def test_serving_replicas_keep_their_chips_in_a_forecast():
    bench = Bench(fleet("v5e-4", 2))
    bench.serve("v5e-4", "replica")
    for name in ("running", "first", "second"):
        bench.submit(name, "v5e-4", time_limit=HOUR)
    foresee(bench)
    assert expected_hours(bench, "first", "second") == [1, 2]


@pytest.mark.parametrize("borrower", ["a", "default"])
def test_past_use_orders_the_queues_in_a_forecast_too(borrower):
    queues = [QueueSpec(name) for name in "abc"]
    bench = Bench(fleet("v5e-4", 1), queues, Policy(fair_share_half_life=100 * HOUR))
    bench.submit("earlier", "v5e-4", queue=borrower)
    bench.wait(HOUR)
    bench.finish("earlier")
    bench.submit("running", "v5e-4", queue="c", time_limit=HOUR)
    bench.submit("older", "v5e-4", queue=borrower, time_limit=HOUR)
    bench.submit("newer", "v5e-4", queue="b", time_limit=HOUR)
    foresee(bench)
    assert expected_hours(bench, "newer", "older") == [2, 3]
    bench.wait(1.5 * HOUR)
    assert bench.running() == {"newer"}


@pytest.mark.parametrize("seed", range(20))
def test_jobs_that_keep_to_their_limits_start_when_they_were_told(seed):
    chance = random.Random(seed)
    queues = [QueueSpec("a", quota={"v5e": 8}), QueueSpec("b", quota={"v5e": 8}, limit={"v5e": 12})]
    bench = Bench(fleet("v5e-4", 4), queues)
    for index in range(15):
        shape = {
            "slices": chance.randint(1, 3),
            "queue": chance.choice("ab"),
            "priority": chance.randint(0, 1),
        }
        bench.submit(f"job-{index}", "v5e-4", time_limit=chance.uniform(1, 9) * HOUR, **shape)
        bench.wait(chance.uniform(1, 600))

    records = {name: bench.core.record(name, 1) for name in bench.jobs}
    foresee(bench)
    assert {name: bench.core.record(name, 1) for name in bench.jobs} == records
    told = {name: bench.why(name).expected_start for name, job in bench.jobs.items() if not job.attempt}
    assert told and None not in told.values()

    bench.wait(200 * HOUR)
    assert {name: bench[name].attempts.recent[0].started_at for name in told} == pytest.approx(told, abs=1)
