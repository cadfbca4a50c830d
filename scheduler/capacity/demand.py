"""What a job asks for. The admission cycle calls this in the job's turn, so queues and priorities apply.

A job is pending only once its program has compiled, so a broken program rents nothing.
"""

import math
from collections.abc import Mapping, Sequence

from sliceway.scheduler.capacity import orders, sources
from sliceway.scheduler.model.capacity import CapacitySource, NodeOrder
from sliceway.scheduler.model.request import GroupKey
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.workload import Workload
from sliceway.scheduler.placement.select import topology_affinity
from sliceway.scheduler.preemption import candidates
from sliceway.scheduler.queues.reservation import Reservation
from sliceway.scheduler.state import State


def still_ahead(workload: Workload, ahead: list[Reservation]) -> list[Reservation]:
    """A job that has asked for nodes gives them up only to a higher priority of its own queue.

    The queues' turns change with every slice that is held. Following those would cancel orders for ever.
    """
    if not workload.awaits_nodes:
        return ahead
    return [
        each
        for each in ahead
        if each.workload.queue == workload.queue and each.workload.spec.priority > workload.spec.priority
    ]


def waits_for_nodes(state: State, job: Job, allowed: float, binding: Sequence[Reservation]) -> bool:
    """Ask for what a queued job lacks, and hold what it can have now. `allowed` is by its ResourceQuotas.

    False means that no nodes are coming for it and that it holds none. It is then admitted as any other
    job: on free chips, with fewer slices if it is elastic, or by evicting others.
    """
    spec = job.spec
    order = state.provisioning.order_of(job)
    usable = _usable_sources(state, job, order, binding)
    if order is None and not usable:
        return False
    reserved = tuple({each.workload.request: None for each in binding})
    fits = state.indexes.get(job.request, include_releasing=True, excluding=reserved)
    group, near = topology_affinity(state.fleet, job)
    wanted = int(min(spec.slices - len(job.spares), _below_limits(state, job, {}), allowed))
    may_take = state.quotas.headroom(job, wanted)  # fewer, if a lending limit keeps the idle chips
    free = min(fits.available(group), may_take)
    has = len(job.spares) + free
    if order:
        orders.note_arrivals(state, job, order, has)
    if free == wanted or (may_take == wanted and fits.available() >= spec.slices):
        if order:
            orders.succeed(state, job)
        return False

    to_come = _to_come(state, job, order, usable, wanted - free, free, allowed)
    if not to_come or not _could_start(state, job, to_come, free, group):
        if order:
            orders.end(state, job, failed=bool(order.exhausted))
        return False
    order = order or orders.begin(state, job, state.now, has)
    if free:
        orders.hold(state, job, state.policy.place(fits, free, group, near))
    _ask(state, job, order, usable, to_come)
    return True


def ask_to_grow(state: State, job: Job, allowed: float, binding: Sequence[Reservation]) -> None:
    """Ask for the slices that a gang lacks, while it goes on without them. Spares are not rented."""
    order = state.provisioning.order_of(job)
    has = len(job.slices) + len(job.spares)
    if order:
        orders.note_arrivals(state, job, order, has)
    # A job that never saves is restarted on more slices only if its owner asks for that.
    can_grow = (
        job.keeps_chips
        and not job.scale_up_paused
        and (job.spec.checkpoints or job.spec.memory or job.growth)
    )
    missing = job.full_size - has if can_grow else 0
    if missing <= 0:
        if order:
            orders.succeed(state, job)
        return
    usable = _usable_sources(state, job, order, binding)
    if to_come := _to_come(state, job, order, usable, missing, 0, allowed):
        _ask(state, job, order or orders.begin(state, job, state.now, has), usable, to_come)
    elif order:
        orders.end(state, job, failed=bool(order.exhausted))


def obtainable(state: State, job: Job, binding: Sequence[Reservation]) -> int:
    """The slices that a job with no order could rent, once the orders of others are out of its way."""
    usable = _usable_sources(state, job, None, binding)
    return sum(sources.unrented(state, each, job.spec.shape) for each in usable)


def _usable_sources(
    state: State, job: Job, order: NodeOrder | None, binding: Sequence[Reservation]
) -> list[CapacitySource]:
    """A job that cannot start reserves what it could rent, as it reserves hosts."""
    waiting = [each.workload for each in binding if isinstance(each.workload, Job)]
    reserved = {source for other in waiting for source in sources.open_to(state, other)}
    if order:
        for source in [each for each in state.policy.capacity if each in reserved]:
            orders.withdraw_from(state, job, order, source)
    return [each for each in sources.open_to(state, job) if each not in reserved]


def _to_come(
    state: State,
    job: Job,
    order: NodeOrder | None,
    usable: list[CapacitySource],
    missing: int,
    free: int,
    allowed: float,
) -> int:
    """How many slices the job may expect beyond the `free` ones that it is about to take.

    What other jobs have asked for counts against its queue's limit, its parents' and its ResourceQuotas.
    """
    shape = job.spec.shape
    provisioning = state.provisioning
    own = len(order.requests) if order else 0
    others = provisioning.chips_by_queue.copy()
    others[job.queue, job.family] -= own * shape.chips
    in_namespace = provisioning.slices_by_quota[order.quota_key if order else orders.quota_key(job)]
    supply = (order.coming if order else 0) + sum(sources.room(state, each, shape) for each in usable)
    by_queue = _below_limits(state, job, others) - free
    return max(0, int(min(missing, supply, by_queue, allowed - free - (in_namespace - own))))


def _below_limits(state: State, job: Job, asked: Mapping[tuple[str, str], int]) -> float:
    """In slices. Lending limits do not count, since a rented slice is taken from no lender."""
    chips = state.quotas.below_limits(job, asked)
    return chips if chips == math.inf else max(0, chips) // job.spec.shape.chips


def _could_start(state: State, job: Job, to_come: int, free: int, group: GroupKey | None) -> bool:
    """Whether those nodes would complete the smallest gang, if need be with the chips of its victims."""
    rest = job.spec.fewest_slices - len(job.spares) - to_come
    if rest <= free:
        return True
    if state.quotas.headroom(job, rest + to_come) < rest + to_come:
        return False
    return candidates.has_prospects(state, job, rest) and bool(
        candidates.find_victims(state, job, rest, state.policy.choose_victims, group)
    )


def _ask(state: State, job: Job, order: NodeOrder, usable: list[CapacitySource], count: int) -> None:
    """Bring the open requests to this number, from the first sources that have room."""
    if job.spec.within and not job.slices and not job.spares:
        count = 1  # the first slice decides where the others must be
    while order.coming > count:
        orders.withdraw(state, job, order, next(reversed(order.requests.values())))
    for source in usable:
        for _ in range(min(count - order.coming, sources.room(state, source, job.spec.shape))):
            orders.ask(state, job, order, source)
