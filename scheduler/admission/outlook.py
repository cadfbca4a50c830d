"""Whether an admission cycle can stop early, because no workload that it has yet to try could start.

The tests may see hope where there is none, which only costs time. They miss no workload that could start.
"""

import math
from collections.abc import Callable

from sliceway.scheduler.admission import backfill
from sliceway.scheduler.cluster import Cluster
from sliceway.scheduler.model.workload import Workload
from sliceway.scheduler.placement.index import FitIndex
from sliceway.scheduler.queues.accounts import Account, Branch
from sliceway.scheduler.queues.reservation import Reservation, Reservations
from sliceway.scheduler.queues.standing import EVICTS_OWN
from sliceway.scheduler.queues.walk import Walk


def is_hopeless(cluster: Cluster, walk: Walk, reservations: Reservations) -> bool:
    """True only if the remaining workloads can neither evict anybody nor use any free chips."""
    if (turn := walk.next_turn()) is None:
        return True
    root = cluster.quotas.family(walk.ordering.family).root
    if walk.lowest_threshold(root) == EVICTS_OWN or _may_evict_within(root, walk, walk.highest_shares()):
        return False
    only = turn.queue if walk.queues_left == 1 else None
    binding = [
        each
        for each in reservations.ahead_in(only)
        if each.workload.queue == only or (each.limited_by is None and _binds_all(each, walk, root))
    ]
    return not _may_use_chips(cluster, walk, binding, FitIndex.available)


def skip_full_branch(cluster: Cluster, walk: Walk, blocked: Workload, reservations: Reservations) -> None:
    """After a workload could not start: skip the largest branch whose limit leaves no hope for the rest.

    Free chips elsewhere would otherwise keep the cycle going through every queue of the branch.
    """
    usage = cluster.quotas.of(blocked)
    if usage.depth == 1 or blocked not in cluster.pending:
        return
    for overrun in reversed(usage.overruns(blocked.chips_needed)):
        branch = overrun.account
        if not isinstance(branch, Branch) or not branch.depth or not walk.is_due_a_look(branch):
            continue
        if _is_full(cluster, walk, branch, reservations):
            walk.skip(branch)
            return


def _is_full(cluster: Cluster, walk: Walk, branch: Branch, reservations: Reservations) -> bool:
    binding = [
        each
        for each in reservations.ahead_in(None)
        if each.usage.is_in(branch)
        and (each.limited_by is None or branch.is_in(each.limited_by))
        and _binds_all(each, walk, branch)
    ]
    # A reservation that holds free chips binds even a workload that could evict: see `plan_start`.
    firm = [each for each in binding if cluster.indexes.get(each.workload.request, True).available()]
    if firm and not _may_use_chips(cluster, walk, firm, FitIndex.capacity):
        return True
    shares = walk.highest_shares()
    if walk.lowest_threshold(branch) == EVICTS_OWN or _may_evict_within(branch, walk, shares):
        return False
    if branch.used + walk.least_chips(branch) > branch.limit:
        return True
    account: Account = branch
    for parent in branch.above():
        if parent in shares and walk.threshold(account) < shares[parent]:
            return False
        account = parent
    # One that could only reserve chips must still be tried, for the sake of those outside the branch.
    return not _may_use_chips(cluster, walk, binding, FitIndex.capacity)


def _may_evict_within(top: Branch, walk: Walk, shares: dict[Branch, float]) -> bool:
    return any(
        branch.is_in(top) and not walk.is_skipped(branch) and walk.lowest_threshold(branch) < share
        for branch, share in shares.items()
    )


def _binds_all(reservation: Reservation, walk: Walk, top: Branch) -> bool:
    """Whether it concerns all that is left in `top`. Only a nearer quota within its own can escape it."""
    guarantee = reservation.guarantee
    if guarantee == reservation.usage.depth:
        return True
    depth = max(guarantee, top.depth)
    around = next(each for each in reservation.usage.above() if each.depth == depth)
    return -walk.lowest_threshold(around) <= guarantee


def _may_use_chips(
    cluster: Cluster, walk: Walk, binding_all: list[Reservation], count: Callable[[FitIndex], int]
) -> bool:
    for request, shape in walk.ordering.shapes.items():
        slices = walk.least(shape.by_slices)
        if slices is None or count(cluster.indexes.get(request, include_releasing=True)) < slices:
            continue
        binding = binding_all
        if (left := walk.least(shape.by_time_left)) is not None:
            end = cluster.now + left
            binding = [
                each for each in binding if not end <= backfill.expected_start(cluster, each) < math.inf
            ]
        if count(cluster.indexes.get(request, True, backfill.requests(binding))) >= slices:
            return True
    return False
