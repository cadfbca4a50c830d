"""Runs one pod on a stand-in node: admits it, starts and stops it, writes its status, and deletes it."""

import asyncio
import logging
import math
import shutil
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from sliceway.devcluster.standin import fit
from sliceway.devcluster.standin.agents import Agents
from sliceway.devcluster.standin.api import RetryingRequests, now
from sliceway.devcluster.standin.container import Container
from sliceway.devcluster.standin.node import Addresses, StandInNode
from sliceway.devcluster.standin.sandbox import Sandbox
from sliceway.kube import paths
from sliceway.kube.client import Client, Json
from sliceway.kube.objects import Pod

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class SharedResources:
    """What all pods share."""

    client: Client
    requests: RetryingRequests
    addresses: Addresses
    state: Path
    ram: Path  # holds pods' memory volumes
    agents: Agents  # those of hollow pods


class PodWorker(ABC):
    """What a kubelet does for any pod, whatever stands in for its containers."""

    def __init__(self, shared: SharedResources, host: StandInNode, pod: Pod) -> None:
        self.host = host
        self.pod = pod
        self._shared = shared
        self._path = paths.pods(pod.metadata.namespace, pod.metadata.name)
        self._loop = asyncio.get_running_loop()
        self._ip = ""
        self._start_time = ""
        self._began = math.inf
        self._phase = "Pending"
        self._failure: fit.Refusal | None = None  # why the node ended it
        self._stopping = asyncio.Event()
        self._deleted = asyncio.Event()
        self._gone = False
        self._deadline: asyncio.TimerHandle | None = None
        self._transitions: dict[tuple[str, bool], str] = {}

    async def run(self) -> None:
        """Returns once the pod is out of the API and off the node."""
        self.update(self.pod)
        try:
            await self.host.alive.wait()
            if not self.pod.finished and not self._stopping.is_set():
                await self._admit_and_run()
        except Exception as error:
            log.exception("pod %s could not be run", self.pod.metadata.name)
            self._phase = "Failed"
            self._failure = fit.Refusal("Error", f"the stand-in node failed: {error!r}")
            await self._report()

        await self._deleted.wait()
        # With no grace left, the API server removes it unasked.
        if not self._gone and self.pod.metadata.deletion_grace_period_seconds:
            client = self._shared.client
            uid = self.pod.metadata.uid
            await self._shared.requests.send(lambda: client.delete(self._path, uid, 0), self.host.alive)
        self._clean_up()

    def update(self, pod: Pod) -> None:
        self.pod = pod
        if pod.metadata.deletion_timestamp:
            self._deleted.set()
            self._stop(pod.metadata.deletion_grace_period_seconds or 0)
        elif pod.spec.active_deadline_seconds and self._start_time and not self._stopping.is_set():
            if self._deadline:
                self._deadline.cancel()
            self._deadline = self._loop.call_at(self._began + pod.spec.active_deadline_seconds, self._expire)

    def node_failed(self) -> None:
        """Kills the pod. Its status is written only when the node is repaired."""
        if self.host.held.pop(self.pod.metadata.uid, None) is not None:
            self._failure = fit.Refusal("NodeLost", "The node failed while the pod was running")
            self._stop(0)

    def shut_down(self, grace: float) -> None:
        """Its node is shutting down gracefully, and allows it this many seconds at most."""
        if self.pod.metadata.uid in self.host.held and not self._stopping.is_set():
            self._failure = fit.Refusal(
                "Terminated", "Pod was terminated in response to imminent node shutdown."
            )
            self._stop(min(grace, self._grace()))

    def _grace(self) -> float:
        """The pod's own grace period."""
        return math.inf

    def forget(self) -> None:
        """Kills the pod, which is no longer in the API."""
        self._gone = True
        self.host.held.pop(self.pod.metadata.uid, None)
        self._deleted.set()
        self._stop(0)

    async def _admit_and_run(self) -> None:
        wanted = fit.requests(self.pod)
        uid = self.pod.metadata.uid
        refusal = await self._mismatch() or fit.shortage(wanted, self.host, self.host.held.values())
        if self.host.shutting_down:
            refusal = fit.Refusal("NodeShutdown", "Pod was rejected as the node is shutting down.")
        if self._stopping.is_set():
            return
        self._start_time = now()
        self._began = self._loop.time()
        if refusal:
            self._phase = "Failed"
            self._failure = fit.Refusal(refusal.reason, f"Pod was rejected: {refusal.message}")
        else:
            self._ip = self.host.ip if self.pod.spec.host_network else self._shared.addresses.take()
            self.host.held[uid] = wanted
            self.update(self.pod)
            try:
                succeeded = await self._run()
            finally:
                self.host.held.pop(uid, None)
            self._phase = "Succeeded" if succeeded and not self._failure else "Failed"
        await self._report_end()

    async def _mismatch(self) -> fit.Refusal | None:
        return None

    @abstractmethod
    async def _run(self) -> bool:
        """Returns whether the pod succeeded."""

    @abstractmethod
    def _stop(self, grace: float | None) -> None:
        """None is the pod's own grace period."""

    def _expire(self) -> None:
        if self.pod.metadata.uid in self.host.held and not self._stopping.is_set():
            message = "Pod was active on the node longer than the specified deadline"
            self._failure = fit.Refusal("DeadlineExceeded", message)
            self._stop(None)

    async def _report_end(self) -> None:
        if not self._deleted.is_set():
            await self._report()

    async def _report(self) -> None:
        async def write() -> None:
            if not self._gone:
                # With the UID, a later pod of the same name refuses the write.
                patch = {"metadata": {"uid": self.pod.metadata.uid}, "status": self._status()}
                await self._shared.client.patch(f"{self._path}/status", patch, type=bytes)

        await self._shared.requests.send(write, self.host.alive)

    def _status(self) -> Json:
        status: Json = {"phase": self._phase, "startTime": self._start_time or None, "hostIP": self.host.ip}
        if self._failure:
            status |= {"reason": self._failure.reason, "message": self._failure.message}
        if self._ip:
            containers = self._container_statuses()
            ready = self._phase == "Running" and all(
                each["ready"] for each in containers["containerStatuses"]
            )
            truths = {
                "PodScheduled": True,
                "Initialized": self._phase != "Pending",
                "ContainersReady": ready,
                "Ready": ready,
            }
            conditions = [
                {
                    "type": name,
                    "status": str(truth),
                    "lastTransitionTime": self._transitions.setdefault((name, truth), now()),
                }
                for name, truth in truths.items()
            ]
            status |= {
                "podIP": self._ip,
                "podIPs": [{"ip": self._ip}],
                "conditions": conditions,
                **containers,
            }
        return status

    @abstractmethod
    def _container_statuses(self) -> Json: ...

    def _clean_up(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        if self._ip and self._ip != self.host.ip:
            self._shared.addresses.give_back(self._ip)


class ProcessPod(PodWorker):
    """A pod whose containers are local processes."""

    def __init__(self, shared: SharedResources, host: StandInNode, pod: Pod) -> None:
        super().__init__(shared, host, pod)
        self.containers: dict[str, Container] = {}
        self._whole: Json = {}
        self._folder = shared.state / "pods" / pod.metadata.uid
        self._ram = shared.ram / pod.metadata.uid
        self._changed = asyncio.Event()
        self._finishing = False
        self._kill_timer: asyncio.TimerHandle | None = None

    async def ended(self) -> None:
        """Waits until none of its processes is left, and frees its memory volumes."""
        for container in self.containers.values():
            await container.ended()
        # A kubelet frees a memory volume when the pod's last container ends, and a dead host loses it.
        shutil.rmtree(self._ram, ignore_errors=True)

    async def _mismatch(self) -> fit.Refusal | None:
        whole = await self._shared.requests.send(lambda: self._shared.client.get(self._path))
        await self.host.alive.wait()
        if whole is None or whole["metadata"]["uid"] != self.pod.metadata.uid:
            self.forget()
            return None
        self._whole = whole
        return fit.mismatch(whole["spec"], self.host.node, ("NoExecute",))

    async def _run(self) -> bool:
        shared = self._shared
        spec = self._whole["spec"]
        sandbox = Sandbox(
            shared.client,
            self._whole,
            self.host,
            self._ip,
            self._folder,
            self._ram,
            shared.state,
        )
        policy = spec["restartPolicy"]
        init_policy = "Never" if policy == "Never" else "OnFailure"
        for section, default in (("initContainers", init_policy), ("containers", policy)):
            for each in spec.get(section, ()):
                container = Container(
                    each, each.get("restartPolicy", default), self._folder, self._changed.set
                )
                self.containers[container.name] = container

        self._changed.set()
        try:
            async with asyncio.TaskGroup() as reporting:
                reporter = reporting.create_task(self._report_changes())
                await self._run_containers(sandbox)
                await self.ended()
                # Not cancelled, so that a write in flight cannot land after the final one.
                self._finishing = True
                self._changed.set()
                self.host.held.pop(self.pod.metadata.uid, None)
                await reporter
        finally:
            self._kill()
        return all(self.containers[each.name].succeeded for each in self.pod.spec.containers)

    async def _run_containers(self, sandbox: Sandbox) -> None:
        sidecars: list[tuple[Container, asyncio.Task[None]]] = []
        async with asyncio.TaskGroup() as tasks:
            for each in self.pod.spec.init_containers:
                container = self.containers[each.name]
                if each.restart_policy == "Always":
                    sidecars.append((container, tasks.create_task(container.run(sandbox))))
                    await _either(container.started, self._stopping)
                else:
                    await container.run(sandbox)
                    if not container.succeeded:
                        break
                if self._stopping.is_set():
                    break
            else:
                main = [self.containers[each.name] for each in self.pod.spec.containers]
                await asyncio.wait([tasks.create_task(container.run(sandbox)) for container in main])

            if not self._stopping.is_set():
                self._stop(None)
            for container, task in reversed(sidecars):
                container.terminate()
                await task

    def _grace(self) -> float:
        return float(self._whole["spec"]["terminationGracePeriodSeconds"])

    def _stop(self, grace: float | None) -> None:
        self._stopping.set()
        if not self.containers:
            return
        grace = self._grace() if grace is None else grace
        if grace == 0:
            self._kill()
            return
        for each in (*self.pod.spec.init_containers, *self.pod.spec.containers):
            if (
                each.restart_policy != "Always" or each not in self.pod.spec.init_containers
            ):  # sidecars go last
                self.containers[each.name].terminate()
        # A second deletion may shorten the grace, but nothing lengthens it.
        at = self._loop.time() + grace
        if self._kill_timer is None or at < self._kill_timer.when():
            self._kill_timer = self._loop.call_at(at, self._kill)

    def _kill(self) -> None:
        for container in self.containers.values():
            container.kill()

    async def _report_changes(self) -> None:
        while await self._changed.wait() and not self._finishing:
            self._changed.clear()
            await self._report()

    async def _report_end(self) -> None:
        await self._report()

    def _status(self) -> Json:
        main = [self.containers.get(each.name) for each in self.pod.spec.containers]
        if self._phase == "Pending" and all(each and each.has_run for each in main):
            self._phase = "Running"
        return super()._status()

    def _container_statuses(self) -> Json:
        spec = self.pod.spec
        return {
            key: [self.containers[each.name].status() for each in members if each.name in self.containers]
            for key, members in (
                ("initContainerStatuses", spec.init_containers),
                ("containerStatuses", spec.containers),
            )
        }

    def _clean_up(self) -> None:
        super()._clean_up()
        shutil.rmtree(self._folder, ignore_errors=True)


async def _either(*events: asyncio.Event) -> None:
    waits = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
