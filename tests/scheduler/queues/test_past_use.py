"""With `fairShare`, past borrowing orders the queues."""

import math

import pytest

from sliceway.scheduler import Borrower, Policy, QueueSpec
from tests.support.core import Bench, fleet

HOST = "v5e-4"
HALF_LIFE = 1000


def after_borrowing(half_life=HALF_LIFE, quota=0):
    """Queue `a` has had the only host for one half-life. Then another job took it."""
    queues = [QueueSpec("a", {"v5e": quota}), QueueSpec("b")]
    bench = Bench(fleet(HOST, 1), queues, Policy(fair_share_half_life=half_life))
    bench.submit("earlier", HOST, queue="a")
    bench.wait(HALF_LIFE)
    bench.finish("earlier")
    bench.submit("blocker", HOST)
    return bench


def next_to_start(bench):
    bench.submit("older", HOST, queue="a")
    bench.submit("newer", HOST, queue="b")
    bench.finish("blocker")
    [name] = bench.running()
    return name


def test_the_queue_that_borrowed_less_goes_first():
    assert next_to_start(after_borrowing()) == "newer"
    assert next_to_start(after_borrowing(half_life=None)) == "older"


def test_use_within_quota_is_not_counted():
    assert after_borrowing(quota=4).core.queues()["a"].past_use == {}


def test_it_halves_in_each_half_life_and_is_forgotten_in_the_end():
    bench = after_borrowing()
    record = bench.core.queues()["a"].past_use[Borrower("v5e")]
    borrowed = 4 * HALF_LIFE / math.log(2) / 2
    assert record.by(bench.now, HALF_LIFE) == pytest.approx(borrowed)
    assert record.by(bench.now + HALF_LIFE, HALF_LIFE) == pytest.approx(borrowed / 2)
    bench.wait(20 * HALF_LIFE)
    assert next_to_start(bench) == "older"


def test_a_new_leader_remembers_it():
    bench = after_borrowing()
    bench.change_leader()
    assert next_to_start(bench) == "newer"


def test_it_never_evicts():
    bench = after_borrowing()
    bench.finish("blocker")
    bench.submit("again", HOST, queue="a")
    bench.submit("waits", HOST, queue="b")
    bench.wait(10 * HALF_LIFE)
    bench.submit("wakes-the-scheduler", HOST, queue="b")
    assert (bench.running(), bench.evicted()) == ({"again"}, [])
