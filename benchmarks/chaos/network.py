"""The agents' connections, which break and freeze on request.

Connectors, relays and gRPC streams are the real ones. As on hollow nodes, an agent reaches its relay in
memory, so the heartbeat that ends a link to a frozen relay is imitated here, with the real deadline.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from sliceway.worker import protocol
from sliceway.worker.agent.network.connector import Connector, Routes
from sliceway.worker.agent.network.links import (
    CONNECT_SECONDS,
    RELAY_SILENCE_SECONDS,
    LocalLink,
    ToMember,
    ToRelay,
)
from sliceway.worker.agent.network.streams import open_channel
from sliceway.worker.agent.session import Session
from sliceway.worker.protocol import coordinator_pb2 as pb


class Network:
    """Shared by all agents. Once armed, it drops the next matching order together with its connection."""

    def __init__(self) -> None:
        self.endpoints: dict[str, Endpoint] = {}  # by address
        self.matches: Callable[[pb.Order], bool] | None = None
        self.broke = asyncio.Event()

    def arm(self, matches: Callable[[pb.Order], bool]) -> None:
        self.matches = matches
        self.broke.clear()

    def breaks_at(self, order: pb.Order) -> bool:
        if self.matches is None or not self.matches(order):
            return False
        self.matches = None
        self.broke.set()
        return True

    async def dial(self, address: str) -> ToRelay:
        if address not in self.endpoints:
            raise ConnectionRefusedError(address)
        return await self.endpoints[address].accept()


class Endpoint:
    """Keeps one agent's session connected."""

    def __init__(self, network: Network, session: Session, env: dict[str, str]) -> None:
        self._network = network
        self._session = session
        self._env = env
        self._connector: Connector | None = None
        self._members: list[ToMember] = []
        self._dropped = asyncio.Event()
        self._awake = asyncio.Event()
        self._awake.set()

    @property
    def is_relay(self) -> bool:
        return bool(self._connector and self._connector.relay and self._members and self._awake.is_set())

    def receives(self, order: pb.Order) -> bool:
        """Whether this order arrives before the connection drops."""
        if not self._dropped.is_set() and self._network.breaks_at(order):
            self.drop()
        return not self._dropped.is_set()

    def drop(self) -> None:
        """Resets every connection of the agent. If it is a relay, the relay dies with all that it held."""
        self._dropped.set()

    async def freeze(self, seconds: float) -> None:
        """Nothing passes to or from the coordinator meanwhile, though the stream stays open."""
        self._awake.clear()
        heartbeat = asyncio.get_running_loop().call_later(RELAY_SILENCE_SECONDS, self._lose_members)
        await asyncio.sleep(seconds)
        heartbeat.cancel()
        self._awake.set()

    async def accept(self) -> ToRelay:
        await asyncio.wait_for(self._awake.wait(), CONNECT_SECONDS)
        if self._connector is None:
            raise ConnectionRefusedError
        up, down = LocalLink.pair()
        self._members.append(down)
        self._connector.admit(down)
        return up

    async def run(self) -> None:
        """Runs until it is cancelled, as when the agent's process dies."""
        identity = self._session.identity
        address = f"{identity.ip}:{identity.port}"
        relay = self._env.get(protocol.ENV_RELAY, "")
        coordinator = self._env[protocol.ENV_COORDINATOR]
        self._network.endpoints[address] = self
        try:
            while True:
                routes = Routes(
                    coordinator=coordinator, connect=self._connect, dial=self._network.dial, relay=relay
                )
                self._connector = Connector(self._session, routes)
                async with asyncio.TaskGroup() as tasks:
                    connected = tasks.create_task(self._connector.run())
                    await self._dropped.wait()
                    connected.cancel()
                self._lose_members()
                self._session.detach()
                self._dropped.clear()
                relay = ""
        finally:
            self._connector = None
            if self._network.endpoints.get(address) is self:
                del self._network.endpoints[address]

    def _lose_members(self) -> None:
        while self._members:
            self._members.pop().close()

    @asynccontextmanager
    async def _connect(self, options: protocol.ChannelOptions) -> AsyncIterator[Any]:
        authority = self._env[protocol.ENV_CA].encode()
        async with open_channel(self._env[protocol.ENV_COORDINATOR], authority, options) as channel:
            yield _FreezableChannel(channel, self._awake)


class _FreezableChannel:
    def __init__(self, channel: Any, awake: asyncio.Event) -> None:
        self._channel = channel
        self._awake = awake

    def stream_stream(self, path: str) -> Callable[..., "_FreezableCall"]:
        return lambda **options: _FreezableCall(self._channel.stream_stream(path)(**options), self._awake)


class _FreezableCall:
    def __init__(self, call: Any, awake: asyncio.Event) -> None:
        self._call = call
        self._awake = awake

    def __getattr__(self, name: str) -> Any:
        return getattr(self._call, name)

    async def write(self, message: bytes) -> None:
        await self._awake.wait()
        await self._call.write(message)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for message in self._call:
            await self._awake.wait()
            yield message
