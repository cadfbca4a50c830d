"""What the clouds and their autoscalers need to see on a pod that runs on accelerator hosts."""

from sliceway.api.names import JOB_LABEL
from sliceway.kube.client import Json
from sliceway.topology.builtin import ARCHITECTURE
from sliceway.topology.family import Family

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
# With these on a pod, neither the Cluster Autoscaler nor Karpenter removes its node to save money.
KEEP_NODE = {
    SAFE_TO_EVICT: "false",
    "karpenter.sh/do-not-disrupt": "true",
}


def tolerations(family: Family) -> list[Json]:
    """For the taints that the clouds put on every host of the family."""
    chips = [{"key": family.resource, "operator": "Exists"}] if family.resource else []
    return [*chips, *architecture_tolerations(family.architecture)]


def architecture_tolerations(architecture: str) -> list[Json]:
    """GKE taints its Arm nodes."""
    if architecture != "arm64":
        return []
    return [{"key": ARCHITECTURE, "operator": "Equal", "value": architecture, "effect": "NoSchedule"}]


def gate_advice(*, by_kueue: bool) -> str:
    """How to keep a webhook from giving a job's pods a scheduling gate."""
    if by_kueue:
        return "leave the namespace out of Kueue's managedJobsNamespaceSelector"
    return f"exempt pods that have the label {JOB_LABEL} from the webhook"
