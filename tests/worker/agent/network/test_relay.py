"""A relay and its members on real sockets, against the real service, with a scripted job behind it."""

import asyncio
import functools
import socket
from contextlib import asynccontextmanager

import pytest

from sliceway.controller.coordinator import credentials, service
from sliceway.devcluster.standin.agents import Agents, HollowAgent
from sliceway.worker import protocol
from sliceway.worker.agent.network import links, relay
from sliceway.worker.agent.network.connector import Connector, Routes
from sliceway.worker.agent.network.port import AgentPort
from sliceway.worker.agent.network.streams import open_channel
from sliceway.worker.agent.session import Session
from sliceway.worker.protocol import coordinator_pb2 as pb

CREDENTIALS = credentials.generate()


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(relay, "PROBE_SECONDS", 0.05)
    monkeypatch.setattr(relay, "RESIGN_SECONDS", 1.5)


def run(test):
    return functools.wraps(test)(lambda: asyncio.run(test()))


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


class Peer:
    """Notes by which route each pod said Hello last."""

    def __init__(self, leader, relayed, stream, job, pod):
        self.leader, self.relayed, self.stream = leader, relayed, stream

    def received(self, message):
        merged = pb.RelayReports.FromString(message).reports if self.relayed else []
        for report in [each.report for each in merged] or [pb.Report.FromString(message)]:
            if report.HasField("hello"):
                self.leader.routes[report.hello.pod] = self
                self.leader.tokens.add((self.relayed, bool(report.hello.token)))

    def ended(self):
        pass


class Leader:
    def __init__(self, address):
        self.routes, self.tokens = {}, set()
        self.agent = functools.partial(Peer, self, False)
        self.relay = functools.partial(Peer, self, True)
        self.task = asyncio.create_task(service.serve(address, CREDENTIALS, self, asyncio.Event()))

    def relayed(self):
        return {pod: peer.relayed for pod, peer in self.routes.items()}

    def direct(self, pod, to):
        self.routes[pod].stream.send(pb.Order(route=pb.Route(relay=to)).SerializeToString())

    async def stop(self):
        self.task.cancel()
        await asyncio.wait([self.task])


class Agent:
    def __init__(self, pod, address, secret="secret"):
        self.coordinator = address
        self.port = AgentPort("127.0.0.1", secret)
        self.session = Session(pb.Hello(job_uid="job", pod=pod, token=CREDENTIALS.token("job", pod)), self)
        routes = Routes(
            coordinator=address,
            connect=lambda options: open_channel(self.coordinator, CREDENTIALS.certificate, options),
            dial=functools.partial(links.dial, secret=secret),
        )
        self.connector = Connector(self.session, routes)
        loop = asyncio.get_running_loop()
        self.port.on_join = lambda channel: asyncio.run_coroutine_threadsafe(self._admit(channel), loop)
        self.task = asyncio.create_task(self.connector.run())
        self.started = None

    async def _admit(self, channel):
        self.connector.admit(await links.accept(channel))

    def start(self, order):
        self.started = dict(order.env)


@asynccontextmanager
async def group(**secrets):
    """`a` relays for `b` and `c`, as far as they can join it."""
    address = free_address()
    leaders = [Leader(address)]
    agents = {pod: Agent(pod, address, secrets.get(pod, "secret")) for pod in "abc"}
    try:
        async with asyncio.timeout(60):
            leader = leaders[0]
            await until(lambda: len(leader.routes) == 3)
            leader.direct("a", "")
            for pod in "abc":
                if pod != "a":
                    leader.direct(pod, agents["a"].port.address)
                await until(lambda pod=pod: pod in secrets or leader.relayed()[pod])
            yield agents, leaders, address
    finally:
        for agent in agents.values():
            agent.task.cancel()
            agent.port.close()
        await asyncio.wait([agent.task for agent in agents.values()])
        await leaders[-1].stop()


@run
async def test_one_order_starts_every_member_with_its_own_variables_and_no_token_crosses_a_link():
    async with group() as (agents, (leader,), _):
        shared = pb.Order(start=pb.Start(attempt=1, env={"ALL": "x"}))
        own = [pb.Start(env={"RANK": str(rank)}) for rank in range(3)]
        order = pb.MulticastOrder(members=range(3), order=shared, own=own)
        orders = pb.RelayOrders(orders=[order], common=pb.Start(env={"JOB": "j", "ALL": "overridden"}))
        leader.routes["a"].stream.send(orders.SerializeToString())
        await until(lambda: all(agent.started for agent in agents.values()))
        assert [agent.started for agent in agents.values()] == [
            {"JOB": "j", "ALL": "x", "RANK": rank} for rank in "012"
        ]
        assert leader.tokens == {(False, True), (True, False)}


@run
async def test_members_wait_with_their_relay_for_a_new_leader():
    async with group() as (agents, leaders, address):
        await leaders[0].stop()
        await until(lambda: not any(agent.session.connected for agent in agents.values()))
        leaders.append(Leader(address))
        await until(lambda: len(leaders[1].routes) == 3)
        assert leaders[1].tokens == {(True, False)}


@run
async def test_members_connect_directly_when_their_relay_dies():
    async with group() as (agents, (leader,), _):
        agents["a"].task.cancel()
        await until(lambda: leader.relayed() == {"a": True, "b": False, "c": False})


@run
async def test_a_relay_that_alone_is_cut_off_from_the_coordinator_lets_its_members_go():
    async with group() as (agents, (leader,), _):
        agents["a"].coordinator = free_address()
        leader.routes["a"].stream.end()
        await until(lambda: leader.relayed() == {"a": True, "b": False, "c": False})


@run
async def test_an_agent_that_cannot_join_its_relay_keeps_its_direct_stream():
    async with group(b="another secret") as (agents, (leader,), _):
        leader.routes["b"].stream.send(
            pb.Order(start=pb.Start(attempt=1, env={"A": "b"})).SerializeToString()
        )
        await until(lambda: agents["b"].started)
        assert leader.relayed() == {"a": True, "b": False, "c": True}


@run
async def test_an_agent_sent_to_one_that_is_no_relay_keeps_its_direct_stream():
    """The coordinator goes on naming a relay that is cut off, until that relay's stream times out."""
    async with group() as (agents, (leader,), _):
        hang_up = pb.RelayOrders(orders=[pb.MulticastOrder(members=[1])])
        leader.routes["a"].stream.send(hang_up.SerializeToString())
        await until(lambda: not leader.relayed()["b"])
        direct, tries = leader.routes["b"], []
        admit = agents["c"].connector.admit
        agents["c"].connector.admit = lambda link: (tries.append(link), admit(link))
        leader.direct("b", agents["c"].port.address)
        await until(lambda: len(tries) == 2 or leader.routes["b"] is not direct)
        direct.stream.send(pb.Order(start=pb.Start(attempt=1, env={"A": "b"})).SerializeToString())
        assert leader.routes["b"] is direct
        await until(lambda: agents["b"].started)


@run
async def test_an_order_that_fits_a_direct_stream_fits_a_link():
    async with group() as (agents, (leader,), _):
        order = pb.Order(start=pb.Start(attempt=1, env={"LONG": "x" * 3_000_000}))
        orders = pb.RelayOrders(orders=[pb.MulticastOrder(members=range(3), order=order)])
        leader.routes["a"].stream.send(orders.SerializeToString())
        await until(lambda: all(agent.started or not leader.relayed()[pod] for pod, agent in agents.items()))
        assert all(agent.started for agent in agents.values())


@run
async def test_a_hollow_agent_whose_pod_names_its_relay_never_dials_the_coordinator():
    address, agents = free_address(), Agents()
    leader = Leader(address)

    def start(pod, ip, relay=""):
        env = {
            protocol.ENV_JOB: "job",
            protocol.ENV_WORKER: "0",
            protocol.ENV_TOKEN: CREDENTIALS.token("job", pod),
            protocol.ENV_COORDINATOR: address,
            protocol.ENV_CA: CREDENTIALS.certificate.decode(),
            protocol.ENV_PEER_SECRET: "secret",
            protocol.ENV_RELAY: relay,
        }
        return HollowAgent(agents, env, pod, "uid", ip)

    try:
        async with asyncio.timeout(60):
            first = start("a", "127.0.0.1")
            await until(lambda: leader.routes)
            leader.direct("a", "")
            await until(lambda: leader.relayed()["a"])
            leader.tokens.clear()
            start("b", "127.0.0.2", f"127.0.0.1:{first.session.identity.port}")
            await until(lambda: "b" in leader.routes)
            assert leader.tokens == {(True, False)}
    finally:
        tasks = [agent.task for agent in agents.live]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await agents.close()
        await leader.stop()
