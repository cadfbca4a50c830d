"""Where an attempt resumes from when its checkpoint folder is unreadable, missing, stale or shared."""

import random

import pytest

from sliceway.scheduler import FolderTrouble, Reason
from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev
from tests.support.core import Bench, fleet

HOST = "v5e-4"
SAVES = {"checkpoints": True, "checkpoint_folder": "gs://bucket/run"}


def trouble(kind):
    return {"steps": None, "trouble": kind, "problem": "403 Forbidden"}


def restarted_after_a_save(listing, **spec):
    bench = Bench(fleet(HOST, 1))
    bench.submit("job", HOST, **SAVES | spec)
    bench.save("job")
    bench.save("job")
    bench.listing["job"] = listing
    bench.crash("job")
    return bench


@pytest.mark.parametrize("kind", [each for each in FolderTrouble if each is not FolderTrouble.UNRECOGNISED])
def test_a_job_that_has_saved_waits_for_its_folder_and_uses_no_restarts(kind):
    bench = restarted_after_a_save(trouble(kind), max_restarts=1, start_timeout=5)
    bench.wait(1800)
    bench.change_leader()
    bench.wait(1800)
    assert (bench.view("job").attempt, bench.why("job").reason) == (1, Reason.CHECKPOINTS_UNAVAILABLE)
    assert "CheckpointsUnreadable" in bench.warnings("job")
    assert 200 < len(bench.actions(act.ListCheckpoints)) < 300

    bench.listing.clear()
    bench.wait(15)
    job = bench.view("job")
    assert (job.attempts[-1].resume_step, job.counted_restarts, job.warnings) == (20, 1, ())


@pytest.mark.parametrize(
    ("kind", "phase", "warnings"),
    [
        (FolderTrouble.UNREADABLE, "Starting", ["CheckpointsUnreadable"]),
        (FolderTrouble.NO_ANSWER, "Starting", ["CheckpointsUnreadable"]),
        (FolderTrouble.MISSING, "Running", []),
        (FolderTrouble.NO_DRIVER, "Running", ["NoStorageDriver"]),
        (FolderTrouble.UNRECOGNISED, "Running", ["CheckpointsNotRecognised"]),
        (FolderTrouble.UNSTATED, "Running", ["CheckpointsUnreadable"]),
    ],
)
def test_a_first_run_waits_only_if_the_trouble_may_pass(kind, phase, warnings):
    bench = Bench(fleet(HOST, 1))
    bench.listing["job"] = trouble(kind)
    bench.submit("job", HOST, **SAVES)
    assert (bench.view("job").phase, list(bench.warnings("job"))) == (phase, warnings)


def test_a_listing_that_takes_longer_than_the_start_timeout_uses_no_restarts():
    bench = Bench(fleet(HOST, 1))
    bench.ignored.add(act.ListCheckpoints)
    bench.submit("job", HOST, start_timeout=20, max_restarts=0, **SAVES)
    bench.wait(60)
    bench.tell(ev.CheckpointsListed("job", 0, (10,)))
    assert (bench.view("job").phase, bench.view("job").attempts[-1].resume_step) == ("Running", 10)


@pytest.mark.parametrize(("steps", "origin"), [((10,), "step 10"), ((), "the beginning")])
def test_a_folder_that_has_lost_a_known_save_is_listed_again_and_then_used_with_a_warning(steps, origin):
    bench = restarted_after_a_save({"steps": steps})
    assert bench.view("job").attempt == 1
    bench.wait(7)
    bench.change_leader()
    assert bench.warnings("job") == {
        "StepBack": f"attempt 2 starts from {origin}, although the job had saved step 20: "
        "that checkpoint is no longer in its folder"
    }


def test_a_listing_that_only_lags_costs_no_step():
    bench = restarted_after_a_save({"steps": (10,)})
    bench.listing.clear()
    bench.wait(1)
    assert (bench.view("job").attempts[-1].resume_step, bench.warnings("job")) == (20, {})


def test_a_folder_that_went_with_its_pods_is_not_waited_for():
    bench = restarted_after_a_save(trouble(FolderTrouble.MISSING), checkpoint_folder="")
    assert (bench.view("job").attempt, list(bench.warnings("job"))) == (2, ["StepBack"])


def test_a_folder_that_fills_with_something_else_is_warned_of_until_a_checkpoint_shows():
    bench = Bench(fleet(HOST, 1))
    bench.submit("job", HOST, **SAVES)
    bench.tell(ev.CheckpointsListed("job", 1, None, trouble=FolderTrouble.UNRECOGNISED))
    assert list(bench.warnings("job")) == ["CheckpointsNotRecognised"]
    bench.tell(ev.CheckpointsListed("job", 1, (5,)))
    assert bench.warnings("job") == {}


@pytest.mark.parametrize("seed", range(10))
def test_no_attempt_starts_behind_a_known_save_without_a_warning(seed):
    rng = random.Random(seed)
    bench = Bench(fleet(HOST, 1))
    bench.submit("job", HOST, max_restarts=999, **SAVES)
    saved = steps_back = 0
    for _ in range(60):
        if bench.running() and rng.random() < 0.6:
            bench.save("job")
            saved = max(saved, bench.committed["job"][-1])
        attempt = bench.view("job").attempt
        older = {"steps": tuple(bench.committed.get("job", [])[: -rng.randint(1, 3)])}
        bench.listing["job"] = rng.choice([{}, older, trouble(rng.choice(list(FolderTrouble)))])
        bench.crash("job")
        if rng.random() < 0.3:
            bench.change_leader()
        bench.wait(400)
        if bench.view("job").attempt > attempt:
            resumed = bench.view("job").attempts[-1].resume_step or 0
            assert ("StepBack" in bench.warnings("job")) == (resumed < saved)
            steps_back += resumed < saved
            saved = resumed
    assert steps_back


def crash_before_a_first_step(bench, times):
    serials = []
    for _ in range(times):
        bench.crash("job")
        bench.wait(20)
        serials.append(bench.view("job").slices[0].serial)
    return serials


@pytest.mark.parametrize(("max_restarts", "serials"), [(9, [0, 0, 1, 1]), (3, [0, 0, 1]), (2, [0, 0])])
def test_restarts_in_place_that_fail_before_a_first_step_lead_to_new_pods(max_restarts, serials):
    bench = Bench(fleet(HOST, 1))
    bench.submit("job", HOST, shows_progress=True, max_restarts=max_restarts)
    assert crash_before_a_first_step(bench, len(serials)) == serials


def test_new_pods_are_tried_before_a_checkpoint_is_blamed():
    bench = Bench(fleet(HOST, 1))
    bench.submit("job", HOST, shows_progress=True, max_restarts=9, **SAVES)
    bench.tell(ev.Progressed("job", 1, 25))
    bench.save("job")
    bench.save("job")
    assert crash_before_a_first_step(bench, 3) == [0, 1, 1]
    assert [each.resume_step for each in bench.view("job").attempts] == [None, 20, 20, 10]
    assert bench.warnings("job")["StepBack"].endswith("step 20: that checkpoint twice failed to restore")


@pytest.mark.parametrize("has_agent", [True, False])
def test_a_job_waits_for_its_deleted_namesake_to_finish_saving(has_agent):
    bench = Bench(fleet(HOST, 2))
    bench.submit("old", HOST, grace=3000, restarts_in_place=has_agent, **SAVES)
    (leaving,) = bench.view("old").slices
    bench.ignored.add(act.Release)
    bench.tell(ev.Deleted("old"))
    bench.submit("new", HOST, start_timeout=60, max_restarts=0, restarts_in_place=has_agent, **SAVES)
    bench.wait(1000)
    why = bench.why("new")
    assert (why.reason, why.blocked_by) == (Reason.CHECKPOINT_FOLDER_IN_USE, ("default/old",))
    assert bool(bench.view("new").started_at is not None) == has_agent, "pods without an agent would work"

    bench.committed["new"] = [17]
    bench.tell(ev.SliceGone("old", leaving.id))
    assert (bench.view("new").attempts[-1].resume_step, bench.warnings("new")) == (17, {})


@pytest.mark.parametrize(("holder", "phase"), [("default/old", "Starting"), ("elsewhere/old", "Running")])
def test_a_writer_from_before_this_leader_is_waited_for_but_another_namespaces_not_for_long(holder, phase):
    bench = Bench(fleet(HOST, 1))
    bench.tell(ev.FolderInUse("gs://bucket/run", holder, True))
    bench.submit("job", HOST, **SAVES)
    bench.wait(299)
    assert bench.view("job").phase == "Starting"
    bench.wait(1)
    assert bench.view("job").phase == phase
    bench.tell(ev.FolderInUse("gs://bucket/run", holder, False))
    assert bench.view("job").phase == "Running"


def test_live_jobs_on_one_folder_all_run_and_each_is_told_of_another():
    bench = Bench(fleet(HOST, 3))
    for name in "abc":
        bench.submit(name, HOST, **SAVES)

    def named():
        warnings = {name: bench.warnings(name).get("SharedCheckpointFolder", "") for name in "abc"}
        return [text.partition(" ")[0] for text in warnings.values()]

    assert (bench.running(), named()) == (set("abc"), ["default/b", "default/a", "default/b"])
    bench.finish("b")
    assert named() == ["default/c", "", "default/a"]
    bench.finish("a")
    assert named() == ["", "", ""]


@pytest.mark.parametrize(("found", "resumes", "steps_back"), [([30, 40], 40, False), ([30], 30, True)])
def test_a_moved_job_knows_what_it_saved_in_its_last_cluster(found, resumes, steps_back):
    bench = Bench(fleet(HOST, 1))
    bench.listing["job"] = trouble(FolderTrouble.MISSING)
    bench.tell(ev.Submitted("job", bench.submission("job", HOST, **SAVES).spec, saved_step=40))
    bench.change_leader()
    assert "although it held step 40" in bench.why("job").message

    bench.listing.clear()
    bench.committed["job"] = found
    bench.wait(120)
    assert bench.actions(act.Start)[0].resume_step == resumes
    assert ("StepBack" in bench.warnings("job")) is steps_back


def test_a_job_that_waits_for_its_folder_starts_though_an_agent_was_away_meanwhile():
    bench = Bench(fleet(HOST, 2))
    bench.submit("old", HOST, **SAVES)
    bench.ignored.add(act.Stop)
    bench.edit("old", cancel=True)
    host = bench.submit("new", HOST, **SAVES).slices[0].hosts[0]
    assert bench["new"].checkpoints.wait.writer == "default/old"
    bench.tell(ev.AgentDisconnected("new", host))
    bench.tell(ev.Stopped("old", 1))
    bench.tell(ev.AgentReconnected("new", host))
    assert bench.running() == {"new"}
