"""The agent: each worker container's first process. Run as `python -m sliceway.worker.agent -- COMMAND…`.

It runs each attempt as a child and outlives it, so a restart needs no new pod. It listens on a port only
if the job has in-memory checkpoints, or is large enough to have relays.
"""

import asyncio
import os
import signal
import sys
import time
import traceback
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import replace
from functools import partial

from sliceway.worker import bundle
from sliceway.worker.agent.async_wait import in_thread, until
from sliceway.worker.agent.attempt import Attempt, Container
from sliceway.worker.agent.checkpoints import scan as checkpoints
from sliceway.worker.agent.memory import MemoryTier
from sliceway.worker.agent.network import links
from sliceway.worker.agent.network.connector import Connector, Routes
from sliceway.worker.agent.network.port import AgentPort
from sliceway.worker.agent.network.streams import open_channel
from sliceway.worker.agent.output.log_parts import open_store
from sliceway.worker.agent.output.log_writer import LogWriter
from sliceway.worker.agent.output.pipes import STDERR, Console
from sliceway.worker.agent.processes.children import Children
from sliceway.worker.agent.session import Session
from sliceway.worker.agent.settings import Settings, read_settings
from sliceway.worker.agent.standby.keeper import StandbyKeeper
from sliceway.worker.helper.memory.wire import Channel
from sliceway.worker.protocol import coordinator_pb2 as pb

_FAREWELL_SECONDS = 1.0
_LAST_LOG_SECONDS = 5.0  # for output that has not reached logs.dir when the agent is about to exit
# After its own SIGTERM the agent waits this long to hear of a last save, and lets that take this much
# of the grace. The rest is the worker's.
_PROPOSAL_SECONDS = 5.0
_LAST_SAVE_SHARE = 2 / 3


class Agent:
    """Obeys the coordinator's orders with real processes. It is the session's `Worker`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._console = Console()
        if folder := settings.log_folder:
            self._console.log = LogWriter(
                open_store(folder),
                folder,
                settings.identity.pod,
                settings.log_bytes,
                self._console.write_line,
            )
        self._children = Children()
        self._session = Session(settings.identity, self, optional=self)
        self._connector = Connector(self._session, _routes(settings), self._complain)
        port = self._open_port() if settings.peer_secret else None
        self._memory: MemoryTier | None = None
        if settings.memory_folder:
            self._memory = MemoryTier(settings.memory_folder, settings.memory_bytes, port, self._session)
        self._standby = StandbyKeeper(settings, self._children, self._console)
        self._spare_order: pb.Standby | None = None
        self._container = Container(
            settings, self._session, self._children, self._console, self._memory, self._standby
        )
        self._attempt: Attempt | None = None
        self._running: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._finish: pb.Finish | None = None
        self._exit_code: asyncio.Future[int] = asyncio.get_running_loop().create_future()

    async def run(self) -> int:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._terminate)
        if self._memory:
            await self._memory.open()
        connecting = self._launch(self._connector.run())
        try:
            code = await self._exit_code
        finally:
            self._children.spared.clear()
            self._children.send_all(signal.SIGKILL)
            self._standby.close()
        was_connected = self._session.connected
        self._connector.close()
        if was_connected:
            await asyncio.wait([connecting], timeout=_FAREWELL_SECONDS)
        return code

    def start(self, order: pb.Start) -> None:
        previous = self._attempt
        settings = self._standby.settings = self._settings.with_program(order.programs)
        self._attempt = Attempt(order, replace(self._container, settings=settings))
        if self._finish:
            self._attempt.stop(grace=0)
        self._running = self._launch(self._attempt.run(previous))
        self._spare_order = None
        if order.standby:
            self._launch(self._attempt.keep_standby())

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

    def follow(self, order: pb.Follow) -> None:
        if self._attempt:
            self._attempt.progress.follow()
            self._launch(self._attempt.progress.report())

    def sources(self, order: pb.Sources) -> None:
        if self._memory:
            self._memory.sources(order)

    def standby(self, order: pb.Standby) -> None:
        if self._session.state.running or order == self._spare_order:
            return
        self._spare_order = order
        given = dict(order.env)
        if self._memory:
            self._memory.prepare_spare()
            given = self._memory.env | given
        settings = self._standby.settings = self._settings.with_program(order.programs)
        env = settings.worker_env(given)
        self._launch(self._standby.keep(self._standby.with_hooks(env)))

    def finish(self, order: pb.Finish) -> None:
        self._finish = order
        self._launch(self._leave(self._settings.grace))

    def _open_port(self) -> AgentPort | None:
        """Without one the agent cannot be a relay or save in memory, but it still works."""
        loop, identity = asyncio.get_running_loop(), self._settings.identity

        def on_join(channel: Channel) -> None:
            loop.call_soon_threadsafe(self._launch, self._admit(channel))

        with suppress(OSError):
            port = AgentPort(identity.ip or "127.0.0.1", self._settings.peer_secret)
            port.on_join = on_join
            identity.port = port.port
            return port
        return None

    async def _admit(self, channel: Channel) -> None:
        with suppress(OSError):
            self._connector.admit(await links.accept(channel))

    async def _scan(self, order: pb.Scan) -> None:
        attempt = self._session.state.attempt
        try:
            found = await asyncio.wait_for(
                in_thread(lambda: checkpoints.scan(order.layout)), checkpoints.SECONDS
            )
        except TimeoutError:
            found = checkpoints.no_answer(order.layout)
        found.attempt = attempt
        found.scan = order.id
        self._session.send_checkpoints(found)

    def _terminate(self) -> None:
        if not self._session.state.terminating:
            self._session.update(self._session.state.attempt, terminating=True)
            if self._attempt:
                self._attempt.mark_asked()
            self._launch(self._save_and_leave())

    async def _save_and_leave(self) -> None:
        """After the agent's own SIGTERM, gives the coordinator time to arrange a last save, then stops."""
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
        if self._console.log:
            await until(self._console.log.is_written, _LAST_LOG_SECONDS)
        if self._finish:
            code = self._finish.exit_code
        if not self._exit_code.done():
            self._exit_code.set_result(128 + signal.SIGTERM if code is None else code)

    def _complain(self, line: str) -> None:
        self._launch(self._console.say(line, STDERR))

    def _launch(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        """If the work fails the agent ends, so that its pod is replaced and does not ignore orders."""

        def done(task: asyncio.Task[None]) -> None:
            self._tasks.remove(task)
            if not task.cancelled() and (error := task.exception()) and not self._exit_code.done():
                self._exit_code.set_exception(error)

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(done)
        return task


def _routes(settings: Settings) -> Routes:
    return Routes(
        coordinator=settings.coordinator,
        # A new channel for each try, because the last may be stuck to a standby replica.
        connect=partial(open_channel, settings.coordinator, settings.ca),
        dial=partial(links.dial, secret=settings.peer_secret),
        relay=settings.relay,
    )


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
