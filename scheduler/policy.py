"""The strategies that the core is built from. The simulator swaps them to model other schedulers."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import Enum, auto

from sliceway.scheduler.model.capacity import CapacitySource
from sliceway.scheduler.model.request import GroupKey
from sliceway.scheduler.placement import select
from sliceway.scheduler.placement.index import FitIndex
from sliceway.scheduler.preemption import victims


class RecoveryStrategy(Enum):
    """The ways to make up for a lost slice, cheapest first. `recovery/strategies.py` has each."""

    RECREATE_PODS = auto()
    USE_SPARES = auto()
    SWAP_HOSTS = auto()
    TAKE_FREE = auto()
    EVICT_OTHERS = auto()
    SHRINK = auto()


@dataclass(frozen=True, slots=True)
class Policy:
    """The defaults are Sliceway's own."""

    place: Callable[[FitIndex, int, GroupKey | None, Collection[str]], list[select.Site]] = select.place
    choose_victims: victims.ChooseVictims = victims.cheapest
    reserves: bool = True  # whether a workload that cannot start holds hosts against those behind it
    # These are tried in order after a gang loses slices. A job that is still short is requeued.
    recovery_order: tuple[RecoveryStrategy, ...] = tuple(RecoveryStrategy)
    shrinks: bool = True  # whether a preemptor takes single slices from an elastic job, or only whole jobs
    defragment: bool = False  # whether jobs that checkpoint may be moved to make room for a waiting one
    fair_share_half_life: float | None = None  # of past borrowing; with None it does not order the queues
    capacity: tuple[CapacitySource, ...] = ()  # where more nodes can be had, in the order to ask
