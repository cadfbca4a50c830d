"""Serving pods as the commands and the dashboard see them: put together into replicas, and into services."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec

from sliceway.api import names
from sliceway.kube.decoding import decode
from sliceway.kube.objects import PartialObject
from sliceway.kube.serving import LWS_NAME, GroupKey, Placement, ServingPod, is_own_pod
from sliceway.view.jobs import HeldSlice, Role


class _Spec(PartialObject, frozen=True):
    node_name: str = ""
    priority: int = 0


@dataclass(frozen=True, slots=True)
class PodView:
    """One serving pod that waits for Sliceway, or that Sliceway has bound."""

    name: str
    group: GroupKey
    replica: str  # its own name, or its group's
    service: str
    queue: str
    accelerator: str
    priority: int
    node: str
    placement: Placement | None
    ready: bool
    terminating: bool
    reason: str  # why it is not bound, with `message`
    message: str
    source: ServingPod = field(compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class ReplicaView:
    """One pod, or one LeaderWorkerSet group."""

    pods: tuple[PodView, ...]  # by name, which puts a group's leader first

    @property
    def first(self) -> PodView:
        return next((pod for pod in self.pods if pod.placement), self.pods[0])

    @property
    def key(self) -> str:
        """Its namespace/name, as in a job's status.blockedBy."""
        return f"{self.first.group.namespace}/{self.first.replica}"

    @property
    def state(self) -> str:
        if all(pod.terminating for pod in self.pods):
            return "Terminating"
        if not (placement := self.first.placement):
            return "Waiting"
        return "Ready" if sum(pod.ready for pod in self.pods) >= len(placement.hosts) else "Starting"

    @property
    def chips(self) -> int:
        """Those that its queue is charged for."""
        placement = self.first.placement
        holds = placement and self.state != "Terminating"
        return len(placement.hosts) * placement.chips_per_host if placement and holds else 0

    @property
    def unbound(self) -> PodView | None:
        return next((pod for pod in self.pods if not pod.node and not pod.terminating), None)


@dataclass(frozen=True, slots=True)
class ServiceView:
    """The replicas of one Deployment, StatefulSet or LeaderWorkerSet that have one queue and accelerator."""

    namespace: str
    name: str
    queue: str
    accelerator: str
    replicas: tuple[ReplicaView, ...]

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def chips(self) -> int:
        return sum(each.chips for each in self.replicas)

    @property
    def why_waiting(self) -> str:
        return next((each.unbound.message for each in self.replicas if each.unbound), "")

    def count(self, *states: str) -> int:
        return sum(each.state in states for each in self.replicas)

    def slices(self) -> Iterable[HeldSlice]:
        for index, replica in enumerate(self.replicas):
            if held := replica.first.placement:
                role = Role.LEAVING if replica.state == "Terminating" else Role.GANG
                yield HeldSlice(self.key, role, index, held.domain, held.hosts, held.chips_per_host, True)

    def summary(self) -> dict[str, object]:
        return {
            "name": self.key,
            "queue": self.queue,
            "accelerator": self.accelerator,
            "ready": self.count("Ready"),
            "starting": self.count("Starting"),
            "waiting": self.count("Waiting"),
            "chips": self.chips,
        }


def read_pod(pod: ServingPod) -> PodView | None:
    """None for a pod that is no replica's: finished, Sliceway's own, or bound by somebody else."""
    metadata = pod.metadata
    try:
        spec = decode(pod.spec, _Spec)
    except msgspec.DecodeError:
        return None
    placement = pod.placement(spec.node_name)
    if (
        pod.status.phase in ("Succeeded", "Failed")
        or is_own_pod(metadata)
        or (spec.node_name and not placement)
    ):
        return None
    shown = pod.scheduled
    return PodView(
        name=metadata.name,
        group=pod.group,
        replica=pod.group.name if LWS_NAME in metadata.labels else metadata.name,
        service=pod.service,
        queue=placement.queue if placement else pod.queue,
        accelerator=placement.accelerator if placement else metadata.labels.get(names.ACCELERATOR_LABEL, ""),
        priority=spec.priority,
        node=spec.node_name,
        placement=placement,
        ready=pod.is_ready,
        terminating=metadata.deletion_timestamp is not None,
        reason=shown.reason if shown else "",
        message=shown.message if shown else "no controller has seen it yet",
        source=pod,
    )


def services_of(pods: Iterable[PodView]) -> tuple[ServiceView, ...]:
    """By namespace and name."""
    groups = defaultdict[object, list[PodView]](list)
    for pod in sorted(pods, key=lambda pod: pod.name):
        # While a group is recreated, its old pods are leaving one slice and its new ones wait for another.
        groups[pod.group, pod.terminating].append(pod)
    services = defaultdict[tuple[str, str, str, str], list[ReplicaView]](list)
    for members in groups.values():
        first = (replica := ReplicaView(tuple(members))).first
        services[first.group.namespace, first.service, first.queue, first.accelerator].append(replica)
    return tuple(ServiceView(*key, tuple(replicas)) for key, replicas in sorted(services.items()))
