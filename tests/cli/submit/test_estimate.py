"""`submit --estimate`, `expectedStart`, submit's warnings and `-l`, on a dev cluster."""

import json
import time

import pytest

from sliceway.api.names import parse_time
from tests.support.cluster import job, priority_class, queue
from tests.support.commands import sliceway
from tests.support.serving import condition, is_ready, lone_pod

pytestmark = pytest.mark.slow

FLEET = "v5e-4=2"
HOUR = 3600


@pytest.fixture(autouse=True)
def use_cluster(cluster, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))


def submit(name, *flags, **spec):
    return sliceway("submit", "-", *flags, input=json.dumps(job(name, "exec sleep 1000", "v5e-4", **spec)))


def estimate(name, *flags, **spec):
    return submit(name, "--estimate", "-o", "json", *flags, **spec).json["jobs"]


def hours_until(moment):
    return moment and round((parse_time(moment) - time.time()) / HOUR)


def test_an_estimate_and_every_expected_start_follow_from_the_time_limits(cluster):
    [alone] = estimate("alone", slices=2)
    assert (alone["waitSeconds"], alone["slices"]) == (0, 2), alone["message"]

    submit("running", slices=2, timeLimit="1h")
    cluster.wait_for_phase("running", "Running")
    submit("sweep", "--array", "0-2", slices=2, timeLimit="2h")
    members = [f"sweep-{index}" for index in range(3)]
    cluster.wait_for(
        lambda: [hours_until(cluster.status(each).get("expectedStart")) for each in members] == [1, 3, 5]
    )

    later = estimate("later", "--array", "0-2", timeLimit="1h")
    assert [hours_until(each["expectedStart"]) for each in later] == [7, 7, 8]
    [follower] = estimate("follower", "--after", "sweep")
    assert hours_until(follower["expectedStart"]) == 7
    cluster.apply(priority_class("high", 100))
    [urgent] = estimate("urgent", priorityClassName="high")
    assert (urgent["waitSeconds"], urgent["evicts"]) == (0, ["default/running"])
    said = submit("huge", "--estimate", slices=3).out
    assert "huge cannot start: needs 3 x v5e-4" in said and "no host fails" in said
    assert len(cluster.items("msj")) == 4

    assert sliceway("suspend", "-l", "sliceway.dev/array=sweep", "--wait").out.count("suspended") == 3
    assert [hours_until(each["expectedStart"]) for each in estimate("next")] == [1]
    assert sliceway("cancel", "sweep-1", "--wait").code == 0
    assert sliceway("resume", "-l", "sliceway.dev/array=sweep").out == "sweep-0 resumed\nsweep-2 resumed\n"
    cancelled = sliceway("cancel", "-l", "sliceway.dev/array=sweep", "-o", "json").json["items"]
    assert [each["metadata"]["name"] for each in cancelled] == ["sweep-0", "sweep-2"]
    assert cluster.status("running")["phase"] == "Running"


def test_an_estimate_counts_bound_and_waiting_replicas_and_names_those_that_it_would_evict(cluster, tmp_path):
    cluster.apply(queue("serving", quota={"v5e": 4}), queue("owner", quota={"v5e": 4}))
    cluster.apply(lone_pod("chat"), lone_pod("picky", nodeSelector={"no": "such-node"}))
    cluster.wait_for(lambda: is_ready(cluster.get("pod", "chat")))
    assert [each["waitSeconds"] for each in estimate("small", "--array", "0-1")] == [0, None]

    cluster.apply(lone_pod("guest"))
    cluster.wait_for(lambda: is_ready(cluster.get("pod", "guest")))
    [owner] = estimate("owner", queue="owner")
    assert owner["waitSeconds"] == 0 and owner["evicts"] in (["default/chat"], ["default/guest"])
    assert "serving keeps its present replicas (3)" in submit("owner", "--estimate").out

    cluster.kubectl("delete", "pod", "guest", "picky")
    submit("running", queue="owner", timeLimit="1h")
    cluster.wait_for_phase("running", "Running")
    assert hours_until(estimate("next", queue="serving")[0]["expectedStart"]) == 1
    cluster.apply(lone_pod("waits"))
    cluster.wait_for(lambda: condition(cluster.get("pod", "waits"), "PodScheduled"))
    assert estimate("next", queue="serving")[0]["expectedStart"] is None

    token = cluster.token("viewer")
    cluster.kubectl("apply", "-f", "manifests/user-roles.yaml")
    for role in ("sliceway-view-fleet", "sliceway-edit"):
        cluster.kubectl(
            "create", "clusterrolebinding", role, f"--clusterrole={role}", "--serviceaccount=default:viewer"
        )
    viewer = ("--kubeconfig", cluster.kubeconfig_with(tmp_path / "viewer", {"token": token}))
    cluster.wait_for(lambda: "pods that you may not list" in submit("next", "--estimate", *viewer).out)


def test_submit_warns_of_a_missing_queue_or_priority_class():
    done = submit("early", queue="nobody", priorityClassName="nothing")
    assert (done.code, done.out) == (0, "early submitted\n")
    assert "warning: the queue 'nobody' does not exist" in done.err.replace('"', "'")
    assert "warning: the PriorityClass 'nothing' does not exist" in done.err.replace('"', "'")
    assert submit("plain", suspend=True).err == ""
