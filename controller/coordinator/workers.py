"""A job's workers: the core's actions become orders to agents, and agents' reports become events."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence

from sliceway.controller.context import Context
from sliceway.controller.coordinator.attempt import Run
from sliceway.controller.coordinator.checkpoint_scan import Scanner, steps_of
from sliceway.controller.coordinator.connection import Link
from sliceway.controller.coordinator.stack_dumps import Stacks
from sliceway.controller.pods import slot as pod_status
from sliceway.controller.pods.reconciler import Berths
from sliceway.controller.pods.slot import Berth
from sliceway.controller.runtime.work_queue import pause
from sliceway.kube.objects import Pod
from sliceway.render.resolved_job import Blueprint
from sliceway.scheduler import events as ev
from sliceway.scheduler.model.job import Cause, Job, ScanState
from sliceway.scheduler.model.slices import Pods, Slice
from sliceway.scheduler.model.stages import Stage
from sliceway.worker.protocol import coordinator_pb2 as pb

LAST_SCAN_SECONDS = 5
SCAN_SECONDS = 90


class Crew:
    def __init__(
        self, context: Context, job: Job, blueprint: Blueprint, berths: Berths, changed: Callable[[], None]
    ) -> None:
        self.berths = berths
        self.obstacle = ""  # why the job is not starting, if the cluster or an agent says
        self.stacks = Stacks()
        self.resume_path = ""
        self._context, self._job, self._blueprint, self._changed = context, job, blueprint, changed
        self._tell = context.driver.tell
        self._scanner = Scanner(blueprint)
        self._run: Run | None = None
        self._stop: pb.Stop | None = None
        self._stopping: set[Berth] | None = None  # those that have not confirmed it
        self._silent = Counter[str]()  # berths, by host

    # The core's actions.

    def launch(self, slices: Sequence[Slice]) -> None:
        self.berths.launch(slices)
        # Pods carry over when a host is swapped, and what befell them was told of the old slice.
        for berth in (berth for piece in slices for berth in self.berths.of(piece)):
            if berth.pod:
                self.pod_changed(berth, berth.pod)

    def start(self, attempt: int, resume_step: int | None) -> None:
        job = self._job
        if job.attempt != attempt or job.stage not in (Stage.RUNNING, Stage.SAVING):
            return
        self._stop, self.obstacle = None, ""
        for berth in self.berths.by_key.values():
            berth.first_rank = -1
        slices = [self.berths.of(piece) for piece in job.slices]
        resume = None if resume_step is None else (resume_step, self.resume_path)
        self._run = Run(
            self._context, job, self._blueprint, slices, self._scanner.layout, resume, self._complete
        )
        self._context.spawn(self._run.start_all())
        self.berths.relabel()
        # A worker without an agent may have ended already, and after a change of leader so may any.
        for berth in (berth for berths in slices for berth in berths):
            if not self._blueprint.has_agent:
                self._read_exits(berth)
            for link in berth.links:
                if link and link.state.attempt == attempt:
                    self._state_changed(berth, link)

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
        for berth in self.berths.by_key.values() if self._blueprint.has_agent else ():
            for link in berth.links:
                if link and link.busy:
                    link.send(order)
            if self._may_be_working(berth):
                self._stopping.add(berth)
        self._report_if_stopped()

    def give_up_stop(self, attempt: int) -> None:
        for berth in self._stopping or ():
            why = f"the worker in pod {berth.name} on {berth.host} did not stop"
            self._tell(ev.SliceLost(self._job.id, berth.slice.id, why, rejected_by=berth.host))
        self._stopping = None
        self._tell(ev.Stopped(self._job.id, attempt))

    def scan(self, attempt: int) -> None:
        self._context.spawn(self._scan(attempt))

    def release(self, slices: Sequence[Slice]) -> None:
        if self._job.finished and self._run:
            self._run.end()
        for berth in self.berths.release(slices):
            self._set_silent(berth, False)
            for link in berth.links:
                if link:
                    self._send_away(link)
            self.berths.dismiss(berth)

    def review(self) -> None:
        """The core has changed its mind about the job, and may have given up on some hosts."""
        if self._stopping:
            self._stopping = {
                berth for berth in self._stopping if berth.connected or self._may_be_working(berth)
            }
            self._report_if_stopped()

    def expect_agents(self) -> None:
        """After a change of leader, every agent is silent until it has come back."""
        for berth in self.berths.by_key.values():
            if self._blueprint.has_agent and berth.slice.pods is Pods.READY:
                self._set_silent(berth, True)

    # Pods.

    def pod_changed(self, berth: Berth, pod: Pod) -> None:
        if berth.released:
            self.berths.dismiss(berth)
        elif lost := pod_status.disruption(berth, pod):
            self._tell(lost)
        elif pod.status.phase == "Pending":
            if (obstacle := pod_status.obstacle(pod)) and obstacle != self.obstacle:
                self.obstacle = obstacle
                self._changed()
        else:
            self._read_exits(berth)
        self._confirm_stop(berth)

    def pod_deleted(self, berth: Berth) -> None:
        self.berths.vanished(berth)
        self._set_silent(berth, False)
        for link in berth.links:
            if link:
                # With its pod forced out of the API, nothing else may ever tell this worker to stop.
                link.send(pb.Order(stop=pb.Stop(attempt=link.started)))
        self._confirm_stop(berth)

    def _read_exits(self, berth: Berth) -> None:
        pod, has_agent = berth.pod, self._blueprint.has_agent
        if pod is None or pod_status.disruption(berth, pod):
            return
        exits = pod_status.worker_exits(pod, self._blueprint.template.worker_names)
        run = self._run if self._run and self._job.stage in (Stage.RUNNING, Stage.SAVING) else None
        for worker, end in enumerate(exits):
            if end and run:
                # An agent never ends by itself, so its container's end is a crash whatever the code.
                code, at = (
                    end.exit_code or int(has_agent),
                    end.finished_at.timestamp() if end.finished_at else 0,
                )
                output = end.message or ("out of memory" if end.reason == "OOMKilled" else "")
                run.exited(berth, worker, code, output, at)
        ended = next((end for end in exits if end), None)
        if ended and has_agent:
            why = (
                f"its container exited with code {ended.exit_code} ({ended.reason}): {ended.message.strip()}"
            )
        elif ended or not (why := pod_status.failed_start(pod) or ""):
            self.berths.set_ready(berth, berth.connected if has_agent else True)
            return
        if run:
            run.report_crash()
        self._tell(
            ev.SliceLost(self._job.id, berth.slice.id, f"pod {berth.name}: {why}"[:2000], own_fault=True)
        )

    # Agents.

    def berth_of(self, hello: pb.Hello) -> Berth | None:
        berth = self.berths.by_name.get(hello.pod)
        return (
            berth if berth and berth.uid == hello.pod_uid != "" and hello.worker < len(berth.links) else None
        )

    def attach(self, berth: Berth, link: Link) -> None:
        if earlier := berth.links[link.worker]:
            earlier.hang_up()
        berth.links[link.worker], berth.ip = link, link.ip
        if self._stop and link.busy:
            link.send(pb.Order(stop=pb.Stop(attempt=link.started, grace_seconds=self._stop.grace_seconds)))
        if berth.released:
            self._send_away(link)
        elif self._run and link.started < self._run.number:
            self._run.start_latecomer(berth)
        if berth.connected:
            self._set_silent(berth, False)
            self.berths.set_ready(berth, True)
        self._state_changed(berth, link)

    def detach(self, berth: Berth, link: Link) -> None:
        self._scanner.lost(link)
        if self._run:
            self._run.saves.lost(link)
        if berth.links[link.worker] is link:
            berth.links[link.worker] = None
            self.berths.set_ready(berth, False)
            # Until its slice is ready, the launch's own deadline covers a pod.
            if berth.uid and not berth.released and berth.slice.pods is Pods.READY:
                self._set_silent(berth, True)
            self._confirm_stop(berth)

    def receive(self, berth: Berth, link: Link, report: pb.Report) -> None:
        run = self._run if berth.first_rank >= 0 else None
        match report.WhichOneof("kind"):
            case "state":
                link.state = report.state
                self._state_changed(berth, link)
            case "checkpoints" if report.checkpoints.scan:
                self._scanner.answered(link, report.checkpoints)
            case "checkpoints" if run and report.checkpoints.attempt == run.number and not self._job.stopped:
                run.found(report.checkpoints)
            case "progress" if run:
                run.progressed(report.progress)
            case "vote" if run:
                run.saves.voted(link, report.vote)

    def _state_changed(self, berth: Berth, link: Link) -> None:
        state, run, job = link.state, self._run, self._job
        if state.stacks and state.attempt == job.attempt:
            self._keep_stacks(berth, link)
        if state.terminating and not berth.released:
            why = f"pod {berth.name} on {berth.host} was told to end"
            self._tell(ev.SliceLost(job.id, berth.slice.id, why, graceful=state.running and not state.exited))
        elif run and state.attempt == run.number and state.exited:
            if state.asked and job.stage is Stage.RUNNING and job.attempt == run.number:
                self._tell(
                    ev.SliceLost(job.id, berth.slice.id, f"the worker in pod {berth.name} was stopped")
                )
            elif not state.asked and (state.exit_code or not state.running):
                run.exited(berth, link.worker, state.exit_code, state.output, state.exited_at)
        self._confirm_stop(berth)

    def _keep_stacks(self, berth: Berth, link: Link) -> None:
        heading = f"--- rank {berth.first_rank + link.worker} on {berth.host}\n"
        if self.stacks.add(link.state.attempt, heading, link.state.stacks):
            self._changed()

    def _set_silent(self, berth: Berth, silent: bool) -> None:
        if berth.silent != silent:
            berth.silent = silent
            self._silent[berth.host] += 1 if silent else -1
            if not self._silent[berth.host]:
                del self._silent[berth.host]
                self._tell(ev.Heard(self._job.id, berth.host))
            elif silent:
                self._tell(ev.Silent(self._job.id, berth.host))

    def _send_away(self, link: Link) -> None:
        if self._job.finished and not self._job.deleted:
            link.send(pb.Order(finish=pb.Finish(exit_code=int(self._job.stage is not Stage.SUCCEEDED))))

    # Stops and scans.

    def _may_be_working(self, berth: Berth) -> bool:
        if any(link and link.busy for link in berth.links):
            return True
        if berth.connected or berth.pod is None or berth.pod.finished or berth.released:
            return False
        piece, fleet = berth.slice, self._context.driver.core.state.fleet
        written_off = (
            piece in self._job.lost
            or self._context.nodes.is_down(berth.host)
            or berth.host in fleet.set_aside
        )
        return piece.pods is Pods.READY and not written_off

    def _confirm_stop(self, berth: Berth) -> None:
        if self._stopping and berth in self._stopping and not self._may_be_working(berth):
            self._stopping.remove(berth)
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
            if not self._blueprint.has_agent or (found and (found.known or job.checkpoint_step is None)):
                self._tell(ev.Scanned(job.id, attempt, steps_of(found) if found else None))
                paths = {each.step: each.path for each in found.committed} if found else {}
                self.resume_path = paths.get(
                    -1 if job.resume_step is None else job.resume_step, self.resume_path
                )
                return
            if found:
                self.obstacle = f"cannot list its checkpoints: {found.problem}"[:500]
                self._changed()
            await asyncio.sleep(pause(tries := tries + 1))

    def _scanning_link(self, tries: int) -> Link | None:
        """Rank 0's if it will do, then others in turn."""
        slices = [piece for piece in self._job.slices[:4] if piece not in self._job.lost]
        links = [link for piece in slices for berth in self.berths.of(piece) for link in berth.links if link]
        return links[tries % len(links)] if links else None
