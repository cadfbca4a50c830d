"""What the clouds and their autoscalers need to see on a pod that runs on accelerator hosts."""

from dataclasses import asdict

from sliceway.api.names import JOB_LABEL
from sliceway.kube.client import Json
from sliceway.topology import constraints
from sliceway.topology.family import Family

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
# With these on a pod, neither the Cluster Autoscaler nor Karpenter removes its node to save money.
KEEP_NODE = {
    SAFE_TO_EVICT: "false",
    "karpenter.sh/do-not-disrupt": "true",
}


def tolerations(family: Family) -> list[Json]:
    """For the taints that the clouds put on every host of the family."""
    return _as_json(constraints.platform_tolerations(family))


def architecture_tolerations(architecture: str) -> list[Json]:
    return _as_json(constraints.architecture_tolerations(architecture))


def _as_json(given: tuple[constraints.Toleration, ...]) -> list[Json]:
    return [{field: value for field, value in asdict(each).items() if value} for each in given]


def gate_advice(*, by_kueue: bool) -> str:
    """How to keep a webhook from giving a job's pods a scheduling gate."""
    if by_kueue:
        return "leave the namespace out of Kueue's managedJobsNamespaceSelector"
    return f"exempt pods that have the label {JOB_LABEL} from the webhook"
