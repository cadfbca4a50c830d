"""A TLS server's sockets on the event loop, with no buffers kept between messages."""

import asyncio
import os
import socket
import ssl
from collections.abc import Callable
from contextlib import ExitStack

_RECORD_BYTES = 1 << 14
_RECORDS_PER_TURN = 4  # so that one talkative peer cannot hold up the others


def server_context(certificate: bytes, key: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["h2"])
    context.num_tickets = 0
    context.options |= ssl.OP_NO_RENEGOTIATION

    def path_of(pem: bytes) -> str:
        """`ssl` loads keys only from files. A pipe keeps this one off the disk."""
        out, into = os.pipe()
        pipes.callback(os.close, out)
        with os.fdopen(into, "wb") as writer:
            writer.write(pem)
        return f"/dev/fd/{out}"

    with ExitStack() as pipes:
        context.load_cert_chain(path_of(certificate), path_of(key))
    return context


class TlsSocket:
    """Calls `received` with what arrives, and `broken` once if the peer goes. Neither follows `close`."""

    __slots__ = ("_broken", "_loop", "_received", "_socket", "_unsent", "_writing")

    def __init__(
        self,
        accepted: socket.socket,
        context: ssl.SSLContext,
        received: Callable[[bytes], None],
        broken: Callable[[], None],
    ) -> None:
        accepted.setblocking(False)
        accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        # The first reads do the handshake.
        self._socket = context.wrap_socket(accepted, server_side=True, do_handshake_on_connect=False)
        self._received, self._broken = received, broken
        self._unsent, self._writing = bytearray(), False
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._socket.fileno(), self._read)

    def write(self, data: bytes) -> None:
        self._unsent += data
        if self._unsent and not self._writing and self.is_open:
            self._send()

    def close(self) -> None:
        if self.is_open:
            (self._loop.remove_writer if self._writing else self._loop.remove_reader)(self._socket.fileno())
            self._socket.close()

    @property
    def is_open(self) -> bool:
        return self._socket.fileno() >= 0

    def _read(self) -> None:
        for _ in range(_RECORDS_PER_TURN):
            try:
                data = self._socket.recv(_RECORD_BYTES)
            except ssl.SSLWantReadError:
                return
            except ssl.SSLWantWriteError:
                self._set_writing(True)
                return
            except OSError:
                data = b""
            if not data:
                self._break()
                return
            self._received(data)
            if len(data) < _RECORD_BYTES or self._writing or not self.is_open:
                return

    def _send(self) -> None:
        try:
            while self._unsent:
                del self._unsent[: self._socket.send(self._unsent)]
        except ssl.SSLWantWriteError:
            self._set_writing(True)
        except OSError:
            self._break()

    def _resume(self) -> None:
        self._set_writing(False)
        self._send()
        if self.is_open and not self._writing:
            self._read()

    def _set_writing(self, writing: bool) -> None:
        """A peer that does not read is not read from, so it cannot make answers pile up."""
        self._writing, loop, file = writing, self._loop, self._socket.fileno()
        if writing:
            loop.remove_reader(file)
            loop.add_writer(file, self._resume)
        else:
            loop.remove_writer(file)
            loop.add_reader(file, self._read)

    def _break(self) -> None:
        self.close()
        self._broken()
