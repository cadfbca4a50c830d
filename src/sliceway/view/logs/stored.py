"""Reads what agents have kept under `logs.dir`, with the caller's own mounts and credentials."""

import asyncio
import re
from collections import deque
from collections.abc import AsyncGenerator, Callable, Collection, Mapping
from contextlib import aclosing
from typing import TypeVar

from sliceway.api.errors import SlicewayError
from sliceway.view.logs.container_log import unstamp
from sliceway.view.logs.sources import Kind, Line, is_marker
from sliceway.worker.agent.async_wait import in_thread
from sliceway.worker.agent.checkpoints.storage import open_storage
from sliceway.worker.protocol import log_layout

T = TypeVar("T")

_PATIENCE_SECONDS = 30.0


class Unreadable(SlicewayError):
    """The storage refused, did not answer, or needs a driver that is not installed."""


class StoredLogs:
    """One job's folder. `only_attempt` spares reading the others."""

    def __init__(self, folder: str, only_attempt: int | None = None) -> None:
        self.folder = folder
        self._only_attempt = only_attempt

    async def attempts(self) -> list[int]:
        found = _numbers(log_layout.ATTEMPT, await names_in(self.folder))
        return [each for each in found if self._only_attempt in (None, each)]

    async def index(self, ranks: Collection[int]) -> dict[int, list[int]]:
        """The attempts that are kept, for each of these ranks that has any."""
        index: dict[int, list[int]] = {}
        for attempt in await self.attempts():
            names = await names_in(log_layout.attempt_folder(self.folder, attempt))
            for rank in _numbers(log_layout.RANK, names):
                if rank in ranks:
                    index.setdefault(rank, []).append(attempt)
        return index

    async def lines(
        self, rank: int, attempts: list[int], pods: Mapping[str, Line], tail: int | None
    ) -> AsyncGenerator[Line, None]:
        """One rank's lines, less those that pods still give. `pods` has the first line of each such pod."""
        last = deque[Line](maxlen=tail)
        try:
            for attempt in attempts:
                async with aclosing(self._attempt(rank, attempt, pods)) as lines:
                    async for line in lines:
                        if tail is None:
                            yield line
                        else:
                            last.append(line)
        except Unreadable as error:
            yield Line(str(error), Kind.NOTE, rank)
        for line in last:
            yield line

    async def _attempt(self, rank: int, attempt: int, pods: Mapping[str, Line]) -> AsyncGenerator[Line, None]:
        folder = log_layout.rank_folder(self.folder, attempt, rank)
        matches = filter(None, map(log_layout.PART.fullmatch, await names_in(folder)))
        expected = 0
        time = 0.0
        for number, pod, name in sorted((int(each[1]), each[2], each[0]) for each in matches):
            first = pods.get(pod)
            if first and first.attempt is not None and first.attempt <= attempt:
                return
            content = await _read(f"{folder}/{name}")
            if not content:
                continue
            if number > expected:
                why = f"logs.maxSize has removed some of rank {rank}'s log of attempt {attempt} here"
                yield Line(why, Kind.NOTE, rank, attempt, pod, time)
            expected = number + 1
            for raw in content.removesuffix(b"\n").split(b"\n"):
                time, data = unstamp(raw) or (time, raw)
                if first and time >= (first.time or 0):  # the kubelet has rotated away only what came before
                    return
                text = data.decode(errors="replace").removesuffix("\r")
                yield Line(text, Kind.MARKER if is_marker(text) else Kind.OUTPUT, rank, attempt, pod, time)


async def names_in(folder: str) -> list[str]:
    """Empty if there is no such folder."""

    def work() -> list[str]:
        storage = open_storage(folder)
        names = storage.names(folder)
        storage.succeeded()
        return names

    return await _patiently(folder, work)


async def _read(path: str) -> bytes:
    def work() -> bytes:
        storage = open_storage(path)
        try:
            content = storage.read(path)
        except FileNotFoundError:  # the size cap has just removed it
            content = b""
        storage.succeeded()
        return content

    return await _patiently(path, work)


async def _patiently(path: str, work: Callable[[], T]) -> T:
    try:
        return await asyncio.wait_for(in_thread(work), _PATIENCE_SECONDS)
    except TimeoutError:
        raise Unreadable(f"cannot read {path}: no answer in {_PATIENCE_SECONDS:.0f}s") from None
    except Exception as error:  # each storage driver has errors of its own
        raise Unreadable(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def _numbers(pattern: re.Pattern[str], names: list[str]) -> list[int]:
    return sorted({int(found[1]) for found in map(pattern.fullmatch, names) if found})
