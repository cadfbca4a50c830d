"""Agents for hollow pods: the real session and stream, with workers that only let time pass."""

import asyncio
import time
from collections.abc import Callable

from benchmarks.chaos.checker import Checker, Json
from benchmarks.chaos.network import Endpoint, Network
from benchmarks.chaos.storage import Folder
from sliceway.worker import protocol
from sliceway.worker.agent.session import Session
from sliceway.worker.protocol import coordinator_pb2 as pb
from tests.support.cluster import variables

# A job's variables say how long each of its attempts takes, and how its workers then exit.
SECONDS = "CHAOS_SECONDS"
EXIT_CODE = "CHAOS_EXIT_CODE"

_SAVE_SECONDS = 0.2
_STOP_SECONDS = 0.1
_HOLD_SECONDS = 60  # how long a real agent holds its worker for the verdict on a save plan


class _LossySession(Session):
    def __init__(self, hello: pb.Hello, agent: "Agent") -> None:
        super().__init__(hello, agent)
        self.attached_at = 0.0
        self._agent = agent

    def attach(self, on_report: Callable[[], None], relayed: bool) -> None:
        self.attached_at = time.monotonic()
        super().attach(on_report, relayed)

    def obey(self, order: pb.Order) -> None:
        if self._agent.endpoint.receives(order):
            super().obey(order)


class Agent:
    """Like a real one, it holds its worker from a vote until the verdict, and after a last save."""

    def __init__(
        self,
        pod: Json,
        checker: Checker,
        folder: Folder,
        network: Network,
        finished: Callable[[], object],
    ) -> None:
        self.pod = pod
        self._checker = checker
        self._folder = folder
        self._finished = finished
        self._own = variables(pod)
        self._start = pb.Start()
        self._step = 0
        self._ends_at = 0.0
        self._held = False  # after the verdict for a last save
        self._undecided: pb.Propose | None = None
        self._voted_at = 0.0
        self._timers: dict[str, asyncio.TimerHandle] = {}
        hello = pb.Hello(
            job_uid=self._own[protocol.ENV_JOB],
            token=self._own[protocol.ENV_TOKEN],
            pod=pod["metadata"]["name"],
            pod_uid=pod["metadata"]["uid"],
            ip=pod["status"]["podIP"],
            port=int(protocol.ENV_PEER_SECRET in self._own),  # any but 0 offers to be a relay
        )
        self._session = _LossySession(hello, self)
        self.endpoint = Endpoint(network, self._session, self._own)
        self.task = asyncio.create_task(self.endpoint.run())

    @property
    def working(self) -> bool:
        return self._session.state.running

    @property
    def job(self) -> str:
        return self._own[protocol.ENV_JOB]

    def die(self) -> None:
        self.task.cancel()
        self._session.detach()  # it has no last words
        self._exit(137)

    def crash(self, code: int = 1) -> None:
        self._checker.worker_crashed(self.job)
        self._exit(code)

    def start(self, order: pb.Start) -> None:
        self._cancel_timers()
        self._start = order
        self._step = int(order.env.get("SLICEWAY_RESUME_STEP", 0))
        self._held = False
        self._undecided = None
        self._checker.worker_started(self.pod, dict(order.env))
        if "SLICEWAY_CHECKPOINT_DIR" in order.env:
            # Nobody can tell a missing folder from a new one, unless the job is known to have saved.
            newest = 0 if self._folder.seemed_missing else self._folder.newest
            self._checker.resumed(self.job, order.attempt, self._step, newest)
        if order.HasField("watch"):
            self._folder.watchers.add(self._folder_changed)
        self._ends_at = time.monotonic() + float(self._own[SECONDS])
        self._train()
        self._reach(self._step + 1)

    def stop(self, order: pb.Stop) -> None:
        self._check_verdict()
        self._held = True
        # With code 0, like MaxText, which must not pass for success.
        self._set_timer("worker", _STOP_SECONDS, lambda: self._exit(0, asked=True))

    def scan(self, order: pb.Scan) -> None:
        self._session.send_checkpoints(self._folder.listing(self._session.state.attempt, order.id))

    def propose(self, order: pb.Propose) -> None:
        accepted = order.plan.step > self._step
        if accepted:
            self._undecided = order
            self._voted_at = time.monotonic()
            if not self._held:
                self._set_timer("worker", _HOLD_SECONDS, self._give_up_on_verdict)
        self._session.send_vote(order, accepted)

    def decide(self, order: pb.Decide) -> None:
        proposal = self._undecided
        if proposal is None or proposal.id != order.proposal:
            return
        self._undecided = None
        if order.commit:
            self._checker.plan_committed(self.job, order.attempt, order.proposal)
            self._reach(proposal.plan.step)
            self._set_timer("save", _SAVE_SECONDS, lambda: self._save(proposal.plan.step))
            if proposal.plan.last and not self._held:
                self._held = True
                self._timers.pop("worker").cancel()
        self._train()

    def finish(self, order: pb.Finish) -> None:
        self.die()
        self._finished()

    def _train(self) -> None:
        """Lets the worker run on to its end, unless it is held."""
        code = int(self._own.get(EXIT_CODE, 0))
        if not self._held:
            end = (lambda: self.crash(code)) if code else (lambda: self._exit(0))
            self._set_timer("worker", self._ends_at - time.monotonic(), end)

    def _reach(self, step: int) -> None:
        self._step = step
        if self._start.reports:
            progress = pb.Progress(attempt=self._start.attempt, step=step, step_seconds=0.1, can_save=True)
            self._session.send_progress(progress)

    def _save(self, step: int) -> None:
        if self._folder.outage is not None:
            self._set_timer("save", _SAVE_SECONDS, lambda: self._save(step))
            return
        env = self._start.env
        rank = int(env["SLICEWAY_RANK"])
        self._folder.write(self.job, self._start.attempt, step, rank, int(env["SLICEWAY_WORLD_SIZE"]))

    def _folder_changed(self) -> None:
        self._session.send_checkpoints(self._folder.listing(self._start.attempt, scan=0))

    def _check_verdict(self) -> None:
        if self._undecided and self._session.connected:
            waited = time.monotonic() - max(self._voted_at, self._session.attached_at)
            self._checker.verdict_missed(self.pod, self._undecided.attempt, self._undecided.id, waited)

    def _give_up_on_verdict(self) -> None:
        self._check_verdict()
        self._train()

    def _exit(self, code: int, asked: bool = False) -> None:
        self._cancel_timers()
        self._folder.watchers.discard(self._folder_changed)
        if self.working:
            self._checker.worker_ended(self.pod, dict(self._start.env), succeeded=code == 0 and not asked)
            end = {"exited": True, "exit_code": code, "asked": asked, "exited_at": time.time()}
            self._session.update(self._session.state.attempt, running=False, **end)

    def _set_timer(self, name: str, seconds: float, then: Callable[[], None]) -> None:
        if name in self._timers:
            self._timers[name].cancel()
        self._timers[name] = asyncio.get_running_loop().call_later(seconds, then)

    def _cancel_timers(self) -> None:
        while self._timers:
            self._timers.popitem()[1].cancel()
