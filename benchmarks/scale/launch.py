"""Binding one job's pods, by the bare client and by Sliceway, on nodes that do the same for both.

Sliceway's pods get their agents, which connect meanwhile from these same cores; the bare client's get none.
The sides take turns, because on a shared machine the same work can take a third longer from one minute to
the next.
"""

import statistics

from benchmarks.scale import bare
from benchmarks.scale.meter import Cost
from benchmarks.scale.report import Report
from benchmarks.scale.rig import HOSTS_PER_SLICE, SLICE, fleet, job, rig

ROUNDS = 3


async def compare(hosts: int, report: Report) -> None:
    floor, ours = [], []
    for _ in range(ROUNDS):
        floor.append(await _launch(hosts, bare.Pods(hosts)))
        report.cost("Bare client, creating the pods", floor[-1])
        ours.append(await _launch(hosts, None))
        report.cost("Sliceway, from kubectl apply to the last pod bound", ours[-1])
    bare_seconds, our_seconds = (statistics.median(each.seconds for each in side) for side in (floor, ours))
    report.at_most("launch with agents / bare client, medians", our_seconds / bare_seconds, 1.2)
    report.at_most("writes besides one per pod", max(each.writes.total() for each in ours) - hosts, 20)


async def _launch(hosts: int, pods: bare.Pods | None) -> Cost:
    async with rig(fleet(hosts), controller=pods is None) as bench:
        bench.cluster.wire_agents("none" if pods else "separate")
        await bench.settle()
        async with bench.measure() as cost:
            if pods:
                await pods.create(bench.client)
            else:
                uid = await bench.apply(job("big", SLICE, hosts // HOSTS_PER_SLICE))
                await bench.has_pods(hosts)
        if pods is None:
            await bench.started(uid, 1, hosts)  # which proves that the agents were there
    return cost
