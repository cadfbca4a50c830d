"""A host's health, from what Kubernetes, the clouds and the vendors say about its node."""

from collections.abc import Iterator

from sliceway.api.names import DRAIN_ANNOTATION
from sliceway.topology.facts import NodeInfo
from sliceway.topology.host import Health

_HYPERPOD_HEALTH = "sagemaker.amazonaws.com/node-health-status"
_HYPERPOD_DEEP_CHECK = "sagemaker.amazonaws.com/deep-health-check-status"

# Each with the status that means a fault. The two vendors' agents use opposite senses.
FAULT_CONDITIONS = {"NeuronHealth": "True", "AcceleratedHardwareReady": "False"}

HEALTH_LABELS = {
    (_HYPERPOD_HEALTH, "UnschedulablePendingReplacement"): Health.FAILED,
    (_HYPERPOD_HEALTH, "UnschedulablePendingReboot"): Health.FAILED,
    (_HYPERPOD_DEEP_CHECK, "Failed"): Health.FAILED,
    ("cloud.google.com/gke-tpu-partition-2x2x1-state", "UNHEALTHY"): Health.FAILED,
    # GKE's scheduled-maintenance-time is left out: it can come days early, and would idle the pool.
    ("cloud.google.com/active-node-maintenance", "ONGOING"): Health.DRAINING,
    ("cloud.google.com/perform-maintenance", "true"): Health.DRAINING,
    (_HYPERPOD_HEALTH, "Unschedulable"): Health.CORDONED,
    (_HYPERPOD_DEEP_CHECK, "InProgress"): Health.CORDONED,
}

HEALTH_TAINTS = {
    "node.kubernetes.io/out-of-service": Health.FAILED,
    "cloud.google.com/impending-node-termination": Health.DRAINING,
    "cloud.google.com/maintenance-window-started": Health.DRAINING,
    "aws-node-termination-handler/scheduled-maintenance": Health.DRAINING,
    "aws-node-termination-handler/spot-itn": Health.DRAINING,
}

# In a graceful shutdown the kubelet turns NotReady with these words, and then gives pods their grace period.
SHUTTING_DOWN = "node is shutting down"

_WORST_FIRST = (Health.FAILED, Health.DRAINING, Health.CORDONED)


def read_health(facts: NodeInfo, missing_chips: int) -> tuple[Health, str]:
    """The worst that any signal says, and the reason."""
    return min(
        _signals(facts, missing_chips),
        key=lambda signal: _WORST_FIRST.index(signal[0]),
        default=(Health.HEALTHY, ""),
    )


def _signals(facts: NodeInfo, missing_chips: int) -> Iterator[tuple[Health, str]]:
    if facts.conditions.get("Ready", ("", ""))[0] == "False" and SHUTTING_DOWN in facts.ready_message:
        yield Health.DRAINING, SHUTTING_DOWN
    elif not facts.ready:
        yield Health.FAILED, "NotReady"
    if missing_chips > 0:
        yield Health.FAILED, "lost a chip" if missing_chips == 1 else f"lost {missing_chips} chips"
    for condition, faulty in FAULT_CONDITIONS.items():
        status, reason = facts.conditions.get(condition, ("", ""))
        if status == faulty:
            yield Health.FAILED, f"{condition}={status}" + (f" ({reason})" if reason else "")
    for (key, value), health in HEALTH_LABELS.items():
        if facts.labels.get(key) == value:
            yield health, f"{key}={value}"
    for taint in facts.taints:
        if taint.key in HEALTH_TAINTS:
            yield HEALTH_TAINTS[taint.key], taint.key
    if DRAIN_ANNOTATION in facts.annotations:
        yield Health.DRAINING, facts.annotations[DRAIN_ANNOTATION][:200] or "drained"
    if facts.unschedulable:
        yield Health.CORDONED, "cordoned"
