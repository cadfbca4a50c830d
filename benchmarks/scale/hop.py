"""The hop between a relay and its members, which hollow agents take in memory.

Here 64 real agents, each a process, reach their relay over real sockets. The benchmark plays the job's
coordinator behind the real service, and times an order that every agent answers at once.
"""

import asyncio
import os
import socket
import statistics
import sys
import time
from contextlib import ExitStack, suppress

import psutil

from benchmarks.scale.report import Report
from benchmarks.scale.rig import HOSTS_PER_SLICE, until
from sliceway.controller.coordinator import credentials, service
from sliceway.controller.coordinator.stream import Stream
from sliceway.devcluster.services import free_port
from sliceway.worker import protocol
from sliceway.worker.protocol import coordinator_pb2 as pb

ROUNDS = 21
STRANGERS = 2000


class _Coordinator:
    """Makes the first agent a relay, and collects what comes through it."""

    def __init__(self) -> None:
        self.stream: Stream | None = None
        self.ports: dict[int, int] = {}  # by member
        self._direct: Stream | None = None
        self.voters: set[int] = set()
        self.all_voted = asyncio.Event()

    def agent(self, stream: Stream, job: str, pod: str) -> "_Coordinator":
        self._direct = stream
        return self

    def relay(self, stream: Stream, job: str, pod: str) -> "_Coordinator":
        self.stream = stream
        return self

    def received(self, message: bytes) -> None:
        if self.stream is None and self._direct:
            self._direct.send(pb.Order(route=pb.Route()).SerializeToString())
            return
        for merged in pb.RelayReports.FromString(message).reports:
            if merged.report.HasField("hello"):
                self.ports[merged.members[0]] = merged.report.hello.port
            elif merged.report.HasField("vote"):
                self.voters.update(merged.members)
        if len(self.voters) == HOSTS_PER_SLICE:
            self.all_voted.set()

    def ended(self) -> None:
        pass

    async def has_members(self, count: int) -> None:
        async def enough() -> bool:
            return len(self.ports) >= count

        await until(f"{count} agents behind one relay", enough)

    async def round_trip(self, number: int) -> float:
        """An agent with no worker refuses a proposal without a moment's work."""
        assert self.stream is not None
        self.voters.clear()
        self.all_voted.clear()
        order = pb.MulticastOrder(members=self.ports, order=pb.Order(propose=pb.Propose(id=number)))
        began = time.monotonic()
        self.stream.send(pb.RelayOrders(orders=[order]).SerializeToString())
        await asyncio.wait_for(self.all_voted.wait(), 30)
        return time.monotonic() - began


async def measure(report: Report) -> float:
    """Returns the seconds to add to a restart, which takes two round trips: to stop, and to start."""
    identity, coordinator, address = credentials.generate(), _Coordinator(), f"127.0.0.1:{free_port()}"
    serving = asyncio.create_task(service.serve(address, identity, coordinator, asyncio.Event()))

    def start(pod: str, relay: str = "") -> psutil.Popen:
        settings = {
            protocol.ENV_COORDINATOR: address,
            protocol.ENV_CA: identity.certificate.decode(),
            protocol.ENV_JOB: "job",
            protocol.ENV_POD: pod,
            protocol.ENV_TOKEN: identity.token("job", pod),
            protocol.ENV_PEER_SECRET: identity.peer_secret("job"),
            protocol.ENV_RELAY: relay,
        }
        agent = psutil.Popen(
            [sys.executable, "-m", "sliceway.worker.agent", "--", "true"], env=os.environ | settings
        )
        stack.callback(agent.wait)
        stack.callback(agent.kill)
        return agent

    with ExitStack() as stack:
        stack.callback(serving.cancel)
        relay = start("pod-0")
        await coordinator.has_members(1)
        for number in range(1, HOSTS_PER_SLICE):
            start(f"pod-{number}", f"127.0.0.1:{coordinator.ports[0]}")
            await coordinator.has_members(number - 2)
        await coordinator.has_members(HOSTS_PER_SLICE)
        seconds = statistics.median([await coordinator.round_trip(number) for number in range(ROUNDS)])
        print(f"\nOne relay and its {HOSTS_PER_SLICE} real agents")
        report.figure("milliseconds for an order to reach all, and all to answer", 1000 * seconds)

        cpu, memory = sum(relay.cpu_times()[:2]), relay.memory_info().rss
        most = await asyncio.to_thread(_flood, relay, coordinator.ports[0])
        await coordinator.round_trip(ROUNDS)
        report.at_most(
            f"relay's CPU-seconds for {STRANGERS:,} strangers", sum(relay.cpu_times()[:2]) - cpu, 1
        )
        report.at_most("relay's growth meanwhile, MB", (most - memory) / 1e6, 50)
    await asyncio.wait([serving])
    return 2 * seconds


def _flood(relay: psutil.Popen, port: int) -> int:
    """Half of them stay silent, and half send 12 kB. Returns the most memory that the relay held."""
    most = 0
    with ExitStack() as stack:
        for number in range(STRANGERS):
            stranger = stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=30))
            with suppress(OSError):
                stranger.recv(1)
                stranger.sendall(bytes(12_000 * (number % 2)))
            most = max(most, relay.memory_info().rss)
    return most
