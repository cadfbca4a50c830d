"""Starting a standby, and handing it to the next attempt if it can still stand for a cold start."""

import asyncio
import os
import shutil
import signal
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from sliceway.worker.agent.async_wait import in_thread, until
from sliceway.worker.agent.expansion import expand
from sliceway.worker.agent.output.log_pattern import LogSteps
from sliceway.worker.agent.output.pipes import STDERR, Console, Output
from sliceway.worker.agent.processes.children import Children, Group
from sliceway.worker.agent.save_votes import private_folders
from sliceway.worker.agent.settings import Settings
from sliceway.worker.agent.standby.command import shell_scripts, why_not_early
from sliceway.worker.helper.standby import inputs, variables
from sliceway.worker.helper.standby.gate import Gate

_SITE_FOLDER = str(Path(variables.__file__).with_name("site"))
_PARKING_SECONDS = 600.0
_CHECK_SECONDS = 5.0  # for looking at its files, which may be on a slow or dead mount


@dataclass(frozen=True)
class Standby:
    group: Group
    output: Output
    gate: Gate
    env: dict[str, str]
    scripts: inputs.Stamps
    command: list[str]  # before its variables are expanded


class StandbyKeeper:
    """Keeps at most one standby. Whatever goes wrong with it, the next attempt simply starts cold."""

    def __init__(self, settings: Settings, children: Children, console: Console) -> None:
        self.settings = settings  # of the latest order, since an edit may change the command
        self._children = children
        self._console = console
        self._folder: str | None = None
        self._standby: Standby | None = None
        self._released: Gate | None = None  # kept for processes that the last standby's shell starts later
        self._generation = 0  # counts the attempts, so that a standby that one has overtaken never starts

    def with_hooks(self, env: Mapping[str, str]) -> dict[str, str]:
        """Adds the variables that give a worker, or its standby, the parking hooks."""
        self._folder = self._folder or next(private_folders(), None)
        if self._folder is None:
            return dict(env)
        return {
            "PYTHONUNBUFFERED": "1",  # a spare cannot know whether the attempt will need it
            **env,
            "PYTHONPATH": os.pathsep.join(filter(None, [_SITE_FOLDER, env.get("PYTHONPATH")])),
            variables.ENV_POD_FOLDER: self._folder,
            variables.ENV_AGENT_PID: str(os.getpid()),
        }

    async def keep(self, env: Mapping[str, str]) -> None:
        """Starts a standby for an attempt with variables like these, and watches it until it is taken."""
        words, template = self.settings.command, self.settings.template_env
        unknown = {*variables.SLICEWAY_PER_ATTEMPT, *filter(variables.is_per_attempt, env)} - template.keys()
        env = {**env, **dict.fromkeys(unknown, variables.PLACEHOLDER)}
        generation = self._generation
        if self._standby and (
            self._standby.command != words or variables.first_difference(self._standby.env, env)
        ):
            await self._discard(self._standby)

        command = [expand(word, env) for word in words]
        scripts = await in_thread(lambda: shell_scripts(command, env))
        stamps = await in_thread(lambda: {path: inputs.stamp(path) for path in scripts})
        if self._standby or generation != self._generation or words != self.settings.command:
            return
        reason = why_not_early(words, template, scripts)
        if reason is None:
            try:
                standby = self._standby = self._start(command, env, stamps)
            except (OSError, ValueError) as error:
                reason = str(error)
            else:
                reason = await self._watch(standby)
        if reason:
            await self.say(f"there is no standby: {reason}")

    async def take(self, env: Mapping[str, str], steps: LogSteps | None, is_wanted: bool) -> Standby | None:
        """Releases the standby with this attempt's variables, or else kills it. Call it for every attempt."""
        self._generation += 1
        if self._released:
            self._released.close()
            self._released = None
        standby = self._standby
        if standby is None:
            return None
        self._standby = None
        reason = await self._why_unusable(standby, env) if is_wanted else "the job no longer asks for one"
        if reason is None:
            standby.output.read_steps(steps)  # first, because it may print a step as soon as it is released
            try:
                standby.gate.release(env)
            except OSError as error:
                reason = str(error)
        if reason:
            await self._discard(standby)
            await self.say(f"not using the standby: {reason}")
            return None
        self._children.spared.discard(standby.group.leader.pid)
        self._released = standby.gate
        await self.say("using the standby")
        return standby

    async def say(self, text: str) -> None:
        await self._console.say(f"sliceway: {text}", STDERR)

    def close(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _start(self, command: list[str], env: Mapping[str, str], scripts: inputs.Stamps) -> Standby:
        if self._folder is None:
            raise OSError("no temporary folder can be written")
        gate = Gate(self._folder)
        output = Output(self._console)
        env = {**env, variables.ENV_GATE: gate.folder}
        try:
            with output.pipes() as (stdout, stderr):
                group = self._children.start(command, env, stdout, stderr)
        except (OSError, ValueError):
            gate.close()
            raise
        self._children.spared.add(group.leader.pid)
        return Standby(group, output, gate, env, scripts, self.settings.command)

    async def _watch(self, standby: Standby) -> str | None:
        """Returns why the standby is gone, or None if an attempt has dealt with it."""
        exit_code = standby.group.exit_code
        await until(
            lambda: exit_code.done() or standby is not self._standby or standby.gate.is_parked(),
            _PARKING_SECONDS,
        )
        if standby is self._standby and not exit_code.done() and standby.gate.is_parked():
            await self.say("the standby is ready")
            await asyncio.wait([exit_code])
        await until(standby.output.is_caught_up, 0.25)
        if standby is not self._standby:
            return None
        reason = f"it did not park within {_PARKING_SECONDS:.0f}s"
        if exit_code.done():
            last_line = standby.output.tail().rpartition("\n")[2][-300:]
            reason = f"it exited with code {exit_code.result()}" + (f" ({last_line})" if last_line else "")
        await self._discard(standby)
        return reason

    async def _why_unusable(self, standby: Standby, env: Mapping[str, str]) -> str | None:
        def check_files() -> str | None:
            script = inputs.first_changed(standby.scripts)
            return f"{script} has changed" if script else standby.gate.why_unusable()

        if standby.command != self.settings.command:
            return "the command has changed"
        if name := variables.first_difference(standby.env, env):
            return f"{name} has changed"
        try:
            reason = await asyncio.wait_for(in_thread(check_files), _CHECK_SECONDS)
        except TimeoutError:
            return "its files could not be checked in time"
        self._children.reap()
        return "it has exited" if standby.group.exit_code.done() else reason

    async def _discard(self, standby: Standby) -> None:
        if standby is self._standby:
            self._standby = None
        leader = standby.group.leader.pid
        processes = self._children.of_spared(leader)
        standby.group.send(signal.SIGKILL)
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        await until(standby.group.is_empty, _CHECK_SECONDS)
        self._children.spared.discard(leader)
        standby.gate.close()
