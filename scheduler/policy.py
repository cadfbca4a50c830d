"""The strategies that the core is built from. The simulator swaps them to model other schedulers."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from sliceway.scheduler.admission import backfill
from sliceway.scheduler.placement import select
from sliceway.scheduler.placement.index import FitIndex, GroupKey
from sliceway.scheduler.preemption import victims
from sliceway.scheduler.recovery import strategies


@dataclass(frozen=True, slots=True)
class Policy:
    place: Callable[[FitIndex, int, GroupKey | None, Collection[str]], list[select.Site]] = select.place
    choose_victims: Callable[[victims.Search], list[victims.Candidate] | None] = victims.cheapest
    # What a job that cannot start holds against those behind it.
    reserve: backfill.Reserve = backfill.reserve
    # Tried in order after a gang loses slices; a job that is still short after the last is requeued.
    recovery_order: tuple[strategies.RecoveryStrategy, ...] = strategies.RECOVERY_ORDER
