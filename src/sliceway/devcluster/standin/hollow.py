"""A pod on a hollow node: it has no processes, but its agents speak to the coordinator."""

import asyncio

from msgspec import field

from sliceway.devcluster.standin.agents import HollowAgent, Wiring
from sliceway.devcluster.standin.api import now
from sliceway.devcluster.standin.node import StandInNode
from sliceway.devcluster.standin.pod import PodWorker, SharedResources
from sliceway.kube.client import Json
from sliceway.kube.objects import Container, PartialObject, Pod, PodSpec
from sliceway.worker import protocol

_KILLED = 137


class _Variable(PartialObject, frozen=True):
    name: str
    value: str = ""


class _Container(Container, frozen=True):
    env: tuple[_Variable, ...] = ()


class _Spec(PodSpec, frozen=True):
    containers: tuple[_Container, ...] = ()


class PodWithEnv(Pod, frozen=True):
    """Watched in this form, so that starting an agent costs the API server no request."""

    spec: _Spec = field(default_factory=_Spec)


class HollowPod(PodWorker):
    """One write says that it is running. It stops at once when asked, or when its agents are sent away."""

    def __init__(self, shared: SharedResources, host: StandInNode, pod: Pod) -> None:
        super().__init__(shared, host, pod)
        self.agents: list[HollowAgent] = []
        self._exit_code = _KILLED

    async def _run(self) -> bool:
        assert isinstance(self.pod, PodWithEnv)
        metadata = self.pod.metadata
        agents = self._shared.agents
        for container in self.pod.spec.containers:
            env = {variable.name: variable.value for variable in container.env}
            if env.get("SLICEWAY_MODE") == "compile":
                self._exit_code = 0
                return True
            if protocol.ENV_TOKEN in env and agents.wiring is not Wiring.NONE:
                agent = HollowAgent(agents, env, metadata.name, metadata.uid, self._ip)
                agent.task.add_done_callback(self._agent_ended)
                self.agents.append(agent)
        self._phase = "Running"
        try:
            await self._report()
            await self._stopping.wait()
        finally:
            self._stop(0)
        return self._exit_code == 0

    def _agent_ended(self, _: asyncio.Task[None]) -> None:
        codes = [agent.exit_code for agent in self.agents if agent.exit_code is not None]
        if len(codes) == len(self.agents):
            self._exit_code = max(codes)
            self._stop(0)

    def _stop(self, grace: float | None) -> None:
        self._stopping.set()
        for agent in self.agents:
            agent.task.cancel()

    def _container_statuses(self) -> Json:
        running = self._phase == "Running"
        state: Json = {"running": {"startedAt": self._start_time}}
        if not running:
            reason = "Error" if self._exit_code else "Completed"
            state = {"terminated": {"exitCode": self._exit_code, "reason": reason, "finishedAt": now()}}
        common = {"image": "", "imageID": "", "ready": running, "restartCount": 0, "state": state}
        return {"containerStatuses": [{"name": each.name, **common} for each in self.pod.spec.containers]}
