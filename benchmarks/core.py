"""The scheduler alone, with no API server: `python -m benchmarks.core`.

Each case is timed in turns with the same case in the first release's own copy of this file.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import release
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


# Each case's call, and how many times as fast as the release it must be.
CASES = {
    "placing 199 x v5e-256 among 13,120 hosts": ("placing()", 1),
    "choosing half of 700 victims on 2,000 hosts": ("evicting(1000, 334)", 1),
    "evicting all 700 victims on 2,000 hosts": ("evicting(2000, 700)", 2),
}
# Runs in either tree, and answers each call with its CPU seconds.
TIMER = """
import sys
from benchmarks import core
for call in sys.stdin:
    print(eval(call, vars(core)), flush=True)
"""


def start_timer(python: Path, tree: Path) -> subprocess.Popen[str]:
    pipe = subprocess.PIPE
    return subprocess.Popen([python, "-c", TIMER], cwd=tree, stdin=pipe, stdout=pipe, text=True)


def seconds_of(call: str, timer: subprocess.Popen[str]) -> float:
    assert timer.stdin is not None
    assert timer.stdout is not None
    print(call, file=timer.stdin, flush=True)
    return float(timer.stdout.readline())


def main() -> int:
    missed = False
    with (
        tempfile.TemporaryDirectory() as folder,
        start_timer(release.unpack(Path(folder)), Path(folder)) as released,
        start_timer(Path(sys.executable), release.CHECKOUT) as current,
    ):
        for name, (call, target) in CASES.items():
            pairs = [(seconds_of(call, released), seconds_of(call, current)) for _ in range(RUNS)]
            before, now = map(statistics.median, zip(*pairs, strict=True))
            met = before >= target * now
            missed |= not met
            figures = f"{1000 * now:6.1f} ms, release {1000 * before:6.1f} ms, {before / now:.2f}x as fast"
            print(f"{name:<46}{figures}   at least {target}x: {'met' if met else 'MISSED'}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
