"""CPU time at n and at 10n, for each dimension that a user controls: `python -m benchmarks.growth`.

Each case drives the core as the controller does. Events come one at a time, each is followed by a decision,
every changed job is explained, and the counts for queue status and metrics are read. A case does work in
proportion to n, so a cost for each event that grows with n shows as a ratio of up to 100. The two sizes are
timed in turns, and the least of each size's times counts. It exits 1 if a ratio is over 15.
"""

import argparse
import gc
import sys
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sliceway.scheduler import JobSpec, Policy, QueueSpec, ReplicaSpec, Scheduler, actions, events
from sliceway.topology.catalogue import BUILTIN
from sliceway.topology.constraints import Constraints
from sliceway.topology.host import Resources
from sliceway.topology.synthetic import synthetic_hosts

MOST_GROWTH = 15
ROUNDS = 3
POOL = BUILTIN.shape("v5e-16")


class Driver:
    """A cluster in which pods start and stop at once."""

    def __init__(self, pools: int, policy: Policy | None = None) -> None:
        self.core = Scheduler(policy=policy)
        self.now = 0.0
        self.running: dict[str, int] = {}  # attempts by job, oldest first
        self.completed = 0
        memory = Resources((("memory", 10**9),))
        for host in synthetic_hosts(POOL, pools, per_block=32):
            self.core.handle(events.HostChanged(replace(host, available=memory)), 0)

    def submit(self, name: str, **spec: Any) -> None:
        self.tell(events.Submitted(name, JobSpec(name, POOL, **spec)))

    def complete(self, name: str) -> None:
        self.completed += 1
        self.tell(events.Completed(name, self.running.pop(name)))

    def complete_all(self, expected: int) -> None:
        while self.running:
            self.complete(next(iter(self.running)))
        assert self.completed == expected, f"{self.completed} of {expected} jobs ran"

    def tell(self, event: events.Event) -> None:
        core = self.core
        self.now += 0.01
        due = deque(core.handle(event, self.now))
        while due or (due := deque(core.advance(self.now) + core.decide(self.now))):
            for answer in self._answers(due.popleft()):
                due += core.handle(answer, self.now)
        core.next_deadline()
        for name in core.take_changed():
            core.explain(name, self.now)
        for name in core.take_changed_replicas():
            if core.replica(name):
                core.explain_replica(name, self.now)
        core.unfinished_count(holding_chips=True)

    def _answers(self, action: actions.Action) -> list[events.Event]:
        match action:
            case actions.Compile():
                return [events.Compiled(action.job, action.slices)]
            case actions.Launch():
                return [events.SliceReady(action.job, each.id) for each in action.slices]
            case actions.Start():
                self.running[action.job] = action.attempt
            case actions.Stop():
                del self.running[action.job]
                return [events.Stopped(action.job, action.attempt)]
            case actions.Release():
                return [events.SliceGone(action.job, each.id) for each in action.slices]
        return []


def queues(n: int, quota: int = 0) -> Driver:
    """n queues with two jobs each share 8 slices."""
    driver = Driver(8)
    for index in range(n):
        driver.tell(events.QueueChanged(QueueSpec(f"q{index}", quota={POOL.family: quota})))
    for index in range(2 * n):
        driver.submit(f"j{index}", queue=f"q{index % n}")
    driver.complete_all(2 * n)
    return driver


def queues_with_quotas(n: int) -> Driver:
    """The same, and each queue has a quota of one slice."""
    return queues(n, quota=POOL.chips)


def queues_in_a_tree(n: int, limit: int | None = None) -> Driver:
    """n queues, ten to a parent, with two jobs each share 8 slices. Past use counts."""
    driver = Driver(8, Policy(fair_share_half_life=3600))
    for index in range(n):
        spec = QueueSpec(
            f"q{index}",
            quota={POOL.family: POOL.chips * (index % 2)},
            limit={POOL.family: limit * POOL.chips} if limit and not index else {},
            parent=f"q{(index - 1) // 10}" if index else None,
        )
        driver.tell(events.QueueChanged(spec))
    for index in range(2 * n):
        driver.submit(f"j{index}", queue=f"q{index % n}")
    driver.complete_all(2 * n)
    return driver


def queues_under_one_limit(n: int) -> Driver:
    """The same, and the top of the tree has a limit of 6 slices, so 2 are always free."""
    return queues_in_a_tree(n, limit=6)


def queues_beside_a_lender(n: int) -> Driver:
    """n queues in a tree borrow 6 of the 8 slices of a queue whose lending limit keeps the others idle."""
    driver = Driver(8)
    quota, lent = {POOL.family: 8 * POOL.chips}, {POOL.family: 6 * POOL.chips}
    driver.tell(events.QueueChanged(QueueSpec("lender", quota, lending_limit=lent)))
    for index in range(n):
        parent = f"q{(index - 1) // 10}" if index else None
        driver.tell(events.QueueChanged(QueueSpec(f"q{index}", parent=parent)))
    for index in range(2 * n):
        driver.submit(f"j{index}", queue=f"q{index % n}")
    assert len(driver.running) == 6
    driver.complete_all(2 * n)
    return driver


def distinct_requests(n: int) -> Driver:
    """n jobs that each ask for different memory share 8 slices."""
    driver = Driver(8)
    for index in range(n):
        driver.submit(f"j{index}", constraints=Constraints(requests=Resources((("memory", 1000 + index),))))
    driver.complete_all(n)
    return driver


def waiting_jobs(n: int) -> Driver:
    """n jobs of 1 to 5 slices share 8."""
    driver = Driver(8)
    for index in range(n):
        driver.submit(f"j{index}", slices=1 + index % 5)
    driver.complete_all(n)
    return driver


def waiting_jobs_with_time_limits(n: int) -> Driver:
    """The same with time limits. A tenth of the jobs, at the back, have limits short enough to backfill."""
    driver = Driver(8)
    for index in range(n):
        limit = 100_000 + index if index < 0.9 * n else 10_000
        driver.submit(f"j{index}", slices=1 + index % 5, time_limit=limit)
    driver.complete_all(n)
    return driver


def finished_jobs(n: int) -> Driver:
    """n jobs run one after another, and status and metrics are gathered after each."""
    driver = Driver(8)
    driver.tell(events.QueueChanged(QueueSpec("default")))
    for index in range(n):
        driver.submit(f"j{index}")
        driver.core.queues()
        driver.core.jobs_by_phase()
        driver.core.started_jobs(driver.now)
        driver.core.take_reexplained(100)
        driver.complete(f"j{index}")
    return driver


def slices(n: int) -> Driver:
    """One job runs on n slices, and one of its hosts is removed."""
    driver = Driver(n + 1)
    driver.submit("gang", slices=n)
    gang = driver.core.job("gang", driver.now)
    assert gang is not None
    driver.tell(events.HostRemoved(gang.slices[0].hosts[0]))
    assert driver.running == {"gang": 2}
    driver.complete_all(1)
    return driver


def compiled_sizes(n: int) -> Driver:
    """An elastic job is compiled for each of its n sizes, one after another."""
    driver = Driver(4)
    driver.submit("elastic", slices=n, min_slices=1, precompiles=True)
    driver.complete_all(1)
    return driver


def serving_replicas(n: int) -> Driver:
    """n replicas fill the fleet, four more shrink an elastic job, and then they all leave."""
    driver = Driver(n + 8)
    driver.tell(events.QueueChanged(QueueSpec("serving", quota={POOL.family: (n + 8) * POOL.chips})))
    driver.submit("elastic", slices=8, min_slices=1)
    for index in range(n + 4):
        driver.tell(events.ReplicaChanged(f"r{index}", ReplicaSpec(f"r{index}", POOL, queue="serving")))
        driver.core.queues()
    assert driver.running == {"elastic": 5}
    for index in range(n + 4):
        driver.tell(events.ReplicaGone(f"r{index}"))
    return driver


CASES: dict[Callable[[int], Driver], int] = {
    queues: 100,
    queues_with_quotas: 100,
    queues_in_a_tree: 100,
    queues_under_one_limit: 100,
    queues_beside_a_lender: 100,
    distinct_requests: 200,
    waiting_jobs: 300,
    waiting_jobs_with_time_limits: 300,
    finished_jobs: 300,
    slices: 300,
    compiled_sizes: 2000,
    serving_replicas: 300,
}


def cpu_seconds(case: Callable[[int], Driver], n: int) -> float:
    gc.collect()  # or this run would pay for the last one's garbage
    began = time.process_time()
    case(n)
    return time.process_time() - began


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    rounds = parser.parse_args().rounds
    gc.set_threshold(50_000, 20, 100)  # as in the controller
    missed = False
    for case, n in CASES.items():
        times = [(cpu_seconds(case, n), cpu_seconds(case, 10 * n)) for _ in range(rounds)]
        small, large = map(min, zip(*times, strict=True))
        met = large <= MOST_GROWTH * small
        missed |= not met
        name = f"{case.__name__.replace('_', ' ')} ({n:,})"
        figures = f"{small:6.3f} -> {large:6.3f} s CPU, {large / small:5.1f}x"
        print(f"{name:<38}{figures}   at most {MOST_GROWTH}x: {'met' if met else 'MISSED'}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
