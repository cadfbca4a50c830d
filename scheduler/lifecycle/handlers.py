"""What users do: submit, edit and delete jobs, and define queues."""

from dataclasses import replace

from sliceway import backoff
from sliceway.scheduler.events import ResourceQuotasChanged, Submitted, WriteRefused
from sliceway.scheduler.lifecycle import allocation, attempts, chains, endings, folders, pending, replicas
from sliceway.scheduler.model.reasons import Reason
from sliceway.scheduler.model.request import request_for
from sliceway.scheduler.model.slices import SlicePhase
from sliceway.scheduler.model.spec import JobSpec, QueueSpec
from sliceway.scheduler.model.training.attempts import Cause
from sliceway.scheduler.model.training.failures import FailureReason
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.ledger import Ledger
from sliceway.scheduler.model.training.program import Progress
from sliceway.scheduler.model.training.stages import Stage, Transition
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer

# A gang that was refused halfway may have evicted others for nothing, so it tries again slowly.
FIRST_RELAUNCH_SECONDS = 5
LONGEST_RELAUNCH_SECONDS = 600


def add_job(state: State, job_id: str, spec: JobSpec, submitted_at: float) -> Job:
    state.arrivals += 1
    job = state.jobs[job_id] = Job(
        id=job_id,
        spec=spec,
        request=request_for(spec.shape, spec.constraints, spec.within),
        queue=spec.queue,
        arrival=state.arrivals,
        submitted_at=submitted_at,
        ledger=Ledger(submitted_at),
        progress=Progress(visible=spec.shows_progress),
    )
    return job


def submit(state: State, event: Submitted) -> None:
    submitted_at = state.now if event.created_at is None else min(event.created_at, state.now)
    job = add_job(state, event.job, event.spec, submitted_at)
    job.hold = event.hold
    job.awaited = event.spec.after
    chains.join(state, job)
    if job.awaited:
        chains.catch_up(state, job)
        chains.refuse_cycle(state, job)
    job.checkpoints.step = event.saved_step
    folders.join(state, job)
    attempts.reconcile_stage(state, job)


def edit(state: State, job: Job, spec: JobSpec) -> None:
    """Apply an edited spec, as far as that gains the job nothing that a submission could not have.

    Its template and size change only through `admission/revisions.py`.
    """
    before = job.spec
    replace_spec(
        state, job, replace(spec.with_revision(before.revision), shape=before.shape, within=before.within)
    )


def replace_spec(state: State, job: Job, spec: JobSpec) -> None:
    """A new queue applies at once only if the job holds no chips."""
    before = job.spec
    moves_folder = spec.checkpoint_folder != before.checkpoint_folder
    if moves_folder:
        folders.leave(state, job)
        folders.note_pods_gone(state, job)
    held = state.quotas.of(job).holders.get(job, 0)
    # A new job is often edited while it is still held. Those edits must not keep a long cycle from its end.
    cycle = state.cycles.get(job.family)
    if cycle and (held or not job.hold or job in cycle.reservations.by_workload):
        del state.cycles[job.family]
    state.pending.leave(job)
    state.quotas.charge(job, -held)
    job.spec = spec
    if (job.slices or job.spares) and spec.queue != job.queue:
        state.to_move[job] = None
    else:
        allocation.adopt_queue(state, job)
    state.quotas.charge(job, held)
    if moves_folder:
        folders.join(state, job)
        if job.attempt and job.owned:
            folders.note_workers(state, job)
    if spec.quota_usage != before.quota_usage:
        allocation.count_against_resource_quotas(state, job, fell=True)
    if spec.constraints != before.constraints:
        job.request = request_for(spec.shape, spec.constraints, spec.within)
        _give_up_unfit_claims(state, job)
    state.to_admit[job.family] = None
    if job.finished:
        endings.watch_ttl(state, job)
        return
    allocation.watch_time_limit(state, job)
    _follow_progress_timeout(state, job, before)
    apply_spec(state, job)


def _follow_progress_timeout(state: State, job: Job, before: JobSpec) -> None:
    """A new timeout counts from now. Any other edit leaves the deadline for the next step where it is."""
    if job.stage is not Stage.RUNNING or state.timers.get(Timer.PROGRESS, job.id) is None:
        return
    old, new = (
        each.hang_timeout if job.current.progressed else each.start_timeout for each in (before, job.spec)
    )
    if new != old:
        state.after(new, Timer.PROGRESS, job)


def _give_up_unfit_claims(state: State, job: Job) -> None:
    """Pods that exist stay where they are. Those still to be made must fit the new constraints."""
    constraints = job.spec.constraints
    for slice_ in job.slices + job.spares:
        if constraints is None or slice_.phase is not SlicePhase.NONE or not slice_.booked:
            continue
        hosts = state.fleet.domains[slice_.domain].hosts
        if any(name in hosts and constraints.unschedulable_reason(hosts[name]) for name in slice_.hosts):
            attempts.give_up(state, job, slice_)


def apply_spec(state: State, job: Job) -> None:
    """Act on `cancel` and `suspend`."""
    if job.spec.cancel:
        attempts.stop_for(state, job, Cause.CANCELLED, "cancelled")
    elif job.spec.suspend:
        attempts.stop_as_planned(state, job, Cause.SUSPENDED, "suspended")
    attempts.reconcile_stage(state, job)
    if job.slices:
        state.to_launch[job] = state.to_repair[job] = None
        allocation.request_scale_up(state, job)


def hold(state: State, job: Job, reason: str) -> None:
    if reason != job.hold:
        job.hold = reason
        attempts.reconcile_stage(state, job)


def write_refused(state: State, job: Job, event: WriteRefused) -> None:
    """The job gives its chips back and waits, or fails if its status cannot be stored for long."""
    if event.final or (job.slices and event.seconds > job.spec.start_timeout):
        reject(state, job, event.reason)
    elif not job.hold:
        job.pods.refusals += 1
        state.after(
            backoff.delay(job.pods.refusals, FIRST_RELAUNCH_SECONDS, LONGEST_RELAUNCH_SECONDS),
            Timer.RECHECK,
            job,
        )
        hold(state, job, event.reason)


def reject(state: State, job: Job, reason: str) -> None:
    job.ending = job.ending or FailureReason(Reason.INVALID, reason)
    attempts.stop_for(state, job, Cause.REJECTED, reason)
    attempts.reconcile_stage(state, job)


def delete(state: State, job: Job) -> None:
    """The core keeps a deleted job until its pods have gone, because they still hold chips."""
    job.deleted = True
    state.timers.clear(job.id, Timer.TTL)
    if not job.finished:
        endings.finish(state, job, Transition.DELETE)
    chains.note_deleted(state, job)
    forget_if_gone(state, job)


def forget_if_gone(state: State, job: Job) -> None:
    if job.deleted and not job.owned:
        state.timers.clear(job.id, *Timer)
        folders.note_pods_gone(state, job)
        del state.jobs[job.id]


def define_queue(state: State, name: str, queue: QueueSpec | None) -> None:
    if moved := state.quotas.define(name, queue):
        state.cycles.clear()  # their walks follow the old tree
    state.to_admit |= dict.fromkeys(state.pending.families())
    for each in moved or [name]:
        _queue_again(state, each)


def _queue_again(state: State, name: str) -> None:
    """The queue may have opened or closed to those that wait in it."""
    for job in sorted(state.census().waiting.get(name, {}).values(), key=lambda each: each.arrival):
        if job.stage is Stage.QUEUED:
            pending.wait(state, job)
    for replica in list(state.serving.waiting.get(name, ())):
        replicas.wait(state, replica)


def define_resource_quotas(state: State, event: ResourceQuotasChanged) -> None:
    was_limited = state.resource_quotas.limits(event.namespace)
    state.resource_quotas.define(event.namespace, event.quotas)
    state.resource_quotas_version += 1
    state.to_admit |= dict.fromkeys(state.pending.families())
    if was_limited != bool(event.quotas):
        # Jobs that a quota limits are not equivalent to others' jobs.
        for job in state.census().unfinished.values():
            if job.spec.namespace == event.namespace and job in state.pending:
                state.pending.join(job)
