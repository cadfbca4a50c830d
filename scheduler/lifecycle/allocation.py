"""Taking slices, giving them up, and launching their pods."""

from collections.abc import Iterable

from sliceway.scheduler.actions import Abandon, Launch, Release
from sliceway.scheduler.lifecycle import folders, memory
from sliceway.scheduler.model.reasons import WarningReason
from sliceway.scheduler.model.slices import Slice, SlicePhase, views_of
from sliceway.scheduler.model.training.checkpoints import FolderWait
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.ledger import Activity
from sliceway.scheduler.model.training.stages import Stage
from sliceway.scheduler.placement.select import Site
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer

_TIMERS_WITH_CHIPS = (
    Timer.LAUNCH,
    Timer.BACKOFF,
    Timer.TIME_LIMIT,
    Timer.PROMISE,
    Timer.LIST_AGAIN,
    Timer.FOLDER,
    Timer.SPARES,
)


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
    state.quotas.charge(job, len(slices) * job.spec.shape.chips)
    note_if_elastic(state, job)
    state.changed[job.id] = None
    count_against_resource_quotas(state, job)
    _meter(state, job)


def _meter(state: State, job: Job) -> None:
    job.meter.set(job.chips_held, job.queue, state.now)


def note_if_elastic(state: State, job: Job) -> None:
    if job.spec.fewest_slices < job.spec.slices and state.policy.shrinks:
        state.elastic[job.family][job] = None


def count_against_resource_quotas(state: State, job: Job, fell: bool = False) -> None:
    """Call this whenever `job.owned` changes."""
    spec = job.spec
    state.resource_quotas.set_held(job.id, spec.namespace, spec.quota_usage, len(job.owned))
    if fell and state.resource_quotas.limits(spec.namespace):
        state.resource_quotas_version += 1
        state.to_admit |= dict.fromkeys(state.pending.families())


def unbook(state: State, job: Job, slices: Iterable[Slice]) -> None:
    """Let others claim these slices' chips, though their pods stay for now."""
    booked = [slice_ for slice_ in slices if slice_.booked]
    for slice_ in booked:
        state.fleet.unbook(slice_)
    if booked:
        state.quotas.charge(job, -len(booked) * job.spec.shape.chips)
        state.to_admit[job.family] = None
        state.changed[job.id] = None


def release(state: State, job: Job, slices: list[Slice]) -> None:
    """Give these slices up. The caller takes them out of `slices` or `spares`."""
    unbook(state, job, slices)
    leaving = []
    for slice_ in slices:
        job.pods.failed.pop(slice_, None)
        job.pods.to_replace.pop(slice_, None)
        if job.pods.silent:
            for host in slice_.hosts:
                clear_unreachable(state, job, host)
        if slice_.phase is SlicePhase.NONE:
            del job.owned[slice_.id]
        else:
            leaving.append(slice_)
    terminate(state, job, leaving)
    _meter(state, job)
    if len(leaving) < len(slices):
        count_against_resource_quotas(state, job, fell=True)


def terminate(state: State, job: Job, slices: list[Slice]) -> None:
    """Have these slices' pods ended. Their chips stay occupied until the pods have gone."""
    if not slices:
        return
    deadline = state.now + job.spec.grace + state.settings.stop_timeout
    if state.timers.get(Timer.RELEASE, job.id) is None:
        state.timers.set(Timer.RELEASE, job.id, deadline)
    for slice_ in slices:
        slice_.phase = SlicePhase.RELEASED
        job.leaving[slice_] = deadline
    _meter(state, job)
    state.actions.append(Release(job.id, views_of(slices)))


def release_spare(state: State, job: Job, spare: Slice) -> None:
    job.spares.remove(spare)
    release(state, job, [spare])
    request_scale_up(state, job)


def release_spares_beyond(state: State, job: Job, count: int) -> None:
    for spare in job.spares[max(0, count) :]:
        release_spare(state, job, spare)


def release_all(state: State, job: Job) -> None:
    """Give up every slice, and reset all that only applies while the job holds chips."""
    slices = job.slices + job.spares
    job.slices = []
    job.spares = []
    job.yielding = {}
    job.yield_by = None
    state.elastic[job.family].pop(job, None)
    release(state, job, slices)
    job.held_seconds = job.time_held(state.now)
    job.held_since = None
    job.victims = ()
    state.pending.leave(job)
    adopt_queue(state, job)
    if not job.first_in_line:  # which would let it pass the same jobs again
        job.promises.clear()
    job.scale_up_paused = False
    job.pods.start_delay = ""
    job.checkpoints.wait = FolderWait()
    memory.drop(job)
    state.timers.clear(job.id, *_TIMERS_WITH_CHIPS)


def adopt_queue(state: State, job: Job) -> None:
    """Switch to the queue that the spec names. Nothing may be charged to the job at this moment."""
    if job.queue != job.spec.queue or job in state.to_move:
        job.queue = job.spec.queue
        job.warn(WarningReason.EDIT_DEFERRED, "")
        state.to_move.pop(job, None)


def gone(state: State, job: Job, slice_: Slice) -> None:
    """A released slice's pods have gone, so whoever has booked its chips can launch."""
    del job.leaving[slice_], job.owned[slice_.id]
    state.fleet.vacate(slice_)
    count_against_resource_quotas(state, job, fell=True)
    if not job.owned:
        folders.note_pods_gone(state, job)
    state.to_admit[job.family] = None
    wake_claims(state, slice_.domain)
    if not job.leaving:
        state.timers.clear(job.id, Timer.RELEASE)
        if not job.spec.restarts_in_place:
            state.to_launch[job] = None


def wake_claims(state: State, domain: str) -> None:
    """Have those who wait for chips in the domain look again."""
    for slice_ in state.fleet.domains[domain].slices:
        if slice_.phase is SlicePhase.NONE:
            if job := state.jobs.get(slice_.owner):
                state.to_launch[job] = None
            else:
                state.serving.to_bind[state.serving.replicas[slice_.owner]] = None


def abandon_overdue(state: State, job: Job) -> None:
    overdue = tuple(slice_ for slice_, deadline in job.leaving.items() if deadline <= state.now)
    if overdue:
        state.actions.append(Abandon(job.id, views_of(overdue)))
    if later := [deadline for deadline in job.leaving.values() if deadline > state.now]:
        state.timers.set(Timer.RELEASE, job.id, min(later))


def clear_unreachable(state: State, job: Job, host: str) -> None:
    if job.pods.silent.pop(host, None) is not None:
        state.host_records.silent_hosts -= 1


def request_scale_up(state: State, job: Job) -> None:
    """Keep the job pending for as long as it has a gang and wants more slices, or awaits nodes."""
    still_queued = job.awaits_nodes and job.stage is Stage.QUEUED and job in state.pending
    if still_queued or (job.keeps_chips and job.extra_slices_wanted > 0):
        state.pending.join(job)
        state.to_admit[job.family] = None
    else:
        state.pending.leave(job)


def launch(state: State, job: Job) -> None:
    """Launch the claimed slices whose chips have come free."""
    if not job.keeps_chips:
        return
    if job.pods.back_off and state.timers.get(Timer.BACKOFF, job.id) is not None:
        return
    # Pods without an agent cannot wait idle, and those that an edit is about to replace need not be made.
    is_replacing = job.edit and job.edit.is_imminent and not job.edit.keeps_pods
    spares = job.spares if job.spec.restarts_in_place and not is_replacing else []
    claimed = [slice_ for slice_ in job.slices + spares if slice_.phase is SlicePhase.NONE]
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
        job.attempts.pod_attempt = max(job.attempt, job.attempts.pod_attempt) + 1
    state.actions.append(Launch(job.id, views_of(launched), job.attempts.next_number))
    state.changed[job.id] = None
    if len(launched) == len(claimed):
        job.victims = ()
    if job.held_since is None:
        job.held_since = state.now
        _meter(state, job)
        if job.started_at is None:
            job.started_at = state.now
        job.ledger.switch(Activity.STARTING, state.now)
        state.after(job.spec.start_timeout, Timer.LAUNCH, job)
        watch_time_limit(state, job)


def _can_start_together(state: State, job: Job, claimed: list[Slice]) -> bool:
    """Whether a job with no agent may create its pods.

    They start work at once and reuse the last pods' names. So all must start together, after those have gone.
    """
    if job.stage is not Stage.LAUNCHING or job.leaving or state.timers.get(Timer.BACKOFF, job.id) is not None:
        return False
    return all(map(state.fleet.can_occupy, claimed)) and not (claimed and folders.must_wait(state, job))


def watch_time_limit(state: State, job: Job) -> None:
    """Set the timers for the job's time limit and for its earliest backfill promise."""
    left = job.time_left(state.now)
    if left is None or job.held_since is None:
        state.timers.clear(job.id, Timer.TIME_LIMIT)
    else:
        state.after(max(0, left), Timer.TIME_LIMIT, job)
    if job.held_since is not None and job.outlasts_a_promise:
        promised = min(job.promises.values())
        state.after(max(0, promised - job.time_held(state.now)), Timer.PROMISE, job)
    else:
        state.timers.clear(job.id, Timer.PROMISE)
