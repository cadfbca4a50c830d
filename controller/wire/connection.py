"""One HTTP/2 connection, and the gRPC messages on its streams."""

import asyncio
import logging
import socket
import ssl
import struct
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import ProtocolError, StreamClosedError
from h2.settings import SettingCodes

from sliceway.controller.wire.tls import TlsSocket

log = logging.getLogger(__name__)

LARGEST_MESSAGE = 1 << 20
MOST_STREAMS = 1000  # an agent opens one; the dev cluster's hollow nodes share connections
_MOST_UNFINISHED = 8 * LARGEST_MESSAGE  # bytes of half-received messages, over all streams
_PREFIX = struct.Struct("!?I")  # whether the message is compressed, and its length
# Of the peer's headers only the path is read, and ours are constants.
_HTTP2 = H2Configuration(
    client_side=False,
    validate_inbound_headers=False,
    normalize_inbound_headers=False,
    validate_outbound_headers=False,
    normalize_outbound_headers=False,
)
_RESPONSE = [(b":status", b"200"), (b"content-type", b"application/grpc")]


class Status(IntEnum):
    OK = 0
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    RESOURCE_EXHAUSTED = 8
    ABORTED = 10
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAUTHENTICATED = 16


class Handler(Protocol):
    """The server's side of one stream. It is never called from within a call to its `Stream`."""

    def received(self, message: bytes) -> None: ...
    def ended(self) -> None: ...


@dataclass(frozen=True, slots=True)
class Service:
    tls: ssl.SSLContext
    path: str
    open: Callable[["Stream"], Handler]


class Stream:
    __slots__ = ("_connection", "handler", "id", "inbox", "outbox")

    def __init__(self, connection: "Connection", number: int) -> None:
        self._connection, self.id = connection, number
        self.inbox, self.outbox = bytearray(), bytearray()
        self.handler: Handler | None = None  # until the stream ends

    def send(self, message: bytes) -> None:
        """Does nothing once the stream has ended."""
        if self.handler:
            self.outbox += _PREFIX.pack(False, len(message)) + message
            self._connection.flush_soon(self)

    def end(self, status: Status, reason: str = "") -> None:
        """Drops what has not been sent. The reason must be plain ASCII."""
        self._connection.end(self, status, reason)


class Connection:
    __slots__ = (
        "_closed",
        "_flushing",
        "_heard",
        "_http",
        "_service",
        "_socket",
        "_streams",
        "_unfinished",
        "_unsent",
    )

    def __init__(
        self, accepted: socket.socket, service: Service, closed: Callable[["Connection"], None]
    ) -> None:
        self._socket = TlsSocket(accepted, service.tls, self._receive, self.close)
        self._service, self._closed = service, closed
        self._http: H2Connection | None = None  # from the end of the handshake until it is closed
        self._streams: dict[int, Stream] = {}
        self._unsent: dict[int, Stream] = {}
        self._unfinished = 0
        self._heard, self._flushing = True, False

    @property
    def is_shaking_hands(self) -> bool:
        return self._http is None and self._socket.is_open

    def probe(self) -> None:
        """Pings the peer, or hangs up if nothing has come from it since the last time."""
        if not self._heard:
            self.close()
            return
        self._heard = False
        if self._http:
            self._http.ping(b"sliceway")
            self._socket.write(self._http.data_to_send())

    def close(self, *, tell_handlers: bool = True) -> None:
        self._socket.close()
        self._http = None
        for stream in list(self._streams.values()):
            if not tell_handlers:
                stream.handler = None
            self._forget(stream)
        self._closed(self)

    def flush_soon(self, stream: Stream | None = None) -> None:
        """All that one turn of the event loop has to say goes out in one write."""
        if stream:
            self._unsent[stream.id] = stream
        if not self._flushing:
            self._flushing = True
            asyncio.get_running_loop().call_soon(self._flush)

    def end(self, stream: Stream, status: Status, reason: str) -> None:
        if self._http is None or stream.id not in self._streams:
            return
        self._forget(stream)
        trailers = [("grpc-status", str(status.value)), ("grpc-message", reason)]
        try:
            self._http.send_headers(stream.id, trailers, end_stream=True)
            self._http.reset_stream(stream.id)
        except ProtocolError:  # the peer has ended it too
            pass
        self.flush_soon()

    def _forget(self, stream: Stream) -> None:
        del self._streams[stream.id]
        self._unsent.pop(stream.id, None)
        self._unfinished -= len(stream.inbox)
        stream.inbox.clear()
        if stream.handler:
            asyncio.get_running_loop().call_soon(stream.handler.ended)
        stream.handler = None

    def _flush(self) -> None:
        self._flushing, http = False, self._http
        if http is None:
            return
        for stream in list(self._unsent.values()):
            outbox = stream.outbox
            while size := min(
                len(outbox), http.local_flow_control_window(stream.id), http.max_outbound_frame_size
            ):
                if size < 0:  # the peer has shrunk its window
                    break
                http.send_data(stream.id, bytes(outbox[:size]))
                del outbox[:size]
            if not outbox:
                del self._unsent[stream.id]
        self._socket.write(http.data_to_send())

    def _receive(self, data: bytes) -> None:
        self._heard = True
        if (http := self._http) is None:
            http = self._http = H2Connection(_HTTP2)
            http.initiate_connection()
            http.update_settings({SettingCodes.MAX_CONCURRENT_STREAMS: MOST_STREAMS})
        try:
            for event in http.receive_data(data):
                self._handle(http, event)
        except ProtocolError:
            self.close()
            return
        if self._unfinished > _MOST_UNFINISHED:
            self.close()
        self._flush()

    def _handle(self, http: H2Connection, event: events.Event) -> None:
        match event:
            case events.DataReceived():
                http.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                if stream := self._streams.get(event.stream_id):
                    self._read_messages(stream, event.data)
            case events.RequestReceived():
                self._open(http, event)
            case events.StreamEnded() if stream := self._streams.get(event.stream_id):
                stream.end(Status.OK)
            case events.StreamReset() if stream := self._streams.get(event.stream_id):
                self._forget(stream)
            case events.ConnectionTerminated():
                self.close()

    def _open(self, http: H2Connection, request: events.RequestReceived) -> None:
        try:
            http.send_headers(request.stream_id, _RESPONSE)
        except StreamClosedError:
            return
        stream = self._streams[request.stream_id] = Stream(self, request.stream_id)
        if (b":path", self._service.path.encode()) in request.headers:
            stream.handler = self._service.open(stream)
        else:
            stream.end(Status.UNIMPLEMENTED, "no such method")

    def _read_messages(self, stream: Stream, data: bytes) -> None:
        inbox = stream.inbox
        inbox += data
        self._unfinished += len(data)
        while stream.handler and len(inbox) >= _PREFIX.size:
            compressed, length = _PREFIX.unpack_from(inbox)
            if compressed:
                stream.end(Status.UNIMPLEMENTED, "messages must not be compressed")
            elif length > LARGEST_MESSAGE:
                stream.end(Status.RESOURCE_EXHAUSTED, f"a message may have {LARGEST_MESSAGE} bytes")
            elif len(inbox) < (end := _PREFIX.size + length):
                return
            else:
                message = bytes(inbox[_PREFIX.size : end])
                del inbox[:end]
                self._unfinished -= end
                try:
                    stream.handler.received(message)
                except Exception:  # one stream must not stop the rest
                    log.exception("could not handle an agent's message")
                    stream.end(Status.INTERNAL, "see the controller's log")
