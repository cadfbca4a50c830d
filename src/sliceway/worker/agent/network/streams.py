"""A gRPC stream to the coordinator, an agent's own or a relay's."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, NamedTuple

import grpc

from sliceway.worker import protocol
from sliceway.worker.protocol import coordinator_pb2 as pb

# Called for each try, with the channel's options.
Connect = Callable[[protocol.ChannelOptions], AbstractAsyncContextManager[grpc.aio.Channel]]
Call = grpc.aio.StreamStreamCall


class Ending(NamedTuple):
    code: grpc.StatusCode
    words: str


def open_channel(address: str, ca: bytes, options: protocol.ChannelOptions) -> grpc.aio.Channel:
    return grpc.aio.secure_channel(address, grpc.ssl_channel_credentials(ca), options)


async def converse(
    channel: grpc.aio.Channel,
    path: str,
    identity: pb.Hello,
    write: Callable[["Call[bytes, bytes]"], Awaitable[None]],
    received: Callable[[bytes], None],
) -> Ending:
    """Opens one stream, and returns when it has ended. `write` runs beside the reading."""
    metadata = protocol.credentials(identity.job_uid, identity.pod, identity.token)
    call: Any = channel.stream_stream(path)(metadata=metadata)

    async def keep_writing() -> None:
        # The reader learns why a stream broke.
        with suppress(grpc.aio.AioRpcError, grpc.aio.InternalError, asyncio.InvalidStateError):
            await write(call)

    writer = asyncio.create_task(keep_writing())
    try:
        async for message in call:
            received(message)
        return Ending(grpc.StatusCode.OK, "it closed the stream")
    except grpc.aio.AioRpcError as error:
        return Ending(error.code(), f"{error.code().name}: {error.details()}")
    except asyncio.CancelledError:
        # gRPC raises this for a stream that it cancelled itself, too.
        task = asyncio.current_task()
        if task is None or task.cancelling():
            raise
        return Ending(grpc.StatusCode.CANCELLED, "the stream was cancelled")
    finally:
        writer.cancel()
        call.cancel()
