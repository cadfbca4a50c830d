"""Queues: quota, limits, lending, reclaim, fair share, reservation and backfill."""

from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev
from sliceway.scheduler.model.spec import QueueSpec
from tests.support.core import Bench, fleet

HOST = "v5e-4"


def queue(name, quota=0, limit=None, **spec):
    """Quota and limit in hosts."""
    return QueueSpec(name, {"v5e": 4 * quota}, {} if limit is None else {"v5e": 4 * limit}, **spec)


def test_idle_quota_is_lent_and_reclaimed_whatever_the_borrowers_priority():
    bench = Bench(fleet(HOST, 4), [queue("a", 2), queue("b", 2)])
    bench.submit("own", HOST, 2, queue="a", priority=100)
    bench.wait(10)
    bench.submit("borrowed", HOST, 2, queue="a", priority=100)
    bench.wait(10)
    bench.submit("owner", HOST, 2, queue="b")
    assert (bench.evicted(), bench.running()) == (["borrowed"], {"own", "owner"})


def test_reclaim_takes_only_what_was_borrowed_even_if_more_would_be_cheaper():
    bench = Bench(fleet(HOST, 5), [queue("a", 4), queue("b", 1)])
    bench.submit("large", HOST, 4, queue="a", checkpoints=True)
    bench.submit("small", HOST, queue="a")
    bench.wait(1000)
    bench.save("large")
    bench.submit("owner", HOST, queue="b")
    assert bench.evicted() == ["small"]


def test_a_gang_that_straddles_its_quota_is_reclaimed_if_nothing_else_will_do():
    bench = Bench(fleet(HOST, 4), [queue("a", 2), queue("b", 2)])
    bench.submit("straddles", HOST, 3, queue="a")
    bench.submit("owner", HOST, 2, queue="b")
    assert (bench.evicted(), bench.running()) == (["straddles"], {"owner"})


def test_priority_never_evicts_across_queues():
    bench = Bench(fleet(HOST, 2), [queue("a", 2), queue("b")])
    bench.submit("low", HOST, 2, queue="a")
    bench.submit("high", HOST, queue="b", priority=100)
    assert (bench.evicted(), bench.running()) == ([], {"low"})


def test_a_job_may_evict_its_own_queue_and_reclaim_together():
    bench = Bench(fleet(HOST, 4), [queue("a", 4), queue("b")])
    bench.submit("low", HOST, 2, queue="a")
    bench.submit("borrower", HOST, 2, queue="b")
    bench.submit("high", HOST, 4, queue="a", priority=9)
    assert (bench.evicted(), bench.running()) == (["low", "borrower"], {"high"})


def test_lent_chips_are_shared_by_weight():
    bench = Bench(fleet(HOST, 8), [queue("a", weight=3), queue("b", weight=1)])
    for name in "ba":
        for index in range(8):
            bench.submit(f"{name}{index}", HOST, queue=name)
    assert sorted(name[0] for name in bench.running()) == list("aaaaaabb")


def test_a_limit_holds_back_its_own_queue_and_no_other():
    bench = Bench(fleet(HOST, 4), [queue("a", limit=2), queue("b")])
    bench.submit("first", HOST, queue="a")
    bench.submit("second", HOST, 2, queue="a")
    bench.submit("never", HOST, 3, queue="a")
    bench.submit("other", HOST, 3, queue="b")
    assert bench.running() == {"first", "other"}
    assert (
        bench.why("second").message
        == "needs 2 x v5e-4 (8 chips); queue a has a limit of 8 v5e chips and uses 4"
    )
    assert bench.why("never").reason == "OverLimit"


def test_a_higher_priority_evicts_to_stay_under_the_limit_though_chips_are_free():
    bench = Bench(fleet(HOST, 4), [queue("a", limit=1)])
    bench.submit("low", HOST, queue="a")
    bench.submit("high", HOST, queue="a", priority=9)
    assert (bench.evicted(), bench.running()) == (["low"], {"high"})


def test_a_missing_or_forbidden_queue_is_waited_for_and_running_jobs_outlive_theirs():
    bench = Bench(fleet(HOST, 2))
    bench.submit("job", HOST, queue="a", namespace="team")
    assert bench.why("job").message == "queue a does not exist"
    bench.define("a", namespaces=frozenset({"other"}))
    assert bench.why("job").message == "queue a is not open to namespace team"
    bench.define("a")
    bench.tell(ev.QueueRemoved("a"))
    assert bench.running() == {"job"}


def test_a_job_too_big_for_the_fleet_reserves_nothing():
    bench = Bench(fleet(HOST, 2))
    bench.submit("huge", HOST, 100_000, priority=9)
    bench.submit("small", HOST)
    assert bench.running() == {"small"}


def test_a_job_passes_on_chips_that_the_blocked_one_cannot_use():
    bench = Bench(fleet("v5e-16", 2) + fleet(HOST, 1))
    bench.submit("running", "v5e-16")
    bench.submit("blocked", "v5e-16", 2)
    bench.submit("same-shape", "v5e-16")
    bench.submit("other-shape", HOST)
    assert bench.running() == {"running", "other-shape"}
    assert bench.why("same-shape").reason == "Reserved"


def test_a_blocked_borrower_cannot_keep_another_queue_from_its_quota():
    bench = Bench(fleet(HOST, 3), [queue("a", 1), queue("b", 2)])
    bench.submit("running", HOST, queue="a")
    bench.submit("blocked", HOST, 3, queue="a")
    bench.submit("owner", HOST, queue="b")
    assert bench.running() == {"running", "owner"}


def test_a_compiling_job_holds_no_chips_and_keeps_its_place_in_line():
    bench = Bench(fleet(HOST, 1))
    bench.ignored.add(act.Compile)
    bench.submit("compiles", HOST, precompiles=True)
    bench.submit("meanwhile", HOST)
    bench.submit("later", HOST)
    assert bench.phases() == {"compiles": "Compiling", "meanwhile": "Running", "later": "Queued"}
    bench.tell(ev.Compiled("compiles", 1))
    bench.finish("meanwhile")
    assert bench.running() == {"compiles"}


def test_changing_priority_or_queue_takes_effect_at_once():
    bench = Bench(fleet(HOST, 1), [queue("a", 1)])
    bench.submit("first", HOST)
    bench.submit("second", HOST)
    bench.edit("second", priority=9)
    assert bench.running() == {"second"}
    bench.edit("first", queue="a")
    assert (bench.evicted(), bench.running()) == (["first", "second"], {"first"})


def test_within_waits_for_one_block_that_holds_the_whole_gang():
    bench = Bench(fleet(HOST, 4, per_block=2))
    for name in "abc":
        bench.submit(name, HOST)
    bench.finish("a")
    bench.submit("close", HOST, 2, within="block")
    assert "2 free (at most 1 in one block)" in bench.why("close").message
    bench.finish("c")
    assert bench.domains("close") == ["v5e-4-2-0", "v5e-4-3-0"]


def test_elastic_jobs_of_two_queues_do_not_reclaim_each_other_for_ever():
    bench = Bench(fleet(HOST, 2), [queue("a", 1), queue("b", 1)])
    bench.submit("first", HOST, 2, min_slices=1, queue="a")
    bench.submit("second", HOST, 2, min_slices=1, queue="b")
    assert (bench.shrunk(), len(bench["first"].slices), len(bench["second"].slices)) == (["first"], 1, 1)
    assert bench.evicted() == []
