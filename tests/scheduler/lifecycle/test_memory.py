"""Resuming from in-memory checkpoints: the choice of step, distrust, the ledger and the intervals."""

import pytest

from sliceway.scheduler import Activity, Cause, FolderTrouble, MemorySpec, MemoryStep, Straggler
from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev
from sliceway.scheduler.lifecycle.intervals import daly
from tests.support.core import Bench, fleet

HOST = "v5e-4"


def training(domains=3, settings=None, **spec):
    """One step a second. Step 10 is in storage, step 100 in memory, and step 102 has been reported."""
    bench = Bench(fleet(HOST, domains), **settings or {})
    defaults = {
        "checkpoints": True,
        "checkpoint_folder": "f",
        "memory": MemorySpec(1),
        "shows_progress": True,
    }
    bench.submit("job", HOST, 2, **defaults | spec)
    bench.tell(ev.Progressed("job", 1, 0))
    bench.wait(10)
    if bench.view("job").spec.checkpoints:
        bench.save("job")
    bench.wait(92)
    bench.tell(ev.Progressed("job", 1, 102, can_save=True), ev.SavedInMemory("job", 1, 100, lag=2))
    offer(bench, (1, 99), (1, 100))
    return bench


def offer(bench, *steps):
    bench.listing["job"] = {"memory": tuple(MemoryStep(*each) for each in steps)}


def resumes(bench):
    return [(each.resume_source, each.resume_step) for each in bench.view("job").attempts[1:]]


@pytest.mark.parametrize(
    ("whole", "resumed", "lost"),
    [
        ([(1, 99), (1, 100)], ("Memory", 100), 2),
        ([(1, 101)], ("Memory", 101), 1),
        ([(1, 99)], ("Memory", 99), 3),
        ([(1, 10)], ("Memory", 10), 92),
        ([(1, 9)], ("Storage", 10), 92),
        ([], ("Storage", 10), 92),
    ],
)
def test_the_newest_whole_step_is_used_and_only_the_work_after_it_is_lost(whole, resumed, lost):
    bench = training()
    offer(bench, *whole)
    bench.fail("v5e-4-0-0")
    job = bench.view("job")
    assert resumes(bench) == [resumed]
    assert (job.attempts[0].lost_steps, job.attempts[0].lost_seconds) == (lost, pytest.approx(lost))
    assert job.seconds[Activity.PRODUCTIVE] == pytest.approx(102 - lost)
    assert job.goodput == pytest.approx(1 - lost / 102)
    assert ("StepBack" in bench.warnings("job")) == (resumed[1] < 100)


def test_a_new_leader_repeats_the_recorded_choice_with_storage_beside_it():
    bench = training()
    bench.listing["job"]["paths"] = ("/saved/10",)
    bench.crash("job")
    bench.change_leader()
    first, again = bench.actions(act.Start)[1:]
    assert first == again
    assert (again.memory_step, again.resume_step, again.resume_path) == (MemoryStep(1, 100), 10, "/saved/10")
    assert (bench.view("job").memory_step, bench.view("job").checkpoint_step) == (100, 10)


def test_losing_every_copy_later_loses_the_work_of_all_attempts_since_storage():
    bench = training()
    bench.crash("job")
    bench.tell(ev.Progressed("job", 2, 101))
    bench.wait(50)
    bench.tell(ev.SavedInMemory("job", 2, 150))
    bench.change_leader()
    offer(bench)
    bench.crash("job")
    seconds = bench.view("job").seconds
    assert (seconds[Activity.PRODUCTIVE], seconds[Activity.LOST]) == (10, 142)


def test_memory_works_without_storage():
    bench = training(checkpoints=False, checkpoint_folder="")
    bench.crash("job")
    assert (resumes(bench), bench.view("job").seconds[Activity.LOST]) == ([("Memory", 100)], 2)
    bench.edit("job", cancel=True)
    assert bench.view("job").seconds[Activity.LOST] == 102


def test_a_step_in_memory_spares_the_job_the_wait_for_an_unreadable_folder():
    bench = training()
    bench.listing["job"] |= {"steps": None, "trouble": FolderTrouble.UNREADABLE}
    bench.crash("job")
    assert (resumes(bench), list(bench.warnings("job"))) == ([("Memory", 100)], ["CheckpointsUnreadable"])

    del bench.listing["job"]["memory"]
    bench.tell(ev.RestoreFailed("job", 2, "gone"))
    assert bench.why("job").reason == "CheckpointsUnavailable"


def test_two_crashes_just_after_resuming_from_memory_lead_to_storage():
    bench = training(max_restarts=2)
    for _ in range(3):
        bench.crash("job")
        bench.wait(20)
    assert resumes(bench) == [("Memory", 100), ("Memory", 100), ("Storage", 10)]
    assert "it failed twice just after resuming" in bench.warnings("job")["StepBack"]
    assert bench.view("job").unrestorable == ()


def test_crashes_with_new_saves_between_them_never_make_memory_distrusted_or_back_off():
    bench = training(max_restarts=9)
    for attempt in range(2, 7):
        bench.crash("job")
        bench.tell(
            ev.Progressed("job", attempt, 100 + attempt), ev.SavedInMemory("job", attempt, 100 + attempt)
        )
        offer(bench, (attempt, 100 + attempt))
    assert resumes(bench) == [("Memory", step) for step in (100, 102, 103, 104, 105)]
    assert {each.serial for each in bench.view("job").slices} == {0, 1}


def test_a_crash_that_a_host_fault_explains_does_not_count_toward_distrust():
    bench = training(domains=4)
    for _ in range(2):
        bench.crash("job")
        bench.wait(20)
    bench.ignored.add(act.Stop)
    bench.crash("job")
    bench.fail("v5e-4-0-0")
    bench.tell(ev.Stopped("job", 3))
    bench.wait(20)
    assert resumes(bench) == [("Memory", 100)] * 3


@pytest.mark.parametrize("crash_comes_first", [False, True])
def test_failed_restores_are_retried_then_use_an_older_slot_then_storage_and_count_nothing(crash_comes_first):
    bench = training(max_restarts=0)
    bench.fail("v5e-4-0-0")
    bench.ignored.add(act.Stop)
    for attempt in range(2, 8):
        if crash_comes_first:
            bench.crash("job")
        failed = ev.RestoreFailed("job", attempt, "a bad checksum")
        bench.tell(failed, failed, ev.Stopped("job", attempt), failed)
    assert resumes(bench) == [("Memory", 100)] * 3 + [("Memory", 99)] * 3 + [("Storage", 10)]
    bench.change_leader()
    job = bench.view("job")
    assert (job.counted_restarts, job.first_failure, job.attempts[-2].cause) == (
        0,
        None,
        Cause.RESTORE_FAILED,
    )


def test_a_shrunken_gang_grows_back_at_its_next_save_to_memory():
    bench = training(domains=2, min_slices=1)
    bench.fail("v5e-4-0-0")
    bench.tell(ev.Progressed("job", 2, 101, can_save=True))
    bench.wait(40)
    bench.repair("v5e-4-0-0")
    assert len(bench.view("job").slices) == 1
    offer(bench, (2, 120))
    bench.tell(ev.SavedInMemory("job", 2, 120))
    assert (len(bench.view("job").slices), resumes(bench)[-1], bench.actions(act.Save)) == (
        2,
        ("Memory", 120),
        [],
    )
    assert bench.core.summary("job", bench.now).kept_work == 120


@pytest.mark.parametrize("stop", ["preempt", "suspend"])
def test_a_job_that_is_to_give_up_its_pods_saves_to_storage_although_memory_covers_all(stop):
    bench = training()
    bench.tell(ev.SavedInMemory("job", 1, 102))
    if stop == "preempt":
        bench.submit("high", HOST, 3, priority=9)
    else:
        bench.edit("job", suspend=True)
    job = bench.view("job")
    assert (len(bench.actions(act.Save)), job.memory_step, job.seconds[Activity.LOST]) == (1, None, 0)


def test_the_time_that_copies_block_is_booked_as_saving():
    bench = training(memory=MemorySpec(1, None, steps=2))
    bench.wait(8)
    bench.tell(ev.SavedInMemory("job", 1, 110, blocked=0.25))
    assert (bench.view("job").seconds[Activity.SAVING], bench.view("job").memory_interval) == (1.25, None)


def test_auto_saves_to_memory_as_often_as_its_cost_warrants_and_to_storage_for_what_memory_misses():
    every_8400_seconds = {"faults_per_thousand_host_days": 1000 * 86400 / 8400 / 2}
    bench = training(settings=every_8400_seconds, checkpoint_interval="auto")
    bench.tell(ev.SavedInMemory("job", 1, 101, blocked=0.02))
    job = bench.view("job")
    assert job.memory_interval == pytest.approx(18.3, abs=0.1)
    assert job.save_interval == pytest.approx(daly(10, 8400 * 20), rel=0.01)

    bench.tell(ev.Warned("job", "MemoryCheckpointsOff", "they do not fit"))
    assert bench.view("job").save_interval == pytest.approx(daly(10, 8400), rel=0.01)


def test_replicas_that_differ_bring_a_warning_and_one_strike_for_the_odd_host():
    bench = training()
    differ = ev.ReplicasDiffer("job", 100, ("v5e-4-1-0", "v5e-4-2-0"))
    bench.tell(differ, differ)
    assert [each.host for each in bench.actions(act.RecordStrikes)] == ["v5e-4-1-0"], (
        "the other is not its own"
    )
    assert "v5e-4-1-0" in bench.warnings("job")["SuspectedCorruption"]


def test_stragglers_are_shown_until_the_attempt_ends():
    bench = training()
    bench.tell(ev.Straggling("job", 1, (Straggler("v5e-4-1-0", 1, 1.84),)))
    assert (
        bench.why("job").message
        == "running on 2 x v5e-4; v5e-4-1-0 (rank 1) takes 1.8 times as long as its peers"
    )
    bench.crash("job")
    assert bench.view("job").stragglers == ()


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -5, 1e300])
def test_absurd_timings_from_a_job_spoil_neither_its_ledger_nor_its_record(value):
    bench = training(checkpoint_interval="auto")
    bench.tell(ev.SavedInMemory("job", 1, 101, value, value), ev.Saved("job", 1, 101, value, value))
    bench.change_leader()
    job = bench.view("job")
    assert 0 < job.memory_interval <= 86400 and 30 <= job.save_interval <= 86400


def test_a_gang_saves_to_storage_before_it_grows_if_any_rank_has_stopped_saving_to_memory():
    bench = training(domains=2, min_slices=1)
    bench.fail("v5e-4-0-0")
    bench.tell(ev.Warned("job", "MemoryCheckpointsOff", "the volume is full"), ev.Progressed("job", 2, 101))
    bench.wait(40)
    bench.repair("v5e-4-0-0")
    bench.ignored.add(act.Save)
    bench.tell(ev.SavedInMemory("job", 2, 120))
    assert (bench.view("job").attempt, bench.phases()) == (2, {"job": "Running"})
    bench.tell(ev.Progressed("job", 2, 121, can_save=True))
    assert len(bench.actions(act.Save)) == 1


def test_a_restore_that_fails_after_other_ranks_have_dispatched_a_step_is_still_not_counted():
    bench = training()
    bench.fail(bench["job"].slices[0].hosts[0])
    bench.tell(ev.Progressed("job", 2, 101), ev.RestoreFailed("job", 2, "a bad checksum"))
    job = bench.view("job")
    assert (job.attempt, job.attempts[1].cause, job.counted_restarts) == (3, Cause.RESTORE_FAILED, 0)
