"""Why an edit that has passed its dry run cannot be switched to yet. An empty answer means that it can."""

from dataclasses import replace

from sliceway.scheduler.model.request import request_for
from sliceway.scheduler.model.spec import JobSpec
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.revisions import Edit
from sliceway.scheduler.state import State

_TO_FORCE = "it applies once the job has given up its pods, as when it is suspended and resumed"


def pod_needs(job: Job, spec: JobSpec) -> JobSpec:
    """The spec with the constraints and the quota usage of the pods that this job would get."""
    if job.memory.has_no_room and (plain := spec.without_memory):
        return replace(spec, constraints=plain.constraints, quota_usage=plain.quota_usage)
    return spec


def while_waiting(state: State, job: Job, edit: Edit) -> str:
    """A job that has run goes back to what it ran, rather than wait for what can never start."""
    spec = pod_needs(job, edit.spec)
    if not job.attempt:
        return ""
    if why := _over_limit(state, job, spec):
        return why
    fits = state.indexes.get(request_for(spec.shape, spec.constraints, spec.within), include_releasing=True)
    if (suitable := fits.capacity()) < spec.fewest_slices and not state.policy.capacity:
        return f"it needs {spec.fewest_slices} x {spec.shape.name}, and the fleet has {suitable} that suit"
    return ""


def to_larger_size(state: State, job: Job, edit: Edit) -> str:
    """A job runs on in a queue that has closed to it, but gets no more there than it had asked for."""
    if edit.spec.most_slices <= job.spec.most_slices:
        return ""
    return state.quotas.refusal(job, job.queue) or ""


def to_new_pods(state: State, job: Job, edit: Edit) -> str:
    if edit.keeps_pods:
        return ""
    if job.memory.step is not None and not job.spec.checkpoints:
        return f"new pods would lose its checkpoints, which are all in memory; {_TO_FORCE}"
    spec = pod_needs(job, edit.spec)
    as_of = (state.fleet.family(job.family).hosts_version, job.next_slice, len(job.owned))
    if edit.misfit[0] != as_of:
        edit.misfit = (as_of, _misfit(state, job, spec))
    if edit.misfit[1] or spec.quota_usage == job.spec.quota_usage:
        return edit.misfit[1]
    held = (job.spec.quota_usage, len(job.slices) + len(job.spares))
    return state.resource_quotas.refuses_swap(spec.namespace, held, (spec.quota_usage, spec.most_slices))


def to_growth(state: State, job: Job, edit: Edit) -> str:
    """For a gang that has fewer slices than the edit's minimum, and to which admission has given none."""
    spec = edit.spec
    missing = spec.fewest_slices - len(job.slices) - len(job.spares)
    needs = f"it needs {missing} x {spec.shape.name} more"
    if why := _over_limit(state, job, spec):
        return why
    if state.quotas.headroom(job, missing) < missing:
        return f"{needs}, and a limit or lendingLimit allows queue {job.queue} no more"
    room = state.resource_quotas.room(spec.namespace, job.spec.quota_usage)
    if room and room.slices < missing:
        return f"{needs}, and the ResourceQuota {room.quota} has too little {room.resource} left"
    return f"{needs}, and too few are free and not reserved for jobs ahead of it; growth evicts nobody"


def _over_limit(state: State, job: Job, spec: JobSpec) -> str:
    chips = spec.fewest_slices * spec.shape.chips
    overrun = state.quotas.of(job).lasting_overrun(chips)
    if overrun is None:
        return ""
    needs = f"it needs {chips} {job.family} chips"
    if overrun.is_kept:
        return f"{needs}, and other queues' lendingLimit keeps some of those idle"
    return f"{needs}, and queue {overrun.account.queue} has a limit of {overrun.account.limit}"


def _misfit(state: State, job: Job, spec: JobSpec) -> str:
    """Moving could evict others or pass them, so a job is not moved for an edit."""
    if (constraints := spec.constraints) is None:
        return ""
    for slice_ in job.slices + job.spares:
        for host in filter(None, map(state.fleet.hosts.get, slice_.hosts)):
            why = constraints.unschedulable_reason(host)
            if not why and constraints.share(host) * host.domain.chips_per_host > slice_.chips_per_host:
                why = "is shared, and has too few resources for the job's part of it"
            if why:
                return f"its host {host.name} {why}; {_TO_FORCE}"
    return ""
