"""HAProxy with `leastconn`. Its servers follow the ready pods, as an ingress controller's would."""

import asyncio
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sliceway.devcluster.services import free_port

# It never tries a request again, which would hide a failure.
_CONFIG = """\
global
    stats socket {socket} level admin
    maxconn 500
defaults
    mode http
    retries 0
    option http-server-close
    timeout connect 30s
    timeout client 10m
    timeout server 10m
listen llm
    bind 127.0.0.1:{port}
    balance leastconn
    server-template pod {slots} 127.0.0.1:{server_port} disabled
"""


class Proxy:
    def __init__(self, socket: Path, port: int, slots: int) -> None:
        self.url = f"http://127.0.0.1:{port}"
        self.servers: dict[str, int] = {}  # slots by address, for the pods that get new requests
        self._socket = socket
        self._unused = list(range(1, slots + 1))

    async def route_to(self, addresses: set[str]) -> None:
        """A server that is taken out finishes the requests that it has."""
        for address in addresses - self.servers.keys():
            slot = self._unused.pop()
            await self._command(
                f"set server llm/pod{slot} addr {address}; set server llm/pod{slot} state ready"
            )
            self.servers[address] = slot
        for address in self.servers.keys() - addresses:
            await self._command(f"set server llm/pod{self.servers.pop(address)} state drain")

    async def _command(self, text: str) -> None:
        reader, writer = await asyncio.open_unix_connection(self._socket)
        writer.write(f"{text}\n".encode())
        await reader.read()
        writer.close()


@contextmanager
def running(program: str, folder: Path, server_port: int, slots: int = 32) -> Iterator[Proxy]:
    socket = folder / "haproxy.sock"
    port = free_port()
    config = folder / "haproxy.cfg"
    config.write_text(_CONFIG.format(socket=socket, port=port, slots=slots, server_port=server_port))
    with subprocess.Popen([program, "-db", "-q", "-f", config]) as process:
        try:
            yield Proxy(socket, port, slots)
        finally:
            process.kill()
