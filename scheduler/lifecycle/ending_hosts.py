"""Hosts with a known end, such as that of a reservation.

Such a host drains shortly before it, as under a maintenance notice. A job that saves can move then, so it
only prefers hosts that last (`placement/lasting.py`). One that never saves would have to start again with
less of its time limit left, so it takes no host that ends before that limit.
"""

from sliceway.scheduler.model.request import outlasting
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer
from sliceway.topology.host import Host


def note(state: State, host: Host) -> Host:
    """Watch the end of a host as a driver describes it. Returns the host with the health that it has now."""
    ending = state.host_records.ending
    before = ending.get(host.name)
    if before is None and host.end is None:
        return host
    if before is None or (before.end, before.domain.family) != (host.end, host.domain.family):
        forget(state, host.name)
        if host.end:
            state.indexes.ends[host.domain.family].add(host.end.drains_at)
            if host.end.drains_at > state.now:
                state.timers.set(Timer.HOST_END, host.name, host.end.drains_at)
    if host.end:
        ending[host.name] = host
    return host.as_of(state.now)


def forget(state: State, name: str) -> None:
    host = state.host_records.ending.pop(name, None)
    if host and host.end:
        state.indexes.ends[host.domain.family].remove(host.end.drains_at)
        state.timers.clear(name, Timer.HOST_END)


def restrict(state: State, job: Job) -> None:
    """Bring the job's request up to date with the hosts that end too soon for it."""
    request = outlasting(job.request, None)
    left = job.time_left(state.now)
    ends = state.indexes.ends.get(job.family)
    state.timers.clear(job.id, Timer.OUTLAST)
    if ends and left is not None and not job.spec.checkpoints and not job.finished:
        request = ends.lasting_until(request, state.now + left)
        if job.held_since is None and (following := ends.first_from(state.now + left)) is not None:
            # While it waits, the time by which it would end moves on, and passes the next host's end.
            state.timers.set(Timer.OUTLAST, job.id, max(following - left, state.now) + 1)
    if request is not job.request:
        job.request = request
        state.changed[job.id] = None
        if job in state.pending:
            state.pending.join(job)
            state.cycles.pop(job.family, None)
            state.to_admit[job.family] = None


def follow(state: State, family: str) -> None:
    """Before a cycle: restrict the family's pending jobs afresh if its hosts' ends have changed."""
    ends = state.indexes.ends.get(family)
    ordering = state.pending.orderings.get(family)
    if ends is None or ordering is None or state.host_records.ends_followed.get(family) == ends.version:
        return
    state.host_records.ends_followed[family] = ends.version
    classes = [peers for each in ordering.classes.values() for peers in each.values()]
    for workload in [member for peers in classes for member in peers.with_time_limits()]:
        if isinstance(workload, Job) and not workload.spec.checkpoints:
            restrict(state, workload)
