"""A kubelet's `/exec`: runs a command beside a container's, with its streams on a WebSocket."""

import asyncio
import json
import os
import termios
from collections.abc import AsyncIterator
from contextlib import ExitStack, suppress
from pathlib import Path

from aiohttp import WSMsgType, web

from sliceway.devcluster.process import Process, StartError
from sliceway.devcluster.standin.sandbox import Launch, moved
from sliceway.kube import exec_channels as channels


async def execute(request: web.Request, launch: Launch, container: Process) -> web.WebSocketResponse:
    """The command is killed when the container ends, or the client goes."""
    socket = web.WebSocketResponse(protocols=channels.PROTOCOLS)
    if not socket.can_prepare(request):
        raise web.HTTPBadRequest(
            text="the dev cluster serves exec only over WebSockets: use kubectl 1.30 or later"
        )
    await socket.prepare(request)
    has_terminal = request.query.get("tty") == "1"
    command = [moved(word, launch.moves) for word in request.query.getall("command")]
    env = {"TERM": "xterm", **launch.env} if has_terminal else launch.env
    with ExitStack() as files, suppress(ConnectionError):
        streams = _Streams(has_terminal, files)
        try:
            process = await Process.start(command, env, launch.cwd, Path(os.devnull), streams=streams.theirs)
        except StartError as error:
            status: dict[str, object] = {"status": "Failure", "message": f"cannot run the command: {error}"}
        else:
            streams.close_theirs()
            if request.query.get("input") != "1":
                streams.close_input()
            status = _status(await _serve(socket, streams, process, container))
        await socket.send_bytes(channels.STATUS + json.dumps(status).encode())
        await socket.close()
    return socket


class _Streams:
    """Both ends of a command's standard input, output and error: three pipes, or one terminal."""

    def __init__(self, has_terminal: bool, files: ExitStack) -> None:
        self.has_terminal = has_terminal
        if has_terminal:
            self.input, theirs = os.openpty()
            self.theirs = (theirs, theirs, theirs)
            self.outputs = {channels.STDOUT: os.dup(self.input)}
        else:
            (stdin, self.input), (out, stdout), (err, stderr) = os.pipe(), os.pipe(), os.pipe()
            self.theirs = (stdin, stdout, stderr)
            self.outputs = {channels.STDOUT: out, channels.STDERR: err}
        for ours in (self.input, *self.outputs.values()):
            os.set_blocking(ours, False)
        self.open = {self.input, *self.theirs, *self.outputs.values()}
        files.callback(lambda: self._close(*self.open))

    def close_theirs(self) -> None:
        self._close(*self.theirs)

    def close_input(self) -> None:
        if not self.has_terminal:
            self._close(self.input)

    def _close(self, *descriptors: int) -> None:
        for each in self.open.intersection(descriptors):
            self.open.remove(each)
            os.close(each)


async def _serve(
    socket: web.WebSocketResponse, streams: _Streams, process: Process, container: Process
) -> int:
    async def send(channel: bytes, source: int) -> None:
        async for data in _chunks(source):
            await socket.send_bytes(channel + data)

    sending = [asyncio.create_task(send(*each)) for each in streams.outputs.items()]
    enders = [asyncio.create_task(each) for each in (_receive(socket, streams), container.wait())]
    for ender in enders:
        ender.add_done_callback(lambda _: process.kill())
    try:
        code = await process.wait()
        await asyncio.wait(sending)
        return code
    finally:
        for task in (*sending, *enders):
            task.cancel()
        await asyncio.gather(*sending, *enders, return_exceptions=True)


async def _receive(socket: web.WebSocketResponse, streams: _Streams) -> None:
    async for message in socket:
        if message.type is not WSMsgType.BINARY:
            continue
        channel, data = message.data[:1], message.data[1:]
        if channel == channels.STDIN and streams.input in streams.open:
            with suppress(OSError):  # the command does not read it
                while data:
                    await _ready(streams.input, to_write=True)
                    with suppress(BlockingIOError):
                        data = data[os.write(streams.input, data) :]
        elif channel + data == channels.CLOSE + channels.STDIN:
            streams.close_input()
        elif channel == channels.RESIZE and streams.has_terminal:
            size = json.loads(data)
            termios.tcsetwinsize(streams.input, (size["Height"], size["Width"]))


async def _chunks(source: int) -> AsyncIterator[bytes]:
    while True:
        await _ready(source, to_write=False)
        try:
            data = os.read(source, 1 << 15)
        except BlockingIOError:
            continue
        except OSError:  # as a terminal ends
            return
        if not data:
            return
        yield data


async def _ready(descriptor: int, to_write: bool) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    (loop.add_writer if to_write else loop.add_reader)(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        (loop.remove_writer if to_write else loop.remove_reader)(descriptor)


def _status(code: int) -> dict[str, object]:
    if code == 0:
        return {"status": "Success"}
    return {
        "status": "Failure",
        "reason": "NonZeroExitCode",
        "message": f"command terminated with non-zero exit code: {code}",
        "details": {"causes": [{"reason": "ExitCode", "message": str(code)}]},
    }
