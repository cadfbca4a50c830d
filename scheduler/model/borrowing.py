"""A record of what a queue has borrowed. `queues/past_use.py` keeps these."""

import math
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True, slots=True)
class Borrowing:
    """By the time `at` an account had borrowed `chip_seconds`, and from then on it borrowed `chips`."""

    chip_seconds: float
    chips: int
    at: float

    def by(self, now: float, half_life: float) -> float:
        """The chip-seconds at a later time."""
        mean_life = half_life / math.log(2)
        faded = -math.expm1(-max(0, now - self.at) / mean_life)
        return self.chip_seconds * (1 - faded) + self.chips * mean_life * faded


class Borrower(NamedTuple):
    """One of a queue's accounts."""

    family: str
    own_workloads: bool = False  # of a parent, as against its whole branch
