"""An edit of a job's template or size, from its dry run until it is in force.

    checking ──▶ compiling ──▶ proved ──▶ more slices, if it needs them ──▶ save and stop ──▶ switch

The revision in force goes on until the last step, and for good if the edit is refused or does not compile.
`lifecycle/switching.py` makes the switch.
"""

import math
from dataclasses import replace

from sliceway.scheduler.actions import Compile
from sliceway.scheduler.admission import edit_obstacles
from sliceway.scheduler.capacity import orders
from sliceway.scheduler.events import Compiled, Revised
from sliceway.scheduler.lifecycle import allocation, attempts, memory, pending, switching
from sliceway.scheduler.model.reasons import WarningReason
from sliceway.scheduler.model.request import request_for
from sliceway.scheduler.model.slices import SlicePhase
from sliceway.scheduler.model.spec import JobSpec
from sliceway.scheduler.model.training.attempts import Cause
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.revisions import Edit, EditStage
from sliceway.scheduler.model.training.stages import Stage
from sliceway.scheduler.model.workload import Growth
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer

# Proving an edit.


def begin_check(state: State, job: Job) -> None:
    is_in_line = job.stage is Stage.QUEUED and job in state.pending
    _set_edit(state, job, Edit(EditStage.CHECKING, job.spec, state.now, stays_pending=is_in_line))


def refuse(state: State, job: Job, reason: str) -> None:
    _set_edit(state, job, None)
    job.warn(WarningReason.REVISION_REFUSED, f"it keeps revision {job.revision.number}, because {reason}")


def accept(state: State, job: Job, event: Revised) -> None:
    spec = event.spec
    if spec.revision == job.spec.revision:
        _set_edit(state, job, None)
        return
    keeps_pods = job.spec.restarts_in_place and (event.keeps_pods or spec.template == job.spec.template)
    # A job that has yet to compile for the first time does that as any new job would.
    compiles = spec.precompiles and job.compilation.down_to is not None
    stage = EditStage.COMPILING if compiles else EditStage.PROVED
    edit = Edit(stage, spec, state.now, keeps_pods)
    _set_edit(state, job, edit)
    if compiles:
        _compile_next(state, job, edit)


def _set_edit(state: State, job: Job, edit: Edit | None) -> None:
    if job.edit and job.edit.stage is EditStage.COMPILING:
        state.timers.clear(job.id, Timer.COMPILE)
    job.edit = edit
    job.warn(WarningReason.REVISION_REFUSED, "")
    job.warn(WarningReason.REVISION_DEFERRED, "")
    state.editing[job] = None
    if edit is None and job.compilation.down_to is not None:
        pending.compile_next(state, job)
    _wake(state, job)


def _wake(state: State, job: Job) -> None:
    """What an edit holds up has changed."""
    state.changed[job.id] = None
    if job.slices:
        state.to_launch[job] = state.to_start[job] = None
    elif job.stage is Stage.QUEUED:
        pending.wait(state, job)


def _compile_next(state: State, job: Job, edit: Edit) -> None:
    """From its full size down to the size that the gang has now. The rest can follow the switch."""
    spec, compilation = edit.spec, edit.compilation
    size = spec.slices if compilation.down_to is None else compilation.down_to - 1
    known = job.compilation.down_to
    if spec.template == job.spec.template and known is not None and known <= size <= job.spec.slices:
        compilation.down_to = known
        size = known - 1
    if compilation.error or size < max(spec.fewest_slices, min(len(job.slices) or spec.slices, spec.slices)):
        edit.stage = EditStage.PROVED
        _wake(state, job)
        return
    job.compilation.size = None  # a job has one compile pod at a time, and the edit's goes first
    compilation.size = size
    state.actions.append(Compile(job.id, size, spec.template))
    state.after(spec.compile_timeout, Timer.COMPILE, job)


def compiled(state: State, job: Job, event: Compiled) -> None:
    """The end of a compile, whether of the edit or of the revision in force."""
    spec, compilation = job.compiling
    if event.slices != compilation.size or event.template not in ("", spec.template):
        return
    edit = job.edit
    if edit is None or compilation is not edit.compilation:
        pending.compiled(state, job, event.error)
    elif event.error and event.slices == spec.slices and spec.needs_compile:
        refuse(state, job, f"the edit does not compile: {event.error}")
    else:
        state.timers.clear(job.id, Timer.COMPILE)
        compilation.finish(event.error)
        _compile_next(state, job, edit)


def compile_timed_out(state: State, job: Job) -> None:
    _, compilation = job.compiling
    compiled(state, job, Compiled(job.id, compilation.size or 0, pending.timeout_message(job)))


# Bringing it into force.


def review(state: State, job: Job) -> None:
    """Take the job's edit as far as it can go now. Each decision calls this, before and after admission."""
    edit = job.edit
    if edit is None:
        del state.editing[job]
        _ask_for_slices(state, job, None)
    elif edit.stage is EditStage.CHECKING:
        pass
    elif edit.stage is EditStage.COMPILING:
        if job.growth and job.growth.spec.most_slices > edit.spec.most_slices:
            _ask_for_slices(state, job, None)  # those were for the edit that this one has replaced
    elif not job.slices:
        job.growth = None
        if not _note_obstacle(state, job, edit, edit_obstacles.while_waiting(state, job, edit)):
            if job.awaits_nodes and _asks_for_other_nodes(job.spec, edit.spec):
                orders.end(state, job)
            switching.switch(state, job, edit)
    elif job.keeps_chips and not job.yielding and not job.pods.failed:
        _review_with_chips(state, job, edit)


def _asks_for_other_nodes(old: JobSpec, new: JobSpec) -> bool:
    return (old.slices, old.constraints, old.quota_usage) != (new.slices, new.constraints, new.quota_usage)


def _review_with_chips(state: State, job: Job, edit: Edit) -> None:
    spec = edit.spec
    obstacle = edit_obstacles.to_larger_size(state, job, edit) or edit_obstacles.to_new_pods(state, job, edit)
    _ask_for_slices(state, job, None if obstacle else edit)
    size = min(spec.slices, len(job.slices) + len(job.spares))
    if job.growth and size < spec.slices and (job.family in state.to_admit or job.family in state.admitting):
        return  # admission goes first, so that the job restarts only once
    if not obstacle and size < spec.fewest_slices:
        obstacle = edit_obstacles.to_growth(state, job, edit)
    if _note_obstacle(state, job, edit, obstacle):
        return
    changes_size = size != len(job.slices) and (
        spec.slices != job.spec.slices or len(job.slices) < spec.fewest_slices
    )
    if job.stage is Stage.LAUNCHING or not (changes_size or spec.template != job.spec.template):
        switching.switch(state, job, edit)
    elif job.stage is Stage.RUNNING and _is_time_to_stop(state, job, edit, size):
        attempts.stop_as_planned(state, job, Cause.EDITED, f"switching to {job.describe(spec, size)}")


def _is_time_to_stop(state: State, job: Job, edit: Edit, size: int) -> bool:
    """The gang trains on until the pods that it will grow onto are ready, and it can stop with no loss."""
    coming = job.spares[: max(0, size - len(job.slices))]
    if edit.keeps_pods and any(each.phase is not SlicePhase.READY for each in coming):
        return False
    if job.saves_on_request or not memory.is_working(job):
        return True
    if edit.awaited_save is None:
        edit.awaited_save = (job.memory.step, state.now + state.settings.save_timeout)
        state.timers.set(Timer.EDIT, job.id, edit.awaited_save[1])
    step, deadline = edit.awaited_save
    return job.memory.step != step or state.now >= deadline


def _note_obstacle(state: State, job: Job, edit: Edit, obstacle: str) -> bool:
    if obstacle != edit.obstacle:
        edit.obstacle = obstacle
        job.warn(WarningReason.REVISION_DEFERRED, obstacle and f"its edit waits, because {obstacle}")
        state.changed[job.id] = None
        state.to_launch[job] = state.to_start[job] = None
    return bool(obstacle)


def _ask_for_slices(state: State, job: Job, edit: Edit | None) -> None:
    """Have admission look for the slices that the edit adds, and give back those that nothing needs."""
    before = job.growth
    growth = None
    if edit and edit.spec.most_slices > len(job.slices) + len(job.spares) and _wants_more(job, edit.spec):
        growth = before if before and before.spec is edit.spec else _growth(job, edit)
    elif edit and before and before.spec is edit.spec:
        growth = before
    if growth is not before:
        job.growth = growth
        if job.slices:
            allocation.request_scale_up(state, job)
    if job.slices and not job.yielding:
        most = max(job.spec.most_slices, edit.spec.most_slices if edit else 0)
        allocation.release_spares_beyond(state, job, most - len(job.slices))


def _wants_more(job: Job, spec: JobSpec) -> bool:
    return spec.most_slices > job.spec.most_slices or spec.fewest_slices > job.spec.fewest_slices


def _growth(job: Job, edit: Edit) -> Growth:
    """Slices beyond those that the job had asked for wait behind all that was submitted before the edit."""
    spec = edit.spec
    constraints = edit_obstacles.pod_needs(job, spec).constraints
    request = job.request if edit.keeps_pods else request_for(spec.shape, constraints, spec.within)
    since = math.nextafter(edit.made_at, math.inf) if spec.most_slices > job.spec.most_slices else job.grew_at
    if job.growth and job.growth.spec.most_slices >= spec.most_slices:
        since = min(since, job.growth.since)
    return Growth(spec, request, since)


def note_old_agent(state: State, job: Job, slice_id: int) -> None:
    if slice_ := job.owned.get(slice_id):
        job.revision = replace(job.revision, fixed=job.revision.fixed | {slice_.serial})
