"""The floor: a client that decides nothing, and only makes the writes. Its bodies are encoded beforehand."""

import sys
import uuid

import msgspec

from benchmarks.scale.meter import Cost
from benchmarks.scale.report import Report
from benchmarks.scale.rig import HOSTS_PER_SLICE, SLICE, fleet, for_each, host_names, job, rig
from sliceway.api.job import MultisliceJobSpec
from sliceway.api.validation import validate
from sliceway.controller.config import Config
from sliceway.controller.coordinator import credentials
from sliceway.controller.pods import specs
from sliceway.kube import paths
from sliceway.kube.client import Client, Json
from sliceway.render import resolved_job

_CONFIG = validate(Config, {"agent": {"python": sys.executable}})
_IDENTITY = credentials.generate()


def pods_of(manifest: Json, slices: list[list[str]]) -> list[Json]:
    """The very pods that the controller would make for this job on these hosts."""
    spec, name = validate(MultisliceJobSpec, manifest["spec"]), manifest["metadata"]["name"]
    plan = resolved_job.resolve(str(uuid.uuid4()), "default", name, spec, _CONFIG.catalogue())
    factory, chips = specs.PodFactory(plan, _CONFIG, _IDENTITY), plan.shape.chips_per_host
    seats = (
        specs.PodParams(specs.pod_name(plan, serial, index, host), serial, host, index, str(serial), chips)
        for serial, hosts in enumerate(slices)
        for index, host in enumerate(hosts)
    )
    return [factory.worker_pod(seat) for seat in seats]


class Pods:
    """Those of one job on the whole fleet."""

    def __init__(self, hosts: int) -> None:
        names = host_names(fleet(hosts))
        slices = [names[first : first + HOSTS_PER_SLICE] for first in range(0, hosts, HOSTS_PER_SLICE)]
        pods = pods_of(job("big", SLICE, len(slices)), slices)
        self._bodies = {pod["metadata"]["name"]: msgspec.json.encode(pod) for pod in pods}

    async def create(self, client: Client) -> None:
        path = paths.pods("default")
        await for_each(self._bodies.values(), lambda body: client.create(path, body, type=bytes))

    async def delete(self, client: Client) -> None:
        await for_each(self._bodies, lambda name: client.delete(paths.pods("default", name), grace=0))


async def recreate(hosts: int, report: Report) -> Cost:
    pods = Pods(hosts)
    async with rig(fleet(hosts), controller=False) as bench:
        # Agents that looked for a coordinator in vain would only slow the baseline down.
        bench.cluster.wire_agents("none")
        await pods.create(bench.client)
        await bench.settle()
        async with bench.measure() as cost:
            await pods.delete(bench.client)
            await pods.create(bench.client)
    report.cost("Bare client, deleting the pods without grace and creating them again", cost)
    return cost
