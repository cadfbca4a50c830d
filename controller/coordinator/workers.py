"""A job's workers: the core's actions become orders to agents, and agents' reports become events."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence

from sliceway.controller.context import Context
from sliceway.controller.coordinator.attempt import Run
from sliceway.controller.coordinator.checkpoint_scan import Scanner, steps_of
from sliceway.controller.coordinator.connection import AgentConnection
from sliceway.controller.coordinator.stack_dumps import Stacks
from sliceway.controller.pods import slot as pod_status
from sliceway.controller.pods.reconciler import PodReconciler
from sliceway.controller.pods.slot import PodSlot
from sliceway.controller.runtime.work_queue import pause
from sliceway.kube.objects import Pod
from sliceway.render.resolved_job import ResolvedJob
from sliceway.scheduler import events as ev
from sliceway.scheduler.model.job import Cause, Job, ScanState
from sliceway.scheduler.model.slices import Slice, SlicePhase
from sliceway.scheduler.model.stages import Stage
from sliceway.worker.protocol import coordinator_pb2 as pb

LAST_SCAN_SECONDS = 5
SCAN_SECONDS = 90


class WorkerGroup:
    def __init__(
        self,
        context: Context,
        job: Job,
        resolved: ResolvedJob,
        slots: PodReconciler,
        changed: Callable[[], None],
    ) -> None:
        self.slots = slots
        self.obstacle = ""  # why the job is not starting, if the cluster or an agent says
        self.stacks = Stacks()
        self.resume_path = ""
        self._context, self._job, self._resolved, self._changed = context, job, resolved, changed
        self._tell = context.driver.tell
        self._scanner = Scanner(resolved)
        self._run: Run | None = None
        self._stop: pb.Stop | None = None
        self._stopping: set[PodSlot] | None = None  # those that have not confirmed it
        self._silent = Counter[str]()  # berths, by host

    # The core's actions.

    def launch(self, slices: Sequence[Slice]) -> None:
        self.slots.launch(slices)
        # Pods carry over when a host is swapped, and what befell them was told of the old slice.
        for slot in (slot for slice_ in slices for slot in self.slots.of(slice_)):
            if slot.pod:
                self.pod_changed(slot, slot.pod)

    def start(self, attempt: int, resume_step: int | None) -> None:
        job = self._job
        if job.attempt != attempt or job.stage not in (Stage.RUNNING, Stage.SAVING):
            return
        self._stop, self.obstacle = None, ""
        for slot in self.slots.by_key.values():
            slot.first_rank = -1
        slices = [self.slots.of(slice_) for slice_ in job.slices]
        resume = None if resume_step is None else (resume_step, self.resume_path)
        self._run = Run(
            self._context, job, self._resolved, slices, self._scanner.layout, resume, self._complete
        )
        self._context.spawn(self._run.start_all())
        self.slots.relabel()
        # A worker without an agent may have ended already, and after a change of leader so may any.
        for slot in (slot for slots in slices for slot in slots):
            if not self._resolved.has_agent:
                self._read_exits(slot)
            for link in slot.links:
                if link and link.state.attempt == attempt:
                    self._state_changed(slot, link)

    def save(self, attempt: int) -> None:
        if self._run and self._run.number == attempt:
            self._run.save()

    def stop(self, attempt: int, grace: float) -> None:
        if self._run:
            self._run.end()
        hung = self._job.current.cause is Cause.HANG
        self._stop = pb.Stop(attempt=attempt, grace_seconds=grace, dump_stacks=hung)
        order = pb.Order(stop=self._stop)
        self._stopping = set()
        # Without an agent, the workers stop when their pods are released.
        for slot in self.slots.by_key.values() if self._resolved.has_agent else ():
            for link in slot.links:
                if link and link.busy:
                    link.send(order)
            if self._may_be_working(slot):
                self._stopping.add(slot)
        self._report_if_stopped()

    def give_up_stop(self, attempt: int) -> None:
        for slot in self._stopping or ():
            why = f"the worker in pod {slot.name} on {slot.host} did not stop"
            self._tell(ev.SliceLost(self._job.id, slot.slice.id, why, rejected_by=slot.host))
        self._stopping = None
        self._tell(ev.Stopped(self._job.id, attempt))

    def scan(self, attempt: int) -> None:
        self._context.spawn(self._scan(attempt))

    def release(self, slices: Sequence[Slice]) -> None:
        if self._job.finished and self._run:
            self._run.end()
        for slot in self.slots.release(slices):
            self._set_silent(slot, False)
            for link in slot.links:
                if link:
                    self._send_away(link)
            self.slots.dismiss(slot)

    def review(self) -> None:
        """The core has changed its mind about the job, and may have given up on some hosts."""
        if self._stopping:
            self._stopping = {slot for slot in self._stopping if slot.connected or self._may_be_working(slot)}
            self._report_if_stopped()

    def expect_agents(self) -> None:
        """After a change of leader, every agent is silent until it has come back."""
        for slot in self.slots.by_key.values():
            if self._resolved.has_agent and slot.slice.pods is SlicePhase.READY:
                self._set_silent(slot, True)

    # Pods.

    def pod_changed(self, slot: PodSlot, pod: Pod) -> None:
        if slot.released:
            self.slots.dismiss(slot)
        elif lost := pod_status.disruption(slot, pod):
            self._tell(lost)
        elif pod.status.phase == "Pending":
            if (obstacle := pod_status.obstacle(pod)) and obstacle != self.obstacle:
                self.obstacle = obstacle
                self._changed()
        else:
            self._read_exits(slot)
        self._confirm_stop(slot)

    def pod_deleted(self, slot: PodSlot) -> None:
        self.slots.vanished(slot)
        self._set_silent(slot, False)
        for link in slot.links:
            if link:
                # With its pod forced out of the API, nothing else may ever tell this worker to stop.
                link.send(pb.Order(stop=pb.Stop(attempt=link.started)))
        self._confirm_stop(slot)

    def _read_exits(self, slot: PodSlot) -> None:
        pod, has_agent = slot.pod, self._resolved.has_agent
        if pod is None or pod_status.disruption(slot, pod):
            return
        exits = pod_status.worker_exits(pod, self._resolved.template.worker_names)
        run = self._run if self._run and self._job.stage in (Stage.RUNNING, Stage.SAVING) else None
        for worker, end in enumerate(exits):
            if end and run:
                # An agent never ends by itself, so its container's end is a crash whatever the code.
                code, at = (
                    end.exit_code or int(has_agent),
                    end.finished_at.timestamp() if end.finished_at else 0,
                )
                output = end.message or ("out of memory" if end.reason == "OOMKilled" else "")
                run.exited(slot, worker, code, output, at)
        ended = next((end for end in exits if end), None)
        if ended and has_agent:
            why = (
                f"its container exited with code {ended.exit_code} ({ended.reason}): {ended.message.strip()}"
            )
        elif ended or not (why := pod_status.failed_start(pod) or ""):
            self.slots.set_ready(slot, slot.connected if has_agent else True)
            return
        if run:
            run.report_crash()
        self._tell(
            ev.SliceLost(self._job.id, slot.slice.id, f"pod {slot.name}: {why}"[:2000], own_fault=True)
        )

    # Agents.

    def berth_of(self, hello: pb.Hello) -> PodSlot | None:
        slot = self.slots.by_name.get(hello.pod)
        return slot if slot and slot.uid == hello.pod_uid != "" and hello.worker < len(slot.links) else None

    def attach(self, slot: PodSlot, link: AgentConnection) -> None:
        if earlier := slot.links[link.worker]:
            earlier.hang_up()
        slot.links[link.worker], slot.ip = link, link.ip
        if self._stop and link.busy:
            link.send(pb.Order(stop=pb.Stop(attempt=link.started, grace_seconds=self._stop.grace_seconds)))
        if slot.released:
            self._send_away(link)
        elif self._run and link.started < self._run.number:
            self._run.start_latecomer(slot)
        if slot.connected:
            self._set_silent(slot, False)
            self.slots.set_ready(slot, True)
        self._state_changed(slot, link)

    def detach(self, slot: PodSlot, link: AgentConnection) -> None:
        self._scanner.lost(link)
        if self._run:
            self._run.saves.lost(link)
        if slot.links[link.worker] is link:
            slot.links[link.worker] = None
            self.slots.set_ready(slot, False)
            # Until its slice is ready, the launch's own deadline covers a pod.
            if slot.uid and not slot.released and slot.slice.pods is SlicePhase.READY:
                self._set_silent(slot, True)
            self._confirm_stop(slot)

    def receive(self, slot: PodSlot, link: AgentConnection, report: pb.Report) -> None:
        run = self._run if slot.first_rank >= 0 else None
        match report.WhichOneof("kind"):
            case "state":
                link.state = report.state
                self._state_changed(slot, link)
            case "checkpoints" if report.checkpoints.scan:
                self._scanner.answered(link, report.checkpoints)
            case "checkpoints" if run and report.checkpoints.attempt == run.number and not self._job.stopped:
                run.found(report.checkpoints)
            case "progress" if run:
                run.progressed(report.progress)
            case "vote" if run:
                run.saves.voted(link, report.vote)

    def _state_changed(self, slot: PodSlot, link: AgentConnection) -> None:
        state, run, job = link.state, self._run, self._job
        if state.stacks and state.attempt == job.attempt:
            self._keep_stacks(slot, link)
        if state.terminating and not slot.released:
            why = f"pod {slot.name} on {slot.host} was told to end"
            self._tell(ev.SliceLost(job.id, slot.slice.id, why, graceful=state.running and not state.exited))
        elif run and state.attempt == run.number and state.exited:
            if state.asked and job.stage is Stage.RUNNING and job.attempt == run.number:
                self._tell(ev.SliceLost(job.id, slot.slice.id, f"the worker in pod {slot.name} was stopped"))
            elif not state.asked and (state.exit_code or not state.running):
                run.exited(slot, link.worker, state.exit_code, state.output, state.exited_at)
        self._confirm_stop(slot)

    def _keep_stacks(self, slot: PodSlot, link: AgentConnection) -> None:
        heading = f"--- rank {slot.first_rank + link.worker} on {slot.host}\n"
        if self.stacks.add(link.state.attempt, heading, link.state.stacks):
            self._changed()

    def _set_silent(self, slot: PodSlot, silent: bool) -> None:
        if slot.silent != silent:
            slot.silent = silent
            self._silent[slot.host] += 1 if silent else -1
            if not self._silent[slot.host]:
                del self._silent[slot.host]
                self._tell(ev.AgentReconnected(self._job.id, slot.host))
            elif silent:
                self._tell(ev.AgentDisconnected(self._job.id, slot.host))

    def _send_away(self, link: AgentConnection) -> None:
        if self._job.finished and not self._job.deleted:
            link.send(pb.Order(finish=pb.Finish(exit_code=int(self._job.stage is not Stage.SUCCEEDED))))

    # Stops and scans.

    def _may_be_working(self, slot: PodSlot) -> bool:
        if any(link and link.busy for link in slot.links):
            return True
        if slot.connected or slot.pod is None or slot.pod.finished or slot.released:
            return False
        slice_, fleet = slot.slice, self._context.driver.core.state.fleet
        written_off = (
            slice_ in self._job.lost or self._context.nodes.is_down(slot.host) or slot.host in fleet.set_aside
        )
        return slice_.pods is SlicePhase.READY and not written_off

    def _confirm_stop(self, slot: PodSlot) -> None:
        if self._stopping and slot in self._stopping and not self._may_be_working(slot):
            self._stopping.remove(slot)
            self._report_if_stopped()

    def _report_if_stopped(self) -> None:
        if self._stop and self._stopping is not None and not self._stopping:
            self._stopping = None
            self._context.spawn(self._after_last_scan(ev.Stopped(self._job.id, self._stop.attempt)))

    def _complete(self) -> None:
        self._context.spawn(self._after_last_scan(ev.Completed(self._job.id, self._job.attempt)))

    async def _after_last_scan(self, event: ev.Event) -> None:
        """A save that committed at the last moment must not be booked as lost work."""
        run, link = self._run, self._scanning_link(0)
        if (
            run
            and link
            and self._scanner.layout
            and (found := await self._scanner.scan(link, LAST_SCAN_SECONDS))
        ):
            run.found(found)
        self._tell(event)

    async def _scan(self, attempt: int) -> None:
        job, tries = self._job, 0
        while job.stage is Stage.LAUNCHING and job.scan is ScanState.ASKED and job.attempt == attempt:
            link = self._scanning_link(tries)
            found = await self._scanner.scan(link, SCAN_SECONDS) if link else None
            # Starting over because a bucket was briefly unreadable would throw the job's work away.
            if not self._resolved.has_agent or (found and (found.known or job.checkpoint_step is None)):
                paths = tuple(each.path for each in found.committed) if found else ()
                self._tell(ev.CheckpointsListed(job.id, attempt, steps_of(found) if found else None, paths))
                return
            if found:
                self.obstacle = f"cannot list its checkpoints: {found.problem}"[:500]
                self._changed()
            await asyncio.sleep(pause(tries := tries + 1))

    def _scanning_link(self, tries: int) -> AgentConnection | None:
        """Rank 0's if it will do, then others in turn."""
        slices = [slice_ for slice_ in self._job.slices[:4] if slice_ not in self._job.lost]
        links = [link for slice_ in slices for slot in self.slots.of(slice_) for link in slot.links if link]
        return links[tries % len(links)] if links else None
