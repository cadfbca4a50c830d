"""A gang that gives up some of its slices and goes on: it shrinks, or moves onto slices that it has booked.

The slices are unbooked at once, so that the preemptor can book them. They stay in the gang until the workers
have saved and stopped, because every rank has a part in the save.
"""

from collections.abc import Collection

from sliceway.scheduler.lifecycle import allocation
from sliceway.scheduler.model.slices import Slice, SlicePhase
from sliceway.scheduler.model.training.checkpoints import Listing
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.state import State


def begin(state: State, job: Job, slices: Collection[Slice]) -> None:
    job.yielding |= dict.fromkeys(slices)
    allocation.unbook(state, job, slices)


def finish(state: State, job: Job) -> None:
    """Release the slices that the gang yields. Spares take their places, as far as it has any."""
    slices = list(job.yielding)
    spares = sorted(job.spares, key=lambda each: each.phase is not SlicePhase.READY)[: len(slices)]
    job.spares = [each for each in job.spares if each not in spares]
    gaps = [index for index, each in enumerate(job.slices) if each in job.yielding]
    for index, spare in zip(gaps, spares, strict=False):
        job.slices[index] = spare
    close_gaps(job, gaps[len(spares) :])
    job.yielding = {}
    allocation.release(state, job, slices)
    job.checkpoints.listing = Listing.NEEDED
    state.to_launch[job] = state.to_start[job] = None
    if not job.has_gang and job.attempts.recent:
        # Its destination has failed. It is no more to blame than for any other fault.
        job.first_in_line = not job.outlasts_a_promise


def close_gaps(job: Job, gaps: list[int]) -> None:
    """Take these indexes out of the gang. The last slice moves into each, so that no other changes its."""
    while gaps:
        index = gaps.pop()
        last = job.slices.pop()
        if index < len(job.slices):
            job.slices[index] = last
