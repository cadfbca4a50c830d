"""What a pod's status says has happened to it."""

from sliceway.kube import paths
from sliceway.kube.client import Client
from sliceway.kube.objects import Pod, Terminated
from sliceway.render.platforms import gate_advice
from sliceway.scheduler.coordination.reports import ContainerExit, Disruption, PodStatus

_REJECTIONS = ("OutOf", "UnexpectedAdmissionError", "NodeAffinity", "NodePorts", "TopologyAffinityError")
# A container that ends with one of these was lost with its node, not killed for its own doing.
_LOST_WITH_NODE = ("Unknown", "ContainerStatusUnknown")
# The kubelet's words when it evicts a pod for the pod's, a container's or an emptyDir's storage limit.
_OVER_OWN_LIMIT = (
    "exceeds the total limit",
    "exceeded its local ephemeral storage limit",
    "exceeds the limit",
)
_ORDINARY_WAITS = ("", "ContainerCreating", "PodInitializing")
_KUEUE_LABEL = "kueue.x-k8s.io/managed"  # Kueue's webhook adds it with its gate
_LONGEST_REASON = 500


def read(pod: Pod, host: str, workers: list[str]) -> PodStatus:
    """All that the coordinator needs to know of a worker pod. `workers` names its worker containers."""
    return PodStatus(
        name=pod.metadata.name,
        address=pod.status.pod_ip,
        pending=pod.status.phase == "Pending",
        finished=pod.finished,
        disruption=disruption(pod, host),
        exits=tuple([_exit(end) if end else None for end in worker_exits(pod, workers)]),
        failed_start=failed_start(pod),
    )


def _exit(end: Terminated) -> ContainerExit:
    return ContainerExit(
        end.exit_code, end.reason, end.message, end.finished_at.timestamp() if end.finished_at else 0
    )


def worker_exits(pod: Pod, workers: list[str]) -> list[Terminated | None]:
    by_name = {status.name: status.state.terminated for status in pod.status.container_statuses}
    return [by_name.get(name) for name in workers]


def disruption(pod: Pod, host: str) -> Disruption | None:
    """What the cluster has done to the pod, as opposed to what its own containers have."""
    status = pod.status
    what = f"pod {pod.metadata.name} on {host}"
    if pod.metadata.deletion_timestamp:
        running = status.phase == "Running" and bool(pod.metadata.deletion_grace_period_seconds)
        return Disruption(f"{what} was deleted", in_grace_period=running)
    if status.phase != "Failed":
        return None
    words = (status.message or status.reason or "no reason given")[:_LONGEST_REASON]
    refused = status.reason.startswith(_REJECTIONS) or status.message.startswith("Pod was rejected")
    # A node that is shutting down refuses every pod, so that says nothing about this one.
    if refused and status.reason != "NodeShutdown":
        return Disruption(f"the kubelet rejected {what}: {words}", rejected=True)
    ends = [each.state.terminated for each in status.container_statuses if each.state.terminated]
    disrupted = any(each.type == "DisruptionTarget" and each.status == "True" for each in status.conditions)
    if status.reason or disrupted or any(map(lost_with_node, ends)):
        return Disruption(f"{what} was ended by its node: {words}", own_fault=exceeded_own_limit(pod))
    return None


def exceeded_own_limit(pod: Pod) -> bool:
    """Whether the kubelet evicted the pod over a limit in its spec, and not to relieve the node."""
    return pod.status.reason == "Evicted" and any(words in pod.status.message for words in _OVER_OWN_LIMIT)


def lost_with_node(end: Terminated) -> bool:
    return end.reason in _LOST_WITH_NODE


def failed_start(pod: Pod) -> str | None:
    """Why a pod failed before its workers ran."""
    if pod.status.phase != "Failed":
        return None
    for status in pod.status.init_container_statuses:
        if (end := status.state.terminated) and end.exit_code:
            return f"the init container {status.name} exited with code {end.exit_code}: {end.message.strip()}"
    return "it failed before its workers ran"


def pending_reason(pod: Pod) -> str | None:
    """Why a pod is not starting, if the kubelet or kube-scheduler says."""
    for status in (*pod.status.init_container_statuses, *pod.status.container_statuses):
        if (waiting := status.state.waiting) and waiting.reason not in _ORDINARY_WAITS:
            return f"pod {pod.metadata.name}: {waiting.reason}: {waiting.message}"[:_LONGEST_REASON]
    for condition in pod.status.conditions:
        if condition.type == "PodScheduled" and condition.status == "False":
            if condition.reason == "SchedulingGated":
                advice = gate_advice(by_kueue=_KUEUE_LABEL in pod.metadata.labels)
                return (
                    f"pod {pod.metadata.name} waits for a scheduling gate to be lifted; "
                    f"if the template has none, {advice}"
                )
            return f"pod {pod.metadata.name} cannot be scheduled: {condition.message}"[:_LONGEST_REASON]
    return None


async def latest_warning(client: Client, pod: Pod) -> str | None:
    """The last Warning Event about a pod.

    The kubelet reports a volume that it cannot mount, such as a missing Secret, only in an Event. The pod's
    status just says ContainerCreating.
    """
    selector = f"involvedObject.uid={pod.metadata.uid},type=Warning"
    found = await client.get(paths.events(pod.metadata.namespace), fieldSelector=selector)
    last = max(found["items"], key=lambda each: each.get("lastTimestamp") or "", default=None)
    if last is None:
        return None
    return f"pod {pod.metadata.name}: {last.get('reason', '')}: {last.get('message', '')}"[:_LONGEST_REASON]
