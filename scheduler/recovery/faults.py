"""What failing hosts, lost pods and silent agents mean for the gangs on them."""

from sliceway import backoff
from sliceway.scheduler.events import ReplicasDiffer, SliceLost
from sliceway.scheduler.lifecycle import allocation, attempts, ending_hosts, replicas
from sliceway.scheduler.model.reasons import WarningReason
from sliceway.scheduler.model.replica import Replica, ReplicaStage
from sliceway.scheduler.model.slices import Slice, SlicePhase
from sliceway.scheduler.model.training.attempts import Cause
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.stages import Stage
from sliceway.scheduler.recovery import failure_policy, quarantine, strikes, suspicion
from sliceway.scheduler.recovery.suspicion import Blame
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer
from sliceway.topology.host import Health, Host

KEPT_ODD_HOSTS = 8
_AWAITING_NEWS = frozenset(
    {
        Timer.COMPILE,
        Timer.LAUNCH,
        Timer.PROGRESS,
        Timer.SILENCE,
        Timer.SAVE,
        Timer.STOP,
        Timer.SETTLE,
        Timer.RELEASE,
        Timer.REPLICA,
    }
)


def host_changed(state: State, host: Host) -> None:
    """Store the host's new state, and act on it for each slice that uses the host."""
    fleet = state.fleet
    before = fleet.hosts.get(host.name)
    if before and before.domain.name != host.domain.name:
        host_removed(state, host.name)
        before = None
    host = ending_hosts.note(state, host)
    fleet.put(host)
    state.to_admit[host.domain.family] = None
    if before is None and host.strikes:
        state.host_records.strikes[host.name] = strikes.decode(host.strikes, state.now)
    if host.quarantined_until != (before.quarantined_until if before else None):
        if host.quarantined_until is None:
            quarantine.lift(state, host.name)
        else:
            quarantine.impose(state, host.name, host.quarantined_until)
    was = before.health if before else Health.HEALTHY
    slices = fleet.slices_on(host.name) if fleet.domains[host.domain.name].slices else []
    for slice_ in slices:
        check_host(state, slice_, host)
    if host.health is Health.FAILED and was is not Health.FAILED:
        accuser = suspicion.confirm(state, host.name)
        if accuser:
            quarantine.withdraw_strike(state, host.name, accuser)
        if accuser or slices:
            quarantine.strike(state, host.name, None)


def check_host(state: State, slice_: Slice, host: Host, check_constraints: bool = True) -> None:
    """Act on the state of one of the slice's hosts."""
    job = state.workload(slice_.owner)
    if isinstance(job, Replica):
        _check_replica(state, job, host)
    elif host.health is Health.FAILED:
        if _is_saving_to_leave(job, slice_) and host.name not in job.pods.silent:
            return  # a node that shuts down turns NotReady first, and its workers may still finish the save
        _host_failed(state, slice_, host)
    elif host.health is Health.DRAINING:
        _vacate(state, job, slice_, Cause.MAINTENANCE, f"host {host.name} is to be emptied: {host.reason}")
    elif slice_.phase is SlicePhase.NONE:
        # The slice has no pods yet, so the host must still have room for them and suit them.
        domain = state.fleet.domains[slice_.domain]
        constraints = job.spec.constraints if check_constraints else None
        if domain.booked[host.name] > domain.capacity[host.name] or (
            constraints and constraints.unschedulable_reason(host)
        ):
            attempts.give_up(state, job, slice_)
        else:
            state.to_launch[job] = None


def _check_replica(state: State, replica: Replica, host: Host) -> None:
    """Only a claim is given up. Kubernetes itself evicts the pods of a failed or drained node."""
    state.serving.changed[replica.id] = None
    if replica.stage is ReplicaStage.CLAIMED:
        domain = state.fleet.domains[host.domain.name]
        constraints = replica.spec.constraints
        if domain.booked[host.name] > domain.capacity[host.name] or (
            constraints and constraints.unschedulable_reason(host)
        ):
            replicas.give_up_claim(state, replica)
        else:
            state.serving.to_bind[replica] = None


def _host_failed(state: State, slice_: Slice, host: Host) -> None:
    message = f"host {host.name} failed: {host.reason or 'no reason given'}"
    slice_failed(state, slice_, Cause.HOST_FAULT, message)


def host_removed(state: State, name: str) -> None:
    if name in state.fleet.hosts:
        slices = state.fleet.slices_on(name)
        state.to_admit[state.fleet.hosts[name].domain.family] = None
        state.fleet.remove(name)
        ending_hosts.forget(state, name)
        suspicion.confirm(state, name)
        quarantine.lift(state, name)
        for slice_ in slices:
            if slice_.owner in state.jobs:
                slice_failed(state, slice_, Cause.HOST_FAULT, f"host {name} was removed")
            elif slice_.phase is SlicePhase.NONE:
                replicas.drop_claim(state, slice_)
            else:
                replicas.keep_host_aside(state, state.serving.replicas[slice_.owner], name)


def slice_lost(state: State, job: Job, slice_: Slice, event: SliceLost) -> None:
    """One of the slice's pods was deleted, rejected or ended, or its worker would not stop."""
    host = event.rejected_by
    if slice_ in job.spares:
        _lose_spare(state, job, slice_, host)
        return
    blame = Blame.UNKNOWN
    if event.own_fault:
        blame = Blame.JOB_ALREADY_COUNTED if job.pods.failed else Blame.JOB
    elif host or _is_unexplained(state, job, slice_):
        blame = suspicion.judge(state, job, slice_, host)
    if host:
        suspicion.accuse(state, job, host)
    if blame is not Blame.UNKNOWN:
        _failed_through_own_fault(state, job, slice_, event.reason, count=blame is Blame.JOB)
    elif event.graceful:
        failure_policy.reattribute(state, job, Cause.POD_LOST, event.reason)
        _vacate(state, job, slice_, Cause.POD_LOST, event.reason)
    else:
        slice_failed(state, slice_, Cause.POD_LOST, event.reason)


def _is_unexplained(state: State, job: Job, slice_: Slice) -> bool:
    """Whether a lost pod is the first thing to go wrong, and its hosts show no reason for it."""
    if job.stage not in (Stage.LAUNCHING, Stage.RUNNING) or slice_ in job.pods.failed:
        return False
    hosts = state.fleet.hosts
    return all(name in hosts and hosts[name].health is Health.HEALTHY for name in slice_.hosts)


def _lose_spare(state: State, job: Job, spare: Slice, rejected_by: str) -> None:
    """This costs no restart, but from the second time on the job waits before it takes another."""
    job.pods.spares_lost += 1
    if delay := backoff.delay(job.pods.spares_lost - 1, state.settings.backoff, state.settings.max_backoff):
        job.scale_up_paused = True
        state.after(delay, Timer.SPARES, job)
    if rejected_by:
        suspicion.accuse(state, job, rejected_by)
    if spare in job.spares:  # a quarantine of the accused host releases it
        allocation.release_spare(state, job, spare)


def _failed_through_own_fault(state: State, job: Job, slice_: Slice, message: str, count: bool) -> None:
    if slice_ in job.pods.failed:
        return
    stage = job.stage
    if stage is Stage.RUNNING:
        failure_policy.lost_pod_through_own_fault(state, job, message)
    slice_failed(state, slice_, Cause.CRASH, message)
    if stage is Stage.LAUNCHING and count:
        failure_policy.failed_to_launch(state, job, message)


def slice_failed(state: State, slice_: Slice, cause: Cause, message: str) -> None:
    """Give the slice up, and stop the gang if its workers were part of it."""
    job = state.jobs[slice_.owner]
    if slice_.phase is SlicePhase.RELEASED or slice_.id not in job.owned:
        return
    state.changed[job.id] = None
    in_gang = slice_.phase is not SlicePhase.NONE and slice_ not in job.spares
    attempts.give_up(state, job, slice_)
    if in_gang and _is_saving_to_leave(job, slice_):
        # Its workers may have done their part of the save, so the others get their full grace period.
        attempts.stop(state, job)
    elif in_gang:
        if cause is not Cause.CRASH:
            failure_policy.reattribute(state, job, cause, message)
        attempts.stop_for(state, job, cause, message)


def _is_saving_to_leave(job: Job, slice_: Slice) -> bool:
    return job.stage is Stage.SAVING and slice_ in job.pods.to_replace


def _vacate(state: State, job: Job, slice_: Slice, cause: Cause, message: str) -> None:
    """Leave a slice that still works, after a save."""
    if slice_.phase is SlicePhase.RELEASED or slice_.id not in job.owned:
        return
    state.changed[job.id] = None
    if job.stage is Stage.LAUNCHING or slice_.phase is SlicePhase.NONE or slice_ in job.spares:
        attempts.give_up(state, job, slice_)
    else:
        job.pods.to_replace[slice_] = None
        attempts.stop_as_planned(state, job, cause, message)


def agent_disconnected(state: State, job: Job, host: str) -> None:
    if host in job.pods.silent or not any(
        p.owner == job.id and p.phase is not SlicePhase.RELEASED for p in state.fleet.slices_on(host)
    ):
        return
    if state.fleet.hosts[host].health is Health.FAILED:
        # Only its agent kept a slice on this host going.
        for slice_ in state.fleet.slices_on(host):
            if slice_.owner == job.id:
                _host_failed(state, slice_, state.fleet.hosts[host])
        return
    job.pods.silent[host] = state.now
    state.host_records.silent_hosts += 1
    if state.timers.get(Timer.SILENCE, job.id) is None:
        state.after(state.settings.reconnect_grace, Timer.SILENCE, job)


def agent_reconnected(state: State, job: Job, host: str) -> None:
    if host not in job.pods.silent:
        return
    if _is_mass_silence(state) or state.now < state.host_records.distrust_silence_until:
        # While agents keep coming back, the rest are probably on their way.
        state.host_records.distrust_silence_until = state.now + state.settings.reconnect_grace
    allocation.clear_unreachable(state, job, host)
    if not job.pods.silent:
        state.to_start[job] = None


def judge_silence(state: State, job: Job) -> None:
    """Give up on the agents that have been disconnected for too long, unless most of the fleet's are."""
    grace = state.settings.reconnect_grace
    if _is_mass_silence(state):
        # The controller's network is a likelier cause than the hosts. Only node health can tell.
        state.host_records.distrust_silence_until = state.now + grace
    if state.now >= state.host_records.distrust_silence_until:
        for host in [host for host, since in job.pods.silent.items() if since + grace <= state.now]:
            allocation.clear_unreachable(state, job, host)
            if host in state.fleet.hosts and state.fleet.hosts[host].health is not Health.FAILED:
                _fell_silent(state, job, host)
    if job.pods.silent:
        state.timers.set(
            Timer.SILENCE,
            job.id,
            max(min(job.pods.silent.values()) + grace, state.host_records.distrust_silence_until),
        )


def _is_mass_silence(state: State) -> bool:
    return state.host_records.silent_hosts > max(1, state.fleet.hosts_with_pods / 2)


def _fell_silent(state: State, job: Job, host: str) -> None:
    """Only this job's slices are given up. Other jobs on the host go by their own agents."""
    message = f"the agent on host {host} fell silent"
    slices = [each for each in state.fleet.slices_on(host) if each.owner == job.id]
    working = [each for each in slices if each.phase in (SlicePhase.LAUNCHED, SlicePhase.READY)]
    in_gang = [each for each in working if each not in job.spares]
    blame = suspicion.judge(state, job, in_gang[0], host) if in_gang else Blame.UNKNOWN
    suspicion.accuse(state, job, host)
    for slice_ in working:
        if slice_ in job.spares:
            _lose_spare(state, job, slice_, "")
        elif blame is Blame.UNKNOWN:
            slice_failed(state, slice_, Cause.HOST_FAULT, message)
        else:
            _failed_through_own_fault(
                state, job, slice_, message, count=blame is Blame.JOB and slice_ is in_gang[0]
            )
    if blame is Blame.UNKNOWN:
        quarantine.strike(state, host, job)


def stalled(state: State, seconds: float) -> None:
    """The driver heard nothing for this long, so no job or agent is late for it."""
    if seconds > 0:
        state.timers.postpone(_AWAITING_NEWS, seconds)
        for job in state.census().unfinished.values():
            for host in job.pods.silent:
                job.pods.silent[host] += seconds


def replicas_differ(state: State, job: Job, event: ReplicasDiffer) -> None:
    """Warn of silent corruption, and give each host whose copy was the odd one a strike."""
    if event.step == job.memory.differed_at:
        return
    job.memory.differed_at = event.step
    own = {host for slice_ in job.owned.values() for host in slice_.hosts}
    odd = sorted(own.intersection(event.odd_hosts))[:KEPT_ODD_HOSTS]
    which = f"the copies on {', '.join(odd)} are not used" if odd else "no copy has a majority"
    job.warn(
        WarningReason.SUSPECTED_CORRUPTION,
        f"replicas of step {event.step} differ, which suggests silent corruption; {which}",
    )
    for host in odd:
        quarantine.strike(state, host, job)
