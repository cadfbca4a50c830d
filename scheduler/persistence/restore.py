"""Rebuilding the core from jobs' records, and issuing again whatever the last leader may have left undone."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from sliceway.scheduler.actions import Launch, Save
from sliceway.scheduler.errors import JobError
from sliceway.scheduler.lifecycle import (
    allocation,
    attempts,
    chains,
    endings,
    eviction,
    folders,
    handlers,
    memory_room,
    pending,
)
from sliceway.scheduler.model.reasons import WarningReason
from sliceway.scheduler.model.request import request_for
from sliceway.scheduler.model.slices import Slice, SlicePhase, views_of
from sliceway.scheduler.model.spec import JobSpec
from sliceway.scheduler.model.training.attempts import Cause
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.ledger import Activity
from sliceway.scheduler.model.training.stages import Stage
from sliceway.scheduler.persistence import convert, node_orders, record
from sliceway.scheduler.persistence.schema import Record, SliceRecord
from sliceway.scheduler.recovery import faults
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer
from sliceway.topology.host import DomainInfo
from sliceway.topology.shape import Carve

# An agent whose leader vanished without closing the stream needs about this long to notice.
AGENTS_RETURN_SECONDS = 60


def take_over(state: State, records: Iterable[tuple[str, JobSpec, Record]]) -> None:
    """Rebuild every job from its record. The fleet and the queues must be known already.

    1. Book each job's slices again, oldest job first.
    2. Repeat the actions that the last leader may not have carried out. All are safe to repeat.
    3. Finish the evictions that only the preemptor's record shows.
    4. Catch up with what has happened since the records were written: host faults, and edits.
    """
    oldest_first = sorted(records, key=lambda each: each[2].memory.submitted_at)
    _undo_overtaken_launches(state, [saved for _, _, saved in oldest_first])
    if any(saved.slices for _, _, saved in oldest_first):
        state.host_records.distrust_silence_until = state.now + AGENTS_RETURN_SECONDS
    job_id = ""
    try:
        for job_id, spec, saved in oldest_first:
            _rebuild(state, job_id, spec, saved)
        for step in (_reissue, _finish_evictions, _catch_up):
            for job_id, _, _ in oldest_first:
                step(state, state.jobs[job_id])
    except Exception as error:
        raise JobError(job_id) from error


def _undo_overtaken_launches(state: State, records: list[Record]) -> None:
    """A deposed leader's last write can land after its successor has given the same chips to another job.

    It could not act on that write, so its launch goes back to being a claim, which yields.
    """
    if not any(each.pods is SlicePhase.LAUNCHED for saved in records for each in saved.slices + saved.spares):
        return
    hosts = state.fleet.hosts
    taken = Counter[str]()

    def is_overtaken(slice_: SliceRecord) -> bool:
        return slice_.pods is SlicePhase.LAUNCHED and any(
            name in hosts and taken[name] + slice_.chips_per_host > hosts[name].domain.chips_per_host
            for name in slice_.hosts
        )

    for epoch in sorted({saved.epoch for saved in records}, reverse=True):
        of_epoch = [saved for saved in records if saved.epoch == epoch]
        for saved in of_epoch:
            if any(map(is_overtaken, saved.slices + saved.spares)):
                saved.slices = _as_claims(saved.slices)
                saved.spares = _as_claims(saved.spares)
        for slice_ in (each for saved in of_epoch for each in saved.slices + saved.spares + saved.leaving):
            if slice_.pods is not SlicePhase.NONE:
                taken.update(dict.fromkeys(slice_.hosts, slice_.chips_per_host))


def _as_claims(slices: list[SliceRecord]) -> list[SliceRecord]:
    return [
        replace(each, pods=SlicePhase.NONE) if each.pods is SlicePhase.LAUNCHED and each.booked else each
        for each in slices
    ]


def _rebuild(state: State, job_id: str, spec: JobSpec, saved: Record) -> None:
    spec = spec.with_revision(record.revision_in(saved, spec.revision))
    job = handlers.add_job(state, job_id, spec, saved.memory.submitted_at)
    convert.load_into(job, saved)
    job.spec = memory_room.spec_in_force(job, spec)
    job.request = request_for(spec.shape, job.spec.constraints, spec.within)
    job.slices, job.spares, leaving = (
        [_rebook(state, job, each) for each in group] for group in (saved.slices, saved.spares, saved.leaving)
    )
    allocation.terminate(state, job, leaving)
    if not job.evicted_by:
        job.yielding = {each: None for each in job.slices if not each.booked}
    if saved.nodes and state.policy.capacity:
        job.spares += [_rebook(state, job, each) for each in saved.nodes.held]
        node_orders.restore(state, job, saved.nodes)
    job.pods.to_replace = {job.owned[each]: None for each in saved.doomed if each in job.owned}
    state.changed[job.id] = None
    if job.queue != spec.queue:
        state.to_move[job] = None
    else:
        job.warn(WarningReason.EDIT_DEFERRED, "")
    job.warn(WarningReason.REVISION_DEFERRED, "")
    if len(job.slices) + len(job.spares) > spec.most_slices:
        state.editing[job] = None  # it gives back what it took for an edit, unless that is made again
    chains.join(state, job)
    folders.join(state, job)
    if job.attempt and job.owned:
        folders.note_workers(state, job)


def _rebook(state: State, job: Job, saved: SliceRecord) -> Slice:
    # If its nodes have all gone, the domain must still be tracked until the slice is given up.
    state.fleet.add_domain(DomainInfo(saved.domain, job.family, Carve.ANY, saved.chips_per_host))
    slice_ = Slice(job.id, saved.id, saved.serial, saved.domain, saved.hosts, saved.chips_per_host)
    allocation.book(state, job, [slice_])
    if saved.pods is not SlicePhase.NONE:
        state.fleet.occupy(slice_)
        slice_.phase = saved.pods
    if not saved.booked:
        allocation.unbook(state, job, [slice_])
    return slice_


def _reissue(state: State, job: Job) -> None:
    """Deadlines start afresh, except those that users set in absolute terms."""
    if launched := tuple(slice_ for slice_ in job.slices + job.spares if slice_.phase is not SlicePhase.NONE):
        state.actions.append(Launch(job.id, views_of(launched), job.attempts.next_number))
    if job.failures.pending:
        state.timers.set(Timer.SETTLE, job.id, max(state.now, job.failures.pending.until))
    allocation.watch_time_limit(state, job)
    endings.watch_ttl(state, job)
    if job.compilation.down_to is not None:
        pending.compile_next(state, job)
    match job.stage:
        case Stage.LAUNCHING:
            attempts.await_launch(state, job, back_off=job.attempts.recovering)
        case Stage.RUNNING | Stage.SAVING:
            attempts.order_start(state, job)
            if job.stage is Stage.SAVING:
                state.after(state.settings.save_timeout, Timer.SAVE, job)
                state.actions.append(Save(job.id, job.attempt))
            elif job.progress.visible:
                patience = job.spec.hang_timeout if job.current.progressed else job.spec.start_timeout
                state.after(patience + AGENTS_RETURN_SECONDS, Timer.PROGRESS, job)
        case Stage.STOPPING:
            hurry = job.ledger.activity is Activity.LOST
            attempts.order_stop(state, job, state.settings.fault_grace if hurry else job.spec.grace)


def _finish_evictions(state: State, job: Job) -> None:
    """A preemptor's record is written first, so its victims' may not say yet that they are going."""
    named = job.victims
    claims = [slice_ for slice_ in job.slices if slice_.phase is SlicePhase.NONE]
    for victim in (state.jobs[each] for each in named if each in state.jobs):
        in_the_way = _in_the_way(state, victim, claims)
        if len(in_the_way) > (max(0, victim.slices_to_spare) if state.policy.shrinks else 0):
            eviction.evict(state, victim, job)
        elif in_the_way:
            eviction.shrink(state, victim, in_the_way, job)
    job.victims = named


def _in_the_way(state: State, victim: Job, claims: list[Slice]) -> list[Slice]:
    """The victim's slices that must go for the claimed hosts not to be booked twice."""
    excess = {
        host: state.fleet.domains[claim.domain].booked.get(host, 0)
        - state.fleet.domains[claim.domain].info.chips_per_host
        for claim in claims
        for host in claim.hosts
    }
    found = []
    for slice_ in reversed(victim.slices):
        if slice_.booked and any(excess.get(host, 0) > 0 for host in slice_.hosts):
            found.append(slice_)
            for host in excess.keys() & slice_.hosts:
                excess[host] -= slice_.chips_per_host
    return found


def _catch_up(state: State, job: Job) -> None:
    _check_hosts(state, job)
    chains.catch_up(state, job)
    if not job.finished:
        handlers.apply_spec(state, job)


def _check_hosts(state: State, job: Job) -> None:
    for slice_ in job.slices + job.spares:
        if slice_.phase is SlicePhase.NONE and not slice_.booked:
            continue  # an evicted job's claim, which holds nothing
        for name in slice_.hosts:
            host = state.fleet.hosts.get(name)
            if host is None or host.domain.name != slice_.domain:
                faults.slice_failed(state, slice_, Cause.HOST_FAULT, f"host {name} was removed")
            elif slice_.id in job.owned:
                # The constraints are only the template's, until an edit brings the admitted pod's.
                faults.check_host(state, slice_, host, check_constraints=False)
