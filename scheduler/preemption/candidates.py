"""Who may be evicted for a workload. This only chooses: `lifecycle/eviction.py` evicts."""

from collections import defaultdict
from collections.abc import Iterator

from sliceway.scheduler.cluster import Cluster
from sliceway.scheduler.model.request import GroupKey, Request
from sliceway.scheduler.model.slices import Slice
from sliceway.scheduler.model.workload import Workload
from sliceway.scheduler.placement.fleet import STEP_WORK
from sliceway.scheduler.placement.index import FitIndex
from sliceway.scheduler.preemption import shrinking
from sliceway.scheduler.preemption.victims import TIE_BREAK, Candidate, ChooseVictims, Search, total_cost
from sliceway.scheduler.queues.reclaim import PreemptionConstraints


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
    2. If shrinking elastic gangs is enough and loses no work, do that.
    3. List the workloads and spares that the rules allow, each with the work that it would lose.
    4. In each group of domains where the gang could go, have `choose` search them. Take the cheapest.
       A victim that can spare what is needed of it is only shrunk.
    """
    chips = count * workload.spec.shape.chips
    for constraints in cluster.quotas.preemption_constraints(workload, chips):
        if not _could_suffice(cluster, workload, chips, constraints):
            continue
        # While no slice is leaving, the index of free chips says the same, and is likelier to be up to date.
        any_leaving = cluster.fleet.family(workload.family).leaving > 0
        fits = cluster.indexes.get(workload.request, any_leaving, excluding)
        groups = [key for key in ([group] if group else sorted(fits.groups)) if key in fits.groups]
        groups = [key for key in groups if fits.groups[key].capacity >= count]
        found = []
        if gangs := _shrinkable(cluster, workload, constraints):
            for key in groups:
                spares = _spares_only(cluster, workload, constraints)
                search = Search(fits, key, count, spares, workload.queue, constraints)
                if victims := shrinking.shrink(cluster, search, gangs):
                    found.append(victims)
            lossless = [victims for victims in found if all(_loses_nothing(each) for each in victims)]
            if lossless:
                return min(lossless, key=total_cost)
        for search in _searches(cluster, workload, fits, count, groups, constraints):
            if victims := choose(search):
                found.append(shrinking.trim(search, victims) if gangs else victims)
        if found:
            return min(found, key=total_cost)
    return None


def _loses_nothing(victim: Candidate) -> bool:
    return victim.cost <= TIE_BREAK * victim.chips


def _may_take_from(other: Workload, workload: Workload, constraints: PreemptionConstraints) -> bool:
    if other.queue == workload.queue:
        return constraints.evicts_own and other.spec.priority < workload.spec.priority
    return other.queue in constraints.caps


def _shrinkable(cluster: Cluster, workload: Workload, constraints: PreemptionConstraints) -> list[Workload]:
    gangs = cluster.elastic[workload.family]
    cluster.fleet.work.done += len(gangs)
    return [
        each for each in gangs if each.slices_to_spare > 0 and _may_take_from(each, workload, constraints)
    ]


def _spares_only(cluster: Cluster, workload: Workload, constraints: PreemptionConstraints) -> list[Candidate]:
    """The spares that may be taken, with the slices that elastic gangs have yet to grow onto."""
    usages = [cluster.quotas.get(queue, workload.family) for queue in (workload.queue, *constraints.caps)]
    owners = dict.fromkeys(cluster.elastic[workload.family])
    for usage in usages:
        owners |= usage.with_spares
    owners_allowed = [each for each in owners if each.spares and _may_take_from(each, workload, constraints)]
    taken = [spare for each in owners_allowed for spare in _spares(each, each.spares[len(each.yielding) :])]
    return taken + _lent_spares(cluster, workload, constraints)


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
    groups: list[GroupKey],
    constraints: PreemptionConstraints,
) -> Iterator[Search]:
    """One search for each group that could hold the slices, over the candidates that matter there."""
    in_group: defaultdict[GroupKey, list[Candidate]] = defaultdict(list)
    if not groups:
        return
    serving_caps = {}
    for candidate in _candidates(cluster, workload, constraints):
        if candidate.workload.serves and cluster.quotas.of(candidate.workload).quota:
            serving_caps[candidate.queue] = _borrowed_by_serving(cluster, candidate.workload)
        touched = {fit.group for p in candidate.slices if (fit := fits.by_domain.get(p.domain))}
        # To get under a limit a workload may evict work that is nowhere near it.
        is_own = constraints.own_chips and candidate.queue == workload.queue
        for key in groups if is_own or constraints.needs_chips_of(candidate.queue) else touched:
            in_group[key].append(candidate)
    for key in groups:
        if in_group[key]:
            yield Search(fits, key, count, in_group[key], workload.queue, constraints, serving_caps)


def _borrowed_by_serving(cluster: Cluster, replica: Workload) -> int:
    """A queue's quota covers its replicas before its jobs."""
    return cluster.served[replica.queue, replica.family] - cluster.quotas.of(replica).quota


def _is_safe(cluster: Cluster, replica: Workload) -> bool:
    return replica.resists_eviction or _borrowed_by_serving(cluster, replica) <= 0


def _candidates(cluster: Cluster, workload: Workload, constraints: PreemptionConstraints) -> list[Candidate]:
    """In the order in which equally cheap victims are taken: lowest priority, then youngest."""
    own = cluster.quotas.of(workload)
    priority = workload.spec.priority
    lenders = [cluster.quotas.get(queue, workload.family) for queue in constraints.caps]
    evictable = [other for usage in lenders for other in usage.holders]
    if constraints.evicts_own:
        evictable += [other for other in own.holders if other.spec.priority < priority]
    evictable = [other for other in evictable if not (other.serves and _is_safe(cluster, other))]
    cluster.fleet.work.done += len(own.holders) + STEP_WORK * len(evictable)
    candidates = []
    for other in sorted(evictable, key=lambda each: (each.spec.priority, -each.arrival)):
        moving = len(other.yielding)  # the spares that it is moving onto are part of its gang
        spares = _spares(other, other.spares[moving:]) if other.spares else ()
        slices = tuple([slice_ for slice_ in other.slices + other.spares[:moving] if slice_.booked])
        chips = len(slices) * other.spec.shape.chips
        lost = other.seconds_at_risk(cluster.now) * len(other.slices) * other.spec.shape.chips
        candidates += [*spares, Candidate(other, slices, chips, lost + 2 * TIE_BREAK * chips, spares=spares)]
    candidates += _lent_spares(cluster, workload, constraints)
    return [candidate for candidate in candidates if candidate.slices]


def _lent_spares(cluster: Cluster, workload: Workload, constraints: PreemptionConstraints) -> list[Candidate]:
    """The spares of its own queue that it may take although it may not evict their gangs."""
    priority = workload.spec.priority
    candidates: list[Candidate] = []
    for other in cluster.quotas.of(workload).with_spares:
        spares = other.spares[len(other.yielding) :]
        # A spare is lent to lower priorities, which its workload can evict again, and yields to higher ones.
        if other.spec.priority > priority and other.spec.preempts:
            candidates += _spares(other, spares[other.missing_slices :])  # not those it will grow onto
        elif other.spec.priority < priority and not constraints.evicts_own:
            candidates += _spares(other, spares)
    return candidates


def _spares(workload: Workload, slices: list[Slice]) -> tuple[Candidate, ...]:
    chips = workload.spec.shape.chips
    return tuple(
        [Candidate(workload, (slice_,), chips, TIE_BREAK * chips, is_spare=True) for slice_ in slices]
    )
