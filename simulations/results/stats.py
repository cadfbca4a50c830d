"""Means with 95% confidence intervals, and percentiles."""

import math
import statistics
from collections.abc import Sequence

# Student's t at two-sided 95% confidence, for 1 to 30 degrees of freedom.
_STUDENTS_T = (
    *(12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228),
    *(2.201, 2.179, 2.160, 2.145, 2.131, 2.120, 2.110, 2.101, 2.093, 2.086),
    *(2.080, 2.074, 2.069, 2.064, 2.060, 2.056, 2.052, 2.048, 2.045, 2.042),
)
_NORMAL = 1.960  # its limit


def percentile(ordered: Sequence[float], share: float) -> float | None:
    """Interpolated between the two nearest of these sorted values."""
    if not ordered:
        return None
    place = share * (len(ordered) - 1)
    below = ordered[math.floor(place)]
    above = ordered[math.ceil(place)]
    return below + (above - below) * (place % 1)


def margin(values: Sequence[float]) -> float | None:
    """Half the width of the 95% confidence interval of their mean. One value has none."""
    if len(values) < 2:
        return None
    return _students_t(len(values) - 1) * statistics.stdev(values) / math.sqrt(len(values))


def _students_t(freedom: int) -> float:
    """Past the table, it is interpolated in 1 / freedom, which is right to 0.001."""
    if freedom <= len(_STUDENTS_T):
        return _STUDENTS_T[freedom - 1]
    return _NORMAL + (_STUDENTS_T[-1] - _NORMAL) * len(_STUDENTS_T) / freedom
