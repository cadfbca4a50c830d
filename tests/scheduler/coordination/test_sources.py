"""The answer to a worker that asks who holds every shard set."""

from dataclasses import replace

from sliceway.scheduler import MemorySpec
from sliceway.scheduler.coordination import attempt, orders, reports
from tests.support.coordinated import Coordinated
from tests.support.inventories import gang


def answers():
    """For each worker of a gang that resumes from memory, in which four ranks hold one shard set."""
    run = Coordinated(slices=4, memory=MemorySpec(2**30, None, 1, False))
    run.step(12, memory_step=10)
    for host, inventory in zip(run.gang, gang(4, hosts=1).values(), strict=True):
        run.states[host] = replace(run.states[host], memory=inventory)
    run.exit(run.gang[0], 1)
    run.wait(5)
    for host in run.gang:
        run.report(host, reports.WantSources(2))
    return [run.got(host, orders.Sources)[-1] for host in run.gang]


def test_each_worker_begins_a_short_list_with_another_holder():
    assert len({answer.sources[0] for answer in answers()}) == 4


def test_neighbours_share_a_long_list(monkeypatch):
    monkeypatch.setattr(attempt, "_FEW_SOURCES", 2)
    first, *others = answers()
    assert len(first.sources) == 3 and all(each is first for each in others)
