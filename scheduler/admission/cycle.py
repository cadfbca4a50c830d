"""The admission cycle: one pass over a family's pending workloads, in their order."""

from sliceway.scheduler.admission import backfill, defragment, outlook
from sliceway.scheduler.admission.apply import apply
from sliceway.scheduler.admission.plan import plan_scale_up, plan_start, resource_quota_allows
from sliceway.scheduler.capacity import demand, sources
from sliceway.scheduler.cluster import Cycle
from sliceway.scheduler.errors import JobError
from sliceway.scheduler.lifecycle import ending_hosts
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.workload import Workload
from sliceway.scheduler.placement.fleet import STEP_WORK
from sliceway.scheduler.queues.equivalence import EquivalenceClass, Member, Order
from sliceway.scheduler.queues.reservation import Reservations
from sliceway.scheduler.queues.walk import Walk
from sliceway.scheduler.state import State

# A cycle asks whether it can stop after this many tries, and again whenever their number has doubled.
TRIES_BEFORE_OUTLOOK = 4


def admit(state: State, family: str, most_work: float) -> bool:
    """Admit every pending workload of the family that can start, and reserve for those that cannot.

    Returns False if the fleet's count of work reached `most_work` first. The next call goes on from there.
    """
    if state.indexes.ends:
        ending_hosts.follow(state, family)
    cycle = state.cycles.get(family)
    ordering = state.pending.orderings.get(family)
    # A paused cycle knows nothing of a gang that was requeued since, and would give its hosts to others.
    if cycle is None or cycle.is_complete or (ordering and ordering.requeued != cycle.requeued):
        if ordering is None or not ordering.length:
            state.cycles.pop(family, None)
            return True
        reservations = Reservations(cycle.reservations if cycle else None)
        if ordering.length == 1:  # a single workload needs no sorting
            [classes] = ordering.classes.values()
            [peers] = classes.values()
            state.cycles[family] = Cycle(reservations, is_complete=True)
            _try(state, *peers.members[0], peers, reservations)
            return True
        # 1. Sort in the classes and queues that have changed.
        cycle = state.cycles[family] = Cycle(reservations, Walk(ordering, state.quotas))
        cycle.next_outlook = TRIES_BEFORE_OUTLOOK

    walk = cycle.walk
    assert walk is not None
    while state.fleet.work.done < most_work:
        if cycle.tries == cycle.next_outlook:
            cycle.next_outlook *= 2
            if _can_foresee(state, family, cycle) and outlook.is_hopeless(state, walk, cycle.reservations):
                break
        # 2. Take the first workload of the queue whose turn it is.
        if (head := walk.take()) is None:
            break
        cycle.tries += 1
        following = _try(state, *head, cycle.reservations)
        # 6. Go on with the next of its class, if that one stands a chance.
        walk.follow(head[2], following)
        if state.quotas.family(family).branches and _can_foresee(state, family, cycle):
            outlook.skip_full_branch(state, walk, head[1], cycle.reservations)
    else:
        cycle.requeued = walk.ordering.requeued
        return False
    cycle.is_complete = True
    return True


def _try(
    state: State, place: Order, workload: Workload, peers: EquivalenceClass, reservations: Reservations
) -> Member | None:
    """Steps 3 to 5 for one workload. Returns the next of its peers to try, if any."""
    state.fleet.work.done += STEP_WORK
    try:
        if workload not in state.pending:  # it has left since the cycle began
            return peers.after(place)
        if workload.slices:
            _scale_up(state, workload, reservations)
            return None
        ahead = reservations.ahead_in(workload.queue)
        obtainable = 0
        if state.policy.capacity and isinstance(workload, Job):
            ahead = demand.still_ahead(workload, ahead)
            binding, _ = backfill.split_reservations(state, workload, ahead)
            if demand.waits_for_nodes(state, workload, resource_quota_allows(state, workload), binding):
                return peers.after(place)
            obtainable = demand.obtainable(state, workload, binding)
        allowed = resource_quota_allows(state, workload)
        if allowed < workload.spec.fewest_slices:
            return None  # free chips would not help it, so it reserves none

        # 3. Plan how it could start: on free chips, or by moving, shrinking or evicting others.
        plan = plan_start(state, workload, allowed, ahead, state.policy.choose_victims)
        takes_only_its_minimum = plan is None or (plan.victims and plan.slices == workload.spec.fewest_slices)
        if takes_only_its_minimum and _may_move(state, reservations):
            plan = defragment.plan_moves(state, workload, ahead) or plan

        # 4. Apply the plan.
        if plan:
            apply(state, plan)
            if workload.extra_slices_wanted and not plan.victims:
                _scale_up(state, workload, reservations)
            return peers.after(place) if peers.members else None

        # 5. Without a plan, reserve the hosts that it could use against the workloads behind it.
        following = backfill.next_that_might_pass(state, workload, place, peers, ahead)
        if state.policy.reserves:
            backfill.reserve(state, workload, reservations, obtainable)
        return following
    except Exception as error:
        raise JobError(workload.id) from error


def _can_foresee(state: State, family: str, cycle: Cycle) -> bool:
    """The outlook knows nothing of rented nodes or of moves."""
    may_rent = state.policy.capacity and sources.is_in_play(state, family)
    return not (may_rent or _may_move(state, cycle.reservations))


def _may_move(state: State, reservations: Reservations) -> bool:
    return state.policy.defragment and len(reservations.in_order) < defragment.FIRST_IN_LINE


def _scale_up(state: State, workload: Workload, reservations: Reservations) -> None:
    """Give a gang what it lacks as far as chips are free. It stays pending for the rest."""
    ahead = demand.still_ahead(workload, reservations.ahead_in(workload.queue))
    if plan := plan_scale_up(state, workload, ahead):
        apply(state, plan)
    if state.policy.capacity and isinstance(workload, Job):
        binding, _ = backfill.split_reservations(state, workload, ahead)
        demand.ask_to_grow(state, workload, resource_quota_allows(state, workload), binding)
    if workload.keeps_chips and workload.extra_slices_wanted > 0:
        state.pending.join(workload)
    else:
        state.pending.leave(workload)
