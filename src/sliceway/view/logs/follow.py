"""A job's output, across ranks, attempts and replaced pods.

    async with aclosing(job_output(client, "default", "llama", follow=True)) as lines:
        async for line in lines:
            print(line.text)

A pod can hold different ranks in different attempts. So labels only find the pods worth reading, and the
agent's markers say whose each line is. Only those pods are fetched, however big the job. The caller needs
to get and watch the job, list and watch pods, and get pods/log.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Collection, Coroutine, Iterator
from contextlib import AsyncExitStack, aclosing, suppress
from typing import Any

from sliceway.api import names
from sliceway.api.errors import InputError
from sliceway.api.status import FINAL_PHASES
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client
from sliceway.kube.objects import Metadata, PartialObject
from sliceway.kube.watch import Watch
from sliceway.view.logs.container_log import ContainerLog
from sliceway.view.logs.merging import Merger
from sliceway.view.logs.sources import JobPod, JobPods, Kind, Line, Source
from sliceway.view.logs.stored import StoredLogs

__all__ = ["MAX_RANKS", "Kind", "Line", "job_output"]

MAX_RANKS = 64

_PHASES_WITHOUT_WORKERS = ("", "Compiling", "Queued", "Suspended")
_PAUSE_SECONDS = 0.5


async def job_output(
    client: Client,
    namespace: str,
    name: str,
    *,
    ranks: Collection[int] | None = (0,),
    compile_pods: bool = True,
    follow: bool = False,
    tail: int | None = None,
    stored: StoredLogs | None = None,
) -> AsyncGenerator[Line, None]:
    """What has been written, in order of time; with `follow`, the rest too, until the job has ended.

    `ranks=None` is every rank up to MAX_RANKS. `tail` counts lines for each container. A job that does not
    exist, or a refusal, raises ApiError; one deleted meanwhile just ends. `stored` gives what the pods
    no longer can.
    """
    if ranks is not None and len(ranks) > MAX_RANKS:
        raise InputError(f"at most {MAX_RANKS} ranks can be read at once, not {len(ranks)}")
    job = await client.get(paths.jobs(namespace, name), _Job)
    reader = _Reader(client, job, ranks, compile_pods, tail)
    async with aclosing(reader.history(whole=job.ended or not follow, stored=stored)) as lines:
        async for line in lines:
            yield line
    if follow and not job.ended:
        async with aclosing(reader.live()) as lines:
            async for line in lines:
                yield line


class _Failure(PartialObject, frozen=True):
    attempt: int = 0
    rank: int | None = None
    output: str = ""


class _Status(PartialObject, frozen=True):
    phase: str = ""
    first_failure: _Failure | None = None
    last_failure: _Failure | None = None


class _JobSpec(PartialObject, frozen=True):
    slices: int = 1


class _Job(PartialObject, frozen=True):
    metadata: Metadata
    spec: _JobSpec = _JobSpec()
    status: _Status = _Status()

    @property
    def ended(self) -> bool:
        return self.status.phase in FINAL_PHASES


class _Reader:
    """Finds the containers that hold the wanted ranks, and merges their lines."""

    def __init__(
        self, client: Client, job: _Job, ranks: Collection[int] | None, compile_pods: bool, tail: int | None
    ) -> None:
        self._client = client
        self._job = job
        self._tail = tail
        self._namespace = job.metadata.namespace
        self._every_rank = ranks is None
        self._ranks = set(range(MAX_RANKS) if ranks is None else ranks)
        self._own = f"{names.JOB_UID_LABEL}={job.metadata.uid}"
        self._selectors = [f"{self._own},!{names.SLICE_INDEX_LABEL}"] if compile_pods else []
        self._world_size: int | None = None
        self._sources: dict[tuple[str, str], Source] = {}  # by pod UID and container
        self._shown: set[tuple[int | None, int | None]] = set()  # attempts and ranks
        self._deleted = False

    async def history(self, whole: bool, stored: StoredLogs | None) -> AsyncGenerator[Line, None]:
        """Yields what has been written so far, merged by time."""
        await self._find_workers()
        if self._every_rank and (self._world_size or 0) > MAX_RANKS:
            yield Line(f"showing the first {MAX_RANKS} of {self._world_size} ranks", Kind.NOTE)
        await self._list(self._tail)
        async with AsyncExitStack() as stack:
            streams = [
                await stack.enter_async_context(aclosing(source.past(whole)))
                for source in self._sources.values()
            ]
            merger = Merger()
            firsts = await merger.add(streams)
            if stored:
                missing = await self._from_storage(stored, firsts)
                await merger.add([await stack.enter_async_context(aclosing(each)) for each in missing])
            async for line in await stack.enter_async_context(aclosing(merger.lines())):
                if (line.attempt, line.rank) not in self._shown:
                    for kept in self._from_status(before=line.attempt or 0):
                        yield kept
                if self._accept(line):
                    yield line
        for kept in self._from_status():
            yield kept

    async def live(self) -> AsyncGenerator[Line, None]:
        """Yields new lines as they come, until the job has ended."""
        queue = asyncio.Queue[Line | Exception | None](1000)
        tasks: set[asyncio.Task[None]] = set()

        def spawn(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
            tasks.add(task := asyncio.create_task(work))
            task.add_done_callback(tasks.discard)
            return task

        async def run_followers() -> None:
            try:
                await self._run_followers(queue, spawn)
            except Exception as error:  # for the consumer to raise
                await queue.put(error)
            await queue.put(None)

        spawn(run_followers())
        try:
            while item := await queue.get():
                if isinstance(item, Exception):
                    raise item
                if self._accept(item):
                    yield item
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        for kept in self._from_status():
            yield kept

    async def _run_followers(
        self,
        queue: asyncio.Queue[Line | Exception | None],
        spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
    ) -> None:
        """Keeps a follower on every source until the job has ended and their logs are read."""
        changed = asyncio.Event()
        last_heard = time.monotonic()
        followers: dict[Source, asyncio.Task[None]] = {}
        watches: dict[str, Watch[Any]] = {}

        def job_changed(job: _Job) -> None:
            if job.metadata.uid == self._job.metadata.uid:
                self._job = job
            changed.set()

        def pod_changed(pod: JobPod) -> None:
            self._add_sources(pod, None)
            changed.set()

        def pod_left(pod: JobPod) -> None:
            for (uid, _), source in self._sources.items():
                source.gone |= uid == pod.metadata.uid

        async def follow(source: Source) -> None:
            nonlocal last_heard
            async with aclosing(source.future()) as lines:
                async for line in lines:
                    await queue.put(line)
                    last_heard = time.monotonic()

        def start_followers() -> None:
            for source in self._sources.values():
                if source not in followers:
                    followers[source] = spawn(follow(source))
                    followers[source].add_done_callback(lambda _: changed.set())
                elif followers[source].done():
                    followers[source].result()

        async def pause() -> None:
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), _PAUSE_SECONDS)
            changed.clear()

        named = f"metadata.name={self._job.metadata.name}"
        path = paths.jobs(self._namespace)
        watches[named] = jobs = Watch(self._client, path, _Job, job_changed, job_changed, fieldSelector=named)
        spawn(jobs.run())
        while not (self._job.ended or self._deleted):
            if self._job.status.phase not in _PHASES_WITHOUT_WORKERS:
                await _unless_transient(self._find_workers())
            for selector in set(self._selectors) - set(watches):
                path = paths.pods(self._namespace)
                watches[selector] = Watch(
                    self._client, path, JobPod, pod_changed, pod_left, labelSelector=selector
                )
                spawn(watches[selector].run())
            start_followers()
            await pause()
            for watch in watches.values():
                if watch.error and watch.error.status in (401, 403):
                    raise watch.error
            uids = [job.metadata.uid for job in jobs.objects.values()]
            self._deleted = jobs.synced.is_set() and self._job.metadata.uid not in uids

        # The watches may be behind, or a short job may have ended before its pods were looked for.
        await _unless_transient(self._find_workers())
        await _unless_transient(self._list(None))
        last_heard = time.monotonic()
        while True:
            start_followers()
            silence_timeout = [
                source.silence_timeout for source, task in followers.items() if not task.done()
            ]
            if not silence_timeout or (
                queue.empty() and time.monotonic() - last_heard > max(silence_timeout)
            ):
                return
            await pause()

    async def _find_workers(self) -> None:
        """Builds the label selector for the wanted ranks, from the layout that any one worker pod shows."""
        if self._world_size is not None or not self._ranks:
            return
        selector = f"{self._own},{names.SLICE_INDEX_LABEL}"
        found = await self._client.get(paths.pods(self._namespace), JobPods, labelSelector=selector, limit=1)
        for pod in found.items:
            hosts = pod.slice_hosts
            workers = len(pod.workers) or 1
            self._world_size = self._job.spec.slices * hosts * workers
            places = [divmod(rank // workers, hosts) for rank in self._ranks if rank < self._world_size]
            if not places:
                raise InputError(
                    f"{self._job.metadata.name} has no rank {min(self._ranks)}: "
                    f"its ranks are 0 to {self._world_size - 1}"
                )
            slices, indexes = (",".join(sorted({str(place[axis]) for place in places})) for axis in (0, 1))
            self._selectors.append(
                f"{self._own},{names.SLICE_INDEX_LABEL} in ({slices}),{names.HOST_INDEX_LABEL} in ({indexes})"
            )

    async def _list(self, tail: int | None) -> None:
        for selector in self._selectors:
            found = await self._client.get(paths.pods(self._namespace), JobPods, labelSelector=selector)
            for pod in found.items:
                self._add_sources(pod, tail)

    def _add_sources(self, pod: JobPod, tail: int | None) -> None:
        if pod.status.phase == "Pending":
            return
        for container, rank in pod.containers():
            key = (pod.metadata.uid, container.name)
            if source := self._sources.get(key):
                source.pod = pod
            elif rank is None or rank in self._ranks:
                log = ContainerLog(self._client, self._namespace, pod.metadata.name, container.name, tail)
                # Only a pod without an agent has its attempt in its spec.
                attempt = container.number("SLICEWAY_ATTEMPT")
                self._sources[key] = Source(pod, container.name, log, rank, attempt)

    def _accept(self, line: Line) -> bool:
        if line.rank is not None and line.rank not in self._ranks:
            return False
        if line.kind is not Kind.NOTE:
            self._shown.add((line.attempt, line.rank))
        return True

    async def _from_storage(self, stored: StoredLogs, firsts: list[Line]) -> list[AsyncGenerator[Line, None]]:
        """For each rank, the stored lines that no pod gives. `firsts` has each container's first line."""
        readable = [line for line in firsts if line.kind is not Kind.NOTE]
        streams = []
        for rank, attempts in (await stored.index(self._ranks)).items():
            own = [line for line in readable if line.rank == rank]
            if self._tail is None or not own:
                pods = {line.pod or "": line for line in (*readable, *own)}
                streams.append(stored.lines(rank, attempts, pods, self._tail))
        return streams

    def _from_status(self, before: float = float("inf")) -> Iterator[Line]:
        """Yields the output that the job's status keeps of failed workers whose pods have gone."""
        for failure in (self._job.status.first_failure, self._job.status.last_failure):
            if not (failure and failure.output and failure.rank in self._ranks and failure.attempt < before):
                continue
            attempt = failure.attempt
            rank = failure.rank
            cut_off = self._tail is not None and any(source.rank == rank for source in self._sources.values())
            if (attempt, rank) not in self._shown and not cut_off:
                self._shown.add((attempt, rank))
                why = f"rank {rank}'s log of attempt {attempt} has gone; the job's status keeps how it failed"
                yield Line(why, Kind.NOTE, rank, attempt)
                yield from (
                    Line(text, Kind.OUTPUT, rank, attempt) for text in failure.output.rstrip("\n").split("\n")
                )


async def _unless_transient(request: Coroutine[Any, Any, None]) -> None:
    try:
        await request
    except ApiError as error:
        if not error.transient:
            raise
