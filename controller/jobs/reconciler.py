"""Writes one job's status, and then carries out the core's actions for it."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from sliceway.controller.context import Context
from sliceway.controller.coordinator import programs
from sliceway.controller.coordinator.workers import WorkerGroup
from sliceway.controller.jobs import status as statuses
from sliceway.controller.jobs import stored_template
from sliceway.controller.jobs.revisions import Revisions
from sliceway.controller.jobs.status_writer import StatusWriter
from sliceway.controller.pods.compile import CompilePods
from sliceway.controller.pods.reconciler import PodReconciler
from sliceway.controller.pods.specs import PodFactory
from sliceway.kube import paths
from sliceway.kube.client import Json
from sliceway.kube.errors import ignore_gone
from sliceway.scheduler import FAULTS, JobView, Phase, Reason, Stage
from sliceway.scheduler import actions as act

log = logging.getLogger(__name__)

# Status that only reports progress is written this often for one job, and this often for all together.
# Jobs with chips and jobs without are paced apart, so that a long queue does not slow a running job's status.
PACE_SECONDS = 1.0
PACED_WRITES_PER_SECOND = 20
# A victim waits this long for its preemptor's status to be stored, and then goes ahead.
PREEMPTOR_WAIT_SECONDS = 10
_BAD_NEWS = (Phase.RECOVERING, Phase.FAILED)
_STORAGE_WAITS = (Reason.CHECKPOINTS_UNAVAILABLE, Reason.CHECKPOINT_FOLDER_IN_USE)
# A new leader must know of these before they happen. Stopping and releasing are safe in any case.
_NEED_A_RECORD = (act.Launch, act.Start, act.Compile)


class JobRuntime:
    """The parts that act for a valid job: its agents, its worker pods and its compile pods."""

    def __init__(
        self,
        context: Context,
        job: JobView,
        factory: PodFactory,
        changed: Callable[[], None],
        refused: Callable[[str], None],
    ) -> None:
        edited = programs.to_messages(factory.programs, factory.edited_variables)
        self.workers = WorkerGroup(context, job, factory.job, edited, changed)
        self.pods = PodReconciler(context, job, factory, self.workers, refused)
        self.compile_pods = CompilePods(context, factory)
        self.compile_pods.update(job, [factory])
        self._factory = factory

    def use(self, job: JobView, factory: PodFactory) -> None:
        """Call this once the job's record names this revision as the one in force."""
        if factory is not self._factory:
            self._factory = factory
            self.workers.revised(
                job, factory.job, programs.to_messages(factory.programs, factory.edited_variables)
            )
            self.pods.revised(factory)

    def perform(self, job: JobView, actions: Sequence[act.Action], revisions: Sequence[PodFactory]) -> None:
        self.workers.perform(job, actions)
        self.pods.perform(job, actions)
        self.compile_pods.update(job, revisions)
        for action in actions:
            if isinstance(action, act.Compile):
                self.compile_pods.compile(action)

    def resync(self) -> None:
        if self.pods.by_name:
            self.pods.resync()
        self.compile_pods.resync()


class JobReconciler:
    """One job's side of the controller. It stores each decision in the job's status before it acts on it."""

    def __init__(
        self,
        context: Context,
        uid: str,
        status: StatusWriter,
        revisions: Revisions | None,
        refused: Callable[[str], None],
    ) -> None:
        """A job with no revisions is invalid, and gets only a status."""
        job = context.driver.core.job(uid, time.time())
        assert job is not None
        self.job = job  # as of the last reconcile
        self.status = status
        self.generation = 0
        self.refreshed_at = time.monotonic()  # when its status was last written, or asked to be
        self.runtime = JobRuntime(context, job, revisions.in_force, self.wake, refused) if revisions else None
        if self.runtime:
            self.runtime.workers.stacks.by_attempt = statuses.stacks_in(status.written)
        self._context = context
        self._revisions = revisions
        self._refused = refused
        self._actions: list[act.Action] = []
        self._unrecorded: list[act.Action] = []  # held back, because the status could not be stored
        self._preemptors: list[asyncio.Event] = []  # set when their records are stored
        self._victims: list[asyncio.Event] = []  # to set when this job's record is stored
        self._must_write = not job.finished  # the record lacks this leader's epoch, or a decision
        self._record_has_leaving = bool(job.leaving)
        self._written_at = -math.inf
        self._faulted_at: float | None = None
        self._stale = False
        self._working = False
        self._later: asyncio.TimerHandle | None = None

    def take(self, action: act.Action) -> None:
        self._actions.append(action)

    def follow(self, preemptor: "JobReconciler") -> None:
        """Makes this victim wait until its preemptor's record, which claims the chips, is stored."""
        stored = asyncio.Event()
        self._preemptors.append(stored)
        preemptor._victims.append(stored)

    def wake(self) -> None:
        self._stale = True
        if not self._working:
            self._working = True
            self._context.spawn(self._work(), job=self.job.id)

    def wake_in_time(self) -> None:
        """For a change that can wait for the job's next turn to write."""
        self._wake_in(self._pace_left())

    def refresh(self) -> None:
        """Writes the status even if only time has passed."""
        self.refreshed_at = time.monotonic()
        if not self._working and not self.status.refusal:
            self._must_write = True
            self.wake()

    def remove_services(self) -> None:
        if self.runtime:
            self.runtime.pods.remove_services()

    def _wake_in(self, seconds: float) -> None:
        if self._later is None:
            self._later = self._context.guard.call_later(seconds, self._wake_later, job=self.job.id)

    def _wake_later(self) -> None:
        self._later = None
        self.wake()

    def _pace_left(self) -> float:
        writers = self._context.driver.core.unfinished_count(holding_chips=bool(self.job.slices))
        pace = max(PACE_SECONDS, writers / PACED_WRITES_PER_SECOND)
        return self._written_at + pace - time.monotonic()

    async def _work(self) -> None:
        await self._context.driver.started.wait()
        while self._stale:
            await self._await_preemptors()
            self._context.driver.decide()
            if self._context.driver.core.awaits_repair(self.job.id):
                break  # the repair wakes it again
            if not self._preemptors:
                await self._reconcile()
        self._working = False

    async def _await_preemptors(self) -> None:
        while self._preemptors:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._preemptors.pop().wait(), PREEMPTOR_WAIT_SECONDS)

    async def _reconcile(self) -> None:
        # 1. Take the waiting actions, and the view of the job that they led to. The core goes on deciding
        #    during the write below, and what it decides then is left for the next round.
        self._stale = False
        actions, self._actions = self._actions, []
        victims, self._victims = self._victims, []
        now = time.time()
        job = self.job = self._context.driver.core.job(self.job.id, now) or replace(self.job, deleted=True)
        revisions = self._revisions.all if self._revisions else []
        recovering = job.phase is Phase.RECOVERING and not job.deleted
        if recovering:
            self._context.writer.set_recovering(job.id, True)

        # 2. Store the decision.
        self._must_write |= bool(actions or victims)
        stored = job.deleted or await self._write_status(job, now)
        for victim in victims:
            victim.set()

        # 3. Act on it.
        actions = self._with_unrecorded(actions) if stored else self._without_unrecorded(job, actions)
        if stored or not job.nodes.requests:
            self._context.provisioner.follow(job)
        if self.runtime:
            if stored:
                self.runtime.use(job, revisions[0])
            self.runtime.perform(job, actions, revisions)
        if not recovering:
            self._context.writer.set_recovering(job.id, False)
        for action in actions:
            if isinstance(action, act.Expire):
                self._delete_job()
            elif isinstance(action, act.Evict):
                message = f"preempted by {action.preemptor_title}"
                self._context.recorder.record(self.status.reference, "Preempted", message, warning=True)
            elif isinstance(action, act.Shrink):
                message = f"gives {action.slices} of its slices to {action.preemptor_title}"
                self._context.recorder.record(self.status.reference, "Shrunk", message)
            elif isinstance(action, act.Move):
                message = f"moves to other hosts to make room for {action.preemptor_title}"
                self._context.recorder.record(self.status.reference, "Moved", message)
            elif isinstance(action, act.Switch):
                message = f"{action.description} is now in force"
                self._context.recorder.record(self.status.reference, "Revised", message)

    def _with_unrecorded(self, actions: list[act.Action]) -> list[act.Action]:
        earlier, self._unrecorded = _still_wanted(self._unrecorded, actions), []
        return earlier + actions

    def _without_unrecorded(self, job: JobView, actions: list[act.Action]) -> list[act.Action]:
        """The API server refuses the job's status. The job may still stop and give its chips back."""
        safe: list[act.Action] = [action for action in actions if not isinstance(action, _NEED_A_RECORD)]
        held_back = [action for action in actions if isinstance(action, _NEED_A_RECORD)]
        self._unrecorded = _still_wanted(self._unrecorded + held_back, safe)
        if self._unrecorded or job.stage in (Stage.QUEUED, Stage.LAUNCHING):
            self._refused(self.status.refusal)
        self._wake_in(self.status.retry_seconds)
        return safe

    def _delete_job(self) -> None:
        client = self._context.client
        job = self.job
        path = paths.jobs(job.spec.namespace, job.spec.name)
        self._context.writer.submit(job.id, lambda: ignore_gone(client.delete(path, job.id)))

    async def _write_status(self, job: JobView, now: float) -> bool:
        """Returns False if the API server refuses the status. A small change may be left for later."""
        core = self._context.driver.core
        before = self.status.written
        stacks = self.runtime.workers.stacks.by_attempt if self.runtime else {}
        status = statuses.build(job, core.explain(job.id, now), self.generation, stacks, before, now)
        # A job that ended under an earlier release is not written again just for these.
        if self._revisions and (stored_template.FIELD in before or "finishedAt" not in before):
            status["revision"] = job.revision
            status[stored_template.FIELD] = self._revisions.stored_template()
        differences = {key for key in status.keys() | before.keys() if status.get(key) != before.get(key)}
        if not self._must_write and differences <= statuses.PACED:
            # When the last pod that it gave up has gone, the record must stop showing those chips as held.
            has_left = self._record_has_leaving and not job.leaving
            if differences <= {"seconds", "goodput", "placement"} and not has_left:
                return True
            if self._pace_left() > 0:
                self.wake_in_time()
                return True
        status["placement"] = core.record(job.id, self._context.epoch)
        self._record_has_leaving = bool(job.leaving)
        stored = await self.status.write(status)
        self._must_write = not stored
        if stored:
            self._written_at = self.refreshed_at = time.monotonic()
            self._measure(job, before, now)
            self._record_events(before, status)
        return stored

    def _measure(self, job: JobView, before: Json, now: float) -> None:
        metrics = self._context.metrics
        if job.started_at is not None and "startedAt" not in before:
            metrics.waits.labels(job.queue).observe(job.started_at - job.submitted_at)
        if self._faulted_at is not None and job.attempt > before.get("attempt", 0):
            metrics.recoveries.observe(now - self._faulted_at)
            self._faulted_at = None
        if job.phase is Phase.SUSPENDED:
            self._faulted_at = None
        elif job.phase is Phase.RECOVERING and job.attempts and job.attempts[-1].cause in FAULTS:
            self._faulted_at = self._faulted_at or now

    def _record_events(self, before: Json, status: Json) -> None:
        recorder = self._context.recorder
        about = self.status.reference
        phase, reason, message = status["phase"], status["reason"], status["message"]
        if any(before.get(key) != status[key] for key in ("phase", "attempt", "reason")):
            log.info("%s: %s", phase, message, extra={"job": self.job.title, "attempt": status["attempt"]})
            if before.get("phase") != phase or reason == Reason.HELD:
                recorder.record(about, phase, message, warning=phase in _BAD_NEWS)
            if reason in _STORAGE_WAITS:
                recorder.record(about, reason, message, warning=True)
        for warning in status.get("warnings", ()):
            if warning not in before.get("warnings", ()):
                recorder.record(about, warning["reason"], warning["message"], warning=True)


def _still_wanted(held_back: list[act.Action], later: list[act.Action]) -> list[act.Action]:
    """Leaves out the launches and starts that later actions have undone."""
    released = {each.id for action in later if isinstance(action, act.Release) for each in action.slices}
    stopped = {action.attempt for action in later if isinstance(action, act.Stop)}
    wanted: list[act.Action] = []
    for action in held_back:
        if isinstance(action, act.Launch):
            if slices := tuple(each for each in action.slices if each.id not in released):
                wanted.append(structs.replace(action, slices=slices))
        elif isinstance(action, act.Start):
            if action.attempt not in stopped and not any(each.id in released for each in action.slices):
                wanted.append(action)
        else:
            wanted.append(action)
    return wanted
