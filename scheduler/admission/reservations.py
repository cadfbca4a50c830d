"""Reading the reservations of a family's last admission cycle.

A cycle stops early once nobody else can start. Those that it did not come to get their reservations here,
and only as far as a reader needs them.
"""

from collections.abc import Iterator

from sliceway.scheduler.admission import backfill
from sliceway.scheduler.admission.plan import resource_quota_allows
from sliceway.scheduler.cluster import Cycle
from sliceway.scheduler.model.workload import Workload
from sliceway.scheduler.queues.reservation import Reservation
from sliceway.scheduler.state import State


def in_order(state: State, family: str) -> Iterator[Reservation]:
    cycle = state.cycles.get(family)
    index = 0
    while cycle and (index < len(cycle.reservations.in_order) or _go_on(state, cycle)):
        if index < len(cycle.reservations.in_order):
            yield cycle.reservations.in_order[index]
            index += 1


def of(state: State, workload: Workload) -> Reservation | None:
    """The search ends as soon as those ahead have reserved all that the workload could use."""
    cycle = state.cycles.get(workload.family)
    if cycle is None:
        return None
    made = cycle.reservations
    seen = -1
    while workload not in made.by_workload:
        if seen < len(made.ahead_in(workload.queue)):
            seen = len(made.ahead_in(workload.queue))
            if not backfill.could_reserve(state, workload, made):
                break
        if not _go_on(state, cycle):
            break
    return made.by_workload.get(workload)


def _go_on(state: State, cycle: Cycle) -> bool:
    """Take one more step of a cycle that stopped early. Returns False if there is none."""
    if not (cycle.is_complete and state.policy.reserves and cycle.walk):
        return False
    cycle.walk.resume()
    if (head := cycle.walk.take()) is None:
        return False
    _, workload, peers = head
    cycle.walk.follow(peers, None)
    is_blocked = workload in state.pending and not workload.slices
    if is_blocked and resource_quota_allows(state, workload) >= workload.spec.fewest_slices:
        backfill.reserve(state, workload, cycle.reservations)
    return True
