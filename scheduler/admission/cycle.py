"""The admission cycle: one pass over a family's pending workloads, in their order."""

import heapq

from sliceway.scheduler.admission import backfill
from sliceway.scheduler.admission.apply import apply
from sliceway.scheduler.admission.plan import plan_scale_up, plan_start, resource_quota_allows
from sliceway.scheduler.errors import JobError
from sliceway.scheduler.model.workload import Workload
from sliceway.scheduler.queues.pending import EquivalenceClass, Order, index_after
from sliceway.scheduler.queues.reservation import Reservation
from sliceway.scheduler.state import State

# The next workload to try in one equivalence class, with its place and its class.
Head = tuple[Order, Workload, EquivalenceClass]


def admit(state: State, family: str) -> None:
    """Admit every pending workload of the family that can start, and reserve for those that cannot."""
    # 1. For each queue, make a heap of the first workload of each equivalence class.
    heaps: list[list[Head]] = [
        sorted([(*peers[0], peers) for peers in classes.values()])
        for classes in state.pending.classes(family).values()
    ]
    reservations: list[Reservation] = []

    def turn(heap: list[Head]) -> tuple[bool, float, Order]:
        place, workload, _ = heap[0]
        return state.quotas.queue_order_key(workload, place)

    while heaps := [heap for heap in heaps if heap]:
        # 2. Take the first workload of the queue whose turn it is.
        heap = heaps[0] if len(heaps) == 1 else min(heaps, key=turn)
        place, workload, peers = heapq.heappop(heap)
        try:
            following = _try(state, workload, place, peers, reservations)
        except Exception as error:
            raise JobError(workload.id) from error
        # 6. Go on with the next of its class, if that one stands a chance.
        if following is not None:
            heapq.heappush(heap, (*peers[following], peers))
    state.reservations[family] = reservations


def _try(
    state: State, workload: Workload, place: Order, peers: EquivalenceClass, reservations: list[Reservation]
) -> int | None:
    """Steps 3 to 5 for one workload. Returns the position of the next of its peers to try, if any."""
    if workload not in state.pending:  # it was evicted earlier in this cycle
        return index_after(peers, place)
    if workload.slices:
        _scale_up(state, workload, reservations)
        return None
    if resource_quota_allows(state, workload) < workload.spec.fewest_slices:
        return None  # free chips would not help it, so it reserves none

    # 3. Plan how it could start: on free chips, or by evicting others.
    plan = plan_start(state, workload, reservations, state.policy.choose_victims)

    # 4. Apply the plan.
    if plan:
        apply(state, plan)
        if workload.extra_slices_wanted and not plan.victims:
            _scale_up(state, workload, reservations)
        return index_after(peers, place)

    # 5. Without a plan, reserve the hosts that it could use against the workloads behind it.
    following = backfill.next_that_might_pass(state, workload, place, peers, reservations)
    if state.policy.reserves and (reservation := backfill.reserve(state, workload, reservations)):
        reservations.append(reservation)
    return following


def _scale_up(state: State, workload: Workload, reservations: list[Reservation]) -> None:
    """Give a gang what it lacks as far as chips are free. It stays pending for the rest."""
    if plan := plan_scale_up(state, workload, reservations):
        apply(state, plan)
    if workload.keeps_chips and workload.extra_slices_wanted > 0:
        state.pending.join(workload)
    else:
        state.pending.leave(workload)
