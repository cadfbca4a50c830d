"""Faults that users have reported in other schedulers, each reduced to a scenario with its right outcome."""

import pytest

from sliceway.api.errors import InputError
from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev
from sliceway.scheduler.model.slices import views_of
from sliceway.scheduler.model.spec import QueueSpec
from sliceway.topology.catalogue import BUILTIN
from tests.support.core import Bench, fleet

HOST = "v5e-4"  # a slice of one host
POOL = "v5e-16"


def test_two_queues_are_not_given_one_host_in_the_same_pass():  # Kueue 14570
    bench = Bench(fleet(HOST, 4), [QueueSpec("a"), QueueSpec("b")])
    bench.tell(bench.submission("four", HOST, 4, queue="a"), bench.submission("one", HOST, queue="b"))
    assert bench.phases() == {"four": "Running", "one": "Queued"}


def test_a_domain_held_by_work_within_quota_is_not_cleared_and_the_job_is_told_why():  # Kueue 12478
    bench = Bench(fleet("trn2-64", 2), [QueueSpec("a", {"trn2": 64}), QueueSpec("b", {"trn2": 64})])
    fragment(bench, queue="a")
    bench.submit("urgent", "trn2-64", queue="b", priority=100)
    assert bench.evicted() == []
    assert bench.why("urgent").message == (
        "needs 1 x trn2-64; 0 free, 2 in use by other queues, and 64 chips lie free in parts too small, "
        "since running jobs are not moved"
    )


def fragment(bench, queue="default"):
    """Leaves one half-size job in each of two UltraServers."""
    for name in ("left", "filler", "right"):
        bench.submit(name, "trn2-32", queue=queue)
    bench.finish("filler")
    assert bench.domains("left") != bench.domains("right")


def test_every_blocker_on_a_host_is_evicted_or_none_is():  # Kueue 10497
    bench = Bench(fleet("h100-8", 1))
    bench.submit("low-a", "h100-4")
    bench.submit("low-b", "h100-2")
    bench.tell(bench.host_change("h100-8-0-0", foreign_chips=1))
    bench.submit("high", "h100-8", priority=9)
    assert bench.evicted() == []

    bench.tell(bench.host_change("h100-8-0-0", foreign_chips=0))
    assert bench.evicted() == ["low-a", "low-b"]
    assert bench.running() == {"high"}


def test_fair_share_evictions_stop_and_the_freed_hosts_go_to_the_preemptor():  # Kueue 14543
    bench = Bench(fleet(HOST, 8), [QueueSpec("a"), QueueSpec("b")])
    for index, size in enumerate((3, 2, 2, 1)):
        bench.submit(f"a{index}", HOST, size, queue="a")
    for index, size in enumerate((3, 2, 1)):
        bench.submit(f"b{index}", HOST, size, queue="b")
    settled = (bench.evicted(), bench.running())
    assert settled[0] and "b0" in settled[1]

    for _ in range(100):
        bench.define("a")  # forces a new pass
        bench.wait(60)
    assert (bench.evicted(), bench.running()) == settled


def test_a_fair_even_split_takes_two_evictions_and_then_holds():  # Kueue 7101
    bench = Bench(fleet(HOST, 8), [QueueSpec("a"), QueueSpec("b")])
    for index in range(4):
        bench.submit(f"a{index}", HOST, 2, queue="a")
    for size in (6, 5, 4, 3):
        bench.submit(f"b{size}", HOST, size, queue="b")
    bench.wait(3600)
    assert bench.evicted() == ["a2", "a3"]
    assert bench.running() == {"a0", "a1", "b4"}


@pytest.mark.parametrize("weight", [0, 10_000_000])
def test_extreme_weights_cause_no_ping_pong(weight):  # Kueue 6774
    bench = Bench(fleet(HOST, 8), [QueueSpec("a", weight=weight), QueueSpec("b", weight=weight)])
    bench.submit("first", HOST, 8, queue="a")
    bench.submit("second", HOST, 8, queue="b")
    bench.wait(3600)
    assert (bench.evicted(), bench.running()) == ([], {"first"})


def test_a_lost_slice_evicts_a_lower_priority_at_once():  # Kueue 12701
    bench = Bench(fleet(POOL, 3))
    bench.submit("high", POOL, 2, priority=9)
    bench.submit("low", POOL)
    bench.fail("v5e-16-1-0")
    assert (bench.evicted(), bench.domains("high")) == (["low"], ["v5e-16-0", "v5e-16-2"])
    assert bench.phases() == {"high": "Running", "low": "Queued"}


def test_a_victim_that_never_exits_is_passed_over_after_a_deadline():  # Kueue 6489
    bench = Bench(fleet(POOL, 2))
    bench.submit("other", POOL)
    stuck = bench.submit("stuck", POOL).slices[0]
    bench.ignored.add((act.Release, "stuck"))
    bench.submit("high", POOL, priority=9)
    assert bench.why("high").message == "waiting for the pods of default/stuck to end"

    bench.wait(60)
    assert bench.actions(act.Abandon) == [act.Abandon("stuck", views_of((stuck,)))]
    bench.tell(bench.host_change(stuck.hosts[0], foreign_chips=4), ev.SliceGone("stuck", stuck.id))
    assert (bench.running(), bench.domains("high")) == ({"high"}, ["v5e-16-0"])


def test_a_returning_host_is_not_used_until_its_stale_pod_has_gone():  # Kueue 11858
    bench = Bench(fleet(POOL, 2))
    old = bench.submit("moved", POOL).slices[0]
    bench.ignored.add((act.Release, "moved"))
    bench.fail(old.hosts[0])
    bench.repair(old.hosts[0])
    bench.submit("next", POOL)
    assert bench.actions(act.Release) == [act.Release("moved", views_of((old,)))]
    assert bench.phases() == {"moved": "Running", "next": "Starting"}

    bench.tell(ev.SliceGone("moved", old.id))
    assert bench.running() == {"moved", "next"}


def test_one_gang_evicts_700_jobs_in_one_decision():  # Kueue 13148; benchmarks/core.py times it
    bench = Bench(fleet(HOST, 2000))
    bench.tell(*(bench.submission(f"low{index}", HOST, 3 if index < 600 else 2) for index in range(700)))
    decided = bench.core.handle(bench.submission("all", HOST, 2000, priority=9), 0) + bench.core.decide(0)
    assert sum(isinstance(action, act.Evict) for action in decided) == 700
    assert len(bench["all"].slices) == 2000


def test_a_fault_in_mid_launch_costs_only_that_slice_its_pods():  # Kueue 13683
    bench = Bench(fleet("v5e-256", 158))
    bench.ignored.add(act.Launch)
    job = bench.submit("big", "v5e-256", 157)
    bench.fail(job.slices[40].hosts[3])
    assert [len(launch.slices) for launch in bench.actions(act.Launch)] == [157, 1]
    assert [len(release.slices) for release in bench.actions(act.Release)] == [1]
    assert job.attempts.restarts == 0


def test_a_size_that_is_no_whole_slice_is_refused():  # Kueue 13223
    with pytest.raises(InputError, match="not a legal v5e slice; the nearest: v5e-32"):
        BUILTIN.shape("v5e-40")


def test_a_terminating_pod_does_not_hold_up_the_restart_and_its_attempt_cannot_rejoin():  # JobSet 576
    bench = Bench(fleet(POOL, 3))
    job = bench.submit("job", POOL, 2)
    bench.ignored.add(act.Release)
    bench.tell(ev.AgentDisconnected("job", "v5e-16-1-1"))
    bench.wait(10)
    assert (job.phase, job.attempt, bench.domains("job")) == ("Running", 2, ["v5e-16-0", "v5e-16-2"])

    bench.tell(ev.Crashed("job", 1, "v5e-16-1-1", 5, 1), ev.Completed("job", 1), ev.Saved("job", 1, 99))
    assert (job.phase, job.attempt, job.checkpoints.step) == ("Running", 2, None)


def test_recovery_begins_at_the_first_failure_whatever_the_grace():  # JobSet 928
    bench = Bench(fleet(POOL, 1))
    bench.submit("job", POOL, grace=600)
    bench.crash("job")
    assert bench.actions(act.Stop) == [act.Stop("job", 1, grace=1)]


def test_a_deleted_pod_restarts_the_gang_once_and_recreates_only_its_slice():  # JobSet 574, KubeRay 3552
    bench = Bench(fleet(POOL, 2))
    job = bench.submit("job", POOL, 2)
    kept, lost = job.slices
    bench.tell(ev.SliceLost("job", lost.id, "deleted"), ev.SliceLost("job", lost.id, "deleted"))
    assert (job.attempt, job.attempts.restarts, job.failures.counted_restarts) == (2, 1, 0)
    assert job.slices[0] is kept
    assert (job.slices[1].hosts, job.slices[1].serial) == (lost.hosts, 2)


def test_a_failed_first_rank_blocks_no_new_attempt_and_the_budget_still_applies():  # JobSet 1276
    bench = Bench(fleet(POOL, 1))
    job = bench.submit("job", POOL, max_restarts=1, restarts_in_place=False)
    bench.crash("job")
    assert (job.phase, job.attempt) == ("Running", 2)
    bench.crash("job")
    bench.wait(10)
    assert (job.phase, job.ending.reason) == ("Failed", "MaxRestartsExceeded")


def test_a_stream_of_small_jobs_cannot_starve_a_large_gang():  # KAI 1969
    bench = Bench(fleet(HOST, 8))
    for minute in range(4):
        bench.submit(f"early{minute}", HOST, time_limit=600)
        bench.wait(60)
    big = bench.submit("big", HOST, 8)
    assert bench.why("big").expected_start == 780
    bench.submit("too-long", HOST, time_limit=600)
    bench.submit("unlimited", HOST)
    bench.submit("short", HOST, time_limit=540)
    assert bench.running() == {"early0", "early1", "early2", "early3", "short"}
    assert bench.why("too-long").blocked_by == ("default/big",)

    bench.wait(540)
    assert (bench.running(), big.started_at) == ({"big"}, 780)


def test_a_fragmented_fleet_is_named_as_the_reason():  # KAI 1311
    bench = Bench(fleet("trn2-64", 2))
    fragment(bench)
    bench.submit("whole", "trn2-64")
    why = bench.why("whole")
    assert "64 chips lie free in parts too small, since running jobs are not moved" in why.message
    assert why.blocked_by == ("default/left", "default/right")


def test_a_gang_is_evicted_as_a_unit():  # Volcano 4607
    bench = Bench(fleet(HOST, 2))
    low = bench.submit("low", HOST, 2)
    bench.submit("high", HOST, priority=9)
    assert (low.phase, low.slices, low.preemptions, low.attempts.restarts) == ("Queued", [], 1, 0)


def test_nothing_is_evicted_for_a_job_that_would_still_not_fit():  # Volcano 5026
    bench = Bench(fleet(HOST, 3))
    bench.submit("top", HOST, priority=10)
    bench.submit("low", HOST, 2)
    bench.submit("high", HOST, 3, priority=5)
    assert (bench.evicted(), bench.running()) == ([], {"top", "low"})
