"""One training process's place in its worker, and its line to the worker's agent."""

from __future__ import annotations

import fcntl
import os
import sys
from contextlib import closing, suppress
from typing import Any

from sliceway.worker.helper.memory import settings
from sliceway.worker.helper.memory.slots import SlotFolder
from sliceway.worker.helper.memory.wire import Peer


class WorkerProcess:
    def __init__(self, folder: str, attempt: settings.Settings, index: int = 0, count: int = 1) -> None:
        self.settings = attempt
        self.folder = SlotFolder(folder)
        self.index = index
        self.count = count

    @classmethod
    def from_environment(cls) -> WorkerProcess | None:
        """Returns None outside Sliceway, and in a job without in-memory checkpoints."""
        folder = os.environ.get(settings.ENV_FOLDER)
        attempt = settings.read(folder) if folder else None
        if not (folder and attempt):
            return None
        # torchrun sets these two.
        index = os.environ.get("LOCAL_RANK", "0")
        count = os.environ.get("LOCAL_WORLD_SIZE", "1")
        if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
            raise ValueError(f"LOCAL_RANK ({index!r}) must be a number below LOCAL_WORLD_SIZE ({count!r})")
        return cls(folder, attempt, int(index), int(count))

    def claim_slots(self) -> None:
        """Makes sure that no other live process writes this one's slots."""
        # The descriptor stays open, and so the lock held, until the process ends.
        descriptor = os.open(self.folder.path / f"{self.index}.lock", os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(descriptor)
            raise RuntimeError(
                f"two processes of this worker called resume as process {self.index}; "
                "give each its own LOCAL_RANK, and set LOCAL_WORLD_SIZE"
            ) from None

    def ask_agent(self, request: str, **fields: Any) -> dict[str, Any]:
        """Waits as long as the agent needs. The agent bounds its own waits, and this process ends with it."""
        with closing(Peer(self.settings.agent, self.settings.secret)) as agent:
            return agent.ask(request, timeout=None, token=self.settings.token, **fields)

    def report_problem(self, problem: str) -> None:
        say(f"in-memory checkpoints are off: {problem}")
        with suppress(OSError):
            self.ask_agent("problem", text=problem)

    def report_keeper_problem(self, problem: str) -> None:
        """An empty problem withdraws the last one."""
        with suppress(OSError):
            self.ask_agent("keeper_problem", text=problem)

    def report_failure(self, failure: str) -> None:
        with suppress(OSError):
            self.ask_agent("failure", text=failure)


def say(line: str) -> None:
    print(f"sliceway: {line}", file=sys.stderr, flush=True)
