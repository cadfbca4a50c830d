"""The gRPC server that agents connect to. It checks who is speaking, and passes their words to the job."""

import asyncio
import ipaddress
import logging
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import grpc

from sliceway.controller.crew import Crew
from sliceway.controller.identity import Identity
from sliceway.controller.link import Link
from sliceway.controller.writer import pause
from sliceway.worker import coordinator_pb2 as pb
from sliceway.worker import protocol

log = logging.getLogger(__name__)

HELLO_SECONDS = 60
# A grpc.aio server accepts one stream in two turns of the event loop, and during a launch the turns are
# long: every job's new agents would queue behind the big one's. So several servers share the port.
SERVERS = 32

if TYPE_CHECKING:
    Stream = grpc.aio.ServicerContext[pb.Report, pb.Order]


class Coordinator:
    def __init__(self, identity: Identity, crew_of: Callable[[str], Crew | None]) -> None:
        self._identity, self._crew_of = identity, crew_of

    async def serve(self, address: str, listening: asyncio.Event) -> None:
        handler: grpc.RpcMethodHandler[pb.Report, pb.Order] = grpc.stream_stream_rpc_method_handler(
            self._attach, pb.Report.FromString, pb.Order.SerializeToString
        )
        service = grpc.method_handlers_generic_handler(protocol.SERVICE, {protocol.METHOD: handler})
        servers = [
            grpc.aio.server(handlers=[service], options=protocol.SERVER_OPTIONS) for _ in range(SERVERS)
        ]
        credentials = grpc.ssl_server_credentials([(self._identity.key, self._identity.certificate)])
        try:
            for server in servers:
                await _listen(server, address, credentials)
            listening.set()
            await asyncio.Future()
        finally:
            await asyncio.shield(asyncio.gather(*(server.stop(None) for server in servers)))

    async def _attach(self, _: object, stream: "Stream") -> None:
        try:
            async with asyncio.timeout(HELLO_SECONDS):
                first = await stream.read()
        except TimeoutError:
            return
        if not isinstance(first, pb.Report):
            return
        hello = first.hello
        if not self._identity.accepts(hello.job_uid, hello.pod, hello.token):
            await stream.abort(grpc.StatusCode.UNAUTHENTICATED, "the token is not this pod's")
        if not _is_address(hello.ip):
            await stream.abort(grpc.StatusCode.INVALID_ARGUMENT, "the pod has no IP address")
        crew, task = self._crew_of(hello.job_uid), asyncio.current_task()
        berth = crew.berth_of(hello) if crew else None
        if crew is None or berth is None or task is None:
            await stream.abort(grpc.StatusCode.NOT_FOUND, "the pod is not in its job's placement")
        link = Link(hello, stream.write, task.cancel)
        try:
            crew.attach(berth, link)
            while isinstance(report := await stream.read(), pb.Report):
                if _fits_in_status(report):
                    crew.receive(berth, link, report)
        finally:
            crew.detach(berth, link)
        await link.close()


def _fits_in_status(report: pb.Report) -> bool:
    """A number that the API server refuses would keep its job from ever writing a status again."""
    if report.HasField("progress"):
        progress = report.progress
        return progress.step < 2**63 and math.isfinite(progress.step_seconds + progress.save_seconds)
    return all(each.step < 2**63 for each in report.checkpoints.committed)


async def _listen(server: grpc.aio.Server, address: str, credentials: grpc.ServerCredentials) -> None:
    tries = 0
    while True:
        try:
            server.add_secure_port(address, credentials)
            break
        except RuntimeError:
            log.error("cannot listen for agents on %s; trying again", address)
            await asyncio.sleep(pause(tries := tries + 1))
    await server.start()


def _is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True
