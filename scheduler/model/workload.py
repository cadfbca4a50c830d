"""The unit of scheduling. Queues, placement and preemption know nothing else about what runs."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from sliceway.scheduler.model.request import Request
from sliceway.scheduler.model.slices import Slice
from sliceway.scheduler.model.spec import WorkloadSpec


@dataclass(frozen=True, slots=True)
class Growth:
    """A larger size that a workload with slices asks for. It goes on as it is until it has enough."""

    spec: WorkloadSpec
    request: Request
    since: float  # its place in the queue, for the added slices


@dataclass(slots=True, eq=False, kw_only=True)
class Workload(ABC):
    """Something that waits in a queue for slices, holds them, and can be evicted at a cost.

    Each kind of workload is a subclass: a training `Job`, or a serving `Replica`.
    """

    serves: ClassVar[bool] = False  # if so it is evicted only while it borrows, and its victims must hurry

    id: str
    spec: WorkloadSpec
    request: Request

    # Its place among the pending workloads.
    queue: str  # the queue that is charged for its chips, which can lag behind an edit of the spec
    submitted_at: float
    arrival: int  # breaks ties between workloads that were submitted at one instant
    grew_at: float = 0  # when an edit made it larger; if so, this gives its place instead
    growth: Growth | None = None
    hold: str = ""  # why admission is gated, or empty
    first_in_line: bool = False  # it lost its gang to a fault, and goes before others of its priority

    # Its allocation.
    slices: list[Slice] = field(default_factory=list)  # the gang, by slice index
    spares: list[Slice] = field(default_factory=list)  # those that it will grow onto come first
    leaving: dict[Slice, float] = field(default_factory=dict)  # whose pods are terminating, with deadlines
    owned: dict[int, Slice] = field(default_factory=dict)  # all three, by id
    yielding: dict[Slice, None] = field(default_factory=dict)  # of the gang, to go once its workers stop
    next_slice: int = 0  # the id of the next slice that it takes
    scale_up_paused: bool = False  # it takes no further slices for now
    awaits_nodes: bool = False  # it has an order for nodes; without a gang, its spares are those that came

    # Its time with chips, which `timeLimit` bounds.
    held_seconds: float = 0  # up to `held_since`
    held_since: float | None = None
    # For each pending workload that it was backfilled past: the most time that it may hold chips while
    # that one waits.
    promises: dict[str, float] = field(default_factory=dict)

    # Preemption.
    evicted_by: str | None = None  # as namespace/name, until it has given up its slices
    victims: tuple[str, ...] = ()  # those evicted for it, until its own pods are launched
    preemptions: int = 0

    @abstractmethod
    def seconds_at_risk(self, now: float) -> float:
        """The cost to evict it: the seconds of work that each chip of its gang would lose."""

    @property
    @abstractmethod
    def is_stopping(self) -> bool:
        """Whether it is going to give up its chips of its own accord."""

    def seconds_to_restart(self) -> float:
        """How much longer it would stand still if it had to restart now, on fewer or other slices."""
        return 0

    def seconds_lost_in_restart(self, now: float) -> float:
        """The work that each chip would lose in such a restart, which is none if it can save first."""
        return self.seconds_at_risk(now)

    @property
    def can_move(self) -> bool:
        """Whether it may be moved to other hosts now, to make room for another."""
        return False

    @property
    def resists_eviction(self) -> bool:
        """Whether evicting it has been refused lately."""
        return False

    @property
    def family(self) -> str:
        return self.spec.shape.family

    @property
    def title(self) -> str:
        return f"{self.spec.namespace}/{self.spec.name}"

    @property
    def has_gang(self) -> bool:
        """Whether it holds enough slices to run."""
        return self.slices_to_spare >= 0

    @property
    def slices_to_spare(self) -> int:
        """How many slices its gang could lose and go on. Spares make up for those that it is yielding."""
        beyond = len(self.slices) - self.spec.fewest_slices
        return beyond - max(0, len(self.yielding) - len(self.spares)) if self.yielding else beyond

    @property
    def keeps_chips(self) -> bool:
        """Whether it has a gang and means to go on with it."""
        return self.has_gang and not self.evicted_by and not self.is_stopping

    @property
    def missing_slices(self) -> int:
        """How far an elastic gang is from its full size."""
        return self.spec.slices - len(self.slices)

    @property
    def extra_slices_wanted(self) -> int:
        """The slices that it would add to its gang if they were free: to grow onto, and as spares."""
        if self.scale_up_paused:
            return 0
        most = max(self.spec.most_slices, self.growth.spec.most_slices if self.growth else 0)
        return max(0, most - len(self.slices) - len(self.spares))

    @property
    def full_size(self) -> int:
        """The slices that it means to run on, spares aside."""
        return max(self.spec.slices, self.growth.spec.slices if self.growth else 0)

    @property
    def chips_needed(self) -> int:
        """The fewest chips that it could use next: a minimal gang, or one more slice."""
        spec = self.spec
        if self.awaits_nodes and not self.slices:
            return max(1, spec.fewest_slices - len(self.spares)) * spec.shape.chips
        return (1 if self.slices else spec.fewest_slices) * spec.shape.chips

    @property
    def outlasts_a_promise(self) -> bool:
        """Whether its time limit has been raised or dropped beyond what it was backfilled on."""
        limit = math.inf if self.spec.time_limit is None else self.spec.time_limit
        return bool(self.promises) and min(self.promises.values()) < limit

    def time_held(self, now: float) -> float:
        return self.held_seconds + (0 if self.held_since is None else now - self.held_since)

    def time_left(self, now: float) -> float | None:
        """How much longer it may hold chips, or None if it has no time limit."""
        if self.spec.time_limit is None:
            return None
        return self.spec.time_limit - self.time_held(now)
