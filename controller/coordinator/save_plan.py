"""Getting every rank to save at the same step.

A plan names a step a little ahead. It holds only if every agent answers that its worker has not got
there yet; otherwise it is withdrawn, and one further ahead is proposed.
"""

import asyncio
import math
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import count

from sliceway.controller.coordinator.connection import AgentConnection
from sliceway.worker.protocol import coordinator_pb2 as pb

VOTING_SECONDS = 20
# A repeating plan is kept while its interval is within this factor of the one wanted.
TOLERANCE = 1.25
REPLAN_SECONDS = 10


class SavePlanner:
    """For one attempt. `links` gives every worker's link, or None while any is missing."""

    def __init__(self, attempt: int, links: Callable[[], list[AgentConnection] | None]) -> None:
        self.progress = pb.Progress()
        self.last_step: int | None = None  # of the save before a planned stop, once agreed
        self._attempt, self._links = attempt, links
        self._every = 0
        self._planned_at = -math.inf
        self._proposal = 0
        self._awaited: set[AgentConnection] = set()
        self._outcome: asyncio.Future[bool] | None = None
        self._one_at_a_time = asyncio.Lock()
        self._stopping = False

    def needs_plan(self, interval: float | None) -> int | None:
        """The steps between saves, if the plan in force is not near enough to `interval` seconds."""
        pace = self.progress.step_seconds
        if interval is None or not pace > 0 or not self.progress.can_save or self._stopping:
            return None
        every = max(1, round(min(interval / pace, 2**40)))
        if self._every and self._every / TOLERANCE <= every <= self._every * TOLERANCE:
            return None
        if self._one_at_a_time.locked() or time.monotonic() < self._planned_at + REPLAN_SECONDS:
            return None
        self._planned_at = time.monotonic()
        return every

    async def save_every(self, every: int, since_step: int) -> None:
        """The agents keep to it by themselves, so saves go on while no controller is up."""
        for tries in range(4):
            plan = pb.SavePlan(step=max(since_step + every, self._soon(tries)), every=every)
            if not self._stopping and await self._agree(plan):
                self._every = every
                return

    async def save_and_hold(self, taken: Collection[int]) -> None:
        """Goes on until it is agreed. The core's deadline ends it otherwise.

        Bad checkpoints lie at the `taken` steps, and a new one there could not be told from them.
        """
        self._stopping = True
        for tries in count():
            step = next(step for step in count(self._soon(tries)) if step not in taken)
            if await self._agree(pb.SavePlan(step=step, last=True)):
                self.last_step = step
                return
            await asyncio.sleep(0.05 * min(tries + 1, 20))

    def voted(self, link: AgentConnection, vote: pb.Vote) -> None:
        if (vote.attempt, vote.proposal) == (self._attempt, self._proposal):
            self._awaited.discard(link)
            if not vote.accepted or not self._awaited:
                self._close(vote.accepted)

    def lost(self, link: AgentConnection) -> None:
        if link in self._awaited:
            self._close(False)

    def _soon(self, tries: int) -> int:
        # Progress reports are up to 0.2 s old, and the proposal has to reach every agent.
        seconds = (0.3 + len(self._links() or ()) * 0.0003) * 2 ** min(tries, 6)
        pace = self.progress.step_seconds
        return (
            self.progress.step
            + 1
            + (math.ceil(min(seconds / pace, 2**40)) if pace > 0 else 2 ** min(tries, 20))
        )

    def _close(self, agreed: bool) -> None:
        if self._outcome and not self._outcome.done():
            self._outcome.set_result(agreed)

    async def _agree(self, plan: pb.SavePlan) -> bool:
        async with self._one_at_a_time:
            links = self._links()
            if not links:
                return False
            # From the clock, so that it differs from any that an earlier leader used.
            self._proposal = max(self._proposal + 1, int(time.time() * 10) % 2**31)
            self._awaited, self._outcome = set(links), asyncio.get_running_loop().create_future()
            propose = pb.Order(propose=pb.Propose(attempt=self._attempt, id=self._proposal, plan=plan))
            for link in links:
                link.send(propose)
            agreed = False
            with suppress(TimeoutError):
                agreed = await asyncio.wait_for(self._outcome, VOTING_SECONDS)
            decide = pb.Order(decide=pb.Decide(attempt=self._attempt, proposal=self._proposal, commit=agreed))
            for link in links:
                link.send(decide)
            return agreed
