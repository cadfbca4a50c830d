"""One pod's place in a job's placement, and what the pod's status says of it."""

from dataclasses import dataclass
from enum import Enum, auto

from sliceway.controller.coordinator.connection import AgentConnection
from sliceway.kube.objects import Pod, Terminated
from sliceway.scheduler.events import SliceLost
from sliceway.scheduler.model.slices import Slice

_REJECTIONS = ("OutOf", "UnexpectedAdmissionError", "NodeAffinity", "NodePorts", "TopologyAffinityError")
# A container that ends with one of these was lost with its node, not killed for its own doing.
_LOST_WITH_NODE = ("Unknown", "ContainerStatusUnknown")


class Creation(Enum):
    WANTED = auto()
    UNDER_WAY = auto()
    DONE = auto()


@dataclass(slots=True, eq=False)
class PodSlot:
    slice: Slice
    host: str
    index: int
    name: str
    links: list[AgentConnection | None]  # by worker
    label: str = ""  # the slice index that its pod carries
    creation: Creation = Creation.WANTED
    uid: str = ""
    pod: Pod | None = None
    ip: str = ""
    first_rank: int = -1  # in the current attempt
    ready: bool = False
    silent: bool = False
    released: bool = False
    told_to_end: bool = False

    @property
    def connected(self) -> bool:
        return None not in self.links


def worker_exits(pod: Pod, workers: list[str]) -> list[Terminated | None]:
    by_name = {status.name: status.state.terminated for status in pod.status.container_statuses}
    return [by_name.get(name) for name in workers]


def disruption(slot: PodSlot, pod: Pod) -> SliceLost | None:
    """What the cluster has done to the pod, as opposed to what its own containers have."""
    slice_, status = slot.slice, pod.status
    what = f"pod {slot.name} on {slot.host}"
    if pod.metadata.deletion_timestamp:
        running = status.phase == "Running" and bool(pod.metadata.deletion_grace_period_seconds)
        return SliceLost(slice_.job, slice_.id, f"{what} was deleted", graceful=running and slot.connected)
    if status.phase != "Failed":
        return None
    if status.reason.startswith(_REJECTIONS) or status.message.startswith("Pod was rejected"):
        why = f"the kubelet rejected {what}: {status.message or status.reason}"
        return SliceLost(slice_.job, slice_.id, why, rejected_by=slot.host)
    ends = [each.state.terminated for each in status.container_statuses if each.state.terminated]
    disrupted = any(each.type == "DisruptionTarget" and each.status == "True" for each in status.conditions)
    if status.reason or disrupted or any(end.reason in _LOST_WITH_NODE for end in ends):
        why = f"{what} was ended by its node: {status.message or status.reason or 'no reason given'}"
        return SliceLost(slice_.job, slice_.id, why)
    return None


def failed_start(pod: Pod) -> str | None:
    """Why a pod failed before its workers ran."""
    if pod.status.phase != "Failed":
        return None
    for status in pod.status.init_container_statuses:
        if (end := status.state.terminated) and end.exit_code:
            return f"the init container {status.name} exited with code {end.exit_code}: {end.message.strip()}"
    return "it failed before its workers ran"


def obstacle(pod: Pod) -> str | None:
    """Why a pod is not getting on, if the cluster says."""
    for status in (*pod.status.init_container_statuses, *pod.status.container_statuses):
        if (waiting := status.state.waiting) and waiting.reason not in (
            "",
            "ContainerCreating",
            "PodInitializing",
        ):
            return f"pod {pod.metadata.name}: {waiting.reason}: {waiting.message}"[:500]
    for condition in pod.status.conditions:
        if condition.type == "PodScheduled" and condition.status == "False":
            return f"pod {pod.metadata.name} cannot be scheduled: {condition.message}"[:500]
    return None
