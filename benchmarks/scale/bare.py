"""The floor: a client that decides nothing, and only makes the writes. Its bodies are encoded beforehand."""

import sys
import uuid

import msgspec

from benchmarks.scale.meter import Cost
from benchmarks.scale.report import Report
from benchmarks.scale.rig import HOSTS_PER_SLICE, SLICE, fleet, for_each, host_names, job, rig
from sliceway.api.job import MultisliceJobSpec
from sliceway.api.validation import validate
from sliceway.controller import blueprint, identity, podspecs
from sliceway.controller.config import Config
from sliceway.kube import paths
from sliceway.kube.client import Json

_CONFIG = validate(Config, {"agent": {"python": sys.executable}})
_IDENTITY = identity.generate()


def pods_of(manifest: Json, slices: list[list[str]]) -> list[Json]:
    """The very pods that the controller would make for this job on these hosts."""
    spec, name = validate(MultisliceJobSpec, manifest["spec"]), manifest["metadata"]["name"]
    plan = blueprint.draw(str(uuid.uuid4()), "default", name, spec, _CONFIG.catalogue())
    factory, chips = podspecs.PodFactory(plan, _CONFIG, _IDENTITY), plan.shape.chips_per_host
    seats = (
        podspecs.Seat(podspecs.pod_name(plan, serial, index, host), serial, host, index, str(serial), chips)
        for serial, hosts in enumerate(slices)
        for index, host in enumerate(hosts)
    )
    return [factory.worker_pod(seat) for seat in seats]


async def launch_and_recreate(hosts: int, report: Report) -> tuple[Cost, Cost]:
    count = hosts // HOSTS_PER_SLICE
    names = host_names(fleet(hosts))
    slices = [names[first : first + HOSTS_PER_SLICE] for first in range(0, hosts, HOSTS_PER_SLICE)]
    pods = {
        pod["metadata"]["name"]: msgspec.json.encode(pod) for pod in pods_of(job("big", SLICE, count), slices)
    }
    async with rig(fleet(hosts), controller=False) as bench:
        # Agents that looked for a coordinator in vain would only slow the baseline down.
        bench.cluster.wire_agents("none")
        client = bench.client

        async def create(name: str) -> None:
            await client.create(paths.pods("default"), pods[name], type=bytes)

        await bench.settle()
        async with bench.measure() as launch:
            await for_each(pods, create)
        report.cost("Bare client, creating the pods", launch)

        await bench.settle()
        async with bench.measure() as recreate:
            await for_each(pods, lambda name: client.delete(paths.pods("default", name), grace=0))
            await for_each(pods, create)
        report.cost("Bare client, deleting them without grace and creating them again", recreate)
    return launch, recreate
