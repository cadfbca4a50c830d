"""One job's side of the controller. A decision is written to status before it is acted on."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from sliceway.controller.context import Context
from sliceway.controller.coordinator.workers import WorkerGroup
from sliceway.controller.jobs import status as statuses
from sliceway.controller.jobs.status_writer import StatusWriter
from sliceway.controller.pods.compile_pods import Compiler
from sliceway.controller.pods.reconciler import PodReconciler
from sliceway.controller.pods.specs import PodFactory
from sliceway.controller.runtime.poison_jobs import working_for
from sliceway.controller.runtime.work_queue import ignore_gone
from sliceway.kube import paths
from sliceway.kube.client import Json
from sliceway.scheduler import actions as act
from sliceway.scheduler.explain import Explanation
from sliceway.scheduler.model.job import FAULTS, Job
from sliceway.scheduler.model.slices import Slice, SliceView
from sliceway.scheduler.model.stages import Phase, Stage

log = logging.getLogger(__name__)

# Status that only reports progress is written this often for one job, and this often for all together.
PACE_SECONDS = 1.0
PACED_WRITES_PER_SECOND = 20
PREEMPTOR_WAIT_SECONDS = 10
_BAD_NEWS = (Phase.RECOVERING, Phase.FAILED)


class JobReconciler:
    def __init__(
        self,
        context: Context,
        job: Job,
        status: StatusWriter,
        factory: PodFactory | None,
        refused: Callable[[str], None],
    ) -> None:
        """A job with no factory is invalid, and gets only a status."""
        self.job, self.status = job, status
        self.generation = 0
        self.group = self.compiler = None
        if factory:
            self.group = WorkerGroup(
                context, job, factory.job, PodReconciler(context, job, factory, refused), self.wake
            )
            self.group.stacks.by_attempt = statuses.stacks_in(status.written)
            self.compiler = Compiler(context, job, factory, self.wake)
        self._context = context
        self._actions: list[act.Action] = []
        self._preemptors: list[asyncio.Event] = []
        self._stored: list[asyncio.Event] = []
        self._stamped = job.finished  # whether this leader's epoch is in the record
        self._record_has_leaving = bool(job.leaving)
        self._written_at = -math.inf
        self._faulted_at: float | None = None
        self._stale = self._working = False
        self._later: asyncio.TimerHandle | None = None

    def take(self, action: act.Action) -> None:
        self._actions.append(action)

    def follow(self, preemptor: "JobReconciler") -> None:
        """A victim does nothing until the preemptor's record, which claims its chips, is stored."""
        self._preemptors.append(stored := asyncio.Event())
        preemptor._stored.append(stored)

    def wake(self) -> None:
        self._stale = True
        if not self._working:
            self._working = True
            self._context.spawn(self._work())

    def wake_in_time(self) -> None:
        if self._later is None:
            self._later = asyncio.get_running_loop().call_later(self._pace_left(), self._wake_later)

    def _wake_later(self) -> None:
        self._later = None
        self.wake()

    def _pace_left(self) -> float:
        pace = max(PACE_SECONDS, len(self._context.driver.core.jobs) / PACED_WRITES_PER_SECOND)
        return self._written_at + pace - time.monotonic()

    async def _work(self) -> None:
        with working_for(self.job.id):
            await self._catch_up()
        self._working = False

    async def _catch_up(self) -> None:
        while self._stale:
            while self._preemptors:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._preemptors.pop().wait(), PREEMPTOR_WAIT_SECONDS)
            self._context.driver.decide()
            if self._preemptors:
                continue
            self._stale = False
            actions, stored, self._actions, self._stored = self._actions, self._stored, [], []
            if not self.job.deleted:
                await self._write_status(urgent=bool(actions or stored))
            for event in stored:
                event.set()
            for action in actions:
                self._perform(action)
            if self.group and self.compiler:
                self.group.review()
                self.compiler.tidy()

    async def _write_status(self, urgent: bool) -> None:
        job, before, now = self.job, self.status.written, time.time()
        stacks = self.group.stacks.by_attempt if self.group else {}
        status = statuses.build(job, self._explain(now), self.generation, stacks, before, now)
        differences = {key for key in status.keys() | before.keys() if status.get(key) != before.get(key)}
        if not urgent and self._stamped and differences <= statuses.PACED:
            # When the last pod that it gave up has gone, the record must stop showing those chips as held.
            has_left = self._record_has_leaving and not job.leaving
            if differences <= {"seconds", "goodput", "placement"} and not has_left:
                return
            if self._pace_left() > 0:
                self.wake_in_time()
                return
        status["placement"], self._record_has_leaving = self._record(), bool(job.leaving)
        await self.status.write(status)
        self._stamped, self._written_at = True, time.monotonic()
        self._measure(before, status, now)
        self._announce(before, status)

    def _live(self, slices: tuple[SliceView, ...]) -> list[Slice]:
        return [self.job.owned[each.id] for each in slices if each.id in self.job.owned]

    def _record(self) -> str:
        return self._context.driver.core.record(self.job.id, self._context.epoch)

    def _explain(self, now: float) -> Explanation:
        why = self._context.driver.core.explain(self.job.id, now)
        part = self.compiler if self.job.stage is Stage.COMPILING else self.group
        if part and part.obstacle and self.job.stage in (Stage.COMPILING, Stage.LAUNCHING):
            return replace(why, message=f"{why.message}; {part.obstacle}")
        return why

    def _measure(self, before: Json, status: Json, now: float) -> None:
        """From what was written, because the job may have moved on during the write."""
        job, metrics = self.job, self._context.metrics
        if "startedAt" in status and "startedAt" not in before and job.started_at is not None:
            metrics.waits.labels(job.spec.queue).observe(job.started_at - job.submitted_at)
        if self._faulted_at is not None and status["attempt"] > before["attempt"]:
            metrics.recoveries.observe(now - self._faulted_at)
            self._faulted_at = None
        if status["phase"] == Phase.SUSPENDED:
            self._faulted_at = None
        elif status["phase"] == Phase.RECOVERING and status["attempts"][-1].get("cause") in FAULTS:
            self._faulted_at = self._faulted_at or now

    def _announce(self, before: Json, status: Json) -> None:
        if any(before.get(key) != status[key] for key in ("phase", "attempt", "reason")):
            phase, message = status["phase"], status["message"]
            log.info("%s: %s", phase, message, extra={"job": self.job.title, "attempt": status["attempt"]})
            if before.get("phase") != phase or status["reason"] == "Held":
                self._context.recorder.record(self.status.reference, phase, message, phase in _BAD_NEWS)

    def _perform(self, action: act.Action) -> None:
        context, job, group = self._context, self.job, self.group
        if isinstance(action, act.Expire):
            path = paths.jobs(job.spec.namespace, job.spec.name)
            context.writer.submit(job.id, lambda: ignore_gone(context.client.delete(path, job.id)))
        if group is None or self.compiler is None:
            return
        match action:
            case act.Compile():
                self.compiler.compile(action.slices)
            case act.Launch():
                group.launch(self._live(action.slices))
            case act.Release():
                group.release(self._live(action.slices))
            case act.Abandon():
                group.slots.abandon(self._live(action.slices))
            case act.ListCheckpoints():
                group.scan(action.attempt)
            case act.Start():
                group.resume_path = action.resume_path
                group.start(action.attempt, action.resume_step)
            case act.Save():
                group.save(action.attempt)
            case act.Stop():
                group.stop(action.attempt, action.grace)
            case act.GiveUpStop():
                group.give_up_stop(action.attempt)
            case act.Evict():
                context.recorder.record(
                    self.status.reference,
                    "Preempted",
                    f"preempted by {job.evicted_by or 'another job'}",
                    True,
                )
