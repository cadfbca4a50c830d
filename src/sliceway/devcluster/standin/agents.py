"""The agents of hollow nodes: the real agent's session and stream, with a worker that does nothing."""

import asyncio
import time
import zlib
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from enum import StrEnum
from signal import SIGTERM

import grpc

from sliceway.worker import protocol
from sliceway.worker.agent.session import Session, open_channel
from sliceway.worker.protocol import coordinator_pb2 as pb

SHARED_CONNECTIONS = 128


class Wiring(StrEnum):
    """How the agents reach the coordinator. Each has a stream of its own in any case."""

    SHARED = "shared"  # over a few connections, which spares this machine thousands of TLS handshakes
    SEPARATE = "separate"  # over a connection each, as on real hosts
    NONE = "none"  # new pods get no agent


@dataclass(slots=True)
class Starts:
    """How far a job's latest attempt has reached."""

    attempt: int
    workers: int = 0
    last_at: float = 0  # Unix time


class Agents:
    """All the hollow agents of a cluster, and the connections that they share."""

    def __init__(self) -> None:
        self.wiring = Wiring.SHARED  # applies from each agent's next connection
        self.starts: dict[str, Starts] = {}  # by job UID
        self.live: set[HollowAgent] = set()
        self._channels: dict[tuple[str, str, int], grpc.aio.Channel] = {}
        self._connecting: dict[grpc.aio.Channel, asyncio.Task[None]] = {}

    @asynccontextmanager
    async def connect(self, address: str, ca: str, pod: str) -> AsyncIterator[grpc.aio.Channel]:
        key = (address, ca, zlib.crc32(pod.encode()) % SHARED_CONNECTIONS)
        if (shared := self._channels.get(key)) is None:
            shared = self._channels[key] = open_channel(address, ca.encode())
        # One tries for many. Real agents each retry on a host of their own; here that would take a core.
        if shared.get_state() is not grpc.ChannelConnectivity.READY:
            if shared not in self._connecting or self._connecting[shared].done():
                self._connecting[shared] = asyncio.create_task(shared.channel_ready())
            await asyncio.shield(self._connecting[shared])
        if self.wiring is Wiring.SEPARATE:
            async with open_channel(address, ca.encode()) as own:
                yield own
        else:
            yield shared

    def count_start(self, job: str, attempt: int) -> None:
        if job not in self.starts or self.starts[job].attempt < attempt:
            self.starts[job] = Starts(attempt)
        if (starts := self.starts[job]).attempt == attempt:
            starts.workers = starts.workers + 1
            starts.last_at = time.time()

    async def close(self) -> None:
        for task in self._connecting.values():
            task.cancel()
        for channel in self._channels.values():
            await channel.close()


class HollowAgent:
    """Its worker runs until it is stopped or crashed, and never saves or reports a step."""

    def __init__(self, agents: Agents, env: Mapping[str, str], pod: str, uid: str, ip: str) -> None:
        self.exit_code: int | None = None  # once it has been told to finish
        self._agents = agents
        self._job = env[protocol.ENV_JOB]
        hello = pb.Hello(job_uid=self._job, pod=pod, pod_uid=uid, ip=ip)
        hello.worker = int(env[protocol.ENV_WORKER])
        hello.token = env[protocol.ENV_TOKEN]
        self.session = Session(hello)
        address = env[protocol.ENV_COORDINATOR]
        ca = env[protocol.ENV_CA]
        self.task = asyncio.create_task(self.session.run(lambda: agents.connect(address, ca, pod), self))
        self.task.add_done_callback(lambda _: agents.live.remove(self))
        agents.live.add(self)

    def crash(self) -> bool:
        """False if no worker was running."""
        return self._exit(1, asked=False)

    def start(self, order: pb.Start) -> None:
        self._agents.count_start(self._job, order.attempt)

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
        self.session.close()

    def _exit(self, code: int, asked: bool) -> bool:
        state = self.session.state
        if running := state.running:
            self.session.update(
                state.attempt, running=False, exited=True, exit_code=code, asked=asked, exited_at=time.time()
            )
        return running
