"""Carrying out a plan. This is where admission hands a workload to the lifecycle of its kind."""

from sliceway.scheduler.admission import promises
from sliceway.scheduler.admission.backfill import expected_start, note_admission
from sliceway.scheduler.admission.plan import Plan
from sliceway.scheduler.lifecycle import allocation, attempts, eviction, replicas
from sliceway.scheduler.model.replica import Replica
from sliceway.scheduler.placement.lasting import longest_lasting
from sliceway.scheduler.state import State


def apply(state: State, plan: Plan) -> None:
    """Evict the plan's victims, choose the exact hosts among the chips that are then free, and book them."""
    job = state.workload(plan.workload.id)
    passed = {each.workload: expected_start(state, each) for each in plan.passed} if plan.passed else {}
    if plan.victims:
        eviction.evict_all(state, plan.victims, job)
        plan.fits.refresh()
    left = plan.workload.time_left(state.now)
    fits = longest_lasting(state.indexes, plan.fits, plan.slices, plan.group, state.now, left)
    for mover, destinations in plan.moves.items() if plan.moves else ():
        eviction.move(state, state.jobs[mover.id], destinations, job)
    sites = plan.sites or state.policy.place(fits, plan.slices, plan.group, plan.near)
    note_admission(state, job, plan.passed)
    if isinstance(job, Replica):
        movers_too = eviction.hurries_movers(state, job)
        eviction.hurry_those_in_the_way(state, replicas.claim(state, job, sites[0]), movers_too)
        return
    taken = allocation.take(state, job, sites)
    if job.slices:
        job.spares += taken
    else:
        state.pending.leave(job)
        attempts.admitted(state, job, taken)
    if passed:
        promises.make(state, job, taken, passed)
    if plan.victims:
        # For any further slices it waits its turn in the next cycle, along with its victims.
        allocation.request_scale_up(state, job)
