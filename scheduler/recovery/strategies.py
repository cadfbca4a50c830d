"""Replacing the slices that a gang has lost, with the cheapest strategies that work.

A *gap* is the index of a failed slice in the gang. Each strategy fills the gaps that it can, and takes
them out of the list.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from sliceway.scheduler.actions import Launch
from sliceway.scheduler.capacity import sources
from sliceway.scheduler.lifecycle import allocation, attempts, ending_hosts, eviction, yielding
from sliceway.scheduler.model.slices import Slice, SlicePhase, views_of
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.placement.index import usable_layout
from sliceway.scheduler.placement.lasting import longest_lasting
from sliceway.scheduler.placement.select import Site, topology_affinity
from sliceway.scheduler.policy import RecoveryStrategy
from sliceway.scheduler.preemption import candidates
from sliceway.scheduler.state import State
from sliceway.topology.shape import Carve


def repair(state: State, job: Job) -> None:
    """Try each strategy in turn. If gaps remain, the job goes back to the front of its queue."""
    if not job.pods.failed or not job.keeps_chips or (job.failures.pending and job.failures.pending.ending):
        return
    if job.yielding:
        yielding.finish(state, job)
    if not job.spec.restarts_in_place:
        job.pods.failed |= {slice_: None for slice_ in job.slices if slice_.phase is not SlicePhase.NONE}
    ending_hosts.restrict(state, job)
    gaps = [index for index, slice_ in enumerate(job.slices) if slice_ in job.pods.failed]
    for strategy in state.policy.recovery_order:
        if gaps:
            _STRATEGIES[strategy](state, job, gaps)
    job.pods.failed.clear()
    if gaps:
        job.slices = [slice_ for slice_ in job.slices if slice_.booked]
        # A backfilled job that has since raised its timeLimit must not get ahead of the one it passed.
        job.first_in_line = job.attempts.recovering and not job.outlasts_a_promise
        # Its other slices stay booked until it is pending again, or jobs behind it would take them.
        if job.has_gang:  # only with a policy that does not shrink
            allocation.release_all(state, job)
        state.pending.leave(job)
        attempts.reconcile_stage(state, job)
    else:
        allocation.request_scale_up(state, job)
        state.to_start[job] = None


def recreate_pods(state: State, job: Job, gaps: list[int]) -> None:
    """Create new pods on the same hosts, if those are healthy."""
    for index in list(gaps):
        slice_ = job.slices[index]
        if slice_.phase is not SlicePhase.NONE and not _unusable_hosts(state, job, slice_):
            site = Site(slice_.domain, slice_.hosts, slice_.chips_per_host)
            _fill(state, job, gaps, index, allocation.take(state, job, [site])[0])


def use_spares(state: State, job: Job, gaps: list[int]) -> None:
    """Move spares into the gaps, those whose pods are ready first."""
    for spare in sorted(job.spares, key=lambda slice_: slice_.phase is not SlicePhase.READY)[: len(gaps)]:
        job.spares.remove(spare)
        _fill(state, job, gaps, gaps[0], spare)


def swap_hosts(state: State, job: Job, gaps: list[int]) -> None:
    """Replace only the bad hosts and keep the other pods, in domains where any hosts can form a slice."""
    for index in list(gaps):
        slice_ = job.slices[index]
        domain = state.fleet.domains[slice_.domain]
        if (
            domain.info.carve is not Carve.ANY
            or slice_.phase is SlicePhase.NONE
            or not job.spec.restarts_in_place
        ):
            continue
        bad = _unusable_hosts(state, job, slice_)
        free = domain.free()
        units = usable_layout(domain, job.request).units
        others = [
            host for (host,) in units if free[host] >= slice_.chips_per_host and host not in slice_.hosts
        ]
        others.sort(key=lambda name: -end.at if (end := domain.hosts[name].end) else -math.inf)
        if bad and len(bad) < len(slice_.hosts) and len(others) >= len(bad):
            job.slices[index] = _swap(state, job, slice_, dict(zip(bad, others, strict=False)))
            gaps.remove(index)


def take_free(state: State, job: Job, gaps: list[int]) -> None:
    """Take slices that are free, and then those that will be once terminating pods have gone."""
    _let_go(state, job, gaps)
    for include_releasing in (False, True):
        group, blocks = topology_affinity(state.fleet, job)
        fits = state.indexes.get(job.request, include_releasing)
        if count := state.quotas.lendable(job, min(len(gaps), fits.available(group))):
            fits = longest_lasting(state.indexes, fits, count, group, state.now, job.time_left(state.now))
            for slice_ in allocation.take(state, job, state.policy.place(fits, count, group, blocks)):
                _fill(state, job, gaps, gaps[0], slice_)


def evict_others(state: State, job: Job, gaps: list[int]) -> None:
    """Evict others to fill every gap, or failing that, the gaps that the job cannot run without."""
    _let_go(state, job, gaps)
    if state.policy.capacity and sources.can_rent(state, job, len(gaps)):
        return  # it asks for nodes instead, and evicts only if they do not come
    group, _ = topology_affinity(state.fleet, job)
    vital = job.spec.fewest_slices - (len(job.slices) - len(gaps))
    counts = [len(gaps)] + [vital] * (0 < vital < len(gaps))
    for count in counts:
        if victims := candidates.find_victims(state, job, count, state.policy.choose_victims, group):
            eviction.evict_all(state, victims, job)
            take_free(state, job, gaps)
            return


def shrink(state: State, job: Job, gaps: list[int]) -> None:
    """Go on without the failed slices, if the job is elastic enough."""
    if len(job.slices) - len(gaps) < job.spec.fewest_slices:
        return
    _let_go(state, job, gaps)
    yielding.close_gaps(job, gaps)


_STRATEGIES: dict[RecoveryStrategy, Callable[[State, Job, list[int]], None]] = {
    RecoveryStrategy.RECREATE_PODS: recreate_pods,
    RecoveryStrategy.USE_SPARES: use_spares,
    RecoveryStrategy.SWAP_HOSTS: swap_hosts,
    RecoveryStrategy.TAKE_FREE: take_free,
    RecoveryStrategy.EVICT_OTHERS: evict_others,
    RecoveryStrategy.SHRINK: shrink,
}


def _unusable_hosts(state: State, job: Job, slice_: Slice) -> list[str]:
    domain = state.fleet.domains[slice_.domain]
    constraints = job.spec.constraints
    return [
        host
        for host in slice_.hosts
        if domain.capacity.get(host, 0) < domain.booked[host]
        or (constraints and constraints.unschedulable_reason(domain.hosts[host]))
    ]


def _let_go(state: State, job: Job, gaps: list[int]) -> None:
    """Give up the lost slices, whose healthy hosts may serve in their replacements."""
    allocation.release(state, job, [job.slices[index] for index in gaps if job.slices[index].booked])


def _fill(state: State, job: Job, gaps: list[int], index: int, slice_: Slice) -> None:
    _let_go(state, job, [index])
    job.slices[index] = slice_
    gaps.remove(index)


def _swap(state: State, job: Job, slice_: Slice, changes: dict[str, str]) -> Slice:
    """Split the slice into one that leaves the bad hosts and one that goes on under the same serial."""
    allocation.unbook(state, job, [slice_])
    state.fleet.vacate(slice_)
    del job.owned[slice_.id]
    job.pods.to_replace.pop(slice_, None)
    hosts = tuple(changes.get(host, host) for host in slice_.hosts)
    repaired = replace(slice_, id=job.next_slice, hosts=hosts, booked=True)
    remains = replace(slice_, hosts=tuple(changes), booked=True)
    job.next_slice += 1
    allocation.book(state, job, [repaired, remains])
    state.fleet.occupy(repaired)
    state.fleet.occupy(remains)
    allocation.release(state, job, [remains])
    state.actions.append(Launch(job.id, views_of([repaired]), job.attempts.next_number))
    return repaired
