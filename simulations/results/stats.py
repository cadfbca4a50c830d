"""Means with 95% confidence intervals, and percentiles."""

import math
import statistics
from collections.abc import Sequence
from functools import cache


def percentile(ordered: Sequence[float], share: float) -> float | None:
    """Interpolated between the two nearest of these sorted values."""
    if not ordered:
        return None
    place = share * (len(ordered) - 1)
    below, above = ordered[math.floor(place)], ordered[math.ceil(place)]
    return below + (above - below) * (place % 1)


def margin(values: Sequence[float]) -> float | None:
    """Half the width of the 95% confidence interval of their mean. One value has none."""
    if len(values) < 2:
        return None
    return _student_quantile(len(values) - 1) * statistics.stdev(values) / math.sqrt(len(values))


@cache
def _student_quantile(freedom: int) -> float:
    """Found by bisection, since SciPy is too large a dependency for one number."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if _coverage(middle, freedom) < 0.95 else (low, middle)
    return math.sqrt(freedom) * math.tan(low)


def _coverage(angle: float, freedom: int) -> float:
    """P(|t| < sqrt(freedom) * tan(angle)), by the finite series for whole degrees of freedom."""
    odd = freedom % 2
    term, total = math.cos(angle) ** odd, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    total *= math.sin(angle)
    return (angle + total) * 2 / math.pi if odd else total
