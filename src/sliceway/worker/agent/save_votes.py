"""The agent's side of the control file: it votes on save plans and reads what the helper wrote."""

import asyncio
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

from sliceway.worker.agent.async_wait import in_thread
from sliceway.worker.helper.control_file import ControlFile, ControlState, Plan
from sliceway.worker.protocol import coordinator_pb2 as pb

T = TypeVar("T")

_DECISION_SECONDS = 60.0


def private_folders() -> Iterator[str]:
    """Makes a temporary folder, and if asked again, another in the next place that can be written."""
    # /dev/shm can be written in a container whose root is read-only.
    for parent in (None, "/dev/shm"):
        with suppress(OSError):
            yield tempfile.mkdtemp(prefix="sliceway-", dir=parent)


class SaveVoter:
    """One attempt's control file. If no folder can be written there is none, and every vote is against."""

    def __init__(self, start: pb.Start) -> None:
        self.folder: str | None = None
        self.last_save_planned = start.plan.last
        self._file: ControlFile | None = None
        self._turns = asyncio.Lock()
        self._undecided: dict[bool, pb.Propose] = {}  # by Propose.memory
        for folder in private_folders():
            with suppress(OSError):
                self._file = ControlFile(folder, create=True)
                self.folder = folder
                break
        if self._file:
            with self._file.edit() as control:
                if start.HasField("plan"):
                    control.adopt(_plan(start.plan))
                if start.memory.HasField("plan"):
                    control.adopt(_plan(start.memory.plan), memory=True)

    async def read(self) -> ControlState | None:
        return await self._edit(lambda control: control)

    async def vote(self, order: pb.Propose) -> bool:
        """Accepts a plan unless the worker has already asked about its first step, and holds it there."""

        def vote(control: ControlState) -> bool:
            if (control.memory_asked if order.memory else control.asked) >= order.plan.step:
                return False
            control.hold(order.plan.step, _DECISION_SECONDS, order.memory)
            self._undecided[order.memory] = order
            return True

        # Even if this one is refused, it shows that the coordinator is arranging a last save.
        self.last_save_planned |= order.plan.last and not order.memory
        return bool(await self._edit(vote))

    async def decide(self, order: pb.Decide) -> None:
        """Ends the hold. A decision on a proposal that is not open here is ignored."""

        def decide(control: ControlState) -> None:
            for memory, proposal in list(self._undecided.items()):
                if proposal.id == order.proposal:
                    # Even after the hold has lapsed, because the other ranks follow the new plan.
                    if order.commit:
                        control.adopt(_plan(proposal.plan), memory)
                    control.hold(-1, 0, memory)
                    del self._undecided[memory]

        await self._edit(decide)

    async def close(self) -> None:
        async with self._turns:
            if self._file and self.folder:
                self._file.close()
                shutil.rmtree(self.folder, ignore_errors=True)
            self._file = None

    async def _edit(self, change: Callable[[ControlState], T]) -> T | None:
        def edit(file: ControlFile) -> T | None:
            with suppress(OSError, ValueError), file.edit() as control:
                return change(control)
            return None

        async with self._turns:  # first come, first served, so a Decide never passes its Propose
            file = self._file
            return await in_thread(lambda: edit(file)) if file else None


def _plan(plan: pb.SavePlan) -> Plan:
    return Plan(plan.step, plan.every, plan.last)
