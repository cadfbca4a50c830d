"""The port on which an agent serves its own job. `helper/memory/wire.py` has the protocol.

Anyone in the cluster can connect, so a connection costs little until it has proved that it knows the secret:
48 bytes, 5 seconds, and one of a few places.
"""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sliceway.worker.helper.memory.slots import SLOTS, Slot, SlotFolder
from sliceway.worker.helper.memory.wire import SILENCE_SECONDS, Channel

Message = dict[str, Any]

MOST_STRANGERS = 64
_MOST_PEERS = 1024
_IDLE_SECONDS = 600.0


class PeerServer:
    """Has a thread for each connection, since `sendfile` and checksums would block the agent's loop."""

    def __init__(self, ip: str, folder: SlotFolder, answer: Callable[[Message], Message]) -> None:
        """It serves `read` itself, and passes other requests to `answer`."""
        self.secret = ""  # while it is empty, nobody is admitted
        self._folder = folder
        self._answer = answer
        self._lock = threading.Lock()
        self._strangers: list[socket.socket] = []  # oldest first
        self._peers = threading.BoundedSemaphore(_MOST_PEERS)
        family = socket.AF_INET6 if ":" in ip else socket.AF_INET
        self._listener = socket.create_server((ip, 0), family=family, backlog=256)
        self.port: int = self._listener.getsockname()[1]
        self.address = f"[{ip}]:{self.port}" if ":" in ip else f"{ip}:{self.port}"
        threading.Thread(target=self._accept, name="memory-server", daemon=True).start()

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
        with connection, suppress(OSError):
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
            try:
                request = channel.receive()
                channel.connection.settimeout(SILENCE_SECONDS)
                if request["request"] == "read":
                    self._send_range(channel, request)
                else:
                    channel.send(self._answer(request))
            except (LookupError, TypeError, ValueError, FileNotFoundError) as error:
                channel.send({"error": f"the request was refused: {error!r}"[:500]})

    def _send_range(self, channel: Channel, request: Message) -> None:
        process, slot, offset, size = (int(request[name]) for name in ("process", "slot", "offset", "size"))
        if min(process, slot, offset, size) < 0 or slot >= SLOTS:
            raise ValueError("there is no such range")
        with Slot(self._folder.path, process, slot).data.open("rb") as file:
            if offset + size > file.seek(0, 2):
                raise ValueError("the slot is shorter than that")
            channel.send({})
            if size and channel.connection.sendfile(file, offset, size) != size:
                raise ConnectionAbortedError("the slot shrank while it was being sent")
