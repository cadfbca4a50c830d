"""Jobs that are submitted together, and jobs that wait for others."""

import pytest

from tests.support.cluster import job

pytestmark = pytest.mark.slow

FLEET = "v5e-4=1"


def test_jobs_applied_together_start_in_order(cluster, tmp_path):
    order = tmp_path / "order"
    names = [f"x-{index}" for index in (1, 2, 10, 3, 11, 4)]
    # The first one's dry run takes longest, because its pod is large.
    bulk = {"x-1": {f"V{number}": number for number in range(3000)}}
    cluster.apply(
        *(
            job(name, f"echo {name} >> {order}", "v5e-4", env=bulk.get(name), agent="Disabled")
            for name in names
        )
    )
    for name in names:
        cluster.wait_for_phase(name, "Succeeded")
    assert order.read_text().split() == names


def test_predecessor_counts_after_its_deletion_and_a_change_of_leader(cluster):
    cluster.apply(job("evaluate", "true", "v5e-4", after=["prepare", "train"]))
    message = cluster.wait_for_phase("evaluate", "Queued")["message"]
    assert message == "waiting for prepare, train to succeed; prepare, train do not exist yet"

    cluster.apply(job("prepare", "true", "v5e-4", ttlSecondsAfterFinished=0))
    cluster.wait_for(lambda: cluster.get("msj", "prepare") is None)
    cluster.dev.stop("controller")
    cluster.dev.start("controller")
    cluster.apply(job("train", "true", "v5e-4"))
    cluster.wait_for_phase("evaluate", "Succeeded")

    cluster.apply(job("a", "true", "v5e-4", after=["b"]), job("b", "true", "v5e-4", after=["a"]))
    assert cluster.wait_for_phase("a", "Failed")["message"] == "spec.after makes a cycle: a after b after a"
    assert "spec.after[0]" in cluster.apply(job("c", "true", "v5e-4", after=["ns/a"]), check=False).stderr
