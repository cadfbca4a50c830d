"""Bringing a proved edit into force.

The job has no workers, unless the edit leaves their template and their number as they are. It keeps its
chips, and its pods too if their agents can run the new template.
"""

import math
from dataclasses import replace

from sliceway.scheduler.actions import Recheck, Switch
from sliceway.scheduler.lifecycle import allocation, attempts, handlers, memory_room, pending
from sliceway.scheduler.model.reasons import WarningReason
from sliceway.scheduler.model.slices import SlicePhase
from sliceway.scheduler.model.spec import JobSpec
from sliceway.scheduler.model.training.checkpoints import Listing
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.revisions import Edit
from sliceway.scheduler.model.training.stages import Stage
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer


def switch(state: State, job: Job, edit: Edit) -> None:
    old, new = job.spec, edit.spec
    if new.most_slices > old.most_slices:
        # For its place in the queue, a larger job counts as submitted at the edit.
        job.grew_at = job.growth.since if job.growth else math.nextafter(edit.made_at, math.inf)
        job.first_in_line = False
    job.edit = job.growth = None
    del state.editing[job]
    job.warn(WarningReason.REVISION_DEFERRED, "")
    state.timers.clear(job.id, Timer.COMPILE, Timer.EDIT)
    job.compilation = edit.compilation
    description = job.describe(new)
    if job.stage is Stage.LAUNCHING:
        _resize(state, job, new.slices)
    if not edit.keeps_pods or new.template != old.template:
        _outdate_pods(job, edit)
    if new.template != old.template:
        _forgive(state, job)

    handlers.replace_spec(state, job, memory_room.spec_in_force(job, _with_revision(old, new)))
    state.elastic[job.family].pop(job, None)
    if job.slices:
        allocation.note_if_elastic(state, job)
        allocation.release_spares_beyond(state, job, new.most_slices - len(job.slices))
    if job.stage is Stage.LAUNCHING:
        attempts.replace_outdated_pods(state, job)
        if job.held_since is not None:
            attempts.await_launch(state, job, back_off=False)
    if job.compilation.down_to is not None:
        pending.compile_next(state, job)
    state.changed[job.id] = None
    state.actions += [Switch(job.id, description), Recheck(job.id)]


def _with_revision(old: JobSpec, new: JobSpec) -> JobSpec:
    """The other fields may have been edited again since this edit was checked."""
    return replace(
        old.with_revision(new.revision),
        constraints=new.constraints,
        quota_usage=new.quota_usage,
        memory=new.memory,
        without_memory=new.without_memory,
        grace=new.grace,
        checkpoint_folder=new.checkpoint_folder,
    )


def _resize(state: State, job: Job, size: int) -> None:
    """The gang grows onto its spares, or its last slices become spares. No other changes its index."""
    spares = sorted(job.spares, key=lambda each: each.phase is not SlicePhase.READY)
    held = job.slices + spares
    if min(size, len(held)) != len(job.slices):
        job.slices, job.spares = held[:size], held[size:]
        job.checkpoints.listing = Listing.NEEDED
        state.to_admit[job.family] = None


def _outdate_pods(job: Job, edit: Edit) -> None:
    """Every pod so far is of an earlier revision. Claims have no pods yet, so they get new serials."""
    serial = job.next_slice
    revision = job.revision
    job.revision = replace(
        revision,
        number=revision.number + (edit.spec.template != job.spec.template),
        first_serial=serial,
        oldest_serial=revision.oldest_serial if edit.keeps_pods else serial,
        fixed=revision.fixed & {each.serial for each in job.owned.values()},
    )
    for claim in job.slices + job.spares:
        if claim.phase is SlicePhase.NONE:
            claim.serial, claim.last_view = job.next_slice, None
            job.next_slice += 1


def _forgive(state: State, job: Job) -> None:
    """Crashes of the last program say nothing of this one, nor of the checkpoints that it failed to read."""
    job.failures.in_a_row = 0
    job.pods.back_off = False
    state.timers.clear(job.id, Timer.BACKOFF)
    if job.checkpoints.unrestorable:
        job.checkpoints.unrestorable = ()
        job.checkpoints.listing = Listing.NEEDED
