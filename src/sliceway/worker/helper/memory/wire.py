"""The protocol on an agent's port, which its peers and their workers speak.

    server: MAGIC, nonce
    client: nonce, proof          HMAC-SHA256 of both nonces, so the secret itself is never sent
    server: proof
    then requests and replies:    length, JSON, HMAC-SHA256 under a key that only this connection has

The reply to `read` is followed by raw bytes, which the client checks against the CRCs in a manifest.
After a request to `join`, the messages are those of coordinator.proto, for a relay. Nothing is encrypted.
"""

from __future__ import annotations

import hmac
import json
import os
import socket
import time
from contextlib import suppress
from typing import Any

from sliceway.worker.helper.memory.manifest import Manifest

MAGIC = b"sliceway agent 1\n"
HANDSHAKE_SECONDS = 5.0
SILENCE_SECONDS = 15.0  # a peer that sends nothing for this long counts as gone
LARGEST_MESSAGE = 256 << 20

_NONCE_BYTES = 16
PROOF_BYTES = 32


class PeerError(OSError):
    """The other side broke the protocol, or could not do what was asked."""


class NotAdmitted(PeerError):
    """The two sides do not share a secret."""


class Channel:
    """A connection whose two ends have proved that they know the secret."""

    def __init__(self, connection: socket.socket, key: bytes, is_server: bool) -> None:
        self.connection = connection
        self._sending_key = _mac(key, b"from server" if is_server else b"from client")
        self._receiving_key = _mac(key, b"from client" if is_server else b"from server")
        self._sent = 0
        self._received = 0
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(SILENCE_SECONDS)

    @classmethod
    def admit(cls, connection: socket.socket, secret: str) -> Channel:
        """The server's side of the handshake. It reads 48 bytes at most, and takes 5 seconds at most."""
        deadline = time.monotonic() + HANDSHAKE_SECONDS
        nonce = os.urandom(_NONCE_BYTES)
        connection.sendall(MAGIC + nonce)
        answer = _receive_by(connection, _NONCE_BYTES + PROOF_BYTES, deadline)
        key = _mac(secret.encode(), nonce + answer[:_NONCE_BYTES])
        if not (secret and hmac.compare_digest(answer[_NONCE_BYTES:], _mac(key, b"client"))):
            connection.sendall(bytes(PROOF_BYTES))
            raise NotAdmitted("the client does not know the secret")
        connection.sendall(_mac(key, b"server"))
        return cls(connection, key, is_server=True)

    @classmethod
    def dial(cls, address: str, secret: str, timeout: float) -> Channel:
        """Connects to an agent's port. Raises OSError."""
        connection = socket.create_connection(split_address(address), timeout)
        try:
            return cls.enter(connection, secret)
        except OSError:
            connection.close()
            raise

    @classmethod
    def enter(cls, connection: socket.socket, secret: str) -> Channel:
        """The client's side of the handshake."""
        deadline = time.monotonic() + HANDSHAKE_SECONDS
        greeting = _receive_by(connection, len(MAGIC) + _NONCE_BYTES, deadline)
        if not greeting.startswith(MAGIC):
            raise PeerError("it is not an agent of this version")
        nonce = os.urandom(_NONCE_BYTES)
        key = _mac(secret.encode(), greeting[len(MAGIC) :] + nonce)
        connection.sendall(nonce + _mac(key, b"client"))
        if not hmac.compare_digest(_receive_by(connection, PROOF_BYTES, deadline), _mac(key, b"server")):
            raise NotAdmitted("it does not know this job's secret")
        return cls(connection, key, is_server=False)

    def frame(self, body: bytes) -> bytes:
        """The next message, as it goes on the wire."""
        self._sent += 1
        return (
            len(body).to_bytes(4, "big")
            + body
            + _mac(self._sending_key, self._sent.to_bytes(8, "big") + body)
        )

    def verify(self, body: bytes, proof: bytes) -> None:
        """Raises PeerError unless this is the next message that the other end sent."""
        self._received += 1
        if not hmac.compare_digest(
            proof, _mac(self._receiving_key, self._received.to_bytes(8, "big") + body)
        ):
            raise PeerError("a message was altered on the way")

    def send(self, message: dict[str, Any]) -> None:
        self.connection.sendall(self.frame(json.dumps(message).encode()))

    def receive(self) -> dict[str, Any]:
        length = int.from_bytes(self._receive(4), "big")
        if length > LARGEST_MESSAGE:
            raise PeerError(f"a message of {length} bytes is too long")
        body = self._receive(length)
        self.verify(body, self._receive(PROOF_BYTES))
        message: dict[str, Any] = json.loads(body)
        return message

    def receive_into(self, buffer: Any) -> None:
        with memoryview(buffer) as view:
            filled = 0
            while filled < len(view):
                with view[filled:] as rest:
                    count = self.connection.recv_into(rest)
                if not count:
                    raise PeerError("the connection was closed")
                filled += count

    def _receive(self, size: int) -> bytes:
        buffer = bytearray(size)
        self.receive_into(buffer)
        return bytes(buffer)


class Peer:
    """A client's connection to an agent. Every failure is an OSError, after which it must be closed."""

    def __init__(self, address: str, secret: str) -> None:
        self.address = address
        self._channel = Channel.dial(address, secret, HANDSHAKE_SECONDS)

    def ask(self, request: str, timeout: float | None = SILENCE_SECONDS, **fields: Any) -> dict[str, Any]:
        self._channel.connection.settimeout(timeout)
        self._channel.send({"request": request, **fields})
        reply = self._channel.receive()
        if "error" in reply:
            raise PeerError(reply["error"])
        return reply

    def manifests(self, attempt: int, step: int) -> list[tuple[int, Manifest]]:
        """The slot number and the manifest of each process of the agent's copy. Empty if it has none."""
        reply = self.ask("manifests", attempt=attempt, step=step)
        return [(number, Manifest.from_json(fields)) for number, fields in reply["slots"]]

    def read_into(self, process: int, slot: int, offset: int, buffer: Any) -> None:
        self.ask("read", process=process, slot=slot, offset=offset, size=len(buffer))
        self._channel.receive_into(buffer)

    def report_damage(self, attempt: int, step: int) -> None:
        """Has the agent check its copy, and leave it out of its inventory if it is damaged."""
        with suppress(OSError):
            self.ask("verify", timeout=4 * SILENCE_SECONDS, attempt=attempt, step=step)

    def interrupt(self) -> None:
        """Makes a call in another thread fail now."""
        with suppress(OSError):
            self._channel.connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._channel.connection.close()


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 65536):
        raise PeerError(f"{address!r} is not an address")
    return host.strip("[]"), int(port)


def _mac(key: bytes, message: bytes) -> bytes:
    return hmac.digest(key, message, "sha256")


def _receive_by(connection: socket.socket, size: int, deadline: float) -> bytes:
    received = b""
    while len(received) < size:
        connection.settimeout(max(deadline - time.monotonic(), 0.001))
        if not (more := connection.recv(size - len(received))):
            raise PeerError("the connection was closed during the handshake")
        received += more
    return received
