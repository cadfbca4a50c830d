"""What a job costs the API server, counted by the server itself, on hollow nodes with hollow agents."""

from collections import Counter

import pytest

from benchmarks.scale.meter import writes
from tests.support.cluster import job

pytestmark = pytest.mark.slow

FLEET = "v5e-64=4"
CLUSTER_OPTIONS = {"hollow": True}
SLICES, HOSTS_PER_SLICE = 3, 16
HOSTS = SLICES * HOSTS_PER_SLICE


def written(cluster):
    return cluster.with_client(writes)


def to_pods(counts):
    return Counter({kind: count for kind, count in counts.items() if kind.endswith(" pods")})


def wait_for_attempt(cluster, name, attempt):
    """Returns the pods, once all of them run and every worker has been told to start."""
    uid = cluster.get("msj", name)["metadata"]["uid"]
    cluster.wait_for(lambda: cluster.dev.starts(uid)[:2] == (attempt, HOSTS), what=f"attempt {attempt}")

    def running():
        pods = [pod for pod in cluster.pods(name) if "deletionTimestamp" not in pod["metadata"]]
        return [pod["status"]["phase"] for pod in pods] == ["Running"] * HOSTS and pods

    return cluster.wait_for(running, what="its pods to run")


def versions(pods):
    return [(pod["metadata"]["uid"], pod["metadata"]["resourceVersion"]) for pod in pods]


def test_a_gang_costs_a_write_per_pod_a_restart_none_and_a_replacement_only_its_slice(cluster):
    before = written(cluster)
    cluster.apply(job("big", "unused", "v5e-64", slices=SLICES))
    first = wait_for_attempt(cluster, "big", 1)
    launched = written(cluster)
    assert to_pods(launched - before) == {"POST pods": HOSTS}
    assert (launched - before).total() <= HOSTS + 12

    cluster.dev.crash(first[20]["spec"]["nodeName"])
    assert versions(wait_for_attempt(cluster, "big", 2)) == versions(first)
    restarted = written(cluster)
    assert not to_pods(restarted - launched)
    assert (restarted - launched)["PUT multislicejobs/status"] <= 4

    cluster.fail(first[0]["spec"]["nodeName"])
    third = wait_for_attempt(cluster, "big", 3)
    cluster.wait_for(lambda: len(cluster.pods("big")) == HOSTS + 1, what="only the dead host's pod to stay")
    assert versions(third[HOSTS_PER_SLICE:]) == versions(first[HOSTS_PER_SLICE:])
    assert all(pod["spec"]["nodeName"].startswith("v5e-64-3-") for pod in third[:HOSTS_PER_SLICE])
    # Each live node confirms the controller's deletion with one of its own.
    expected = {"POST pods": HOSTS_PER_SLICE, "DELETE pods": 2 * HOSTS_PER_SLICE - 1}
    cluster.wait_for(lambda: to_pods(written(cluster) - restarted).total() >= sum(expected.values()))
    assert to_pods(written(cluster) - restarted) == expected


def test_a_hollow_job_compiles_outlives_its_controller_and_ends_its_pods_when_cancelled(cluster):
    extras = {"compile": {"command": ["unused"]}, "checkpoint": {"dir": "/unused"}}
    cluster.apply(job("whole", "unused", "v5e-64", **extras))
    cluster.wait_for_phase("whole", "Running")
    before = written(cluster)

    cluster.dev.wire_agents("separate")
    cluster.dev.stop("controller")
    cluster.dev.start("controller")
    cluster.dev.crash(cluster.pods("whole")[-1]["spec"]["nodeName"])
    cluster.wait_for(lambda: cluster.status("whole")["attempt"] == 2, what="a restart")
    cluster.dev.wire_agents("shared")

    cluster.patch("msj", "whole", {"spec": {"cancel": True}})
    cluster.wait_for_phase("whole", "Cancelled")
    ended = ["Succeeded"] + ["Failed"] * HOSTS_PER_SLICE
    cluster.wait_for(lambda: [pod["status"]["phase"] for pod in cluster.pods("whole")] == ended)
    assert not to_pods(written(cluster) - before)
