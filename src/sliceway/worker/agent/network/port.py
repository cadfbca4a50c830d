"""The one port on which an agent serves the other agents of its job: as their relay, and from its memory.

`helper/memory/wire.py` has the protocol. Anyone in the cluster can connect, so a connection costs little
until it has proved that it knows the job's secret: 48 bytes, 5 seconds, and one of a few places.
"""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sliceway.worker.agent.network.links import JOIN
from sliceway.worker.helper.memory.wire import Channel

Message = dict[str, Any]

MOST_STRANGERS = 64
_MOST_PEERS = 1024
_IDLE_SECONDS = 600.0


class AgentPort:
    """Has a thread for each connection, since `sendfile` and checksums would block the agent's loop."""

    def __init__(self, ip: str, secret: str) -> None:
        """Raises OSError if it cannot listen."""
        self.secret = secret
        # Both are called in a connection's thread. The first takes the connection over.
        self.on_join: Callable[[Channel], None] | None = None
        self.on_request: Callable[[Channel, Message], None] | None = None
        self._lock = threading.Lock()
        self._strangers: list[socket.socket] = []  # oldest first
        self._peers = threading.BoundedSemaphore(_MOST_PEERS)
        family = socket.AF_INET6 if ":" in ip else socket.AF_INET
        self._listener = socket.create_server((ip, 0), family=family, backlog=256)
        self.port: int = self._listener.getsockname()[1]
        self.address = f"[{ip}]:{self.port}" if ":" in ip else f"{ip}:{self.port}"
        threading.Thread(target=self._accept, name="port", daemon=True).start()

    def close(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        while self._listener.fileno() >= 0:
            try:
                connection, _ = self._listener.accept()
            except OSError:
                time.sleep(0.05)  # out of descriptors, or closed
                continue
            with self._lock:
                self._strangers.append(connection)
                # The oldest makes room, so that idle connections cannot shut the job's own agents out.
                if len(self._strangers) > MOST_STRANGERS:
                    with suppress(OSError):
                        self._strangers.pop(0).shutdown(socket.SHUT_RDWR)
            try:
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()
            except RuntimeError:  # the pod may have no more threads
                connection.close()

    def _serve(self, connection: socket.socket) -> None:
        with connection, suppress(OSError, ValueError):
            try:
                channel = Channel.admit(connection, self.secret)
            finally:
                with self._lock, suppress(ValueError):
                    self._strangers.remove(connection)
            if self._peers.acquire(blocking=False):
                try:
                    self._converse(channel)
                finally:
                    self._peers.release()

    def _converse(self, channel: Channel) -> None:
        while True:
            channel.connection.settimeout(_IDLE_SECONDS)
            request = channel.receive()
            if request.get("request") == JOIN and self.on_join:
                channel.connection = channel.connection.dup()  # this thread closes its own
                self.on_join(channel)
                return
            if self.on_request is None:
                return
            self.on_request(channel, request)
