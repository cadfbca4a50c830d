"""What agents connect to. It checks who is speaking, and passes their words to the job."""

import asyncio
import ipaddress
import itertools
import logging
import math
import socket
from collections.abc import Callable

from google.protobuf.message import DecodeError

from sliceway.controller.coordinator.connection import AgentConnection
from sliceway.controller.coordinator.credentials import CoordinatorCredentials
from sliceway.controller.coordinator.workers import WorkerGroup
from sliceway.controller.pods.slot import PodSlot
from sliceway.controller.runtime.work_queue import pause
from sliceway.controller.wire import server, tls
from sliceway.controller.wire.connection import Service, Status, Stream
from sliceway.worker import protocol
from sliceway.worker.protocol import coordinator_pb2 as pb

log = logging.getLogger(__name__)

HELLO_SECONDS = 60

CrewOf = Callable[[str], WorkerGroup | None]  # by the job's UID


async def serve(
    address: str, identity: CoordinatorCredentials, crew_of: CrewOf, listening: asyncio.Event
) -> None:
    service = Service(
        tls.server_context(identity.certificate, identity.key),
        protocol.METHOD_PATH,
        lambda stream: _Caller(stream, identity, crew_of),
    )
    listener = await _listen(address)
    listening.set()
    await server.serve(listener, service)


class _Caller:
    """Nobody, until its Hello has been accepted."""

    __slots__ = ("_crew_of", "_deadline", "_identity", "_seat", "_stream")

    def __init__(self, stream: Stream, identity: CoordinatorCredentials, crew_of: CrewOf) -> None:
        self._stream, self._identity, self._crew_of = stream, identity, crew_of
        self._seat: tuple[WorkerGroup, PodSlot, AgentConnection] | None = None
        self._deadline = asyncio.get_running_loop().call_later(
            HELLO_SECONDS, stream.end, Status.DEADLINE_EXCEEDED, "no Hello came"
        )

    def received(self, message: bytes) -> None:
        try:
            report = pb.Report.FromString(message)
        except DecodeError:
            self._stream.end(Status.INVALID_ARGUMENT, "the message is not a Report")
            return
        if self._seat is None:
            self._greet(report.hello)
        elif _fits_in_status(report):
            group, slot, link = self._seat
            group.receive(slot, link, report)

    def ended(self) -> None:
        self._deadline.cancel()
        if self._seat:
            group, slot, link = self._seat
            group.detach(slot, link)

    def _greet(self, hello: pb.Hello) -> None:
        self._deadline.cancel()
        if not self._identity.accepts(hello.job_uid, hello.pod, hello.token):
            self._stream.end(Status.UNAUTHENTICATED, "the token is not this pod's")
        elif not _is_address(hello.ip):
            self._stream.end(Status.INVALID_ARGUMENT, "the pod has no IP address")
        elif (group := self._crew_of(hello.job_uid)) and (slot := group.berth_of(hello)):
            link = AgentConnection(hello, self._stream)
            self._seat = (group, slot, link)
            group.attach(slot, link)
        else:
            self._stream.end(Status.NOT_FOUND, "the pod is not in its job's placement")


def _fits_in_status(report: pb.Report) -> bool:
    """A number that the API server refuses would keep its job from ever writing a status again."""
    if report.HasField("progress"):
        progress = report.progress
        return progress.step < 2**63 and math.isfinite(progress.step_seconds + progress.save_seconds)
    return all(each.step < 2**63 for each in report.checkpoints.committed)


async def _listen(address: str) -> socket.socket:
    tries = itertools.count(1)
    while True:
        try:
            return server.listen(address)
        except OSError as error:
            log.error("cannot listen for agents on %s: %s; trying again", address, error.strerror)
            await asyncio.sleep(pause(next(tries)))


def _is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True
