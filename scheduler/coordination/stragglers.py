"""Finding ranks whose own part of the step is persistently slower than their peers'.

Every rank's step takes as long as the slowest, so step times cannot tell. Each agent reports the time that
its rank spends outside collectives instead.
"""

import math
from statistics import median_low

# A slow rank takes this many times its peers' median, and the difference is this much of a whole step.
RATIO = 1.5
SHARE_OF_STEP = 0.2
# It is a straggler after so many slow reports in a row.
REPORTS_IN_A_ROW = 3
# In a larger gang, the median is worked out again only this often.
SMALL_GANG = 64
MEDIAN_SECONDS = 10
MOST_NAMED = 10


class StragglerDetector:
    def __init__(self) -> None:
        self._seconds: dict[int, float] = {}  # by rank
        self._slow_reports: dict[int, int] = {}
        self._ratios: dict[int, float] = {}  # of the stragglers
        self._median = 0.0
        self._median_until = -math.inf

    @property
    def stragglers(self) -> list[tuple[int, float]]:
        """The worst ranks, each with its time over the median."""
        return sorted(self._ratios.items(), key=lambda each: -each[1])[:MOST_NAMED]

    def report(self, rank: int, own_seconds: float, step_seconds: float, now: float) -> bool:
        """Returns whether the rank has become a straggler, or has ceased to be one."""
        self._seconds[rank] = own_seconds
        if len(self._seconds) <= SMALL_GANG or now >= self._median_until:
            self._median = median_low(self._seconds.values())
            self._median_until = now + MEDIAN_SECONDS
        if own_seconds <= max(RATIO * self._median, self._median + SHARE_OF_STEP * step_seconds):
            self._slow_reports.pop(rank, None)
            return self._ratios.pop(rank, None) is not None
        self._slow_reports[rank] = self._slow_reports.get(rank, 0) + 1
        if self._slow_reports[rank] != REPORTS_IN_A_ROW:
            return False
        self._ratios[rank] = own_seconds / max(self._median, 1e-6)
        return True
