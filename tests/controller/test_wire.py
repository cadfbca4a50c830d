"""The coordinator's gRPC server, against grpcio's client and against peers that misbehave."""

import asyncio
import os
import socket
import ssl
import struct
from contextlib import asynccontextmanager, suppress

import grpc
import pytest
from h2.connection import H2Connection

from sliceway.controller.wire import server, tls
from sliceway.controller.wire.connection import LARGEST_MESSAGE, Service, Status
from sliceway.worker.agent.session import open_channel
from tests.support.agents import certificate

PATH = "/test/Echo"
HEADERS = [(":method", "POST"), (":scheme", "https"), (":authority", "test"), (":path", PATH)]
PROBE_SECONDS = 3
Code = grpc.StatusCode


class Echo:
    def __init__(self, stream):
        self.stream, self.has_ended = stream, asyncio.Event()

    def received(self, message):
        if message == b"raise":
            raise RuntimeError("a defect")
        if message == b"refuse":
            self.stream.end(Status.NOT_FOUND, "not here")
        self.stream.send(message)

    def ended(self):
        assert not self.has_ended.is_set()
        self.has_ended.set()


class Served:
    def __init__(self, port):
        self.port, self.handlers = port, asyncio.Queue()

    def open(self, stream):
        self.handlers.put_nowait(handler := Echo(stream))
        return handler

    def channel(self):
        return open_channel(f"127.0.0.1:{self.port}", certificate()[1])

    async def raw(self):
        """A TLS connection that answers nothing by itself."""
        trust = ssl.create_default_context(cadata=certificate()[1].decode())
        trust.check_hostname = False
        return await asyncio.open_connection("127.0.0.1", self.port, ssl=trust)


@asynccontextmanager
async def serving(probe_seconds=60):
    key, public = certificate()
    listener = server.listen("127.0.0.1:0")
    served, errors = Served(listener.getsockname()[1]), []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
    service = Service(tls.server_context(public, key), PATH, served.open)
    task = asyncio.create_task(server.serve(listener, service, probe_seconds))
    try:
        async with asyncio.timeout(60):
            yield served
    finally:
        task.cancel()
        await asyncio.wait([task])
    assert errors == []


def run(test):
    def synchronous(**arguments):
        asyncio.run(test(**arguments))

    synchronous.__wrapped__ = test
    return synchronous


async def echoes(call, message=b"hello"):
    await call.write(message)
    return await call.read() == message


async def until_dropped(reader):
    with suppress(OSError):
        await reader.read()


def opening(streams=1):
    client = H2Connection()
    client.initiate_connection()
    for index in range(streams):
        client.send_headers(2 * index + 1, HEADERS)
    return client


@run
async def test_messages_of_every_size_come_back_whole_and_in_order():
    messages = [os.urandom(size) for size in (0, 1, 16_379, 16_384, 70_000, LARGEST_MESSAGE, 3)]
    async with serving() as served, served.channel() as channel:
        call = channel.stream_stream(PATH)()
        for message in messages:
            await call.write(message)
        assert [await call.read() for _ in messages] == messages

        await call.done_writing()
        assert await call.code() == Code.OK
        await (await served.handlers.get()).has_ended.wait()


@run
async def test_more_than_the_windows_and_socket_buffers_hold_reaches_a_slow_reader():
    async with serving() as served, served.channel() as channel:
        call = channel.stream_stream(PATH)()
        assert await echoes(call)
        stream = (await served.handlers.get()).stream
        for number in range(40):
            stream.send(bytes([number]) * 500_000)
        assert all([await call.read() == bytes([number]) * 500_000 for number in range(40)])


@run
async def test_hundreds_of_streams_share_a_connection():
    async with serving() as served, served.channel() as channel:
        calls = [channel.stream_stream(PATH)() for _ in range(300)]
        assert all(await asyncio.gather(*(echoes(call, b"%d" % n) for n, call in enumerate(calls))))


@pytest.mark.parametrize(
    ("path", "message", "code"),
    [
        (PATH, b"refuse", Code.NOT_FOUND),
        (PATH, b"raise", Code.INTERNAL),
        pytest.param(PATH, bytes(LARGEST_MESSAGE + 1), Code.RESOURCE_EXHAUSTED, id="too large"),
        ("/test/Other", b"", Code.UNIMPLEMENTED),
    ],
)
@run
async def test_a_refusal_ends_only_its_own_stream(path, message, code):
    async with serving() as served, served.channel() as channel:
        bystander = channel.stream_stream(PATH)()
        assert await echoes(bystander)
        # In one piece, because grpcio reports a separate write that comes too late as an error of its own.
        assert await channel.unary_unary(path)(message).code() == code
        assert await echoes(bystander)


@run
async def test_the_handler_learns_of_a_cancelled_stream_and_of_a_closed_connection():
    async with serving() as served:
        async with served.channel() as channel:
            call = channel.stream_stream(PATH)()
            assert await echoes(call)
            call.cancel()
            await (await served.handlers.get()).has_ended.wait()

        _, writer = await served.raw()
        writer.write(opening().data_to_send())
        handler = await served.handlers.get()
        writer.transport.abort()
        await handler.has_ended.wait()
        handler.stream.send(b"too late")


@pytest.mark.slow
@run
async def test_a_silent_peer_is_dropped_and_a_quiet_one_that_answers_pings_is_kept():
    async with serving(PROBE_SECONDS) as served, served.channel() as channel:
        quiet = channel.stream_stream(PATH)()
        assert await echoes(quiet)
        await served.handlers.get()

        before_handshake, plain = await asyncio.open_connection("127.0.0.1", served.port)
        await until_dropped(before_handshake)
        frozen, writer = await served.raw()
        writer.write(opening().data_to_send())
        await (await served.handlers.get()).has_ended.wait()
        await until_dropped(frozen)

        assert await echoes(quiet)
        plain.close()
        writer.close()


@pytest.mark.slow
@run
async def test_peers_that_stall_in_the_handshake_keep_nobody_out():
    async with serving() as served, served.channel() as channel:
        stalled = [
            await asyncio.open_connection("127.0.0.1", served.port) for _ in range(server.MOST_HANDSHAKES)
        ]
        assert await echoes(channel.stream_stream(PATH)())
        for _, writer in stalled:
            writer.close()


@run
async def test_what_is_not_tls_or_not_http2_is_dropped():
    async with serving() as served, served.channel() as channel:
        for reader, writer in (await asyncio.open_connection("127.0.0.1", served.port), await served.raw()):
            writer.write(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
            await until_dropped(reader)
            writer.close()
        assert await echoes(channel.stream_stream(PATH)())


@run
async def test_a_peer_cannot_fill_memory_with_unfinished_messages():
    async with serving() as served:
        reader, writer = await served.raw()
        client = opening(streams=10)
        unsent = {2 * n + 1: struct.pack("!?I", False, LARGEST_MESSAGE) + bytes(1_000_000) for n in range(10)}
        with suppress(OSError):
            while True:
                for number, rest in unsent.items():
                    while size := min(len(rest), client.local_flow_control_window(number), 16_384):
                        client.send_data(number, rest[:size])
                        rest = unsent[number] = rest[size:]
                writer.write(client.data_to_send())
                assert any(unsent.values())
                if not (data := await reader.read(65_536)):
                    break
                client.receive_data(data)

        await (await served.handlers.get()).has_ended.wait()
        writer.close()


@run
async def test_a_socket_whose_peer_does_not_read_loses_nothing_and_reads_again_afterwards():
    key, public = certificate()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        far = socket.create_connection(listener.getsockname())
        near = listener.accept()[0]
    heard, data = asyncio.Queue(), os.urandom(20_000_000)
    ours = tls.TlsSocket(
        near, tls.server_context(public, key), heard.put_nowait, lambda: heard.put_nowait(None)
    )
    trust = ssl.create_default_context(cadata=public.decode())
    trust.check_hostname = False
    reader, writer = await asyncio.open_connection(sock=far, ssl=trust, server_hostname="")
    writer.write(b"first")
    assert await heard.get() == b"first"

    ours.write(data[:-5])
    ours.write(data[-5:])
    writer.write(b"second")

    assert await reader.readexactly(len(data)) == data
    assert await heard.get() == b"second"
    writer.transport.abort()
    assert await heard.get() is None
