"""What jobs ask autoscalers for."""

from dataclasses import replace

import pytest

from sliceway.scheduler import QueueSpec
from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev
from sliceway.topology.constraints import Constraints, Requirement
from tests.support.core import fleet
from tests.support.renting import TIMEOUT, RentingBench, source


def test_job_asks_only_for_what_is_missing_and_holds_the_rest():
    bench = RentingBench(hosts=fleet("v5e-16", 1))
    bench.submit("a", "v5e-16", 3, spare_slices=1)
    assert (bench.asks("a"), bench.holds("a"), bench.actions(act.Launch)) == (["pool", "pool"], 1, [])
    assert (bench.why("a").reason, bench.why("a").message) == (
        "Provisioning",
        "needs 3 x v5e-16 and holds 1; "
        "asking pool for 2 since 1970-01-01T00:00:00Z, until 1970-01-01T00:30:00Z",
    )
    bench.deliver()
    assert (bench.asks("a"), bench.holds("a")) == (["pool"], 2)
    bench.deliver()
    assert (bench.running(), bench.asks("a"), bench.holds("a")) == ({"a"}, [], 0)


def test_nothing_is_rented_until_the_program_has_compiled():
    bench = RentingBench()
    bench.ignored.add(act.Compile)
    bench.submit("a", "v5e-16", precompiles=True)
    assert bench.asks("a") == []
    bench.tell(ev.Compiled("a", 1))
    assert bench.asks("a") == ["pool"]


def test_requests_count_against_a_queues_limit():
    bench = RentingBench(queues=[QueueSpec("team", limit={"v5e": 48})])
    for name in "ab":
        bench.submit(name, "v5e-16", 2, queue="team")
    assert (len(bench.asks("a")), len(bench.asks("b"))) == (2, 0)


def test_requests_of_sibling_queues_count_against_their_parents_limit():
    children = [QueueSpec(name, parent="lab") for name in "ab"]
    bench = RentingBench(queues=[QueueSpec("lab", limit={"v5e": 48}), *children])
    for name in "ab":
        bench.submit(name, "v5e-16", 2, queue=name)
    assert (len(bench.asks("a")), len(bench.asks("b"))) == (2, 0)
    bench.deliver()
    assert (len(bench.asks("a")), len(bench.asks("b"))) == (1, 0)


@pytest.mark.parametrize("owned", [0, 1, 2])
def test_job_rents_what_it_needs_while_a_lending_limit_keeps_the_owned_chips(owned):
    keeper = QueueSpec("serving", quota={"v5e": 32}, lending_limit={"v5e": 0})
    bench = RentingBench(hosts=fleet("v5e-16", owned), queues=[keeper])
    bench.submit("a", "v5e-16", 2)
    assert (len(bench.asks("a")), bench.holds("a"), bench.why("a").reason) == (2, 0, "Provisioning")
    bench.deliver()
    assert (len(bench.asks("a")), bench.holds("a")) == (1, 1)
    bench.change_leader()
    bench.deliver()
    assert (bench.running(), bench.asks("a")) == ({"a"}, [])
    bench.submit("b", "v5e-16")
    assert (bench.running(), bench.asks("b")) == ({"a"}, ["pool"])


def test_job_that_no_domain_could_hold_whole_rents_nothing():
    bench = RentingBench(source(accelerator="gb200-72"))
    bench.submit("large", "gb200-40", 2, within="domain")
    bench.submit("small", "gb200-36", 2, within="domain")
    assert (bench.asks("large"), bench.asks("small")) == ([], ["pool"])
    assert "has room for it in one domain" in bench.why("large").message


def test_early_slice_counts_in_quota_and_in_the_ledger():
    bench = RentingBench(queues=[QueueSpec("team", quota={"v5e": 64})])
    bench.submit("a", "v5e-16", 2, queue="team")
    bench.wait(100)
    bench.deliver()
    bench.wait(50)
    assert bench.core.queues()["team"].used == {"v5e": 16}
    assert {key.value: n for key, n in bench.view("a").seconds.items() if n} == {
        "queued": 100,
        "starting": 50,
    }


def test_job_that_max_slices_could_never_complete_rents_nothing():
    bench = RentingBench(source(most=2))
    bench.submit("large", "v5e-16", 3)
    bench.submit("small", "v5e-16", 1)
    assert (bench.asks("large"), bench.asks("small")) == ([], ["pool"])
    assert bench.why("large").message.endswith("maxSlices lets capacity add 1 more")


def test_two_jobs_do_not_split_the_last_slices_between_them():
    bench = RentingBench(source(most=3))
    for name in "ab":
        bench.submit(name, "v5e-16", 2)
    assert (len(bench.asks("a")), len(bench.asks("b"))) == (2, 0)


def test_entry_of_another_shape_or_with_other_labels_is_not_asked():
    bench = RentingBench(source("large", "v5e-256"), source("spot"), source("reserved"))
    bench.submit("a", "v5e-16", constraints=Constraints((Requirement("pool", "In", ("reserved",)),)))
    bench.submit("b", "v5e-8")
    assert (bench.asks("a"), bench.asks("b")) == (["reserved"], [])
    assert "no entry of capacity has its shape" in bench.why("b").message


def test_nobody_is_evicted_for_a_job_whose_nodes_may_still_come():
    bench = RentingBench(hosts=fleet("v5e-16", 1))
    bench.submit("low", "v5e-16")
    bench.submit("high", "v5e-16", priority=1)
    bench.wait(TIMEOUT - 1)
    assert (bench.evicted(), bench.asks("high")) == ([], ["pool"])
    bench.wait(1)
    assert (bench.evicted(), bench.running()) == (["low"], {"high"})


def test_job_goes_on_shrunk_while_it_asks_for_a_lost_slices_replacement():
    bench = RentingBench(source(most=2))
    bench.can_save.add("a")
    bench.submit("a", "v5e-16", 2, min_slices=1, checkpoints=True)
    bench.deliver()
    bench.fail(bench.deliver()[0].name)
    assert (bench.running(), len(bench["a"].slices), bench.asks("a")) == ({"a"}, 1, ["pool"])
    bench.deliver()
    bench.save("a")
    bench.wait(600)
    assert (bench.running(), len(bench["a"].slices), bench.asks("a")) == ({"a"}, 2, [])


def test_job_with_a_within_asks_for_one_slice_and_then_for_its_neighbours():
    bench = RentingBench()
    bench.submit("a", "v5e-16", 3, within="block")
    assert [each.near for each in bench.requests("a")] == [""]
    hosts = bench.deliver()
    assert [each.near for each in bench.requests("a")] == 2 * [hosts[0].name]


@pytest.mark.parametrize("how", ["cancel", "suspend", "delete"])
def test_job_that_stops_waiting_keeps_no_request_and_no_slice(how):
    bench = RentingBench()
    job = bench.submit("a", "v5e-16", 2)
    bench.deliver()
    bench.log.clear()
    bench.tell(ev.Deleted("a") if how == "delete" else ev.Edited("a", replace(job.spec, **{how: True})))
    assert (bench.asks("a"), bench.holds("a")) == ([], 0)
    assert act.ProvisionNodes("a") in bench.log
    bench.submit("b", "v5e-16")
    assert bench.running() == {"b"}
