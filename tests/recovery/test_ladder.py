"""Each step of the recovery ladder, and each way in which a fault is noticed."""

import json
import signal

import psutil
import pytest

from tests.support.cluster import alive, job, priority_class
from tests.support.training import FORGETFUL, Training, causes, live_pods

pytestmark = pytest.mark.slow

FLEET = "v5e-4=3,v5e-16=2,gb200-12=1,trn2-16=2"
CLUSTER_OPTIONS = FORGETFUL


def hosts(workers):
    return [worker["host"] for worker in workers]


def blame(status):
    return causes(status), status["restarts"], status["countedRestarts"]


def test_recovery_begins_at_the_first_crash_though_a_sibling_ignores_sigterm(train):
    first, sibling = train.start(
        "--save-every=5", "--on-sigterm=ignore", slices=2, pod={"terminationGracePeriodSeconds": 600}
    )
    pods, stubborn = train.pods(), psutil.Process(sibling["pid"])
    train.until(lambda status: status.get("checkpointStep"))

    train.kill(first)

    workers = train.training(2)
    status = train.finish()
    assert not alive(stubborn)
    assert train.pods() == pods
    assert {worker["step"] for worker in workers} == {status["resumeStep"]}
    assert train.steps(1)[-1] - status["resumeStep"] <= 5
    assert blame(status) == (["Crash", "Completed"], 1, 1)


def test_a_warm_spare_takes_over_with_the_pod_that_it_already_has(train, cluster):
    first, second = train.start(slices=2, spareSlices=1)
    pods = train.pods()
    [spare] = pods.keys() - {first["host"], second["host"]}

    cluster.fail(first["host"])

    assert hosts(train.training(2)) == [spare, second["host"]]
    del pods[first["host"]]
    assert train.pods() == pods
    labelled = cluster.items("pods", "-l=sliceway.dev/slice-index=0")
    assert spare in [pod["spec"]["nodeName"] for pod in labelled]

    cluster.repair(first["host"])
    cluster.wait_for(lambda: first["host"] in train.pods(), what="a new spare")
    assert blame(train.finish()) == (["HostFault", "Completed"], 1, 0)


def test_a_spare_is_lent_to_a_lower_priority_and_taken_back_after_that_has_saved(train, cluster, tmp_path):
    cluster.apply(priority_class("high", 100))
    first, second = train.start(slices=2, spareSlices=1, priorityClassName="high")
    borrower = Training(cluster, tmp_path, "borrower")
    [lent] = hosts(borrower.start())
    assert lent not in train.pods()

    cluster.fail(second["host"])

    assert hosts(train.training(2)) == [first["host"], lent]
    evicted = cluster.wait_for_phase("borrower", "Queued")
    assert (evicted["preemptions"], evicted["checkpointStep"]) == (1, borrower.steps()[-1])


def test_under_any_only_the_failed_host_is_replaced(train, cluster):
    first, second = train.start(accelerator="gb200-8")
    pods = train.pods()

    cluster.fail(first["host"])

    replacement, survivor = hosts(train.training(2))
    assert survivor == second["host"] and train.pods()[survivor] == pods[survivor]
    assert replacement not in pods
    assert blame(train.finish()) == (["HostFault", "Completed"], 1, 0)


def test_a_job_with_nowhere_to_go_is_requeued_ahead_of_older_jobs(train, cluster):
    cluster.apply(job("older", "true", "v5e-4", suspend=True), job("holder", "exec sleep 1000", "v5e-4"))
    _, second = train.start(slices=2)
    cluster.patch("msj", "older", {"spec": {"suspend": False}})
    cluster.wait_for_phase("older", "Queued")

    cluster.fail(second["host"])

    assert second["host"] in cluster.wait_for_phase("train", "Queued")["message"]
    cluster.wait_for(lambda: cluster.status("older").get("blockedBy") == ["default/train"])
    cluster.kubectl("delete", "msj", "holder")
    train.training(2)
    assert cluster.status("older")["attempt"] == 0


def test_a_second_fault_during_recovery_causes_one_restart(train, cluster):
    """The first replacement's pod is held in an init container until its host has failed too."""
    gate = train.folder / "open"
    gate.touch()
    wait = {
        "name": "wait",
        "image": "unused",
        "command": ["sh", "-c", f"until ls {gate}; do sleep 0.1; done"],
    }
    [worker] = train.start(pod={"initContainers": [wait]})
    gate.unlink()

    cluster.fail(worker["host"])
    [second] = cluster.wait_for(lambda: train.pods().keys() - {worker["host"]})
    cluster.fail(second)
    [third] = cluster.wait_for(lambda: train.pods().keys() - {worker["host"], second})
    gate.touch()

    assert hosts(train.training(2)) == [third]
    assert blame(train.finish()) == (["HostFault", "Completed"], 1, 0)


def test_a_silent_host_is_left_behind_and_its_pod_cannot_rejoin(train, cluster):
    """The agent is frozen: its node stays Ready, and its pod and its worker stay too."""
    first, second = train.start(slices=2)
    stale = psutil.Process(second["pid"])
    agent = stale.parent()

    agent.suspend()
    try:
        workers = train.training(2)
    finally:
        agent.resume()

    assert workers[0]["host"] == first["host"] and workers[1]["host"] != second["host"]
    cluster.wait_for(lambda: not alive(stale) and len(cluster.pods("train")) == 2, what="the stale pod to go")
    status = train.finish()
    assert blame(status) == (["HostFault", "Completed"], 1, 0)
    assert status["attempts"][0]["message"] == f"the agent on host {second['host']} fell silent"
    assert len(train.journal("start")) == 4
    # A host is under suspicion until it has been seen to fail and recover.
    cluster.fail(second["host"])


def test_a_host_that_returns_sheds_its_old_pod_and_serves_another_job(train, cluster):
    first, _ = train.start(slices=2)
    cluster.fail(first["host"])
    train.training(2)
    assert len(cluster.pods("train")) == 3  # a dead kubelet never confirms the deletion

    cluster.repair(first["host"])

    cluster.apply(job("next", "true", "v5e-4"))
    cluster.wait_for_phase("next", "Succeeded")
    assert list(live_pods(cluster, "next")) == [first["host"]]
    assert len(cluster.pods("train")) == 2
    assert blame(train.finish()) == (["HostFault", "Completed"], 1, 0)


def test_deleting_one_pod_recreates_its_slice_and_restarts_the_gang_once(train, cluster):
    workers = train.start(accelerator="v5e-16", slices=2)
    before = train.pods()

    cluster.kubectl("delete", "pod", cluster.pods("train")[5]["metadata"]["name"], "--force", "--wait=false")

    train.training(2)
    assert [host for host, uid in train.pods().items() if uid != before[host]] == hosts(workers[4:])
    assert blame(train.finish()) == (["PodLost", "Completed"], 1, 0)


def test_a_worker_container_that_dies_is_replaced_and_counts_against_the_job(train, cluster):
    first, _ = train.start(slices=2, recovery={"maxRestarts": 1})

    psutil.Process(first["pid"]).parent().kill()
    first, _ = train.training(2)
    assert blame(train.status()) == (["Crash", None], 1, 1)
    psutil.Process(first["pid"]).parent().kill()

    assert cluster.wait_for_phase("train", "Failed")["reason"] == "MaxRestartsExceeded"


def test_a_frozen_worker_is_a_hang_whose_stacks_are_kept(train, cluster):
    _, second = train.start(slices=2)
    pods = train.pods()

    train.kill(second, signal.SIGSTOP)
    train.edit(recovery={"hangTimeout": "1s"})
    train.until(lambda status: status["restarts"])
    train.edit(recovery={"hangTimeout": "10m"})

    train.training(2)
    status = train.finish()
    assert blame(status) == (["Hang", "Completed"], 1, 1)
    stacks = status["lastFailure"]["stacks"]
    assert f"process {second['pid']} (stopped" in stacks and 'trainer.py", line' in stacks
    assert train.pods() == pods


def condition(kind, status):
    return {"status": {"conditions": [{"type": kind, "status": status, "reason": "Broken"}]}}


def test_a_lost_chip_and_the_vendors_health_signals_each_move_the_job(train, cluster):
    signals = [
        ("lost a chip", {"status": {"allocatable": {"aws.amazon.com/neuron": "15"}}}),
        ("NeuronHealth=True", condition("NeuronHealth", "True")),
        ("AcceleratedHardwareReady=False", condition("AcceleratedHardwareReady", "False")),
        (
            "deep-health-check-status=Failed",
            {"metadata": {"labels": {"sagemaker.amazonaws.com/deep-health-check-status": "Failed"}}},
        ),
    ]
    [worker] = train.start(accelerator="trn2-16", recovery={"maxRestarts": 0})
    for attempt, (words, change) in enumerate(signals, 1):
        host, healthy = worker["host"], cluster.get("node", worker["host"])["status"]
        cluster.kubectl("patch", "node", host, "--subresource=status", "-p", json.dumps(change))

        [worker] = train.training(attempt + 1)
        ended = train.status()["attempts"][attempt - 1]
        assert worker["host"] != host
        assert ended["cause"] == "HostFault" and words in ended["message"]
        cluster.patch("node", host, {"status": healthy}, "--subresource=status")


def test_a_host_whose_kubelet_rejects_the_pod_is_avoided(train, cluster):
    [worker] = train.start(accelerator="trn2-16", recovery={"maxRestarts": 0})
    rejection = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": "no healthy devices"}

    name = cluster.pods("train")[0]["metadata"]["name"]
    cluster.patch("pod", name, {"status": rejection}, "--subresource=status")

    assert hosts(train.training(2)) != [worker["host"]]
    assert "no healthy devices" in train.status()["attempts"][0]["message"]
    cluster.fail(worker["host"])  # ends the suspicion, as above
