"""The agent's side of the protocol, with no processes and no network in it.

A session passes on the orders that apply to the current attempt, and makes sure that the latest news
survives a reconnect. A `Connector` carries its messages, and a `Worker` obeys its orders. So thousands of
sessions with pretend workers can share one process.
"""

from collections.abc import Callable
from typing import Any, Protocol

from sliceway.worker.protocol import coordinator_pb2 as pb


class Worker(Protocol):
    """Obeys orders without blocking, and answers through the session."""

    def start(self, order: pb.Start) -> None: ...
    def stop(self, order: pb.Stop) -> None: ...
    def scan(self, order: pb.Scan) -> None: ...
    def propose(self, order: pb.Propose) -> None: ...
    def decide(self, order: pb.Decide) -> None: ...
    def finish(self, order: pb.Finish) -> None: ...


class OptionalOrders(Protocol):
    """Orders that a worker may ignore, as released agents do."""

    def follow(self, order: pb.Follow) -> None: ...
    def sources(self, order: pb.Sources) -> None: ...
    def standby(self, order: pb.Standby) -> None: ...


def subject_of(report: pb.Report) -> str:
    """What a report is about. A newer report replaces an unsent one on the same subject."""
    kind = report.WhichOneof("kind") or ""
    if kind == "vote":
        return f"vote {report.vote.proposal}"
    if kind == "checkpoints":
        return f"checkpoints {report.checkpoints.scan}"
    return kind


class Session:
    """What one agent has to tell the coordinator. Call its methods from the event loop only."""

    def __init__(self, identity: pb.Hello, worker: Worker, optional: OptionalOrders | None = None) -> None:
        self.identity = identity
        self.state = pb.State()
        self.connected = False
        # Set this if the job has in-memory checkpoints. It must be quick, and must not raise.
        self.read_inventory: Callable[[], pb.Inventory] | None = None
        self._optional = optional
        self._votes = _Votes()
        self._worker = worker
        self._hellos = 0
        # Both are keyed by subject.
        self._outbox: dict[str, pb.Report] = {}
        self._repeated: dict[str, pb.Report] = {}
        self._on_report: Callable[[], None] | None = None

    def update(self, attempt: int, **changes: Any) -> None:
        """Changes fields of the State and sends it, unless a later attempt has started."""
        if attempt == self.state.attempt and any(getattr(self.state, k) != v for k, v in changes.items()):
            for name, value in changes.items():
                setattr(self.state, name, value)
            if self.read_inventory and self._is_worker_gone():
                self.state.memory.CopyFrom(self.read_inventory())
            self._send(pb.Report(state=self.state))

    def inventory_changed(self) -> None:
        """Sends the inventory if the coordinator needs it now: while no worker runs, or to name a fault."""
        if self.read_inventory is None:
            return
        sent = self.state.memory
        current = self.read_inventory()
        has_new_fault = (current.problem, current.failure) != (sent.problem, sent.failure)
        if has_new_fault or (self._is_worker_gone() and current != sent):
            self.state.memory.CopyFrom(current)
            self._send(pb.Report(state=self.state))

    def send_want(self, attempt: int) -> None:
        """Asks for the holders of every shard set, again after each reconnect until they come."""
        if attempt == self.state.attempt:
            self._send(pb.Report(want=pb.Want(attempt=attempt)), repeat=True)

    def send_timing(self, timing: pb.Timing) -> None:
        if timing.attempt == self.state.attempt:
            self._send(pb.Report(timing=timing))

    def send_progress(self, progress: pb.Progress) -> None:
        if progress.attempt == self.state.attempt:
            self._send(pb.Report(progress=progress), repeat=True)

    def send_checkpoints(self, checkpoints: pb.Checkpoints) -> None:
        if checkpoints.scan:
            self._send(pb.Report(checkpoints=checkpoints))
        elif checkpoints.attempt == self.state.attempt:
            self._send(pb.Report(checkpoints=checkpoints), repeat=True)

    def send_vote(self, order: pb.Propose, accepted: bool) -> None:
        self._votes.voted(order, accepted)
        vote = pb.Vote(attempt=order.attempt, proposal=order.id, accepted=accepted)
        self._send(pb.Report(vote=vote))

    def attach(self, on_report: Callable[[], None], relayed: bool) -> None:
        """Begins a new connection with a Hello. `on_report` is called whenever `next_report` has more."""
        self._hellos += 1
        report = pb.Report(hello=self.identity)
        hello = report.hello
        if relayed:
            hello.token = ""  # the way to a relay is not encrypted
        hello.sequence = self._hellos
        if self.read_inventory:
            self.state.memory.CopyFrom(self.read_inventory())
        hello.state.CopyFrom(self.state)
        hello.undecided_proposal.extend(self._votes.undecided.values())
        hello.committed_proposal.extend(self._votes.committed.values())
        unsent = {
            subject: each for subject, each in self._outbox.items() if subject not in ("hello", "state")
        }
        self._outbox = {"hello": report} | unsent | self._repeated
        self._on_report = on_report
        on_report()

    def detach(self) -> None:
        self.connected = False
        self._on_report = None

    def next_report(self) -> pb.Report | None:
        return self._outbox.pop(next(iter(self._outbox))) if self._outbox else None

    def _is_worker_gone(self) -> bool:
        return self.state.exited or not self.state.running

    def _send(self, report: pb.Report, repeat: bool = False) -> None:
        subject = subject_of(report)
        self._outbox.pop(subject, None)  # to the back, so that a last step goes before the exit
        self._outbox[subject] = report
        if repeat:
            self._repeated[subject] = report
        if self._on_report:
            self._on_report()

    def obey(self, order: pb.Order) -> None:
        worker = self._worker
        state = self.state
        match order.WhichOneof("kind"):
            case "start" if order.start.attempt > state.attempt and not state.terminating:
                self.state = pb.State(attempt=order.start.attempt, running=True)
                self._repeated.clear()
                self._votes = _Votes()
                self._send(pb.Report(state=self.state))
                worker.start(order.start)
            case "stop" if order.stop.attempt == state.attempt and state.running:
                worker.stop(order.stop)
            case "scan":
                worker.scan(order.scan)
            case "propose" if order.propose.attempt == state.attempt and state.running:
                self._votes.proposed(order.propose)
                worker.propose(order.propose)
            case "propose":
                self.send_vote(order.propose, accepted=False)
            case "decide" if order.decide.attempt == state.attempt:
                self._votes.decided(order.decide)
                if state.running:
                    worker.decide(order.decide)
            case "finish":
                worker.finish(order.finish)
            case "follow" if self._optional and order.follow.attempt == state.attempt:
                self._optional.follow(order.follow)
            case "sources" if self._optional and order.sources.attempt == state.attempt:
                self._repeated.pop("want", None)
                self._optional.sources(order.sources)
            case "standby" if self._optional and not state.terminating:
                self._optional.standby(order.standby)


class _Votes:
    """The current attempt's proposals, for the next Hello. Each dictionary is keyed by `Propose.memory`."""

    def __init__(self) -> None:
        self.undecided: dict[bool, pb.Propose] = {}
        self.committed: dict[bool, pb.Propose] = {}
        self._received: dict[bool, pb.Propose] = {}

    def proposed(self, order: pb.Propose) -> None:
        self._received[order.memory] = order

    def voted(self, order: pb.Propose, accepted: bool) -> None:
        # Voting takes a moment, in which the proposal may have been called off.
        if accepted and self._received.get(order.memory) == order:
            self.undecided[order.memory] = order

    def decided(self, order: pb.Decide) -> None:
        for memory in (False, True):
            if memory in self._received and self._received[memory].id == order.proposal:
                del self._received[memory]
            if memory in self.undecided and self.undecided[memory].id == order.proposal:
                proposal = self.undecided.pop(memory)
                if order.commit:
                    self.committed[memory] = proposal
