"""Which cluster a job goes to, given what would become of it in each."""

import pytest

from sliceway.cli.clusters.choice import best
from sliceway.operations.forecast import Forecast

NEVER = Forecast(None, is_possible=False)


@pytest.mark.parametrize(
    ("worse", "better", "reason"),
    [
        (NEVER, Forecast(None), "only there"),
        (Forecast(None), Forecast(86400, 1), "there first"),
        (Forecast(600, 4), Forecast(0, 1, evicts=("a/b",)), "there first"),
        (Forecast(0, 1, evicts=("a/b",)), Forecast(5, 1), "evict less"),
        (Forecast(0, 1), Forecast(0, 2), "more slices"),
        (Forecast(None, chips_ahead=64), Forecast(None, chips_ahead=16), "shortest"),
    ],
)
def test_the_better_cluster_is_chosen_in_either_order(worse, better, reason):
    for forecasts in ({"a": worse, "b": better}, {"b": better, "a": worse}):
        context, why = best(forecasts)
        assert (context, reason in why) == ("b", True)


def test_among_equals_the_first_named_is_chosen_and_among_none_nobody():
    assert best({"never": NEVER, "b": Forecast(0, 1), "a": Forecast(0, 1)})[0] == "b"
    assert best({"a": NEVER, "b": NEVER}) is None
