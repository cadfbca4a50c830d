"""What real nodes do besides failing: shut down gracefully, and restart the daemons that describe them."""

import pytest

from tests.support.cluster import job
from tests.support.training import FORGETFUL, Training, causes

pytestmark = pytest.mark.slow

FLEET = "gb200-8=1,v5e-4=2,cpu-1=1"
CLUSTER_OPTIONS = FORGETFUL
RACK = "cloud.google.com/gce-topology-subblock"


@pytest.fixture
def train(cluster, tmp_path):
    return Training(cluster, tmp_path)


def test_a_graceful_node_shutdown_leaves_time_to_save(train, cluster):
    options = {"progress": {"logPattern": r"completed step: (\d+)"}, "recovery": {"maxRestarts": 0}}
    [worker] = train.start("--without-helper", "--on-sigterm=save-slowly", **options)

    cluster.notice(worker["host"], shutdown=30)

    [moved] = train.training(2)
    assert moved["host"] != worker["host"]
    assert moved["step"] == train.steps(1)[-1]


def test_a_gang_runs_on_while_chips_and_labels_vanish_even_under_a_new_leader(train, cluster):
    first, second = (worker["host"] for worker in train.start(accelerator="gb200-8"))
    cluster.apply(job("probe", "true", "gb200-4"))
    none = {"nvidia.com/gpu": "0"}

    def probe_says(words):
        cluster.wait_for(lambda: words in cluster.status("probe").get("message", ""), what=words)

    cluster.patch("node", second, {"status": {"capacity": none, "allocatable": none}}, "--subresource=status")
    probe_says("reports no chips")
    cluster.kubectl("label", "node", first, second, f"{RACK}-")
    probe_says("has lost a label")

    cluster.dev.stop("controller")
    cluster.dev.start("controller")
    reached = train.steps()[-1]
    status = train.until(lambda status: status["step"] > reached + 20)

    assert causes(status) == [None]
    assert causes(train.finish()) == ["Completed"]


def test_a_compile_pod_on_a_dead_node_is_replaced(cluster, tmp_path):
    command = ["sh", "-c", f"until [ -e {tmp_path}/go ]; do sleep 0.1; done"]
    cluster.apply(job("compiled", "true", "v5e-4", compile={"command": command}))
    [first] = cluster.wait_for(lambda: cluster.pods("compiled", "--field-selector=status.phase=Running"))

    cluster.fail(first["spec"]["nodeName"])
    (tmp_path / "go").touch()

    assert cluster.wait_for_phase("compiled", "Succeeded")["restarts"] == 0


def test_a_new_leader_lets_a_gang_on_a_node_that_is_shutting_down_save(train, cluster):
    [worker] = train.start()
    ready = {
        "type": "Ready",
        "status": "False",
        "reason": "KubeletNotReady",
        "message": "node is shutting down",
    }

    cluster.dev.stop("controller")
    cluster.patch("node", worker["host"], {"status": {"conditions": [ready]}}, "--subresource=status")
    cluster.dev.start("controller")

    train.training(2)
    assert causes(train.finish()) == ["Maintenance", "Completed"]
    assert train.lost_no_steps()
