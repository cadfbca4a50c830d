"""The agents of hollow nodes: the real agent's session, connector and relay, with a worker that does nothing.

Real hosts would not share this machine's cores, so a hollow agent reaches its relay in memory.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from signal import SIGTERM

import grpc

from sliceway.worker import protocol
from sliceway.worker.agent.network.connector import Connector, Routes
from sliceway.worker.agent.network.links import LocalLink, ToRelay
from sliceway.worker.agent.network.streams import open_channel
from sliceway.worker.agent.session import Session
from sliceway.worker.protocol import coordinator_pb2 as pb

_PORT = 1  # nothing listens there


class Wiring(StrEnum):
    """How agents that connect directly reach the coordinator. A relay always has a connection of its own."""

    SHARED = "shared"  # several streams to a connection, which spares this machine TLS handshakes
    SEPARATE = "separate"  # over a connection each, as on real hosts
    NONE = "none"  # new pods get no agent


@dataclass(slots=True)
class Starts:
    """How far a job's latest attempt has reached."""

    attempt: int
    workers: int = 0
    last_at: float = 0  # Unix time


class _SharedChannel:
    def __init__(self, channel: grpc.aio.Channel) -> None:
        self.channel = channel
        self.streams = 0
        self._connecting: asyncio.Task[None] | None = None

    @property
    def has_room(self) -> bool:
        return self.streams < protocol.STREAMS_PER_CONNECTION

    async def ready(self) -> None:
        """One tries for many. Real agents each retry on a host of their own; here that would take a core."""
        if self.channel.get_state() is not grpc.ChannelConnectivity.READY:
            if self._connecting is None or self._connecting.done():
                self._connecting = asyncio.create_task(self.channel.channel_ready())
            await asyncio.shield(self._connecting)

    async def close(self) -> None:
        if self._connecting:
            self._connecting.cancel()
        await self.channel.close()


class Agents:
    """All the hollow agents of a cluster, and the connections that they share."""

    def __init__(self) -> None:
        self.wiring = Wiring.SHARED  # applies from each agent's next connection
        self.starts: dict[str, Starts] = {}  # by job UID
        self.live: set[HollowAgent] = set()
        self.by_address: dict[str, Connector] = {}
        self._shared: dict[tuple[str, str], list[_SharedChannel]] = {}  # by the coordinator's address and CA

    @asynccontextmanager
    async def connect(
        self, address: str, ca: str, options: protocol.ChannelOptions
    ) -> AsyncIterator[grpc.aio.Channel]:
        channels = self._shared.setdefault((address, ca), [])
        separate = self.wiring is Wiring.SEPARATE or options is protocol.RELAY_CHANNEL_OPTIONS
        shared = next((each for each in channels if separate or each.has_room), None)
        if shared is None:
            channels.append(
                shared := _SharedChannel(open_channel(address, ca.encode(), protocol.CHANNEL_OPTIONS))
            )
        shared.streams += not separate
        try:
            await shared.ready()
            if separate:
                async with open_channel(address, ca.encode(), options) as own:
                    yield own
            else:
                yield shared.channel
        finally:
            shared.streams -= not separate

    async def dial(self, address: str) -> ToRelay:
        if address not in self.by_address:
            raise ConnectionRefusedError(address)
        up, down = LocalLink.pair()
        self.by_address[address].admit(down)
        return up

    def count_start(self, job: str, attempt: int) -> None:
        if job not in self.starts or self.starts[job].attempt < attempt:
            self.starts[job] = Starts(attempt)
        if (starts := self.starts[job]).attempt == attempt:
            starts.workers += 1
            starts.last_at = time.time()

    async def close(self) -> None:
        for channels in self._shared.values():
            for shared in channels:
                await shared.close()


class HollowAgent:
    """Its worker runs until it is stopped or crashed. It never saves, and prints at most one step."""

    def __init__(self, agents: Agents, env: Mapping[str, str], pod: str, uid: str, ip: str) -> None:
        self.exit_code: int | None = None  # once it has been told to finish
        self._agents = agents
        self._job = env[protocol.ENV_JOB]
        hello = pb.Hello(job_uid=self._job, pod=pod, pod_uid=uid, ip=ip, takes_programs=True)
        hello.worker = int(env[protocol.ENV_WORKER])
        hello.token = env[protocol.ENV_TOKEN]
        self.session = Session(hello, self)
        address = env[protocol.ENV_COORDINATOR]
        routes = Routes(
            coordinator=address,
            connect=partial(agents.connect, address, env[protocol.ENV_CA]),
            dial=agents.dial,
            relay=env.get(protocol.ENV_RELAY, ""),
        )
        self.connector = Connector(self.session, routes)
        if protocol.ENV_PEER_SECRET in env:
            hello.port = _PORT + hello.worker
        self._address = f"{ip}:{hello.port}"
        agents.by_address[self._address] = self.connector
        agents.live.add(self)
        self.task = asyncio.create_task(self.connector.run())
        self.task.add_done_callback(self._ended)

    def _ended(self, _: asyncio.Task[None]) -> None:
        self._agents.live.remove(self)
        if self._agents.by_address.get(self._address) is self.connector:
            del self._agents.by_address[self._address]

    def crash(self) -> bool:
        """False if no worker was running."""
        return self._exit(1, asked=False)

    def start(self, order: pb.Start) -> None:
        self._agents.count_start(self._job, order.attempt)
        if order.log_pattern:
            self.session.send_progress(pb.Progress(attempt=order.attempt, step=order.attempt))

    def stop(self, order: pb.Stop) -> None:
        self._exit(128 + SIGTERM, asked=True)

    def scan(self, order: pb.Scan) -> None:
        attempt = self.session.state.attempt
        self.session.send_checkpoints(pb.Checkpoints(attempt=attempt, scan=order.id, known=True))

    def propose(self, order: pb.Propose) -> None:
        self.session.send_vote(order, accepted=True)

    def decide(self, order: pb.Decide) -> None:
        """There is nothing to save."""

    def finish(self, order: pb.Finish) -> None:
        self._exit(128 + SIGTERM, asked=True)
        self.exit_code = order.exit_code
        self.connector.close()

    def _exit(self, code: int, asked: bool) -> bool:
        state = self.session.state
        if running := state.running:
            self.session.update(
                state.attempt, running=False, exited=True, exit_code=code, asked=asked, exited_at=time.time()
            )
        return running
