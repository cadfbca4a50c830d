"""The ladder that a gang climbs after losing slices: the cheapest step that works."""

from collections.abc import Callable
from dataclasses import replace

from sliceway.scheduler.actions import Launch
from sliceway.scheduler.lifecycle import allocation, attempts
from sliceway.scheduler.model.slices import Slice, SlicePhase, views_of
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.placement.index import usable_layout
from sliceway.scheduler.placement.select import Site
from sliceway.scheduler.preemption import eviction
from sliceway.scheduler.state import State
from sliceway.topology.shape import Carve

# A rung mends what it can of the gaps, which are indexes into the job's slices, and takes those out.
RecoveryStrategy = Callable[[State, Job, list[int]], None]


def repair(state: State, job: Job) -> None:
    if not job.lost or not job.keeps_chips or (job.charge and job.charge.ending):
        return
    if not job.spec.restarts_in_place:
        job.lost |= {slice_: None for slice_ in job.slices if slice_.phase is not SlicePhase.NONE}
    gaps = [index for index, slice_ in enumerate(job.slices) if slice_ in job.lost]
    for strategy in state.policy.recovery_order:
        if gaps:
            strategy(state, job, gaps)
    job.lost.clear()
    if gaps:
        job.slices = [slice_ for slice_ in job.slices if slice_.booked]
        # What is left stays booked until the job is back in line, or those behind it would take it first.
        if job.has_gang:  # only with a ladder that does not shrink
            allocation.release_all(state, job)
        state.pending.leave(job)
        job.first_in_line = job.recovering
        attempts.reconcile_stage(state, job)
    else:
        allocation.request_scale_up(state, job)
        state.to_start[job] = None


def recreate_pods(state: State, job: Job, gaps: list[int]) -> None:
    """Where the hosts are well, new pods on the same hosts."""
    for index in list(gaps):
        slice_ = job.slices[index]
        if slice_.phase is not SlicePhase.NONE and not _unusable_hosts(state, job, slice_):
            site = Site(slice_.domain, slice_.hosts, slice_.chips_per_host)
            _fill(state, job, gaps, index, allocation.take(state, job, [site])[0])


def use_spares(state: State, job: Job, gaps: list[int]) -> None:
    for spare in sorted(job.spares, key=lambda slice_: slice_.phase is not SlicePhase.READY)[: len(gaps)]:
        job.spares.remove(spare)
        _fill(state, job, gaps, gaps[0], spare)


def swap_hosts(state: State, job: Job, gaps: list[int]) -> None:
    """Under `any`, only the bad hosts change, and the other pods stay."""
    for index in list(gaps):
        slice_ = job.slices[index]
        domain = state.fleet.domains[slice_.domain]
        if (
            domain.info.carve is not Carve.ANY
            or slice_.phase is SlicePhase.NONE
            or not job.spec.restarts_in_place
        ):
            continue
        bad, free = _unusable_hosts(state, job, slice_), domain.free()
        units = usable_layout(domain, job.request).units
        others = [
            host for (host,) in units if free[host] >= slice_.chips_per_host and host not in slice_.hosts
        ]
        if bad and len(bad) < len(slice_.hosts) and len(others) >= len(bad):
            job.slices[index] = _swap(state, job, slice_, dict(zip(bad, others, strict=False)))
            gaps.remove(index)


def take_free(state: State, job: Job, gaps: list[int]) -> None:
    _let_go(state, job, gaps)
    for include_releasing in (False, True):
        group, blocks = allocation.topology_affinity(state, job)
        fits = state.indexes.get(job.request, include_releasing)
        if count := min(len(gaps), fits.available(group)):
            for slice_ in allocation.take(state, job, state.policy.place(fits, count, group, blocks)):
                _fill(state, job, gaps, gaps[0], slice_)


def evict_others(state: State, job: Job, gaps: list[int]) -> None:
    """For every gap if it can; else for as many as the job cannot do without."""
    _let_go(state, job, gaps)
    group, _ = allocation.topology_affinity(state, job)
    vital = job.spec.fewest_slices - (len(job.slices) - len(gaps))
    counts = [len(gaps)] + [vital] * (0 < vital < len(gaps))
    if any(eviction.make_room(state, job, count, group) for count in counts):
        take_free(state, job, gaps)


def shrink(state: State, job: Job, gaps: list[int]) -> None:
    if len(job.slices) - len(gaps) < job.spec.fewest_slices:
        return
    _let_go(state, job, gaps)
    while gaps:
        # The last slice moves into the gap, so that no other changes its index.
        index, last = gaps.pop(), job.slices.pop()
        if index < len(job.slices):
            job.slices[index] = last


RECOVERY_ORDER: tuple[RecoveryStrategy, ...] = (
    recreate_pods,
    use_spares,
    swap_hosts,
    take_free,
    evict_others,
    shrink,
)


def _unusable_hosts(state: State, job: Job, slice_: Slice) -> list[str]:
    domain, constraints = state.fleet.domains[slice_.domain], job.spec.constraints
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
    job.doomed.pop(slice_, None)
    hosts = tuple(changes.get(host, host) for host in slice_.hosts)
    mended = replace(slice_, id=job.next_slice, hosts=hosts, booked=True)
    remains = replace(slice_, hosts=tuple(changes), booked=True)
    job.next_slice += 1
    allocation.book(state, job, [mended, remains])
    state.fleet.occupy(mended)
    state.fleet.occupy(remains)
    allocation.release(state, job, [remains])
    state.actions.append(Launch(job.id, views_of([mended]), job.next_attempt))
    return mended
