"""Copying a job into the stored schema and back, field by field.

Each stored field is named here, so renaming a field of the core cannot change the format unnoticed.
"""

from sliceway.scheduler.model.slices import Slice
from sliceway.scheduler.model.training.attempts import Attempt, Cause
from sliceway.scheduler.model.training.checkpoints import (
    MemoryCheckpoints,
    MemoryStep,
    ResumePoint,
    ResumeSource,
)
from sliceway.scheduler.model.training.failures import (
    Doubts,
    Failure,
    FailureReason,
    Incident,
    PendingFailure,
)
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.ledger import Ledger
from sliceway.scheduler.model.training.revisions import Revision
from sliceway.scheduler.persistence import meters, schema


def to_record(job: Job, epoch: int) -> schema.Record:
    resume = job.checkpoints.resume
    stored = schema.JobRecord(
        submitted_at=job.submitted_at,
        ledger=_store_ledger(job.ledger),
        meter=meters.store(job),
        stage=job.stage,
        started_at=job.started_at,
        finished_at=job.finished_at,
        ending=_store_ending(job.ending),
        first_in_line=job.first_in_line,
        evicted_by=job.evicted_by,
        victims=job.victims,
        next_slice=job.next_slice,
        held_seconds=job.held_seconds,
        held_since=job.held_since,
        attempt=job.attempt,
        numbered=job.attempts.pod_attempt,
        attempts=[_store_attempt(each) for each in job.attempts.recent],
        recovering=job.attempts.recovering,
        restarts=job.attempts.restarts,
        counted_restarts=job.failures.counted_restarts,
        crashes_in_a_row=job.failures.in_a_row,
        preemptions=job.preemptions,
        moves=job.moves,
        awaited=job.awaited,
        revision=_store_revision(job),
        charge=_store_pending(job.failures.pending) if job.failures.pending else None,
        first_failure=_store_failure(job.failures.first) if job.failures.first else None,
        last_failure=_store_failure(job.failures.last) if job.failures.last else None,
        quarantined_host=job.failures.quarantined_host,
        compiled_down_to=job.compilation.down_to,
        compile_error=job.compilation.error,
        shows_progress=job.progress.visible,
        can_save=job.progress.can_save,
        step=job.progress.step,
        checkpoint_step=job.checkpoints.step,
        checkpoints_known=job.checkpoints.known,
        unrestorable=job.checkpoints.unrestorable,
        save_seconds=job.checkpoints.save_seconds,
        queue=job.queue if job.slices or job.spares else None,
        promises=job.promises,
        first_unused_slice=job.attempts.first_unused_slice,
        warnings=job.warnings,
        doubts=_store_doubts(job.failures.doubts) if job.failures.doubts.incidents else None,
        resumed=schema.ResumedMemoryRecord(_store_step(resume.memory), resume.storage_step)
        if resume.memory
        else None,
        memory_checkpoints=_store_memory(job.memory) if job.spec.memory or job.memory.has_no_room else None,
    )
    return schema.Record(
        epoch=epoch,
        memory=stored,
        slices=[_store_slice(each) for each in job.slices],
        spares=[_store_slice(each) for each in job.spares],
        leaving=[_store_slice(each) for each in job.leaving],
        doomed=[each.id for each in job.pods.to_replace],
        resume_path=resume.storage_path,
    )


def load_into(job: Job, record: schema.Record) -> None:
    """Set all that the record holds but the slices, which `restore.py` books."""
    stored = record.memory
    job.ledger = _load_ledger(stored.ledger)
    meters.load_into(job, record)
    job.stage = stored.stage
    job.started_at = stored.started_at
    job.finished_at = stored.finished_at
    job.ending = _load_ending(stored.ending)
    job.warnings = dict(stored.warnings)

    job.queue = stored.queue or job.spec.queue
    job.first_in_line = stored.first_in_line
    job.evicted_by = stored.evicted_by
    job.victims = stored.victims
    job.preemptions = stored.preemptions
    job.moves = stored.moves
    job.awaited = stored.awaited
    if revision := stored.revision:
        job.revision = Revision(revision.number, revision.first_serial, revision.oldest_serial)
        job.grew_at = revision.grew_at
    job.next_slice = stored.next_slice
    job.held_seconds = stored.held_seconds
    job.held_since = stored.held_since
    job.promises = dict(stored.promises)

    job.attempts.number = stored.attempt
    job.attempts.pod_attempt = stored.numbered
    job.attempts.recent = [_load_attempt(each) for each in stored.attempts]
    job.attempts.recovering = stored.recovering
    job.attempts.restarts = stored.restarts
    job.attempts.first_unused_slice = stored.first_unused_slice

    job.failures.counted_restarts = stored.counted_restarts
    job.failures.in_a_row = stored.crashes_in_a_row
    job.failures.pending = _load_pending(stored.charge) if stored.charge else None
    job.failures.first = _load_failure(stored.first_failure) if stored.first_failure else None
    job.failures.last = _load_failure(stored.last_failure) if stored.last_failure else None
    job.failures.quarantined_host = stored.quarantined_host
    job.failures.doubts = _load_doubts(stored.doubts) if stored.doubts else Doubts()

    job.compilation.down_to = stored.compiled_down_to
    job.compilation.error = stored.compile_error

    job.progress.visible = stored.shows_progress
    job.progress.can_save = stored.can_save
    job.progress.step = stored.step

    job.checkpoints.step = stored.checkpoint_step
    job.checkpoints.known = stored.checkpoints_known
    job.checkpoints.unrestorable = stored.unrestorable
    job.checkpoints.save_seconds = stored.save_seconds
    job.checkpoints.resume = _load_resume_point(record)
    job.memory = _load_memory(stored.memory_checkpoints or schema.MemoryCheckpointsRecord())


def _store_revision(job: Job) -> schema.RevisionRecord:
    spec, revision = job.spec, job.revision
    return schema.RevisionRecord(
        template=spec.template,
        slices=spec.slices,
        min_slices=spec.min_slices,
        spare_slices=spec.spare_slices,
        number=revision.number,
        first_serial=revision.first_serial,
        oldest_serial=revision.oldest_serial,
        grew_at=job.grew_at,
    )


def _store_slice(slice_: Slice) -> schema.SliceRecord:
    return schema.SliceRecord(
        slice_.id,
        slice_.serial,
        slice_.domain,
        slice_.hosts,
        slice_.chips_per_host,
        slice_.phase,
        slice_.booked,
    )


def _store_ledger(ledger: Ledger) -> schema.LedgerRecord:
    return schema.LedgerRecord(
        since=ledger.since,
        activity=ledger.activity,
        seconds=ledger.seconds,
        speed=ledger.speed,
        unsaved=ledger.unsaved,
        work=ledger.work,
        in_memory=ledger.in_memory,
        work_in_memory=ledger.work_in_memory,
    )


def _load_ledger(stored: schema.LedgerRecord) -> Ledger:
    return Ledger(
        since=stored.since,
        activity=stored.activity,
        seconds=dict(stored.seconds),
        speed=stored.speed,
        unsaved=stored.unsaved,
        work=stored.work,
        in_memory=stored.in_memory,
        work_in_memory=stored.work_in_memory,
    )


def _store_attempt(attempt: Attempt) -> schema.AttemptRecord:
    restore_failed = attempt.cause is Cause.RESTORE_FAILED
    gave_way = attempt.cause if attempt.cause in (Cause.SHRUNK, Cause.MOVED) else None
    edited = attempt.cause is Cause.EDITED
    cause = Cause.GROWTH if edited else attempt.cause
    return schema.AttemptRecord(
        number=attempt.number,
        slices=attempt.slices,
        started_at=attempt.started_at,
        resume_step=attempt.resume_step,
        progressed=attempt.progressed,
        ended_at=attempt.ended_at,
        cause=Cause.POD_LOST if restore_failed else Cause.PREEMPTED if gave_way else cause,
        edited=edited,
        gave_way=gave_way,
        message=attempt.message,
        lost_seconds=attempt.lost_seconds,
        from_memory=attempt.resume_source is ResumeSource.MEMORY,
        restore_failed=restore_failed,
        lost_steps=attempt.lost_steps,
        saved_step=attempt.saved_step,
        reused_pods=attempt.reused_pods,
        failed_early=attempt.failed_early,
    )


def _load_attempt(stored: schema.AttemptRecord) -> Attempt:
    source = ResumeSource.MEMORY if stored.from_memory else ResumeSource.STORAGE
    cause = Cause.EDITED if stored.edited else stored.gave_way or stored.cause
    return Attempt(
        number=stored.number,
        slices=stored.slices,
        started_at=stored.started_at,
        resume_step=stored.resume_step,
        progressed=stored.progressed,
        ended_at=stored.ended_at,
        cause=Cause.RESTORE_FAILED if stored.restore_failed else cause,
        message=stored.message,
        lost_seconds=stored.lost_seconds,
        resume_source=None if stored.resume_step is None else source,
        lost_steps=stored.lost_steps,
        saved_step=stored.saved_step,
        reused_pods=stored.reused_pods,
        failed_early=stored.failed_early,
    )


def _store_ending(ending: FailureReason | None) -> schema.EndingRecord | None:
    return schema.EndingRecord(ending.reason, ending.message) if ending else None


def _load_ending(stored: schema.EndingRecord | None) -> FailureReason | None:
    return FailureReason(stored.reason, stored.message) if stored else None


def _store_failure(failure: Failure) -> schema.FailureRecord:
    return schema.FailureRecord(
        failure.attempt, failure.message, failure.host, failure.rank, failure.exit_code, failure.output
    )


def _load_failure(stored: schema.FailureRecord) -> Failure:
    return Failure(stored.attempt, stored.message, stored.host, stored.rank, stored.exit_code, stored.output)


def _store_pending(pending: PendingFailure) -> schema.ChargeRecord:
    return schema.ChargeRecord(
        until=pending.until,
        failure=_store_failure(pending.failure),
        counted=pending.counted,
        ending=_store_ending(pending.ending),
        earlier=_store_failure(pending.earlier) if pending.earlier else None,
        unrestorable=pending.unrestorable,
    )


def _load_pending(stored: schema.ChargeRecord) -> PendingFailure:
    return PendingFailure(
        until=stored.until,
        failure=_load_failure(stored.failure),
        counted=stored.counted,
        ending=_load_ending(stored.ending),
        earlier=_load_failure(stored.earlier) if stored.earlier else None,
        unrestorable=stored.unrestorable,
    )


def _store_doubts(doubts: Doubts) -> schema.DoubtsRecord:
    incidents = tuple((each.at, each.host) for each in doubts.incidents)
    return schema.DoubtsRecord(incidents, doubts.furthest_step, doubts.attempt, doubts.next_slice)


def _load_doubts(stored: schema.DoubtsRecord) -> Doubts:
    incidents = tuple(Incident(at, host) for at, host in stored.incidents)
    return Doubts(incidents, stored.furthest_step, stored.attempt, stored.next_slice)


def _store_step(step: MemoryStep) -> schema.MemoryStepRecord:
    return schema.MemoryStepRecord(step.attempt, step.step)


def _load_step(stored: schema.MemoryStepRecord) -> MemoryStep:
    return MemoryStep(stored.attempt, stored.step)


def _store_memory(memory: MemoryCheckpoints) -> schema.MemoryCheckpointsRecord:
    return schema.MemoryCheckpointsRecord(
        step=memory.step,
        dropped_step=memory.dropped_step,
        save_seconds=memory.save_seconds,
        failed_restores=tuple(map(_store_step, memory.failed_restores)),
        distrusted_up_to=memory.distrusted_up_to,
        hits=memory.hits,
        misses=memory.misses,
        differed_at=memory.differed_at,
        has_no_room=memory.has_no_room,
    )


def _load_memory(stored: schema.MemoryCheckpointsRecord) -> MemoryCheckpoints:
    return MemoryCheckpoints(
        step=stored.step,
        dropped_step=stored.dropped_step,
        save_seconds=stored.save_seconds,
        failed_restores=tuple(map(_load_step, stored.failed_restores)),
        distrusted_up_to=stored.distrusted_up_to,
        hits=stored.hits,
        misses=stored.misses,
        differed_at=stored.differed_at,
        has_no_room=stored.has_no_room,
    )


def _load_resume_point(record: schema.Record) -> ResumePoint:
    stored = record.memory
    if stored.resumed:
        return ResumePoint(stored.resumed.storage_step, record.resume_path, _load_step(stored.resumed.memory))
    return ResumePoint(stored.attempts[-1].resume_step if stored.attempts else None, record.resume_path)
