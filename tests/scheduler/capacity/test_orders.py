"""What becomes of a request: the providers' traps, timeouts, and changes of leader."""

import gc
import sys

import pytest

from sliceway.scheduler import Answer, Method, Policy
from sliceway.scheduler import events as ev
from sliceway.scheduler.capacity.orders import FIRST_BACK_OFF_SECONDS
from sliceway.topology.host import Health
from tests.support.renting import TIMEOUT, RentingBench, source

BY_REQUEST = {"method": Method.PROVISIONING_REQUEST}


def test_provisioned_starts_nothing_and_does_not_stop_the_clock():
    bench = RentingBench(source(**BY_REQUEST))
    bench.submit("a", "v5e-16")
    bench.answer("a", Answer.PROVISIONED, "CapacityIsFound")
    assert (bench.running(), bench.asks("a")) == (set(), ["pool"])
    assert bench.why("a").message.endswith("the provider says: CapacityIsFound")
    bench.wait(TIMEOUT)
    assert "pool gave no whole slice within 30m (CapacityIsFound)" in bench.why("a").message


def test_pool_counts_only_once_its_last_host_is_ready():
    bench = RentingBench()
    bench.submit("a", "v5e-16", 2)
    *first, last = bench.new_domain()
    bench.tell(*map(ev.HostChanged, first))
    assert (len(bench.asks("a")), bench.holds("a")) == (2, 0)
    bench.tell(ev.HostChanged(last), bench.host_change(first[0].name, health=Health.FAILED))
    assert (len(bench.asks("a")), bench.holds("a")) == (2, 0)
    bench.repair(first[0].name)
    assert (len(bench.asks("a")), bench.holds("a")) == (1, 1)


@pytest.mark.parametrize("nodes_first", [False, True])
def test_arrival_withdraws_the_request_that_was_provisioned_and_leaves_the_other_in_line(nodes_first):
    bench = RentingBench(source(**BY_REQUEST))
    bench.submit("a", "v5e-16", 2)
    waiting, _ = bench.requests("a")
    steps = [lambda: bench.answer("a", Answer.PROVISIONED, which=1), bench.deliver]
    for step in reversed(steps) if nodes_first else steps:
        step()
    assert bench.requests("a") == (waiting,)


@pytest.mark.parametrize("answer", [Answer.DECLINED, Answer.FAILED])
def test_next_entry_is_asked_after_a_stock_out(answer):
    bench = RentingBench(source("spot"), source("flex"))
    bench.submit("a", "v5e-16")
    bench.answer("a", answer, "out of stock")
    assert bench.asks("a") == ["flex"]
    assert "spot refused (out of stock)" in bench.why("a").message


def test_last_entry_that_keeps_trying_keeps_its_request():
    bench = RentingBench(source("spot"), source("flex"))
    bench.submit("a", "v5e-16")
    bench.answer("a", Answer.DECLINED)
    requests = bench.requests("a")
    bench.answer("a", Answer.DECLINED, "out of stock")
    assert bench.requests("a") == requests


def test_elastic_job_starts_with_what_came_by_the_timeout():
    bench = RentingBench()
    bench.submit("a", "v5e-16", 3, min_slices=2)
    bench.deliver()
    bench.deliver()
    bench.wait(TIMEOUT - 1)
    assert bench.running() == set()
    bench.wait(1)
    assert (bench.running(), len(bench["a"].slices)) == ({"a"}, 2)


def test_job_lets_its_slices_go_at_the_timeout_and_backs_off_for_longer_each_time():
    bench = RentingBench()
    bench.submit("a", "v5e-16", 2)
    hosts = bench.deliver()
    for pause in (FIRST_BACK_OFF_SECONDS, 2 * FIRST_BACK_OFF_SECONDS):
        bench.wait(TIMEOUT)
        assert (bench.asks("a"), bench.holds("a")) == ([], 0)
        bench.take_back(hosts)
        bench.wait(pause - 1)
        assert bench.asks("a") == []
        assert "it asks again at" in bench.why("a").message
        bench.wait(1)
        assert len(bench.asks("a")) == 2


def test_pause_is_never_longer_than_the_timeout():
    bench = RentingBench(source(timeout=10))
    bench.submit("a", "v5e-16")
    bench.answer("a", Answer.FAILED)
    assert bench.asks("a") == []
    bench.wait(10)
    assert bench.asks("a") == ["pool"]


def test_revoked_early_slice_is_asked_for_again():
    bench = RentingBench()
    bench.submit("a", "v5e-16", 2)
    bench.take_back(bench.deliver())
    assert (len(bench.asks("a")), bench.holds("a")) == (2, 0)


def test_new_leader_keeps_the_requests_the_held_slices_and_the_deadline():
    bench = RentingBench()
    bench.submit("a", "v5e-16", 3)
    bench.deliver()
    bench.wait(TIMEOUT - 10)
    before = bench.core.nodes_wanted("a")
    bench.change_leader()
    assert bench.core.nodes_wanted("a") == before
    bench.wait(10)
    assert (bench.asks("a"), bench.holds("a")) == ([], 0)


@pytest.mark.parametrize("sources", [(), (source("other"),)])
def test_new_leader_drops_the_requests_of_an_entry_that_has_gone(sources):
    bench = RentingBench()
    bench.submit("a", "v5e-16", 2)
    bench.deliver()
    bench.policy = Policy(capacity=sources)
    bench.change_leader()
    assert (bench.asks("a"), bench.holds("a")) == ([each.key for each in sources], len(sources))


@pytest.mark.slow
def test_memory_stays_flat_over_ten_thousand_pools():
    bench = RentingBench(source(accelerator="v5e-4", most=20))

    def blocks_after(pools):
        for _ in range(pools // 20):
            name = f"job-{bench.now}"
            bench.submit(name, "v5e-4", 20)
            hosts = [host for _ in range(20) for host in bench.new_domain()]
            bench.tell(*map(ev.HostChanged, hosts))
            bench.finish(name)
            bench.tell(ev.Deleted(name))
            bench.take_back(hosts)
            bench.wait(60)
            bench.core.take_changed()
            bench.log.clear()
        gc.collect()
        return sys.getallocatedblocks()

    # Anything that is kept for each of the 8,000 pools or 400 jobs takes at least one block.
    warm = blocks_after(2000)
    assert blocks_after(8000) - warm < 300
    assert not bench.state.fleet.domains
