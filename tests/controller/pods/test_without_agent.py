"""`agent: Disabled`: pods are born with their variables, and every restart makes new ones."""

import pytest

from sliceway.api import names
from tests.support.cluster import container, job, variables

pytestmark = pytest.mark.slow

FLEET = "v5e-16=3"
CLUSTER_OPTIONS = {"config": {"lease": {"duration": "3s"}}}


def attempts(cluster, name):
    return {variables(pod)["SLICEWAY_ATTEMPT"] for pod in cluster.pods(name)}


def test_peers_are_named_through_one_headless_service_per_slice(cluster):
    cluster.apply(job("plain", "echo rank $SLICEWAY_RANK", slices=2, agent="Disabled"))
    cluster.wait_for_phase("plain", "Succeeded")

    pods, services = cluster.pods("plain"), cluster.items("services", f"-l={names.JOB_LABEL}=plain")
    peers = [f"{pod['spec']['hostname']}.{pod['spec']['subdomain']}" for pod in pods]
    assert [service["spec"]["clusterIP"] for service in services] == ["None", "None"]
    assert len(set(peers)) == 8
    for rank, pod in enumerate(pods):
        service, env = services[rank // 4], variables(pod)
        assert pod["spec"]["subdomain"] == service["metadata"]["name"]
        assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
        assert env["TPU_WORKER_HOSTNAMES"].split(",") == peers[rank // 4 * 4 :][:4]
        assert env["MEGASCALE_COORDINATOR_ADDRESS"] == peers[0]
        assert not any(name.startswith("SLICEWAY_AGENT") for name in env)
        assert cluster.logs(pod) == f"rank {rank}\n"

    cluster.kubectl("delete", "msj", "plain")
    cluster.wait_for(lambda: not cluster.items("services,pods", f"-l={names.JOB_LABEL}=plain"))


def test_crashes_recreate_every_pod_until_max_restarts(cluster):
    crash = "[ $SLICEWAY_RANK = 1 ] || exec sleep 1000; echo no cheese; exit 7"
    cluster.apply(job("crash", crash, agent="Disabled", recovery={"maxRestarts": 1}))

    status = cluster.wait_for_phase("crash", "Failed")
    assert (status["attempt"], status["countedRestarts"], attempts(cluster, "crash")) == (2, 1, {"2"})
    assert (status["firstFailure"]["rank"], status["firstFailure"]["exitCode"]) == (1, 7)
    assert "no cheese" in status["message"]
    cluster.wait_for(lambda: {pod["status"]["phase"] for pod in cluster.pods("crash")} == {"Failed"})


def test_sidecar_neither_decides_the_outcome_nor_outlives_the_job(cluster):
    containers = [container("true"), container("exec sleep 1000", name="sidecar")]
    cluster.apply(job("pair", "", agent="Disabled", pod={"containers": containers}))

    cluster.wait_for_phase("pair", "Succeeded")
    cluster.wait_for(lambda: all(pod["status"]["phase"] != "Running" for pod in cluster.pods("pair")))


def test_attempt_number_is_not_reused_after_a_launch_in_which_only_some_workers_ran(cluster):
    cluster.fail("v5e-16-0-3", silently=True)
    cluster.apply(job("half", "echo ran; exec sleep 1000", agent="Disabled"))
    cluster.wait_for(lambda: any(map(cluster.logs, cluster.pods("half")[:3])))
    cluster.fail("v5e-16-0-3")

    assert cluster.wait_for_phase("half", "Running")["attempt"] == 2
    running = [pod for pod in cluster.pods("half") if "deletionTimestamp" not in pod["metadata"]]
    assert [variables(pod)["SLICEWAY_ATTEMPT"] for pod in running] == ["2"] * 4


def test_pods_survive_a_change_of_leader_which_then_sees_them_end(cluster, tmp_path):
    wait = f"until [ -e {tmp_path}/end ]; do sleep 0.2; done"
    cluster.apply(job("steady", "exec sleep 1000", agent="Disabled"), job("ends", wait, agent="Disabled"))
    for name in ("steady", "ends"):
        cluster.wait_for_phase(name, "Running")
    before = cluster.pods("steady")

    cluster.dev.stop("controller")
    (tmp_path / "end").touch()
    cluster.wait_for(lambda: {pod["status"]["phase"] for pod in cluster.pods("ends")} == {"Succeeded"})
    cluster.dev.start("controller")

    assert cluster.wait_for_phase("ends", "Succeeded")["attempt"] == 1
    assert cluster.pods("steady") == before
