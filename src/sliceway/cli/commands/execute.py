"""`sliceway exec`: a command or a shell in the container of one rank."""

import asyncio
import json
import os
import signal
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from aiohttp import ClientWebSocketResponse, WSMsgType

from sliceway.api import names
from sliceway.api.errors import InputError, SlicewayError
from sliceway.cli.commands.lookup import Job, get_job, status_line
from sliceway.cli.commands.target import Target
from sliceway.kube import exec_channels as channels
from sliceway.kube import paths
from sliceway.kube.client import Client
from sliceway.view.logs.sources import JobPods
from sliceway.worker.agent.async_wait import in_thread

_SHELL = ["sh", "-c", "command -v bash >/dev/null && exec bash || exec sh"]
_STDIN = 0


def run(target: Target, written: str, rank: int, command: list[str]) -> int:
    """Returns the command's exit code."""

    async def work(client: Client, namespace: str) -> int:
        job = await get_job(client, namespace, written)
        pod, container = await _find_worker(client, job, rank)
        has_terminal = os.isatty(_STDIN) and sys.stdout.isatty()
        query = [("container", container), ("stdin", "true"), ("stdout", "true")]
        query.append(("tty" if has_terminal else "stderr", "true"))
        query += [("command", word) for word in ("env", *_variables(job, rank), *(command or _SHELL))]
        path = paths.pods(job.namespace, pod, "exec")
        async with await client.websocket(path, query, channels.PROTOCOLS) as socket:
            with _raw_terminal() if has_terminal else nullcontext():
                return await _converse(socket, has_terminal)

    return target.run(work)


def _variables(job: Job, rank: int) -> list[str]:
    """The frameworks' own are left out, or a script that is tried here would join the running gang."""
    variables = {"SLICEWAY_RANK": rank, "SLICEWAY_ATTEMPT": job.status.attempt}
    if folder := job.spec.get("checkpoint", {}).get("dir"):
        variables["SLICEWAY_CHECKPOINT_DIR"] = folder
    return [f"{name}={value}" for name, value in variables.items()]


async def _find_worker(client: Client, job: Job, rank: int) -> tuple[str, str]:
    """The pod and the container. Only the pods at that rank's place are fetched, however big the job."""
    path = paths.pods(job.namespace)
    own = f"{names.JOB_UID_LABEL}={job.data['metadata']['uid']}"
    any_worker = await client.get(path, JobPods, labelSelector=f"{own},{names.SLICE_INDEX_LABEL}", limit=1)
    for sample in any_worker.items:
        hosts, workers = sample.slice_hosts, len(sample.workers) or 1
        size = (job.status.slices or job.spec.get("slices", 1)) * hosts * workers
        if rank >= size:
            raise InputError(f"{job.name} has no rank {rank}: its ranks are 0 to {size - 1}")
        index, host = divmod(rank // workers, hosts)
        selector = f"{own},{names.SLICE_INDEX_LABEL}={index},{names.HOST_INDEX_LABEL}={host}"
        pods = (await client.get(path, JobPods, labelSelector=selector)).items
        # One that is being deleted may still be saving, but its replacement comes first.
        for pod in sorted(pods, key=lambda pod: bool(pod.metadata.deletion_timestamp)):
            for container, its_rank in pod.containers():
                if its_rank == rank and pod.status.phase == "Running":
                    return pod.metadata.name, container.name
    raise SlicewayError(f"rank {rank} has no running pod. {status_line(job.view)}")


@contextmanager
def _raw_terminal() -> Iterator[None]:
    """Keys such as Ctrl-C then go to the remote terminal."""
    settings = termios.tcgetattr(_STDIN)
    tty.setraw(_STDIN, termios.TCSADRAIN)
    try:
        yield
    finally:
        termios.tcsetattr(_STDIN, termios.TCSADRAIN, settings)


async def _converse(socket: ClientWebSocketResponse, has_terminal: bool) -> int:
    senders = [_send_sizes(socket)] if has_terminal else []
    tasks = [asyncio.create_task(each) for each in (*senders, _send_input(socket))]
    outputs = {channels.STDOUT: sys.stdout.buffer, channels.STDERR: sys.stderr.buffer}
    try:
        async for message in socket:
            if message.type is not WSMsgType.BINARY or len(message.data) < 2:
                continue
            channel, data = message.data[:1], message.data[1:]
            if channel == channels.STATUS:
                return _exit_code(data)
            if output := outputs.get(channel):
                output.write(data)
                output.flush()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    raise SlicewayError("the connection closed before the command ended")


async def _send_input(socket: ClientWebSocketResponse) -> None:
    with suppress(OSError):
        while data := await in_thread(lambda: os.read(_STDIN, 1 << 15)):
            await socket.send_bytes(channels.STDIN + data)
    if socket.protocol == channels.PROTOCOLS[0]:
        await socket.send_bytes(channels.CLOSE + channels.STDIN)


async def _send_sizes(socket: ClientWebSocketResponse) -> None:
    changed = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGWINCH, changed.set)
    while True:
        changed.clear()
        width, height = os.get_terminal_size(_STDIN)
        await socket.send_bytes(channels.RESIZE + json.dumps({"Width": width, "Height": height}).encode())
        await changed.wait()


def _exit_code(data: bytes) -> int:
    match status := json.loads(data):
        case {"status": "Success"}:
            return 0
        case {"reason": "NonZeroExitCode", "details": {"causes": [{"message": code}, *_]}}:
            return int(code)
    raise SlicewayError(str(status.get("message") or status))
