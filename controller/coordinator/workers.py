"""Runs one job's `Coordinator`, which does no I/O, against its agents' streams and the clock."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Protocol

from sliceway.controller.context import Context
from sliceway.controller.coordinator.reading import read_hello, read_report
from sliceway.controller.coordinator.writing import OrderWriter, SliceStart
from sliceway.render.resolved_job import ResolvedJob
from sliceway.scheduler import JobView
from sliceway.scheduler.actions import Action
from sliceway.scheduler.coordination import Coordinator, PodKey, orders, reports
from sliceway.worker.protocol import coordinator_pb2 as pb

# After orders to this many agents, other jobs get a turn on the event loop.
AGENTS_AT_A_TIME = 512


class Transport(Protocol):
    """A stream that reaches one agent, or the members of one relay."""

    def send(self, members: Sequence[int], order: pb.Order) -> None: ...

    def start(self, members: Sequence[int], start: SliceStart) -> None:
        """`start.own` has one entry for each of these members."""

    def hang_up(self, member: int) -> None: ...


Route = tuple[Transport, int]  # and the agent's number there


class WorkerGroup:
    """One job's agents."""

    def __init__(
        self,
        context: Context,
        job: JobView,
        resolved: ResolvedJob,
        programs: Sequence[pb.Program],
        changed: Callable[[], None],
    ) -> None:
        """`changed` is called when there is news for the job's status that the core does not have."""
        written_off = partial(context.driver.core.is_written_off, job.id)
        self._coordinator = Coordinator(job, len(resolved.template.workers), written_off)
        self.stacks = self._coordinator.stacks
        self._context = context
        self._job = job
        self._changed = changed
        self._writer = OrderWriter(resolved, context.nodes.hosts, programs)
        self._routes: dict[int, Route] = {}  # by connection
        self._numbers = count()
        self._unsent: deque[orders.Send] = deque()
        self._sending = False
        self._timer: asyncio.TimerHandle | None = None
        self._deadline: float | None = None
        self._flush()

    def revised(self, job: JobView, resolved: ResolvedJob, programs: Sequence[pb.Program]) -> None:
        self._coordinator.revised(job, len(resolved.template.workers))
        self._writer = OrderWriter(resolved, self._context.nodes.hosts, programs)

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

    def may_relay(self, pod: PodKey) -> bool:
        return self._coordinator.may_relay(pod)

    def relay_of(self, pod: PodKey) -> str:
        return self._coordinator.relay_of(pod)

    def new_connection(self) -> int:
        return next(self._numbers)

    def attach(self, connection: int, route: Route, hello: pb.Hello, pod: PodKey, relay: int | None) -> bool:
        """Returns False if the coordinator refuses the Hello. `relay` is the connection it came through."""
        if not self._coordinator.connected(connection, read_hello(hello, pod), time.time(), relay):
            return False
        self._routes[connection] = route
        self._flush()
        return True

    def detach(self, connections: Sequence[int]) -> None:
        now = time.time()
        for connection in connections:
            self._routes.pop(connection, None)
            self._coordinator.disconnected(connection, now)
        self._flush()

    def receive(self, connections: Sequence[int], message: pb.Report) -> None:
        """Each of these agents has sent this message."""
        if report := read_report(message):
            stacks, now = self.stacks.by_attempt, time.time()
            for connection in connections:
                self._coordinator.received(connection, report, now)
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
        while self._unsent and sent < AGENTS_AT_A_TIME:
            send = self._unsent.popleft()
            self._send(send)
            sent += len(send.to)
        self._sending = bool(self._unsent)
        if self._sending:
            self._context.guard.call_later(0, self._send_some, job=self._job.id)

    def _send(self, send: orders.Send) -> None:
        if isinstance(send.order, orders.HangUp):
            for transport, member in filter(None, (self._routes.pop(each, None) for each in send.to)):
                transport.hang_up(member)
            return
        by_transport: defaultdict[Transport, dict[int, int]] = defaultdict(dict)  # places in `to`, by member
        for place, connection in enumerate(send.to):
            if route := self._routes.get(connection):
                by_transport[route[0]][route[1]] = place
        if isinstance(send.order, orders.StartSlice):
            start = self._writer.starts(send.order, self._job.spec)
            for transport, places in by_transport.items():
                own = [start.own[place] for place in places.values()]
                transport.start(list(places), SliceStart(start.job, start.slice, own))
        else:
            message = self._writer.write(send.order)
            for transport, places in by_transport.items():
                transport.send(list(places), message)
