"""One container's log, read so that each request carries on where the one before it stopped."""

from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import datetime

from sliceway.api.names import format_time
from sliceway.kube import paths
from sliceway.kube.client import Client

# A longer line comes in pieces of this size, so that a program that never ends one cannot fill our memory.
LONGEST_LINE = 1 << 16
# Standard output and error are stamped apart, so a later line may bear a slightly earlier time.
_DISORDER_SECONDS = 1


class ContainerLog:
    """Reads a container's log without repeating or losing lines across requests.

    The API can resume only from a whole second. So each request starts a little early, and skips lines up
    to the last one that was delivered.
    """

    def __init__(self, client: Client, namespace: str, pod: str, container: str, tail: int | None) -> None:
        self._client = client
        self._container = container
        self._tail = tail
        self._path = paths.pods(namespace, pod, "log")
        self._last: bytes | None = None
        self._last_time = self._newest_time = 0.0
        self._at_last_time = Counter[bytes]()  # equal lines may bear equal times

    async def read(
        self, *, follow: bool = False, whole: bool = True, silence: float | None = None
    ) -> AsyncGenerator[tuple[float, str], None]:
        """Lines not yet delivered, with their times. Unless `whole`, an unfinished one is kept back."""
        anchor = self._last
        repeats = 0 if anchor is None else self._at_last_time[anchor]
        since = None if anchor is None else format_time(max(0, self._last_time - _DISORDER_SECONDS))
        # A tail of none still needs one line, to mark the place.
        tail = max(1, self._tail) if anchor is None and self._tail is not None else None
        only_marking = tail is not None and self._tail == 0 and not follow
        chunks = self._client.stream(
            self._path,
            silence,
            container=self._container,
            follow=follow,
            timestamps=True,
            sinceTime=since,
            tailLines=tail,
        )
        time = self._last_time
        async with aclosing(chunks), aclosing(_split(chunks, whole)) as lines:
            async for raw, begins in lines:
                text = raw
                if begins and (stamped := unstamp(raw)):
                    time, text = stamped
                # A newer line means that the anchor has gone, as when the kubelet rotates the file.
                if repeats and time <= self._newest_time:
                    repeats -= raw == anchor
                    continue
                repeats = 0
                self._remember(raw, time)
                if not only_marking:
                    yield time, text.decode(errors="replace").removesuffix("\r")
        self._tail = None

    def _remember(self, raw: bytes, time: float) -> None:
        if time != self._last_time:
            self._at_last_time.clear()
        self._at_last_time[raw] += 1
        self._last = raw
        self._last_time = time
        self._newest_time = max(time, self._newest_time)


async def _split(
    chunks: AsyncGenerator[bytes, None], whole: bool
) -> AsyncGenerator[tuple[bytes, bool], None]:
    """Lines or pieces of them, and whether each begins a line. How the bytes arrive makes no difference."""
    unfinished = b""
    begins = True
    async for chunk in chunks:
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        for line in lines:
            for start in range(0, len(line) or 1, LONGEST_LINE):
                yield line[start : start + LONGEST_LINE], begins and not start
            begins = True
        while len(unfinished) > LONGEST_LINE:
            yield unfinished[:LONGEST_LINE], begins
            unfinished = unfinished[LONGEST_LINE:]
            begins = False
    if unfinished and whole:
        yield unfinished, begins


def unstamp(raw: bytes) -> tuple[float, bytes] | None:
    """Splits a line's timestamp from its text. The kubelet's own error messages have none."""
    stamp, _, text = raw.partition(b" ")
    try:
        return datetime.fromisoformat(stamp.decode()).timestamp(), text
    except ValueError:
        return None
