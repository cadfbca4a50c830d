"""The pods that a job gets, against what the clouds put on nodes and in their own manifests."""

import pytest

from sliceway.api.job import MultisliceJobSpec
from sliceway.api.validation import validate
from sliceway.controller.config import Config
from sliceway.controller.coordinator import credentials
from sliceway.controller.pods.specs import PodFactory, PodParams
from sliceway.render.admitted_pod import read_pod
from sliceway.render.resolved_job import resolve
from sliceway.topology.catalogue import BUILTIN
from sliceway.topology.host import Host, Taint
from sliceway.topology.labels import CPU_DOMAIN, read_host
from sliceway.topology.synthetic import parse_fleet, synthetic_nodes
from sliceway.worker.agent.expansion import expand
from sliceway.worker.agent.settings import read_settings

CONFIG = Config.model_validate({"agent": {"image": "agent"}})
CREDENTIALS = credentials.generate()
ARCH = "kubernetes.io/arch"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"


def factory(accelerator="gb200-8", pod=None, container=None, annotations=None, **compile_spec):
    containers = [{"name": "main", "command": ["true"], **(container or {})}]
    template = {"metadata": {"annotations": annotations}, "spec": {"containers": containers, **(pod or {})}}
    spec = {
        "accelerator": accelerator,
        "template": template,
        "compile": {"command": ["true"], **compile_spec},
    }
    job = resolve("uid", "team", "job", validate(MultisliceJobSpec, spec, "spec"), BUILTIN)
    return PodFactory(job, CONFIG, CREDENTIALS)


def worker(pods):
    return pods.worker_pod(PodParams("pod", 0, "host", 0, "0", 4))


def architectures(pods):
    """Those of GKE's CPU nodes on which the compile pod may run. GKE taints the Arm ones."""
    constraints = read_pod(pods.compile_pod(1, "compile")["spec"], "", 1).constraints
    taints = {"amd64": (), "arm64": (Taint(ARCH, "arm64", "NoSchedule"),)}
    hosts = [
        Host(name, CPU_DOMAIN, labels={ARCH: name, "kubernetes.io/os": "linux"}, taints=its)
        for name, its in taints.items()
    ]
    return [host.name for host in hosts if not constraints.unschedulable_reason(host)]


def test_every_pod_keeps_both_autoscalers_off_its_node_unless_its_template_says_otherwise():
    for pod in worker(factory()), factory().compile_pod(1, "compile"):
        annotations = pod["metadata"]["annotations"]
        assert (annotations[SAFE_TO_EVICT], annotations[DO_NOT_DISRUPT]) == ("false", "true")
    annotations = worker(factory(annotations={DO_NOT_DISRUPT: "2h"}))["metadata"]["annotations"]
    assert (annotations[SAFE_TO_EVICT], annotations[DO_NOT_DISRUPT]) == ("false", "2h")


@pytest.mark.parametrize("accelerator", ["gb200-8", "gb300-8"])
def test_workers_tolerate_both_taints_of_gkes_grace_hosts(accelerator):
    host = read_host(synthetic_nodes(parse_fleet(accelerator))[0])
    assert {taint.key for taint in host.taints} == {"nvidia.com/gpu", ARCH}
    assert factory(accelerator).admitted.constraints.unschedulable_reason(host) is None


def test_a_compile_pod_keeps_the_architecture_and_nothing_else_that_ties_it_to_the_gpu_pool():
    selector = {ARCH: "arm64", "kubernetes.io/os": "linux", "cloud.google.com/gke-nodepool": "a4x"}
    assert architectures(factory(pod={"nodeSelector": selector})) == ["arm64"]
    assert architectures(factory(pod={"nodeSelector": selector}, nodeSelector={ARCH: "amd64"})) == ["amd64"]

    arm = {"key": ARCH, "operator": "In", "values": ["arm64"]}
    pool = {"key": "cloud.google.com/gke-nodepool", "operator": "Exists"}

    def affinity(*terms):
        terms = [{"matchExpressions": list(term)} for term in terms]
        return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}

    assert architectures(factory(pod=affinity([arm, pool]))) == ["arm64"]
    assert architectures(factory(pod=affinity([arm], [pool]))) == ["amd64", "arm64"]
    assert architectures(factory(pod=affinity([arm]), nodeSelector={ARCH: "amd64"})) == ["amd64"]


def test_a_compile_pod_prefers_its_workers_architecture_when_the_template_names_none():
    assert architectures(factory()) == ["amd64", "arm64"]
    [[preferred]] = factory().compile_pod(1, "compile")["spec"]["affinity"]["nodeAffinity"].values()
    assert preferred["preference"]["matchExpressions"] == [
        {"key": ARCH, "operator": "In", "values": ["arm64"]}
    ]
    assert architectures(factory("h100-8")) == ["amd64"]


def test_a_compile_pod_asks_for_none_of_the_gpu_pools_networks_and_devices():
    annotations = {
        "networking.gke.io/default-interface": "eth0",
        "networking.gke.io/interfaces": '[{"interfaceName": "eth2", "network": "rdma-0"}]',
        "devices.gke.io/container.tcpxo-daemon": "- path: /dev/nvidia0",
        "k8s.v1.cni.cncf.io/networks": "sriov",
        "gke-gcsfuse/volumes": "true",
    }
    pod = {
        "resourceClaims": [{"name": "channel", "resourceClaimTemplateName": "imex"}],
        "initContainers": [
            {"name": "tcpxo-daemon", "restartPolicy": "Always"},
            {"name": "fetch", "resources": {"claims": [{"name": "channel"}], "limits": {"cpu": "1"}}},
        ],
    }
    pods = factory(pod=pod, annotations=annotations)
    compiling = pods.compile_pod(1, "compile")
    assert compiling["metadata"]["annotations"].keys() & annotations.keys() == {"gke-gcsfuse/volumes"}
    assert compiling["spec"]["initContainers"][1:] == [
        {"name": "fetch", "resources": {"limits": {"cpu": "1"}}}
    ]
    assert worker(pods)["metadata"]["annotations"].items() >= annotations.items()


def workers_variables(container, given, from_node, from_secret=None):
    """Builds the container's variables as a kubelet does, and then the worker's as the agent does."""
    [main] = worker(factory("tpu7x-8", container=container))["spec"]["containers"]
    own = dict(from_secret or {})
    for each in main["env"]:
        own[each["name"]] = expand(each.get("value", "from a field"), own)
    return read_settings([], from_node | own).worker_env(given)


GIVEN = {"TPU_WORKER_ID": "1", "TPU_WORKER_HOSTNAMES": "10.0.0.1", "MEGASCALE_PORT": "8082"}
# The TPU device plugin's on a single host, and an image's.
FROM_NODE = {"TPU_WORKER_ID": "0", "TPU_WORKER_HOSTNAMES": "localhost", "MEGASCALE_PORT": "1", "PATH": "/opt"}


def test_sliceways_variables_beat_a_device_plugins_and_an_images_but_not_the_templates():
    assert workers_variables({}, GIVEN, FROM_NODE) == GIVEN | {"PATH": "/opt"}
    env = [{"name": "MEGASCALE_PORT", "value": "9"}, {"name": "TAG", "value": "w$(TPU_WORKER_ID)"}]
    stated = {"PATH": "/opt", "MEGASCALE_PORT": "9", "TAG": "w1"}
    assert workers_variables({"env": env}, GIVEN, FROM_NODE) == GIVEN | stated


def test_a_variable_from_env_from_counts_as_the_templates():
    container = {"envFrom": [{"secretRef": {"name": "settings"}}]}
    secret = {"MEGASCALE_PORT": "9", "TOKEN": "t"}
    assert workers_variables(container, GIVEN, FROM_NODE, secret) == GIVEN | secret | {"PATH": "/opt"}
