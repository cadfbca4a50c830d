"""What one relay's stream may ask of the controller, and what the controller puts on it."""

import asyncio
import functools
from itertools import count

import grpc

from sliceway.controller.coordinator.peers import Peers
from sliceway.controller.coordinator.reading import read_report
from sliceway.controller.coordinator.writing import SliceStart
from sliceway.controller.runtime.error_guard import ErrorGuard, ErrorHistory
from sliceway.worker.protocol import MOST_REPORTS
from sliceway.worker.protocol import coordinator_pb2 as pb

GRPC_LARGEST_MESSAGE = 4 << 20


class Relayed:
    """A relay's peer, with this object as both its stream and its job's agents."""

    def __init__(self):
        self.sent, self.endings, self.heard = [], [], 0
        self.new_connection = count().__next__
        self.guard = ErrorGuard(ErrorHistory())
        self.peer = Peers(self.guard, lambda job, hello: (self, hello.pod)).relay(self, "job", "pod")

    def say(self, members, report=None):
        merged = pb.MergedReport(members=members, report=report)
        self.peer.received(pb.RelayReports(reports=[merged]).SerializeToString())
        assert not self.guard.failed.done()

    def greet(self, ip="127.0.0.1"):
        self.say([0], pb.Report(hello=pb.Hello(pod="pod", ip=ip)))
        return self

    def send(self, message):
        self.sent.append(message)

    def end(self, code=grpc.StatusCode.OK, reason=""):
        self.endings.append(code)

    def attach(self, *_):
        return True

    def detach(self, connections):
        pass

    def receive(self, connections, report):
        self.heard += len(connections)

    async def orders(self):
        await asyncio.sleep(0)
        return [each for message in self.sent for each in pb.RelayOrders.FromString(message).orders]


def run(test):
    return functools.wraps(test)(lambda: asyncio.run(test()))


def long_order():
    return pb.Order(sources=pb.Sources(sources=[pb.Source(shard_set="x" * 200_000)]))


@run
async def test_a_message_that_names_too_many_members_is_not_read():
    relay, report = Relayed().greet(), pb.Report(progress=pb.Progress(step=1))
    relay.say([0] * MOST_REPORTS, report)
    assert (relay.heard, relay.endings) == (MOST_REPORTS, [])
    relay.say([0] * (MOST_REPORTS + 1), report)
    assert (relay.heard, relay.endings) == (MOST_REPORTS, [grpc.StatusCode.INVALID_ARGUMENT])


@run
async def test_a_stream_that_speaks_for_no_agent_is_ended():
    never, no_longer = Relayed(), Relayed().greet()
    never.say([])
    assert never.endings and not no_longer.endings
    no_longer.say([0])
    assert no_longer.endings


@run
async def test_an_address_of_any_length_is_refused():
    assert Relayed().greet("fe80::1%" + "x" * 1000).endings[0] is grpc.StatusCode.INVALID_ARGUMENT


@run
async def test_long_orders_for_a_whole_group_are_split_into_messages_that_a_relay_accepts():
    relay = Relayed().greet()
    for member in range(64):
        relay.peer.send([member], long_order())
    assert [list(each.members) for each in await relay.orders()] == [[member] for member in range(64)]
    assert max(map(len, relay.sent)) < GRPC_LARGEST_MESSAGE


@run
async def test_one_order_for_several_members_is_sent_once_but_never_overtakes_another():
    relay, order = Relayed().greet(), long_order()
    for member in (1, 2):
        relay.peer.send([member], order)
    relay.peer.send([3], pb.Order(stop=pb.Stop()))
    relay.peer.send([3], order)
    sent = [(list(each.members), each.order.WhichOneof("kind")) for each in await relay.orders()]
    assert sent == [([1, 2], "sources"), ([3], "stop"), ([3], "sources")]


@run
async def test_the_jobs_variables_cross_a_relays_stream_once_and_stay_with_their_attempt():
    relay = Relayed().greet()
    first, second = (pb.Start(env={"JOB": letter * 60_000}) for letter in "ab")
    for attempt, job in enumerate((first, second)):
        for member in range(16):
            relay.peer.start([member], SliceStart(job, pb.Start(attempt=attempt), [pb.Start()]))
    assert len(await relay.orders()) == 32
    batches = [pb.RelayOrders.FromString(message) for message in relay.sent]
    assert [batch.common for batch in batches] == [first, second]
    assert [{each.order.start.attempt for each in batch.orders} for batch in batches] == [{0}, {1}]
    assert sum(map(len, relay.sent)) < 130_000


@run
async def test_a_direct_agent_gets_one_whole_start():
    stream = Relayed()
    agent = Peers(stream.guard, lambda job, hello: None).agent(stream, "job", "pod")
    job, shared = pb.Start(env={"JOB": "j", "SLICE": "overridden"}), pb.Start(attempt=2, env={"SLICE": "s"})
    agent.start([0], SliceStart(job, shared, [pb.Start(env={"RANK": "7"})]))
    whole = pb.Start(attempt=2, env={"JOB": "j", "SLICE": "s", "RANK": "7"})
    assert [pb.Order.FromString(message) for message in stream.sent] == [pb.Order(start=whole)]


def test_only_the_ends_of_an_agents_long_texts_are_kept():
    long = "first" + "x" * 400_000 + "last"
    state = read_report(pb.Report(state=pb.State(output=long, stacks=long)))
    assert len(state.output) + len(state.stacks) < 20_000
    assert (
        state.output.endswith("last") and state.stacks.startswith("first") and state.stacks.endswith("last")
    )
