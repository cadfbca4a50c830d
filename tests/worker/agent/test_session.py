import asyncio
from contextlib import nullcontext

import grpc
import pytest

from sliceway.worker import protocol
from sliceway.worker.agent.session import Session, open_channel
from sliceway.worker.protocol import coordinator_pb2 as pb
from tests.support.agents import Coordinator, certificate
from tests.support.cluster import wait_for


class PretendWorker:
    def __init__(self, session):
        self.session = session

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
        sessions = [Session(pb.Hello(pod=pod)) for pod in pods]
        channel = open_channel(f"127.0.0.1:{coordinator.port}", certificate()[1])
        async with channel, asyncio.TaskGroup() as tasks:
            for session in sessions:
                tasks.create_task(session.run(lambda: nullcontext(channel), PretendWorker(session)))
            await asyncio.to_thread(restart)
            for session in sessions:
                session.close()

    asyncio.run(run())
    assert sorted(hello.pod for hello in coordinator.all("hello")) == sorted(pods)


def test_coordinator_with_another_certificate_never_hears_the_token(coordinator):
    async def run():
        async with open_channel(f"127.0.0.1:{coordinator.port}", certificate("stranger")[1]) as channel:
            hello = pb.Report(hello=pb.Hello(token="secret")).SerializeToString()
            await channel.stream_stream(protocol.METHOD_PATH)(iter([hello]), timeout=30).read()

    with pytest.raises(grpc.aio.AioRpcError, match="CERTIFICATE_VERIFY_FAILED"):
        asyncio.run(run())
    assert coordinator.reports == []
