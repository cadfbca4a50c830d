"""One run of the worker's command, from its start until its last process is gone."""

import asyncio
import os
import re
import signal
import time
from collections.abc import Mapping, Sequence
from functools import partial

from sliceway.worker import protocol
from sliceway.worker.agent.async_wait import happens, in_thread, until
from sliceway.worker.agent.checkpoints import scan as checkpoints
from sliceway.worker.agent.expansion import expand, with_template
from sliceway.worker.agent.output.pipes import STDERR, STDOUT, Console, Output
from sliceway.worker.agent.processes import stack_dump
from sliceway.worker.agent.processes.children import Children, Group
from sliceway.worker.agent.save_votes import Saves
from sliceway.worker.agent.session import Session
from sliceway.worker.helper.control_file import ENV_FOLDER
from sliceway.worker.protocol import coordinator_pb2 as pb

_PROGRESS_SECONDS = 0.2
_LEFTOVER_GRACE_SECONDS = 5.0
_EAGER_SCAN_SECONDS = 30.0  # for this long after a save began, scan more often


class Attempt:
    def __init__(self, order: pb.Start, session: Session, children: Children, console: Console) -> None:
        self.saves = Saves(order)
        self.exit_code: int | None = None
        self.ended = asyncio.Event()  # no process is left
        self.stopping = asyncio.Event()
        self._order = order
        self._session = session
        self._children = children
        self._console = console
        self._update = partial(session.update, order.attempt)
        self._group: Group | None = None
        self._asked = False
        self._grace_ends = float("inf")
        self._wants_stacks = False
        self._progress: pb.Progress | None = None
        self._saves_seen = 0
        self._save_began = asyncio.Event()

    def mark_asked(self) -> None:
        """From now on an exit is not the worker's own doing. One that has already happened still is."""
        self._children.reap()
        if self.exit_code is None and not (self._group and self._group.exit_code.done()):
            self._asked = True
            self._update(asked=True)

    def stop(self, grace: float, dump_stacks: bool = False) -> None:
        self.mark_asked()
        self._wants_stacks |= dump_stacks
        self._grace_ends = min(self._grace_ends, time.monotonic() + grace)
        self.stopping.set()

    async def run(
        self, command: Sequence[str], own_env: Mapping[str, str], previous: "Attempt | None"
    ) -> None:
        if previous:
            previous.stop(grace=0)
            await previous.ended.wait()
        env = self._environment(own_env)
        rank = env.get("SLICEWAY_RANK", "?")
        await self._console.say(protocol.ATTEMPT_STARTED.format(attempt=self._order.attempt, rank=rank))
        output = Output(self._console, await self._log_pattern())
        async with asyncio.TaskGroup() as tasks:
            if self._order.HasField("watch"):
                tasks.create_task(self._watch_checkpoints())
            if self._order.reports or self._order.HasField("watch"):
                tasks.create_task(self._watch_progress(output))
            if self.stopping.is_set():
                self.exit_code = 128 + signal.SIGTERM
            else:
                self._spawn([expand(word, env) for word in command], env, output)
            if self._group:
                tasks.create_task(self._report_exit(self._group, output))
                await self._stop_when_told(self._group, env)
                await self._group.exit_code
            await self._end(output)

    def _environment(self, own_env: Mapping[str, str]) -> dict[str, str]:
        env = with_template(self._order.env, own_env)
        if self.saves.folder:
            env[ENV_FOLDER] = self.saves.folder
        if self._order.log_pattern:
            env.setdefault("PYTHONUNBUFFERED", "1")  # or steps would sit in a buffer and look like a hang
        return env

    async def _log_pattern(self) -> re.Pattern[str] | None:
        if not (self._order.reports and self._order.log_pattern):
            return None
        try:
            pattern = re.compile(self._order.log_pattern)
            if not pattern.groups:
                raise re.error("it has no group for the step")
        except re.error as error:
            await self._console.say(f"sliceway: ignoring progress.logPattern: {error}", STDERR)
            return None
        return pattern

    def _spawn(self, command: list[str], env: dict[str, str], output: Output) -> None:
        stdout, stderr = output.open(STDOUT), output.open(STDERR)
        try:
            self._group = self._children.start(command, env, stdout, stderr)
        except (OSError, ValueError) as error:
            self.exit_code = 127 if isinstance(error, FileNotFoundError) else 126
            reason = error.strerror if isinstance(error, OSError) else error
            os.write(stderr, f"sliceway: cannot run {command[0][:500]!r}: {reason}\n".encode())
        finally:
            os.close(stdout)
            os.close(stderr)

    async def _report_exit(self, group: Group, output: Output) -> None:
        code = self.exit_code = await group.exit_code
        exited_at = time.time()
        await until(output.is_caught_up, 0.25)
        await self._send_progress(output)
        self._update(exited=True, exit_code=code, exited_at=exited_at, output=output.tail() if code else "")
        if not self._asked:
            await until(group.is_empty, 0.2)  # a `tee` ends by itself, once it has copied everything
            self.stop(_LEFTOVER_GRACE_SECONDS)

    async def _stop_when_told(self, group: Group, env: Mapping[str, str]) -> None:
        await self.stopping.wait()
        if self._wants_stacks:
            dump = in_thread(lambda: stack_dump.dump_stacks(self.saves.folder, env))
            await asyncio.wait([dump], timeout=stack_dump.SECONDS + 1)
            if dump.done():
                self._update(stacks=dump.result())

        def is_over() -> bool:
            return group.is_empty() or time.monotonic() >= self._grace_ends

        group.send(signal.SIGTERM)
        group.send(signal.SIGCONT)  # a stopped process cannot act on SIGTERM
        if not await until(is_over, 0.1):
            self._children.send_all(signal.SIGCONT)
            await until(is_over)
        group.send(signal.SIGKILL)
        # torchrun and Ray start processes in groups of their own, which would keep the chips.
        await until(lambda: not self._children.send_all(signal.SIGKILL) and group.is_empty())

    async def _end(self, output: Output) -> None:
        await until(output.is_closed, 2)
        await self._send_progress(output)
        code = self.exit_code
        await self._console.say(protocol.ATTEMPT_ENDED.format(attempt=self._order.attempt, code=code))
        self._update(
            running=False,
            exited=True,
            exit_code=code,
            exited_at=self._session.state.exited_at or time.time(),
            output=output.tail() if code else "",
        )
        await self.saves.close()
        self.ended.set()
        self._save_began.set()  # for one more scan

    async def _watch_progress(self, output: Output) -> None:
        while not await happens(self.ended, _PROGRESS_SECONDS):
            await self._send_progress(output)

    async def _send_progress(self, output: Output) -> None:
        control = await self.saves.read()
        if control is None and self.saves.folder:
            return  # it is closed, or locked by a frozen process
        if control and control.saves != self._saves_seen:
            self._saves_seen = control.saves
            self._save_began.set()
        source = control if control and control.step >= 0 else output.pace
        if not (self._order.reports and 0 <= source.step < 2**63):
            return
        progress = pb.Progress(
            attempt=self._order.attempt,
            step=source.step,
            step_seconds=source.step_seconds,
            can_save=control is not None and control.asked >= 0,
            save_seconds=source.save_seconds,
        )
        if control:
            progress.memory_seconds = control.memory_seconds
            if 0 <= control.memory_step < 2**63:
                progress.memory_step = control.memory_step
        if progress != self._progress:
            self._progress = progress
            self._session.send_progress(progress)

    async def _watch_checkpoints(self) -> None:
        layout = self._order.watch
        eager, idle = (1.0, 10.0) if checkpoints.is_remote(layout) else (0.1, 1.0)
        eager_until = 0.0
        sent: pb.Checkpoints | None = None
        while True:
            is_last = self.ended.is_set()
            found = await in_thread(lambda: checkpoints.scan(layout))
            found.attempt = self._order.attempt
            if found != sent:
                self._session.send_checkpoints(sent := found)
            if is_last:
                return
            hurry = self.stopping.is_set() or time.monotonic() < eager_until
            if await happens(self._save_began, eager if hurry else idle):
                self._save_began.clear()
                eager_until = time.monotonic() + _EAGER_SCAN_SECONDS
