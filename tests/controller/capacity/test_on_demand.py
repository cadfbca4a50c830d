"""Nodes on demand, against the stand-in autoscaler. tests/scheduler/capacity has the rules themselves."""

from urllib.request import urlopen

import pytest

from sliceway.api import names
from sliceway.api.job import MultisliceJobSpec
from sliceway.controller.config import Config
from sliceway.devcluster.standin.autoscaler.settings import BEST_EFFORT, POOL_LABEL, QUEUED, capacity
from sliceway.operations.forecast import ClusterState, NewJob, estimate, read_state
from tests.support.cluster import job
from tests.support.training import Training

pytestmark = pytest.mark.slow

SYSTEM = f"-n={names.SYSTEM_NAMESPACE}"
# Each family is asked for in its own way. Every slice has two hosts.
PODS, REQUESTS, IN_QUEUE = "v5e-8", "v6e-8", "v5p-16"
QUICK = {"delay": 0, "idle": 600, "booking": 600}
FLEET = ""
CLUSTER_OPTIONS = {
    "on_demand": f"{PODS}=4,{REQUESTS}=4,{IN_QUEUE}=4,trn2-32=2,gb200-8=2,gb200-16=2",
    "config": {
        "capacity": [
            *capacity(f"{PODS}=2"),
            *capacity(f"{REQUESTS}=2,trn2-32=1", BEST_EFFORT),
            *capacity(f"{IN_QUEUE}=2,gb200-8=1", QUEUED),
            *capacity("gb200-16=1"),
        ]
    },
}


@pytest.fixture
def cluster(module_cluster):
    """Every test must end with no request, placeholder or rented node left over."""
    module_cluster.dev.autoscaler(**QUICK)
    yield module_cluster
    module_cluster.kubectl("delete", "msj", "--all")
    module_cluster.wait_for(lambda: not asked(module_cluster), what="the requests to go")
    module_cluster.dev.autoscaler(idle=0)
    module_cluster.wait_for(
        lambda: not module_cluster.dev.rented() and not rented(module_cluster), what="the nodes to go"
    )


def asked(cluster, kinds="pods,podtemplates,provisioningrequests"):
    return cluster.items(kinds, SYSTEM, f"-l={names.PLACEHOLDER_LABEL}")


def rented(cluster):
    return {node["metadata"]["name"] for node in cluster.items("nodes", f"-l={POOL_LABEL}")}


def metrics(cluster):
    with urlopen(cluster.dev.endpoints["metrics"]) as reply:
        return reply.read().decode()


def held(cluster):
    return {pod["spec"]["nodeName"] for pod in asked(cluster, "pods") if "nodeName" in pod["spec"]}


def wait_to_say(cluster, name, *words):
    def status():
        found = cluster.status(name)
        return all(word in found.get("message", "") for word in words) and found

    return cluster.wait_for(status, what=f"{name} to say {words}")


def runs_on(cluster, name, slices):
    def status():
        found = cluster.status(name)
        return found.get("phase") == "Running" and found["slices"] == slices and found

    return cluster.wait_for(status, what=f"{name} to run on {slices} slices")


@pytest.mark.parametrize("accelerator", [PODS, REQUESTS])
def test_job_compiles_gets_nodes_loses_a_slice_gets_another_and_finishes(cluster, tmp_path, accelerator):
    run = Training(cluster, tmp_path, f"whole-{accelerator}")
    compiled = tmp_path / "compiled"
    compile_ = {"command": ["sh", "-c", f"until [ -e {compiled} ]; do sleep 0.1; done"]}
    size = {"accelerator": accelerator, "slices": 2, "minSlices": 1}
    cluster.apply(run.manifest("--save-every", 5, compile=compile_, **size))
    cluster.wait_for_phase(run.name, "Compiling")
    assert not asked(cluster)
    assert not cluster.dev.rented()

    compiled.touch()
    assert len(run.training(1)) == 4
    cluster.wait_for(lambda: any(run.checkpoints.glob("*/done")), what="a checkpoint")
    cluster.dev.autoscaler(**QUICK | {"delay": 600})
    lost = cluster.pods(run.name)[-1]["spec"]["nodeName"]
    cluster.dev.revoke(lost)
    assert len(run.training(2)) == 2
    assert run.steps(2)[0] > 1
    wait_to_say(cluster, run.name, "asking capacity", "for 1 since")

    cluster.dev.autoscaler(**QUICK)
    assert len(run.training(3)) == 4
    assert run.finish()["countedRestarts"] == 0
    assert lost not in rented(cluster)
    cluster.dev.autoscaler(idle=0)
    cluster.wait_for(lambda: not asked(cluster) and not rented(cluster), what="the nodes to go")


@pytest.mark.parametrize("accelerator", [PODS, REQUESTS])
def test_idle_nodes_that_sliceway_cannot_use_do_not_answer_a_request(cluster, accelerator):
    cluster.apply(job("first", "true", accelerator))
    cluster.wait_for_phase("first", "Succeeded")
    useless = rented(cluster)
    # To an autoscaler this pool is Ready and empty.
    cluster.kubectl("annotate", "node", min(useless), f"{names.QUARANTINE_ANNOTATION}=2999-01-01T00:00:00Z")
    cluster.wait_for(lambda: "sliceway_quarantined_hosts 1" in metrics(cluster), what="the quarantine")
    cluster.apply(job("second", "exec sleep 1000", accelerator))
    runs_on(cluster, "second", 1)
    assert useless.isdisjoint(pod["spec"]["nodeName"] for pod in cluster.pods("second"))
    cluster.wait_for(lambda: not asked(cluster), what="the markers to go")


def test_placeholders_have_the_selectors_that_gke_demands_and_go_with_a_cancelled_job(cluster):
    cluster.dev.autoscaler(**QUICK | {"delay": 600})
    cluster.apply(job("unwanted", "true", PODS))
    wait_to_say(cluster, "unwanted", "TriggeredScaleUp")
    assert asked(cluster, "pods")[0]["spec"]["nodeSelector"] == {
        "cloud.google.com/gke-tpu-accelerator": "tpu-v5-lite-podslice",
        "cloud.google.com/gke-tpu-topology": "2x4",
        POOL_LABEL: PODS,
    }
    cluster.sliceway("cancel", "unwanted")
    cluster.wait_for(lambda: not asked(cluster), what="its placeholders to go")


def test_early_slice_outlives_scale_down_and_a_leader_while_a_stock_out_is_explained(cluster):
    cluster.dev.autoscaler(**QUICK | {"stock": 1})
    cluster.apply(job("early", "exec sleep 1000", PODS, slices=2))
    status = wait_to_say(cluster, "early", "holds 1", "asking capacity[0] for 1 since", "run out")
    assert (status["phase"], status["reason"]) == ("Queued", "Provisioning")
    assert "run out" in " ".join(cluster.sliceway("explain", "early").stdout.split())

    def settled():
        pods = asked(cluster, "pods")
        is_bound = sorted("nodeName" in pod["spec"] for pod in pods)
        return is_bound == [False, False, True, True] and {pod["metadata"]["uid"] for pod in pods}

    uids = cluster.wait_for(settled, what="two holders and two placeholders")
    nodes = held(cluster)
    cluster.dev.autoscaler(**QUICK | {"stock": 1, "idle": 0})
    cluster.dev.stop("controller")
    cluster.dev.start("controller")
    assert settled() == uids

    cluster.dev.autoscaler(**QUICK)
    runs_on(cluster, "early", 2)
    assert nodes < {pod["spec"]["nodeName"] for pod in cluster.pods("early")}
    cluster.wait_for(lambda: not asked(cluster), what="the holders to go")


def test_provisioned_is_not_believed_and_a_new_leader_removes_a_deleted_jobs_requests(cluster):
    cluster.dev.autoscaler(**QUICK | {"delay": 600})
    cluster.apply(job("promised", "true", REQUESTS, slices=2))
    assert wait_to_say(cluster, "promised", "CapacityIsProvisioned")["phase"] == "Queued"
    cluster.wait_for(
        lambda: len(asked(cluster, "provisioningrequests")) == 2, what="a request for each slice"
    )
    for request in asked(cluster, "provisioningrequests"):
        assert [each["count"] for each in request["spec"]["podSets"]] == [2]

    cluster.dev.stop("controller")
    try:
        cluster.kubectl("delete", "msj", "promised")
    finally:
        cluster.dev.start("controller")
    cluster.wait_for(lambda: not asked(cluster), what="the requests to go")


def test_partial_pool_is_not_used_and_its_expired_booking_ends_the_wait(cluster):
    cluster.dev.autoscaler(**QUICK | {"partial": True})
    cluster.apply(job("partial", "true", "trn2-32"))
    cluster.wait_for(lambda: len(rented(cluster)) == 1, what="one host of two")
    cluster.dev.autoscaler(**QUICK | {"partial": True, "booking": 0})
    assert wait_to_say(cluster, "partial", "BookingExpired", "asks again at")["phase"] == "Queued"
    assert not cluster.pods("partial")


def test_next_entry_is_asked_after_a_stock_out(cluster):
    cluster.dev.autoscaler(**QUICK | {"stock": 0})
    cluster.apply(job("second", "true", "gb200-8"))
    wait_to_say(cluster, "second", "asking capacity[5]", "capacity[4] refused", "ResourcePoolExhausted")
    cluster.dev.autoscaler(**QUICK)
    cluster.wait_for_phase("second", "Succeeded")


def test_suspended_job_asks_for_nothing_and_gets_queued_nodes_when_it_resumes(cluster):
    cluster.dev.autoscaler(**QUICK | {"delay": 600})
    cluster.apply(job("paused", "true", IN_QUEUE))
    cluster.wait_for(lambda: asked(cluster, "provisioningrequests"), what="its request")
    cluster.patch("msj", "paused", {"spec": {"suspend": True}})
    cluster.wait_for(lambda: not asked(cluster), what="its request to go")
    cluster.patch("msj", "paused", {"spec": {"suspend": False}})
    cluster.dev.autoscaler(**QUICK)
    cluster.wait_for_phase("paused", "Succeeded")


def test_an_estimate_knows_that_workers_tolerate_the_taints_of_rented_nodes(cluster):
    cluster.apply(job("first", "true", IN_QUEUE))
    cluster.wait_for_phase("first", "Succeeded")
    second = NewJob("default", "second", MultisliceJobSpec(**job("second", "true", IN_QUEUE)["spec"]))
    config = Config.model_validate(CLUSTER_OPTIONS["config"])

    view = cluster.with_client(lambda client: read_state(client, "default")).view
    [outlook] = estimate(ClusterState(view, config), [second])

    assert (outlook.rents, outlook.wait) == (False, 0), outlook.why
    assert not estimate(ClusterState(view, None), [second])[0].is_possible, "the nodes are tainted"
