"""Faults that could be the host's or the job's: a rejected pod, a silent agent, a worker that will not stop.

The job gets the benefit of the doubt at first: the restart is not counted, and the host is set aside for
a while. If the same keeps happening on new pods, and the job gets no further, the fault is the job's own.
An incident is forgotten when its host then fails.

In either case a job can set aside only a few hosts, and they return when it fails or is removed.
"""

from enum import Enum, auto

from sliceway import backoff
from sliceway.scheduler.lifecycle import replicas
from sliceway.scheduler.model.hosts import Accusation
from sliceway.scheduler.model.slices import Slice, SlicePhase
from sliceway.scheduler.model.training.attempts import STEADY_SECONDS
from sliceway.scheduler.model.training.failures import Incident
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.stages import Stage
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer
from sliceway.topology.host import Health

SUSPECT = "under suspicion after its agent fell silent or it would not start or stop a worker"
# Incidents in a row that are not counted: those that point to a host, and pods that were simply lost.
EXCUSED_ON_HOSTS = 2
EXCUSED_LOST_PODS = 10
# A host that the job cannot do without is set aside for this long at first, and then for twice as long.
FIRST_SHORT_SUSPICION = 20


class Blame(Enum):
    """Whose fault an incident is taken to be."""

    UNKNOWN = auto()
    JOB = auto()
    JOB_ALREADY_COUNTED = auto()  # one more symptom of an incident that has been counted


def judge(state: State, job: Job, slice_: Slice, host: str) -> Blame:
    """Record a fault on a slice of the gang, and say whose it is. `host` is empty for a lost pod."""
    doubts = job.failures.doubts
    is_new = not (doubts.incidents and job.attempt == doubts.attempt and slice_.id < doubts.next_slice)
    if is_new:
        _forget_old_incidents(state, job)
        kept = doubts.incidents[-EXCUSED_LOST_PODS - EXCUSED_ON_HOSTS :]
        doubts.incidents = (*kept, Incident(state.now, host))
        doubts.attempt = job.attempt
        doubts.next_slice = job.next_slice
    if not _is_at_fault(job, on_hosts=bool(host)):
        return Blame.UNKNOWN
    return Blame.JOB if is_new else Blame.JOB_ALREADY_COUNTED


def accuse(state: State, job: Job, host: str) -> None:
    """Set aside the host on which this job had a fault, unless too many are set aside already."""
    if host not in state.fleet.hosts or state.fleet.hosts[host].health is Health.FAILED:
        return
    state.host_records.accused[host] = Accusation(job.id, state.now)
    if host in state.host_records.suspects or not _may_set_aside(state, job):
        return
    state.fleet.put_aside(host, SUSPECT)
    seconds = state.settings.suspicion
    if state.indexes.get(job.request, include_releasing=True).capacity() < job.spec.fewest_slices:
        # Only another try on this host can show who is at fault.
        if _is_at_fault(job, on_hosts=True):
            state.fleet.take_back(host, SUSPECT)
            return
        seconds = backoff.delay(max(1, _count(job, on_hosts=True)), FIRST_SHORT_SUSPICION, seconds)
    state.host_records.suspects[host] = job.id
    state.timers.set(Timer.SUSPICION, host, state.now + seconds)
    for slice_ in state.fleet.slices_on(host):
        if slice_.phase is SlicePhase.NONE:
            replicas.drop_claim(state, slice_)


def confirm(state: State, host: str) -> str | None:
    """The host has failed. If a job accused it lately, clear that job of the incident and return its id."""
    clear(state, host)
    accusation = state.host_records.accused.pop(host, None)
    if accusation is None or state.now - accusation.at > state.settings.suspicion:
        return None
    if job := state.jobs.get(accusation.job):
        job.failures.doubts.incidents = tuple(
            each for each in job.failures.doubts.incidents if each.host != host
        )
    return accusation.job


def clear(state: State, host: str) -> None:
    state.host_records.suspects.pop(host, None)
    state.timers.clear(host, Timer.SUSPICION)
    state.fleet.take_back(host, SUSPECT)
    if host in state.fleet.hosts:
        state.to_admit[state.fleet.hosts[host].domain.family] = None


def clear_unfounded(state: State) -> None:
    """Return the hosts that were set aside for a job that has since failed, or been cancelled or deleted."""
    for host, job_id in list(state.host_records.suspects.items()):
        job = state.jobs.get(job_id)
        if job is None or job.stage in (Stage.FAILED, Stage.CANCELLED):
            clear(state, host)


def _count(job: Job, on_hosts: bool) -> int:
    return sum(bool(each.host) == on_hosts for each in job.failures.doubts.incidents)


def _is_at_fault(job: Job, on_hosts: bool) -> bool:
    return _count(job, on_hosts) > (EXCUSED_ON_HOSTS if on_hosts else EXCUSED_LOST_PODS)


def _forget_old_incidents(state: State, job: Job) -> None:
    doubts = job.failures.doubts
    steps = [step for step in (job.progress.step, job.checkpoints.step, job.memory.step) if step is not None]
    if steps and (doubts.furthest_step is None or max(steps) > doubts.furthest_step):
        doubts.furthest_step = max(steps)
        doubts.incidents = ()
    # Pods are lost for many ordinary reasons, so only losses in quick succession say anything about the job.
    ran_steadily = job.stage is Stage.RUNNING and state.now - job.current.started_at > STEADY_SECONDS
    oldest = state.now - state.settings.strike_window
    doubts.incidents = tuple(
        each for each in doubts.incidents if each.at > oldest and (each.host or not ran_steadily)
    )


def _may_set_aside(state: State, job: Job) -> bool:
    """One job may set aside a tenth of its family's hosts, or two, and all jobs together half."""
    fleet = state.fleet
    hosts = sum(len(domain.hosts) for domain in fleet.family(job.family).domains.values())
    accusers = [
        by
        for host, by in state.host_records.suspects.items()
        if fleet.hosts[host].domain.family == job.family
    ]
    return len(accusers) < max(1, hosts // 2) and accusers.count(job.id) < max(2, hosts // 10)
