"""Nodes and pods, cut down to the fields that Sliceway reads.

They compare by value and leave out heartbeat times, so `old.status == new.status` spots an update that
changes nothing. They hold no cycles, which lets the garbage collector skip them.
"""

from datetime import datetime
from functools import lru_cache

from msgspec import Struct, field

from sliceway.topology import host
from sliceway.topology.facts import NodeInfo


class PartialObject(Struct, rename="camel", frozen=True, gc=False):
    """Base for such views: snake_case here, camelCase on the wire, other fields ignored."""


class Metadata(PartialObject, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None  # when the grace period ends, not when it began
    deletion_grace_period_seconds: int | None = None


class Condition(PartialObject, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class Taint(PartialObject, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(PartialObject, frozen=True):
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


class NodeStatus(PartialObject, frozen=True):
    conditions: tuple[Condition, ...] = ()
    capacity: dict[str, str] = field(default_factory=dict)
    allocatable: dict[str, str] = field(default_factory=dict)


class Node(PartialObject, frozen=True):
    metadata: Metadata
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)


class Resources(PartialObject, frozen=True):
    requests: dict[str, str] = field(default_factory=dict)
    limits: dict[str, str] = field(default_factory=dict)


class Port(PartialObject, frozen=True):
    host_port: int = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = "TCP"


class Container(PartialObject, frozen=True):
    name: str = ""
    resources: Resources = field(default_factory=Resources)
    restart_policy: str = ""  # "Always" makes an init container a sidecar
    ports: tuple[Port, ...] = ()


class Expression(PartialObject, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class LabelSelector(PartialObject, frozen=True):
    match_labels: dict[str, str] = field(default_factory=dict)
    match_expressions: tuple[Expression, ...] = ()


class PodAffinityTerm(PartialObject, frozen=True):
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    topology_key: str = ""


class WeightedTerm(PartialObject, frozen=True):
    pod_affinity_term: PodAffinityTerm = PodAffinityTerm()


class PodAffinity(PartialObject, frozen=True):
    required: tuple[PodAffinityTerm, ...] = field(
        default=(), name="requiredDuringSchedulingIgnoredDuringExecution"
    )
    preferred: tuple[WeightedTerm, ...] = field(
        default=(), name="preferredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(PartialObject, frozen=True):
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class PodSpec(PartialObject, frozen=True):
    node_name: str = ""
    scheduler_name: str = ""
    host_network: bool = False
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    overhead: dict[str, str] = field(default_factory=dict)
    active_deadline_seconds: int | None = None
    resources: Resources | None = None
    priority_class_name: str = ""
    affinity: Affinity | None = None


class Waiting(PartialObject, frozen=True):
    reason: str = ""
    message: str = ""


class Running(PartialObject, frozen=True):
    started_at: datetime | None = None


class Terminated(PartialObject, frozen=True):
    exit_code: int = 0
    reason: str = ""
    message: str = ""
    finished_at: datetime | None = None


class ContainerState(PartialObject, frozen=True):
    waiting: Waiting | None = None
    running: Running | None = None
    terminated: Terminated | None = None


class ContainerStatus(PartialObject, frozen=True):
    name: str = ""
    state: ContainerState = field(default_factory=ContainerState)


class PodStatus(PartialObject, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    pod_ip: str = field(default="", name="podIP")
    start_time: datetime | None = None
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(PartialObject, frozen=True):
    metadata: Metadata
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)

    @property
    def finished(self) -> bool:
        """Whether it has ended for good, and so holds nothing on its node."""
        return self.status.phase in ("Succeeded", "Failed")


# The nodes of one pool all have the same taints.
@lru_cache(maxsize=256)
def _taints(taints: tuple[Taint, ...]) -> tuple[host.Taint, ...]:
    return tuple(host.Taint(taint.key, taint.value, taint.effect) for taint in taints)


def node_info(node: Node) -> NodeInfo:
    return NodeInfo(
        name=node.metadata.name,
        labels=node.metadata.labels,
        annotations=node.metadata.annotations,
        taints=_taints(node.spec.taints),
        unschedulable=node.spec.unschedulable,
        conditions={each.type: (each.status, each.reason) for each in node.status.conditions},
        ready_message=next((each.message for each in node.status.conditions if each.type == "Ready"), ""),
        capacity=node.status.capacity,
        allocatable=node.status.allocatable,
    )
