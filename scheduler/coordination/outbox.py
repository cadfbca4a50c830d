"""Where the coordinator's parts put their results, for the driver to collect."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from sliceway.scheduler.coordination.members import Agent
from sliceway.scheduler.coordination.orders import Order, Send
from sliceway.scheduler.events import Event


@dataclass(slots=True)
class Outbox:
    """The events and orders that the driver has not collected yet."""

    job: str
    events: list[Event] = field(default_factory=list)  # for the scheduler
    sends: list[Send] = field(default_factory=list)  # for agents

    def tell(self, event: Event) -> None:
        self.events.append(event)

    def send(self, agents: Iterable[Agent], order: Order) -> None:
        """Agents that are not connected are left out."""
        if to := tuple([agent.connection for agent in agents if agent.connection is not None]):
            self.sends.append(Send(to, order))
