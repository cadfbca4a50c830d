"""Of the free hosts, a workload gets those that will outlast it, or else those that last longest."""

from bisect import bisect_left

from sliceway.scheduler.model.request import GroupKey
from sliceway.scheduler.placement.index import FitIndex, FitIndexCache

# An end that is further off than this does not count, even for a workload with no time limit.
FAR_OFF = 30 * 86400
# Hosts that end within one such period count as alike, so that topology chooses among them.
ALIKE_SECONDS = 900


def longest_lasting(
    indexes: FitIndexCache, fits: FitIndex, count: int, group: GroupKey | None, now: float, left: float | None
) -> FitIndex:
    """The part of `fits` to place `count` slices in, for a workload that has `left` seconds to run."""
    ends = indexes.ends.get(fits.request.shape.family)
    if not ends or not ends.times:
        return fits

    def until(time: float) -> FitIndex:
        return indexes.get(ends.lasting_until(fits.request, time), fits.include_releasing, fits.excluding)

    def period_of(end: float) -> float:
        return end // ALIKE_SECONDS * ALIKE_SECONDS

    horizon = now + min(FAR_OFF, FAR_OFF if left is None else left)
    if (best := until(horizon)).available(group) >= count:
        return best
    too_late = bisect_left(
        ends.times,
        True,
        hi=bisect_left(ends.times, horizon),
        key=lambda end: until(period_of(end)).available(group) < count,
    )
    return until(period_of(ends.times[too_late - 1])) if too_late else fits
