"""Pods are created already bound, so the controller owes the cluster what kube-scheduler would do."""

import os

import pytest

from sliceway.api import names
from sliceway.devcluster.binaries import VERSION_VARIABLE
from sliceway.scheduler import view_record
from tests.support.cluster import container, job, pod

pytestmark = pytest.mark.slow

FLEET = "v5e-16=2,h100-8=8"
CLUSTER_OPTIONS = {"hollow": True, "config": {"timings": {"stopTimeout": "2s", "suspicion": "2s"}}}
GPUS = [f"h100-8-{index}-0" for index in range(8)]
QUICK = {"terminationGracePeriodSeconds": 1}


def resource(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def requesting(amounts):
    return [container("train", resources={"limits": amounts})]


def affinity(key, operator, values):
    terms = [{"matchExpressions": [{"key": key, "operator": operator, "values": values}]}]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


def live_pods(cluster, name):
    return [each for each in cluster.pods(name) if "deletionTimestamp" not in each["metadata"]]


def hosts(cluster, name):
    return sorted(each["spec"]["nodeName"] for each in live_pods(cluster, name))


def wait_for_message(cluster, name, words):
    return cluster.wait_for(
        lambda: words in (status := cluster.status(name)).get("message", "") and status,
        what=f"{name} to say {words!r}",
    )


def wait_for_attempt(cluster, name, attempt):
    cluster.wait_for(lambda: cluster.status(name).get("attempt") == attempt, what=f"attempt {attempt}")
    return cluster.wait_for_phase(name, "Running")


def test_hosts_that_kube_scheduler_would_refuse_are_not_used(cluster):
    tainted, cordoned, unselected, shunned, no_cpu, no_memory, no_chips, good = GPUS
    cluster.kubectl("taint", "node", tainted, "team=other:NoSchedule")
    cluster.kubectl("taint", "node", good, "team=ours:NoSchedule", "slow=yes:PreferNoSchedule")
    cluster.kubectl("cordon", cordoned)
    cluster.kubectl("label", "node", *(name for name in GPUS if name != unselected), "disk=fast")
    cluster.apply(
        pod("cpu", "serve", no_cpu, containers=requesting({"cpu": "190"})),
        pod("memory", "serve", no_memory, containers=requesting({"memory": "2040Gi"})),
        pod("chips", "serve", no_chips, containers=requesting({"nvidia.com/gpu": "1"})),
    )
    cluster.kubectl("wait", "--for=condition=Ready", "pods", "--all")
    picky = {
        "containers": requesting({"cpu": "8", "memory": "64Gi"}),
        "nodeSelector": {"disk": "fast"},
        "affinity": affinity("kubernetes.io/hostname", "NotIn", [shunned]),
        "tolerations": [{"key": "team", "value": "ours"}],
    }
    cluster.apply(job("first", "train", "h100-8", pod=picky))
    cluster.wait_for_phase("first", "Running")
    assert hosts(cluster, "first") == [good]

    cluster.apply(job("second", "train", "h100-8", pod=picky))
    assert "0 free" in cluster.wait_for_phase("second", "Queued")["message"]
    assert cluster.pods("second") == []
    cluster.kubectl("delete", "pod", "chips")
    cluster.wait_for_phase("second", "Running")
    assert hosts(cluster, "second") == [no_chips]

    cluster.kubectl("cordon", good)
    cluster.apply(job("third", "train", "h100-8", pod=picky))
    cluster.kubectl("uncordon", cordoned)
    cluster.wait_for_phase("third", "Running")
    assert (hosts(cluster, "third"), cluster.status("first")["attempt"]) == ([cordoned], 1)


def test_jobs_share_a_host_only_if_its_cpus_suffice(cluster):
    hungry = {"containers": requesting({"cpu": "100"})}
    cluster.apply(*(job(name, "train", "h100-2", pod=hungry) for name in ("a", "b")))
    for name in ("a", "b"):
        assert cluster.wait_for_phase(name, "Running")["restarts"] == 0

    assert hosts(cluster, "a") != hosts(cluster, "b")
    assert [each["metadata"]["name"][:3] for each in cluster.items("pods")] == ["a-0", "b-0"]  # at first try


def test_pods_that_need_kube_scheduler_are_pinned_by_name(cluster):
    wants = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    cluster.apply(
        *(resource("v1", "PersistentVolumeClaim", name, spec=wants) for name in ("bound", "unbound"))
    )
    cluster.patch("pvc", "bound", {"status": {"phase": "Bound"}}, "--subresource=status")
    apart = [{"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "db"}}}]
    templates = {
        "claims": {"resourceClaims": [{"name": "imex", "resourceClaimTemplateName": "imex"}]},
        "apart": {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}},
        **{
            name: {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}
            for name in ("bound", "unbound", "absent")
        },
    }
    if os.environ.get(VERSION_VARIABLE) == "1.30":  # whose pods lack that field
        del templates["claims"]
    cluster.apply(*(job(name, "train", "h100-8", pod=template) for name, template in templates.items()))

    for name in templates.keys() - {"bound", "absent"}:
        cluster.wait_for_phase(name, "Running")
        spec = cluster.pods(name)[0]["spec"]
        required = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        by_name = {"key": "metadata.name", "operator": "In", "values": [spec["nodeName"]]}
        assert required["nodeSelectorTerms"] == [{"matchFields": [by_name]}]
        assert ("podAntiAffinity" in spec["affinity"]) == (name == "apart")
    cluster.wait_for_phase("bound", "Running")
    assert "affinity" not in cluster.pods("bound")[0]["spec"]
    assert wait_for_message(cluster, "absent", '"absent" not found')["reason"] == "Held"


def test_quota_with_room_for_five_of_eight_pods_leaves_no_half_gang(cluster):
    cluster.kubectl("create", "namespace", "thrifty")
    cluster.set_quota("few", {"pods": "5"}, "thrifty")
    cluster.apply(job("gang", "train", slices=2) | {"metadata": {"name": "gang", "namespace": "thrifty"}})

    def status():
        return cluster.status("gang", "msj", "-n=thrifty")

    cluster.wait_for(lambda: "8 of pods, but the ResourceQuota few has 5 left" in status().get("message", ""))
    cluster.wait_for(lambda: not cluster.pods("gang", "-n=thrifty"))
    assert (status()["phase"], status()["slices"], status()["attempt"]) == ("Queued", 0, 0)
    cluster.apply(job("other", "train", slices=2))
    cluster.wait_for_phase("other", "Running")

    cluster.kubectl("delete", "msj", "other")
    cluster.set_quota("few", {"pods": "100"}, "thrifty")
    cluster.wait_for(lambda: status()["phase"] == "Running")
    assert (status()["attempt"], status()["countedRestarts"]) == (1, 0)


def test_jobs_that_an_admission_policy_refuses_wait_without_pods_until_it_is_lifted(cluster):
    labels = "object.metadata.labels"
    rule = f"{labels}['{names.JOB_LABEL}'] == 'middle' && {labels}['{names.HOST_INDEX_LABEL}'] != '2'"
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    policy = {
        "matchConstraints": {"resourceRules": [pods]},
        "validations": [{"expression": rule, "message": "not today"}],
    }
    version, binding = "admissionregistration.k8s.io/v1", {"policyName": "no", "validationActions": ["Deny"]}
    cluster.apply(
        resource(version, "ValidatingAdmissionPolicy", "no", spec=policy),
        resource(version, "ValidatingAdmissionPolicyBinding", "no", spec=binding),
    )
    try:
        probe = ("run", "probe", "--image=unused", "--dry-run=server")
        cluster.wait_for(lambda: cluster.kubectl(*probe, check=False).returncode)
        cluster.apply(job("middle", "train"), job("outright", "train"))
        for name in ("middle", "outright"):
            assert wait_for_message(cluster, name, "not today")["phase"] == "Queued"
        cluster.wait_for(lambda: not cluster.items("pods"))
    finally:
        cluster.kubectl("delete", "validatingadmissionpolicybinding", "no")

    for name in ("middle", "outright"):
        assert cluster.wait_for_phase(name, "Running")["attempt"] == 1


def test_job_whose_pod_is_stuck_terminating_goes_on_elsewhere(cluster):
    cluster.apply(job("stuck", "train", pod=QUICK))
    cluster.wait_for_phase("stuck", "Running")
    first, name = hosts(cluster, "stuck"), cluster.pods("stuck")[0]["metadata"]["name"]
    cluster.patch("pod", name, {"metadata": {"finalizers": ["example.com/hold"]}})
    try:
        cluster.kubectl("delete", "pod", name, "--wait=false")
        wait_for_attempt(cluster, "stuck", 2)
        assert set(hosts(cluster, "stuck")).isdisjoint(first)
        cluster.apply(job("next", "train"))
        wait_for_message(cluster, "next", f"chips held by other pods ({first[0]})")
    finally:
        cluster.patch("pod", name, {"metadata": {"finalizers": None}})
    cluster.wait_for_phase("next", "Running")


def test_a_pool_that_a_quiet_job_has_left_stops_showing_as_held(cluster):
    cluster.apply(job("moved", "train"))
    cluster.wait_for_phase("moved", "Running")
    slow = cluster.pods("moved")[1]["metadata"]["name"]
    cluster.patch("pod", slow, {"metadata": {"finalizers": ["example.com/hold"]}})
    cluster.fail(hosts(cluster, "moved")[0])
    wait_for_attempt(cluster, "moved", 2)

    cluster.patch("pod", slow, {"metadata": {"finalizers": None}})

    cluster.wait_for(lambda: not view_record(cluster.status("moved")["placement"]).leaving)


def test_preemptor_does_not_wait_for_ever_for_a_pod_on_a_node_that_died_unnoticed(cluster):
    cluster.kubectl("create", "priorityclass", "high", "--value=10")
    cluster.apply(job("low", "train", slices=2, pod=QUICK))
    cluster.wait_for_phase("low", "Running")
    cluster.fail("v5e-16-0-1", silently=True)
    cluster.apply(job("high", "train", priorityClassName="high"))

    cluster.wait_for_phase("high", "Running")
    assert hosts(cluster, "high") == [f"v5e-16-1-{host}" for host in range(4)]


@pytest.mark.parametrize("reason", ["OutOfcpu", "SysctlForbidden"])
def test_host_whose_kubelet_rejects_a_pod_is_avoided_at_no_cost_to_the_job(cluster, reason):
    # No stand-in answers on these nodes, so the test can answer for one.
    silent = GPUS[:2]
    for name in silent:
        cluster.fail(name, silently=True)
    cluster.apply(
        job("turned", "train", "h100-8", pod={"affinity": affinity("kubernetes.io/hostname", "In", silent)})
    )
    [first] = cluster.wait_for(lambda: cluster.pods("turned"))
    status = {"phase": "Failed", "reason": reason, "message": "Pod was rejected: no"}
    cluster.patch("pod", first["metadata"]["name"], {"status": status}, "--subresource=status")
    [other] = set(silent) - {first["spec"]["nodeName"]}
    cluster.wait_for(lambda: hosts(cluster, "turned") == [other], timeout=30)

    cluster.repair(other)
    assert cluster.wait_for_phase("turned", "Running")["countedRestarts"] == 0
