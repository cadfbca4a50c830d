"""Whether an admission cycle can stop early, because no workload that it has yet to try could start.

The test may see hope where there is none, which only costs time. It never misses a workload that could start.
"""

import math

from sliceway.scheduler.admission import backfill
from sliceway.scheduler.cluster import Cluster
from sliceway.scheduler.queues.quota import WITHIN_QUOTA
from sliceway.scheduler.queues.reservation import Reservations
from sliceway.scheduler.queues.walk import Walk


def is_hopeless(cluster: Cluster, walk: Walk, reservations: Reservations) -> bool:
    """True only if the remaining workloads can neither evict anybody nor use any free chips."""
    thresholds = walk.thresholds()
    if not thresholds:
        return True
    lowest, queue = min(thresholds)
    borrowers = cluster.quotas.borrowers(walk.ordering.family)
    if lowest < max([usage.share for usage in borrowers], default=WITHIN_QUOTA):
        return False

    only = queue if walk.queues_left == 1 else None
    binding_all = [
        each
        for each in reservations.ahead_in(only)
        if each.workload.queue == only or not (each.borrows and lowest <= WITHIN_QUOTA)
    ]
    for request, shape in walk.ordering.shapes.items():
        slices = walk.least(shape.by_slices)
        if slices is None or cluster.indexes.get(request, include_releasing=True).available() < slices:
            continue
        binding = binding_all
        if (left := walk.least(shape.by_time_left)) is not None:
            end = cluster.now + left
            binding = [
                each for each in binding if not end <= backfill.expected_start(cluster, each) < math.inf
            ]
        if cluster.indexes.get(request, True, backfill.requests(binding)).available() >= slices:
            return False
    return True
