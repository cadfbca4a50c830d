"""Agents for hollow pods: the real session and stream, with workers that only let time pass."""

import asyncio
import time
from collections.abc import Callable

from benchmarks.chaos.checker import Checker, Json
from sliceway.worker import protocol
from sliceway.worker.agent.session import Session, open_channel
from sliceway.worker.protocol import coordinator_pb2 as pb
from tests.support.cluster import variables

SECONDS = "CHAOS_SECONDS"  # the variable that says how long an attempt takes
_SAVE_SECONDS, _STOP_SECONDS = 0.3, 0.1


class Agent:
    def __init__(self, pod: Json, checker: Checker, saved: list[int], finished: Callable[[], object]) -> None:
        """`saved` is the job's storage: the steps of its checkpoints."""
        self.pod, self._checker, self._saved, self._finished = pod, checker, saved, finished
        self._own, self._env = (own := variables(pod)), dict[str, str]()
        hello = pb.Hello(job_uid=own[protocol.ENV_JOB], token=own[protocol.ENV_TOKEN])
        hello.pod, hello.pod_uid = pod["metadata"]["name"], pod["metadata"]["uid"]
        hello.ip = pod["status"]["podIP"]
        self._session = Session(hello)
        self._watches, self._plan = False, pb.SavePlan()
        self._timer: asyncio.TimerHandle | None = None
        address, authority = own[protocol.ENV_COORDINATOR], own[protocol.ENV_CA].encode()
        self.task = asyncio.create_task(self._session.run(lambda: open_channel(address, authority), self))

    @property
    def working(self) -> bool:
        return self._session.state.running

    def die(self) -> None:
        self.task.cancel()
        self.exit(137)

    def exit(self, code: int, asked: bool = False) -> None:
        if self._timer:
            self._timer.cancel()
        if self.working:
            self._checker.worker_ended(self.pod, self._env, succeeded=code == 0 and not asked)
            end = {"exited": True, "exit_code": code, "asked": asked, "exited_at": time.time()}
            self._session.update(self._session.state.attempt, running=False, **end)

    def start(self, order: pb.Start) -> None:
        self._env, self._watches = dict(order.env), order.HasField("watch")
        self._checker.worker_started(self.pod, self._env)
        self._after(float(self._own[SECONDS]), lambda: self.exit(0))
        if order.reports:
            step = 1 + int(self._env.get("SLICEWAY_RESUME_STEP", 0))
            progress = pb.Progress(attempt=order.attempt, step=step, step_seconds=0.1, can_save=True)
            self._session.send_progress(progress)

    def stop(self, order: pb.Stop) -> None:
        # With code 0, like MaxText, which must not pass for success.
        self._after(_STOP_SECONDS, lambda: self.exit(0, asked=True))

    def scan(self, order: pb.Scan) -> None:
        committed = [pb.Checkpoint(step=step, path=f"/saved/{step}") for step in sorted(self._saved)[-10:]]
        attempt = self._session.state.attempt
        self._session.send_checkpoints(
            pb.Checkpoints(attempt=attempt, scan=order.id, known=True, committed=committed)
        )

    def propose(self, order: pb.Propose) -> None:
        self._plan = order.plan
        self._session.send_vote(order, accepted=True)

    def decide(self, order: pb.Decide) -> None:
        def save() -> None:
            if self._watches:
                self._saved.append(self._plan.step)
                self.scan(pb.Scan())

        if order.commit and self._plan.last:
            self._after(_SAVE_SECONDS, save)  # and then it holds

    def finish(self, order: pb.Finish) -> None:
        self.die()
        self._finished()

    def _after(self, seconds: float, then: Callable[[], None]) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, then)
