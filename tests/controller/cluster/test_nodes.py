"""What becomes of a node whose outage does not end."""

import asyncio

import msgspec
import pytest

from sliceway.controller.cluster import nodes as nodes_module
from sliceway.controller.cluster.nodes import Nodes
from sliceway.controller.driver import Driver
from sliceway.controller.runtime.error_guard import ErrorGuard, ErrorHistory
from sliceway.kube.objects import Node
from sliceway.scheduler import Scheduler, Settings
from sliceway.topology.catalogue import BUILTIN
from sliceway.topology.host import Health

MODEL = {"cloud.google.com/gke-accelerator": "nvidia-gb200"}
IN_RACK = MODEL | {"nvidia.com/gpu.clique": "rack"}


def node(labels, chips):
    gpus = {"nvidia.com/gpu": str(chips)}
    status = {"conditions": [{"type": "Ready", "status": "True"}], "capacity": gpus, "allocatable": gpus}
    return msgspec.convert({"metadata": {"name": "n", "labels": labels}, "status": status}, Node)


@pytest.mark.parametrize(
    ("labels", "chips", "health", "domain"),
    [(IN_RACK, 0, Health.FAILED, "gb200/rack"), (MODEL, 4, Health.HEALTHY, "gb200/n")],
)
def test_an_idle_node_is_taken_as_it_is_once_its_outage_has_lasted(
    monkeypatch, labels, chips, health, domain
):
    monkeypatch.setattr(nodes_module, "OUTAGE_SECONDS", 0.01)

    async def follow():
        driver = Driver(Scheduler(Settings()), lambda *_: None, ErrorGuard(ErrorHistory()))
        nodes = Nodes(BUILTIN, driver)
        nodes.changed(node(IN_RACK, 4))
        nodes.changed(node(labels, chips))
        seen = [nodes.hosts["n"]]
        async with asyncio.timeout(10):
            while nodes.hosts["n"] is seen[0]:
                await asyncio.sleep(0.01)
        seen.append(nodes.hosts["n"])
        nodes.changed(node(IN_RACK, 4))
        return [*seen, nodes.hosts["n"]]

    assert [(host.health, host.domain.name) for host in asyncio.run(follow())] == [
        (Health.CORDONED, "gb200/rack"),
        (health, domain),
        (Health.HEALTHY, "gb200/rack"),
    ]
