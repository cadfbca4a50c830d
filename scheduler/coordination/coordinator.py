"""One job's coordinator: the scheduler's actions become orders to agents, and reports become events.

It does no I/O. The driver calls a method with the time, then collects the results with `take`, and calls
`advance` at `next_deadline`. Orders go to connections, which the driver numbers. The coordinator holds what
each agent should be doing, and sends that again whenever the agent reconnects.
"""

from collections.abc import Iterable

from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev
from sliceway.scheduler.coordination import orders, reports
from sliceway.scheduler.coordination.attempt import AttemptTracker
from sliceway.scheduler.coordination.members import Agent, Member
from sliceway.scheduler.coordination.outbox import Outbox
from sliceway.scheduler.coordination.relays import RelayGroups, uses_relays
from sliceway.scheduler.coordination.reports import PodKey
from sliceway.scheduler.coordination.roster import Roster
from sliceway.scheduler.coordination.stack_dumps import StackDumps
from sliceway.scheduler.coordination.stops import StopBarrier, WrittenOff
from sliceway.scheduler.coordination.survey import CheckpointSurvey
from sliceway.scheduler.model.slices import SlicePhase, SliceView
from sliceway.scheduler.model.training.stages import Stage
from sliceway.scheduler.views import JobView

LONGEST_REASON = 2000


class Coordinator:
    """Its methods are grouped by who calls for them: the scheduler, the pod watch and the agents."""

    def __init__(self, job: JobView, workers_per_pod: int, written_off: WrittenOff) -> None:
        """A job that already has pods, as after a change of leader, expects their agents to come back."""
        self.stacks = StackDumps()
        self._job = job
        self._has_agents = job.spec.restarts_in_place
        self._written_off = written_off
        self._now = 0.0
        self._outbox = Outbox(job.id)
        self._roster = Roster(self._outbox, workers_per_pod)
        self._survey = CheckpointSurvey(job, self._outbox, self._roster, written_off)
        self._relays: RelayGroups | None = None
        self._use_relays_if_large(job)
        self._agents: dict[int, Agent] = {}  # by connection
        self._attempt: AttemptTracker | None = None
        self._stop: act.Stop | None = None  # until the next attempt starts
        self._barrier: StopBarrier[Member] | None = None  # until that stop is confirmed
        self._can_park = False
        self._spares: set[int] = set()  # the ids of those that have been told to stand by
        for slice_ in job.slices + job.spares + job.leaving:
            if slice_.phase is not SlicePhase.NONE:
                for member in self._roster.add(slice_, was_ready=slice_.phase is SlicePhase.READY):
                    if self._has_agents:
                        self._roster.lost_contact(member)

    def take(self) -> tuple[list[ev.Event], list[orders.Send]]:
        """The events for the scheduler and the orders for agents, since the last call."""
        outbox = self._outbox
        taken = outbox.events, outbox.sends
        outbox.events, outbox.sends = [], []
        return taken

    def next_deadline(self) -> float | None:
        deadlines = (self._survey.lister.deadline, *(self._attempt.deadlines if self._attempt else ()))
        return min([each for each in deadlines if each is not None], default=None)

    def advance(self, now: float) -> None:
        self._now = now
        self._survey.lister.advance(now)
        if self._attempt:
            self._attempt.advance(now)

    def has_connection(self, pod: PodKey) -> bool:
        member = self._roster.members.get(pod)
        return member is not None and any(agent.connection is not None for agent in member.agents)

    def may_relay(self, pod: PodKey) -> bool:
        """Whether to create this pod before the rest of its group, so that they can be told their relay."""
        member = self._roster.members.get(pod)
        return bool(self._relays and member and self._relays.is_first(member))

    def relay_of(self, pod: PodKey) -> str:
        """The address of the relay of this pod's group, if it has one yet."""
        member = self._roster.members.get(pod)
        return self._relays.relay_address(member) if self._relays and member else ""

    # From the scheduler.

    def revised(self, job: JobView, workers_per_pod: int) -> None:
        """Another template or size is in force. Call this before performing the actions that come with it."""
        self._roster.workers_per_pod = workers_per_pod
        self._use_relays_if_large(job)
        self._can_park = False
        self._spares = set()

    def _use_relays_if_large(self, job: JobView) -> None:
        if self._has_agents and uses_relays(job.spec.most_slices * job.spec.shape.hosts):
            self._relays = self._relays or RelayGroups(self._outbox)

    def perform(self, job: JobView, actions: Iterable[act.Action], now: float) -> None:
        """Carries out the actions that led to this view of the job. Those not about workers are ignored."""
        self._job = self._survey.job = job
        self._now = now
        if self._attempt:
            self._attempt.job = job
        for action in actions:
            match action:
                case act.Launch():
                    self._launch(action.slices)
                case act.Release():
                    self._release(action.slices)
                case act.ListCheckpoints():
                    self._survey.before_start(action.attempt, now)
                case act.Start():
                    self._start(action)
                case act.Save() if self._attempt and self._attempt.number == action.attempt:
                    self._attempt.save_last(now)
                case act.Stop():
                    self._order_stop(action)
                case act.GiveUpStop():
                    self._give_up_stop(action.attempt)
        self._prepare_spares()
        if self._barrier:
            self._barrier.review()
            self._report_if_stopped()

    def _launch(self, slices: Iterable[SliceView]) -> None:
        for slice_ in slices:
            members = self._roster.launch(slice_)
            if self._relays:
                self._relays.plan(member for member in members if member.status is None)
            # A pod that carries over from a swapped slice may have a fault that named the old slice.
            for member in members:
                self._read_status(member)

    def _release(self, slices: Iterable[SliceView]) -> None:
        if self._job.finished and self._attempt:
            self._attempt.end()
        for member in self._roster.release(slices):
            if self._relays:
                self._relays.remove(member)
            self._finish(member.agents)
            self._review_stop(member)
            for agent in member.agents:
                self._survey.note_memory_problem(agent, "")

    def _finish(self, agents: list[Agent]) -> None:
        """A finished job's pods stay for their logs, so their agents must exit by themselves.

        A deleted job's agents get SIGTERM, and would then wait to hear of a last save. They are told that
        none is coming, unless one has been asked for already.
        """
        job = self._job
        if job.deleted:
            if self._attempt and not self._attempt.saves_last:
                busy = [agent for agent in agents if agent.busy]
                self._outbox.send(busy, orders.Stop(self._attempt.number, job.spec.grace))
        elif job.finished:
            self._outbox.send(agents, orders.Finish(int(job.stage is not Stage.SUCCEEDED)))

    def _prepare_spares(self) -> None:
        """Only a program that is known to park starts on a spare; another would train beside the gang."""
        if not (self._job.spec.standby and self._can_park):
            return
        known, self._spares = self._spares, {spare.id for spare in self._job.spares}
        for spare in self._job.spares:
            if spare.id not in known:
                self._outbox.send(self._roster.agents_of([spare]), orders.Standby())

    # Starting.

    def _start(self, action: act.Start) -> None:
        for agent in self._attempt.agents if self._attempt else ():
            agent.rank = None
        slices = [self._roster.of(slice_) for slice_ in action.slices]
        self._stop = self._barrier = None
        self._attempt = AttemptTracker(self._outbox, self._job, action, slices)
        self._attempt.begin()
        # A worker without an agent may have ended already, and after a change of leader so may any.
        if not self._has_agents:
            for members in slices:
                for member in members:
                    self._read_status(member)
        for agent in self._attempt.agents:
            if agent.state.attempt == action.attempt:
                self._read_state(agent)

    # Stopping.

    def _order_stop(self, action: act.Stop) -> None:
        if self._attempt:
            self._attempt.end()
        self._stop = action
        self._barrier = barrier = StopBarrier[Member](self._written_off)
        if self._has_agents:  # otherwise the workers stop when their pods are released
            busy = [agent for agent in self._agents.values() if agent.busy]
            self._outbox.send(busy, orders.Stop(action.attempt, action.grace, action.dump_stacks))
            for member in self._roster.members.values():
                _place_at(barrier, member)

    def _review_stop(self, member: Member) -> None:
        if self._barrier and member in self._barrier:
            _place_at(self._barrier, member)
            self._report_if_stopped()

    def _report_if_stopped(self) -> None:
        if self._stop and self._barrier and self._barrier.confirmed:
            self._barrier = None
            self._survey.after_end(self._attempt, ev.Stopped(self._job.id, self._stop.attempt), self._now)

    def _give_up_stop(self, attempt: int) -> None:
        for member in self._barrier.awaited if self._barrier else ():
            why = f"the worker in {member.title} did not stop"
            self._outbox.tell(ev.SliceLost(self._job.id, member.slice_id, why, rejected_by=member.key.host))
        self._barrier = None
        self._outbox.tell(ev.Stopped(self._job.id, attempt))

    # From the pod watch.

    def pod_changed(self, pod: PodKey, status: reports.PodStatus, now: float) -> None:
        self._now = now
        if member := self._roster.members.get(pod):
            member.status = status
            member.address = member.address or status.address
            self._read_status(member)
            self._review_stop(member)

    def pod_deleted(self, pod: PodKey, now: float) -> None:
        self._now = now
        if member := self._roster.members.get(pod):
            if not member.released:
                self._outbox.tell(ev.SliceLost(self._job.id, member.slice_id, f"{member.title} was deleted"))
            member.status = None
            member.deleted = True
            self._roster.set_silent(member, False)
            for agent in member.agents:
                # If the pod was forced out of the API, nothing else may ever tell this worker to stop.
                self._outbox.send([agent], orders.Stop(agent.started))
            self._review_stop(member)

    def forget(self, pod: PodKey) -> None:
        """A released pod holds no chips any more. Its agents are still heard until they disconnect."""
        self._roster.members.pop(pod, None)

    def _read_status(self, member: Member) -> None:
        status, job = member.status, self._job.id
        if status is None or member.released:
            return
        if lost := status.disruption:
            rejected_by = member.key.host if lost.rejected else ""
            graceful = lost.in_grace_period and member.connected
            self._outbox.tell(
                ev.SliceLost(job, member.slice_id, lost.reason, rejected_by, lost.own_fault, graceful)
            )
        elif not status.pending:
            self._read_exits(member, status)

    def _read_exits(self, member: Member, status: reports.PodStatus) -> None:
        attempt = self._attempt if self._attempt and not self._attempt.ended else None
        for agent, end in zip(member.agents, status.exits, strict=False):
            if end and attempt:
                # An agent never ends by itself, so its container's end is a crash whatever the code.
                output = end.message or ("out of memory" if end.reason == "OOMKilled" else "")
                code = end.code or int(self._has_agents)
                state = reports.AgentState(exit_code=code, exited_at=end.at, output=output)
                self._exited(attempt, agent, state)
        ended = next((end for end in status.exits if end), None)
        if ended and self._has_agents:
            why = f"its container exited with code {ended.code} ({ended.reason}): {ended.message.strip()}"
        elif not ended and status.failed_start:
            why = status.failed_start
        else:
            self._roster.set_ready(member, member.connected or not self._has_agents)
            return
        if attempt:
            attempt.report_crash()
        reason = f"pod {status.name}: {why}"[:LONGEST_REASON]
        self._outbox.tell(ev.SliceLost(self._job.id, member.slice_id, reason, own_fault=True))

    def _exited(self, attempt: AttemptTracker, agent: Agent, state: reports.AgentState) -> None:
        was_complete = attempt.completed
        attempt.exited(agent, state, self._now)
        if attempt.completed and not was_complete:
            self._survey.after_end(self._attempt, ev.Completed(self._job.id, attempt.number), self._now)

    # From agents.

    def connected(self, connection: int, hello: reports.Hello, now: float, relay: int | None = None) -> bool:
        """Returns False, and does nothing, if the worker is not in the job's placement or the Hello is stale.

        `relay` is the connection of the agent that relayed the Hello, which may be this very connection.
        """
        member = self._roster.members.get(hello.pod)
        if member is None or hello.worker >= len(member.agents):
            return False
        self._now = now
        agent = member.agents[hello.worker]
        if hello.sequence < agent.sequence:
            return False
        if agent.connection is not None:
            self._outbox.send([agent], orders.HangUp())
            self._drop_connection(agent, replaced=True)
        if not hello.takes_programs:
            self._outbox.tell(ev.OldAgentSeen(self._job.id, member.slice_id))
        self._agents[connection] = agent
        member.address = hello.address
        agent.connection = connection
        agent.port = hello.port
        agent.sequence = hello.sequence
        agent.started = hello.state.attempt
        agent.undecided = hello.undecided
        agent.committed = hello.committed
        self._store_state(agent, hello.state)
        self._send_desired_state(agent)
        if self._relays:
            self._relays.connected(agent, None if relay is None else self._agents.get(relay))
        if member.connected:
            self._roster.set_silent(member, False)
            self._roster.set_ready(member, True)
        self._read_state(agent)
        return True

    def _send_desired_state(self, agent: Agent) -> None:
        self._survey.lister.reconnected(agent)
        if self._stop and agent.busy:
            self._outbox.send([agent], orders.Stop(agent.started, self._stop.grace))
        if agent.pod.released:
            self._finish([agent])
        elif self._attempt and agent.rank is not None:
            self._attempt.connected(agent)
        elif agent.pod.slice_id in self._spares:
            self._outbox.send([agent], orders.Standby())

    def disconnected(self, connection: int, now: float) -> None:
        self._now = now
        if agent := self._agents.get(connection):
            self._drop_connection(agent, replaced=False)
            self._survey.lister.disconnected(agent)
            self._roster.lost_contact(agent.pod)
            self._review_stop(agent.pod)

    def _drop_connection(self, agent: Agent, replaced: bool) -> None:
        assert agent.connection is not None
        del self._agents[agent.connection]
        agent.connection = None
        if self._relays:
            self._relays.disconnected(agent, replaced)
        if self._attempt and agent.rank is not None:
            self._attempt.disconnected(agent, self._now)

    def received(self, connection: int, report: reports.Report, now: float) -> None:
        self._now = now
        agent, attempt = self._agents.get(connection), self._attempt
        match report:
            case _ if agent is None:
                pass
            case reports.AgentState():
                self._store_state(agent, report)
                self._read_state(agent)
            case reports.Listing() if report.request:
                self._survey.lister.answered(agent, report)
            case _ if attempt is None or agent.rank is None or report.attempt != attempt.number:
                pass
            case reports.Listing():
                # Once the stop is confirmed, a listing would be taken for the next attempt's.
                if self._stop is None or self._barrier:
                    attempt.listed(report)
            case reports.Progress():
                self._can_park |= report.can_park
                attempt.progressed(agent, report, now)
            case reports.Vote():
                attempt.voted(agent, report, now)
            case reports.Timing():
                attempt.timed(agent, report, now)
            case reports.WantSources():
                attempt.wants_sources(agent)

    def _store_state(self, agent: Agent, state: reports.AgentState) -> None:
        agent.state = state
        if state.memory and not agent.pod.released:
            agent.inventory = state.memory
            self._survey.note_memory_problem(agent, state.memory.problem)

    def _read_state(self, agent: Agent) -> None:
        state, member, attempt, job = agent.state, agent.pod, self._attempt, self._job.id
        if state.stacks and state.attempt == self._job.attempt:
            rank = "?" if agent.rank is None else agent.rank
            self.stacks.add(state.attempt, f"--- rank {rank} on {member.key.host}\n", state.stacks)
        if state.terminating and not member.released:
            graceful = state.running and not state.exited
            self._outbox.tell(
                ev.SliceLost(job, member.slice_id, f"{member.title} was told to end", graceful=graceful)
            )
        elif attempt and state.attempt == attempt.number:
            if state.memory and state.memory.failure and not state.asked:
                why = f"rank {agent.rank} on {member.key.host}: {state.memory.failure}"
                self._outbox.tell(ev.RestoreFailed(job, attempt.number, why[:LONGEST_REASON]))
            # The exit is told as well, because the scheduler ignores a failed restore that comes late.
            if state.exited and state.asked and not attempt.ended and self._job.stage is Stage.RUNNING:
                self._outbox.tell(
                    ev.SliceLost(job, member.slice_id, f"the worker in {member.title} was stopped")
                )
            elif state.exited and not state.asked and (state.exit_code or not state.running):
                self._exited(attempt, agent, state)
            elif state.raised_at and not state.asked:
                attempt.raised(agent, state)
        self._review_stop(member)


def _place_at(barrier: StopBarrier[Member], member: Member) -> None:
    """Tells the barrier whether a worker may still run in this pod."""
    if any(agent.busy for agent in member.agents):
        barrier.busy(member)
    elif member.connected or member.released or member.status is None or member.status.finished:
        barrier.idle(member)
    else:
        barrier.unreachable(member, member.slice_id, member.key.host)
