"""Meters the replicas that a service asks for, and those that it has."""

from dataclasses import dataclass, field

from sliceway.scheduler import ReplicaSpec
from sliceway.simulations.results.schema import ServiceResult


@dataclass(slots=True)
class ServiceMeter:
    spec: ReplicaSpec
    wanted: int = 0
    bound: int = 0
    serving: int = 0
    evictions: int = 0
    changes: list[tuple[float, int, int, int]] = field(default_factory=list)  # a time, and the three counts

    def change(self, now: float, wanted: int = 0, bound: int = 0, serving: int = 0) -> None:
        self.wanted += wanted
        self.bound += bound
        self.serving += serving
        if self.changes and self.changes[-1][0] == now:
            self.changes.pop()
        self.changes.append((now, self.wanted, self.bound, self.serving))

    def result(self, end: float) -> ServiceResult:
        wanted = bound = serving = 0.0
        until = end
        for at, now_wanted, now_bound, now_serving in reversed(self.changes):
            hours = (until - at) / 3600
            wanted += hours * now_wanted
            bound += hours * now_bound
            serving += hours * now_serving
            until = at
        return ServiceResult(
            name=self.spec.name,
            queue=self.spec.queue,
            chips_per_replica=self.spec.shape.chips,
            replica_hours=round(bound, 6),
            missing_replica_hours=round(wanted - bound, 6) + 0.0,
            starting_replica_hours=round(bound - serving, 6) + 0.0,
            evictions=self.evictions,
        )
