"""The strategies that the core is built from. The simulator swaps them to model other schedulers."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from sliceway.scheduler import backfill, placement, recovery, victims
from sliceway.scheduler.offers import GroupKey, Offers


@dataclass(frozen=True, slots=True)
class Policy:
    place: Callable[[Offers, int, GroupKey | None, Collection[str]], list[placement.Site]] = placement.place
    choose_victims: Callable[[victims.Search], list[victims.Candidate] | None] = victims.cheapest
    # What a job that cannot start holds against those behind it.
    reserve: backfill.Reserve = backfill.reserve
    # Tried in order after a gang loses slices; a job that is still short after the last is requeued.
    ladder: tuple[recovery.Rung, ...] = recovery.LADDER
