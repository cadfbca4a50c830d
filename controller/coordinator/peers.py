"""Authenticated streams: from one agent, or from a relay that speaks for a group of them."""

import asyncio
import ipaddress
from collections.abc import Callable, Sequence

import grpc
from google.protobuf.message import DecodeError

from sliceway.controller.coordinator.stream import Stream
from sliceway.controller.coordinator.workers import WorkerGroup
from sliceway.controller.runtime.error_guard import ErrorGuard
from sliceway.scheduler.coordination import PodKey
from sliceway.worker.protocol import coordinator_pb2 as pb

# Takes a job's UID and a Hello. Finds the job's agents and the pod, if that pod is in the job's placement.
FindPod = Callable[[str, pb.Hello], tuple[WorkerGroup, PodKey] | None]

_NOT_PLACED = (grpc.StatusCode.NOT_FOUND, "the pod is not in its job's placement")
_REPLACED = (grpc.StatusCode.ABORTED, "a newer stream speaks for this worker")


class Peers:
    def __init__(self, guard: ErrorGuard, find: FindPod) -> None:
        self.guard = guard
        self.find = find

    def agent(self, stream: Stream, job: str, pod: str) -> "DirectAgent":
        return DirectAgent(self, stream, job, pod)

    def relay(self, stream: Stream, job: str, pod: str) -> "RelayedGroup":
        return RelayedGroup(self, stream, job, pod)


class _Peer:
    """A stream's token proves its job and its pod. Its first Hello must be that pod's."""

    def __init__(self, peers: Peers, stream: Stream, job: str, pod: str) -> None:
        self._peers = peers
        self._stream = stream
        self._job = job
        self._pod = pod
        self._workers: WorkerGroup | None = None
        self._connections: dict[int, int] = {}  # by member

    def received(self, message: bytes) -> None:
        with self._peers.guard.working_for(self._job):
            try:
                self._read(message)
            except DecodeError:
                self._stream.end(grpc.StatusCode.INVALID_ARGUMENT, "the message cannot be parsed")

    def ended(self) -> None:
        with self._peers.guard.working_for(self._job):
            if self._workers:
                self._workers.detach(list(self._connections.values()))

    def send(self, members: Sequence[int], order: pb.Order, own: Sequence[pb.Start] = ()) -> None:
        raise NotImplementedError

    def hang_up(self, member: int) -> None:
        raise NotImplementedError

    def _read(self, message: bytes) -> None:
        raise NotImplementedError

    def _greet(self, member: int, hello: pb.Hello, relayed: bool) -> bool:
        if not _is_address(hello.ip):
            if not member:
                self._stream.end(grpc.StatusCode.INVALID_ARGUMENT, "the pod has no IP address")
            return False
        found = self._peers.find(self._job, hello)
        is_vouched_for = 0 in self._connections if member else hello.pod == self._pod
        if found and is_vouched_for:
            self._workers, pod = found
            if member in self._connections:
                self._workers.detach([self._connections.pop(member)])
            connection = self._connections[member] = self._workers.new_connection()
            through = self._connections[0] if relayed else None
            if self._workers.attach(connection, (self, member), hello, pod, through):
                return True
            del self._connections[member]
        if not member:
            self._stream.end(*_NOT_PLACED)
        return False


class DirectAgent(_Peer):
    def send(self, members: Sequence[int], order: pb.Order, own: Sequence[pb.Start] = ()) -> None:
        # A parser merges messages that follow each other.
        rest = pb.Order(start=own[0]).SerializeToString() if own else b""
        self._stream.send(order.SerializeToString() + rest)

    def hang_up(self, member: int) -> None:
        self._stream.end(*_REPLACED)

    def _read(self, message: bytes) -> None:
        report = pb.Report.FromString(message)
        if self._workers:
            self._workers.receive(list(self._connections.values()), report)
        else:
            self._greet(0, report.hello, relayed=False)


class RelayedGroup(_Peer):
    """The relay vouches for its members, which have proved to it that they belong to the same job."""

    _unsent: pb.RelayOrders | None = None

    def send(self, members: Sequence[int], order: pb.Order, own: Sequence[pb.Start] = ()) -> None:
        self._batch().orders.add(members=members, order=order, own=own)

    def hang_up(self, member: int) -> None:
        if member:
            self._connections.pop(member, None)
            self._batch().orders.add(members=[member])
        else:
            self._stream.end(*_REPLACED)

    def _batch(self) -> pb.RelayOrders:
        """All that one turn of the event loop has to say goes out in one message."""
        if self._unsent is None:
            self._unsent = pb.RelayOrders()
            asyncio.get_running_loop().call_soon(self._flush)
        return self._unsent

    def _flush(self) -> None:
        if self._unsent is not None:
            self._stream.send(self._unsent.SerializeToString())
            self._unsent = None

    def _read(self, message: bytes) -> None:
        for merged in pb.RelayReports.FromString(message).reports:
            members = merged.members
            if merged.report.HasField("hello"):
                for member in members:
                    if not self._greet(member, merged.report.hello, relayed=True) and member:
                        self.hang_up(member)
            elif self._workers and merged.HasField("report"):
                known = self._connections
                self._workers.receive([known[each] for each in members if each in known], merged.report)
            elif self._workers:
                self._workers.detach(
                    [self._connections.pop(each) for each in members if each in self._connections]
                )


def _is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True
