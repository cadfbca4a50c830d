"""An agent's real gRPC stream, which breaks on request just as an order arrives."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from sliceway.worker.agent.session import open_channel
from sliceway.worker.protocol import coordinator_pb2 as pb


class StreamBreaker:
    """Shared by all agents. Once armed, it breaks the next stream that carries a matching order."""

    def __init__(self) -> None:
        self.matches: Callable[[pb.Order], bool] | None = None
        self.broke = asyncio.Event()

    def arm(self, matches: Callable[[pb.Order], bool]) -> None:
        self.matches = matches
        self.broke.clear()

    def breaks_at(self, order: pb.Order) -> bool:
        if self.matches is None or not self.matches(order):
            return False
        self.matches = None
        self.broke.set()
        return True


class _Stream:
    """Stands in for both the channel and its one call, as far as a Session uses them."""

    def __init__(self, channel: Any, breaker: StreamBreaker) -> None:
        self._channel = channel
        self._breaker = breaker
        self._call: Any = None

    def stream_stream(self, *arguments: Any, **options: Any) -> Callable[[], "_Stream"]:
        self._call = self._channel.stream_stream(*arguments, **options)()
        return lambda: self

    def __getattr__(self, name: str) -> Any:
        return getattr(self._call, name)

    async def __aiter__(self) -> AsyncIterator[pb.Order]:
        async for order in self._call:
            if self._breaker.breaks_at(order):
                return  # The order is lost, and the session cancels the call and dials again.
            yield order


@asynccontextmanager
async def breakable_channel(address: str, authority: bytes, breaker: StreamBreaker) -> AsyncIterator[Any]:
    async with open_channel(address, authority) as channel:
        yield _Stream(channel, breaker)
