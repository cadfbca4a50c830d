import statistics

import pytest

from sliceway.simulations.results.stats import margin


@pytest.mark.parametrize(
    ("count", "quantile"), [(2, 12.706), (3, 4.303), (10, 2.262), (31, 2.042), (1001, 1.962)]
)
def test_intervals_follow_the_published_table_of_students_t(count: int, quantile: float) -> None:
    values = list(range(count))

    assert margin(values) / (statistics.stdev(values) / count**0.5) == pytest.approx(quantile, abs=0.001)
