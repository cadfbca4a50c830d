"""Listening, accepting, and noticing peers that have gone silent."""

import asyncio
import itertools
import logging
import socket
from collections.abc import Iterator

from sliceway.controller.wire.connection import Connection, Service

log = logging.getLogger(__name__)

# A frozen or cut-off peer is dropped between one and two of these after it was last heard.
PROBE_SECONDS = 10.0
_GROUPS = 50  # probed in turn, which spreads the work
_ACCEPTS_PER_TURN = 32  # each brings a handshake, and other work must get its turn
# One that is under way holds more memory than a finished connection. One that stalls stops counting.
MOST_HANDSHAKES, _HANDSHAKE_SECONDS = 256, 2.0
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
    groups = [set[Connection]() for _ in range(_GROUPS)]
    listener.setblocking(False)
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(_accept(listener, service, itertools.cycle(groups)))
            for group in itertools.cycle(groups):
                await asyncio.sleep(probe_seconds / _GROUPS)
                for connection in list(group):
                    connection.probe()
    finally:
        listener.close()
        for connection in [connection for group in groups for connection in group]:
            connection.close(tell_handlers=False)


async def _accept(listener: socket.socket, service: Service, groups: Iterator[set[Connection]]) -> None:
    """When a whole fleet dials at once, most of it waits in the kernel's queue, where that costs nothing."""
    loop, newest = asyncio.get_running_loop(), list[tuple[Connection, float]]()
    for count in itertools.count(1):
        while len(newest) >= MOST_HANDSHAKES:
            await asyncio.sleep(0.005)
            now = loop.time()
            newest = [(each, until) for each, until in newest if each.is_shaking_hands and now < until]
        if count % _ACCEPTS_PER_TURN == 0:
            await asyncio.sleep(0)
        try:
            accepted, _ = listener.accept()
        except BlockingIOError:
            await _until_readable(listener)
            continue
        except ConnectionAbortedError:
            continue
        except OSError as error:
            log.error("cannot accept an agent's connection: %s", error.strerror)
            await asyncio.sleep(1)
            continue
        group = next(groups)
        try:
            group.add(connection := Connection(accepted, service, group.discard))
        except OSError:  # the peer has gone already
            accepted.close()
        else:
            newest.append((connection, loop.time() + _HANDSHAKE_SECONDS))


async def _until_readable(listener: socket.socket) -> None:
    """In place of `loop.sock_accept`, which fails and loses a connection that comes as it is cancelled."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(listener, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(listener)
