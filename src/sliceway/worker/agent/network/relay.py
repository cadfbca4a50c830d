"""A relay: the one agent of a group that holds a stream to the coordinator for all of them.

It passes orders down and merges reports up, and decides nothing. Its members' sessions keep all the state,
so when a relay goes they connect directly, say Hello again, and have lost nothing.

While the coordinator cannot be reached, as during a change of leader, members stay and wait. But it may be
only the relay's own host that is cut off. So members take turns at dialling the coordinator, and if one
gets through and the relay still does not, the relay resigns.
"""

import asyncio
import random
import time
from functools import partial
from itertools import count

import grpc

from sliceway import backoff
from sliceway.worker import protocol
from sliceway.worker.agent.network.links import ToMember
from sliceway.worker.agent.network.merging import PendingReports
from sliceway.worker.agent.network.streams import Call, Connect, converse
from sliceway.worker.agent.session import subject_of
from sliceway.worker.protocol import coordinator_pb2 as pb

# Reports wait this long for others like them, unless one is a crash or every member has spoken.
LINGER_SECONDS = 0.02
PROBE_SECONDS = 1.0
# How long after a member reached the coordinator the relay may go on trying to.
RESIGN_SECONDS = 3.0
_LONGEST_RETRY_SECONDS = 0.5
_REFUSALS = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.NOT_FOUND, grpc.StatusCode.UNIMPLEMENTED)
_CONNECTED = pb.Order(uplink=pb.Uplink(connected=True))
_WAITING = pb.Order(uplink=pb.Uplink(connected=False))
_PROBE = pb.Order(uplink=pb.Uplink(connected=False, probe=True))


class Relay:
    def __init__(self, identity: pb.Hello, connect: Connect, own: ToMember) -> None:
        """`own` leads to the relay's own agent, which is its first member."""
        self._identity = identity
        self._connect = connect
        self._members: dict[int, ToMember] = {}
        self._numbers = count()
        self._greeted: set[int] = set()  # the members that have said Hello since the stream opened
        self._pending = PendingReports()
        self._has_stream = False
        self._ready = asyncio.Event()
        self._linger: asyncio.TimerHandle | None = None
        self._probed_at = 0.0
        self._reached_at: float | None = None  # when a member reached the coordinator and the relay could not
        self._resigned = False
        self._add(own)

    def admit(self, link: ToMember) -> None:
        """A relay with no stream takes nobody in, so that no agent gives up a route that works for it."""
        if self._resigned or not self._has_stream or len(self._members) >= protocol.MOST_MEMBERS:
            link.close()
        else:
            self._add(link)
            link.send(_CONNECTED)

    def _add(self, link: ToMember) -> None:
        number = next(self._numbers)
        self._members[number] = link
        link.listen(partial(self._received, number), partial(self._left, number))

    async def run(self) -> None:
        """Keeps a stream open until the coordinator refuses it, or only the members can reach it."""
        failures = 0
        try:
            while not self._should_resign():
                async with self._connect(protocol.RELAY_CHANNEL_OPTIONS) as channel:
                    stream = converse(
                        channel, protocol.RELAY_PATH, self._identity, self._write, self._pass_down
                    )
                    async with asyncio.TaskGroup() as tasks:
                        probing = tasks.create_task(self._probe())
                        ending = await stream
                        probing.cancel()
                if ending.code in _REFUSALS:
                    return
                failures = 1 if self._has_stream else failures + 1
                self._stream_ended()
                await asyncio.sleep(backoff.delay(failures, 0.05, _LONGEST_RETRY_SECONDS, random.random()))
        finally:
            self._resign()

    def _resign(self) -> None:
        self._resigned = True
        for link in list(self._members.values()):
            link.close()
        self._members.clear()

    def _should_resign(self) -> bool:
        overdue = self._reached_at is not None and time.monotonic() > self._reached_at + RESIGN_SECONDS
        return overdue or self._resigned or 0 not in self._members

    async def _probe(self) -> None:
        """Runs beside each try to connect, which may hang for longer than the members can wait."""
        while not self._has_stream and not self._should_resign():
            others = [link for number, link in self._members.items() if number]
            if others and time.monotonic() >= self._probed_at + PROBE_SECONDS:
                self._probed_at = time.monotonic()
                random.choice(others).send(_PROBE)
            await asyncio.sleep(PROBE_SECONDS / 4)
        if not self._has_stream:
            self._resign()

    def _stream_ended(self) -> None:
        if self._has_stream:
            self._has_stream = False
            self._probed_at = time.monotonic()
            self._greeted.clear()
            self._pending = PendingReports()
            for link in list(self._members.values()):
                link.send(_WAITING)

    # Up.

    def _received(self, number: int, report: pb.Report) -> None:
        subject = subject_of(report)
        if subject == "reached":
            if not self._has_stream:
                self._reached_at = self._reached_at or time.monotonic()
        elif self._has_stream and (subject == "hello" or number in self._greeted):
            self._greeted.add(number)
            self._pending.add(number, subject, report)
            self._send_soon(at_once=subject == "state" and report.state.exited and not report.state.asked)

    def _left(self, number: int) -> None:
        self._members.pop(number, None)
        if number in self._greeted:
            self._greeted.remove(number)
            self._pending.left(number)
            self._send_soon(at_once=True)

    def _send_soon(self, at_once: bool) -> None:
        if at_once or len(self._pending) >= len(self._members):
            self._ready.set()
        elif self._linger is None:
            self._linger = asyncio.get_running_loop().call_later(LINGER_SECONDS, self._ready.set)

    async def _write(self, call: "Call[bytes, bytes]") -> None:
        if protocol.ACCEPTED not in list(await call.initial_metadata()):
            return
        self._has_stream = True
        self._reached_at = None
        # The relay's own agent answers at once, so its Hello is the first, as the coordinator requires.
        for link in list(self._members.values()):
            link.send(_CONNECTED)
        while 0 in self._members or self._pending:
            await self._ready.wait()
            self._ready.clear()
            if self._linger:
                self._linger.cancel()
                self._linger = None
            for batch in self._pending.take() if self._pending else ():
                await call.write(batch.SerializeToString())
        await call.done_writing()

    # Down.

    def _pass_down(self, message: bytes) -> None:
        batch = pb.RelayOrders.FromString(message)
        for each in batch.orders:
            if not each.HasField("order"):
                self._hang_up(list(each.members))
            elif each.own:
                shared = pb.Order(start=batch.common)
                shared.MergeFrom(each.order)
                for number, own in zip(each.members, each.own, strict=True):
                    order = pb.Order()
                    order.CopyFrom(shared)
                    order.start.MergeFrom(own)
                    self._send(number, order)
            else:
                order = each.order
                for number in each.members:
                    self._send(number, order)

    def _send(self, number: int, order: pb.Order) -> None:
        if link := self._members.get(number):
            link.send(order)

    def _hang_up(self, numbers: list[int]) -> None:
        for number in numbers:
            self._greeted.discard(number)
            if link := self._members.pop(number, None):
                link.close()
