"""Which host fails when. It follows from the seed alone, so every policy meets the same faults."""

import math
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from random import Random

from sliceway.simulations.traces.faults import FaultTrace

DAY = 86400


@dataclass(frozen=True, slots=True)
class Fault:
    """A host dies at a time, and stays down for `repair` seconds."""

    at: float
    host: str
    repair: float


@dataclass(frozen=True, slots=True)
class RandomFaults:
    """A Poisson process over the fleet. Bursts and bad hosts leave the overall rate unchanged."""

    per_thousand_host_days: float
    repair: float
    burst: float = 1  # the mean number of neighbouring hosts that fail together
    bad_share: float = 0
    bad_factor: float = 1  # how many times as often a bad host fails

    def per_second(self, hosts: int) -> float:
        return self.per_thousand_host_days / 1000 / DAY * hosts

    def draw(self, hosts: Sequence[str], seed: int) -> Iterator[Fault]:
        """Yields faults in time order, without end.

        It calls only Random.random, whose sequence Python keeps the same from version to version.
        """
        rate = self.per_second(len(hosts)) / self.burst
        if rate <= 0:
            return
        random = Random(f"faults {seed}")
        bad = set(_shuffled(hosts, random)[: round(self.bad_share * len(hosts))] if self.bad_share else ())
        weights = list(accumulate(self.bad_factor if host in bad else 1 for host in hosts))
        now = 0.0
        while True:
            now -= math.log(1 - random.random()) / rate
            first = bisect(weights, random.random() * weights[-1])
            size = 1
            while size < len(hosts) and random.random() > 1 / self.burst:
                size += 1
            for index in range(first, first + size):
                yield Fault(now, hosts[index % len(hosts)], self.repair)


@dataclass(frozen=True, slots=True)
class ReplayedFaults:
    """The faults of a trace. A traced host that the fleet lacks is mapped to one of its hosts at random."""

    trace: FaultTrace
    repair: float  # for faults whose length the trace does not give

    def draw(self, hosts: Sequence[str], seed: int) -> Iterator[Fault]:
        traced = dict.fromkeys(fault.host for fault in self.trace.faults)
        in_fleet = {name: name for name in hosts if name in traced}
        unclaimed = _shuffled([name for name in hosts if name not in traced], Random(f"hosts {seed}"))
        in_fleet.update(zip([name for name in traced if name not in in_fleet], unclaimed, strict=False))
        for fault in self.trace.faults:
            if fault.host in in_fleet:
                yield Fault(
                    fault.at, in_fleet[fault.host], self.repair if fault.length is None else fault.length
                )


def _shuffled(names: Sequence[str], random: Random) -> list[str]:
    return sorted(names, key=lambda _: random.random())
