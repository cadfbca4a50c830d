"""`spec.after`."""

import pytest

from sliceway.scheduler import Reason
from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev
from sliceway.scheduler.persistence import record
from tests.support.core import Bench, fleet


@pytest.fixture
def bench():
    return Bench(fleet("v5e-16", 3))


def test_job_starts_once_all_its_predecessors_have_succeeded(bench):
    bench.submit("a", "v5e-16")
    bench.submit("last", "v5e-16", after=("a", "b"), precompiles=True)
    why = bench.why("last")
    assert (why.reason, why.blocked_by) == (Reason.AWAITING_JOBS, ("default/a", "default/b"))
    assert why.message == "waiting for a, b to succeed; b does not exist yet"

    bench.finish("a")
    bench.core.take_changed()
    bench.submit("b", "v5e-16")
    assert "last" in bench.core.take_changed()
    assert bench.why("last").message == "waiting for b to succeed"
    assert not bench.actions(act.Compile)

    bench.finish("b")
    assert bench.running() == {"last"}


def test_waiting_job_reserves_nothing_and_then_takes_the_place_of_its_age(bench):
    bench.submit("a", "v5e-16")
    bench.submit("big", "v5e-16", 3, after=("a",))
    bench.submit("small", "v5e-16", 2)
    bench.submit("later", "v5e-16")
    assert bench.running() == {"a", "small"}
    bench.finish("a")
    bench.finish("small")
    assert bench.running() == {"big"}


def test_job_of_another_namespace_does_not_count(bench):
    bench.submit("b", "v5e-16", after=("a",))
    bench.submit("a", "v5e-16", namespace="other")
    bench.finish("a")
    assert bench.why("b").message == "waiting for a to succeed; a does not exist yet"


@pytest.mark.parametrize("how", ["failed", "was cancelled", "was deleted"])
def test_job_fails_if_its_predecessor_does_not_succeed(bench, how):
    bench.submit("a", "v5e-16")
    bench.submit("b", "v5e-16", after=("a",), suspend=True)
    if how == "was cancelled":
        bench.edit("a", cancel=True)
    else:
        bench.tell(ev.Rejected("a", "no") if how == "failed" else ev.Deleted("a"))
    why = bench.why("b")
    assert (why.reason, why.message) == (Reason.PREDECESSOR_FAILED, f"it was to run after a, which {how}")


def test_predecessors_that_ended_earlier_count(bench):
    bench.submit("good", "v5e-16")
    bench.submit("bad", "v5e-16", cancel=True)
    bench.finish("good")
    bench.submit("b", "v5e-16", after=("good",))
    bench.submit("c", "v5e-16", after=("good", "bad"))
    assert bench.phases() == {"good": "Succeeded", "bad": "Cancelled", "b": "Running", "c": "Failed"}


def test_failure_goes_down_a_long_chain(bench):
    bench.tell(*(bench.submission(f"j{n + 1}", "v5e-16", after=(f"j{n}",)) for n in range(3000)))
    bench.submit("j0", "v5e-16", cancel=True)
    assert bench.why("j3000").message == "it was to run after j2999, which failed"
    assert not bench.state.chains.followers


def test_success_still_counts_after_a_deletion_and_a_change_of_leader(bench):
    bench.submit("a", "v5e-16", ttl=0)
    bench.submit("b", "v5e-16")
    bench.submit("last", "v5e-16", after=("a", "b"))
    bench.finish("a")
    assert "a" not in bench.jobs
    assert bench.actions(act.PredecessorEnded) == [act.PredecessorEnded("last", "a")]
    bench.change_leader()
    assert bench.why("last").message == "waiting for b to succeed"
    bench.finish("b")
    assert bench.running() == {"last"}


def test_new_leader_sees_an_outcome_that_the_waiting_jobs_record_lacks(bench):
    bench.submit("b", "v5e-16", after=("a",))
    bench.submit("a", "v5e-16")
    stale = record.encode(bench["b"], 1)
    bench.finish("a")
    bench.change_leader({"b": stale})
    assert bench.running() == {"b"}


def test_cycle_fails_its_members_and_is_named(bench):
    for name, after in {"a": "b", "outside": "a", "b": "c", "c": "a", "own": "own"}.items():
        bench.submit(name, "v5e-16", after=(after,))
    assert set(bench.phases().values()) == {"Failed"}
    assert {name: bench.why(name).message for name in bench.jobs} == {
        "a": "spec.after makes a cycle: a after b after c after a",
        "b": "spec.after makes a cycle: b after c after a after b",
        "c": "spec.after makes a cycle: c after a after b after c",
        "outside": "it was to run after a, which failed",
        "own": "spec.after makes a cycle: own after own",
    }
