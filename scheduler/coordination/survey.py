"""Finding out what a job could resume from, in storage and in memory. The scheduler then chooses."""

from functools import partial

from sliceway.scheduler import events as ev
from sliceway.scheduler.coordination.attempt import AttemptTracker, copies_in
from sliceway.scheduler.coordination.listing import CheckpointLister
from sliceway.scheduler.coordination.members import Agent
from sliceway.scheduler.coordination.outbox import Outbox
from sliceway.scheduler.coordination.reports import Listing
from sliceway.scheduler.coordination.roster import Roster
from sliceway.scheduler.coordination.stops import WrittenOff
from sliceway.scheduler.model.reasons import WarningReason
from sliceway.scheduler.model.slices import SlicePhase
from sliceway.scheduler.views import JobView

# How long an agent has to list the checkpoints: before an attempt, and once more when it has ended.
LISTING_SECONDS = 90
LAST_LISTING_SECONDS = 5


class CheckpointSurvey:
    def __init__(self, job: JobView, outbox: Outbox, roster: Roster, written_off: WrittenOff) -> None:
        self.job = job  # the coordinator keeps this up to date
        self.lister = CheckpointLister(outbox)
        self._outbox = outbox
        self._roster = roster
        self._written_off = written_off
        self._without_memory: set[Agent] = set()

    def before_start(self, attempt: int, now: float) -> None:
        """Answers the scheduler's ListCheckpoints."""
        answer = partial(self._report_checkpoints, attempt)
        if self.job.spec.checkpoints and self.job.spec.restarts_in_place:
            self.lister.ask(self._listers(), now + LISTING_SECONDS, answer)
        else:
            answer(Listing(attempt, 0, None if self.job.spec.checkpoints else ()))

    def _listers(self) -> list[Agent]:
        agents = self._roster.agents_of(self.job.slices[:4])
        return [agent for agent in agents if self._is_reachable(agent)]

    def _is_reachable(self, agent: Agent) -> bool:
        member = agent.pod
        return agent.connection is not None and not self._written_off(member.slice_id, member.key.host)

    def _report_checkpoints(self, attempt: int, listing: Listing | None) -> None:
        found = listing or Listing(attempt, 0, None, (), ev.FolderTrouble.NO_ANSWER, "no agent answered")
        memory = self._survey_memory() if self.job.spec.memory else ()
        self._outbox.tell(
            ev.CheckpointsListed(
                self.job.id, attempt, found.steps, found.paths, found.trouble, found.problem, memory
            )
        )

    def _survey_memory(self) -> tuple[ev.MemoryStep, ...]:
        job = self.job
        ready_spares = tuple(spare for spare in job.spares if spare.phase is SlicePhase.READY)
        agents = self._roster.agents_of((job.slices + ready_spares)[: job.spec.slices])
        copies = copies_in(agents)
        if disagreement := copies.disagreement():
            step, odd = disagreement
            hosts = {agent.pod.key.host: None for agent in agents if agent.endpoint in odd}
            self._outbox.tell(ev.ReplicasDiffer(job.id, step.step, tuple(hosts)))
        return copies.whole_steps(len(agents))

    def after_end(self, attempt: AttemptTracker | None, event: ev.Event, now: float) -> None:
        """Tells of saves that finished at the last moment, and then `event`, so that their work is kept."""

        def tell(listing: Listing | None) -> None:
            if attempt and listing:
                attempt.listed(listing)
            self._outbox.tell(event)

        if attempt and self.job.spec.memory:
            whole = copies_in(attempt.agents).whole_steps(len(attempt.agents))
            if whole and whole[-1].attempt == attempt.number:
                attempt.saved_in_memory(whole[-1].step)
        listers = self._listers() if attempt and self.job.spec.checkpoints else []
        self.lister.ask(listers, now + LAST_LISTING_SECONDS, tell)

    def note_memory_problem(self, agent: Agent, problem: str) -> None:
        """The job has a warning for as long as any of its agents cannot save in memory."""
        had_problems = bool(self._without_memory)
        if problem:
            self._without_memory.add(agent)
        else:
            self._without_memory.discard(agent)
        if had_problems != bool(self._without_memory):
            message = f"on host {agent.pod.key.host}: {problem}" if problem else ""
            self._outbox.tell(ev.Warned(self.job.id, WarningReason.MEMORY_CHECKPOINTS_OFF, message))
