"""The containers that write a job's output, and whose rank and attempt each of their lines is."""

import asyncio
import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import dataclass
from enum import Enum

from msgspec import field

from sliceway import backoff
from sliceway.api import names
from sliceway.kube.client import ApiError
from sliceway.kube.objects import Metadata, PartialObject, PodStatus
from sliceway.view.logs.container_log import ContainerLog
from sliceway.worker import protocol

_ATTEMPT_ENDED = re.compile(r"sliceway: attempt \d+ ended \(exit code \S+\)")
# A request for a log on a dead node hangs. A pod that is being deleted is often on one, so it gets less time.
_SILENCE_SECONDS = 20.0
_SILENCE_IF_DELETED_SECONDS = 2.0
_FIRST_RETRY_SECONDS = 0.5
_LONGEST_RETRY_SECONDS = 5.0


class Kind(Enum):
    """Who wrote a line."""

    OUTPUT = "output"  # the program's own
    MARKER = "marker"  # the agent's, around an attempt
    NOTE = "note"  # ours: something could not be read, or comes from the job's status


@dataclass(frozen=True, slots=True)
class Line:
    """One line of a job's output."""

    text: str  # as written, without its newline: it may hold terminal escapes or markup
    kind: Kind = Kind.OUTPUT
    rank: int | None = None  # None for a compile pod
    attempt: int | None = None  # None for a compile pod, and where `tail` has cut the marker off
    pod: str | None = None  # None if it comes from the job's status
    time: float | None = None


class _Variable(PartialObject, frozen=True):
    name: str
    value: str = ""


class _Container(PartialObject, frozen=True):
    name: str
    env: tuple[_Variable, ...] = ()

    def number(self, variable: str) -> int | None:
        return _number(next((each.value for each in self.env if each.name == variable), ""))


class _PodSpec(PartialObject, frozen=True):
    containers: tuple[_Container, ...] = ()


class JobPod(PartialObject, frozen=True):
    """The fields of a pod that say which ranks it runs."""

    metadata: Metadata
    spec: _PodSpec = _PodSpec()
    status: PodStatus = field(default_factory=PodStatus)

    @property
    def workers(self) -> list[_Container]:
        signs = (protocol.ENV_WORKER, "SLICEWAY_RANK")
        return [each for each in self.spec.containers if any(v.name in signs for v in each.env)]

    @property
    def slice_hosts(self) -> int:
        return _number(self.metadata.annotations.get(names.SLICE_HOSTS_ANNOTATION, "")) or 1

    def containers(self) -> Iterator[tuple[_Container, int | None]]:
        """Those that run the user's program, with the rank that each has now."""
        labels = self.metadata.labels
        workers = self.workers
        if names.SLICE_INDEX_LABEL not in labels:
            yield from ((each, None) for each in self.spec.containers[:1])
        elif (index := _number(labels[names.SLICE_INDEX_LABEL])) is not None:  # a spare has none
            host = index * self.slice_hosts + (_number(labels.get(names.HOST_INDEX_LABEL, "")) or 0)
            yield from ((each, host * len(workers) + number) for number, each in enumerate(workers))


class JobPods(PartialObject, frozen=True):
    """The reply to a list of pods."""

    items: tuple[JobPod, ...] = ()


@dataclass(slots=True, eq=False)
class Source:
    """One container, and whose lines it is writing."""

    pod: JobPod
    container: str
    log: ContainerLog
    rank: int | None
    attempt: int | None
    gone: bool = False

    @property
    def ended(self) -> bool:
        states = [each.state for each in self.pod.status.container_statuses if each.name == self.container]
        return self.pod.status.phase in ("Succeeded", "Failed") or any(each.terminated for each in states)

    @property
    def silence_timeout(self) -> float:
        return (
            _SILENCE_IF_DELETED_SECONDS
            if self.gone or self.pod.metadata.deletion_timestamp
            else _SILENCE_SECONDS
        )

    def _line(self, at: float, text: str) -> Line:
        kind = Kind.OUTPUT
        if self.rank is not None and text.startswith("sliceway: "):
            if started := protocol.ATTEMPT_STARTED_PATTERN.fullmatch(text):
                kind = Kind.MARKER
                self.attempt = _number(started[1])
                rank = _number(started[2])
                self.rank = self.rank if rank is None else rank
            elif _ATTEMPT_ENDED.fullmatch(text):
                kind = Kind.MARKER
        return Line(text, kind, self.rank, self.attempt, self.pod.metadata.name, at)

    async def past(self, whole: bool) -> AsyncGenerator[Line, None]:
        """Yields the lines written so far."""
        try:
            async with aclosing(self.log.read(whole=whole, silence=self.silence_timeout)) as lines:
                async for at, text in lines:
                    yield self._line(at, text)
        except ApiError as error:
            if error.status in (401, 403):
                raise
            if error.status != 404:
                pod = self.pod.metadata.name
                yield Line(f"cannot read the output of pod {pod}: {error}", Kind.NOTE, self.rank, pod=pod)

    async def future(self) -> AsyncGenerator[Line, None]:
        """Yields new lines until the container ends, and then reads once more in case the stream broke."""
        failures = 0
        while True:
            last = self.ended or self.gone
            try:
                async with aclosing(self.log.read(follow=not last, whole=last)) as lines:
                    async for at, text in lines:
                        failures = 0
                        yield self._line(at, text)
                if last:
                    return
            except ApiError as error:
                if error.status in (401, 403):
                    raise
                failures += 1
                if error.status == 404 or self.gone or (last and not error.transient):
                    return
            await asyncio.sleep(backoff.delay(1 + failures, _FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS))


def is_marker(text: str) -> bool:
    """Whether this is one of the lines that the agent prints around an attempt."""
    return bool(protocol.ATTEMPT_STARTED_PATTERN.fullmatch(text) or _ATTEMPT_ENDED.fullmatch(text))


def _number(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else None
