"""The pod that is placed is the pod as the API server admits it."""

import json

import pytest

from tests.support.cluster import container, job, pod, priority_class
from tests.support.training import FORGETFUL, live_pods

pytestmark = pytest.mark.slow

FLEET = "v5e-4=4"
CLUSTER_OPTIONS = {**FORGETFUL, "apiserver_flags": ["--enable-admission-plugins=PodNodeSelector"]}
HOSTS = [f"v5e-4-{index}-0" for index in range(4)]
CHIPS = "requests.google.com/tpu"


def manifest(kind, name, api_version="v1", **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def sleeper(name, **spec):
    return job(name, "exec sleep 600", "v5e-4", **spec)


@pytest.fixture(autouse=True)
def tidy(cluster):
    yield
    cluster.kubectl("delete", "limitrange", "--all")


def hosts_once_running(cluster, name):
    status = cluster.wait_for_phase(name, "Running")
    assert not status["restarts"]
    return sorted(live_pods(cluster, name))


def wait_until_admitted_as(cluster, probe, holds):
    """The API server's admission plugins learn of a new object through a cache."""

    def admitted():
        done = cluster.kubectl(
            "create", "--dry-run=server", "-o=json", "-f=-", input=json.dumps(probe), check=False
        )
        return done.returncode == 0 and holds(json.loads(done.stdout)["spec"])

    cluster.wait_for(admitted, what="admission to see the new object")


def waits_because(cluster, name, words):
    status = cluster.wait_for(lambda: words in (found := cluster.status(name)).get("message", "") and found)
    assert status["phase"] == "Queued"
    assert not cluster.pods(name)


def test_a_runtime_class_counts_in_placement_and_in_a_new_leaders_recovery(cluster):
    scheduling = {"nodeSelector": {"boxed": "yes"}, "tolerations": [{"key": "boxed", "operator": "Exists"}]}
    cluster.apply(manifest("RuntimeClass", "boxed", "node.k8s.io/v1", handler="boxed", scheduling=scheduling))
    cluster.kubectl("label", "node", *HOSTS[2:], "boxed=yes")
    cluster.kubectl("taint", "node", *HOSTS[2:], "boxed=yes:NoSchedule")
    cluster.apply(sleeper("boxed", pod={"runtimeClassName": "boxed"}))
    [first] = hosts_once_running(cluster, "boxed")
    assert first in HOSTS[2:]

    cluster.dev.stop("controller")
    cluster.fail(first)
    cluster.dev.start("controller")

    cluster.wait_for(lambda: cluster.status("boxed")["attempt"] == 2)
    assert set(live_pods(cluster, "boxed")) == set(HOSTS[2:]) - {first}
    assert cluster.status("boxed")["restarts"] == 1


def test_a_limit_ranges_defaults_host_ports_and_volumes_each_rule_out_a_host(cluster):
    port = [{"containerPort": 9000, "hostPort": 9000}]
    cluster.apply(pod("listener", "", HOSTS[0], containers=[container("exec sleep 600", ports=port)]))
    cluster.patch("node", HOSTS[1], {"status": {"allocatable": {"memory": "5Gi"}}}, "--subresource=status")
    elsewhere = {"key": "kubernetes.io/hostname", "operator": "NotIn", "values": [HOSTS[2]]}
    storage = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    volume = {"capacity": {"storage": "1Gi"}, "local": {"path": "/data"}, **storage}
    volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [elsewhere]}]}}
    claim = {"volumeName": "data", "resources": {"requests": {"storage": "1Gi"}}, **storage}
    cluster.apply(
        manifest("PersistentVolume", "data", spec=volume),
        manifest("PersistentVolumeClaim", "data", spec=claim),
        manifest(
            "LimitRange", "memory", spec={"limits": [{"type": "Container", "default": {"memory": "4Gi"}}]}
        ),
    )
    cluster.patch("pvc", "data", {"status": {"phase": "Bound"}}, "--subresource=status")
    wait_until_admitted_as(cluster, pod("probe", "true"), lambda spec: spec["containers"][0]["resources"])

    template = {
        "containers": [container("exec sleep 600", ports=port)],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
    }
    cluster.apply(sleeper("choosy", pod=template, checkpoint={"memory": {"size": "2Gi"}}))

    assert hosts_once_running(cluster, "choosy") == HOSTS[3:]
    resources = cluster.pods("choosy")[0]["spec"]["containers"][0]["resources"]
    assert resources["requests"]["memory"] == resources["limits"]["memory"] == str(6 * 2**30)


def test_a_namespaces_node_selector_counts_in_placement(cluster):
    key = "scheduler.alpha.kubernetes.io/node-selector"
    cluster.kubectl("annotate", "namespace", "default", f"{key}=kubernetes.io/hostname={HOSTS[2]}")
    try:
        wait_until_admitted_as(cluster, pod("probe", "true"), lambda spec: spec.get("nodeSelector"))
        cluster.apply(sleeper("confined"))
        assert hosts_once_running(cluster, "confined") == [HOSTS[2]]
    finally:
        cluster.kubectl("annotate", "namespace", "default", f"{key}-")
        wait_until_admitted_as(cluster, pod("probe", "true"), lambda spec: not spec.get("nodeSelector"))

    cluster.apply(sleeper("free"))  # the same template, which must not get the earlier job's answer
    assert hosts_once_running(cluster, "free") != [HOSTS[2]]


def test_a_gang_that_its_quota_cannot_hold_waits_and_evicts_nobody(cluster):
    only_high = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]}
    cluster.set_quota("chips", {CHIPS: "8"}, scopeSelector=only_high)
    cluster.apply(priority_class("high", 100), sleeper("busy", slices=4))
    cluster.wait_for_phase("busy", "Running")

    cluster.apply(sleeper("large", slices=3, priorityClassName="high"))
    waits_because(cluster, "large", "the ResourceQuota chips has 8 left of 8")
    assert not cluster.status("busy")["preemptions"]

    cluster.patch("msj", "busy", {"spec": {"priorityClassName": "high"}})
    cluster.wait_for(lambda: "ResourceQuota chips" in cluster.kubectl("events", "--for=msj/busy").stdout)

    cluster.apply(sleeper("elastic", slices=4, minSlices=2, priorityClassName="high"))
    assert len(hosts_once_running(cluster, "elastic")) == 2


def test_a_job_that_fills_its_quota_keeps_its_admitted_pod_under_a_new_leader(cluster):
    scheduling = {"nodeSelector": {"boxed": "yes"}}
    cluster.apply(manifest("RuntimeClass", "plain", "node.k8s.io/v1", handler="plain", scheduling=scheduling))
    cluster.kubectl("label", "node", *HOSTS[2:], "boxed=yes")
    cluster.set_quota("chips", {CHIPS: "4"})
    cluster.apply(sleeper("full", pod={"runtimeClassName": "plain"}))
    [first] = hosts_once_running(cluster, "full")
    uids = cluster.uids("full")

    cluster.dev.stop("controller")
    cluster.dev.start("controller")
    cluster.apply(sleeper("next"))
    waits_because(cluster, "next", "exceeded quota")
    assert cluster.uids("full") == uids

    cluster.kubectl("delete", "msj/next", "quota/chips")
    cluster.fail(first)
    cluster.wait_for(lambda: cluster.status("full")["attempt"] == 2)
    assert set(live_pods(cluster, "full")) == set(HOSTS[2:]) - {first}
    assert cluster.status("full")["restarts"] == 1


def test_a_class_that_never_preempts_evicts_nobody_until_it_is_edited_away(cluster):
    polite = priority_class("polite", 100) | {"preemptionPolicy": "Never"}
    cluster.apply(polite, priority_class("high", 100), sleeper("busy", slices=4))
    cluster.wait_for_phase("busy", "Running")
    cluster.apply(sleeper("polite", priorityClassName="polite"))
    waits_because(cluster, "polite", "in use")
    assert not cluster.status("busy")["preemptions"]

    cluster.patch("msj", "polite", {"spec": {"priorityClassName": "high"}})
    cluster.wait_for_phase("polite", "Running")
    assert cluster.pods("polite")[0]["spec"]["priorityClassName"] == "high"


def test_a_pod_that_another_pod_repels_goes_through_kube_scheduler(cluster):
    term = {
        "labelSelector": {"matchLabels": {"sliceway.dev/job": "shunned"}},
        "topologyKey": "kubernetes.io/hostname",
    }
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    cluster.apply(pod("loner", "exec sleep 600", "dev-cpu", affinity=affinity))
    cluster.wait_for_phase("loner", "Running", kind="pod")
    cluster.apply(sleeper("shunned"), sleeper("other"))
    for name, pinned in (("shunned", True), ("other", False)):
        cluster.wait_for_phase(name, "Running")
        assert ("affinity" in cluster.pods(name)[0]["spec"]) is pinned


def test_a_starting_job_quotes_what_the_kubelet_says_only_in_an_event(cluster):
    cluster.apply(sleeper("stuck", pod={"initContainers": [container("exec sleep 600", name="first")]}))
    [stuck] = cluster.wait_for(lambda: cluster.pods("stuck"))
    about = {"kind": "Pod", **{key: stuck["metadata"][key] for key in ("name", "namespace", "uid")}}
    words = 'MountVolume.SetUp failed for volume "keys" : secret "keys" not found'
    cluster.apply(
        manifest("Event", "mount", involvedObject=about, type="Warning", reason="FailedMount", message=words)
    )
    cluster.wait_for(lambda: words in cluster.status("stuck")["message"])
