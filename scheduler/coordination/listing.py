"""Asking an agent which checkpoints are committed. The controller never touches users' storage itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sliceway.scheduler.coordination.members import Agent
from sliceway.scheduler.coordination.orders import ListCheckpoints
from sliceway.scheduler.coordination.outbox import Outbox
from sliceway.scheduler.coordination.reports import Listing

# Gets the agent's answer, or None if none came.
OnAnswer = Callable[[Listing | None], None]


@dataclass(frozen=True, slots=True)
class _Request:
    agent: Agent
    deadline: float
    on_answer: OnAnswer


class CheckpointLister:
    """Sends requests for a listing, and matches each with its answer or its timeout."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._requests: dict[int, _Request] = {}
        self._asked = 0
        self._failures = 0

    @property
    def deadline(self) -> float | None:
        return min([request.deadline for request in self._requests.values()], default=None)

    def ask(self, agents: Sequence[Agent], deadline: float, on_answer: OnAnswer) -> None:
        """Asks the first agent. After each failure it asks the next, whose host may have the mount."""
        if not agents:
            on_answer(None)
            return
        agent = agents[self._failures % len(agents)]
        self._asked += 1
        self._requests[self._asked] = _Request(agent, deadline, on_answer)
        self._outbox.send([agent], ListCheckpoints(self._asked))

    def answered(self, agent: Agent, listing: Listing) -> None:
        if (request := self._requests.get(listing.request)) and request.agent is agent:
            self._close(listing.request, listing)

    def reconnected(self, agent: Agent) -> None:
        """The request, or its answer, may have been lost with the connection that this one replaces."""
        for number, request in self._requests.items():
            if request.agent is agent:
                self._outbox.send([agent], ListCheckpoints(number))

    def disconnected(self, agent: Agent) -> None:
        for number in [number for number, request in self._requests.items() if request.agent is agent]:
            self._close(number, None)

    def advance(self, now: float) -> None:
        for number in [number for number, request in self._requests.items() if request.deadline <= now]:
            self._close(number, None)

    def _close(self, number: int, listing: Listing | None) -> None:
        self._failures = 0 if listing and listing.steps is not None else self._failures + 1
        self._requests.pop(number).on_answer(listing)
