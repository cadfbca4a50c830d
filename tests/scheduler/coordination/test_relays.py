from functools import partial

from sliceway.scheduler import JobSpec, Scheduler
from sliceway.scheduler import events as ev
from sliceway.scheduler.coordination import Coordinator, PodKey, orders, reports
from sliceway.topology.catalogue import BUILTIN
from sliceway.topology.synthetic import synthetic_hosts


class Gang:
    """A launched job's coordinator. Pods are known by their place in the gang, and connections by number."""

    def __init__(self, accelerator, slices, new_leader=False):
        shape, core = BUILTIN.shape(accelerator), Scheduler()
        for host in synthetic_hosts(shape, slices):
            core.handle(ev.HostChanged(host), 0)
        core.handle(ev.Submitted("job", JobSpec("job", shape, slices=slices)), 0)
        before, actions = core.job("job", 0), core.decide(0)
        job = core.job("job", 0)
        self.coordinator = Coordinator(job if new_leader else before, 1, partial(core.is_written_off, "job"))
        self.coordinator.perform(job, [] if new_leader else actions, 0)
        self.pods = [PodKey(slice_.serial, host) for slice_ in job.slices for host in slice_.hosts]

    def connect(self, connection, pod, relay=None, port=9000, sequence=0):
        hello = reports.Hello(self.pods[pod], 0, f"127.1.0.{pod}", port=port, sequence=sequence)
        return self.coordinator.connected(connection, hello, 0, relay)

    def routes(self):
        _, sends = self.coordinator.take()
        return {
            to: send.order.relay for send in sends if isinstance(send.order, orders.Route) for to in send.to
        }

    def firsts(self):
        return [place for place, pod in enumerate(self.pods) if self.coordinator.may_relay(pod)]


def test_a_group_has_at_most_64_hosts_small_slices_share_one_and_small_jobs_have_none():
    assert Gang("v5e-256", 3).firsts() == [0, 64, 128]
    assert Gang("v5e-16", 20).firsts() == [0, 64]
    assert Gang("v5p-1024", 1).firsts() == [0, 64]
    assert Gang("v5e-16", 1).firsts() == []


def test_the_first_agent_becomes_the_relay_and_the_others_are_sent_to_it_once_it_is():
    gang = Gang("v5e-32", 1)
    gang.connect(10, 3)
    gang.connect(11, 4)
    assert gang.routes() == {10: ""}
    gang.connect(12, 3, relay=12)
    gang.connect(13, 5)
    assert gang.routes() == {11: "127.1.0.3:9000", 13: "127.1.0.3:9000"}
    assert gang.coordinator.relay_of(gang.pods[7]) == "127.1.0.3:9000"


def test_another_agent_takes_over_when_the_candidate_or_the_relay_goes():
    gang = Gang("v5e-32", 1)
    for pod in range(3):
        gang.connect(pod, pod)
    gang.coordinator.disconnected(0, 0)
    assert gang.routes() == {0: "", 1: ""}
    gang.connect(11, 1, relay=11)
    gang.routes()
    gang.coordinator.disconnected(11, 0)
    assert gang.routes() == {2: ""}


def test_agents_without_a_port_are_never_directed():
    gang = Gang("v5e-32", 1)
    gang.connect(0, 0, port=0)
    assert gang.routes() == {}


def test_a_new_leader_leaves_groups_as_it_finds_them():
    gang = Gang("v5e-32", 2, new_leader=True)
    for relay, members in ((2, (0, 1)), (9, (8, 10))):
        gang.connect(relay, relay, relay=relay)
        for pod in members:
            gang.connect(pod, pod, relay=relay)
    assert gang.routes() == {}
    gang.connect(20, 1)
    assert gang.routes() == {20: "127.1.0.2:9000"}


def test_a_hello_that_a_frozen_relay_held_up_does_not_replace_a_later_one():
    gang = Gang("v5e-32", 1)
    gang.connect(0, 0, relay=0)
    assert gang.connect(1, 1, sequence=3)
    assert not gang.connect(2, 1, relay=0, sequence=2)
    assert not any(isinstance(send.order, orders.HangUp) for send in gang.coordinator.take()[1])


def test_another_agent_is_asked_when_the_candidate_turns_up_behind_some_relay():
    gang = Gang("v5e-256", 2)
    gang.connect(64, 64, relay=64)
    gang.connect(0, 0)
    gang.connect(1, 1)
    assert gang.routes() == {0: ""}
    gang.connect(10, 0, relay=64)
    assert gang.routes() == {1: ""}
