"""A scenario's services: how many replicas each asks for, and when."""

import math
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from sliceway.api.durations import format_duration
from sliceway.api.errors import InputError
from sliceway.scheduler import ReplicaSpec
from sliceway.simulations.scenario.schema import MAX_REPLICAS, ReplicaCount, RequestTrace

MAX_REPLICA_STARTS = 2_000_000  # of one service

Schedule = list[tuple[float, int]]  # in time order: from this time on, so many replicas


@dataclass(frozen=True, slots=True)
class SimulatedService:
    spec: ReplicaSpec  # of each replica, under the service's name
    schedule: Schedule

    def __post_init__(self) -> None:
        counts = [0, *(count for _, count in self.schedule)]
        if (most := max(counts)) > MAX_REPLICAS:
            raise InputError(f"would ask for {most:,} replicas at once; the limit is {MAX_REPLICAS:,}")
        if (starts := sum(max(0, b - a) for a, b in pairwise(counts))) > MAX_REPLICA_STARTS:
            raise InputError(f"would start {starts:,} replicas; the limit is {MAX_REPLICA_STARTS:,}")


def written_schedule(counts: Sequence[ReplicaCount]) -> Schedule:
    schedule = sorted((each.at, each.count) for each in counts)
    for (at, _), (following, _) in pairwise(schedule):
        if at == following:
            raise InputError(f"gives two counts at {format_duration(at)}")
    return schedule


def autoscaled(times: Sequence[float], trace: RequestTrace) -> Schedule:
    """What an autoscaler would ask for. It has no foresight.

    At the end of each window it wants enough replicas for that window's requests. Like Kubernetes' own, it
    goes up at once, and down only to the most that it has wanted within `scaleDownAfter`.
    """
    served = trace.requests_per_second * trace.window
    requests = Counter(int(at // trace.window) + 1 for at in times)  # by the window's end
    lasts = max(1, math.ceil(trace.scale_down_after / trace.window))  # windows
    schedule = [(0.0, trace.min_replicas)]
    recent: deque[tuple[int, int]] = deque()  # ends of windows with what they wanted, largest first
    for end in sorted({*requests, *(each + lasts for each in requests)}):
        wanted = math.ceil(min(requests[end] / served, 1e18) - 1e-9)
        while recent and recent[-1][1] <= wanted:
            recent.pop()
        recent.append((end, wanted))
        while recent[0][0] + lasts <= end:
            recent.popleft()
        if (count := max(trace.min_replicas, recent[0][1])) != schedule[-1][1]:
            schedule.append((end * trace.window, count))
    return schedule
