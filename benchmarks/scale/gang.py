"""One job on the whole fleet: its launch, its restarts, and what it costs the controller to keep."""

import asyncio
import itertools
import statistics
import time

import psutil

from benchmarks.scale import flood, meter
from benchmarks.scale.meter import Cost
from benchmarks.scale.released import Released
from benchmarks.scale.report import Report
from benchmarks.scale.rig import (
    OTHER,
    OTHER_HOSTS,
    SLICE,
    Rig,
    fleet,
    host_names,
    job,
    until,
)
from sliceway.api.errors import SlicewayError
from sliceway.api.names import format_time
from sliceway.controller import config
from sliceway.kube import paths
from sliceway.topology.catalogue import BUILTIN

RESTARTS = 3
IDLE_SECONDS = 20  # two rounds of keep-alives
NODE_REPORT_SECONDS = 300  # a kubelet's nodeStatusReportFrequency
_IMAGES = [{"names": [f"example.com/image-{n}@sha256:{n:064}"], "sizeBytes": 10**8} for n in range(25)]


class Gang:
    def __init__(self, bench: Rig, hosts: int, report: Report, accelerator: str = SLICE) -> None:
        self._bench, self._hosts, self._report = bench, hosts, report
        self._accelerator = accelerator
        self._hosts_per_slice = BUILTIN.shape(accelerator).hosts
        self._slices = hosts // self._hosts_per_slice
        self._peak = 0.0
        bench.cluster.wire_agents("separate")
        self._uid, self._attempt = "", 1
        self._probes = itertools.count()

    async def launch(self, released: Released | None) -> Cost:
        """Meanwhile its agents connect, and a small job has a worker crash, and then loses a host."""
        bench, report = self._bench, self._report
        other, other_host = await bench.start_other_job()

        async def has_new_pods() -> bool:
            pods = (await bench.client.get(paths.pods(OTHER)))["items"]
            domain = other_host.rpartition("-")[0]
            return sum(not pod["spec"]["nodeName"].startswith(domain) for pod in pods) == OTHER_HOSTS

        async def faults() -> tuple[float, float, float]:
            began = time.time()
            await asyncio.to_thread(bench.cluster.crash, other_host)
            restarted = await bench.started(other, 2, OTHER_HOSTS) - began
            await bench.has_pods(self._hosts // 2)
            began = time.time()
            await asyncio.to_thread(bench.cluster.fail, other_host)
            await until("the other job's new pods", has_new_pods, every=0.2)
            return restarted, time.time() - began, await bench.started(other, 3, OTHER_HOSTS) - began

        async with bench.measure() as cost:
            self._uid = await bench.apply(job("big", self._accelerator, self._slices))
            handled = asyncio.create_task(faults())
            await bench.has_pods(self._hosts)
        started = await bench.started(self._uid, 1, self._hosts)
        restarted, bound, moved = await handled

        report.cost("Sliceway, a launch with every agent running on these cores too", cost)
        report.at_most("writes besides one per pod", cost.writes.total() - self._hosts, 60)
        report.figure("seconds until every worker has been told to start", started - cost.began)
        report.figure("seconds to restart another job after a crash", restarted)
        report.figure("seconds from its host's failure until its new pods are bound", bound)
        report.figure("seconds from its host's failure until it starts again", moved)
        if released:
            report.at_least("the release's seconds for that / ours", released.other_job_moved / moved, 2)
        return cost

    async def restart(self, bare: Cost | None, hop: float, released: Released | None) -> None:
        """`hop` is what real sockets between relays and their members would add."""
        bench, costs = self._bench, []
        for _ in range(RESTARTS):
            host = await bench.host_of("big", self._attempt % self._slices)
            await bench.settle()
            async with bench.measure() as cost:
                bench.cluster.crash(host)
                await self._next_attempt(cost)
                await bench.settle()  # the controller still has every agent's answer to read
            costs.append(cost)
        median = statistics.median_low(cost.seconds for cost in costs)
        report, times = self._report, ", ".join(f"{cost.seconds:.2f}" for cost in costs)
        typical = next(cost for cost in costs if cost.seconds == median)
        report.cost(f"Sliceway, restart in place (median of {times})", typical)
        if bare:
            report.at_least(
                "deleting and recreating / restart with the hop", bare.seconds / (median + hop), 40
            )
        if released:
            report.at_least(
                "the release's controller CPU / ours", released.restart_cpu / typical.cpu["controller"], 10
            )
        report.at_most("pod writes in all the restarts", sum(cost.pod_writes for cost in costs), 0)

    async def replace_slice(self, bare: Cost | None) -> None:
        bench, report = self._bench, self._report
        host = await bench.host_of("big", 0)
        await bench.settle()
        async with bench.measure() as cost:
            bench.cluster.fail(host)
            await self._next_attempt(cost)
            await bench.settle()
        report.cost("Sliceway, from a host's failure until all are told to start with another slice", cost)
        if bare:
            report.figure("deleting and recreating / replacement", bare.seconds / cost.seconds)
        # The old pods are deleted twice: by the controller, and by their nodes once they have stopped.
        report.at_most("pod writes per host of one slice", cost.pod_writes / self._hosts_per_slice, 3)
        stored = await bench.client.get(paths.jobs("default", "big"), bytes)
        report.at_most(
            "size of the job object, kB per 12,736 hosts",
            len(stored) / 1000 / max(1, self._hosts / 12_736),
            100,
        )

    async def idle(self) -> None:
        bench, report = self._bench, self._report
        await bench.settle()
        count = self._hosts * IDLE_SECONDS // NODE_REPORT_SECONDS
        reporting = host_names(fleet(self._hosts, self._accelerator))[-count:]
        async with bench.measure() as cost:
            for index, name in enumerate(reporting):
                await self._post_node_status(name)
                await asyncio.sleep(cost.began + (index + 1) * IDLE_SECONDS / count - time.time())
        report.cost(f"Sliceway, idle, {count} node reports", cost)
        report.at_most("controller's cores while idle", cost.cpu["controller"] / cost.seconds, 0.25)

    async def withstand_flood(self) -> None:
        bench, report = self._bench, self._report
        controller = psutil.Process(bench.pids()["controller"])
        address = config.load(bench.cluster.dir / "controller.yaml").coordinator.address
        await bench.settle()
        before = most = controller.memory_info().rss
        async with bench.measure() as cost:
            flooding = asyncio.create_task(flood.flood(address))
            while not (await asyncio.wait([flooding], timeout=0.05))[0]:
                most = max(most, controller.memory_info().rss)
            flooding.result()
            await bench.settle()
        await self._require_undisturbed("the flood")
        report.cost("Sliceway, under a flood from clients with no token", cost)
        report.at_most("controller's CPU-seconds", cost.cpu["controller"], 1)
        report.at_most("controller's growth, MB", (most - before) / 1e6, 50)

    def judge_memory(self, most: int) -> None:
        """Of every controller that has served this job."""
        peak = max(self._peak, meter.peak_megabytes(self._bench.pids()["controller"]))
        self._report.at_most("controller's peak memory, MB", round(peak), most)

    async def cold_start(self, released: Released | None) -> None:
        """A job is submitted while no controller is up. The new one must admit it, and disturb nothing."""
        bench, report, name = self._bench, self._report, f"probe-{next(self._probes)}"
        self._peak = max(self._peak, meter.peak_megabytes(bench.pids()["controller"]))
        bench.cluster.stop("controller")
        await bench.apply(job(name, "cpu-1"), OTHER)
        await bench.settle()

        async def has_pod() -> bool:
            selector = f"sliceway.dev/job={name}"
            return bool((await bench.client.get(paths.pods(OTHER), labelSelector=selector))["items"])

        async def all_are_back() -> bool:
            """The status says AgentsSilent until the controller has read every Hello."""
            if await asyncio.to_thread(bench.cluster.streams) <= self._hosts + OTHER_HOSTS:
                return False
            return bool(
                (await bench.client.get(paths.jobs("default", "big")))["status"]["reason"] == "Running"
            )

        async with bench.measure() as cost:
            await asyncio.to_thread(bench.cluster.start, "controller")
            await until("the new job's pod", has_pod)
            cost.seconds = time.time() - cost.began
            await until("the agents to come back", all_are_back, every=0.2)
            back = time.time() - cost.began
            await bench.settle()
        pid = bench.pids()["controller"]
        cost.cpu |= meter.cpu_seconds({"controller": pid})
        cost.peak["controller"] = meter.peak_megabytes(pid)
        await self._require_undisturbed("the change of controller")
        await bench.client.delete(paths.jobs(OTHER, name))
        report.cost("Sliceway, from a cold start to a new job's pod", cost)
        report.figure("seconds until every agent is back", back)
        if released:
            report.at_least("the release's seconds for that / ours", released.agents_back / back, 3)

    async def _require_undisturbed(self, by: str) -> None:
        status = (await self._bench.client.get(paths.jobs("default", "big")))["status"]
        if (status["reason"], status["attempt"]) != ("Running", self._attempt):
            raise SlicewayError(f"{by} disturbed the job: {status['message']}")

    async def _next_attempt(self, cost: Cost) -> None:
        self._attempt += 1
        cost.seconds = await self._bench.started(self._uid, self._attempt, self._hosts) - cost.began

    async def _post_node_status(self, name: str) -> None:
        ready = {"type": "Ready", "lastHeartbeatTime": format_time(time.time())}
        patch = {"status": {"conditions": [ready], "images": _IMAGES}}
        await self._bench.client.patch(paths.nodes(name, "status"), patch, "strategic", type=bytes)
