"""One run of the worker's command, from its start until its last process is gone."""

import asyncio
import os
import signal
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial

from sliceway.worker import protocol
from sliceway.worker.agent.async_wait import happens, in_thread, until
from sliceway.worker.agent.checkpoints.watch import CheckpointWatch
from sliceway.worker.agent.expansion import expand
from sliceway.worker.agent.memory import MemoryTier
from sliceway.worker.agent.output.diagnosis import Diagnosis
from sliceway.worker.agent.output.log_pattern import LogSteps
from sliceway.worker.agent.output.pipes import Console, Output
from sliceway.worker.agent.processes import stack_dump
from sliceway.worker.agent.processes.children import Children, Group
from sliceway.worker.agent.processes.termination import Termination
from sliceway.worker.agent.progress import ProgressReporter
from sliceway.worker.agent.save_votes import SaveVoter
from sliceway.worker.agent.session import Session
from sliceway.worker.agent.settings import Settings
from sliceway.worker.agent.standby.keeper import StandbyKeeper
from sliceway.worker.helper.control_file import ENV_FOLDER
from sliceway.worker.protocol import coordinator_pb2 as pb

_LEFTOVER_GRACE_SECONDS = 5.0  # for processes that outlive a command that ended by itself
_SILENT_SECONDS = 30.0  # a rank that shows no steps gets its standby after this long


@dataclass(frozen=True)
class Container:
    """The parts of the agent that last from one attempt to the next."""

    settings: Settings
    session: Session
    children: Children
    console: Console
    memory: MemoryTier | None
    standby: StandbyKeeper


class Attempt:
    """Runs the command once, reports its progress and its exit, and stops it when told to."""

    def __init__(self, order: pb.Start, container: Container) -> None:
        self.saves = SaveVoter(order)
        self.exit_code: int | None = None
        self.ended = asyncio.Event()  # no process is left
        self.stopping = asyncio.Event()
        self._order = order
        self._container = container
        self._children = container.children
        self._console = container.console
        self._watch = CheckpointWatch(order, container.session.send_checkpoints)
        self.progress = ProgressReporter(order, container.session, self.saves, self._watch.expect_change)
        self._update = partial(container.session.update, order.attempt)
        self._env: dict[str, str] = {}
        self._group: Group | None = None
        self._output = Output(container.console)
        self._log_steps: LogSteps | None = None
        self._asked = False
        self._grace_ends = float("inf")
        self._wants_stacks = False

    def mark_asked(self) -> None:
        """Records that a later exit was asked for. An exit that has already happened stays a crash."""
        self._children.reap()
        if self.exit_code is None and not (self._group and self._group.exit_code.done()):
            self._asked = True
            self._update(asked=True)

    def stop(self, grace: float, dump_stacks: bool = False) -> None:
        """Begins to stop the worker. A later call can shorten the grace period, but not extend it."""
        self.mark_asked()
        self._wants_stacks |= dump_stacks
        self._grace_ends = min(self._grace_ends, time.monotonic() + grace)
        self.stopping.set()

    async def run(self, previous: "Attempt | None") -> None:
        if previous:
            previous.stop(grace=0)
            await previous.ended.wait()
        env = self._env = await self._environment()
        rank = env.get("SLICEWAY_RANK", "?")
        if self._console.log:
            self._console.log.begin(self._order.attempt, rank)
        await self._console.say(protocol.ATTEMPT_STARTED.format(attempt=self._order.attempt, rank=rank))
        async with asyncio.TaskGroup() as tasks:
            if self._order.HasField("watch"):
                tasks.create_task(self._watch.run(self.stopping, self.ended))
            tasks.create_task(self.progress.run(self.ended))
            if self.stopping.is_set():
                self.exit_code = 128 + signal.SIGTERM
            else:
                await self._start_worker(env)
            if self._group:
                loop = asyncio.get_running_loop()
                self._output.report_fatal(lambda fatal: loop.call_soon_threadsafe(self._report_fatal, fatal))
                tasks.create_task(self._report_exit(self._group))
                await self._stop_when_told(self._group, env)
                await self._group.exit_code
            await self._end()

    async def keep_standby(self) -> None:
        """Starts the next attempt's process once this one has taken its first step."""
        progress = self.progress
        while not await happens(progress.first_step, _SILENT_SECONDS):
            if self.stopping.is_set() or progress.has_passed_parking_point():
                break
        if self.stopping.is_set():
            return
        if progress.can_park if progress.first_step.is_set() else progress.has_passed_parking_point():
            await self._container.standby.keep(self._env)
        else:
            await self._container.standby.say(
                "there is no standby: the program reached no point at which one could park "
                "before its first step"
            )

    async def _environment(self) -> dict[str, str]:
        given = dict(self._order.env)
        if self._container.memory:
            given = await self._container.memory.begin_attempt(self._order) | given
        env = self._container.settings.worker_env(given)
        if self.saves.folder:
            env[ENV_FOLDER] = self.saves.folder
        if self._order.log_pattern:
            env.setdefault("PYTHONUNBUFFERED", "1")  # or steps would sit in a buffer and look like a hang
        return self._container.standby.with_hooks(env) if self._order.standby else env

    async def _start_worker(self, env: dict[str, str]) -> None:
        order = self._order
        if order.log_pattern and (order.reports or order.first_step_only):
            self._log_steps = LogSteps(order.log_pattern, self._children.spared, self._console.write_line)
            self.progress.logged = self._log_steps.timer
        if standby := await self._container.standby.take(env, self._log_steps, is_wanted=order.standby):
            self._group = standby.group
            self._output = standby.output
            self._output.show()
            return
        self._output.read_steps(self._log_steps)
        self._output.show()
        command = [expand(word, env) for word in self._container.settings.command]
        with self._output.pipes() as (stdout, stderr):
            try:
                self._group = self._children.start(command, env, stdout, stderr)
            except (OSError, ValueError) as error:
                self.exit_code = 127 if isinstance(error, FileNotFoundError) else 126
                reason = error.strerror if isinstance(error, OSError) else error
                os.write(stderr, f"sliceway: cannot run {command[0][:500]!r}: {reason}\n".encode())

    def _report_fatal(self, fatal: Diagnosis) -> None:
        """Told at once, because the peers that it brings down may exit before this host's torchrun does."""
        if self.exit_code is None and not self._asked:
            self._update(**asdict(fatal))

    async def _report_exit(self, group: Group) -> None:
        code = self.exit_code = await group.exit_code
        exited_at = time.time()
        # A restart must not wait for the log's last steps to be read, but a job that has finished can.
        await until(self._output.is_caught_up, 5 if code == 0 and not self._asked else 0.25)
        await self.progress.report()
        self._update(exited=True, exit_code=code, exited_at=exited_at, **self._diagnosis(exited_at))
        if not self._asked:
            await until(group.is_empty, 0.2)  # a `tee` ends by itself, once it has copied everything
            self.stop(_LEFTOVER_GRACE_SECONDS)

    async def _stop_when_told(self, group: Group, env: Mapping[str, str]) -> None:
        """Sends SIGTERM, waits until the group is empty or the grace ends, and kills whatever is left."""
        await self.stopping.wait()
        if self._wants_stacks:
            processes = self._children.of_worker()
            dump = in_thread(lambda: stack_dump.dump_stacks(processes, self.saves.folder, env))
            await asyncio.wait([dump], timeout=stack_dump.SECONDS + 1)
            if dump.done():
                self._update(stacks=dump.result())

        if not group.is_empty():
            termination = Termination(group, self._children)

            def is_over() -> bool:
                termination.advance()
                return group.is_empty() or time.monotonic() >= self._grace_ends

            if not await until(is_over, 0.1):
                self._children.send_all(signal.SIGCONT)
                await until(is_over)
        group.send(signal.SIGKILL)
        # torchrun and Ray start processes in groups of their own, which would keep the chips.
        await until(lambda: not self._children.send_all(signal.SIGKILL) and group.is_empty())

    async def _end(self) -> None:
        if self._container.memory:
            self._container.memory.end_attempt()
        await until(self._output.is_closed, 2)
        if self._log_steps:
            self._log_steps.close()
        await self.progress.report()
        code = self.exit_code
        await self._console.say(protocol.ATTEMPT_ENDED.format(attempt=self._order.attempt, code=code))
        if self._console.log:
            self._console.log.end()
        exited_at = self._container.session.state.exited_at or time.time()
        self._update(
            running=False, exited=True, exit_code=code, exited_at=exited_at, **self._diagnosis(exited_at)
        )
        await self.saves.close()
        self.ended.set()
        self._watch.expect_change()  # for its last scan

    def _diagnosis(self, exited_at: float) -> dict[str, object]:
        return asdict(self._output.diagnose(self.exit_code, exited_at) if self.exit_code else Diagnosis())
