"""The scheduler alone, with no API server: `python -m benchmarks.core`."""

import statistics
import sys
import time
from collections.abc import Callable

from sliceway.scheduler import JobSpec, Scheduler
from sliceway.scheduler.actions import Evict, Launch
from sliceway.scheduler.events import HostChanged, SliceReady, Submitted
from sliceway.topology.catalogue import BUILTIN
from sliceway.topology.synthetic import synthetic_hosts

RUNS = 9


def with_fleet(domain: str, count: int) -> Scheduler:
    scheduler = Scheduler()
    for host in synthetic_hosts(BUILTIN.shape(domain), count, per_block=32):
        scheduler.handle(HostChanged(host), 0)
    scheduler.decide(0)
    return scheduler


def admit(scheduler: Scheduler, accelerator: str, slices: int, now: float) -> tuple[float, int]:
    """CPU seconds from the submission to the decision, the index built from nothing; and the evictions."""
    spec = JobSpec("timed", BUILTIN.shape(accelerator), slices=slices, priority=1)
    began = time.process_time()
    actions = scheduler.handle(Submitted("timed", spec), now) + scheduler.decide(now)
    seconds = time.process_time() - began
    timed = scheduler.job("timed", now)
    assert timed is not None
    assert len(timed.slices) == slices
    return seconds, sum(isinstance(action, Evict) for action in actions)


def placing() -> float:
    return admit(with_fleet("v5e-256", 205), "v5e-256", 199, now=0)[0]


def evicting(slices: int, fewest_victims: int) -> float:
    """700 jobs of two and three hosts, each with a different amount of unsaved work, fill 2,000 hosts."""
    scheduler = with_fleet("h100-8", 2000)
    for index in range(700):
        name, now = f"low{index}", float(index)
        spec = JobSpec(name, BUILTIN.shape("h100-8"), slices=2 if index % 7 == 0 else 3)
        scheduler.handle(Submitted(name, spec), now)
        (launch,) = scheduler.decide(now)
        assert isinstance(launch, Launch)
        for slice_ in launch.slices:
            scheduler.handle(SliceReady(name, slice_.id), now)
        scheduler.decide(now)
    seconds, evictions = admit(scheduler, "h100-8", slices, now=1000)
    assert evictions >= fewest_victims
    return seconds


CASES: dict[str, tuple[Callable[[], float], float]] = {
    "placing 199 x v5e-256 among 13,120 hosts": (placing, 0.010),
    "choosing half of 700 victims on 2,000 hosts": (lambda: evicting(1000, 334), 0.100),
    "evicting all 700 victims on 2,000 hosts": (lambda: evicting(2000, 700), 0.100),
}


def main() -> int:
    missed = False
    for name, (case, target) in CASES.items():
        median = statistics.median(case() for _ in range(RUNS))
        missed |= median >= target
        verdict = "met" if median < target else "MISSED"
        print(f"{name:<46}{1000 * median:7.1f} ms   target {1000 * target:.0f} ms: {verdict}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
