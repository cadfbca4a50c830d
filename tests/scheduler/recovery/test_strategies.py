"""The recovery ladder, planned stops, blame and quarantine."""

import pytest

from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev
from sliceway.scheduler.model.spec import ExitRule, FailureAction
from sliceway.scheduler.model.training.attempts import Cause
from sliceway.scheduler.model.training.ledger import Activity
from sliceway.topology.host import Health
from tests.support.core import Bench, fleet

POOL = "v5e-16"


def test_a_crash_restarts_in_place():
    bench = Bench(fleet(POOL, 2))
    job = bench.submit("job", POOL, 2)
    bench.crash("job")
    assert (job.attempt, job.failures.counted_restarts) == (2, 1)
    assert (len(bench.actions(act.Launch)), bench.actions(act.Release)) == (1, [])


def test_a_warm_spare_takes_over_with_no_new_pods_and_is_replaced_after_the_repair():
    bench = Bench(fleet(POOL, 3))
    job = bench.submit("job", POOL, 2, spare_slices=1)
    bench.fail("v5e-16-0-3")
    assert (bench.domains("job"), len(bench.actions(act.Launch))) == (["v5e-16-2", "v5e-16-1"], 1)
    bench.repair("v5e-16-0-3")
    assert ([spare.domain for spare in job.spares], job.attempt) == (["v5e-16-0"], 2)


def test_a_spare_is_lent_only_to_a_lower_priority_and_taken_back():
    bench = Bench(fleet(POOL, 2))
    job = bench.submit("job", POOL, spare_slices=1, priority=5)
    bench.submit("equal", POOL, priority=5)
    assert bench.running() == {"job"}
    bench.edit("equal", priority=1)
    assert (bench.running(), job.spares, job.attempt) == ({"job", "equal"}, [], 1)
    bench.fail("v5e-16-0-0")
    assert (bench.evicted(), bench.running()) == (["equal"], {"job"})


def test_under_any_only_the_failed_host_is_swapped():
    bench = Bench(fleet("gb200-20", 1))
    before = bench.submit("job", "gb200-16").slices[0]
    bench.fail(before.hosts[1])
    (after,) = bench["job"].slices
    assert after.serial == before.serial
    assert [old == new for old, new in zip(before.hosts, after.hosts, strict=True)] == [
        True,
        False,
        True,
        True,
    ]
    assert [slice_.hosts for slice_ in bench.actions(act.Release)[0].slices] == [before.hosts[1:2]]


def test_an_elastic_job_shrinks_and_grows_back_after_a_save_with_every_size_precompiled():
    bench = Bench(fleet(POOL, 3))
    job = bench.submit("job", POOL, 3, min_slices=2, checkpoints=True, precompiles=True)
    bench.fail("v5e-16-0-0")
    assert bench.domains("job") == ["v5e-16-2", "v5e-16-1"]
    bench.wait(300)
    bench.repair("v5e-16-0-0")
    assert len(job.slices) == 2
    bench.save("job")
    assert [
        (len(start.slices), start.resume_step, start.precompiled) for start in bench.actions(act.Start)
    ] == [
        (3, None, True),
        (2, None, True),
        (3, 10, True),
    ]
    assert (job.attempts.restarts, job.ledger.kept_work(bench.now)) == (1, 200)


def test_a_job_with_nowhere_to_go_is_requeued_first_in_line():
    bench = Bench(fleet(POOL, 1))
    bench.submit("older", POOL, suspend=True)
    bench.submit("job", POOL)
    bench.edit("older", suspend=False)
    bench.fail("v5e-16-0-0")
    assert bench.why("job").message == "needs 1 x v5e-16; 0 free, 1 with a failed host (v5e-16-0-0: a test)"
    bench.repair("v5e-16-0-0")
    assert bench.running() == {"job"}


def test_second_fault_during_recovery_causes_one_restart():
    bench = Bench(fleet(POOL, 4))
    job = bench.submit("job", POOL, 2)
    bench.ignored.add(act.Launch)
    bench.fail("v5e-16-0-0")
    bench.fail("v5e-16-1-0")
    bench.tell(*(ev.SliceReady("job", slice_.id) for slice_ in job.slices))
    assert (job.phase, job.attempt, job.attempts.restarts) == ("Running", 2, 1)


@pytest.mark.parametrize("stop", ["preempt", "suspend", "drain"])
def test_a_planned_stop_saves_first_and_loses_nothing(stop):
    bench = Bench(fleet(POOL, 1))
    bench.can_save.add("job")
    job = bench.submit("job", POOL, checkpoints=True)
    bench.wait(500)
    if stop == "preempt":
        bench.submit("high", POOL, priority=9)
    elif stop == "suspend":
        bench.edit("job", suspend=True)
    else:
        bench.set_health("v5e-16-0-0", Health.DRAINING)
    assert (job.slices, job.attempts.restarts, job.checkpoints.step) == ([], 0, 10)
    assert (job.ledger.kept_work(bench.now), job.current.lost_seconds) == (500, 0)


def test_a_save_is_waited_for_only_so_long():
    bench = Bench(fleet(POOL, 1), save_timeout=120)
    bench.can_save.add("job")
    bench.ignored.add(act.Save)
    job = bench.submit("job", POOL, checkpoints=True)
    bench.wait(500)
    high = bench.submit("high", POOL, priority=9)
    bench.wait(1000)
    assert (high.started_at, job.ledger.totals(bench.now)[Activity.LOST]) == (620, 620)


def test_a_cordon_only_blocks_placement():
    bench = Bench(fleet(POOL, 1))
    job = bench.submit("job", POOL)
    bench.set_health("v5e-16-0-0", Health.CORDONED)
    bench.crash("job")
    assert (job.phase, job.attempt) == ("Running", 2)
    bench.finish("job")
    assert bench.submit("next", POOL).phase == "Queued"


@pytest.mark.parametrize(("delay", "phase"), [(9, "Running"), (11, "Failed")])
def test_a_host_fault_within_the_settling_window_takes_the_blame_for_a_crash(delay, phase):
    bench = Bench(fleet(POOL, 2), settle=10)
    job = bench.submit("job", POOL, max_restarts=0)
    bench.crash("job")
    bench.wait(delay)
    bench.fail("v5e-16-0-3")
    assert (job.phase, job.failures.counted_restarts, job.failures.first is None) == (
        phase,
        0,
        phase == "Running",
    )


def test_rules_decide_by_exit_code():
    bench = Bench(fleet(POOL, 1))
    rules = (
        ExitRule(FailureAction.RESTART_UNCOUNTED, frozenset({42})),
        ExitRule(FailureAction.FAIL, frozenset({1}), negated=True),
    )
    job = bench.submit("job", POOL, rules=rules)
    for code in (42, 1, 7):
        bench.crash("job", code)
        bench.wait(20)
    assert (job.phase, job.ending.reason, job.attempts.restarts, job.failures.counted_restarts) == (
        "Failed",
        "FailedByRule",
        2,
        1,
    )


def test_crashes_in_a_row_back_off_until_a_new_checkpoint():
    bench = Bench(fleet(POOL, 1))
    job = bench.submit("job", POOL, max_restarts=99, checkpoints=True)
    pauses = []
    for saves in (False, False, False, False, True):
        if saves:
            bench.save("job")
        bench.crash("job")
        crashed_at = bench.now
        bench.wait(100)
        pauses.append(job.current.started_at - crashed_at)
    assert pauses == [0, 1, 2, 4, 0]


def test_no_progress_is_a_hang():
    bench = Bench(fleet(POOL, 1))
    job = bench.submit("job", POOL, shows_progress=True, start_timeout=100, hang_timeout=30)
    bench.wait(90)
    bench.tell(ev.Progressed("job", 1, 7))
    bench.wait(29)
    assert job.attempt == 1
    bench.wait(101)
    assert [(each.cause, each.message) for each in job.attempts.recent[:2]] == [
        (Cause.HANG, "no progress for 30s after step 7"),
        (Cause.HANG, "no first step within 1m40s"),
    ]


def test_a_checkpoint_that_twice_fails_to_restore_is_skipped():
    bench = Bench(fleet(POOL, 1))
    bench.committed["job"] = [10, 20]
    bench.submit("job", POOL, checkpoints=True, shows_progress=True)
    for _ in range(2):
        bench.crash("job")
        bench.wait(20)
    assert [start.resume_step for start in bench.actions(act.Start)] == [20, 20, 10]


def test_mass_silence_waits_for_node_health():
    bench = Bench(fleet(POOL, 3))
    job = bench.submit("job", POOL, 2)
    hosts = [host for slice_ in job.slices for host in slice_.hosts]
    bench.tell(*(ev.AgentDisconnected("job", host) for host in hosts))
    bench.wait(600)
    assert (job.attempt, bench.why("job").reason) == (1, "AgentsSilent")
    for host in hosts[1:]:
        bench.tell(ev.AgentReconnected("job", host))
        bench.wait(5)
    assert job.attempt == 1
    bench.wait(10)
    assert job.attempts.recent[0].message == "the agent on host v5e-16-0-0 fell silent"


def test_a_host_that_keeps_failing_is_quarantined_until_that_expires():
    bench = Bench(fleet(POOL, 1), quarantine=3600)
    job = bench.submit("job", POOL)
    for _ in range(3):
        bench.fail("v5e-16-0-1")
        bench.repair("v5e-16-0-1")
    assert "with a host that is quarantined (v5e-16-0-1)" in bench.why("job").message
    bench.wait(3600)
    assert bench.actions(act.Quarantine) == [
        act.Quarantine("v5e-16-0-1", 3600),
        act.Quarantine("v5e-16-0-1", None),
    ]
    assert job.phase == "Running"


def test_one_buggy_job_quarantines_at_most_one_host():
    bench = Bench(fleet(POOL, 100))
    job = bench.submit("job", POOL, max_restarts=30)
    first_host = job.slices[0].hosts[0]
    while not job.finished:
        bench.crash("job")
        bench.wait(400)
    assert [each.host for each in bench.actions(act.Quarantine) if each.until] == [first_host]
