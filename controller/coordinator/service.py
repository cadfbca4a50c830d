"""The gRPC service that agents connect to. It authenticates each stream and hands it to its job."""

import asyncio
import ipaddress
import itertools
import logging
import socket
from collections.abc import Callable

from google.protobuf.message import DecodeError

from sliceway import backoff
from sliceway.controller.context import Context
from sliceway.controller.coordinator.workers import WorkerGroup
from sliceway.controller.wire import server, tls
from sliceway.controller.wire.connection import Service, Status, Stream
from sliceway.scheduler.coordination import PodKey
from sliceway.worker import protocol
from sliceway.worker.protocol import coordinator_pb2 as pb

log = logging.getLogger(__name__)

HELLO_SECONDS = 60

# Finds the job's agents and the pod that a Hello names, if that pod is in the job's placement.
FindPod = Callable[[pb.Hello], tuple[WorkerGroup, PodKey] | None]


async def serve(address: str, context: Context, find: FindPod, listening: asyncio.Event) -> None:
    credentials = context.identity
    service = Service(
        tls.server_context(credentials.certificate, credentials.key),
        protocol.METHOD_PATH,
        lambda stream: _AttachHandler(stream, context, find),
    )
    listener = await _listen(address)
    listening.set()
    await server.serve(listener, service)


class _AttachHandler:
    """Handles one stream, which is unauthenticated until it has sent a valid Hello."""

    __slots__ = ("_connection", "_context", "_deadline", "_find", "_group", "_job", "_stream")

    def __init__(self, stream: Stream, context: Context, find: FindPod) -> None:
        self._stream = stream
        self._context = context
        self._find = find
        self._group: WorkerGroup | None = None
        self._job = ""
        self._connection = 0
        self._deadline = asyncio.get_running_loop().call_later(
            HELLO_SECONDS, stream.end, Status.DEADLINE_EXCEEDED, "no Hello came"
        )

    def received(self, message: bytes) -> None:
        try:
            report = pb.Report.FromString(message)
        except DecodeError:
            self._stream.end(Status.INVALID_ARGUMENT, "the message is not a Report")
            return
        if self._group:
            with self._context.guard.working_for(self._job):
                self._group.receive(self._connection, report)
        else:
            self._greet(report.hello)

    def ended(self) -> None:
        self._deadline.cancel()
        if self._group:
            with self._context.guard.working_for(self._job):
                self._group.detach(self._connection)

    def _greet(self, hello: pb.Hello) -> None:
        self._deadline.cancel()
        if not self._context.identity.accepts(hello.job_uid, hello.pod, hello.token):
            self._stream.end(Status.UNAUTHENTICATED, "the token is not this pod's")
            return
        if not _is_address(hello.ip):
            self._stream.end(Status.INVALID_ARGUMENT, "the pod has no IP address")
            return
        self._job = hello.job_uid
        with self._context.guard.working_for(self._job):
            if found := self._find(hello):
                group, pod = found
                if (connection := group.attach(self._stream, hello, pod)) is not None:
                    self._group = group
                    self._connection = connection
                    return
        self._stream.end(Status.NOT_FOUND, "the pod is not in its job's placement")


async def _listen(address: str) -> socket.socket:
    tries = itertools.count(1)
    while True:
        try:
            return server.listen(address)
        except OSError as error:
            log.error("cannot listen for agents on %s: %s; trying again", address, error.strerror)
            await asyncio.sleep(backoff.delay(next(tries), first=0.2, longest=5))


def _is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True
