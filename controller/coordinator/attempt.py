"""One attempt, as the coordinator sees it: who has which rank, who has exited, and how far it has come."""

import asyncio
from collections.abc import Callable

from sliceway.controller.context import Context
from sliceway.controller.coordinator.checkpoint_scan import steps_of
from sliceway.controller.coordinator.connection import AgentConnection
from sliceway.controller.coordinator.save_plan import SavePlanner
from sliceway.controller.pods.slot import PodSlot
from sliceway.render.environment import Gang
from sliceway.render.resolved_job import ResolvedJob
from sliceway.scheduler import events as ev
from sliceway.scheduler.model.job import Job
from sliceway.scheduler.model.stages import Stage
from sliceway.worker.protocol import coordinator_pb2 as pb

# The first and the last few ranks report progress: programs log from one end or the other.
REPORTERS = 4
# Crashes that arrive this close together are compared, to find the one that came first.
CRASH_WINDOW = 0.05
LONGEST_OUTPUT = 2000


class Run:
    def __init__(
        self,
        context: Context,
        job: Job,
        resolved: ResolvedJob,
        slices: list[list[PodSlot]],
        watch: pb.CheckpointLayout | None,
        resume: tuple[int, str] | None,
        completed: Callable[[], None],
    ) -> None:
        self.number = job.attempt
        self.slices = slices
        self.saves = SavePlanner(self.number, self._all_links)
        self._context, self._job, self._resolved = context, job, resolved
        self._watch, self._resume, self._completed = watch, resume, completed
        self._workers = len(resolved.template.workers)
        self._world = sum(map(len, slices)) * self._workers
        self._gang: Gang | None = None
        self._succeeded: set[int] = set()
        self._first_crash: tuple[float, ev.Crashed] | None = None
        self._saving: asyncio.Task[None] | None = None
        for node, slot in enumerate(slot for slots in slices for slot in slots):
            slot.first_rank = node * self._workers

    async def start_all(self) -> None:
        for index in range(len(self.slices)):
            self.start_slice(index)
            if index % 8 == 7:
                await asyncio.sleep(0)  # lets the orders go out, and other jobs be served

    def start_latecomer(self, slot: PodSlot) -> None:
        if slot.first_rank >= 0:
            self.start_slice(slot.first_rank // self._workers // len(self.slices[0]))

    def start_slice(self, index: int) -> None:
        """Start those of its agents that have not been told yet."""
        job, slots = self._job, self.slices[index]
        if job.attempt != self.number or job.stage not in (Stage.RUNNING, Stage.SAVING):
            return
        if not any(link and link.started < self.number for slot in slots for link in slot.links):
            return
        progress = self._resolved.spec.progress
        pattern = progress.log_pattern if progress and progress.log_pattern else ""
        for slot, environments in zip(slots, self._environments().environments(index), strict=True):
            for link, env in zip(slot.links, environments, strict=True):
                if link and link.started < self.number:
                    rank, order = slot.first_rank + link.worker, pb.Order()
                    order.start.attempt = link.started = self.number
                    order.start.env.update(env)
                    if min(rank, self._world - 1 - rank) < REPORTERS:
                        order.start.reports, order.start.log_pattern = True, pattern
                    if rank == 0 and self._watch:
                        order.start.watch.CopyFrom(self._watch)
                    link.send(order)

    def save(self) -> None:
        self._saving = self._context.spawn(self.saves.save_and_hold(self._job.unrestorable))

    def end(self) -> None:
        if self._saving:
            self._saving.cancel()

    def exited(self, slot: PodSlot, worker: int, code: int, output: str, at: float) -> None:
        """A worker ended without being asked to."""
        rank = slot.first_rank + worker
        if slot.first_rank < 0 or rank in self._succeeded:
            return
        if code == 0:
            self._succeeded.add(rank)
            if len(self._succeeded) == self._world:
                self._completed()
            return
        crash = ev.Crashed(self._job.id, self.number, slot.host, rank, code, output[-LONGEST_OUTPUT:])
        if self._first_crash is None:
            asyncio.get_running_loop().call_later(CRASH_WINDOW, self.report_crash)
        if self._first_crash is None or at < self._first_crash[0]:
            self._first_crash = (at, crash)

    def report_crash(self) -> None:
        if self._first_crash:
            self._context.driver.tell(self._first_crash[1])

    def progressed(self, progress: pb.Progress) -> None:
        job, saves, driver = self._job, self.saves, self._context.driver
        if (
            progress.attempt != self.number
            or job.attempt != self.number
            or progress.step < saves.progress.step
        ):
            return
        if progress.step == saves.progress.step and saves.progress.can_save > progress.can_save:
            return
        # A worker reports its first step just before it first asks whether to save.
        progress.can_save |= saves.progress.can_save
        saves.progress = progress
        driver.tell(ev.Progressed(job.id, self.number, progress.step, progress.can_save))
        if job.id in driver.core.jobs and (
            every := saves.needs_plan(driver.core.save_interval(job.id, driver.core.state.now))
        ):
            self._context.spawn(saves.save_every(every, job.checkpoint_step or 0))

    def found(self, checkpoints: pb.Checkpoints) -> None:
        job, progress, tell = self._job, self.saves.progress, self._context.driver.tell
        steps = steps_of(checkpoints)
        tell(ev.CheckpointsListed(job.id, self.number, steps))
        if usable := [step for step in steps or () if step not in job.unrestorable]:
            step, last = max(usable), self.saves.last_step
            lag = max(0, progress.step - step) * max(0, progress.step_seconds)
            blocked = max(0, progress.save_seconds)
            tell(ev.Saved(job.id, self.number, step, lag, blocked, final=last is not None and step >= last))

    def _environments(self) -> Gang:
        if self._gang is None:
            hosts = self._context.nodes.hosts
            peers = [[self._resolved.peer(b.ip, hosts.get(b.host)) for b in slots] for slots in self.slices]
            self._gang = self._resolved.gang(self.number, peers, self._resume)
        return self._gang

    def _all_links(self) -> list[AgentConnection] | None:
        links = [link for slots in self.slices for slot in slots for link in slot.links if link]
        return links if len(links) == self._world else None
