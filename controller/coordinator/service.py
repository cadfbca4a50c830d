"""The gRPC service that agents and relays connect to. It authenticates each stream and hands it to its job.

Anyone who can reach the port may connect, so a client without a token must cost little:

- gRPC itself bounds each connection's handshake, idle time, headers and streams, outside Python.
- Agents send their token in the request's headers, so nothing more is read from a client with a wrong one.
- Released agents send it in their first message. Only a few such messages are awaited at a time, and briefly.
- The refusal of a wrong token is delayed, which slows a client that waits for it.

Nothing limits how fast a client opens and drops connections or streams. A NetworkPolicy can keep it away.
"""

import asyncio
import logging
import random
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Protocol

import grpc
from google.protobuf.message import DecodeError

from sliceway import backoff
from sliceway.controller.coordinator.credentials import CoordinatorCredentials
from sliceway.controller.coordinator.stream import RpcContext, Stream
from sliceway.worker import protocol
from sliceway.worker.protocol import coordinator_pb2 as pb

log = logging.getLogger(__name__)

LARGEST_MESSAGE = 1 << 20
MOST_ANONYMOUS_STREAMS = 16
HELLO_SECONDS = 10
REFUSAL_SECONDS = 1.0
_KEEPALIVE_MS = 10_000
_OPTIONS = (
    ("grpc.max_receive_message_length", LARGEST_MESSAGE),
    ("grpc.max_concurrent_streams", protocol.STREAMS_PER_CONNECTION),
    ("grpc.max_metadata_size", 4096),
    ("grpc.absolute_max_metadata_size", 8192),
    ("grpc.server_handshake_timeout_ms", 10_000),
    ("grpc.max_connection_idle_ms", 30_000),
    # Without this, flow-control windows grow to megabytes, which any client could fill.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.max_frame_size", 16_384),
    ("grpc.compression_enabled_algorithms_bitset", 1),
    # A frozen or cut-off peer is dropped between one and two of these after it was last heard.
    ("grpc.keepalive_time_ms", _KEEPALIVE_MS),
    ("grpc.keepalive_timeout_ms", _KEEPALIVE_MS),
    ("grpc.http2.ping_timeout_ms", _KEEPALIVE_MS),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 2000),
    # When a whole fleet of released agents dials at once, they wait their turn and are not cancelled.
    ("grpc.server.max_pending_requests", 10_000),
    ("grpc.server.max_pending_requests_hard_limit", 20_000),
    ("grpc.enable_channelz", 0),
)


class Peer(Protocol):
    """Takes an authenticated stream's messages."""

    def received(self, message: bytes) -> None: ...
    def ended(self) -> None: ...


class Peers(Protocol):
    def agent(self, stream: Stream, job: str, pod: str) -> Peer: ...
    def relay(self, stream: Stream, job: str, pod: str) -> Peer: ...


async def serve(
    address: str, credentials: CoordinatorCredentials, peers: Peers, listening: asyncio.Event
) -> None:
    """Runs until it is cancelled, and then drops every stream without a word to the peers."""
    service = _Service(credentials, peers)
    server = await _listen(address, credentials, service)
    try:
        await asyncio.shield(server.start())
        listening.set()
        await asyncio.Future()
    finally:
        service.stopped = True
        await asyncio.shield(server.stop(None))


async def _listen(address: str, credentials: CoordinatorCredentials, service: "_Service") -> grpc.aio.Server:
    methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
        protocol.METHOD: grpc.stream_stream_rpc_method_handler(service.attach),
        protocol.RELAY_METHOD: grpc.stream_stream_rpc_method_handler(service.relay),
    }
    handlers = [grpc.method_handlers_generic_handler(protocol.SERVICE, methods)]
    server = grpc.aio.server(handlers=handlers, options=_OPTIONS)
    tls = grpc.ssl_server_credentials([(credentials.key, credentials.certificate)])
    for tries in count(1):
        with suppress(RuntimeError):
            server.add_secure_port(address, tls)
            break
        log.error("cannot listen for agents on %s; trying again", address)
        await asyncio.sleep(backoff.delay(tries, 0.1, 5, random.random()))
    return server


class _Service:
    def __init__(self, credentials: CoordinatorCredentials, peers: Peers) -> None:
        self.stopped = False
        self._credentials = credentials
        self._peers = peers
        self._anonymous: dict[Stream, None] = {}  # oldest first

    async def attach(self, _: object, rpc: "RpcContext[bytes, bytes]") -> None:
        await self._serve(rpc, self._peers.agent, may_be_released=True)

    async def relay(self, _: object, rpc: "RpcContext[bytes, bytes]") -> None:
        await self._serve(rpc, self._peers.relay, may_be_released=False)

    async def _serve(
        self,
        rpc: "RpcContext[bytes, bytes]",
        open_peer: Callable[[Stream, str, str], Peer],
        may_be_released: bool,
    ) -> None:
        stream = Stream(rpc)
        reader = asyncio.create_task(self._read(rpc, stream, open_peer, may_be_released))
        try:
            code, reason = await stream.ending
        finally:
            reader.cancel()
            stream.end()
        if code is grpc.StatusCode.UNAUTHENTICATED:
            await asyncio.sleep(REFUSAL_SECONDS)
        rpc.set_code(code)
        rpc.set_details(reason)

    async def _read(
        self,
        rpc: "RpcContext[bytes, bytes]",
        stream: Stream,
        open_peer: Callable[[Stream, str, str], Peer],
        may_be_released: bool,
    ) -> None:
        message = None
        job, pod, token = protocol.read_credentials(rpc.invocation_metadata() or ())
        if may_be_released and not token:
            message = await self._first_message(stream)
            with suppress(DecodeError):
                hello = pb.Report.FromString(message or b"").hello
                job, pod, token = hello.job_uid, hello.pod, hello.token
        if not self._credentials.accepts(job, pod, token):
            stream.end(grpc.StatusCode.UNAUTHENTICATED, "the token is not this pod's")
            return
        peer = open_peer(stream, job, pod)
        try:
            with suppress(grpc.aio.BaseError):
                await rpc.send_initial_metadata([protocol.ACCEPTED])
            message = message or await _read_hello(stream)
            while message is not None and not stream.ending.done():
                peer.received(message)
                message = await stream.read()
        finally:
            stream.end()
            if not self.stopped:
                peer.ended()

    async def _first_message(self, stream: Stream) -> bytes | None:
        """A real agent's Hello comes at once. So the oldest stream makes room, and shuts nobody out."""
        self._anonymous[stream] = None
        if len(self._anonymous) > MOST_ANONYMOUS_STREAMS:
            oldest = next(iter(self._anonymous))
            del self._anonymous[oldest]
            oldest.end(grpc.StatusCode.RESOURCE_EXHAUSTED, "too many streams have not said Hello")
        try:
            return await _read_hello(stream)
        finally:
            self._anonymous.pop(stream, None)


async def _read_hello(stream: Stream) -> bytes | None:
    """A stream with a token has this deadline too, since a token outlives its pod."""
    try:
        async with asyncio.timeout(HELLO_SECONDS):
            return await stream.read()
    except TimeoutError:
        stream.end(grpc.StatusCode.DEADLINE_EXCEEDED, "no Hello came")
        return None
