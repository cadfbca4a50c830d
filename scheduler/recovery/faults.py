"""What failing hosts, lost pods and silent agents mean for the gangs on them."""

from sliceway.scheduler.events import SliceLost
from sliceway.scheduler.lifecycle import allocation, attempts
from sliceway.scheduler.model.job import Cause, Job
from sliceway.scheduler.model.slices import Slice, SlicePhase
from sliceway.scheduler.model.stages import Stage
from sliceway.scheduler.recovery import failure_policy, quarantine
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer
from sliceway.topology.host import Health, Host

SUSPECT = "under suspicion after its agent fell silent or it would not start or stop a worker"


def host_changed(state: State, host: Host) -> None:
    fleet = state.fleet
    before = fleet.hosts.get(host.name)
    if before and before.domain.name != host.domain.name:
        host_removed(state, host.name)
        before = None
    fleet.put(host)
    state.to_admit[host.domain.family] = None
    if host.quarantined_until != (before.quarantined_until if before else None):
        if host.quarantined_until is None:
            quarantine.lift(state, host.name)
        else:
            quarantine.impose(state, host.name, host.quarantined_until)
    was = before.health if before else Health.HEALTHY
    if was is Health.FAILED and host.health is not Health.FAILED:
        clear_suspicion(state, host.name)
    if not fleet.domains[host.domain.name].slices:
        return
    slices = fleet.slices_on(host.name)
    for slice_ in slices:
        check_host(state, slice_, host)
    # A silent agent has already told of this fault.
    if (
        host.health is Health.FAILED
        and was is not Health.FAILED
        and slices
        and not _suspected(state, host.name)
    ):
        quarantine.strike(state, host.name, None)


def check_host(state: State, slice_: Slice, host: Host) -> None:
    job = state.jobs[slice_.job]
    if host.health is Health.FAILED:
        slice_failed(
            state, slice_, Cause.HOST_FAULT, f"host {host.name} failed: {host.reason or 'no reason given'}"
        )
    elif host.health is Health.DRAINING:
        _vacate(state, job, slice_, Cause.MAINTENANCE, f"host {host.name} is to be emptied: {host.reason}")
    elif slice_.pods is SlicePhase.NONE:
        # A claim is only as good as the host is when the pods come to be made.
        domain, constraints = state.fleet.domains[slice_.domain], job.spec.constraints
        if domain.booked[host.name] > domain.capacity[host.name] or (
            constraints and constraints.unschedulable_reason(host)
        ):
            _give_up(state, job, slice_)
        else:
            state.to_launch[job] = None


def host_removed(state: State, name: str) -> None:
    if name in state.fleet.hosts:
        slices = state.fleet.slices_on(name)
        state.to_admit[state.fleet.hosts[name].domain.family] = None
        state.fleet.remove(name)
        clear_suspicion(state, name)
        quarantine.lift(state, name)
        for slice_ in slices:
            slice_failed(state, slice_, Cause.HOST_FAULT, f"host {name} was removed")


def slice_lost(state: State, job: Job, slice_: Slice, event: SliceLost) -> None:
    if event.rejected_by:
        _suspect(state, event.rejected_by)
    if event.graceful:
        failure_policy.acquit(state, job, Cause.POD_LOST, event.reason)
        _vacate(state, job, slice_, Cause.POD_LOST, event.reason)
    elif not event.own_fault:
        slice_failed(state, slice_, Cause.POD_LOST, event.reason)
    elif slice_ not in job.lost:
        first_of_launch = job.stage is Stage.LAUNCHING and not job.lost and slice_ not in job.spares
        slice_failed(state, slice_, Cause.CRASH, event.reason)
        if first_of_launch:
            failure_policy.failed_to_launch(state, job, event.reason)


def slice_failed(state: State, slice_: Slice, cause: Cause, message: str) -> None:
    job = state.jobs[slice_.job]
    if slice_.pods is SlicePhase.RELEASED or slice_.id not in job.owned:
        return
    state.changed[job.id] = None
    in_gang = slice_.pods is not SlicePhase.NONE and slice_ not in job.spares
    _give_up(state, job, slice_)
    if in_gang:
        if cause is not Cause.CRASH:
            failure_policy.acquit(state, job, cause, message)
        attempts.stop_for(state, job, cause, message)


def _give_up(state: State, job: Job, slice_: Slice) -> None:
    if slice_ in job.spares:
        allocation.release_spare(state, job, slice_)
    elif slice_.booked:
        attempts.lose(state, job, slice_)


def _vacate(state: State, job: Job, slice_: Slice, cause: Cause, message: str) -> None:
    """Leave a slice that still works, after a save."""
    if slice_.pods is SlicePhase.RELEASED or slice_.id not in job.owned:
        return
    state.changed[job.id] = None
    if job.stage is Stage.LAUNCHING or slice_.pods is SlicePhase.NONE or slice_ in job.spares:
        _give_up(state, job, slice_)
    else:
        job.doomed[slice_] = None
        attempts.stop_as_planned(state, job, cause, message)


def silent(state: State, job: Job, host: str) -> None:
    if host in job.silent or not any(
        p.job == job.id and p.pods is not SlicePhase.RELEASED for p in state.fleet.slices_on(host)
    ):
        return
    job.silent[host] = state.now
    state.silent_hosts += 1
    if state.timers.get(Timer.SILENCE, job.id) is None:
        state.after(state.settings.reconnect_grace, Timer.SILENCE, job)


def heard(state: State, job: Job, host: str) -> None:
    if host not in job.silent:
        return
    if _is_mass_silence(state) or state.now < state.distrust_silence_until:
        # While agents keep coming back, the rest are probably on their way.
        state.distrust_silence_until = state.now + state.settings.reconnect_grace
    allocation.hear(state, job, host)
    if not job.silent:
        state.to_start[job] = None


def judge_silence(state: State, job: Job) -> None:
    grace = state.settings.reconnect_grace
    if _is_mass_silence(state):
        # More likely the controller's network than the hosts. Only node health can tell.
        state.distrust_silence_until = state.now + grace
    if state.now >= state.distrust_silence_until:
        for host in [host for host, since in job.silent.items() if since + grace <= state.now]:
            allocation.hear(state, job, host)
            if host in state.fleet.hosts and state.fleet.hosts[host].health is not Health.FAILED:
                _suspect(state, host)
                for slice_ in state.fleet.slices_on(host):
                    slice_failed(state, slice_, Cause.HOST_FAULT, f"the agent on host {host} fell silent")
                quarantine.strike(state, host, None)
    if job.silent:
        state.timers.set(
            Timer.SILENCE, job.id, max(min(job.silent.values()) + grace, state.distrust_silence_until)
        )


def _is_mass_silence(state: State) -> bool:
    return state.silent_hosts > max(1, state.fleet.hosts_with_pods / 2)


def _suspected(state: State, host: str) -> bool:
    return SUSPECT in state.fleet.set_aside.get(host, ())


def _suspect(state: State, host: str) -> None:
    state.fleet.put_aside(host, SUSPECT)
    state.timers.set(Timer.SUSPICION, host, state.now + state.settings.suspicion)
    for slice_ in state.fleet.slices_on(host):
        if slice_.pods is SlicePhase.NONE:
            _give_up(state, state.jobs[slice_.job], slice_)


def clear_suspicion(state: State, host: str) -> None:
    state.timers.clear(host, Timer.SUSPICION)
    state.fleet.take_back(host, SUSPECT)
    if host in state.fleet.hosts:
        state.to_admit[state.fleet.hosts[host].domain.family] = None
