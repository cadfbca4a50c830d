"""Where a queue or a branch with pending workloads stands among its siblings."""

import math
from typing import NamedTuple

from sliceway.scheduler.queues.accounts import Account, Branch, QueueUsage
from sliceway.scheduler.queues.equivalence import Order

EVICTS_OWN = -math.inf  # a preemption threshold that is below all others


class Turn(NamedTuple):
    """Siblings sort by their first workloads: those that a quota covers, then the smallest share."""

    borrows: bool
    share: float
    past_share: float
    place: Order
    queue: str  # that the workload is in
    chips: int  # that it would add to the parent's count
    account: Account


def turn_of_queue(usage: QueueUsage, chips: int, place: Order) -> Turn:
    return _turn(usage, not usage.is_within_quota(chips), place, usage.queue, chips)


def turn_of_branch(branch: Branch, first: Turn) -> Turn:
    """`first` is the turn of the child that goes first."""
    borrows = first.borrows and not branch.is_within_quota(first.chips)
    return _turn(branch, borrows, first.place, first.queue, first.chips)


def _turn(account: Account, borrows: bool, place: Order, queue: str, chips: int) -> Turn:
    share = past = 0.0
    if borrows:
        share = account.share
        past = account.past_use / account.weight if account.weight else account.past_use
    return Turn(borrows, share, past, place, queue, account.passes_on(chips), account)


def threshold_of_queue(usage: QueueUsage, priority: int, chips: int) -> float:
    """The share that some borrowing sibling must exceed for this queue's workloads to evict anybody.

    It is a lower bound on `reclaim.ways_to_evict`, for workloads of at most this priority that need at
    least so many chips. If a quota may cover one, it is minus the depth of that quota's account.
    """
    if usage.with_spares or min(usage.by_priority, default=priority) < priority:
        return EVICTS_OWN
    return _threshold(usage, chips)


def threshold_of_branch(branch: Branch, lowest: float, chips: int) -> float:
    """The same for all that is in a branch. `lowest` is the lowest threshold of its children."""
    return lowest if lowest < 0 else _threshold(branch, chips)


def _threshold(account: Account, chips: int) -> float:
    borrowing = account.claimed + chips - account.quota
    if borrowing <= 0:
        return -account.depth
    return borrowing / account.weight if account.weight else math.inf
