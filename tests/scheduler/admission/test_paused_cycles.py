"""Events that arrive between the parts of a long decision."""

from dataclasses import replace

import pytest
from msgspec import structs

from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev
from sliceway.topology.host import Health
from tests.support.core import Bench, fleet

ONE_STEP = 1  # a budget


def handle(bench, *events):
    for event in events:
        bench.log += bench.core.handle(event, bench.now)


def decide(bench, budget=ONE_STEP):
    bench.log += bench.core.decide(bench.now, budget)


def submit_small_jobs(bench, count):
    handle(bench, *(bench.submission(f"small{index}", "h100-8") for index in range(count)))


def test_a_paused_cycle_does_not_give_a_requeued_gangs_hosts_to_jobs_behind_it():
    bench = Bench(fleet("h100-8", 4))
    gang = bench.submit("gang", "h100-8", 3)
    host = gang.slices[0].hosts[0]
    submit_small_jobs(bench, 3)
    decide(bench)
    assert bench.core.has_work_left()

    handle(bench, bench.host_change(host, health=Health.FAILED))
    handle(bench, ev.Stopped("gang", gang.attempt))
    bench.tell(*(ev.SliceReady("small0", each.id) for each in bench["small0"].slices))
    assert bench.running() == {"small0"}
    assert bench.why("small1").blocked_by == ("default/gang",)


def test_a_family_whose_cycle_keeps_starting_over_does_not_hold_up_another():
    bench = Bench(fleet("h100-8", 1) + fleet("v5e-16", 1))
    handle(bench, *(bench.submission(f"large{size}", "h100-8", size) for size in (2, 3, 4)))
    decide(bench)
    handle(bench, bench.submission("other", "v5e-16"))
    for limit in range(100, 105):
        handle(bench, ev.Edited("large4", replace(bench["large4"].spec, time_limit=limit)))
        decide(bench)
    assert [action.job for action in bench.actions(act.Launch)] == ["other"]


def test_edits_to_a_held_job_do_not_start_a_cycle_over():
    bench = Bench(fleet("h100-8", 1))
    handle(bench, structs.replace(bench.submission("held", "h100-8"), hold="its pods are being checked"))
    handle(bench, *(bench.submission(f"large{size}", "h100-8", size) for size in (2, 3)))
    submit_small_jobs(bench, 1)
    for limit in range(100, 105):
        handle(bench, ev.Edited("held", replace(bench["held"].spec, time_limit=limit)))
        decide(bench)
    assert [action.job for action in bench.actions(act.Launch)] == ["small0"]


def test_jobs_that_were_explained_during_a_pause_are_explained_again_after_it():
    bench = Bench(fleet("h100-8", 2))
    bench.submit("running", "h100-8")
    handle(bench, bench.submission("impossible", "h100-8", 3), bench.submission("large", "h100-8", 2))
    submit_small_jobs(bench, 1)
    decide(bench)
    assert "small0" in bench.core.take_reexplained(10)
    assert bench.why("small0").blocked_by != ("default/large",)

    bench.tell()
    assert bench.why("small0").blocked_by == ("default/large",)
    assert "small0" in bench.core.take_reexplained(10)


@pytest.mark.parametrize("is_broken", [True, False])
def test_a_job_whose_repair_was_put_off_is_reported_as_changed_after_it(is_broken):
    bench = Bench(fleet("h100-8", 1))
    job = bench.submit("job", "h100-8")
    lost = ev.SliceLost("job", job.slices[0].id, "a pod was deleted")
    handle(bench, lost if is_broken else ev.Edited("job", job.spec))
    decide(bench, budget=0)
    bench.core.take_changed()
    assert bench.core.awaits_repair("job")

    decide(bench)
    assert not bench.core.awaits_repair("job")
    assert bench.core.take_changed() == ["job"]
