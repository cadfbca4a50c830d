"""Taking slices, giving them up, and launching their pods."""

from collections.abc import Iterable

from sliceway.scheduler.actions import Abandon, Launch, Release
from sliceway.scheduler.model.job import Job
from sliceway.scheduler.model.ledger import Activity
from sliceway.scheduler.model.slices import Slice, SlicePhase, views_of
from sliceway.scheduler.model.stages import Stage
from sliceway.scheduler.placement.index import GroupKey
from sliceway.scheduler.placement.select import Site
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer
from sliceway.topology.host import BLOCK


def take(state: State, job: Job, sites: list[Site]) -> list[Slice]:
    """Book these sites. The caller makes them slices or spares."""
    first = job.next_slice
    taken = [Slice(job.id, n, n, s.domain, s.hosts, s.chips_per_host) for n, s in enumerate(sites, first)]
    job.next_slice += len(taken)
    book(state, job, taken)
    state.to_launch[job] = None
    return taken


def book(state: State, job: Job, slices: list[Slice]) -> None:
    for slice_ in slices:
        job.owned[slice_.id] = slice_
        state.fleet.book(slice_)
    state.accounts.charge(job, len(slices) * job.spec.shape.chips)
    state.changed[job.id] = None


def unbook(state: State, job: Job, slices: Iterable[Slice]) -> None:
    """Let others claim these slices' chips, though their pods stay for now."""
    booked = [slice_ for slice_ in slices if slice_.booked]
    for slice_ in booked:
        state.fleet.unbook(slice_)
    if booked:
        state.accounts.charge(job, -len(booked) * job.spec.shape.chips)
        state.to_admit[job.family] = None
        state.changed[job.id] = None


def release(state: State, job: Job, slices: list[Slice]) -> None:
    """Give these slices up. The caller takes them out of `slices` or `spares`."""
    unbook(state, job, slices)
    leaving = []
    for slice_ in slices:
        job.lost.pop(slice_, None)
        job.doomed.pop(slice_, None)
        if job.silent:
            for host in slice_.hosts:
                hear(state, job, host)
        if slice_.pods is SlicePhase.NONE:
            del job.owned[slice_.id]
        else:
            leaving.append(slice_)
    send_away(state, job, leaving)


def send_away(state: State, job: Job, slices: list[Slice]) -> None:
    if not slices:
        return
    deadline = state.now + job.spec.grace + state.settings.stop_timeout
    if state.timers.get(Timer.RELEASE, job.id) is None:
        state.timers.set(Timer.RELEASE, job.id, deadline)
    for slice_ in slices:
        slice_.pods = SlicePhase.RELEASED
        job.leaving[slice_] = deadline
    state.actions.append(Release(job.id, views_of(slices)))


def release_spare(state: State, job: Job, spare: Slice) -> None:
    job.spares.remove(spare)
    release(state, job, [spare])
    ask_for_more(state, job)


def release_all(state: State, job: Job) -> None:
    slices, job.slices, job.spares = job.slices + job.spares, [], []
    release(state, job, slices)
    job.held_seconds, job.held_since = job.time_held(state.now), None
    job.victims = ()
    state.line.leave(job)
    state.timers.clear(job.id, Timer.LAUNCH, Timer.BACKOFF, Timer.TIME_LIMIT)


def gone(state: State, job: Job, slice_: Slice) -> None:
    del job.leaving[slice_], job.owned[slice_.id]
    state.fleet.vacate(slice_)
    state.to_admit[job.family] = None
    for other in state.fleet.domains[slice_.domain].slices:
        if other.pods is SlicePhase.NONE:
            state.to_launch[state.jobs[other.job]] = None
    if not job.leaving:
        state.timers.clear(job.id, Timer.RELEASE)
        if not job.spec.restarts_in_place:
            state.to_launch[job] = None


def abandon_overdue(state: State, job: Job) -> None:
    overdue = tuple(slice_ for slice_, deadline in job.leaving.items() if deadline <= state.now)
    if overdue:
        state.actions.append(Abandon(job.id, views_of(overdue)))
    if later := [deadline for deadline in job.leaving.values() if deadline > state.now]:
        state.timers.set(Timer.RELEASE, job.id, min(later))


def hear(state: State, job: Job, host: str) -> None:
    if job.silent.pop(host, None) is not None:
        state.silent_hosts -= 1


def wanted(job: Job) -> int:
    """Slices that a job with a gang would take if they were free: to grow, and as spares."""
    return job.missing_slices + job.spec.spare_slices - len(job.spares)


def ask_for_more(state: State, job: Job) -> None:
    if job.keeps_chips and wanted(job) > 0:
        state.line.join(job)
        state.to_admit[job.family] = None
    else:
        state.line.leave(job)


def whereabouts(state: State, job: Job) -> tuple[GroupKey | None, list[str]]:
    """The group that further slices must be in, and the blocks that they had better be in."""
    infos = [state.fleet.domains[slice_.domain].info for slice_ in job.slices + job.spares if slice_.booked]
    blocks = sorted({dict(network).get(BLOCK, "") for network in {info.network for info in infos}})
    return job.request.group_of(infos[0]) if infos else None, blocks


def launch(state: State, job: Job) -> None:
    """Launch the claimed slices whose chips have come free."""
    if not job.keeps_chips:
        return
    claimed = [slice_ for slice_ in job.slices + job.spares if slice_.pods is SlicePhase.NONE]
    if not job.spec.restarts_in_place and not _can_start_together(state, job, claimed):
        return
    launched = []
    for slice_ in claimed:
        if state.fleet.can_occupy(slice_):
            state.fleet.occupy(slice_)
            launched.append(slice_)
    if not launched:
        return
    if not job.spec.restarts_in_place:
        # Even a launch that fails uses up its number, because some of its workers may have run.
        job.numbered = max(job.attempt, job.numbered) + 1
    state.actions.append(Launch(job.id, views_of(launched), job.next_attempt))
    state.changed[job.id] = None
    if len(launched) == len(claimed):
        job.victims = ()
    if job.held_since is None:
        job.held_since = state.now
        if job.started_at is None:
            job.started_at = state.now
        job.ledger.switch(Activity.STARTING, state.now)
        state.after(job.spec.start_timeout, Timer.LAUNCH, job)
        watch_time_limit(state, job)


def _can_start_together(state: State, job: Job, claimed: list[Slice]) -> bool:
    """Without an agent there is no barrier. Pods work at once, and answer to the same names as the last."""
    if job.stage is not Stage.LAUNCHING or job.leaving or state.timers.get(Timer.BACKOFF, job.id) is not None:
        return False
    return all(map(state.fleet.can_occupy, claimed))


def watch_time_limit(state: State, job: Job) -> None:
    left = job.time_left(state.now)
    if left is None or job.held_since is None:
        state.timers.clear(job.id, Timer.TIME_LIMIT)
    else:
        state.after(max(0, left), Timer.TIME_LIMIT, job)
