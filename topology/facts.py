"""The parts of a Kubernetes Node that Sliceway reads."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sliceway.topology.host import Taint


@dataclass(frozen=True, slots=True)
class NodeInfo:
    """A Node, free of the Kubernetes client's types."""

    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False
    conditions: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # type -> (status, reason)
    ready_message: str = ""  # the message of the Ready condition
    capacity: Mapping[str, str] = field(default_factory=dict)
    allocatable: Mapping[str, str] = field(default_factory=dict)

    @property
    def ready(self) -> bool:
        return self.conditions.get("Ready", ("", ""))[0] == "True"
