"""Setting aside hosts that keep failing, or on which workers keep crashing first.

A job's bug must not empty the fleet, so there are three limits. A job's first crash on a host counts 1, and
each later one 0.5. A job can quarantine only one host, and that is lifted if the job also crashes elsewhere.
At most 2% of the fleet is quarantined at a time.
"""

from collections import Counter

from sliceway.scheduler.actions import Quarantine, RecordStrikes
from sliceway.scheduler.lifecycle import allocation, attempts, replicas
from sliceway.scheduler.model.hosts import Strike
from sliceway.scheduler.model.slices import SlicePhase
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.stages import Stage
from sliceway.scheduler.placement.select import topology_affinity
from sliceway.scheduler.recovery import strikes
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer
from sliceway.topology.host import QUARANTINED

LARGEST_SHARE = 0.02


def strike(state: State, host: str, job: Job | None) -> None:
    """The host failed, or a worker of `job` on it was the first to crash."""
    if host in state.host_records.quarantined or host not in state.fleet.hosts:
        return
    oldest = state.now - state.settings.strike_window
    recent = [each for each in state.host_records.strikes.get(host, []) if each.at > oldest]
    state.host_records.strikes[host] = [
        *recent[-strikes.KEPT :],
        Strike(state.now, strikes.tag(job.id) if job else ""),
    ]
    state.actions.append(RecordStrikes(host, strikes.encode(state.host_records.strikes[host])))
    by_job = Counter(each.by for each in state.host_records.strikes[host])
    weight = sum((count + 1) / 2 if by else count for by, count in by_job.items())
    if weight < state.settings.strikes or len(state.host_records.quarantined) >= max(
        1, LARGEST_SHARE * len(state.fleet.hosts)
    ):
        return
    if job:
        # With nowhere else to go, a job is better off failing than waiting for the quarantine to end.
        if job.failures.quarantined_host or not (job.spares or _has_free_slice(state, job)):
            return
        job.failures.quarantined_host = host
    until = state.now + state.settings.quarantine
    impose(state, host, until)
    state.actions.append(Quarantine(host, until))
    for slice_ in state.fleet.slices_on(host):
        owner = state.jobs.get(slice_.owner)
        if owner is None:
            if slice_.phase is SlicePhase.NONE:
                replicas.drop_claim(state, slice_)
        elif slice_.booked and slice_ in owner.spares:
            allocation.release_spare(state, owner, slice_)
        elif slice_.booked and owner.stage is Stage.LAUNCHING:
            attempts.lose(state, owner, slice_)
        elif slice_.booked:
            owner.pods.to_replace[slice_] = None


def withdraw_strike(state: State, host: str, job_id: str) -> None:
    """The host has failed. Remove the job's recent strike against it, so that one failure counts once."""
    recent = state.host_records.strikes.get(host)
    if (
        recent
        and recent[-1].by == strikes.tag(job_id)
        and state.now - recent[-1].at <= state.settings.suspicion
    ):
        recent.pop()


def clear_if_wrongly_accused(state: State, job: Job) -> None:
    """The job has crashed again at once. If it did so on other hosts, lift the quarantine that it caused."""
    host = job.failures.quarantined_host
    if host in state.host_records.quarantined and not any(host in slice_.hosts for slice_ in job.slices):
        expire(state, host)


def _has_free_slice(state: State, job: Job) -> bool:
    return state.indexes.get(job.request).available(topology_affinity(state.fleet, job)[0]) > 0


def impose(state: State, host: str, until: float) -> None:
    state.host_records.quarantined[host] = until
    state.fleet.put_aside(host, QUARANTINED)
    state.timers.set(Timer.QUARANTINE, host, max(until, state.now))


def lift(state: State, host: str) -> None:
    state.host_records.quarantined.pop(host, None)
    if state.host_records.strikes.pop(host, None) and host in state.fleet.hosts:
        state.actions.append(RecordStrikes(host, ""))
    state.timers.clear(host, Timer.QUARANTINE)
    state.fleet.take_back(host, QUARANTINED)
    if host in state.fleet.hosts:
        state.to_admit[state.fleet.hosts[host].domain.family] = None


def expire(state: State, host: str) -> None:
    lift(state, host)
    state.actions.append(Quarantine(host, None))
