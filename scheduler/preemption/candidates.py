"""Who may be evicted for a workload. This only chooses: `lifecycle/eviction.py` evicts."""

from collections import defaultdict
from collections.abc import Iterator

from sliceway.scheduler.cluster import Cluster
from sliceway.scheduler.model.request import GroupKey, Request
from sliceway.scheduler.model.slices import Slice
from sliceway.scheduler.model.workload import Workload
from sliceway.scheduler.placement.fleet import STEP_WORK
from sliceway.scheduler.placement.index import FitIndex
from sliceway.scheduler.preemption.victims import Candidate, ChooseVictims, Search, total_cost
from sliceway.scheduler.queues.quota import PreemptionConstraints

# Added to a victim's cost, per chip: between equals, evict less, and a spare before a gang.
TIE_BREAK = 1e-6


def find_victims(
    cluster: Cluster,
    workload: Workload,
    count: int,
    choose: ChooseVictims,
    group: GroupKey | None = None,
    excluding: tuple[Request, ...] = (),
) -> list[Candidate] | None:
    """What to evict so that `count` more slices fit, or None if all that may be evicted is not enough.

    1. Ask the quotas for the sets of rules under which it may evict, and try them in order.
    2. List the gangs and spares that those rules allow, each with the work that it would lose.
    3. In each group of domains where the gang could go, have `choose` search them. Take the cheapest.
    """
    chips = count * workload.spec.shape.chips
    for constraints in cluster.quotas.preemption_constraints(workload, chips):
        if not _could_suffice(cluster, workload, chips, constraints):
            continue
        # While no slice is leaving, the index of free chips says the same, and is likelier to be up to date.
        any_leaving = cluster.fleet.family(workload.family).leaving > 0
        fits = cluster.indexes.get(workload.request, any_leaving, excluding)
        searches = _searches(cluster, workload, fits, count, group, constraints)
        if found := [victims for search in searches if (victims := choose(search))]:
            return min(found, key=total_cost)
    return None


def has_prospects(cluster: Cluster, workload: Workload, count: int) -> bool:
    """A quick test that is false if `find_victims` is sure to find none."""
    chips = count * workload.spec.shape.chips
    return any(
        _could_suffice(cluster, workload, chips, constraints)
        for constraints in cluster.quotas.preemption_constraints(workload, chips)
    )


def _could_suffice(
    cluster: Cluster, workload: Workload, chips: int, constraints: PreemptionConstraints
) -> bool:
    """Whether there are enough chips to be had at all, wherever they are."""
    own = cluster.quotas.of(workload)
    cache = cluster.fleet.family(workload.family)
    from_own = own.chips_below(workload.spec.priority) if constraints.evicts_own else 0
    if own.with_spares:
        from_own += sum(len(other.spares) * other.spec.shape.chips for other in own.with_spares)
    if from_own < constraints.own_chips or not (from_own or constraints.caps):
        return False
    users = cluster.quotas.users(workload.family)
    cluster.fleet.work.done += len(users)
    if constraints.overshoot:
        from_others = sum(usage.used for usage in users if usage.queue in constraints.caps)
    else:
        from_others = sum(constraints.caps.values())
    return cache.installed - sum(usage.used for usage in users) + from_own + from_others >= chips


def _searches(
    cluster: Cluster,
    workload: Workload,
    fits: FitIndex,
    count: int,
    only: GroupKey | None,
    constraints: PreemptionConstraints,
) -> Iterator[Search]:
    """One search for each group that could hold the slices, over the candidates that matter there."""
    in_group: defaultdict[GroupKey, list[Candidate]] = defaultdict(list)
    groups = [key for key in ([only] if only else sorted(fits.groups)) if key in fits.groups]
    groups = [key for key in groups if fits.groups[key].capacity >= count]
    if not groups:
        return
    for candidate in _candidates(cluster, workload, constraints):
        touched = {fit.group for p in candidate.slices if (fit := fits.by_domain.get(p.domain))}
        # To get under its limit a workload may evict work of its own queue that is nowhere near it.
        for key in groups if constraints.own_chips and candidate.queue == workload.queue else touched:
            in_group[key].append(candidate)
    for key in groups:
        if in_group[key]:
            yield Search(fits, key, count, in_group[key], workload.queue, constraints)


def _candidates(cluster: Cluster, workload: Workload, constraints: PreemptionConstraints) -> list[Candidate]:
    """In the order in which equally cheap victims are taken: lowest priority, then youngest."""
    own = cluster.quotas.of(workload)
    priority = workload.spec.priority
    lenders = [cluster.quotas.get(queue, workload.family) for queue in constraints.caps]
    evictable = [other for usage in lenders for other in usage.holders]
    if constraints.evicts_own:
        evictable += [other for other in own.holders if other.spec.priority < priority]
    cluster.fleet.work.done += len(own.holders) + STEP_WORK * len(evictable)
    candidates = []
    for other in sorted(evictable, key=lambda each: (each.spec.priority, -each.arrival)):
        spares = _spares(other, other.spares) if other.spares else ()
        slices = tuple([slice_ for slice_ in other.slices if slice_.booked])
        chips = len(slices) * other.spec.shape.chips
        lost = other.seconds_at_risk(cluster.now) * len(other.slices) * other.spec.shape.chips
        candidates += [*spares, Candidate(other, slices, chips, lost + 2 * TIE_BREAK * chips, spares=spares)]
    for other in own.with_spares:
        # A spare is lent to lower priorities, which its workload can evict again, and yields to higher ones.
        if other.spec.priority > priority and other.spec.preempts:
            candidates += _spares(other, other.spares[other.missing_slices :])  # not those it will grow onto
        elif other.spec.priority < priority and not constraints.evicts_own:
            candidates += _spares(other, other.spares)
    return [candidate for candidate in candidates if candidate.slices]


def _spares(workload: Workload, slices: list[Slice]) -> tuple[Candidate, ...]:
    chips = workload.spec.shape.chips
    return tuple(
        [Candidate(workload, (slice_,), chips, TIE_BREAK * chips, is_spare=True) for slice_ in slices]
    )
