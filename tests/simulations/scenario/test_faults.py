from collections import Counter
from itertools import takewhile

import pytest

from sliceway.simulations.scenario.faults import DAY, Fault, RandomFaults

HOSTS = [f"host-{index}" for index in range(1000)]


def drawn(model: RandomFaults, seed: int = 1) -> list[Fault]:
    return list(takewhile(lambda fault: fault.at < 1000 * DAY, model.draw(HOSTS, seed)))


def test_faults_come_at_their_rate_and_follow_the_seed() -> None:
    model = RandomFaults(5, repair=60)

    assert len(drawn(model)) == pytest.approx(5000, rel=0.05)
    assert drawn(model) == drawn(model) != drawn(model, seed=2)
    assert drawn(RandomFaults(0, repair=60)) == []


def test_bursts_keep_the_rate() -> None:
    faults = drawn(RandomFaults(10, repair=60, burst=4))

    assert len(faults) == pytest.approx(10_000, rel=0.1)
    assert len(faults) / len({fault.at for fault in faults}) == pytest.approx(4, rel=0.1)


def test_bad_hosts_take_their_share_of_the_same_rate() -> None:
    faults = drawn(RandomFaults(5, repair=60, bad_share=0.01, bad_factor=99))

    worst = Counter(fault.host for fault in faults).most_common(10)
    assert len(faults) == pytest.approx(5000, rel=0.05)
    assert sum(count for _, count in worst) / len(faults) == pytest.approx(0.5, abs=0.03)
