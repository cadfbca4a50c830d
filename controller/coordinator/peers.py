"""Authenticated streams: from one agent, or from a relay that speaks for a group of them."""

import asyncio
import ipaddress
from collections.abc import Callable, Iterable, Sequence

import grpc
from google.protobuf.message import DecodeError

from sliceway.controller.coordinator.stream import Stream
from sliceway.controller.coordinator.workers import WorkerGroup
from sliceway.controller.coordinator.writing import SliceStart
from sliceway.controller.runtime.error_guard import ErrorGuard
from sliceway.scheduler.coordination import PodKey
from sliceway.worker.protocol import MOST_REPORTS
from sliceway.worker.protocol import coordinator_pb2 as pb

# Takes a job's UID and a Hello. Finds the job's agents and the pod, if that pod is in the job's placement.
FindPod = Callable[[str, pb.Hello], tuple[WorkerGroup, PodKey] | None]

_NOT_PLACED = (grpc.StatusCode.NOT_FOUND, "the pod is not in its job's placement")
_REPLACED = (grpc.StatusCode.ABORTED, "a newer stream speaks for this worker")
_LONGEST_ADDRESS = 45
# A message to a relay passes this size by at most one order, or the part that its Starts have in common.
_BATCH_BYTES = 1 << 20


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

    def send(self, members: Sequence[int], order: pb.Order) -> None:
        raise NotImplementedError

    def start(self, members: Sequence[int], start: SliceStart) -> None:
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
    def send(self, members: Sequence[int], order: pb.Order) -> None:
        self._stream.send(order.SerializeToString())

    def start(self, members: Sequence[int], start: SliceStart) -> None:
        # A parser merges messages that follow each other.
        parts = (start.job, start.slice, start.own[0])
        self._stream.send(b"".join(pb.Order(start=part).SerializeToString() for part in parts))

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
    _unsent_bytes = 0
    _last_order: pb.Order | None = None  # of `_unsent`, if more members can be added to it
    _common: pb.Start | None = None  # of `_unsent`

    def send(self, members: Sequence[int], order: pb.Order) -> None:
        if order is self._last_order:
            self._batch().orders[-1].members.extend(members)
        else:
            self._add(pb.MulticastOrder(members=members, order=order))
            self._last_order = order

    def start(self, members: Sequence[int], start: SliceStart) -> None:
        if self._common is not None and self._common is not start.job:
            self._flush()
        self._add(pb.MulticastOrder(members=members, order=pb.Order(start=start.slice), own=start.own))
        self._last_order = None
        if self._common is None:
            self._common = start.job
            self._batch().common.CopyFrom(start.job)
            self._unsent_bytes += start.job.ByteSize()

    def hang_up(self, member: int) -> None:
        if member:
            self._connections.pop(member, None)
            self._add(pb.MulticastOrder(members=[member]))
            self._last_order = None
        if not member or not self._connections:
            self._stream.end(*_REPLACED)

    def _add(self, order: pb.MulticastOrder) -> None:
        size = order.ByteSize()
        if self._unsent_bytes + size > _BATCH_BYTES:
            self._flush()
        self._batch().orders.append(order)
        self._unsent_bytes += size

    def _batch(self) -> pb.RelayOrders:
        """All that one turn of the event loop has to say goes out together."""
        if self._unsent is None:
            self._unsent = pb.RelayOrders()
            asyncio.get_running_loop().call_soon(self._flush)
        return self._unsent

    def _flush(self) -> None:
        if self._unsent is not None:
            self._stream.send(self._unsent.SerializeToString())
            self._unsent = self._last_order = self._common = None
            self._unsent_bytes = 0

    def _read(self, message: bytes) -> None:
        reports = pb.RelayReports.FromString(message).reports
        # A megabyte can name a million members, and reading those would hold up every other job.
        if len(reports) > MOST_REPORTS or sum(len(each.members) for each in reports) > MOST_REPORTS:
            self._stream.end(grpc.StatusCode.INVALID_ARGUMENT, "the message has too many reports")
            return
        self._read_reports(reports)
        if not self._connections:  # so a job holds no more streams than it has agents
            self._stream.end()

    def _read_reports(self, reports: Iterable[pb.MergedReport]) -> None:
        for merged in reports:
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
    return len(text) <= _LONGEST_ADDRESS  # an IPv6 address may end in a zone of any length
