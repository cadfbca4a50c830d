"""Suspending, cancelling, time limits, the ledger, and going on under a new leader."""

import math
from pathlib import Path

import pytest

from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev
from sliceway.scheduler import invariants
from sliceway.scheduler.lifecycle.intervals import daly
from sliceway.scheduler.model.training import stages
from sliceway.scheduler.model.training.ledger import Activity
from sliceway.scheduler.persistence import record
from tests.support.core import Bench, fleet

POOL = "v5e-16"


def test_the_documented_diagram_is_the_table():
    readme = Path(__file__).parents[3] / "scheduler/README.md"
    assert f"```mermaid\n{stages.diagram()}\n```" in readme.read_text()


def test_final_phases_are_final():
    bench = Bench(fleet(POOL, 1))
    job = bench.submit("job", POOL)
    bench.edit("job", cancel=True)
    bench.edit("job", cancel=False)
    bench.tell(ev.Completed("job", 1), ev.Rejected("job", "late"), ev.AdmissionGated("job", ""))
    assert (job.phase, job.owned) == ("Cancelled", {})


def test_the_time_limit_counts_only_time_on_chips_and_the_ttl_follows():
    bench = Bench(fleet(POOL, 1))
    job = bench.submit("job", POOL, time_limit=100, ttl=50)
    bench.wait(60)
    bench.edit("job", suspend=True)
    bench.wait(1000)
    bench.edit("job", suspend=False)
    bench.wait(89)
    assert (job.phase, job.ending.reason, job.finished_at) == ("Failed", "TimeLimitExceeded", 1100)
    bench.wait(1)
    assert bench.phases() == {}


@pytest.mark.parametrize(("needed", "phase"), [(True, "Failed"), (False, "Running")])
def test_a_compile_that_times_out_fails_the_job_unless_it_may_continue(needed, phase):
    bench = Bench(fleet(POOL, 1))
    bench.ignored.add(act.Compile)
    job = bench.submit("job", POOL, precompiles=True, compile_timeout=60, needs_compile=needed)
    bench.wait(60)
    assert (job.phase, [start.precompiled for start in bench.actions(act.Start)]) == (
        phase,
        [False] * (not needed),
    )


def test_the_ledger_puts_each_second_in_one_place():
    bench = Bench(fleet(POOL, 1))
    bench.submit("first", POOL)
    job = bench.submit("job", POOL, checkpoints=True, shows_progress=True)
    bench.wait(100)
    bench.finish("first")
    bench.wait(20)
    bench.tell(ev.Progressed("job", 1, 1))
    bench.wait(300)
    bench.committed["job"] = [50]
    bench.tell(ev.Saved("job", 1, 50, lag=40, blocked=5))
    bench.wait(10)
    bench.crash("job")
    bench.wait(15)
    bench.tell(ev.Progressed("job", 2, 51))
    bench.wait(55)
    bench.finish("job")
    assert {activity: seconds for activity, seconds in job.ledger.totals(1e6).items() if seconds} == {
        Activity.QUEUED: 100,
        Activity.STARTING: 20,
        Activity.PRODUCTIVE: 310,
        Activity.SAVING: 5,
        Activity.LOST: 50,
        Activity.RESTORING: 15,
    }
    assert job.goodput(1e6) == 310 / 400


def test_dalys_interval_is_where_the_expected_wall_time_is_least():
    save, mean = 60, 10_000

    def wall_time(interval):
        return (math.exp((interval + save) / mean) - 1) / interval

    assert daly(save, mean) == pytest.approx(min(range(100, 5000), key=wall_time), abs=1)


def test_auto_starts_from_the_configured_rate_and_moves_toward_the_observed_one():
    bench = Bench(fleet(POOL, 1), faults_per_thousand_host_days=250, save_seconds=10)
    bench.submit("job", POOL, checkpoints=True, checkpoint_interval="auto", max_restarts=999)
    configured = bench.core.save_interval("job", 0)
    assert configured == pytest.approx(daly(10, 86400))
    for _ in range(100):
        bench.wait(3600)
        bench.crash("job")
    assert daly(10, 3600) < bench.core.save_interval("job", bench.now) < configured / 2


def test_a_new_leader_finishes_an_eviction_that_only_the_preemptor_recorded():
    bench = Bench(fleet(POOL, 1))
    before = record.encode(bench.submit("low", POOL), 1)
    bench.ignored.add(act.Stop)
    bench.submit("high", POOL, priority=9)
    bench.ignored.clear()
    bench.change_leader({"low": before})
    assert (bench.phases(), bench["low"].preemptions) == ({"low": "Queued", "high": "Running"}, 1)


def test_a_new_leader_recovers_from_a_fault_that_the_last_one_missed():
    bench = Bench(fleet(POOL, 2))
    before = record.encode(bench.submit("job", POOL), 1)
    bench.fail("v5e-16-0-0")
    bench.change_leader({"job": before})
    assert (bench.domains("job"), bench["job"].attempt) == (["v5e-16-1"], 2)


def test_the_invariant_check_notices_a_chip_with_two_owners():
    bench = Bench(fleet(POOL, 2))
    first, second = bench.submit("first", POOL), bench.submit("second", POOL)
    second.slices[0].hosts = first.slices[0].hosts
    with pytest.raises(invariants.InvariantError):
        bench.core.check_invariants(0)


def test_a_compile_that_times_out_says_why_its_pod_did_not_start():
    bench = Bench(fleet("v5e-4", 1))
    bench.ignored.add(act.Compile)
    bench.submit("job", "v5e-4", precompiles=True, compile_timeout=60)
    bench.tell(ev.StartDelayed("job", 'secret "keys" not found'))
    bench.wait(60)
    assert bench.why("job").message.endswith('secret "keys" not found')


def test_a_gang_whose_pods_are_refused_gives_its_chips_back_and_waits_longer_each_time():
    bench = Bench(fleet("v5e-4", 1))
    bench.ignored.add(act.Launch)
    bench.submit("job", "v5e-4")
    for refusals, seconds in enumerate((5, 10, 20)):
        bench.tell(ev.WriteRefused("job", "not today"), ev.WriteRefused("job", "nor this pod"))
        assert (bench.why("job").message, bench.view("job").slices) == ("not today", ())
        bench.wait(seconds - 1)
        assert len(bench.actions(act.Recheck)) == refusals
        bench.wait(1)
        assert len(bench.actions(act.Recheck)) == refusals + 1
        bench.tell(ev.AdmissionGated("job", ""))


def test_a_running_job_fails_only_if_its_status_is_refused_for_good_or_for_its_start_timeout():
    bench = Bench(fleet("v5e-4", 3))
    refusals = {"brief": {"seconds": 59}, "long": {"seconds": 61}, "final": {"final": True}}
    for name, refusal in refusals.items():
        bench.submit(name, "v5e-4", start_timeout=60)
        bench.tell(ev.WriteRefused(name, "no", **refusal))
    assert bench.phases() == {"brief": "Running", "long": "Failed", "final": "Failed"}
