"""Serving replicas: quota, eviction, hosts and leaders."""

import pytest

from sliceway.scheduler import QueueSpec, ReplicaSpec
from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev
from sliceway.topology.catalogue import BUILTIN
from sliceway.topology.host import Health
from tests.support.core import Bench, fleet

HOST = "h100-8"


def shared(hosts=2):
    return Bench(fleet(HOST, hosts), [QueueSpec("serving", {"h100": 8}), QueueSpec("train", {"h100": 16})])


def why(bench, name):
    return bench.core.explain_replica(name, bench.now)


def test_a_group_is_bound_to_one_whole_slice_and_counted_in_its_queue():
    bench = Bench(fleet("v5e-16", 1), [QueueSpec("serving")])
    bench.serve("v5e-16", "first", "second", queue="serving")
    [bind] = bench.actions(act.Bind)
    assert (bind.replica, set(bind.slice.hosts)) == ("first", set(bench.state.fleet.hosts))
    queue = bench.core.queues()["serving"]
    assert (queue.used, queue.replicas, queue.waiting_replicas) == ({"v5e": 16}, 1, 1)
    assert why(bench, "second").blocked_by == ("default/first",)


def test_only_the_queues_namespaces_may_use_it():
    bench = Bench(fleet(HOST, 2), [QueueSpec("serving", namespaces=frozenset({"shop"}))])
    bench.serve(HOST, "a", queue="serving", namespace="other")
    assert why(bench, "a").message == "queue serving is not open to namespace other"
    spec = ReplicaSpec("b", BUILTIN.shape(HOST), "other", queue="serving")
    bench.tell(ev.ReplicaChanged("b", spec, hosts=(next(iter(bench.state.fleet.hosts)),)))
    assert bench.replicas() == {"a": "Queued"}
    bench.define("serving")
    assert bench.replicas() == {"a": "Bound"}


def test_a_surge_replica_at_full_quota_is_told_why_and_starts_when_an_old_one_ends():
    bench = shared(3)
    bench.submit("job", HOST, 2, queue="train")
    bench.serve(HOST, "old", queue="serving", service="chat", revision="1")
    bench.serve(HOST, "new", queue="serving", service="chat", revision="2")
    assert "would have to borrow" in why(bench, "new").message
    assert "maxUnavailable" in why(bench, "new").message
    bench.tell(ev.ReplicaTerminating("old"))
    assert bench.replicas()["new"] == "Claimed"
    bench.tell(ev.ReplicaGone("old"))
    assert bench.replicas() == {"new": "Bound"}


@pytest.mark.parametrize("queue", ["train", "serving"])
def test_only_replicas_that_borrow_are_evicted(queue):
    bench = shared()
    bench.serve(HOST, "a", "b", queue="serving")
    bench.submit("both", HOST, 2, queue=queue, priority=9)
    assert bench.actions(act.EvictReplica) == []
    bench.tell(ev.Deleted("both"))
    bench.submit("one", HOST, queue=queue, priority=9)
    assert (bench.replicas(), bench.running()) == ({"a": "Bound"}, {"one"})


def test_a_queues_jobs_borrow_before_its_replicas_do():
    bench = shared()
    bench.submit("batch", HOST, queue="serving")
    bench.wait(1000)
    bench.serve(HOST, "a", queue="serving")
    bench.submit("job", HOST, queue="train")
    assert (bench.evicted(), bench.replicas()) == (["batch"], {"a": "Bound"})


@pytest.mark.parametrize("answers", [True, False])
def test_a_refused_eviction_sends_the_preemptor_to_another_victim(answers):
    bench = shared()
    bench.submit("batch", HOST)
    bench.wait(1000)
    bench.serve(HOST, "a")
    bench.protected.add("a")
    bench.ignored |= set() if answers else {act.EvictReplica}
    bench.submit("job", HOST, queue="train")
    bench.wait(bench.settings.stop_timeout)
    assert bench.actions(act.EvictReplica)
    assert (bench.replicas(), bench.running()) == ({"a": "Bound"}, {"job"})


def test_a_refused_eviction_is_explained_and_tried_again_ever_more_slowly():
    bench = shared()
    bench.protected |= {"a", "b"}
    bench.serve(HOST, "a", "b", service="chat")
    bench.submit("job", HOST, queue="train")
    assert "eviction was refused" in bench.why("job").message
    bench.wait(3600)
    assert len(bench.actions(act.EvictReplica)) == 7
    bench.protected.clear()
    bench.wait(3600)
    assert bench.running() == {"job"}


def test_pods_that_never_end_do_not_hold_a_claim_for_ever():
    bench = shared()
    bench.serve(HOST, "stuck")
    bench.submit("first", HOST)
    bench.tell(ev.ReplicaTerminating("stuck"))
    bench.submit("second", HOST)
    bench.finish("first")
    assert bench.why("second").reason == "AwaitingChips"
    bench.wait(60)
    assert bench.running() == {"second"}


def test_a_grace_period_of_years_holds_up_others_only_for_minutes():
    bench = shared()
    bench.serve(HOST, "slow", grace=10**9)
    bench.submit("first", HOST, queue="train")
    bench.ignored.add(act.EvictReplica)
    bench.submit("second", HOST, queue="train")
    assert [each.longest_grace for each in bench.actions(act.EvictReplica)] == [600]
    bench.tell(ev.ReplicaTerminating("slow"))
    bench.finish("first")
    bench.wait(600 + bench.settings.stop_timeout)
    assert bench.running() == {"second"}


@pytest.mark.parametrize("health", [Health.FAILED, Health.DRAINING])
def test_a_bound_replica_on_a_bad_host_is_left_to_kubernetes(health):
    bench = shared()
    bench.serve(HOST, "a", queue="serving")
    [host] = bench.core.replica("a").slice.hosts
    bench.set_health(host, health)
    assert (bench.actions(act.EvictReplica), host in why(bench, "a").message) == ([], True)
    bench.tell(ev.ReplicaTerminating("a"))
    bench.serve(HOST, "b", queue="serving")
    assert bench.replicas()["b"] == "Bound"


def test_a_new_leader_adopts_bound_replicas_and_binds_none_again():
    bench = shared()
    bench.serve("h100-4", "a", "b", "c", "d", "e", queue="serving")
    before = [(each.stage, each.slice) for each in bench.core.list_replicas()]
    bench.change_leader()
    assert [(each.stage, each.slice) for each in bench.core.list_replicas()] == before
    assert (len(bench.actions(act.Bind)), bench.core.queues()["serving"].used) == (4, {"h100": 16})
