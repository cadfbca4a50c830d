"""Runs one job's `Coordinator`, which does no I/O, against its agents' streams and the clock."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count

from sliceway.controller.context import Context
from sliceway.controller.coordinator.reading import read_hello, read_report
from sliceway.controller.coordinator.writing import OrderWriter
from sliceway.controller.wire.connection import Status, Stream
from sliceway.render.resolved_job import ResolvedJob
from sliceway.scheduler import JobView
from sliceway.scheduler.actions import Action
from sliceway.scheduler.coordination import Coordinator, PodKey, orders, reports
from sliceway.worker.protocol import coordinator_pb2 as pb

# After this many messages, other jobs get a turn on the event loop.
MESSAGES_AT_A_TIME = 512


class WorkerGroup:
    """One job's agents."""

    def __init__(
        self, context: Context, job: JobView, resolved: ResolvedJob, changed: Callable[[], None]
    ) -> None:
        """`changed` is called when there is news for the job's status that the core does not have."""
        written_off = partial(context.driver.core.is_written_off, job.id)
        self._coordinator = Coordinator(job, len(resolved.template.workers), written_off)
        self.stacks = self._coordinator.stacks
        self._context = context
        self._job = job
        self._changed = changed
        self._writer = OrderWriter(resolved, context.nodes.hosts, context.identity.peer_secret(job.id))
        self._streams: dict[int, Stream] = {}  # by connection
        self._numbers = count()
        self._unsent: deque[orders.Send] = deque()
        self._sending = False
        self._timer: asyncio.TimerHandle | None = None
        self._deadline: float | None = None
        self._flush()

    def perform(self, job: JobView, actions: Sequence[Action]) -> None:
        self._job = job
        self._coordinator.perform(job, actions, time.time())
        self._flush()

    def pod_changed(self, pod: PodKey, status: reports.PodStatus) -> None:
        self._coordinator.pod_changed(pod, status, time.time())
        self._flush()

    def pod_deleted(self, pod: PodKey) -> None:
        self._coordinator.pod_deleted(pod, time.time())
        self._flush()

    def forget(self, pod: PodKey) -> None:
        self._coordinator.forget(pod)

    def has_connection(self, pod: PodKey) -> bool:
        return self._coordinator.has_connection(pod)

    def attach(self, stream: Stream, hello: pb.Hello, pod: PodKey) -> int | None:
        """Returns the new connection's number, or None if the job has no such worker."""
        connection = next(self._numbers)
        if not self._coordinator.connected(connection, read_hello(hello, pod), time.time()):
            return None
        self._streams[connection] = stream
        self._flush()
        return connection

    def detach(self, connection: int) -> None:
        self._streams.pop(connection, None)
        self._coordinator.disconnected(connection, time.time())
        self._flush()

    def receive(self, connection: int, message: pb.Report) -> None:
        if report := read_report(message):
            stacks = self.stacks.by_attempt
            self._coordinator.received(connection, report, time.time())
            self._flush()
            if self.stacks.by_attempt is not stacks:
                self._changed()

    def _advance(self) -> None:
        self._deadline = None
        self._coordinator.advance(time.time())
        self._flush()

    def _flush(self) -> None:
        """Passes on what the coordinator has put out, and wakes it at its next deadline."""
        events, sends = self._coordinator.take()
        for event in events:
            self._context.driver.tell(event)
        self._unsent.extend(sends)
        if sends and not self._sending:
            self._send_some()
        deadline = self._coordinator.next_deadline()
        if deadline != self._deadline:
            self._deadline = deadline
            if self._timer:
                self._timer.cancel()
            if deadline is not None:
                self._timer = self._context.guard.call_later(
                    deadline - time.time(), self._advance, job=self._job.id
                )

    def _send_some(self) -> None:
        self._sending = True
        sent = 0
        while self._unsent and sent < MESSAGES_AT_A_TIME:
            send = self._unsent.popleft()
            self._send(send)
            sent += len(send.to)
        self._sending = bool(self._unsent)
        if self._sending:
            self._context.guard.call_later(0, self._send_some, job=self._job.id)

    def _send(self, send: orders.Send) -> None:
        streams = [self._streams.get(connection) for connection in send.to]
        match send.order:
            case orders.HangUp():
                for stream in filter(None, streams):
                    stream.end(Status.ABORTED, "a newer stream speaks for this worker")
            case orders.StartSlice():
                for each, message in zip(
                    streams, self._writer.starts(send.order, self._job.spec), strict=True
                ):
                    if each:
                        each.send(message.SerializeToString())
            case _:
                data = self._writer.write(send.order).SerializeToString()
                for stream in filter(None, streams):
                    stream.send(data)
