"""The agent: each worker container's first process. Run as `python -m sliceway.worker.agent -- COMMAND…`.

It outlives the attempts, which it runs as its children, so a restart writes no pod. It listens on no port.
"""

import asyncio
import os
import signal
import sys
import time
import traceback
from collections.abc import Coroutine, Mapping, Sequence
from dataclasses import dataclass

from sliceway.worker import bundle, protocol
from sliceway.worker.agent.async_wait import in_thread, until
from sliceway.worker.agent.attempt import Attempt
from sliceway.worker.agent.checkpoints import scan as checkpoints
from sliceway.worker.agent.output.pipes import STDERR, Console
from sliceway.worker.agent.processes.children import Children
from sliceway.worker.agent.session import Session, open_channel
from sliceway.worker.protocol import coordinator_pb2 as pb

_SCAN_SECONDS = 60.0
_FAREWELL_SECONDS = 1.0
# After its own SIGTERM the agent waits this long to hear of a last save, and lets that take this much
# of the grace. The rest is the worker's.
_PROPOSAL_SECONDS = 5.0
_LAST_SAVE_SHARE = 2 / 3


@dataclass(frozen=True)
class Settings:
    command: list[str]
    coordinator: str
    ca: bytes
    identity: pb.Hello
    grace: float
    worker_env: dict[str, str]


def read_settings(arguments: Sequence[str], env: Mapping[str, str]) -> Settings:
    def required(name: str) -> str:
        if not env.get(name):
            raise ValueError(f"{name} is not set; the controller sets it on each worker container")
        return env[name]

    def number(name: str, default: int) -> float:
        text = env.get(name) or str(default)
        if not text.replace(".", "", 1).isdecimal():
            raise ValueError(f"{name} must be a number, not {text!r}")
        return float(text)

    command = list(arguments[1:] if arguments[:1] == ["--"] else arguments)
    if not command and protocol.ENV_COMMAND not in env:
        raise ValueError(f"there is no command: give it after `--`, or in {protocol.ENV_COMMAND}")
    if "-----BEGIN CERTIFICATE-----" not in required(protocol.ENV_CA):
        raise ValueError(f"{protocol.ENV_CA} must be a certificate in PEM")
    return Settings(
        command=command or protocol.decode_command(env[protocol.ENV_COMMAND]),
        coordinator=required(protocol.ENV_COORDINATOR),
        ca=env[protocol.ENV_CA].encode(),
        identity=pb.Hello(
            job_uid=required(protocol.ENV_JOB),
            pod=required(protocol.ENV_POD),
            pod_uid=env.get(protocol.ENV_POD_UID, ""),
            worker=int(number(protocol.ENV_WORKER, 0)),
            token=required(protocol.ENV_TOKEN),
            ip=env.get(protocol.ENV_IP, ""),
        ),
        grace=number(protocol.ENV_GRACE, 30),
        worker_env={name: value for name, value in env.items() if not name.startswith(protocol.ENV_PREFIX)},
    )


class Agent:
    """The session's `Worker`, with real processes."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._console = Console()
        self._children = Children()
        self._session = Session(settings.identity, self._complain)
        self._attempt: Attempt | None = None
        self._running: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._finish: pb.Finish | None = None
        self._exit_code: asyncio.Future[int] = asyncio.get_running_loop().create_future()

    async def run(self) -> int:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._terminate)
        # A new channel for each try, because the last may be stuck to a standby replica.
        session = self._launch(
            self._session.run(lambda: open_channel(self._settings.coordinator, self._settings.ca), self)
        )
        try:
            code = await self._exit_code
        finally:
            self._children.send_all(signal.SIGKILL)
        self._session.close()
        if self._session.connected:
            await asyncio.wait([session], timeout=_FAREWELL_SECONDS)
        return code

    def start(self, order: pb.Start) -> None:
        previous = self._attempt
        self._attempt = Attempt(order, self._session, self._children, self._console)
        if self._finish:
            self._attempt.stop(grace=0)
        self._running = self._launch(
            self._attempt.run(self._settings.command, self._settings.worker_env, previous)
        )

    def stop(self, order: pb.Stop) -> None:
        if self._attempt:
            self._attempt.stop(order.grace_seconds, order.dump_stacks)

    def scan(self, order: pb.Scan) -> None:
        self._launch(self._scan(order))

    def propose(self, order: pb.Propose) -> None:
        async def vote(attempt: Attempt) -> None:
            self._session.send_vote(order, await attempt.saves.vote(order))

        if self._attempt:
            self._launch(vote(self._attempt))

    def decide(self, order: pb.Decide) -> None:
        if self._attempt:
            self._launch(self._attempt.saves.decide(order))

    def finish(self, order: pb.Finish) -> None:
        self._finish = order
        self._launch(self._leave(self._settings.grace))

    async def _scan(self, order: pb.Scan) -> None:
        attempt = self._session.state.attempt
        try:
            found = await asyncio.wait_for(in_thread(lambda: checkpoints.scan(order.layout)), _SCAN_SECONDS)
        except TimeoutError:
            found = pb.Checkpoints(problem=f"{order.layout.dir} gave no answer in {_SCAN_SECONDS:.0f}s")
        found.attempt, found.scan = attempt, order.id
        self._session.send_checkpoints(found)

    def _terminate(self) -> None:
        if not self._session.state.terminating:
            self._session.update(self._session.state.attempt, terminating=True)
            if self._attempt:
                self._attempt.mark_asked()
            self._launch(self._save_and_leave())

    async def _save_and_leave(self) -> None:
        grace = self._settings.grace
        began = time.monotonic()
        attempt = self._attempt
        control = await attempt.saves.read() if attempt else None
        if attempt and control and control.asked >= 0 and self._session.connected:

            def is_over() -> bool:
                return attempt.stopping.is_set() or attempt.exit_code is not None

            await until(
                lambda: is_over() or attempt.saves.last_save_planned, min(_PROPOSAL_SECONDS, grace / 4)
            )
            if attempt.saves.last_save_planned:
                await until(is_over, began + grace * _LAST_SAVE_SHARE - time.monotonic())
        await self._leave(began + grace - time.monotonic())

    async def _leave(self, grace: float) -> None:
        code = None
        if self._attempt and self._running:
            self._attempt.stop(grace)
            await self._attempt.ended.wait()
            await asyncio.wait([self._running], timeout=_FAREWELL_SECONDS)  # for its last scan
            code = self._attempt.exit_code
        if self._finish:
            code = self._finish.exit_code
        if not self._exit_code.done():
            self._exit_code.set_result(128 + signal.SIGTERM if code is None else code)

    def _complain(self, line: str) -> None:
        self._launch(self._console.say(line, STDERR))

    def _launch(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        """If the work fails the agent ends, so that its pod is replaced rather than left deaf."""

        def done(task: asyncio.Task[None]) -> None:
            self._tasks.remove(task)
            if not task.cancelled() and (error := task.exception()) and not self._exit_code.done():
                self._exit_code.set_exception(error)

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(done)
        return task


async def _serve(settings: Settings) -> None:
    try:
        code = await Agent(settings).run()
    except Exception:
        traceback.print_exc()
        code = os.EX_SOFTWARE
    # An orderly exit would wait for gRPC's threads, and for any scan that is stuck.
    os._exit(code)


def main() -> int:
    try:
        settings = read_settings(sys.argv[1:], bundle.with_helper(bundle.container_environment()))
    except ValueError as error:
        print(f"sliceway agent: {error}", file=sys.stderr)
        return 2
    if (root := bundle.location()) and (root / "certificates.pem").exists():
        # For scanning buckets from an image without certificates. The worker's variables are already set.
        os.environ.setdefault("SSL_CERT_FILE", str(root / "certificates.pem"))
    asyncio.run(_serve(settings))
    return 0
