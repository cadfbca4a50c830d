from dataclasses import replace

import pytest

from sliceway.topology import outages
from sliceway.topology.catalogue import BUILTIN
from sliceway.topology.host import Health
from sliceway.topology.labels import read_host
from sliceway.topology.synthetic import parse_fleet, synthetic_nodes

RACK = "cloud.google.com/gce-topology-subblock"
GPU = "nvidia.com/gpu"


def last_node(fleet):
    return synthetic_nodes(parse_fleet(fleet))[-1]


def without(node, *keys):
    assert all(key in node.labels for key in keys)
    return replace(node, labels={key: value for key, value in node.labels.items() if key not in keys})


def with_gpus(node, count):
    return replace(node, capacity={**node.capacity, GPU: count}, allocatable={**node.allocatable, GPU: count})


def read(node, before, overdue=False):
    return outages.read(node, BUILTIN, before, overdue=overdue).host


@pytest.mark.parametrize(
    ("status", "message", "health"),
    [
        ("False", "node is shutting down", Health.DRAINING),
        ("False", "[container runtime is down, node is shutting down]", Health.DRAINING),
        ("False", "container runtime is down", Health.FAILED),
        ("Unknown", "node is shutting down", Health.FAILED),
    ],
)
def test_a_graceful_shutdown_drains_the_host(status, message, health):
    node = replace(
        last_node("v5e-4=1"), conditions={"Ready": (status, "KubeletNotReady")}, ready_message=message
    )
    assert read(node, None).health is health


@pytest.mark.parametrize("fleet", ["gb200-8=1", "h100-4=1"])
def test_no_chips_at_all_cordons_the_host_until_that_has_lasted_too_long(fleet):
    node = last_node(fleet)
    before = read_host(node)
    silent = with_gpus(node, "0")
    assert (read(silent, before).health, read(silent, before).domain) == (Health.CORDONED, before.domain)
    assert read(silent, None).health is Health.CORDONED
    assert (read(silent, before, overdue=True).health, read(silent, before, overdue=True).reason) == (
        Health.FAILED,
        "lost 4 chips",
    )
    assert read(with_gpus(node, "3"), before).health is Health.FAILED
    assert read(node, read(silent, before)) == before


@pytest.mark.parametrize(
    ("fleet", "keys"),
    [
        ("gb200-8=1", [RACK]),
        ("gb200-8=1", [RACK, "cloud.google.com/gke-accelerator"]),
        ("v5e-16=1", ["cloud.google.com/gke-nodepool"]),
        ("trn2-64=1", ["neuron.amazonaws.com/ultraserver-server-id-4"]),  # its pair's label is left
        ("trn2-64=1", ["neuron.amazonaws.com/ultraserver-node-id-4"]),
    ],
)
def test_a_host_keeps_its_place_while_a_label_is_missing(fleet, keys):
    node = last_node(fleet)
    before = read_host(node)
    bare = without(node, *keys)
    kept = read(bare, read(bare, before))
    assert (kept.health, kept.domain, kept.position) == (Health.CORDONED, before.domain, before.position)
    assert read(replace(bare, conditions={}), kept).health is Health.FAILED
    assert read(node, kept) == before


def test_a_gpu_host_that_loses_its_labels_and_its_chips_is_not_taken_for_a_cpu_host():
    node = last_node("gb200-8=1")
    before = read_host(node)
    assert read(replace(with_gpus(node, "0"), labels={}), before).domain == before.domain


def test_a_label_that_appears_or_changes_moves_the_host_at_once():
    node = last_node("gb200-8=1")
    assert read(node, read_host(without(node, RACK))) == read_host(node)
    moved = replace(node, labels={**node.labels, RACK: "rack-9"})
    assert read(moved, read_host(node)) == read_host(moved)


def test_a_host_under_a_gang_keeps_its_domain_when_gpu_feature_discovery_names_its_rack_anew():
    node = last_node("gb200-8=1")
    before = read_host(node)
    labelled = replace(node, labels={**node.labels, "nvidia.com/gpu.clique": "uuid.1"})
    kept = outages.read(labelled, BUILTIN, before, overdue=False, in_use=True).host
    assert (kept.domain, kept.health, kept.reason) == (before.domain, Health.CORDONED, outages.NEW_LABEL)
    assert outages.read(labelled, BUILTIN, kept, overdue=True, in_use=True).host == kept
    idle = read(labelled, kept)
    assert (idle.domain.name, idle.health) == ("gb200/uuid.1", Health.HEALTHY)
