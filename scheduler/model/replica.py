"""A serving replica: the second kind of workload. Kubernetes makes its pods, and the core places them."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from typing import ClassVar

from sliceway.scheduler.model.slices import Slice
from sliceway.scheduler.model.spec import ReplicaSpec
from sliceway.scheduler.model.workload import Workload

# What evicting a replica is taken to cost: the time that another needs to start and load its model.
RELOAD_SECONDS = 300


class ReplicaStage(StrEnum):
    """Where a replica is in its life."""

    QUEUED = "Queued"
    CLAIMED = "Claimed"  # it has a slice, and waits for others' pods to leave it
    BOUND = "Bound"
    EVICTING = "Evicting"  # its eviction has been asked for, and may yet be refused
    TERMINATING = "Terminating"


@dataclass(slots=True, eq=False)
class Service:
    """What the replicas of one Deployment, StatefulSet or LeaderWorkerSet have in common."""

    title: str  # as namespace/name
    revisions: Counter[str] = field(default_factory=Counter)  # of its replicas
    # A PodDisruptionBudget covers all of them, so one refused eviction spares them all for a while.
    refusal: str = ""  # why, during that while
    refusals: int = 0  # in a row


@dataclass(slots=True, eq=False, kw_only=True)
class Replica(Workload):
    """One pod, or one LeaderWorkerSet group. `lifecycle/replicas.py` changes it."""

    serves: ClassVar[bool] = True

    spec: ReplicaSpec
    service: Service
    stage: ReplicaStage = ReplicaStage.QUEUED

    def seconds_at_risk(self, now: float) -> float:
        return RELOAD_SECONDS

    @property
    def is_stopping(self) -> bool:
        return self.stage in (ReplicaStage.EVICTING, ReplicaStage.TERMINATING)

    @property
    def resists_eviction(self) -> bool:
        return self.stage is ReplicaStage.BOUND and bool(self.service.refusal)

    @property
    def slice(self) -> Slice | None:
        return self.slices[0] if self.slices else None


@dataclass(slots=True)
class Serving:
    """All replicas, and the work that is left for them."""

    replicas: dict[str, Replica] = field(default_factory=dict)
    services: dict[str, Service] = field(default_factory=dict)  # by title
    waiting: dict[str, dict[Replica, None]] = field(default_factory=dict)  # by queue; none is empty
    placed: Counter[str] = field(default_factory=Counter)  # by queue: how many are charged to it
    to_bind: dict[Replica, None] = field(default_factory=dict)
    changed: dict[str, None] = field(default_factory=dict)
