"""Moving jobs that checkpoint, to make room for one that waits."""

import pytest

from sliceway.scheduler import Cause, Policy
from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev
from sliceway.scheduler.model.training.job import MOST_MOVES
from tests.support.core import Bench, fleet

HALF = "h100-4"
WHOLE = "h100-8"


def scattered(defragment=True, can_save=True, **spec):
    """Two hosts, each half used: by `left` and by `right`."""
    bench = Bench(fleet(WHOLE, 2), policy=Policy(defragment=defragment))
    if can_save:
        bench.can_save |= {"left", "right"}
    for name in ("left", "filler", "right"):
        bench.submit(name, HALF, checkpoints=True, **spec)
    bench.finish("filler")
    bench.wait(100)
    assert bench.domains("left") != bench.domains("right")
    return bench


def half_way():
    bench = scattered()
    bench.ignored.add(act.Save)
    bench.submit("large", WHOLE)
    bench.ignored.clear()
    assert (bench.moved(), bench["right"].stage) == (["right"], "Saving")
    return bench


def test_one_job_moves_after_a_save_and_loses_nothing():
    bench = scattered()
    bench.submit("large", WHOLE)
    assert (bench.moved(), bench.evicted(), bench.running()) == (["right"], [], {"left", "right", "large"})
    first, second = bench.view("right").attempts
    assert (first.cause, first.lost_seconds, second.resume_step) == (Cause.MOVED, 0, 10)
    assert bench.domains("right") == bench.domains("left")
    assert (bench.view("right").moves, bench.view("right").preemptions) == (1, 0)


@pytest.mark.parametrize(
    ("running", "waiting"),
    [
        ({"defragment": False}, {}),
        ({"can_save": False}, {}),
        ({"priority": 1}, {}),
        ({}, {"preempts": False}),
        ({}, {"time_limit": 0.1}),  # it would gain less than the move costs
        ({"time_limit": 100.1}, {}),  # the hosts are about to be free anyway
    ],
)
def test_nothing_moves_unless_it_is_allowed_and_pays(running, waiting):
    bench = scattered(**running)
    bench.submit("large", WHOLE, **waiting)
    assert (bench.moved(), bench.phases()["large"]) == ([], "Queued")


def test_nothing_moves_without_a_destination():
    bench = Bench(fleet(WHOLE, 3), policy=Policy(defragment=True))
    for index in range(3):
        bench.can_save.add(f"job{index}")
        bench.submit(f"job{index}", HALF, checkpoints=True)
        bench.submit(f"fixed{index}", "h100-1")
        bench.submit(f"filler{index}", "h100-1", 3)
    for name in ("filler0", "filler1", "filler2", "fixed0"):
        bench.finish(name)
    bench.submit("large", WHOLE)
    assert (bench.moved(), bench.phases()["large"]) == ([], "Queued")


def test_a_job_is_moved_only_so_often_whoever_leads():
    bench = scattered()
    bench["left"].moves = bench["right"].moves = MOST_MOVES
    bench.change_leader()
    bench.submit("large", WHOLE)
    assert bench.moved() == []


def test_a_move_spares_a_job_that_could_be_evicted():
    bench = scattered()
    bench.submit("large", WHOLE, priority=1)
    assert (bench.moved(), bench.evicted()) == (["right"], [])


@pytest.mark.parametrize(("quota", "stage"), [(0, "Claimed"), (8, "Bound")])
def test_a_replica_cuts_a_movers_save_short_only_if_a_quota_covers_it(quota, stage):
    bench = scattered()
    bench.define("serving", quota={"h100": quota})
    bench.ignored.add(act.Save)
    bench.serve(WHOLE, "chat", queue="serving")
    bench.wait(bench.settings.serving_save_timeout + 1)
    assert (bench.moved(), bench.replicas()) == (["right"], {"chat": stage})


def test_the_destination_is_not_given_to_another_job():
    bench = half_way()
    bench.submit("small", HALF)
    bench.save("right")
    assert (bench.running(), bench.phases()["small"]) == ({"left", "right", "large"}, "Queued")


def test_a_new_leader_finishes_the_move():
    bench = half_way()
    bench.change_leader()
    assert (bench.running(), bench.moved()) == ({"left", "right", "large"}, ["right"])
    assert bench.view("right").attempts[0].cause is Cause.MOVED


def test_a_move_that_only_the_waiting_job_recorded_evicts_nobody():
    bench = scattered()
    before = bench.core.record("right", 1)
    bench.ignored.add(act.Save)
    bench.submit("large", WHOLE)
    bench.ignored.clear()
    bench.change_leader({"right": before})
    assert (bench.running(), bench.evicted()) == ({"left", "right", "large"}, [])


def test_a_mover_whose_destination_fails_is_first_in_line():
    bench = half_way()
    destination = bench["right"].spares[0].hosts[0]
    bench.fail(destination)
    bench.save("right")
    assert (bench.running(), bench["right"].first_in_line) == ({"large"}, True)
    bench.repair(destination)
    assert bench.running() == {"left", "right", "large"}


@pytest.mark.parametrize(("leaves", "stays"), [("large", "right"), ("right", "large")])
def test_either_job_may_be_cancelled_in_the_middle(leaves, stays):
    bench = half_way()
    bench.edit(leaves, cancel=True)
    bench.tell(ev.Saved("right", 1, 10))
    bench.wait(60)
    assert (bench.running(), bench[leaves].owned) == ({"left", stays}, {})
