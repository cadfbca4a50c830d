"""Trees of queues, past use and moves, through a real API server."""

import pytest

from tests.support.cluster import job, queue
from tests.support.training import Training, causes

pytestmark = pytest.mark.slow

FLEET = "h100-8=2"
CLUSTER_OPTIONS = {"config": {"defragment": True, "fairShare": {"halfLife": "7d"}}}
SLEEP = "exec sleep 1000"


def wait_for_queue(cluster, name, holds):
    return cluster.wait_for(lambda: holds(status := cluster.status(name, "queue")) and status, what=name)


def test_a_missing_parent_is_reported_and_then_its_limit_binds(cluster):
    cluster.apply(queue("team", parent="org"), job("first", SLEEP, "h100-8", queue="team"))
    wait_for_queue(cluster, "team", lambda status: "org, does not exist" in status.get("message", ""))
    assert "org, does not exist" in " ".join(cluster.sliceway("fleet").stderr.split())
    assert "left out: queue team" in cluster.sliceway("snapshot").stdout

    cluster.apply(queue("org", limit={"h100": 8}))
    cluster.wait_for_phase("first", "Running")
    cluster.apply(job("second", SLEEP, "h100-8", queue="team"))
    cluster.wait_for(lambda: cluster.status("second").get("reason") == "AtLimit")
    org = wait_for_queue(cluster, "org", lambda status: status.get("waiting") == status.get("running") == 1)
    assert org["used"] == {"h100": 8}
    wait_for_queue(cluster, "team", lambda status: "message" not in status)
    assert "kubectl patch queues.sliceway.dev org" in cluster.sliceway("explain", "second").stdout


def test_past_use_orders_the_queues_under_a_new_leader(cluster):
    cluster.apply(queue("heavy"), queue("light"), job("earlier", "sleep 1", "h100-8", queue="heavy"))
    cluster.wait_for_phase("earlier", "Succeeded")
    wait_for_queue(cluster, "heavy", lambda status: [e["chips"] for e in status.get("pastUse", ())] == [0])

    cluster.dev.stop("controller")
    cluster.dev.start("controller")
    for name, spec in (("blocker", {}), ("older", {"queue": "heavy"}), ("newer", {"queue": "light"})):
        cluster.apply(job(name, SLEEP, "h100-8", slices=2, **spec))
        cluster.wait_for_phase(name, "Queued" if spec else "Running")
    wait_for_queue(cluster, "light", lambda status: status.get("waiting"))
    cluster.kubectl("delete", "msj", "blocker")

    cluster.wait_for_phase("newer", "Running")
    assert cluster.status("older")["phase"] == "Queued"


def test_a_job_moves_for_a_larger_one_and_loses_no_step(cluster, tmp_path):
    cluster.apply(job("fixed", SLEEP, "h100-4"), job("filler", SLEEP, "h100-4"))
    for name in ("fixed", "filler"):
        cluster.wait_for_phase(name, "Running")
    mover = Training(cluster, tmp_path)
    mover.start(accelerator="h100-4")
    cluster.kubectl("delete", "msj", "filler")

    cluster.apply(job("large", SLEEP, "h100-8"))

    cluster.wait_for_phase("large", "Running")
    mover.training(2)
    assert list(mover.pods()) == [cluster.pods("fixed")[0]["spec"]["nodeName"]]
    assert (causes(mover.status())[0], mover.lost_no_steps()) == ("Moved", True)
    cluster.wait_for(lambda: cluster.items("events", "--field-selector=reason=Moved"))
