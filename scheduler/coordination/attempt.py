"""One attempt: who has which rank, what each agent is told, and what their reports mean."""

from collections.abc import Sequence
from dataclasses import replace

from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev
from sliceway.scheduler.coordination import orders
from sliceway.scheduler.coordination.crashes import FirstCrash
from sliceway.scheduler.coordination.members import Agent, Member
from sliceway.scheduler.coordination.memory import MemoryCopies, keeper_of
from sliceway.scheduler.coordination.outbox import Outbox
from sliceway.scheduler.coordination.relays import GROUP_HOSTS
from sliceway.scheduler.coordination.reports import AgentState, Listing, Progress, Timing, Vote
from sliceway.scheduler.coordination.save_plan import SavePlanner, Voters, settle_open_proposals
from sliceway.scheduler.coordination.stragglers import StragglerDetector
from sliceway.scheduler.model.training.attempts import Cause
from sliceway.scheduler.views import JobView

# The first and the last few ranks report every step, because most programs log from one end. The others
# report only their first, and the first few of them to do so are then followed.
REPORTERS = 4
LONGEST_OUTPUT = 2000
_FEW_SOURCES = 256


class AttemptTracker:
    def __init__(self, outbox: Outbox, job: JobView, start: act.Start, slices: list[list[Member]]) -> None:
        self.number = start.attempt
        self.job = job  # the coordinator keeps this up to date
        self.agents = [agent for members in slices for member in members for agent in member.agents]
        # After a change of leader, agents repeat reports that are older than what the record says.
        self.progress = Progress(step=(job.step or 0) if job.attempts[-1].progressed else 0)
        self.ended = False
        self.saves_last = False  # a save before a planned stop has been asked for
        self._outbox = outbox
        self._start = start
        self._slices = slices
        self._ranks_per_slice = len(self.agents) // len(slices)
        self._may_start = False
        self._layout: orders.AttemptLayout | None = None
        self._copies: MemoryCopies | None = None
        self._long_sources: dict[int, orders.Sources] = {}
        self._absent = {agent for agent in self.agents if agent.connection is None}
        self._succeeded: set[Agent] = set()
        self._crashes = FirstCrash()
        self._followed: set[Agent] = set()
        self._stragglers = StragglerDetector()
        self._voters = Voters(self.number, self.agents, lambda: not self._absent, lambda: self.progress)
        self.storage_saves = SavePlanner(outbox, self._voters)
        self._memory_saves = SavePlanner(outbox, self._voters, memory=True)
        self._planners = (self.storage_saves, self._memory_saves)
        for rank, agent in enumerate(self.agents):
            agent.rank = rank

    @property
    def deadlines(self) -> tuple[float | None, ...]:
        return self._crashes.deadline, self.storage_saves.deadline, self._memory_saves.deadline

    @property
    def completed(self) -> bool:
        return len(self._succeeded) == len(self.agents)

    def begin(self) -> None:
        self._start_all()
        if not self._absent:
            settle_open_proposals(self._outbox, self._voters, self._planners)

    def end(self) -> None:
        self.ended = True
        for planner in self._planners:
            planner.end()

    def advance(self, now: float) -> None:
        if self._crashes.deadline is not None and self._crashes.deadline <= now:
            self.report_crash()
        for planner in self._planners:
            planner.advance(now)

    # Connections.

    def connected(self, agent: Agent) -> None:
        """Sends again all that the agent may have missed."""
        assert agent.rank is not None
        self._absent.discard(agent)
        if self.ended:
            return
        if self._may_start:
            self._start_workers(agent.rank // self._ranks_per_slice, [agent])
        else:
            self._start_all()
        if agent in self._followed:
            self._outbox.send([agent], orders.Follow(self.number))
        for planner in self._planners:
            planner.reconnected(agent)
        if not self._absent:
            settle_open_proposals(self._outbox, self._voters, self._planners)

    def disconnected(self, agent: Agent, now: float) -> None:
        self._absent.add(agent)
        for planner in self._planners:
            planner.disconnected(agent, now)

    # Reports.

    def exited(self, agent: Agent, state: AgentState, now: float) -> None:
        """A worker ended without being asked to."""
        if agent.rank is None or agent in self._succeeded:
            return
        if state.exit_code == 0:
            self._succeeded.add(agent)
            return
        self._crashes.add(self._crash(agent, state), state.raised_at or state.exited_at, now, state.is_echo)

    def raised(self, agent: Agent, state: AgentState) -> None:
        """An exception has ended one of a worker's processes, and its launcher still runs."""
        if agent.rank is not None:
            self._crashes.expect(self._crash(agent, state), state.raised_at)

    def _crash(self, agent: Agent, state: AgentState) -> ev.Crashed:
        host, rank, output = agent.pod.key.host, agent.rank or 0, state.output[-LONGEST_OUTPUT:]
        return ev.Crashed(self.job.id, self.number, host, rank, state.exit_code, output, state.error)

    def report_crash(self) -> None:
        if crash := self._crashes.close():
            self._outbox.tell(crash)

    def progressed(self, agent: Agent, report: Progress, now: float) -> None:
        self._follow_if_needed(agent)
        before = self.progress
        if report.step < before.step or (report.step == before.step and before.can_save > report.can_save):
            return
        # A worker reports its first step just before it first asks whether to save.
        self.progress = report = replace(report, can_save=report.can_save or before.can_save)
        self._outbox.tell(ev.Progressed(self.job.id, self.number, report.step, report.can_save))
        if report.memory_step is not None and report.memory_step != before.memory_step:
            self.saved_in_memory(report.memory_step)
        job = self.job
        if report.can_save and job.save_interval is not None:
            self.storage_saves.save_every(job.save_interval, job.checkpoint_step or 0, now)
        if report.memory_step is not None and job.memory_interval is not None:
            self._memory_saves.save_every(job.memory_interval, report.memory_step, now)

    def save_last(self, now: float) -> None:
        """A gang that shrinks or moves copies its last step to memory too, so that it can go on from there.

        Storage gets the step in any case, because the slices that leave may hold the only copy of a shard.
        """
        self.saves_last = True
        job = self.job
        memory = job.spec.memory
        goes_on = job.attempts[-1].cause in (Cause.SHRUNK, Cause.MOVED)
        if goes_on and memory and memory.steps != 1 and self.progress.memory_step is not None:
            self._memory_saves.save_every_step(now)
        self.storage_saves.save_last(job.unrestorable, now)

    def saved_in_memory(self, step: int) -> None:
        blocked = max(0, self.progress.memory_seconds)
        self._outbox.tell(
            ev.SavedInMemory(self.job.id, self.number, step, self._seconds_since(step), blocked)
        )

    def listed(self, listing: Listing) -> None:
        """The checkpoint folder has changed while the attempt runs."""
        job, last = self.job, self.storage_saves.last_step
        self._outbox.tell(
            ev.CheckpointsListed(
                job.id, self.number, listing.steps, listing.paths, listing.trouble, listing.problem
            )
        )
        if usable := [step for step in listing.steps or () if step not in job.unrestorable]:
            step, blocked = max(usable), max(0, self.progress.save_seconds)
            final = last is not None and step >= last
            self._outbox.tell(
                ev.Saved(job.id, self.number, step, self._seconds_since(step), blocked, final=final)
            )

    def voted(self, agent: Agent, vote: Vote, now: float) -> None:
        for planner in self._planners:
            planner.voted(agent, vote, now)

    def timed(self, agent: Agent, timing: Timing, now: float) -> None:
        assert agent.rank is not None
        if self._stragglers.report(agent.rank, timing.own_seconds, self.progress.step_seconds, now):
            found = tuple(
                ev.Straggler(self.agents[rank].pod.key.host, rank, ratio)
                for rank, ratio in self._stragglers.stragglers
            )
            self._outbox.tell(ev.Straggling(self.job.id, self.number, found))

    def wants_sources(self, agent: Agent) -> None:
        """Neighbours get the same list if it is long. They need different shard sets of it anyway."""
        step, rank = self._start.memory_step, agent.rank or 0
        neighbours = rank // GROUP_HOSTS
        order = self._long_sources.get(neighbours)
        if order is None:
            start = neighbours if self._long_sources else rank
            order = orders.Sources(
                self.number, self._memory_copies().all_sources(step, start) if step else ()
            )
            if len(order.sources) > _FEW_SOURCES and self._may_start:
                self._long_sources[neighbours] = order
        self._outbox.send([agent], order)

    def _seconds_since(self, step: int) -> float:
        return max(0, self.progress.step - step) * max(0, self.progress.step_seconds)

    def _is_at_an_end(self, rank: int) -> bool:
        return min(rank, len(self.agents) - 1 - rank) < REPORTERS

    def _follow_if_needed(self, agent: Agent) -> None:
        """On a TPU, the process that prints the steps may have any rank."""
        if (
            len(self._followed) < REPORTERS
            and agent not in self._followed
            and not self._is_at_an_end(agent.rank or 0)
        ):
            self._followed.add(agent)
            self._outbox.send([agent], orders.Follow(self.number))

    # Starting workers.

    def _start_all(self) -> None:
        """Naming keepers and sources takes every agent's inventory, which a new leader has to wait for."""
        self._may_start = not (self.job.spec.memory and self._absent)
        if self._may_start:
            for index, members in enumerate(self._slices):
                self._start_workers(index, [agent for member in members for agent in member.agents])

    def _start_workers(self, index: int, agents: Sequence[Agent]) -> None:
        """Starts those of these agents, all of one slice, that are connected and have not been told."""
        untold = [agent for agent in agents if agent.connection is not None and agent.started < self.number]
        if not untold:
            return
        if self._layout is None:
            peers = tuple(tuple([orders.Peer(m.key.host, m.address) for m in each]) for each in self._slices)
            self._layout = orders.AttemptLayout(
                self.number, peers, self._start.resume_step, self._start.resume_path
            )
        workers = tuple(map(self._worker_start, untold))
        self._outbox.send(untold, orders.StartSlice(self._layout, index, workers))

    def _worker_start(self, agent: Agent) -> orders.WorkerStart:
        rank, spec = agent.rank or 0, self.job.spec
        agent.started = self.number
        host_index = rank % self._ranks_per_slice // len(agent.pod.agents)
        memory = self._memory_order(agent, rank, spec.memory.steps or 1) if spec.memory else None
        watches = rank == 0 and spec.checkpoints
        return orders.WorkerStart(host_index, agent.worker, self._is_at_an_end(rank), watches, memory)

    def _memory_order(self, agent: Agent, rank: int, every: int) -> orders.MemoryOrder:
        """With an interval, workers save at every step until their pace is known and a vote changes that."""
        world, step = len(self.agents), self._start.memory_step
        plan = orders.SavePlan(every, every) if every > 1 else orders.SavePlan(0, 1)
        keeper = keeper_of(rank, world, self._ranks_per_slice, len(agent.pod.agents))
        keeper_address = "" if keeper is None else self.agents[keeper].endpoint
        if step is None:
            return orders.MemoryOrder(plan, keeper_address)
        restore = self._memory_copies().restore(step, agent.endpoint, rank, world, self._ranks_per_slice)
        return orders.MemoryOrder(plan, keeper_address, step, *restore)

    def _memory_copies(self) -> MemoryCopies:
        """As they were when the attempt began. A new leader looks again until every agent is back."""
        copies = self._copies or copies_in(self.agents)
        if self._may_start:
            self._copies = copies
        return copies


def copies_in(agents: Sequence[Agent]) -> MemoryCopies:
    """What those of these agents hold that can be reached."""
    reachable = (agent for agent in agents if agent.connection is not None and agent.inventory.port)
    return MemoryCopies((agent.endpoint, agent.inventory) for agent in reachable)
