"""A host's health and its end, from what Kubernetes, the clouds and the vendors say about its node."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from sliceway.api.durations import parse_duration
from sliceway.api.errors import InputError
from sliceway.api.model import Model, PositiveDuration
from sliceway.api.names import DRAIN_ANNOTATION, END_ANNOTATION, parse_time
from sliceway.topology.facts import NodeInfo
from sliceway.topology.host import End, Health

# In a graceful shutdown the kubelet turns NotReady with these words, and then gives pods their grace period.
SHUTTING_DOWN = "node is shutting down"
# GKE sets the first on nodes with a longest run, such as flex-start's. Operators set the second.
END_ANNOTATIONS = ("node.gke.io/machine-termination-datetime", END_ANNOTATION)

_WORST_FIRST = (Health.FAILED, Health.DRAINING, Health.CORDONED)
_Key = Annotated[str, Field(min_length=1, max_length=317)]


class Signal(Model):
    """A condition, a label or a taint of a node, and what it says of the host."""

    condition: _Key | None = Field(None, description="The type of a condition.")
    status: Literal["True", "False", "Unknown"] | None = Field(None, description="That condition's status.")
    reason: str | None = Field(None, description="That condition's reason. By default, any.")
    label: _Key | None = Field(None, description="The key of a label.")
    taint: _Key | None = Field(None, description="The key of a taint.")
    value: str | None = Field(None, description="That label's or taint's value. By default, any.")
    health: Health = Field(description="What it means. `healthy` switches a built-in signal off.")

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if [self.condition, self.label, self.taint].count(None) != 2:
            raise ValueError("needs exactly one of condition, label and taint")
        if self.condition == "Ready":
            raise ValueError("the meaning of the Ready condition cannot be changed")
        if self.condition and (self.status is None or self.value is not None):
            raise ValueError('a condition takes a status, such as "True", and no value')
        if not self.condition and (self.status is not None or self.reason is not None):
            raise ValueError("only a condition takes a status or a reason")
        return self


def _condition(name: str, status: str, health: Health, reason: str | None = None) -> dict[str, object]:
    return {"condition": name, "status": status, "reason": reason, "health": health}


_HYPERPOD_HEALTH = "sagemaker.amazonaws.com/node-health-status"
_HYPERPOD_DEEP_CHECK = "sagemaker.amazonaws.com/deep-health-check-status"
_LABELS = (
    (_HYPERPOD_HEALTH, "UnschedulablePendingReplacement", Health.FAILED),
    (_HYPERPOD_HEALTH, "UnschedulablePendingReboot", Health.FAILED),
    (_HYPERPOD_DEEP_CHECK, "Failed", Health.FAILED),
    ("cloud.google.com/gke-tpu-partition-2x2x1-state", "UNHEALTHY", Health.FAILED),
    # GKE's scheduled-maintenance-time is left out: it can come days early, and would idle the pool.
    ("cloud.google.com/active-node-maintenance", "ONGOING", Health.DRAINING),
    ("cloud.google.com/perform-maintenance", "true", Health.DRAINING),
    (_HYPERPOD_HEALTH, "Unschedulable", Health.CORDONED),
    (_HYPERPOD_DEEP_CHECK, "InProgress", Health.CORDONED),
)
_TAINTS = {
    "node.kubernetes.io/out-of-service": Health.FAILED,
    "cloud.google.com/impending-node-termination": Health.DRAINING,
    "cloud.google.com/maintenance-window-started": Health.DRAINING,
    "aws-node-termination-handler/scheduled-maintenance": Health.DRAINING,
    "aws-node-termination-handler/spot-itn": Health.DRAINING,
    # An autoscaler has begun to remove the node. Karpenter would wait for our pods, and then kill them.
    "ToBeDeletedByClusterAutoscaler": Health.DRAINING,
    "karpenter.sh/disrupted": Health.DRAINING,
}
_BUILT_IN = (
    _condition("NeuronHealth", "True", Health.FAILED),
    # EKS's node monitoring agent reports these on healthy nodes: when it cannot reach DCGM, and when no
    # IMEX daemon runs.
    _condition("AcceleratedHardwareReady", "False", Health.HEALTHY, "DCGMError"),
    _condition("AcceleratedHardwareReady", "False", Health.HEALTHY, "DCGMHealthCode122"),
    _condition("AcceleratedHardwareReady", "False", Health.FAILED),
    *({"label": key, "value": value, "health": health} for key, value, health in _LABELS),
    *({"taint": key, "health": health} for key, health in _TAINTS.items()),
)


class HealthRules(Model):
    """`health` in the configuration."""

    signals: tuple[Signal, ...] = Field(
        (), max_length=256, description="Tried before the built-in ones. The first that matches counts."
    )
    end_notice: PositiveDuration = Field(
        "10m", description="How long before a node's known end its gangs save and move."
    )

    def read(self, facts: NodeInfo, missing_chips: int) -> tuple[Health, str]:
        """The worst that any signal says, and the reason."""
        found = (each for each in self._findings(facts, missing_chips) if each[0] is not Health.HEALTHY)
        return min(found, key=lambda each: _WORST_FIRST.index(each[0]), default=(Health.HEALTHY, ""))

    def end_of(self, facts: NodeInfo) -> End | None:
        """The earliest end that the node's annotations give. One that is not a time counts for nothing."""
        if not facts.annotations:
            return None
        times = [time for time in end_times(facts.annotations).values() if time is not None]
        return self.end_at(min(times)) if times else None

    def end_at(self, time: float) -> End:
        return End(time, time - parse_duration(self.end_notice))

    @cached_property
    def _by_key(self) -> dict[str, dict[str, list[Signal]]]:
        """For each kind of signal, those about each key, in the order in which they are tried."""
        kinds: dict[str, dict[str, list[Signal]]] = {
            kind: defaultdict(list) for kind in ("condition", "label", "taint")
        }
        for signal in (*self.signals, *map(Signal.model_validate, _BUILT_IN)):
            for kind, signals in kinds.items():
                if key := getattr(signal, kind):
                    signals[key].append(signal)
        return kinds

    def _findings(self, facts: NodeInfo, missing_chips: int) -> Iterator[tuple[Health, str]]:
        if facts.conditions.get("Ready", ("", ""))[0] == "False" and SHUTTING_DOWN in facts.ready_message:
            yield Health.DRAINING, SHUTTING_DOWN
        elif not facts.ready:
            yield Health.FAILED, "NotReady"
        if missing_chips > 0:
            yield Health.FAILED, "lost a chip" if missing_chips == 1 else f"lost {missing_chips} chips"
        kinds = self._by_key
        for key, signals in kinds["condition"].items():
            if key in facts.conditions:
                status, reason = facts.conditions[key]
                matching = (s.health for s in signals if s.status == status and s.reason in (None, reason))
                yield next(matching, Health.HEALTHY), f"{key}={status}" + (f" ({reason})" if reason else "")
        for key, signals in kinds["label"].items():
            if key in facts.labels:
                yield _meaning(signals, facts.labels[key]), f"{key}={facts.labels[key]}"
        for taint in facts.taints:
            if taint.key in kinds["taint"]:
                yield _meaning(kinds["taint"][taint.key], taint.value), taint.key
        if DRAIN_ANNOTATION in facts.annotations:
            yield Health.DRAINING, facts.annotations[DRAIN_ANNOTATION][:200] or "drained"
        if facts.unschedulable:
            yield Health.CORDONED, "cordoned"


def _meaning(signals: list[Signal], value: str) -> Health:
    return next((each.health for each in signals if each.value in (None, value)), Health.HEALTHY)


def end_times(annotations: Mapping[str, str]) -> dict[str, float | None]:
    """What each of a node's end annotations says; None where that is not a time."""
    return {key: _time(annotations[key]) for key in END_ANNOTATIONS if key in annotations}


def _time(text: str) -> float | None:
    try:
        time = parse_time(text)
    except InputError:
        return None
    return time if time > 0 else None  # Go writes an unset time as the year 1, and others as 1970
