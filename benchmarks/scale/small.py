"""Thousands of one-chip jobs, submitted at once."""

import asyncio
import time

import msgspec

from benchmarks.scale import bare
from benchmarks.scale.meter import Cost
from benchmarks.scale.report import Report
from benchmarks.scale.rig import OTHER_HOSTS, for_each, host_names, job, rig
from sliceway.controller.jobs.status_writer import JobObject
from sliceway.kube import paths
from sliceway.kube.client import Json

CHIPS_PER_HOST = 8


async def compare(count: int, report: Report) -> None:
    jobs = [job(f"small-{index}", "h100-1") for index in range(count)]
    fleet = f"h100-{CHIPS_PER_HOST}={-(-count // CHIPS_PER_HOST)},v5e-16"
    ours, restart, status = await _through_sliceway(fleet, jobs)
    floor = await _by_bare_client(fleet, jobs, status)
    report.cost(f"Bare client, {count:,} small jobs: the job, its status and its pod", floor)
    report.cost(f"Sliceway, {count:,} small jobs, from the first submitted to the last pod bound", ours)
    report.figure("jobs admitted per second", count / ours.seconds)
    report.at_least("admission rate / bare client's", floor.seconds / ours.seconds, 0.5)
    report.figure("seconds to restart a job that crashes halfway through", restart)
    report.at_most("controller's peak memory with small jobs, MB", round(ours.peak["controller"]), 800)


async def _through_sliceway(fleet: str, jobs: list[Json]) -> tuple[Cost, float, Json]:
    """Also returns how long another job's restart took, and a status for the bare client to write."""
    bodies = [msgspec.json.encode(each) for each in jobs]
    async with rig(fleet) as bench:
        other, host = await bench.start_other_job()

        async def crash_halfway() -> float:
            await bench.has_pods(len(jobs) // 2)
            began = time.time()
            await asyncio.to_thread(bench.cluster.crash, host)
            return await bench.started(other, 2, OTHER_HOSTS) - began

        async with bench.measure() as cost:
            restart = asyncio.create_task(crash_halfway())
            await for_each(bodies, lambda body: bench.client.create(paths.jobs("default"), body, type=bytes))
            await bench.has_pods(len(jobs))
        return cost, await restart, (await bench.client.get(paths.jobs("default", "small-0")))["status"]


async def _by_bare_client(fleet: str, jobs: list[Json], status: Json) -> Cost:
    """Only the three writes that admission cannot do without."""
    hosts = (name for name in host_names(fleet) for _ in range(CHIPS_PER_HOST))
    pods = [msgspec.json.encode(bare.pods_of(each, [[next(hosts)]])[0]) for each in jobs]
    async with rig(fleet, controller=False) as bench:
        bench.cluster.wire_agents("none")
        client = bench.client

        async def admit(index: int) -> None:
            manifest = jobs[index]
            stored = (await client.create(paths.jobs("default"), manifest, type=JobObject)).metadata
            metadata = {"name": stored.name, "resourceVersion": stored.resource_version}
            body = {key: manifest[key] for key in ("apiVersion", "kind")} | {"metadata": metadata}
            path = paths.jobs("default", stored.name, "status")
            await client.replace(path, body | {"status": status}, type=bytes)
            await client.create(paths.pods("default"), pods[index], type=bytes)

        await bench.settle()
        async with bench.measure() as cost:
            await for_each(range(len(jobs)), admit)
    return cost
