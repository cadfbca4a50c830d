"""The agent's side of the protocol, with no processes in it.

A session keeps one stream open, passes on the orders that apply to the current attempt, and makes sure
that the latest news survives a reconnect. What obeys the orders is a `Worker`, so thousands of sessions
with pretend workers can share one process and a few channels.
"""

import asyncio
import random
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, Protocol

import grpc

from sliceway import backoff
from sliceway.worker import protocol
from sliceway.worker.protocol import coordinator_pb2 as pb

# Called for each try. To share a channel, pass `lambda: contextlib.nullcontext(channel)`.
Connect = Callable[[], AbstractAsyncContextManager[grpc.aio.Channel]]

_FIRST_RETRY_SECONDS = 0.05
_STEADY_SECONDS = 5.0
_COMPLAIN_AFTER_SECONDS = 30.0


class Worker(Protocol):
    """Obeys orders without blocking, and answers through the session."""

    def start(self, order: pb.Start) -> None: ...
    def stop(self, order: pb.Stop) -> None: ...
    def scan(self, order: pb.Scan) -> None: ...
    def propose(self, order: pb.Propose) -> None: ...
    def decide(self, order: pb.Decide) -> None: ...
    def finish(self, order: pb.Finish) -> None: ...


class OptionalOrders(Protocol):
    """Orders that a worker may ignore, as released agents do."""

    def follow(self, order: pb.Follow) -> None: ...
    def sources(self, order: pb.Sources) -> None: ...
    def standby(self, order: pb.Standby) -> None: ...


def open_channel(address: str, ca: bytes) -> grpc.aio.Channel:
    return grpc.aio.secure_channel(address, grpc.ssl_channel_credentials(ca), protocol.CHANNEL_OPTIONS)


class Session:
    """One agent's stream to the coordinator. Call its methods from the event loop only."""

    def __init__(
        self,
        identity: pb.Hello,
        complain: Callable[[str], None] | None = None,
        optional: OptionalOrders | None = None,
    ) -> None:
        self.state = pb.State()
        self.connected = False
        # Set this if the job has in-memory checkpoints. It must be quick, and must not raise.
        self.read_inventory: Callable[[], pb.Inventory] | None = None
        self._optional = optional
        self._votes = _Votes()
        self._identity = identity
        self._complain = complain
        # Both are keyed by what a report is about, so that a newer one replaces an older one.
        self._outbox: dict[str, pb.Report] = {}
        self._repeated: dict[str, pb.Report] = {}
        self._wake = asyncio.Event()
        self._closing = False

    def update(self, attempt: int, **changes: Any) -> None:
        """Changes fields of the State and sends it, unless a later attempt has started."""
        if attempt == self.state.attempt and any(getattr(self.state, k) != v for k, v in changes.items()):
            for name, value in changes.items():
                setattr(self.state, name, value)
            if self.read_inventory and self._is_worker_gone():
                self.state.memory.CopyFrom(self.read_inventory())
            self._send("state", pb.Report(state=self.state))

    def inventory_changed(self) -> None:
        """Sends the inventory if the coordinator needs it now: while no worker runs, or to name a fault."""
        if self.read_inventory is None:
            return
        sent = self.state.memory
        current = self.read_inventory()
        has_new_fault = (current.problem, current.failure) != (sent.problem, sent.failure)
        if has_new_fault or (self._is_worker_gone() and current != sent):
            self.state.memory.CopyFrom(current)
            self._send("state", pb.Report(state=self.state))

    def send_want(self, attempt: int) -> None:
        """Asks for the holders of every shard set, again after each reconnect until they come."""
        if attempt == self.state.attempt:
            self._send("want", pb.Report(want=pb.Want(attempt=attempt)), repeat=True)

    def send_timing(self, timing: pb.Timing) -> None:
        if timing.attempt == self.state.attempt:
            self._send("timing", pb.Report(timing=timing))

    def send_progress(self, progress: pb.Progress) -> None:
        if progress.attempt == self.state.attempt:
            self._send("progress", pb.Report(progress=progress), repeat=True)

    def send_checkpoints(self, checkpoints: pb.Checkpoints) -> None:
        if checkpoints.scan:
            self._send(f"scan {checkpoints.scan}", pb.Report(checkpoints=checkpoints))
        elif checkpoints.attempt == self.state.attempt:
            self._send("checkpoints", pb.Report(checkpoints=checkpoints), repeat=True)

    def send_vote(self, order: pb.Propose, accepted: bool) -> None:
        self._votes.voted(order, accepted)
        vote = pb.Vote(attempt=order.attempt, proposal=order.id, accepted=accepted)
        self._send(f"vote {order.id}", pb.Report(vote=vote))

    def close(self) -> None:
        """Makes `run` return once the coordinator has read everything, or cannot be reached."""
        self._closing = True
        self._wake.set()

    async def run(self, connect: Connect, worker: Worker) -> None:
        """Keeps a stream open, reconnecting with back-off, until `close` is called."""
        failures = 0
        failing_since: float | None = time.monotonic()  # None once the outage has been mentioned
        while True:
            began = time.monotonic()
            async with connect() as channel:
                was_connected, problem = await self._attach(channel, worker)
            if self._closing:
                return
            now = time.monotonic()
            if was_connected and now - began > _STEADY_SECONDS:
                failures = 0
                failing_since = now
            elif self._complain and failing_since and now - failing_since > _COMPLAIN_AFTER_SECONDS:
                self._complain(f"sliceway: still trying to reach the coordinator ({problem})")
                failing_since = None
            failures += 1
            await asyncio.sleep(
                backoff.delay(failures, _FIRST_RETRY_SECONDS, protocol.MAX_RECONNECT_SECONDS, random.random())
            )

    def _is_worker_gone(self) -> bool:
        return self.state.exited or not self.state.running

    def _send(self, subject: str, report: pb.Report, repeat: bool = False) -> None:
        self._outbox.pop(subject, None)  # to the back, so that a last step goes before the exit
        self._outbox[subject] = report
        if repeat:
            self._repeated[subject] = report
        self._wake.set()

    async def _attach(self, channel: grpc.aio.Channel, worker: Worker) -> tuple[bool, str]:
        """Serves one stream. Returns whether it opened, and why it ended."""
        call = channel.stream_stream(
            protocol.METHOD_PATH,
            request_serializer=pb.Report.SerializeToString,
            response_deserializer=pb.Order.FromString,
        )()
        writer = asyncio.create_task(self._write(call))
        try:
            async for order in call:
                self._obey(order, worker)
            return self.connected, "it closed the stream"
        except grpc.aio.AioRpcError as error:
            return self.connected, f"{error.code().name}: {error.details()}"
        except asyncio.CancelledError:
            # gRPC raises this for a stream that it cancelled itself, too.
            task = asyncio.current_task()
            if task is None or task.cancelling():
                raise
            return self.connected, "the stream was cancelled"
        finally:
            self.connected = False
            writer.cancel()
            call.cancel()

    async def _write(self, call: "grpc.aio.StreamStreamCall[Any, pb.Order]") -> None:
        # The reader learns why a stream broke.
        with suppress(grpc.aio.AioRpcError, grpc.aio.InternalError, asyncio.InvalidStateError):
            hello = pb.Report(hello=self._identity)
            if self.read_inventory:
                self.state.memory.CopyFrom(self.read_inventory())
            hello.hello.state.CopyFrom(self.state)
            hello.hello.undecided_proposal.extend(self._votes.undecided.values())
            hello.hello.committed_proposal.extend(self._votes.committed.values())
            self._outbox.pop("state", None)
            self._outbox.update(self._repeated)
            await call.write(hello)
            self.connected = True
            while self._outbox or not self._closing:
                if self._outbox:
                    await call.write(self._outbox.pop(next(iter(self._outbox))))
                else:
                    self._wake.clear()
                    await self._wake.wait()
            await call.done_writing()

    def _obey(self, order: pb.Order, worker: Worker) -> None:
        state = self.state
        match order.WhichOneof("kind"):
            case "start" if order.start.attempt > state.attempt and not state.terminating:
                self.state = pb.State(attempt=order.start.attempt, running=True)
                self._repeated.clear()
                self._votes = _Votes()
                self._send("state", pb.Report(state=self.state))
                worker.start(order.start)
            case "stop" if order.stop.attempt == state.attempt and state.running:
                worker.stop(order.stop)
            case "scan":
                worker.scan(order.scan)
            case "propose" if order.propose.attempt == state.attempt and state.running:
                self._votes.proposed(order.propose)
                worker.propose(order.propose)
            case "propose":
                self.send_vote(order.propose, accepted=False)
            case "decide" if order.decide.attempt == state.attempt:
                self._votes.decided(order.decide)
                if state.running:
                    worker.decide(order.decide)
            case "finish":
                worker.finish(order.finish)
            case "follow" if self._optional and order.follow.attempt == state.attempt:
                self._optional.follow(order.follow)
            case "sources" if self._optional and order.sources.attempt == state.attempt:
                self._repeated.pop("want", None)
                self._optional.sources(order.sources)
            case "standby" if self._optional and not state.terminating:
                self._optional.standby(order.standby)


class _Votes:
    """The current attempt's proposals, for the next Hello. Each dictionary is keyed by `Propose.memory`."""

    def __init__(self) -> None:
        self.undecided: dict[bool, pb.Propose] = {}
        self.committed: dict[bool, pb.Propose] = {}
        self._received: dict[bool, pb.Propose] = {}

    def proposed(self, order: pb.Propose) -> None:
        self._received[order.memory] = order

    def voted(self, order: pb.Propose, accepted: bool) -> None:
        # Voting takes a moment, in which the proposal may have been called off.
        if accepted and self._received.get(order.memory) == order:
            self.undecided[order.memory] = order

    def decided(self, order: pb.Decide) -> None:
        for memory in (False, True):
            if memory in self._received and self._received[memory].id == order.proposal:
                del self._received[memory]
            if memory in self.undecided and self.undecided[memory].id == order.proposal:
                proposal = self.undecided.pop(memory)
                if order.commit:
                    self.committed[memory] = proposal
