"""What being evicted means for a training job: it saves if it can, stops, and goes back to its queue."""

from collections.abc import Iterable

from sliceway.scheduler.actions import Evict
from sliceway.scheduler.lifecycle import allocation, attempts
from sliceway.scheduler.model.training.attempts import Cause
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.workload import Workload
from sliceway.scheduler.preemption.victims import Candidate
from sliceway.scheduler.state import State


def evict_all(state: State, victims: Iterable[Candidate], preemptor: Workload) -> None:
    for victim in sorted(victims, key=lambda each: each.arrival):
        job = state.jobs[victim.workload.id]
        if not victim.is_spare:
            evict(state, job, preemptor)
        elif victim.slices[0].booked:  # unless it has just gone with its gang
            allocation.release_spare(state, job, victim.slices[0])


def evict(state: State, victim: Job, preemptor: Workload) -> None:
    """Unbook the victim's chips at once, so that the preemptor can book them while the victim saves."""
    preemptor.victims = (*preemptor.victims, victim.id)
    victim.evicted_by = preemptor.title
    if victim.held_since is not None:
        victim.preemptions += 1
        state.actions.append(Evict(victim.id, preemptor.id, preemptor.title))
    allocation.unbook(state, victim, victim.slices)
    if spares := victim.spares:
        victim.spares = []
        allocation.release(state, victim, spares)
    state.pending.leave(victim)
    attempts.stop_as_planned(state, victim, Cause.PREEMPTED, f"preempted by {preemptor.title}")
    attempts.reconcile_stage(state, victim)
