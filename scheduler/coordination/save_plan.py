"""Getting every rank to save at the same step.

Ranks do not wait for the coordinator between steps, so it agrees a plan with them in two rounds:

1. It proposes a plan that begins a little ahead of the gang's current step.
2. Each agent votes. It accepts only if its worker has not reached that step, and then holds the worker
   there until the verdict comes.
3. If all accept, the coordinator commits the plan. Otherwise it withdraws the plan, and proposes one that
   begins further ahead.

Agents follow a committed plan by themselves, so saves go on while no controller runs. An agent can miss a
verdict, so the last commit and the last withdrawal are sent again whenever an agent reconnects.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import count

from sliceway import backoff
from sliceway.scheduler.coordination.members import Agent
from sliceway.scheduler.coordination.orders import Decide, Propose, SavePlan
from sliceway.scheduler.coordination.outbox import Outbox
from sliceway.scheduler.coordination.reports import Progress, Vote

VOTING_SECONDS = 20
# A repeating plan is kept while its interval is within this factor of the one wanted.
TOLERANCE = 1.25
REPLAN_SECONDS = 10
# A repeating plan is proposed this often in a row. The last save is proposed until it is agreed.
TRIES = 4
_FAR = 2**40  # steps


@dataclass(frozen=True, slots=True)
class Voters:
    """The gang that votes."""

    attempt: int
    agents: Sequence[Agent]
    all_connected: Callable[[], bool]
    progress: Callable[[], Progress]


@dataclass(slots=True)
class _Wanted:
    """A plan that is still to be agreed."""

    every: int = 0
    earliest: int = 0
    last: bool = False
    avoid: Collection[int] = ()
    tries: int = 0


@dataclass(slots=True)
class _Ballot:
    proposal: int
    plan: SavePlan
    awaited: set[Agent]


class SavePlanner:
    """Agrees one attempt's plans, either for storage or for memory."""

    def __init__(self, outbox: Outbox, gang: Voters, memory: bool = False) -> None:
        self.last_step: int | None = None  # of the save before a planned stop, once it is agreed
        self.deadline: float | None = None  # for the open ballot, or for the next try
        self._outbox = outbox
        self._gang = gang
        self._memory = memory
        self._every = 0
        self._wanted: _Wanted | None = None
        self._ballot: _Ballot | None = None
        # The last commit, and the last withdrawal since. No agent lacks an earlier commit, because it has
        # voted for this one.
        self._verdicts: list[Decide] = []
        self._proposal = 0
        self._replan_at = -math.inf

    def save_every(self, seconds: float, since_step: int, now: float) -> None:
        """Agrees a new repeating plan, unless the one in force is near enough to this interval."""
        pace = self._gang.progress().step_seconds
        if not pace > 0 or self._wanted or self.last_step is not None or now < self._replan_at:
            return
        every = max(1, round(min(seconds / pace, _FAR)))
        if not self._every / TOLERANCE <= every <= self._every * TOLERANCE:
            self._replan_at = now + REPLAN_SECONDS
            self._wanted = _Wanted(every, earliest=since_step + every)
            self._propose(now)

    def save_every_step(self, now: float) -> None:
        """Agrees a save at each step from now on, whatever interval is asked for later."""
        self._withdraw()
        self._replan_at = math.inf
        self._wanted = _Wanted(every=1)
        self._propose(now)

    def save_last(self, avoid: Collection[int], now: float) -> None:
        """Agrees one more save, after which the workers wait to be stopped.

        Bad checkpoints lie at the steps to `avoid`, and a new one there could not be told from them.
        """
        self._withdraw()
        self._wanted = _Wanted(last=True, avoid=avoid)
        self._propose(now)

    def end(self) -> None:
        self._withdraw()
        self._wanted = None
        self._replan_at = math.inf

    def voted(self, agent: Agent, vote: Vote, now: float) -> None:
        if (ballot := self._ballot) and vote.proposal == ballot.proposal:
            ballot.awaited.discard(agent)
            if not vote.accepted:
                self._try_again(now)
            elif not ballot.awaited:
                self._commit(ballot.plan)

    def disconnected(self, agent: Agent, now: float) -> None:
        if self._ballot and agent in self._ballot.awaited:
            self._try_again(now)

    def reconnected(self, agent: Agent) -> None:
        for verdict in self._verdicts:
            self._outbox.send([agent], verdict)

    def owns(self, proposal: int) -> bool:
        """Whether this is the open ballot, or one whose verdict `reconnected` repeats."""
        return proposal == self._proposal or any(each.proposal == proposal for each in self._verdicts)

    def advance(self, now: float) -> None:
        if self.deadline is None or now < self.deadline:
            return
        if self._ballot:
            self._try_again(now)
        else:
            self._propose(now)

    def _propose(self, now: float) -> None:
        wanted, gang = self._wanted, self._gang
        assert wanted is not None
        if not gang.all_connected():
            self._try_again(now)
            return
        first = max(wanted.earliest, self._soon(wanted.tries))
        step = next(step for step in count(first) if step not in wanted.avoid)
        plan = SavePlan(step, wanted.every, wanted.last)
        # Taken from the clock, to differ from any that an earlier leader used. Memory's are the odd ones.
        self._proposal = max(self._proposal + 2, int(now * 10) % 2**30 * 2 + self._memory)
        self._ballot = _Ballot(self._proposal, plan, set(gang.agents))
        self.deadline = now + VOTING_SECONDS
        self._outbox.send(gang.agents, Propose(gang.attempt, self._proposal, plan, self._memory))

    def _soon(self, tries: int) -> int:
        """A step that no rank should have reached when the proposal arrives."""
        # Progress reports are up to 0.2 s old, and the proposal has to reach every agent.
        seconds = (0.3 + len(self._gang.agents) * 0.0003) * 2 ** min(tries, 6)
        progress = self._gang.progress()
        if progress.step_seconds > 0:
            return progress.step + 1 + math.ceil(min(seconds / progress.step_seconds, _FAR))
        return progress.step + 1 + (1 << min(tries, 20))

    def _commit(self, plan: SavePlan) -> None:
        self._decide(commit=True)
        self._wanted = None
        self._every = plan.every
        if plan.last:
            self.last_step = plan.step

    def _try_again(self, now: float) -> None:
        self._withdraw()
        wanted = self._wanted
        assert wanted is not None
        wanted.tries += 1
        if wanted.last or wanted.tries < TRIES:
            self.deadline = now + backoff.delay(wanted.tries, first=0.05, longest=1)
        else:
            self._wanted = None

    def _withdraw(self) -> None:
        if self._ballot:
            self._decide(commit=False)
        self.deadline = None

    def _decide(self, commit: bool) -> None:
        verdict = Decide(self._gang.attempt, self._proposal, commit)
        self._verdicts = [*(each for each in self._verdicts if each.commit and not commit), verdict]
        self._ballot = None
        self.deadline = None
        self._outbox.send(self._gang.agents, verdict)


def settle_open_proposals(outbox: Outbox, gang: Voters, planners: Sequence[SavePlanner]) -> None:
    """Finishes the ballots that an earlier leader left. Every agent must be connected.

    That leader committed a proposal exactly if some agent has heard so.
    """
    committed = {proposal for agent in gang.agents for proposal in agent.committed}
    undecided = {proposal for agent in gang.agents for proposal in agent.undecided}
    for proposal in sorted(undecided):
        if not any(planner.owns(proposal) for planner in planners):
            outbox.send(gang.agents, Decide(gang.attempt, proposal, proposal in committed))
    for agent in gang.agents:
        agent.undecided = ()
