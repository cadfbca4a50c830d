"""Serving pods in a cluster, with the real kube-controller-manager. The fixture resets it after each test."""

from urllib.request import urlopen

import pytest
import yaml

from tests.support.cluster import job, queue
from tests.support.commands import sliceway
from tests.support.serving import ElasticJax, condition, deployment, group_pod, is_ready, lone_pod, template

pytestmark = pytest.mark.slow

FLEET = "v5e-4=4,v5e-16=1"


def pods_of(cluster, name):
    return cluster.items("pods", f"-l=app={name}")


def wait_until_ready(cluster, name, count):
    def ready():
        pods = pods_of(cluster, name)
        return len(pods) == count and all(map(is_ready, pods)) and pods

    return cluster.wait_for(ready, what=f"{count} ready pods of {name}")


def wait_until_told(cluster, name, words):
    def told():
        pods = pods_of(cluster, name)
        return next((pod for pod in pods if words in condition(pod, "PodScheduled").get("message", "")), None)

    return cluster.wait_for(told, what=f"a pod of {name} to be told {words!r}")


def test_rollout_at_full_quota_says_why_it_waits_and_finishes_once_a_replica_may_go(cluster):
    surge = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    probed = template("chat", main={"readinessProbe": {"exec": {"command": ["true"]}, "periodSeconds": 1}})
    cluster.apply(queue("serving", quota={"v5e": 8}, limit={"v5e": 8}))
    cluster.apply(deployment("chat", 2, probed, strategy=surge))
    old = {pod["metadata"]["uid"] for pod in wait_until_ready(cluster, "chat", 2)}

    cluster.kubectl("set", "env", "deployment/chat", "MODEL=newer")
    waiting = wait_until_told(cluster, "chat", "maxUnavailable")
    assert condition(waiting, "PodScheduled")["reason"] == "AtLimit"

    cluster.patch("deployment", "chat", {"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": 1}}}})
    cluster.wait_for(lambda: not old & {pod["metadata"]["uid"] for pod in pods_of(cluster, "chat")})
    wait_until_ready(cluster, "chat", 2)


def test_group_keeps_the_slice_of_its_leader_through_a_change_of_leader(cluster):
    cluster.apply(queue("serving", quota={"v5e": 16}), group_pod("big", 0, 4, "v5e-16"))
    wait_until_ready(cluster, "big", 1)
    cluster.dev.stop("controller", kill=True)
    cluster.kubectl("label", "pod", "big-0", "--overwrite", "sliceway.dev/queue=elsewhere")
    cluster.apply(job("rival", "exec sleep 1000", "v5e-16"))
    cluster.dev.start("controller")
    cluster.wait_for(lambda: cluster.status("rival").get("blockedBy") == ["default/big-0"])

    cluster.apply(*(group_pod("big", rank, 4, "v5e-16") for rank in (3, 1, 2)))
    pods = wait_until_ready(cluster, "big", 4)
    assert [pod["spec"]["nodeName"] for pod in pods] == [f"v5e-16-0-{rank}" for rank in range(4)]
    cluster.wait_for(lambda: cluster.status("serving", "queue").get("used") == {"v5e": 16})

    cluster.kubectl("delete", "pods", "-l=app=big", "--wait=false")
    cluster.wait_for_phase("rival", "Running")


def test_borrowing_replicas_are_evicted_only_where_no_disruption_budget_forbids_it(cluster):
    cluster.apply(queue("serving"), queue("owner", quota={"v5e": 16}))
    cluster.apply(deployment("guarded", 3), deployment("guest", 1))
    guarded = {pod["metadata"]["uid"] for pod in wait_until_ready(cluster, "guarded", 3)}
    wait_until_ready(cluster, "guest", 1)
    cluster.kubectl("create", "pdb", "guarded", "--selector=app=guarded", "--min-available=3")
    cluster.wait_for(lambda: cluster.status("guarded", "pdb").get("currentHealthy") == 3)

    def shows(*lines):
        with urlopen(cluster.dev.endpoints["metrics"]) as reply:
            metrics = reply.read().decode()
        return all(line in metrics for line in lines)

    cluster.apply(job("first", "exec sleep 1000", "v5e-4", queue="owner"))
    cluster.wait_for_phase("first", "Running")
    cluster.apply(job("second", "exec sleep 1000", "v5e-4", queue="owner"))
    waits = 'sliceway_replicas{namespace="default",queue="serving",service="guest",stage="Queued"} 1.0'
    cluster.wait_for(lambda: shows('sliceway_replica_evictions_total{result="refused"}', waits))
    assert {pod["metadata"]["uid"] for pod in pods_of(cluster, "guarded") if is_ready(pod)} == guarded


def test_budget_too_small_for_two_preemptors_lets_one_start(cluster):
    cluster.apply(queue("serving"), queue("owner", quota={"v5e": 16}), deployment("guarded", 4))
    wait_until_ready(cluster, "guarded", 4)
    cluster.kubectl("create", "pdb", "guarded", "--selector=app=guarded", "--min-available=3")
    cluster.wait_for(lambda: cluster.status("guarded", "pdb").get("disruptionsAllowed") == 1)

    cluster.dev.stop("controller")  # so that both evict in one decision, as after every refusal
    cluster.apply(*(job(name, "exec sleep 1000", "v5e-4", queue="owner") for name in ("first", "second")))
    cluster.dev.start("controller")
    cluster.wait_for(lambda: any(cluster.status(n).get("phase") == "Running" for n in ("first", "second")))
    assert sum(map(is_ready, pods_of(cluster, "guarded"))) == 3


def test_group_is_evicted_whole_or_not_at_all(cluster):
    cluster.apply(queue("serving"), queue("owner", quota={"v5e": 32}))
    cluster.apply(*(group_pod("big", rank, 4, "v5e-16") for rank in range(4)))
    wait_until_ready(cluster, "big", 4)
    cluster.kubectl("create", "pdb", "big", "--selector=app=big", "--min-available=3")
    cluster.wait_for(lambda: cluster.status("big", "pdb").get("disruptionsAllowed") == 1)

    cluster.apply(job("owner", "exec sleep 1000", "v5e-16", queue="owner"))
    [event, *_] = cluster.wait_for(
        lambda: cluster.items("events", "--field-selector=reason=EvictionRefused,involvedObject.name=big-0")
    )
    assert "PodDisruptionBudget big lets 1 of its pods go, and 4 would have to" in event["message"]
    cluster.wait_for(lambda: "eviction was refused" in cluster.status("owner").get("message", ""))
    assert list(map(is_ready, pods_of(cluster, "big"))) == [True] * 4

    cluster.kubectl("delete", "pdb/big")
    cluster.dev.stop("controller")  # a new leader asks again at once
    cluster.dev.start("controller")
    cluster.wait_for_phase("owner", "Running")
    assert not pods_of(cluster, "big")


def test_statefulset_rolls_out_at_its_limit_and_the_commands_show_it(cluster, monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
    cluster.apply(queue("serving", quota={"v5e": 8}, limit={"v5e": 8}))
    cluster.apply(deployment("chat", 2) | {"kind": "StatefulSet"})
    old = {pod["metadata"]["uid"] for pod in wait_until_ready(cluster, "chat", 2)}
    cluster.kubectl("set", "env", "statefulset/chat", "MODEL=newer")
    cluster.wait_for(lambda: not old & {pod["metadata"]["uid"] for pod in pods_of(cluster, "chat")})
    wait_until_ready(cluster, "chat", 2)
    cluster.kubectl("scale", "statefulset/chat", "--replicas=3")
    wait_until_told(cluster, "chat", "limit")
    cluster.apply(job("wide", "true", "v5e-4", slices=3))
    cluster.wait_for(lambda: cluster.status("wide").get("blockedBy"))

    fleet = sliceway("fleet").rows
    assert ["default/chat", "serving", "v5e-4", "2", "0", "1", "8"] in fleet
    assert ["v5e-4", "4", "4", "16", "8", "8", "0"] in fleet
    for name in ("chat", "statefulset/chat", "default/chat"):
        assert sliceway("explain", name).out.startswith("chat: 2 of 3 serving replicas ready")
    explained = sliceway("explain", "pod/chat-2", "-o", "json").json
    assert [(each["name"], each["reason"]) for each in explained["replicas"]] == [("chat-2", "AtLimit")]
    assert "raise the limit of queue serving" in explained["remedies"][0]["text"]
    assert "has no pod with schedulerName" in sliceway("explain", "deployment/absent").err
    blockers = sliceway("explain", "wide", "-o", "json").json["blockers"]
    assert {(each["phase"], each["chips"]) for each in blockers} == {("Serving", 4)}

    (scenario := tmp_path / "now.yaml").write_text(sliceway("snapshot").out)
    [service] = yaml.safe_load(scenario.read_text())["services"]
    assert (service["name"], service["replicas"]) == ("chat", [{"at": "0s", "count": 3}])


def test_each_pod_that_cannot_be_placed_says_why_and_hurts_no_other(cluster):
    claim = [{"name": "weights", "persistentVolumeClaim": {"claimName": "absent"}}]
    cases = {
        "v5e-5": lone_pod("illegal", accelerator="v5e-5"),
        "needs a LeaderWorkerSet with size: 4": lone_pod("lonely", accelerator="v5e-16"),
        "namespace": lone_pod("intruder", queue="private"),
        "not tolerated": lone_pod("intolerant", tolerations=[]),
        "its claim absent": lone_pod("claimant", volumes=claim),
    }
    chosen = lone_pod("choosy", nodeSelector={"kubernetes.io/hostname": "v5e-4-2-0"})
    cluster.apply(queue("serving"), queue("private", namespaces=["other"]), *cases.values(), chosen)

    assert wait_until_ready(cluster, "choosy", 1)[0]["spec"]["nodeName"] == "v5e-4-2-0"
    for words, pod in cases.items():
        assert "nodeName" not in wait_until_told(cluster, pod["metadata"]["name"], words)["spec"]

    cluster.kubectl("label", "pod", "illegal", "--overwrite", "sliceway.dev/accelerator=v5e-4")
    wait_until_ready(cluster, "illegal", 1)


def test_jax_job_shrinks_for_a_deployment_with_no_step_lost_and_grows_back(cluster, tmp_path):
    cluster.apply(queue("serving", quota={"v5e": 12}), deployment("peak", 1))
    wait_until_ready(cluster, "peak", 1)
    training = ElasticJax(cluster, tmp_path, slices=3)
    full = training.wait_for_steps(slices=3)

    cluster.kubectl("scale", "deployment/peak", "--replicas=3")
    wait_until_ready(cluster, "peak", 3)
    shrunk = training.wait_for_steps(slices=1, after_attempt=full)

    cluster.kubectl("scale", "deployment/peak", "--replicas=1")
    training.wait_for_steps(slices=3, after_attempt=shrunk)
    assert training.lost_no_steps()
    assert cluster.status(training.name)["attempts"][0]["cause"] == "Shrunk"
