"""What it means for a workload to give way: it is evicted, shrunk or moved.

A job saves if it can, and stops. It then goes back to its queue, or restarts on the slices that it has left.
"""

from collections.abc import Iterable, Sequence

from sliceway.scheduler.actions import Evict, Move, Shrink
from sliceway.scheduler.lifecycle import allocation, attempts, replicas, yielding
from sliceway.scheduler.model.slices import Slice, SlicePhase
from sliceway.scheduler.model.training.attempts import Cause
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.stages import WITH_WORKERS, Stage
from sliceway.scheduler.model.workload import Workload
from sliceway.scheduler.placement.select import Site
from sliceway.scheduler.preemption.victims import Candidate
from sliceway.scheduler.state import State


def evict_all(state: State, victims: Iterable[Candidate], preemptor: Workload) -> None:
    parts: dict[Job, list[Slice]] = {}
    for victim in sorted(victims, key=lambda each: each.arrival):
        owner = state.workload(victim.workload.id)
        if not isinstance(owner, Job):
            replicas.evict(state, owner, preemptor)
        elif victim.is_part:
            parts.setdefault(owner, []).extend(victim.slices)
        elif not victim.is_spare:
            evict(state, owner, preemptor)
        elif victim.slices[0].booked:  # unless it has just gone with its gang
            allocation.release_spare(state, owner, victim.slices[0])
    for job, slices in parts.items():
        shrink(state, job, slices, preemptor)


def evict(state: State, victim: Job, preemptor: Workload) -> None:
    """Unbook the victim's chips at once, so that the preemptor can book them while the victim saves."""
    _name_victim(state, victim, preemptor)
    victim.evicted_by = preemptor.title
    if victim.held_since is not None:
        victim.preemptions += 1
        state.actions.append(Evict(victim.id, preemptor.id, preemptor.title))
    victim.yielding = {}
    state.elastic[victim.family].pop(victim, None)
    allocation.unbook(state, victim, victim.slices)
    if spares := victim.spares:
        victim.spares = []
        allocation.release(state, victim, spares)
    state.pending.leave(victim)
    attempts.stop_as_planned(state, victim, Cause.PREEMPTED, f"preempted by {preemptor.title}")
    attempts.reconcile_stage(state, victim)


def shrink(state: State, victim: Job, slices: Sequence[Slice], preemptor: Workload) -> None:
    """Take these slices from an elastic job. A job that is stopping anyway restarts only once."""
    _name_victim(state, victim, preemptor)
    if victim.held_since is not None:
        state.actions.append(Shrink(victim.id, preemptor.id, preemptor.title, len(slices)))
    _yield(state, victim, slices, Cause.SHRUNK, f"shrinking to make room for {preemptor.title}")


def move(state: State, job: Job, destinations: dict[Slice, Site], preemptor: Workload) -> None:
    """Book each slice's destination. Its pods start there while the job saves."""
    job.moves += 1
    state.actions.append(Move(job.id, preemptor.id, preemptor.title))
    if hurries_movers(state, preemptor):
        attempts.hurry_for_serving(state, job)
    job.spares[:0] = allocation.take(state, job, list(destinations.values()))
    _yield(state, job, list(destinations), Cause.MOVED, f"moving to make room for {preemptor.title}")


def hurries_movers(state: State, workload: Workload) -> bool:
    """Ask before it is charged. A mover may be within its quota, so a borrower must not cost it its save."""
    return workload.serves and state.quotas.of(workload).guarantee(workload.chips_needed) > 0


def hurry_those_in_the_way(state: State, claim: Slice, movers_too: bool) -> None:
    """A replica has claimed chips. Jobs that are still saving on them must hurry, whoever evicted them."""
    for other in state.fleet.domains[claim.domain].slices:
        job = None if other.booked else state.jobs.get(other.owner)
        if job is None or job.stage is not Stage.SAVING or set(claim.hosts).isdisjoint(other.hosts):
            continue
        if movers_too or job.current.cause is not Cause.MOVED:
            attempts.hurry_for_serving(state, job)


def _name_victim(state: State, victim: Job, preemptor: Workload) -> None:
    preemptor.victims = (*preemptor.victims, victim.id)
    if preemptor.serves:
        attempts.hurry_for_serving(state, victim)


def _yield(state: State, job: Job, slices: Sequence[Slice], cause: Cause, message: str) -> None:
    yielding.begin(state, job, slices)
    attempts.stop_as_planned(state, job, cause, message)
    # Nothing more can be saved by a gang that has lost a slice, so its preemptor need not wait.
    is_broken = job.pods.failed or any(each.phase is SlicePhase.NONE for each in slices)
    if is_broken or job.stage not in WITH_WORKERS or job.attempts.stopped:
        yielding.finish(state, job)
    allocation.request_scale_up(state, job)
