"""Keeps an agent's session connected, by the route that the coordinator asks for.

An agent connects directly unless its pod names a relay. In a large job the coordinator then tells it to be
its group's relay, or to join one. The agent moves only once the new route works, and whenever a route
breaks it connects directly again.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count

from sliceway import backoff
from sliceway.worker import protocol
from sliceway.worker.agent.network.links import CONNECT_SECONDS, LocalLink, ToMember, ToRelay
from sliceway.worker.agent.network.relay import Relay
from sliceway.worker.agent.network.streams import Call, Connect, converse
from sliceway.worker.agent.session import Session
from sliceway.worker.helper.memory.wire import split_address
from sliceway.worker.protocol import coordinator_pb2 as pb

_FIRST_RETRY_SECONDS = 0.05
_STEADY_SECONDS = 5.0
_COMPLAIN_AFTER_SECONDS = 30.0
_LONGEST_JOIN_RETRY_SECONDS = 300.0
# After a move the direct stream stays open this long, so that the coordinator never sees the agent absent.
_OVERLAP_SECONDS = 1.0


@dataclass(frozen=True, kw_only=True)
class Routes:
    coordinator: str  # its address
    connect: Connect
    dial: Callable[[str], Awaitable[ToRelay]]  # to a relay; raises OSError
    relay: str = ""  # the address of one to try first


class Connector:
    def __init__(
        self, session: Session, routes: Routes, complain: Callable[[str], None] | None = None
    ) -> None:
        self.relay: Relay | None = None  # if this agent is one
        self._session = session
        self._routes = routes
        self._complain = complain
        self._tasks = asyncio.TaskGroup()
        self._link: ToRelay | None = None  # while the session goes through a relay
        self._joining: ToRelay | None = None  # until that relay has taken this agent in, or hung up
        self._answered = asyncio.Event()
        self._moved = asyncio.Event()  # the session has left the direct stream
        self._link_ended = asyncio.Event()
        self._moving: asyncio.Task[None] | None = None  # joins a relay, or runs one
        self._unsent = asyncio.Event()
        self._was_connected = False
        self._closing = False

    def admit(self, link: ToMember) -> None:
        """Another agent of the job wants this one to relay for it."""
        if self.relay:
            self.relay.admit(link)
        else:
            link.close()

    def close(self) -> None:
        """Makes `run` return once everything has been sent, or the coordinator cannot be reached."""
        self._closing = True
        self._unsent.set()
        if self._link:
            self._leave(self._link)

    async def run(self) -> None:
        """Keeps the session connected, with back-off, until `close` is called."""
        try:
            async with self._tasks:
                await self._stay_connected()
        finally:
            if self._link:
                self._leave(self._link)

    async def _stay_connected(self) -> None:
        if self._routes.relay:
            await self._join(self._routes.relay)
        failures = 0
        failing_since: float | None = time.monotonic()  # None once the outage has been mentioned
        while True:
            began = time.monotonic()
            problem = "its relay has gone" if self._link else await self._connect_directly()
            if self._link and self._closing:
                self._leave(self._link)
            if self._link:
                await self._link_ended.wait()
            if self._closing:
                return
            now = time.monotonic()
            if self._was_connected and now - began > _STEADY_SECONDS:
                failures = 0
                failing_since = now
            elif self._complain and failing_since and now - failing_since > _COMPLAIN_AFTER_SECONDS:
                self._complain(f"sliceway: still trying to reach the coordinator ({problem})")
                failing_since = None
            self._was_connected = False
            failures += 1
            longest = protocol.MAX_RECONNECT_SECONDS
            await asyncio.sleep(backoff.delay(failures, _FIRST_RETRY_SECONDS, longest, random.random()))

    # Directly.

    async def _connect_directly(self) -> str:
        """Serves one stream until it ends or the session has moved. Returns why it ended."""
        identity = self._session.identity
        self._moved.clear()
        async with self._routes.connect(protocol.CHANNEL_OPTIONS) as channel:
            stream = asyncio.create_task(
                converse(channel, protocol.METHOD_PATH, identity, self._write, self._received)
            )
            moved = asyncio.create_task(self._moved.wait())
            try:
                await asyncio.wait([stream, moved], return_when=asyncio.FIRST_COMPLETED)
                done, _ = await asyncio.wait([stream], timeout=_OVERLAP_SECONDS)
                return stream.result().words if done else "its relay did not answer"
            finally:
                stream.cancel()
                moved.cancel()
                if not self._moved.is_set():
                    self._session.detach()
                    if self._moving:
                        self._moving.cancel()

    async def _write(self, call: "Call[bytes, bytes]") -> None:
        session = self._session
        session.attach(self._unsent.set, relayed=False)
        while not self._moved.is_set():
            if report := session.next_report():
                await call.write(report.SerializeToString())
                session.connected = self._was_connected = True
            elif self._closing:
                await call.done_writing()
                return
            else:
                self._unsent.clear()
                await self._unsent.wait()

    def _received(self, message: bytes) -> None:
        order = pb.Order.FromString(message)
        if self._moved.is_set():
            return  # the coordinator says again whatever matters, when the Hello comes by the new route
        if order.WhichOneof("kind") != "route":
            self._session.obey(order)
        elif not self._closing:
            if self._moving:
                self._moving.cancel()
            move = self._keep_joining(order.route.relay) if order.route.relay else self._be_relay()
            self._moving = self._tasks.create_task(move)

    # Through a relay.

    async def _be_relay(self) -> None:
        up, down = LocalLink.pair()
        self._listen_to(up)
        relay = self.relay = Relay(self._session.identity, self._routes.connect, down)
        try:
            await relay.run()
        finally:
            if self.relay is relay:
                self.relay = None

    async def _keep_joining(self, address: str) -> None:
        """A NetworkPolicy may keep agents from each other. They then stay on their direct streams."""
        for failures in count(1):
            if await self._join(address):
                return
            await asyncio.sleep(backoff.delay(failures, 1, _LONGEST_JOIN_RETRY_SECONDS, random.random()))

    async def _join(self, address: str) -> bool:
        """Returns whether the relay took this agent in. An agent that has resigned still has an open port."""
        try:
            link = await self._routes.dial(address)
        except OSError:
            return False
        self._joining = link
        self._answered.clear()
        try:
            self._listen_to(link)
            await self._answered.wait()
        finally:
            if self._link is not link:
                link.close()
        return self._moved.is_set()

    def _listen_to(self, link: ToRelay) -> None:
        link.listen(partial(self._received_through, link), partial(self._leave, link))

    def _heard_from(self, link: ToRelay) -> None:
        if link is self._joining:
            self._joining = None
            self._answered.set()

    def _greet_through(self, link: ToRelay) -> None:
        session = self._session

        def flush() -> None:
            while report := session.next_report():
                link.send(report)

        self._heard_from(link)
        self._link = link
        self._link_ended.clear()
        self._moved.set()
        session.connected = self._was_connected = True
        session.attach(flush, relayed=True)

    def _received_through(self, link: ToRelay, order: pb.Order) -> None:
        if order.WhichOneof("kind") != "uplink":
            self._session.obey(order)
        elif order.uplink.connected:
            self._greet_through(link)
        elif order.uplink.probe:
            self._tasks.create_task(self._probe(link))
        else:
            self._session.detach()

    async def _probe(self, link: ToRelay) -> None:
        """Only a leader listens, so a connection that opens shows that the coordinator can be reached."""
        with suppress(OSError):
            async with asyncio.timeout(CONNECT_SECONDS):
                _, writer = await asyncio.open_connection(*split_address(self._routes.coordinator))
            writer.close()
            link.send(pb.Report(reached=pb.Reached()))

    def _leave(self, link: ToRelay) -> None:
        link.close()
        self._heard_from(link)
        if self._link is link:
            self._link = None
            self._link_ended.set()
            self._session.detach()
