"""The coordinator's gRPC service, against grpcio's client and against clients that misbehave."""

import asyncio
import functools
import socket
import ssl
import struct
from contextlib import asynccontextmanager

import grpc
import pytest
from h2.connection import H2Connection
from h2.events import WindowUpdated

from sliceway.controller.coordinator import credentials, service
from sliceway.worker import protocol
from sliceway.worker.agent.network.streams import open_channel
from sliceway.worker.protocol import coordinator_pb2 as pb

Code = grpc.StatusCode
CREDENTIALS = credentials.generate()
TOKEN = CREDENTIALS.token("job", "pod")
RELEASED_HELLO = pb.Report(hello=pb.Hello(job_uid="job", pod="pod", token=TOKEN)).SerializeToString()


class Echo:
    def __init__(self, stream):
        self.stream = stream
        self.has_ended = asyncio.Event()

    def received(self, message):
        if message == b"refuse":
            self.stream.end(Code.NOT_FOUND, "not here")
        self.stream.send(message)

    def ended(self):
        assert not self.has_ended.is_set()
        self.has_ended.set()


class Served:
    def __init__(self, port):
        self.port = port
        self.peers = []

    def agent(self, stream, job, pod):
        assert (job, pod) == ("job", "pod")
        self.peers.append(Echo(stream))
        return self.peers[-1]

    relay = agent

    def channel(self):
        return open_channel(f"127.0.0.1:{self.port}", CREDENTIALS.certificate, protocol.CHANNEL_OPTIONS)

    async def raw(self):
        """A TLS connection that answers nothing by itself."""
        trust = ssl.create_default_context(cadata=CREDENTIALS.certificate.decode())
        trust.check_hostname = False
        trust.set_alpn_protocols(["h2"])
        return await asyncio.open_connection("127.0.0.1", self.port, ssl=trust)


@asynccontextmanager
async def serving():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        served = Served(probe.getsockname()[1])
    listening, errors = asyncio.Event(), []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
    served.task = asyncio.create_task(
        service.serve(f"127.0.0.1:{served.port}", CREDENTIALS, served, listening)
    )
    try:
        async with asyncio.timeout(60):
            await listening.wait()
            yield served
    finally:
        served.task.cancel()
        await asyncio.wait([served.task])
    # gRPC has one poller for the process, which may still be finishing a call for an earlier test's loop.
    assert [each for each in errors if str(each.get("exception")) != "Event loop is closed"] == []


def run(test):
    return functools.wraps(test)(lambda **arguments: asyncio.run(test(**arguments)))


@pytest.fixture(autouse=True)
def quick_refusals(monkeypatch):
    monkeypatch.setattr(service, "REFUSAL_SECONDS", 0)


def call(channel, token=TOKEN, path=protocol.METHOD_PATH):
    return channel.stream_stream(path)(metadata=protocol.credentials("job", "pod", token) if token else ())


async def echoes(stream, message=b"hello"):
    await stream.write(message)
    return await stream.read() == message


@run
async def test_a_token_in_the_headers_opens_either_method_and_is_acknowledged():
    async with serving() as served, served.channel() as channel:
        for path in (protocol.METHOD_PATH, protocol.RELAY_PATH):
            stream = call(channel, path=path)
            assert protocol.ACCEPTED in list(await stream.initial_metadata())
            assert await echoes(stream, bytes(service.LARGEST_MESSAGE))
            await stream.done_writing()
            assert await stream.code() is Code.OK
            await served.peers[-1].has_ended.wait()


@run
async def test_a_released_agent_is_known_by_the_token_in_its_hello():
    async with serving() as served, served.channel() as channel:
        assert await echoes(call(channel, token=""), RELEASED_HELLO)


@run
async def test_a_wrong_token_or_a_relay_without_one_reaches_no_job():
    async with serving() as served, served.channel() as channel:
        garbage = call(channel, token="")
        await garbage.write(b"\xff\xff")
        peers = call(channel, CREDENTIALS.peer_secret("job"))
        for stream in (garbage, peers, call(channel, "wrong"), call(channel, "", protocol.RELAY_PATH)):
            assert await stream.code() is Code.UNAUTHENTICATED
        assert served.peers == []


@run
async def test_a_refusal_a_cancelled_call_and_an_oversized_message_each_end_only_their_stream():
    async with serving() as served, served.channel() as channel:
        good, refused, cancelled, large = streams = [call(channel) for _ in range(4)]
        for stream in streams:
            assert await echoes(stream)
        await refused.write(b"refuse")
        cancelled.cancel()
        await asyncio.gather(large.write(bytes(service.LARGEST_MESSAGE + 1)), return_exceptions=True)
        assert (await refused.code(), await refused.details()) == (Code.NOT_FOUND, "not here")
        assert await large.code() is Code.RESOURCE_EXHAUSTED
        while sum(peer.has_ended.is_set() for peer in served.peers) < 3:
            await asyncio.sleep(0.01)
        assert await echoes(good)


@run
async def test_streams_that_never_say_hello_make_room_and_time_out(monkeypatch):
    monkeypatch.setattr(service, "MOST_ANONYMOUS_STREAMS", 2)
    monkeypatch.setattr(service, "HELLO_SECONDS", 2)
    async with serving() as served, served.channel() as channel:
        idle = [call(channel, token="") for _ in range(3)]
        await asyncio.wait([asyncio.create_task(each.code()) for each in idle], return_when="FIRST_COMPLETED")
        assert await echoes(call(channel, token=""), RELEASED_HELLO)
        codes = [await each.code() for each in idle]
        assert (codes.count(Code.RESOURCE_EXHAUSTED), codes.count(Code.DEADLINE_EXCEEDED)) == (2, 1)


@run
async def test_nothing_beyond_the_first_window_is_taken_from_a_client_with_a_wrong_token(monkeypatch):
    monkeypatch.setattr(service, "REFUSAL_SECONDS", 0.5)
    async with serving() as served:
        reader, writer = await served.raw()
        client = H2Connection()
        client.initiate_connection()
        request = {":method": "POST", ":scheme": "https", ":authority": "x", ":path": protocol.METHOD_PATH}
        grpc_headers = {"te": "trailers", "content-type": "application/grpc"}
        client.send_headers(1, [*(request | grpc_headers).items(), *protocol.credentials("job", "pod", "no")])
        client.send_data(1, struct.pack("!?I", False, service.LARGEST_MESSAGE) + bytes(16_000))
        events = []
        while client.open_outbound_streams:
            writer.write(client.data_to_send())
            events += client.receive_data(await reader.read(65_536))
        assert not [each for each in events if isinstance(each, WindowUpdated) and each.stream_id == 1]
        assert client.remote_settings.initial_window_size <= 65_535
        assert client.remote_settings.max_frame_size == 16_384
        assert client.remote_settings.max_concurrent_streams == protocol.STREAMS_PER_CONNECTION
        writer.close()


@run
async def test_what_is_not_tls_or_stalls_in_the_handshake_keeps_nobody_out():
    async with serving() as served, served.channel() as channel:
        others = [await asyncio.open_connection("127.0.0.1", served.port) for _ in range(256)]
        others[0][1].write(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert await echoes(call(channel))
        for _, writer in others:
            writer.close()


@run
async def test_the_end_of_a_term_drops_every_stream_without_telling_the_jobs():
    async with serving() as served, served.channel() as channel:
        stream = call(channel)
        assert await echoes(stream)
        served.task.cancel()
        assert await stream.code() is not Code.OK
        await asyncio.wait([served.task])
        assert not served.peers[0].has_ended.is_set()


@run
async def test_a_stream_with_a_token_must_say_hello_in_time_too(monkeypatch):
    monkeypatch.setattr(service, "HELLO_SECONDS", 0.1)
    async with serving() as served, served.channel() as channel:
        for path in (protocol.METHOD_PATH, protocol.RELAY_PATH):
            assert await call(channel, path=path).code() is Code.DEADLINE_EXCEEDED
