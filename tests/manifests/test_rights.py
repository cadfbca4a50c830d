"""The shipped rights are enough for the controller's rarer requests, and give no more than they should."""

import subprocess
import sys
from urllib.request import urlopen

import pytest

from sliceway.api import names
from sliceway.devcluster.standin.autoscaler.settings import QUEUED, capacity
from tests.support.cluster import job, queue

pytestmark = pytest.mark.slow

FLEET = "v5e-4=2"
# Without kube-controller-manager, the installed Deployments get no pods.
CLUSTER_OPTIONS = {
    "controller": False,
    "controller_manager": False,
    "on_demand": "v6e-4=1,v5p-8=1",
    "config": {"capacity": [*capacity("v6e-4=1"), *capacity("v5p-8=1", QUEUED)]},
}
ACCOUNT = "system:serviceaccount:sliceway-system:sliceway-controller"


@pytest.fixture(scope="module")
def cluster(module_cluster):
    """With a controller that has the shipped ServiceAccount's token, and must never be refused."""
    folder = module_cluster.dev.dir
    module_cluster.sliceway("install")
    token = module_cluster.kubectl("create", "token", "sliceway-controller", "-n=sliceway-system").stdout
    module_cluster.kubeconfig_with(folder / "limited", {"token": token.strip()})
    flags = ["--kubeconfig", folder / "limited", "--config", folder / "controller.yaml"]
    with (
        (folder / "logs/controller.log").open("wb") as log,
        subprocess.Popen([sys.executable, "-m", "sliceway", "controller", *flags], stderr=log) as controller,
    ):
        try:
            module_cluster.wait_for(lambda: "leading, in epoch" in module_cluster.dev.log_tail("controller"))
            yield module_cluster
            with urlopen(module_cluster.dev.endpoints["metrics"]) as reply:
                metrics = reply.read().decode()
            assert 'sliceway_api_requests_total{code="200"' in metrics
            assert 'code="403"' not in metrics
        finally:
            controller.kill()


def test_controller_keeps_services_queue_status_and_events_and_deletes_an_expired_job(cluster):
    bare = job("bare", "exec sleep 1000", "v5e-4", agent="Disabled", queue="team")
    cluster.apply(queue("team"), bare)
    services = f"-l={names.JOB_LABEL}=bare"
    cluster.wait_for_phase("bare", "Running")
    cluster.wait_for(lambda: cluster.items("services", services), what="its Service")
    cluster.wait_for(
        lambda: cluster.status("team", "queue").get("used") == {"v5e": 4}, what="the queue's use"
    )
    cluster.wait_for(
        lambda: cluster.items("events", "--field-selector=involvedObject.name=bare"), what="events"
    )

    cluster.wait_for(lambda: cluster.get("usagerecord", "journal"), what="a count of usage")

    cluster.patch("msj", "bare", {"spec": {"cancel": True}})
    cluster.wait_for_phase("bare", "Cancelled")
    cluster.patch("msj", "bare", {"spec": {"ttlSecondsAfterFinished": 0}})
    cluster.wait_for(
        lambda: not cluster.items("msj,pods,services", services) and not cluster.get("msj", "bare")
    )


def test_controller_asks_for_nodes_by_both_methods(cluster):
    cluster.dev.autoscaler(delay=0, idle=600)
    cluster.apply(job("by-pods", "true", "v6e-4"), job("by-request", "true", "v5p-8"))
    cluster.wait_for_phase("by-pods", "Succeeded")
    cluster.wait_for_phase("by-request", "Succeeded")
    asking = ("pods,podtemplates,provisioningrequests", "-A", f"-l={names.PLACEHOLDER_LABEL}")
    cluster.wait_for(lambda: not cluster.items(*asking), what="the requests to go")


def test_controller_reads_claims(cluster):
    wanted = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "data"},
        "spec": wanted,
    }
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    cluster.apply(claim, job("claimant", "true", "v5e-4", pod={"volumes": volumes}))
    cluster.wait_for_phase("claimant", "Succeeded")
    assert "nodeAffinity" in cluster.pods("claimant")[0]["spec"]["affinity"]


def test_controller_clears_a_quarantine_that_has_run_out(cluster):
    node = cluster.items("nodes")[-1]["metadata"]["name"]
    cluster.kubectl("annotate", "node", node, f"{names.QUARANTINE_ANNOTATION}=2020-01-01T00:00:00Z")
    cluster.wait_for(
        lambda: (
            names.QUARANTINE_ANNOTATION not in cluster.get("node", node)["metadata"].get("annotations", {})
        )
    )


def test_controller_cannot_read_others_secrets_enter_pods_or_edit_what_users_wrote(cluster):
    async def allowed(client):
        granted = []
        for verb, group, resource, subresource, namespace in (
            ("create", "", "pods", "", "default"),
            ("get", "", "secrets", "", "default"),
            ("list", "", "secrets", "", "sliceway-system"),
            ("create", "", "pods", "exec", "default"),
            ("delete", "", "nodes", "", ""),
            ("patch", names.GROUP, names.JOB_PLURAL, "", "default"),
            ("patch", names.GROUP, names.QUEUE_PLURAL, "", ""),
            ("update", "coordination.k8s.io", "leases", "", "kube-system"),
        ):
            request = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
            spec = {"user": ACCOUNT, "resourceAttributes": request | {"namespace": namespace}}
            review = await client.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
            if review["status"]["allowed"]:
                granted.append((verb, resource, subresource))
        return granted

    assert cluster.with_client(allowed) == [("create", "pods", "")]


@pytest.mark.parametrize(
    ("path", "level"),
    [
        ("/api/v1/pods", "sliceway"),
        (
            "/apis/coordination.k8s.io/v1/namespaces/sliceway-system/leases/sliceway-controller",
            "leader-election",
        ),
    ],
)
def test_lease_renewals_and_pod_requests_wait_in_different_priority_levels(cluster, path, level):
    limited = cluster.dev.dir / "limited"
    exchange = cluster.kubectl("get", "--kubeconfig", limited, "--raw", path, "-v=8").stderr
    assert cluster.get("prioritylevelconfiguration", level)["metadata"]["uid"] in exchange
