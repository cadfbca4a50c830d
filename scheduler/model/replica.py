"""A serving replica: the second kind of workload. Kubernetes makes its pods, and the core places them."""

from dataclasses import dataclass
from enum import StrEnum

from sliceway.scheduler.model.spec import ReplicaSpec
from sliceway.scheduler.model.workload import Workload


class ReplicaStage(StrEnum):
    """Where a replica is in its life."""

    QUEUED = "Queued"
    CLAIMED = "Claimed"  # it has a slice, and waits for others' pods to leave it
    BOUND = "Bound"
    EVICTING = "Evicting"  # its eviction has been asked for, and may yet be refused
    TERMINATING = "Terminating"


@dataclass(slots=True, eq=False, kw_only=True)
class Replica(Workload):
    """One pod, or one LeaderWorkerSet group."""

    spec: ReplicaSpec

    stage: ReplicaStage = ReplicaStage.QUEUED
    hold: str = ""  # why it may not be placed yet, or empty

    def seconds_at_risk(self, now: float) -> float:
        return 0

    @property
    def is_stopping(self) -> bool:
        return self.stage in (ReplicaStage.EVICTING, ReplicaStage.TERMINATING)
