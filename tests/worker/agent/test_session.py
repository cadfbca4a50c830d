import asyncio
from contextlib import nullcontext

import grpc
import pytest

from sliceway.worker import protocol
from sliceway.worker.agent.network.connector import Connector, Routes
from sliceway.worker.agent.network.streams import open_channel
from sliceway.worker.agent.session import Session
from sliceway.worker.protocol import coordinator_pb2 as pb
from tests.support.agents import Coordinator, certificate
from tests.support.cluster import wait_for


class PretendWorker:
    def __init__(self, pod):
        self.session = Session(pb.Hello(pod=pod), self)

    def start(self, order):
        pass

    def stop(self, order):
        self.session.update(order.attempt, running=False, exited=True, asked=True, exit_code=143)


@pytest.fixture
def coordinator():
    coordinator = Coordinator()
    yield coordinator
    coordinator.stop()


def test_many_sessions_share_one_channel(coordinator):
    pods = [f"pod-{index}" for index in range(30)]

    def restart():
        for pod in pods:
            coordinator.order(pod, start=pb.Start(attempt=1))
            coordinator.order(pod, stop=pb.Stop(attempt=1))
        wait_for(lambda: sum(state.exited for state in coordinator.all("state")) == len(pods))

    async def run():
        channel = open_channel(f"127.0.0.1:{coordinator.port}", certificate()[1], protocol.CHANNEL_OPTIONS)
        routes = Routes(coordinator="", connect=lambda _: nullcontext(channel), dial=None)
        connectors = [Connector(PretendWorker(pod).session, routes) for pod in pods]
        async with channel, asyncio.TaskGroup() as tasks:
            for connector in connectors:
                tasks.create_task(connector.run())
            await asyncio.to_thread(restart)
            for connector in connectors:
                connector.close()

    asyncio.run(run())
    assert sorted(hello.pod for hello in coordinator.all("hello")) == sorted(pods)


def test_coordinator_with_another_certificate_never_hears_the_token(coordinator):
    async def run():
        async with open_channel(
            f"127.0.0.1:{coordinator.port}", certificate("stranger")[1], protocol.CHANNEL_OPTIONS
        ) as channel:
            hello = pb.Report(hello=pb.Hello(token="secret")).SerializeToString()
            await channel.stream_stream(protocol.METHOD_PATH)(iter([hello]), timeout=30).read()

    with pytest.raises(grpc.aio.AioRpcError, match="CERTIFICATE_VERIFY_FAILED"):
        asyncio.run(run())
    assert coordinator.reports == []
