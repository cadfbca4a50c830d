"""Serving pods, as the controller and the commands read them: which replica each is part of, and where.

A pod's placement is an annotation that its Binding carries, so the API server stores both in one write.
"""

import re
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import msgspec

from sliceway.api import names
from sliceway.api.errors import InputError, quoted
from sliceway.kube.objects import Condition, Metadata, PartialObject, PodStatus

FIELD_SELECTOR = f"spec.schedulerName={names.SCHEDULER_NAME}"

_LWS = "leaderworkerset.sigs.k8s.io"
LWS_NAME = f"{_LWS}/name"
LWS_GROUP_INDEX = f"{_LWS}/group-index"
LWS_WORKER_INDEX = f"{_LWS}/worker-index"
LWS_GROUP_KEY = f"{_LWS}/group-key"
LWS_REVISION = f"{_LWS}/template-revision-hash"
LWS_SIZE = f"{_LWS}/size"  # an annotation
_DEPLOYMENT_REVISION = "pod-template-hash"
_STATEFULSET_REVISION = "controller-revision-hash"

_Name = Annotated[str, msgspec.Meta(min_length=1, max_length=300)]


class _Owner(PartialObject, frozen=True):
    name: str = ""
    controller: bool = False


class OwnedMetadata(Metadata, frozen=True):
    owner_references: tuple[_Owner, ...] = ()


class Placement(PartialObject, frozen=True):
    """The slice that a replica was given, and the terms on which it got it. Later edits change neither."""

    version: Literal[1]
    replica: _Name
    queue: _Name
    accelerator: _Name
    domain: _Name
    hosts: Annotated[tuple[_Name, ...], msgspec.Meta(min_length=1)]  # in rank order
    chips_per_host: Annotated[int, msgspec.Meta(ge=1, le=1024)]

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


class GroupKey(NamedTuple):
    """Equal for the pods that share a slice."""

    namespace: str
    name: str  # a lone pod's UID, or the name that LeaderWorkerSet gives a group's leader
    revision: str


@dataclass(frozen=True, slots=True)
class Position:
    """A pod's place in its group. The leader has rank 0, and a lone pod leads a group of one."""

    rank: int
    size: int


class ServingPod(PartialObject, frozen=True):
    """A pod that names Sliceway as its scheduler. Its spec stays undecoded, as it seldom changes."""

    metadata: OwnedMetadata
    spec: msgspec.Raw
    status: PodStatus = msgspec.field(default_factory=PodStatus)

    @property
    def service(self) -> str:
        """The name of its LeaderWorkerSet, Deployment or other owner, or else its own."""
        labels = self.metadata.labels
        if name := labels.get(LWS_NAME):
            return name
        owner = next((each.name for each in self.metadata.owner_references if each.controller), "")
        return owner.removesuffix(f"-{labels.get(_DEPLOYMENT_REVISION)}") or self.metadata.name

    @property
    def revision(self) -> str:
        labels = self.metadata.labels
        if LWS_NAME in labels:  # a group's leader and its workers are in two StatefulSets
            return labels.get(LWS_REVISION, "")
        return labels.get(_DEPLOYMENT_REVISION) or labels.get(_STATEFULSET_REVISION, "")

    @property
    def group(self) -> GroupKey:
        metadata = self.metadata
        if LWS_NAME not in metadata.labels:
            return GroupKey(metadata.namespace, metadata.uid, "")
        name = f"{self.service}-{metadata.labels.get(LWS_GROUP_INDEX, '')}"
        return GroupKey(metadata.namespace, name, self.revision)

    @property
    def queue(self) -> str:
        return self.metadata.labels.get(names.QUEUE_LABEL) or names.DEFAULT_QUEUE

    @property
    def scheduled(self) -> Condition | None:
        return next((each for each in self.status.conditions if each.type == "PodScheduled"), None)

    @property
    def is_ready(self) -> bool:
        return any(each.type == "Ready" and each.status == "True" for each in self.status.conditions)

    def position(self) -> Position:
        """Raises InputError if the pod has only part of what LeaderWorkerSet puts on its pods."""
        labels = self.metadata.labels
        if LWS_NAME not in labels:
            return Position(rank=0, size=1)
        _number(labels, "label", LWS_GROUP_INDEX)
        rank = _number(labels, "label", LWS_WORKER_INDEX)
        size = _number(self.metadata.annotations, "annotation", LWS_SIZE)
        if rank >= size:
            raise InputError(f"its {LWS_WORKER_INDEX} is {rank}, but its group's size is {size}")
        return Position(rank, size)

    def placement(self, node: str) -> Placement | None:
        """None unless the pod's annotation is readable, and has the node that the pod is on."""
        try:
            text = self.metadata.annotations.get(names.PLACEMENT_ANNOTATION, "")
            placement = msgspec.json.decode(text, type=Placement)
        except (msgspec.DecodeError, RecursionError):
            return None
        return placement if node in placement.hosts else None


def is_own_pod(metadata: Metadata) -> bool:
    """Whether it is a job's pod or a placeholder. Those may name this scheduler too, but do not serve."""
    return names.JOB_UID_LABEL in metadata.labels or names.PLACEHOLDER_LABEL in metadata.labels


def _number(values: dict[str, str], kind: str, key: str) -> int:
    if key not in values:
        raise InputError(f"it has the label {LWS_NAME}, but not the {kind} {key}")
    if not re.fullmatch(r"[0-9]{1,7}", values[key]):
        raise InputError(f"its {kind} {key} is {quoted(values[key])}, which is not a whole number")
    return int(values[key])
