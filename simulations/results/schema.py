"""What a run reports: the JSON of `sliceway simulate --json`. Times are seconds from the start."""

import msgspec


class JsonObject(msgspec.Struct, rename="camel"):
    """Its fields are written with camelCase keys."""


class Resumes(JsonObject):
    """A job's attempts after its first, by where they took their state from."""

    memory: int = 0
    storage: int = 0
    start: int = 0  # there was nothing to resume from


class JobResult(JsonObject):
    name: str
    queue: str
    chips: int
    phase: str
    message: str
    submitted_at: float | None
    started_at: float | None
    finished_at: float | None
    restarts: int
    preemptions: int
    moves: int  # by `defragment`
    resumed_from: Resumes
    goodput: float | None
    seconds: dict[str, float]
    flops_per_second: float | None  # these two are known where work is given as tokens
    tokens_per_second: float | None

    @property
    def wait(self) -> float | None:
        return (
            None
            if self.started_at is None or self.submitted_at is None
            else self.started_at - self.submitted_at
        )


class QueueResult(JsonObject):
    name: str
    jobs: int
    chip_hours: float  # held by its jobs' pods
    median_wait: float | None  # of the jobs that started
    p95_wait: float | None


class ServiceResult(JsonObject):
    """replicaHours + missingReplicaHours is what it asked for."""

    name: str
    queue: str
    chips_per_replica: int
    replica_hours: float  # bound to chips
    missing_replica_hours: float  # asked for, and without chips
    starting_replica_hours: float  # the part of replicaHours before it was ready, or after its host died
    evictions: int


class FleetResult(JsonObject):
    chips: int
    hosts: int
    peak_bf16_flops: float
    hbm_bytes: int
    faults: int
    availability: float  # the share of host time without a fault
    utilization: float  # the share of chip time that pods held
    goodput: float | None  # of all jobs, weighted by their chips and time
    productive_chip_hours: float
    # What else became of jobs' time since they started, counted at their full size.
    unproductive_chip_hours: dict[str, float]
    # With `onDemand`: the time of rented chips, and the part of it in which pods held them.
    rented_chip_hours: float | msgspec.UnsetType = msgspec.UNSET
    used_chip_hours: float | msgspec.UnsetType = msgspec.UNSET


class TraceChipHours(JsonObject):
    """read - skipped + rounding = completed + unfinished"""

    read: float
    skipped: float
    rounding: float
    completed: float
    unfinished: float


class TraceResult(JsonObject):
    rows: int
    jobs: int
    rounded: int
    skipped: dict[str, int]
    columns: dict[str, str]
    chip_hours: TraceChipHours


class FaultTraceResult(JsonObject):
    faults: int
    hosts: int
    replayed: int
    skipped: dict[str, int]
    unit_seconds: float


class Result(JsonObject):
    version: int
    scenario: str
    policy: str
    seed: int
    duration: float
    costs: dict[str, float]
    fleet: FleetResult
    queues: list[QueueResult]
    jobs: list[JobResult]
    services: list[ServiceResult]
    trace: TraceResult | None
    fault_trace: FaultTraceResult | None
    notes: list[str]

    @property
    def served_share(self) -> float | None:
        """Of the replica-hours that the services asked for, the share that had chips."""
        served = sum(each.replica_hours for each in self.services)
        asked = served + sum(each.missing_replica_hours for each in self.services)
        return served / asked if asked else None

    @property
    def trained_share(self) -> float | None:
        """Of the chip-hours that the services left idle, the share that became training which was kept."""
        paid_for = self.fleet.chips * self.duration / 3600
        if isinstance(self.fleet.rented_chip_hours, float):  # `chips` counts all that could be rented
            held = sum(each.chip_hours for each in self.queues)
            paid_for = held / self.fleet.utilization if self.fleet.utilization else 0
        idle = paid_for - sum(each.replica_hours * each.chips_per_replica for each in self.services)
        return self.fleet.productive_chip_hours / idle if idle > 1e-3 else None


def to_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n"
