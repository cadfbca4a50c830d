"""The server's side of one gRPC stream, from an agent or from a relay."""

import asyncio
from collections import deque
from contextlib import suppress

import grpc

# A peer that lets this much pile up unread is hung up on.
_MOST_UNSENT = 16 << 20

RpcContext = grpc.aio.ServicerContext


class Stream:
    """Lets the coordinator send and hang up without waiting, which gRPC's own calls do not."""

    def __init__(self, rpc: "RpcContext[bytes, bytes]") -> None:
        self.ending: asyncio.Future[tuple[grpc.StatusCode, str]] = asyncio.get_running_loop().create_future()
        self._rpc = rpc
        self._unsent: deque[bytes] = deque()
        self._unsent_bytes = 0
        self._writer: asyncio.Task[None] | None = None

    def send(self, message: bytes) -> None:
        """Does nothing once the stream has ended."""
        if self.ending.done():
            return
        self._unsent.append(message)
        self._unsent_bytes += len(message)
        if self._unsent_bytes > _MOST_UNSENT:
            self.end(grpc.StatusCode.RESOURCE_EXHAUSTED, "the orders are not being read")
        elif self._writer is None:
            self._writer = asyncio.create_task(self._write())

    def end(self, code: grpc.StatusCode = grpc.StatusCode.OK, reason: str = "") -> None:
        """Drops what has not been sent."""
        self._unsent.clear()
        if not self.ending.done():
            self.ending.set_result((code, reason))

    async def read(self) -> bytes | None:
        """None once the peer has finished, or gone."""
        with suppress(grpc.aio.BaseError):
            if isinstance(message := await self._rpc.read(), bytes):
                return message
        return None

    async def _write(self) -> None:
        try:
            while self._unsent:
                message = self._unsent.popleft()
                await self._rpc.write(message)
                self._unsent_bytes -= len(message)
        except (grpc.aio.BaseError, asyncio.InvalidStateError):
            self.end(grpc.StatusCode.UNAVAILABLE, "an order could not be sent")
        self._writer = None
