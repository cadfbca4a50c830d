"""Queues with parents and lending limits."""

from itertools import permutations

import pytest

from sliceway.scheduler import QueueSpec
from sliceway.scheduler import events as ev
from sliceway.scheduler.queues.tree import MAX_DEPTH
from tests.support.core import Bench, fleet

HOST = "v5e-4"


def queue(name, quota=0, parent=None, limit=None, lends=None, **spec):
    """Amounts in hosts."""

    def chips(hosts):
        return {} if hosts is None else {"v5e": 4 * hosts}

    return QueueSpec(name, chips(quota), chips(limit), parent=parent, lending_limit=chips(lends), **spec)


def flood(bench, name, jobs):
    for index in range(jobs):
        bench.submit(f"{name}{index}", HOST, queue=name)


def holders(bench):
    return "".join(sorted(name[0] for name in bench.running()))


def problems(bench):
    return {name: view.problem for name, view in bench.core.queues().items() if view.problem}


def test_idle_quota_goes_to_a_sibling_before_a_stranger():
    bench = Bench(fleet(HOST, 4), [queue("org"), queue("a", 0, "org"), queue("b", 3, "org"), queue("x", 1)])
    flood(bench, "x", 4)
    flood(bench, "a", 4)
    assert holders(bench) == "aaax"
    flood(bench, "b", 2)
    assert holders(bench) == "abbx"


def test_a_branch_gains_no_share_by_having_more_queues():
    bench = Bench(fleet(HOST, 6), [queue("org"), *(queue(name, 0, "org") for name in "abc"), queue("x")])
    for name in "abcx":
        flood(bench, name, 6)
    assert holders(bench) == "abcxxx"


def test_a_parents_limit_binds_its_children_together():
    bench = Bench(fleet(HOST, 4), [queue("org", limit=2), queue("a", 0, "org"), queue("b", 0, "org")])
    bench.submit("a0", HOST, queue="a")
    flood(bench, "b", 2)
    assert holders(bench) == "ab"
    assert "queue org, which b is under, has a limit of 8 v5e chips and uses 8" in bench.why("b1").message
    org = bench.core.queues()["org"]
    assert (org.used, org.running, org.waiting) == ({"v5e": 8}, 2, 1)
    bench.submit("stranger", HOST, 2)
    assert "stranger" in bench.running()


def test_a_child_reclaims_under_a_full_parent_though_the_fleet_has_room():
    bench = Bench(fleet(HOST, 4), [queue("org", limit=2), queue("a", 0, "org"), queue("b", 2, "org")])
    flood(bench, "a", 2)
    flood(bench, "b", 2)
    assert holders(bench) == "bb"


def test_a_lending_limit_keeps_chips_idle_for_their_owner():
    bench = Bench(fleet(HOST, 4), [queue("a", 4, lends=1), queue("x")])
    flood(bench, "x", 2)
    assert holders(bench) == "x"
    assert "the lendingLimit of queue a keeps idle" in bench.why("x1").message
    flood(bench, "a", 3)
    assert (holders(bench), bench.evicted()) == ("aaax", [])
    bench.submit("all", HOST, queue="a")
    assert bench.evicted() == ["x0"]


def test_a_parents_lending_limit_binds_strangers_and_not_its_children():
    queues = [queue("org", lends=0), queue("a", 0, "org"), queue("b", 2, "org"), queue("x")]
    bench = Bench(fleet(HOST, 3), queues)
    flood(bench, "x", 3)
    assert holders(bench) == "x"
    flood(bench, "a", 2)
    assert (holders(bench), bench.evicted()) == ("aax", [])


def test_an_elastic_job_does_not_grow_onto_kept_chips():
    bench = Bench(fleet(HOST, 4), [queue("a", 4, lends=2)])
    bench.submit("elastic", HOST, 4, min_slices=1)
    bench.wait(3600)
    assert len(bench["elastic"].slices) == 2


def test_lowering_a_limit_or_a_lending_limit_evicts_nobody():
    bench = Bench(fleet(HOST, 2), [queue("org"), queue("a", 0, "org"), queue("x", 2)])
    flood(bench, "a", 2)
    bench.tell(ev.QueueChanged(queue("org", limit=0)), ev.QueueChanged(queue("x", 2, lends=0)))
    bench.change_leader()
    assert holders(bench) == "aa"


@pytest.mark.parametrize("order", list(permutations("abc")))
def test_a_cycle_is_reported_on_its_queues_and_holds_up_no_other(order):
    parents = {"a": "b", "b": "a", "c": "a"}
    bench = Bench(fleet(HOST, 2), [queue("x"), *(queue(name, 0, parents[name]) for name in order)])
    assert problems(bench) == {
        "a": "its parents form a cycle: a -> b -> a",
        "b": "its parents form a cycle: b -> a -> b",
        "c": "it is under queue a, which is invalid: its parents form a cycle: a -> b -> a",
    }
    flood(bench, "c", 1)
    flood(bench, "x", 1)
    assert holders(bench) == "x"
    bench.define("b")
    assert (problems(bench), holders(bench)) == ({}, "cx")


def test_deleting_a_parent_stops_admissions_and_no_running_job():
    bench = Bench(fleet(HOST, 2), [queue("org", limit=1), queue("a", 1, "org")])
    flood(bench, "a", 2)
    bench.tell(ev.QueueRemoved("org"))
    assert (problems(bench), holders(bench)) == ({"a": "its parent, queue org, does not exist"}, "a")
    bench.define("org")
    assert holders(bench) == "aa"


def test_a_tree_may_be_only_so_deep():
    chain = [queue(f"q{level}", 0, f"q{level - 1}" if level else None) for level in range(MAX_DEPTH + 1)]
    bench = Bench(fleet(HOST, 1), reversed(chain))
    assert list(problems(bench)) == [f"q{MAX_DEPTH}"]
    bench.submit("deep", HOST, queue=f"q{MAX_DEPTH - 1}")
    assert bench.running() == {"deep"}
