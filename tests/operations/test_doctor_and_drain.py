"""`sliceway doctor` and `sliceway drain`, on a cluster whose operator has added an accelerator."""

import json

import pytest
import yaml

from sliceway.api import names
from sliceway.api.errors import InputError
from sliceway.controller.config import Config
from sliceway.devcluster.standin.autoscaler.settings import QUEUED, capacity
from sliceway.operations import drain, forewarnings, install

pytestmark = pytest.mark.slow

FLEET = "v5e-16=1"
CLUSTER_OPTIONS = {"hollow": True, "controller_manager": False, "config": {"lease": {"duration": "4s"}}}

GKE, INSTANCE_TYPE = "cloud.google.com/gke-", "node.kubernetes.io/instance-type"
H200 = {
    "name": "h200",
    "resource": "nvidia.com/gpu",
    "chipsPerHost": 8,
    "sizes": [8],
    "labels": {INSTANCE_TYPE: ["p5e.48xlarge"]},
    "domainLabels": ["example.com/rack"],
}


def node(name, labels, resource, chips, **annotations):
    resources = {resource: str(chips)}
    status = {
        "capacity": resources,
        "allocatable": resources,
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    metadata = {"name": name, "labels": labels, "annotations": annotations}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}


def tpu(name, pool, topology):
    labels = {"tpu-accelerator": "tpu-v5-lite-podslice", "tpu-topology": topology, "nodepool": pool}
    return node(name, {GKE + key: value for key, value in labels.items()}, "google.com/tpu", 4)


def gpu(name, kind, rack):
    return node(name, {INSTANCE_TYPE: kind, "example.com/rack": rack}, "nvidia.com/gpu", 8)


@pytest.fixture(scope="module")
def cluster(module_cluster):
    config = yaml.safe_dump({"accelerators": [H200]})
    module_cluster.with_client(lambda client: install.install(client, None, config, lambda _: None))
    module_cluster.apply(
        *(tpu(f"seven-{host}", "pool-7", "4x4") for host in range(3)),
        *(tpu(f"lone-{host}", "singles", "2x2") for host in range(2)),
        tpu("twin", "shared-name", "2x4"),
        gpu("known", "p5e.48xlarge", "shared-name"),
        gpu("strange", "p9.48xlarge", "rack-2"),
    )
    return module_cluster


def annotated(cluster, key):
    return [
        each["metadata"]["name"]
        for each in cluster.items("nodes")
        if key in each["metadata"].get("annotations", {})
    ]


def run_drain(cluster, target, undo=False):
    return cluster.with_client(lambda client: drain.drain(client, target, undo))


@pytest.mark.parametrize(
    ("target", "nodes"),
    [
        ("seven-1", ["seven-1"]),
        ("v5e/pool-7", ["seven-0", "seven-1", "seven-2"]),
        ("pool-7", ["seven-0", "seven-1", "seven-2"]),
        ("singles", ["lone-0", "lone-1"]),
        ("h200/shared-name", ["known"]),
        ("strange", ["strange"]),
    ],
)
def test_drain_takes_a_node_a_domain_or_a_pool(cluster, target, nodes):
    run_drain(cluster, target)
    assert annotated(cluster, names.DRAIN_ANNOTATION) == nodes
    assert run_drain(cluster, target, undo=True) == dict.fromkeys(nodes, "is no longer draining")


@pytest.mark.parametrize(
    ("target", "complaint"),
    [
        ("shared-name", "could be h200/shared-name or v5e/shared-name"),
        ("v5e/pool7", r"did you mean v5e/pool-7\?"),
        ("", "no node or domain"),
    ],
)
def test_drain_refuses_an_unknown_or_ambiguous_name(cluster, target, complaint):
    with pytest.raises(InputError, match=complaint):
        run_drain(cluster, target)


def test_undo_also_lifts_a_quarantine(cluster):
    cluster.kubectl("annotate", "node", "lone-0", f"{names.QUARANTINE_ANNOTATION}=2999-01-01T00:00:00Z")
    assert cluster.sliceway("drain", "singles", "--undo").stdout.splitlines() == [
        "node/lone-0 is no longer quarantined",
        "node/lone-1 was neither draining nor quarantined",
    ]
    assert annotated(cluster, names.QUARANTINE_ANNOTATION) == []


def test_doctor_reads_the_nodes_with_the_clusters_own_configuration(cluster):
    cluster.kubectl("annotate", "node", "v5e-16-0-0", f"{names.QUARANTINE_ANNOTATION}=2999-01-01T00:00:00Z")
    cluster.kubectl("annotate", "node", "v5e-16-0-1", f"{names.DRAIN_ANNOTATION}=\x1b[2Jnew fan")
    report = json.loads(cluster.sliceway("doctor", "-o", "json").stdout)
    assert report["ok"]
    assert {check["name"]: check["result"] for check in report["checks"]} == {
        **dict.fromkeys(("sliceway", "kubernetes", "crds", "config", "leader"), "ok"),
        **dict.fromkeys(("controller", "gateway", "nodes"), "warning"),  # nothing runs Deployments here
    }
    families = {each["family"]: each for each in report["fleet"]}
    assert families["h200"]["chips"] == 8
    assert families["v5e"]["hosts"] == {
        "healthy": 8,
        "cordoned": 0,
        "draining": 1,
        "failed": 0,
        "quarantined": 1,
    }
    assert {"name": "v5e/pool-7", "reason": "has 3 of the 4 hosts of a v5e-16"} in report["incompleteDomains"]
    fleet = json.loads(cluster.sliceway("fleet", "-o", "json").stdout)
    assert [each["health"] for each in report["unusableHosts"]] == ["quarantined", "draining"]
    assert all(report[key] == fleet[key] for key in ("unusableHosts", "unknownNodes"))
    assert yaml.safe_load(cluster.sliceway("doctor", "-o", "yaml").stdout)["fleet"] == report["fleet"]
    (unknown,) = report["unknownNodes"]
    assert unknown["name"] == "strange" and "p9.48xlarge" in unknown["reason"]


def test_doctor_warns_of_lone_rack_hosts_chips_without_a_plugin_and_unreadable_ends(cluster):
    grace, hopper = ({GKE + "accelerator": name} for name in ("nvidia-gb200", "nvidia-h100-80gb"))
    end = {"node.gke.io/machine-termination-datetime": "tomorrow"}
    made = [
        node("rackless", grace, "nvidia.com/gpu", 4, **end),
        node("racked", grace | {"cloud.google.com/gce-topology-subblock": "a"}, "nvidia.com/gpu", 4),
        node("ultra", {INSTANCE_TYPE: "trn2u.48xlarge"}, "aws.amazon.com/neuron", 16),
        node("plain", {INSTANCE_TYPE: "trn2.48xlarge"}, "aws.amazon.com/neuron", 16),
        node("claimed", hopper, "cpu", 8),
    ]
    chips = "no chips are allocatable on 1 node (claimed)"
    if "resource.k8s.io/v1" in cluster.kubectl("api-versions").stdout.split():  # from Kubernetes 1.34
        pool = {"name": "claimed", "generation": 1, "resourceSliceCount": 1}
        spec = {
            "driver": "gpu.nvidia.com",
            "nodeName": "claimed",
            "pool": pool,
            "devices": [{"name": "gpu-0"}],
        }
        kind = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice"}
        made.append({**kind, "metadata": {"name": "claimed"}, "spec": spec})
        chips = "gpu.nvidia.com offers the chips of 1 node (claimed) only through DRA"
    try:
        cluster.apply(*made)
        report = json.loads(cluster.sliceway("doctor", "-o", "json").stdout)
    finally:
        cluster.kubectl(
            "delete", "--ignore-not-found", *(f"{o['kind']}/{o['metadata']['name']}" for o in made)
        )
    expected = [
        ("domains", "no domain label on 1 gb200 host (rackless)"),
        ("domains", "no domain label on 1 trn2 host (ultra)"),
        ("chips", chips),
        ("end times", "node.gke.io/machine-termination-datetime is ignored on 1 node (rackless)"),
    ]
    assert report["ok"]
    for check, (name, start) in zip(report["checks"][-4:], expected, strict=True):
        assert (check["name"], check["result"], check["message"][: len(start)]) == (name, "warning", start)


def test_doctor_says_what_to_add_for_an_autoscaler_and_when_requests_have_no_api(cluster):
    def warnings(*entries):
        config = Config.model_validate({"capacity": entries})
        return cluster.with_client(lambda client: forewarnings.unasked_autoscalers(client, config))

    assert warnings() == []
    cluster.kubectl("create", "configmap", "cluster-autoscaler-status", "-n=kube-system")
    try:
        check = json.loads(cluster.sliceway("doctor", "-o", "json").stdout)["checks"][-1]
        assert (check["name"], check["result"]) == ("capacity", "warning")
        assert warnings(*yaml.safe_load(check["message"].split("`")[1])["capacity"]) == []
        assert "does not serve" in warnings(*capacity("v5e-16=1", QUEUED))[0]
    finally:
        cluster.kubectl("delete", "configmap", "cluster-autoscaler-status", "-n=kube-system")


def test_doctor_fails_when_a_dead_leader_still_holds_the_lease_and_a_crd_is_missing(cluster):
    cluster.kubectl(
        "annotate", "node", "v5e-16-0-1", "--overwrite", f"{names.DRAIN_ANNOTATION}=\x1b[2Jnew fan"
    )
    cluster.dev.stop("controller", kill=True)
    cluster.kubectl("delete", "crd", "queues.sliceway.dev")
    done = cluster.sliceway("doctor", check=False)
    assert done.returncode == 1
    problems = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("problem")]
    assert problems == ["crds", "leader"]
    assert "draining: \\x1b[2Jnew fan\n    v5e-16-0-1\n" in done.stdout
    assert "p9.48xlarge" in done.stdout
