"""A long decision is made in parts, between which the Lease can be renewed."""

import asyncio
from itertools import pairwise

from sliceway.controller import driver as drivers
from sliceway.controller.runtime.error_guard import ErrorGuard, ErrorHistory
from sliceway.controller.runtime.metrics import Metrics
from sliceway.scheduler import JobSpec, Scheduler, actions, events
from sliceway.topology.catalogue import BUILTIN
from tests.support.core import fleet

JOBS = 60


def test_other_tasks_run_between_the_parts_of_a_long_decision(monkeypatch):
    monkeypatch.setattr(drivers, "DECISION_BUDGET", 500)
    metrics = Metrics()
    launched = []
    seen = {0}  # how many jobs had been launched whenever another task had its turn

    def deliver(decided, _):
        launched.extend(action.job for action in decided if isinstance(action, actions.Launch))

    async def term():
        driver = drivers.Driver(Scheduler(), deliver, ErrorGuard(ErrorHistory()), metrics.decisions.observe)
        for host in fleet("h100-8", JOBS):
            driver.tell(events.HostChanged(host))
        for index in range(JOBS):
            driver.tell(events.Submitted(str(index), JobSpec(str(index), BUILTIN.shape("h100-8"))))
        driver.start([])
        async with asyncio.timeout(30):
            while len(launched) < JOBS:
                # Callers that each ask for a decision must neither lengthen a part nor put off the next.
                for _ in range(20):
                    driver.tell(events.Deleted("unknown"))
                    driver.decide()
                seen.add(len(launched))
                await asyncio.sleep(0.001)
        driver.stop()

    asyncio.run(term())
    assert launched == [str(index) for index in range(JOBS)]
    steps = sorted(seen | {JOBS})
    assert max(later - earlier for earlier, later in pairwise(steps)) <= 10
    assert metrics.registry.get_sample_value("sliceway_decision_seconds_count") >= JOBS / 10
