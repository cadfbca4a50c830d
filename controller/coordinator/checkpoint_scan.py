"""Asking an agent which checkpoints are committed. The controller itself never touches users' storage."""

import asyncio
from contextlib import suppress

from sliceway.controller.coordinator.connection import AgentConnection
from sliceway.render.resolved_job import ResolvedJob
from sliceway.worker.protocol import coordinator_pb2 as pb


class Scanner:
    def __init__(self, job: ResolvedJob) -> None:
        wanted = job.spec.checkpoint
        self.layout: pb.CheckpointLayout | None = None
        if wanted:
            self.layout = pb.CheckpointLayout(
                dir=wanted.dir, format=wanted.format, committed=wanted.committed
            )
        self._asked = 0
        self._answers: dict[tuple[AgentConnection, int], asyncio.Future[pb.Checkpoints | None]] = {}

    async def scan(self, link: AgentConnection, seconds: float) -> pb.Checkpoints | None:
        """None if the agent gave no answer."""
        self._asked += 1
        key = (link, self._asked)
        self._answers[key] = asyncio.get_running_loop().create_future()
        link.send(pb.Order(scan=pb.Scan(id=self._asked, layout=self.layout)))
        try:
            with suppress(TimeoutError):
                return await asyncio.wait_for(self._answers[key], seconds)
            return None
        finally:
            del self._answers[key]

    def answered(self, link: AgentConnection, found: pb.Checkpoints) -> None:
        answer = self._answers.get((link, found.scan))
        if answer and not answer.done():
            answer.set_result(found)

    def lost(self, link: AgentConnection) -> None:
        for (asked, _), answer in self._answers.items():
            if asked is link and not answer.done():
                answer.set_result(None)


def steps_of(found: pb.Checkpoints) -> tuple[int, ...] | None:
    return tuple(each.step for each in found.committed) if found.known else None
