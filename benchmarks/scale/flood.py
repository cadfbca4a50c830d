"""Clients with no token, which try to cost the coordinator CPU and memory."""

import asyncio
import ssl
import struct
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from h2.connection import H2Connection
from h2.exceptions import H2Error
from hpack import Encoder
from hyperframe.frame import HeadersFrame

from sliceway.worker import protocol

SECONDS = 5
_HEADERS = [
    (":method", "POST"),
    (":scheme", "https"),
    (":authority", protocol.SERVER_NAME),
    (":path", protocol.METHOD_PATH),
    ("te", "trailers"),
    ("content-type", "application/grpc"),
]


async def flood(address: str) -> None:
    """Returns after SECONDS. Until then every connection that the server has not dropped stays open."""
    clients = [_open_streams] * 15 + [_announce_a_huge_frame] * 20 + [_leave_messages_unfinished] * 20
    with suppress(TimeoutError):
        async with asyncio.timeout(SECONDS):
            await asyncio.gather(*(client(address) for client in clients), asyncio.Future())


def _opened() -> H2Connection:
    client = H2Connection()
    client.initiate_connection()
    return client


@asynccontextmanager
async def _connection(address: str) -> AsyncIterator[tuple[asyncio.StreamReader, asyncio.StreamWriter]]:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname = False
    tls.verify_mode = ssl.CERT_NONE
    tls.set_alpn_protocols(["h2"])
    host, _, port = address.rpartition(":")
    reader, writer = await asyncio.open_connection(host, int(port), ssl=tls)
    try:
        with suppress(OSError, H2Error):
            yield reader, writer
            while await reader.read(65_536):
                pass
    finally:
        writer.transport.abort()


async def _open_streams(address: str) -> None:
    """As many as fit in 12 kB, whatever the server's settings allow."""
    data, encoder, number = _opened().data_to_send(), Encoder(), 1
    while len(data) < 12_000:
        data += HeadersFrame(number, encoder.encode(_HEADERS), flags=["END_HEADERS"]).serialize()
        number += 2
    async with _connection(address) as (_, writer):
        writer.write(data)


async def _announce_a_huge_frame(address: str) -> None:
    """A DATA frame of 16 MB, of which the last part never comes."""
    async with _connection(address) as (_, writer):
        writer.write(_opened().data_to_send() + b"\xff\xff\xff\x00\x00\x00\x00\x00\x01")
        for _ in range(14):
            writer.write(bytes(1 << 20))
            await writer.drain()


async def _leave_messages_unfinished(address: str) -> None:
    """On every stream that it may open, nearly all of the largest message, as fast as flow control allows."""
    client = _opened()
    unsent = {}
    for number in range(1, 2 * protocol.STREAMS_PER_CONNECTION, 2):
        client.send_headers(number, _HEADERS)
        client.send_data(number, struct.pack("!?I", False, 1 << 20))
        unsent[number] = 1_000_000
    async with _connection(address) as (reader, writer):
        while unsent:
            for number in list(unsent):
                try:
                    while size := min(unsent[number], client.local_flow_control_window(number), 16_384):
                        client.send_data(number, bytes(size))
                        unsent[number] -= size
                except H2Error:  # the server has ended this stream
                    del unsent[number]
            writer.write(client.data_to_send())
            if not (data := await reader.read(65_536)):
                return
            client.receive_data(data)
