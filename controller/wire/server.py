"""Listening, accepting, and noticing peers that have gone silent."""

import asyncio
import itertools
import logging
import socket

from sliceway.controller.wire.connection import Connection, Service

log = logging.getLogger(__name__)

# A frozen or cut-off peer is dropped between one and two of these after it was last heard.
PROBE_SECONDS = 10.0
_GROUPS = 50  # probed in turn, which spreads the work
_ACCEPTS_PER_TURN = 32  # each brings a handshake, and other work must get its turn
_BACKLOG = 65_535  # the kernel lowers it to its own limit


def listen(address: str) -> socket.socket:
    """Raises OSError. A wildcard of either family stands for both."""
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    both = host in ("0.0.0.0", "::") and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    # Only a leader listens, and a frozen one on the same machine must not keep its successor from it.
    return socket.create_server(
        ("::" if both else host, int(port)),
        family=family,
        backlog=_BACKLOG,
        reuse_port=True,
        dualstack_ipv6=both,
    )


async def serve(listener: socket.socket, service: Service, probe_seconds: float = PROBE_SECONDS) -> None:
    """Runs until it is cancelled, and then drops every connection without a word to the handlers."""
    loop, groups = asyncio.get_running_loop(), [set[Connection]() for _ in range(_GROUPS)]
    next_group = itertools.cycle(groups)

    def accept() -> None:
        for _ in range(_ACCEPTS_PER_TURN):
            try:
                accepted, _ = listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:
                log.error("cannot accept an agent's connection: %s", error.strerror)
                loop.remove_reader(listener)  # until the next probe
                return
            group = next(next_group)
            try:
                group.add(Connection(accepted, service, group.discard))
            except OSError:  # the peer has gone already
                accepted.close()

    listener.setblocking(False)
    try:
        for group in itertools.cycle(groups):
            loop.add_reader(listener, accept)
            await asyncio.sleep(probe_seconds / _GROUPS)
            for connection in list(group):
                connection.probe()
    finally:
        loop.remove_reader(listener)
        listener.close()
        for connection in [connection for group in groups for connection in group]:
            connection.close(tell_handlers=False)
