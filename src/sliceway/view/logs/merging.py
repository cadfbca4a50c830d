"""Merges streams of lines by time, holding one line of each."""

import asyncio
import heapq
from collections.abc import AsyncGenerator, AsyncIterator, Iterable

from sliceway.view.logs.sources import Line


class Merger:
    """The caller closes the streams."""

    def __init__(self) -> None:
        self._streams: list[AsyncIterator[Line]] = []
        self._heap: list[tuple[float, int, Line]] = []

    async def add(self, streams: Iterable[AsyncIterator[Line]]) -> list[Line]:
        """Starts these streams together, and returns the first line of each that has one."""
        start = len(self._streams)
        self._streams += streams
        starting = (anext(each, None) for each in self._streams[start:])
        firsts = []
        for index, first in enumerate(await asyncio.gather(*starting, return_exceptions=True), start):
            if isinstance(first, BaseException):
                raise first
            if first:
                firsts.append(first)
                heapq.heappush(self._heap, (first.time or 0, index, first))
        return firsts

    async def lines(self) -> AsyncGenerator[Line, None]:
        while self._heap:
            _, index, line = heapq.heappop(self._heap)
            yield line
            if following := await anext(self._streams[index], None):
                heapq.heappush(self._heap, (following.time or 0, index, following))
