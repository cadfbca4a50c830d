"""One agent's open stream."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

import grpc

from sliceway.worker import coordinator_pb2 as pb


class Link:
    __slots__ = ("_closed", "_outbox", "_sender", "_write", "hang_up", "ip", "started", "state", "worker")

    def __init__(
        self, hello: pb.Hello, write: Callable[[pb.Order], Awaitable[None]], hang_up: Callable[[], object]
    ) -> None:
        self.worker, self.ip, self.state = hello.worker, hello.ip, hello.state
        self.started = hello.state.attempt  # the last attempt that it has been told to start
        self.hang_up = hang_up
        self._write, self._closed = write, False
        self._outbox = deque[pb.Order]()
        self._sender: asyncio.Task[None] | None = None

    @property
    def busy(self) -> bool:
        """Whether a worker runs there, or is about to."""
        return self.state.running or self.started > self.state.attempt

    def send(self, order: pb.Order) -> None:
        if self._closed:
            return
        self._outbox.append(order)
        if self._sender is None:
            self._sender = asyncio.create_task(self._send_all())

    async def close(self) -> None:
        """gRPC cannot end a stream while a write to it is under way."""
        self._closed = True
        self._outbox.clear()
        if self._sender:
            await asyncio.wait([self._sender])

    async def _send_all(self) -> None:
        # The reader learns of a broken stream, and an agent that reconnects is told everything again.
        with suppress(grpc.aio.BaseError, grpc.RpcError, RuntimeError, asyncio.InvalidStateError):
            while self._outbox:
                await self._write(self._outbox.popleft())
        self._outbox.clear()
        self._sender = None
