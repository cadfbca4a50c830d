"""Which cluster a job goes to, given what would become of it in each."""

import pytest

from sliceway.cli.submit.choice import best
from sliceway.operations.forecast import Estimate

NEVER = Estimate(None, is_possible=False)


@pytest.mark.parametrize(
    ("worse", "better", "reason"),
    [
        (NEVER, Estimate(None), "only there"),
        (Estimate(None), Estimate(86400, 1), "there first"),
        (Estimate(86400, 1), Estimate(None, rents=True), "there first"),
        (Estimate(None, rents=True), Estimate(60, 1), "there first"),
        (Estimate(600, 4), Estimate(0, 1, evicts=("a/b",)), "there first"),
        (Estimate(0, 1, evicts=("a/b",)), Estimate(5, 1), "evict less"),
        (Estimate(0, 1), Estimate(0, 2), "more slices"),
        (Estimate(None, chips_ahead=64), Estimate(None, chips_ahead=16), "shortest"),
    ],
)
def test_the_better_cluster_is_chosen_in_either_order(worse, better, reason):
    for estimates in ({"a": worse, "b": better}, {"b": better, "a": worse}):
        context, why = best(estimates)
        assert (context, reason in why) == ("b", True)


def test_among_equals_the_first_named_is_chosen_and_among_none_nobody():
    assert best({"never": NEVER, "b": Estimate(0, 1), "a": Estimate(0, 1)})[0] == "b"
    assert best({"a": NEVER, "b": NEVER}) is None
