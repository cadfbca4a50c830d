"""Who may be evicted for a job, and the eviction itself."""

from collections import defaultdict

from sliceway.scheduler.actions import Evict
from sliceway.scheduler.lifecycle import allocation, attempts, intervals
from sliceway.scheduler.model.slices import Slice
from sliceway.scheduler.model.training.job import Cause, Job
from sliceway.scheduler.placement.index import FitIndex, GroupKey, Request
from sliceway.scheduler.preemption.victims import Candidate, Search, total_cost
from sliceway.scheduler.queues.quota import PreemptionConstraints
from sliceway.scheduler.state import State

# Added to a victim's cost, per chip: between equals, evict less, and a spare before a gang.
TIE_BREAK = 1e-6


def make_room(
    state: State, job: Job, count: int, group: GroupKey | None = None, excluding: tuple[Request, ...] = ()
) -> bool:
    """Evict what `count` more slices need, if the job may. Nothing is evicted unless they then fit."""
    chips = count * job.spec.shape.chips
    for constraints in state.quotas.preemption_constraints(job, chips):
        if not _could_suffice(state, job, chips, constraints):
            continue
        fits = state.indexes.get(job.request, include_releasing=True, excluding=excluding)
        if victims := _choose(state, job, fits, count, group, constraints):
            for victim in sorted(victims, key=lambda each: each.job.arrival):
                if not victim.is_spare:
                    evict(state, victim.job, job)
                elif victim.slices[0].booked:
                    allocation.release_spare(state, victim.job, victim.slices[0])
            return True
    return False


def has_prospects(state: State, job: Job, count: int) -> bool:
    chips = count * job.spec.shape.chips
    return any(
        _could_suffice(state, job, chips, constraints)
        for constraints in state.quotas.preemption_constraints(job, chips)
    )


def evict(state: State, victim: Job, preemptor: Job) -> None:
    preemptor.victims = (*preemptor.victims, victim.id)
    victim.evicted_by = preemptor.title
    if victim.held_since is not None:
        victim.preemptions += 1
        state.actions.append(Evict(victim.id, preemptor.id, preemptor.title))
    allocation.unbook(state, victim, victim.slices)
    spares, victim.spares = victim.spares, []
    allocation.release(state, victim, spares)
    state.pending.leave(victim)
    attempts.stop_as_planned(state, victim, Cause.PREEMPTED, f"preempted by {preemptor.title}")
    attempts.reconcile_stage(state, victim)


def _could_suffice(state: State, job: Job, chips: int, constraints: PreemptionConstraints) -> bool:
    """A count of chips alone, so that a job with no prospects costs no search."""
    own, cache = state.quotas.of(job), state.fleet.family(job.family)
    from_own = own.chips_below(job.spec.priority) if constraints.evicts_own else 0
    if own.with_spares:
        from_own += sum(len(other.spares) * other.spec.shape.chips for other in own.with_spares)
    if from_own < constraints.own_chips or not (from_own or constraints.caps):
        return False
    others = state.quotas.in_family(job.family)
    from_others = sum(
        others[queue].used if constraints.overshoot else cap for queue, cap in constraints.caps.items()
    )
    return cache.installed - sum(usage.used for usage in others.values()) + from_own + from_others >= chips


def _choose(
    state: State,
    job: Job,
    fits: FitIndex,
    count: int,
    only: GroupKey | None,
    constraints: PreemptionConstraints,
) -> list[Candidate] | None:
    in_group: defaultdict[GroupKey, list[Candidate]] = defaultdict(list)
    groups = [key for key in ([only] if only else sorted(fits.groups)) if key in fits.groups]
    groups = [key for key in groups if fits.groups[key].capacity >= count]
    if not groups:
        return None
    for candidate in _candidates(state, job, constraints):
        touched = {fit.group for p in candidate.slices if (fit := fits.by_domain.get(p.domain))}
        # To get under its limit a job may evict work of its own queue that is nowhere near it.
        for key in groups if constraints.own_chips and candidate.job.queue == job.queue else touched:
            in_group[key].append(candidate)
    searches = (
        Search(fits, key, count, in_group[key], job.queue, constraints) for key in groups if in_group[key]
    )
    found = [victims for search in searches if (victims := state.policy.choose_victims(search))]
    return min(found, key=total_cost, default=None)


def _candidates(state: State, job: Job, constraints: PreemptionConstraints) -> list[Candidate]:
    """In the order in which equally cheap victims are taken: lowest priority, then youngest."""
    own, priority = state.quotas.of(job), job.spec.priority
    quotas = state.quotas.in_family(job.family)
    evictable = [other for queue in constraints.caps for other in quotas[queue].holders]
    if constraints.evicts_own:
        evictable += [other for other in own.holders if other.spec.priority < priority]
    candidates = []
    for other in sorted(evictable, key=lambda each: (each.spec.priority, -each.arrival)):
        spares = _spares(other, other.spares)
        slices = tuple(slice_ for slice_ in other.slices if slice_.booked)
        chips = len(slices) * other.spec.shape.chips
        lost = intervals.seconds_at_risk(other, state.now) * len(other.slices) * other.spec.shape.chips
        candidates += [*spares, Candidate(other, slices, chips, lost + 2 * TIE_BREAK * chips, spares=spares)]
    for other in own.with_spares:
        # A spare is lent to lower priorities, which its job can evict again, and yields to higher ones.
        if other.spec.priority > priority and other.spec.preempts:
            candidates += _spares(other, other.spares[other.missing_slices :])  # not those it will grow onto
        elif other.spec.priority < priority and not constraints.evicts_own:
            candidates += _spares(other, other.spares)
    return [candidate for candidate in candidates if candidate.slices]


def _spares(job: Job, slices: list[Slice]) -> tuple[Candidate, ...]:
    chips = job.spec.shape.chips
    return tuple([Candidate(job, (slice_,), chips, TIE_BREAK * chips, is_spare=True) for slice_ in slices])
