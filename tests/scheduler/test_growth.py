"""The work for each event does not grow with what else there is. `benchmarks/growth.py` times the same."""

import sys

import pytest

from benchmarks import growth
from sliceway.scheduler import events
from sliceway.scheduler.queues import equivalence
from sliceway.scheduler.timers import SPARE_ENTRIES, Timer, Timers
from tests.support.core import Bench, fleet


def steps_taken(case, n):
    """Calls of functions, and items from generators."""
    steps = 0

    def count(*_):
        nonlocal steps
        steps += 1

    before = sys.gettrace()
    sys.settrace(count)
    try:
        case(n)
    finally:
        sys.settrace(before)
    return steps


@pytest.mark.parametrize("case", growth.CASES, ids=lambda case: case.__name__)
def test_four_times_as_many_take_about_four_times_the_steps(case):
    assert steps_taken(case, 160) < 5.5 * steps_taken(case, 40)


def test_a_timer_that_is_cleared_and_set_again_leaves_no_entries_behind():
    timers = Timers()
    timers.set(Timer.TTL, "other", 0.5)
    for when in range(1, 1000):
        timers.clear("job", Timer.COMPILE)
        timers.set(Timer.COMPILE, "job", when)
    assert len(timers._heap) <= 4 + SPARE_ENTRIES
    assert timers.pop_due(998) == (Timer.TTL, "other")
    assert (timers.pop_due(998), timers.next(), len(timers._heap)) == (None, 999, 1)


def test_a_short_time_limit_is_found_far_down_a_class(monkeypatch):
    monkeypatch.setattr(equivalence, "CHUNK", 2)
    bench = Bench(fleet("v5e-16", 2))
    bench.submit("running", "v5e-16", time_limit=100)
    bench.submit("blocked", "v5e-16", 2)
    limits = {f"j{index}": 50 if index in (13, 17) else 200 for index in range(20)}
    bench.tell(*(bench.submission(name, "v5e-16", time_limit=limit) for name, limit in limits.items()))
    assert bench.running() == {"running", "j13"}
    bench.finish("j13")
    assert bench.running() == {"running", "j17"}


def test_the_counts_for_status_follow_the_jobs():
    bench = Bench(fleet("v5e-16", 1))
    bench.define("default")
    for name in ("done", "deleted", "running", "waiting", "also-waiting"):
        bench.submit(name, "v5e-16")
    core = bench.core
    assert (core.unfinished_count(holding_chips=True), core.unfinished_count(holding_chips=False)) == (1, 4)
    bench.finish("done")
    bench.tell(events.Deleted("deleted"))
    counts = {phase.value: count for (_, phase), count in core.jobs_by_phase().items()}
    assert counts == {"Succeeded": 1, "Running": 1, "Queued": 2}
    assert (core.unfinished_count(holding_chips=True), core.unfinished_count(holding_chips=False)) == (1, 2)
    assert (core.queues()["default"].running, core.queues()["default"].waiting) == (1, 2)
    assert [job.id for job in core.started_jobs(bench.now)] == ["running"]
    assert len(core.take_changed()) == 5
    assert [core.take_reexplained(1) for _ in range(3)] == [["waiting"], ["also-waiting"], []]
