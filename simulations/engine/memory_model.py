"""In-memory checkpoints: when a gang copies its state, what that costs, and which copy outlives a fault.

Copies are not events. They lie on a regular grid of work, so the newest one is worked out when it is
needed. Work is counted in seconds at the job's full size.
"""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from sliceway.scheduler import MemorySpec, MemoryStep, SliceView
from sliceway.scheduler.coordination import MemoryCopies, keeper_of, reports
from sliceway.simulations.scenario.schema import CostsWithMemory

# The share of a step by which sums of floating-point seconds may miss its end.
_TOLERANCE = 1e-4


class CopySchedule:
    """When one attempt copies its state to memory, and how long that holds up training."""

    def __init__(self, spec: MemorySpec, costs: CostsWithMemory, speed: float, done: float) -> None:
        self.stall = 0.0  # the seconds for which each copy holds up training
        self.slowdown = 0.0  # the seconds of stall for each second of training
        self.is_auto = spec.interval == "auto" and not spec.steps
        self._spec = spec
        self._costs = costs
        self._speed = speed
        self._origin = done  # where the grid starts
        self._every = 0.0
        self._sealed: float | None = None  # the work in the copy at the origin, if there is one
        # An overlapped copy counts only after the steps that it overlaps, as the pacing rule proves it.
        self._in_flight = 0.0 if spec.blocking else self._round_up(costs.memory_save * speed)

    def set_interval(self, seconds: float | None, done: float) -> None:
        """`seconds` of training lie between copies from now on, unless the job counts steps."""
        costs = self._costs
        if (newest := self.newest_sealed(done)) is not None and self._every:
            self._origin = self._sealed = newest
        if seconds is None:
            self._every = (self._spec.steps or 1) * costs.step
        else:
            self._every = self.whole_steps(seconds) * self._speed
        interval = self._every / self._speed
        if self._spec.blocking:
            self.stall = costs.memory_save
        else:
            # With no slot free, the next copy waits for the last one to end.
            self.stall = max(costs.memory_stall, costs.memory_save - interval)
        self.slowdown = self.stall / interval if self.stall else 0.0

    def whole_steps(self, seconds: float) -> float:
        """The nearest training time that ends with a step, since a program saves only between steps."""
        step = self._costs.step / self._speed
        return max(1, round(seconds / step)) * step if step else seconds

    def rest_of_step(self, done: float) -> float:
        """The work from `done` to the end of its step."""
        return max(0.0, self._round_up(done) - done)

    def pause(self, done: float) -> None:
        """Training waits for a save to storage, which gives the copies in flight time to end."""
        if (newest := self._last_copy(done)) is not None:
            self._origin = self._sealed = newest

    def newest_sealed(self, done: float) -> float | None:
        """The work in the newest copy that every rank has finished, once the gang has done this much."""
        return self._last_copy(done - self._in_flight)

    def seconds_to_next_sealed(self, done: float) -> float:
        """The time, stalls included, until one more copy is sealed."""
        newest = self.newest_sealed(done)
        sealed_at = (self._origin if newest is None else newest) + self._every + self._in_flight
        return max(0.0, sealed_at - done) / self._speed * (1 + self.slowdown)

    def _last_copy(self, done: float) -> float | None:
        if not self._every:
            return done if done > self._origin else self._sealed
        copies = math.floor((done - self._origin + _TOLERANCE * self._costs.step) / self._every)
        return self._origin + copies * self._every if copies > 0 else self._sealed

    def _round_up(self, work: float) -> float:
        step = self._costs.step
        return math.ceil(work / step - _TOLERANCE) * step if step else work


@dataclass(slots=True)
class MemoryCheckpoint:
    """A sealed copy, and the slices that hold it.

    Each slice counts as one rank. It holds a replica of the whole state, its own local state, and the local
    state of the slice whose keeper it is.
    """

    step: MemoryStep
    work: float
    holders: tuple[SliceView, ...]  # by rank
    since: float  # when they were last known to hold it
    _released: set[int] = field(default_factory=set)  # ids of slices

    def release(self, slices: Iterable[SliceView]) -> None:
        """These slices' pods have gone, and their RAM volumes with them."""
        self._released.update(each.id for each in slices)

    def whole_steps(self, world: int, failed_hosts: Collection[str]) -> tuple[MemoryStep, ...]:
        """What the coordinator would offer to a gang of `world` slices, after these hosts have failed."""
        return MemoryCopies(self._inventories(frozenset(failed_hosts))).whole_steps(world)

    def _inventories(self, failed_hosts: frozenset[str]) -> Iterator[tuple[str, reports.Inventory]]:
        attempt = self.step.attempt
        step = self.step.step
        world = len(self.holders)
        kept_by = {keeper_of(rank, world, 1, 1): reports.Kept(attempt, step, rank) for rank in range(world)}
        for rank, holder in enumerate(self.holders):
            if holder.id not in self._released and failed_hosts.isdisjoint(holder.hosts):
                sealed = reports.Sealed(attempt, step, rank, world, "all", "", copies=world, has_local=True)
                kept = (kept_by[rank],) if rank in kept_by else ()
                yield str(holder.id), reports.Inventory(sealed=(sealed,), kept=kept)
