"""Taking only the slices that are needed from an elastic job."""

import pytest

from sliceway.scheduler import Cause, MemorySpec, MemoryStep, Policy, QueueSpec, ResumeSource
from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev
from tests.support.core import Bench, fleet

HOST = "h100-8"
QUEUES = [QueueSpec("serving", {"h100": 64, "trn2": 64})]


def full_fleet(policy=None, **spec):
    bench = Bench(fleet(HOST, 8), QUEUES, policy=policy)
    bench.can_save.add("train")
    bench.submit("train", HOST, 8, min_slices=4, checkpoints=True, **spec)
    bench.wait(100)
    return bench


def sizes(bench):
    return [attempt.slices for attempt in bench.view("train").attempts]


def test_replicas_that_come_during_the_save_share_one_restart_and_no_work_is_lost():
    bench = full_fleet()
    kept = bench["train"].slices[:5]
    bench.ignored.add(act.Save)
    bench.serve(HOST, "a", "b", queue="serving")
    bench.serve(HOST, "c", queue="serving")
    assert (set(bench.replicas().values()), len(bench.actions(act.Save))) == ({"Claimed"}, 1)
    bench.save("train")
    first, second = bench.view("train").attempts
    assert (first.cause, first.lost_seconds, second.resume_step) == (Cause.SHRUNK, 0, 10)
    assert (bench["train"].slices, bench.evicted(), set(bench.replicas().values())) == (kept, [], {"Bound"})


def test_a_job_of_higher_priority_shrinks_it_too_and_it_grows_back_at_once():
    bench = full_fleet()
    bench.submit("urgent", HOST, 3, priority=1)
    bench.finish("urgent")
    assert (sizes(bench), bench.evicted()) == ([8, 5, 8], [])


def test_it_is_evicted_if_it_cannot_spare_enough():
    bench = full_fleet()
    bench.submit("urgent", HOST, 5, priority=1)
    assert (bench.evicted(), bench.shrunk(), bench.running()) == (["train"], [], {"urgent"})


def test_a_policy_without_shrinking_evicts_the_whole_job():
    bench = full_fleet(Policy(shrinks=False))
    bench.serve(HOST, "a", queue="serving")
    assert (bench.evicted(), bench.shrunk()) == (["train"], [])


def test_one_job_is_shrunk_and_another_evicted_if_both_are_needed():
    bench = Bench(fleet(HOST, 8))
    bench.submit("train", HOST, 6, min_slices=4)
    bench.submit("rigid", HOST, 2)
    bench.submit("urgent", HOST, 4, priority=1)
    assert bench.running() == {"train", "urgent"}
    assert len(bench["train"].slices) == 4


def test_small_slices_are_taken_side_by_side_for_a_large_one():
    bench = Bench(fleet("trn2-64", 3), QUEUES)
    bench.submit("train", "trn2-16", 12, min_slices=8)
    bench.serve("trn2-64", "a", queue="serving")
    assert (sizes(bench), bench.replicas(), bench.evicted()) == ([12, 8], {"a": "Bound"}, [])


def test_it_goes_on_from_memory():
    bench = full_fleet(memory=MemorySpec(1, steps=1))
    bench.listing["train"] = {"memory": (MemoryStep(1, 10),)}
    bench.serve(HOST, "a", queue="serving")
    assert bench.view("train").attempts[-1].resume_source is ResumeSource.MEMORY


def test_serving_waits_only_so_long_for_a_save_and_a_long_grace_period():
    bench = full_fleet(grace=3600)
    bench.ignored.add(act.Save)
    bench.serve(HOST, "a", queue="serving")
    bench.wait(bench.settings.serving_save_timeout - 1)
    assert bench.replicas() == {"a": "Claimed"}
    bench.wait(1)
    assert (bench.replicas(), bench.actions(act.Stop)[0].grace) == ({"a": "Bound"}, 1)


def test_ripples_of_traffic_cause_no_restarts_and_it_grows_back_after_the_last():
    bench = full_fleet()
    for turn in range(20):
        bench.serve(HOST, f"r{turn}", queue="serving")
        bench.wait(60)
        bench.tell(ev.ReplicaGone(f"r{turn}"))
        bench.wait(60)
    assert sizes(bench) == [8, 7]
    bench.wait(2 * bench.settings.grow_delay)
    assert sizes(bench) == [8, 7, 8]


def test_replicas_that_leave_a_moment_apart_are_grown_onto_in_one_restart():
    bench = full_fleet()
    bench.ignored.add(act.Save)
    bench.serve(HOST, "a", "b", queue="serving")
    bench.save("train")
    bench.ignored.clear()
    for name in ("a", "b"):
        bench.wait(1)
        bench.tell(ev.ReplicaGone(name))
    bench.wait(bench.settings.grow_delay)
    assert sizes(bench) == [8, 6, 8]


def test_a_gang_whose_first_step_lets_it_grow_saves_that_step():
    bench = full_fleet(shows_progress=True)
    bench.tell(ev.Progressed("train", 1, 10, can_save=True))
    bench.wait(1)
    bench.submit("urgent", HOST, priority=1)
    bench.finish("urgent")
    bench.tell(ev.Progressed("train", 2, 11, can_save=True))
    assert sizes(bench) == [8, 7, 8]
    assert [save.attempt for save in bench.actions(act.Save)] == [1, 2]


@pytest.mark.parametrize("recorded", [True, False])
def test_a_new_leader_finishes_the_shrinking(recorded):
    bench = full_fleet()
    records = {} if recorded else {"train": bench.core.record("train", 1)}
    bench.ignored.add(act.Save)
    bench.submit("urgent", HOST, 2, priority=1)
    bench.ignored.clear()
    bench.change_leader(records)
    assert (sizes(bench), bench.evicted(), bench.running()) == ([8, 6], [], {"train", "urgent"})


def test_a_fault_during_the_save_costs_one_restart_in_all():
    bench = full_fleet()
    bench.ignored.add(act.Save)
    bench.serve(HOST, "a", queue="serving")
    bench.fail(bench["train"].slices[0].hosts[0])
    assert (sizes(bench), bench.replicas()) == ([8, 6], {"a": "Bound"})
