"""Label keys are spelled out here as the clouds write them, not taken from the code under test."""

from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sliceway.topology.catalogue import BUILTIN, Family
from sliceway.topology.host import DomainInfo, Health, Resources, Taint
from sliceway.topology.labels import NodeInfo, UnknownNode, read_host, selectors
from sliceway.topology.shape import Carve

GKE = "cloud.google.com/"
NEURON = "neuron.amazonaws.com/ultraserver-"
HYPERPOD = "sagemaker.amazonaws.com/"
TYPE = "node.kubernetes.io/instance-type"
READY = {"Ready": ("True", "KubeletReady")}


def node(labels, resource=None, chips=0):
    resources = {"cpu": "95500m", "pods": "110"} | ({resource: str(chips)} if resource else {})
    return NodeInfo("node-a", labels, conditions=READY, capacity=resources, allocatable=resources)


def tpu(topology="4x4", chips=4, more=()):
    labels = {
        GKE + "gke-tpu-accelerator": "tpu-v5-lite-podslice",
        GKE + "gke-tpu-topology": topology,
        GKE + "gke-nodepool": "pool-7",
    }
    return node(labels | dict(more), "google.com/tpu", chips)


def trn2(labels):
    return node({TYPE: "ml.trn2u.48xlarge"} | labels, "aws.amazon.com/neuron", 16)


def h100(chips, more=()):
    return node({"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"} | dict(more), "nvidia.com/gpu", chips)


def without(facts, key):
    return replace(facts, labels={k: v for k, v in facts.labels.items() if k != key})


ULTRASERVER = {
    NEURON + "server-id-4": "9f3c",
    NEURON + "node-id-4": "3",
    NEURON + "server-id-2": "71aa",
    NEURON + "node-id-2": "1",
}


def test_a_multi_host_tpu_pool_is_one_whole_domain():
    host = read_host(tpu(more={GKE + "gce-topology-block": "b1", "topology.kubernetes.io/zone": "east"}))

    network = (("zone", "east"), ("block", "b1"))
    assert host.domain == DomainInfo("v5e/pool-7", "v5e", Carve.WHOLE, 4, "4x4", network)
    assert host.health is Health.HEALTHY
    assert host.available == Resources((("cpu", 95_500), ("pods", 110_000)))


@pytest.mark.parametrize(
    ("facts", "name", "chips"),
    [
        (tpu("1x1", 1), "v5e/node-a", 1),
        (tpu("2x2", 4), "v5e/node-a", 4),
        (tpu("2x4", 8), "v5e/node-a", 8),
        (tpu("2x4", 0, {TYPE: "ct5lp-hightpu-8t"}), "v5e/node-a", 8),
        (tpu("2x4", 4), "v5e/pool-7", 4),
    ],
)
def test_a_single_host_tpu_is_its_own_domain(facts, name, chips):
    domain = read_host(facts).domain
    assert (domain.name, domain.chips_per_host) == (name, chips)


def test_an_ultraserver_host_has_its_position_and_pair():
    host = read_host(trn2(ULTRASERVER | {"topology.k8s.aws/network-node-layer-2": "nn-2"}))

    assert host.domain == DomainInfo("trn2/9f3c", "trn2", Carve.ALIGNED, 16, "", (("block", "nn-2"),))
    assert (host.position, host.pair) == (3, ("71aa", 1))


def test_a_trainium_host_belongs_to_the_largest_group_that_it_supports():
    paired = read_host(trn2(ULTRASERVER | {NEURON + "server-id-4": "0000000000000000"}))
    alone = read_host(trn2({}))

    assert (paired.domain.name, paired.position) == ("trn2/71aa", 1)
    assert (alone.domain.name, alone.position, alone.pair) == ("trn2/node-a", 0, None)


@pytest.mark.parametrize(
    "labels",
    [
        {GKE + "gke-accelerator": "nvidia-gb200", "nvidia.com/gpu.clique": "pool-7"},
        {TYPE: "ml.p6e-gb200.36xlarge", "topology.k8s.aws/ultraserver-id": "pool-7"},
        {GKE + "gke-accelerator": "nvidia-gb200", GKE + "gce-topology-subblock": "pool-7"},
        {"nvidia.com/gpu.product": "NVIDIA-GB200", "network.topology.nvidia.com/accelerator": "pool-7"},
    ],
)
def test_an_nvl72_rack_is_a_domain_apart_from_another_familys_with_the_same_id(labels):
    domain = read_host(node(labels, "nvidia.com/gpu", 4)).domain
    assert domain == DomainInfo("gb200/pool-7", "gb200", Carve.ANY, 4, network=domain.network)
    assert domain.level("subblock") == labels.get(GKE + "gce-topology-subblock")


def test_gb300_and_the_smaller_tpu_machines_are_known():
    ironwood = {GKE + "gke-tpu-accelerator": "tpu7x"}
    device = {GKE + "gke-tpu-accelerator": "tpu-v5-lite-device"}
    nodes = [
        node(
            {GKE + "gke-accelerator": "nvidia-gb300", GKE + "gce-topology-subblock": "a"}, "nvidia.com/gpu", 4
        ),
        tpu("1x1x1", 1, ironwood),
        tpu("2x4", 8, device),
    ]
    hosts = list(map(read_host, nodes))
    assert [(host.domain.name, host.domain.chips_per_host, host.health) for host in hosts] == [
        ("gb300/a", 4, Health.HEALTHY),
        ("tpu7x/node-a", 1, Health.HEALTHY),
        ("v5e/node-a", 8, Health.HEALTHY),
    ]
    assert BUILTIN.shape("tpu7x-2").topology == "1x1x1"


def test_ordinary_nodes_share_one_domain_whatever_their_block():
    first, second = (read_host(node({GKE + "gce-topology-block": block})) for block in "ab")
    assert first.domain == second.domain == DomainInfo("cpu", "cpu", Carve.ANY, 1)


def test_a_small_gpu_machine_is_healthy_but_one_with_seven_gpus_is_not():
    small, broken = read_host(h100(4)), read_host(h100(7))
    halved = read_host(h100(4, {GKE + "gke-accelerator-count": "8"}))

    assert (small.domain.chips_per_host, small.health) == (4, Health.HEALTHY)
    assert (broken.domain.chips_per_host, broken.reason) == (8, "lost a chip")
    assert (halved.domain.chips_per_host, halved.reason) == (8, "lost 4 chips")


MAINTENANCE = (Taint(GKE + "impending-node-termination", "", "NoSchedule"),)


@pytest.mark.parametrize(
    ("change", "health", "reason"),
    [
        ({"conditions": {"Ready": ("Unknown", "NodeStatusUnknown")}}, Health.FAILED, "NotReady"),
        ({"conditions": {}}, Health.FAILED, "NotReady"),
        ({"allocatable": {"google.com/tpu": "3"}}, Health.FAILED, "lost a chip"),
        ({"allocatable": {}, "capacity": {}}, Health.FAILED, "lost 4 chips"),
        ({"conditions": READY | {"NeuronHealth": ("True", "DMA_ERROR")}}, Health.FAILED, "DMA_ERROR"),
        ({"conditions": READY | {"NeuronHealth": ("False", "NeuronHasNoError")}}, Health.HEALTHY, ""),
        ({"conditions": READY | {"AcceleratedHardwareReady": ("False", "XID")}}, Health.FAILED, "XID"),
        ({"taints": MAINTENANCE}, Health.DRAINING, "impending-node-termination"),
        ({"annotations": {"sliceway.dev/drain": "new cable"}}, Health.DRAINING, "new cable"),
        ({"unschedulable": True}, Health.CORDONED, "cordoned"),
        ({"unschedulable": True, "taints": MAINTENANCE}, Health.DRAINING, "impending"),
        ({"taints": MAINTENANCE, "conditions": {}}, Health.FAILED, "NotReady"),
    ],
)
def test_the_worst_signal_decides_health_and_leaves_the_domain_alone(change, health, reason):
    host = read_host(replace(tpu(), **change))

    assert host.health is health
    assert reason in host.reason
    assert host.domain == read_host(tpu()).domain


@pytest.mark.parametrize(
    ("key", "value", "health"),
    [
        (HYPERPOD + "node-health-status", "Schedulable", Health.HEALTHY),
        (HYPERPOD + "node-health-status", "Unschedulable", Health.CORDONED),
        (HYPERPOD + "node-health-status", "UnschedulablePendingReboot", Health.FAILED),
        (HYPERPOD + "deep-health-check-status", "Failed", Health.FAILED),
        (GKE + "active-node-maintenance", "ONGOING", Health.DRAINING),
    ],
)
def test_the_clouds_health_labels_are_obeyed(key, value, health):
    assert read_host(trn2({key: value})).health is health


@pytest.mark.parametrize(("text", "until"), [("1970-01-01T01:00:00Z", 3600), ("for ever", None)])
def test_quarantine_is_read_from_its_annotation(text, until):
    facts = replace(tpu(), annotations={"sliceway.dev/quarantined-until": text})
    assert read_host(facts).quarantined_until == until


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        (tpu(more={GKE + "gke-tpu-accelerator": "tpu-v9"}), "no accelerator family has .*tpu-v9"),
        (without(tpu(), GKE + "gke-tpu-topology"), "dynamic slicing"),
        (without(tpu(), GKE + "gke-nodepool"), "gke-nodepool"),
        (tpu("3x5"), "'3x5' is not a v5e topology"),
        (tpu("16"), "'16' is not a v5e topology"),
        (trn2({NEURON + "server-id-4": "9f3c"}), "node-id-4 .* is missing"),
        (h100(56), "partitioned chips"),
        (node({TYPE: "p4d.24xlarge"}, "nvidia.com/gpu", 8), "p4d.24xlarge"),
        (node({}, "amd.com/gpu", 8), "amd.com/gpu"),
    ],
)
def test_an_accelerator_node_that_is_not_understood_says_why(facts, reason):
    with pytest.raises(UnknownNode, match=reason):
        read_host(facts)


def test_an_operators_family_and_level_are_read_from_labels():
    family = Family(
        name="mi300",
        resource="amd.com/gpu",
        chips_per_host=8,
        max_hosts=4,
        labels={"model": ("mi300x",)},
        domain_labels=("rack",),
    )
    catalogue = BUILTIN.extended([family], {"row": ["row"]})

    host = read_host(node({"model": "mi300x", "rack": "r1", "row": "3"}, "amd.com/gpu", 8), catalogue)

    assert host.domain == DomainInfo("mi300/r1", "mi300", Carve.ANY, 8, "", (("row", "3"),))


@settings(deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    st.data(), st.sampled_from([tpu("2x4"), trn2(ULTRASERVER), h100(8, {GKE + "gke-accelerator-count": "8"})])
)
def test_a_garbled_node_is_a_sane_host_or_an_unknown_node(data, facts):
    junk = st.text("0128x-.e", max_size=4) | st.sampled_from(
        ["0", "-1", "1e99", "8", "2x2", "\N{SUPERSCRIPT TWO}"]
    )

    def garbled(mapping):
        return mapping | data.draw(st.dictionaries(st.sampled_from(sorted(mapping)), junk, max_size=2))

    fields = {name: garbled(getattr(facts, name)) for name in ("labels", "capacity", "allocatable")}
    try:
        host = read_host(replace(facts, **fields))
    except UnknownNode as unknown:
        assert unknown.reason
    else:
        assert host.domain.chips_per_host >= 1
        assert host.position >= 0


def test_only_tpus_need_selectors():
    both = {GKE + "gke-tpu-accelerator": "tpu-v5-lite-podslice", GKE + "gke-tpu-topology": "4x4"}

    assert selectors(BUILTIN.shape("v5e-16")) == selectors(read_host(tpu())) == both
    assert selectors(BUILTIN.shape("trn2-64")) == {}


def test_nodes_with_the_same_labels_share_a_domain_only_if_a_label_names_it():
    for facts, domains in ((tpu(), 1), (tpu("2x2"), 2), (h100(8), 2)):
        hosts = [read_host(replace(facts, name=name)) for name in ("node-a", "node-b")]
        assert len({host.domain.name for host in hosts}) == domains


@pytest.mark.parametrize(
    ("size", "shown", "built_with", "health"),
    [
        ("inf2.xlarge", 1, 1, Health.HEALTHY),
        ("inf2.8xlarge", 1, 1, Health.HEALTHY),
        ("ml.inf2.24xlarge", 6, 6, Health.HEALTHY),
        ("inf2.48xlarge", 12, 12, Health.HEALTHY),
        ("inf2.48xlarge", 6, 12, Health.FAILED),
    ],
)
def test_an_inferentia_host_has_the_chips_of_its_instance_type(size, shown, built_with, health):
    host = read_host(node({TYPE: size}, "aws.amazon.com/neuron", shown))

    assert (host.domain.family, host.domain.chips_per_host, host.health) == ("inf2", built_with, health)
