"""The link between an agent and its relay: orders go down it, and reports come up."""

import asyncio
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from google.protobuf.message import DecodeError, Message

from sliceway.worker.agent.async_wait import in_thread
from sliceway.worker.helper.memory.wire import PROOF_BYTES, Channel, PeerError
from sliceway.worker.protocol import coordinator_pb2 as pb

In = TypeVar("In", bound=Message)
Out = TypeVar("Out", bound=Message)
In_co = TypeVar("In_co", covariant=True)
Out_contra = TypeVar("Out_contra", contravariant=True)

JOIN = "join"
HEARTBEAT_SECONDS = 1.0
# An agent leaves a silent relay well before the coordinator would take the agent itself for silent.
RELAY_SILENCE_SECONDS = 5.0
MEMBER_SILENCE_SECONDS = 15.0
CONNECT_SECONDS = 1.0
LARGEST_REPORT = 400_000
LARGEST_ORDER = 4 << 20  # as on a direct stream, where it is gRPC's default
_MOST_UNSENT = 2 * LARGEST_ORDER


class Link(Protocol[In_co, Out_contra]):
    """One end of a link. After `close`, neither callback is called."""

    def listen(self, received: Callable[[In_co], None], broken: Callable[[], None]) -> None: ...
    def send(self, message: Out_contra) -> None: ...
    def close(self) -> None: ...


ToRelay = Link[pb.Order, pb.Report]
ToMember = Link[pb.Report, pb.Order]


class LocalLink(Generic[In, Out]):
    """A link within one process, as between a relay and its own agent."""

    def __init__(self) -> None:
        self._other: LocalLink[Out, In] | None = None
        self._early: tuple[In, ...] = ()  # what came before `listen`
        self._received: Callable[[In], None] | None = None
        self._broken: Callable[[], None] | None = None

    @staticmethod
    def pair() -> tuple[ToRelay, ToMember]:
        up, down = LocalLink[pb.Order, pb.Report](), LocalLink[pb.Report, pb.Order]()
        up._other = down
        down._other = up
        return up, down

    def listen(self, received: Callable[[In], None], broken: Callable[[], None]) -> None:
        self._received = received
        self._broken = broken
        early, self._early = self._early, ()
        if self._other is None:
            broken()
        else:
            for message in early:
                received(message)

    def send(self, message: Out) -> None:
        if self._other and self._other._received:
            self._other._received(message)
        elif self._other:
            self._other._early += (message,)

    def close(self) -> None:
        other, self._other = self._other, None
        if other:
            other._other = None
            if other._broken:
                other._broken()


class SocketLink(asyncio.Protocol, Generic[In, Out]):
    """A link over a connection to an agent's port. An empty message is a heartbeat."""

    def __init__(self, channel: Channel, parse: Callable[[bytes], In], patience: float, largest: int) -> None:
        self._largest = largest
        self._channel = channel
        self._parse = parse
        self._beats_allowed = patience / HEARTBEAT_SECONDS
        self._beats_missed = 0
        self._transport: asyncio.Transport | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._buffer = bytearray()
        self._received: Callable[[In], None] | None = None
        self._broken: Callable[[], None] | None = None

    async def open(self) -> None:
        await asyncio.get_running_loop().create_connection(lambda: self, sock=self._channel.connection)

    def listen(self, received: Callable[[In], None], broken: Callable[[], None]) -> None:
        self._received = received
        self._broken = broken
        if self._transport is None:
            broken()
        else:
            self.data_received(b"")

    def send(self, message: Out) -> None:
        self._write(message.SerializeToString())

    def close(self) -> None:
        self._broken = None
        transport, self._transport = self._transport, None
        if transport:
            transport.close()
        if self._timer:
            self._timer.cancel()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport = transport
        self._beat()

    def connection_lost(self, exc: Exception | None) -> None:
        broken = self._broken
        self.close()
        if broken:
            broken()

    def data_received(self, data: bytes) -> None:
        self._beats_missed = 0
        buffer = self._buffer
        buffer += data
        while self._transport and self._received and len(buffer) >= 4:
            length = int.from_bytes(buffer[:4], "big")
            end = 4 + length + PROOF_BYTES
            if length > self._largest:
                self._transport.abort()
            if len(buffer) < end or length > self._largest:
                return
            body, proof = bytes(buffer[4 : 4 + length]), bytes(buffer[4 + length : end])
            del buffer[:end]
            try:
                self._channel.verify(body, proof)
                message = self._parse(body)
            except (PeerError, DecodeError):
                self._transport.abort()
                return
            if body:
                self._received(message)

    def _write(self, body: bytes) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.write(self._channel.frame(body))
            if self._transport.get_write_buffer_size() > _MOST_UNSENT:
                self._transport.abort()

    def _beat(self) -> None:
        """Counts beats and not seconds, so that a process that was itself frozen does not blame its peer."""
        self._beats_missed += 1
        if self._transport and self._beats_missed > self._beats_allowed:
            self._transport.abort()
        else:
            self._write(b"")
            self._timer = asyncio.get_running_loop().call_later(HEARTBEAT_SECONDS, self._beat)


async def dial(address: str, secret: str) -> ToRelay:
    """Connects to the relay at this address. Raises OSError."""

    def join() -> Channel:
        channel = Channel.dial(address, secret, CONNECT_SECONDS)
        channel.send({"request": JOIN})
        return channel

    channel = await in_thread(join)
    link = SocketLink[pb.Order, pb.Report](channel, pb.Order.FromString, RELAY_SILENCE_SECONDS, LARGEST_ORDER)
    await link.open()
    return link


async def accept(channel: Channel) -> ToMember:
    """The relay's end of a connection on which an agent has asked to join."""
    link = SocketLink[pb.Report, pb.Order](
        channel, pb.Report.FromString, MEMBER_SILENCE_SECONDS, LARGEST_REPORT
    )
    await link.open()
    return link
