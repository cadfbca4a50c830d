"""Jobs and stand-in nodes beside the real kube-controller-manager."""

import json
import os
import subprocess
import sys

import psutil
import pytest

from sliceway.api import names
from sliceway.devcluster.binaries import VERSION_VARIABLE
from tests.support.cluster import alive, container, job, pod, priority_class
from tests.support.training import FORGETFUL, causes, live_pods

pytestmark = pytest.mark.slow

FLEET = "v5e-4=2"
CLUSTER_OPTIONS = FORGETFUL
HOST = "v5e-4-0-0"
SLEEP = "exec sleep 600"


def evict(cluster, name):
    """As `kubectl drain` does."""
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/default/pods/{name}/eviction"
    return cluster.kubectl("create", "--raw", path, "-f=-", input=json.dumps(eviction), check=False)


def test_deleting_a_namespace_ends_its_running_job_and_frees_the_chips(cluster, tmp_path):
    cluster.kubectl("create", "namespace", "doomed")
    doomed = job("doomed", f"echo $$$$ >> {tmp_path}/pids; {SLEEP}", "v5e-4", slices=2)
    cluster.apply(doomed | {"metadata": {"name": "doomed", "namespace": "doomed"}})
    (tmp_path / "pids").touch()
    cluster.wait_for(lambda: (tmp_path / "pids").read_text().count("\n") == 2, what="both workers")
    workers = [psutil.Process(int(pid)) for pid in (tmp_path / "pids").read_text().split()]
    cluster.apply(job("heir", "true", "v5e-4", slices=2))
    cluster.wait_for_phase("heir", "Queued")

    cluster.kubectl("delete", "namespace", "doomed", "--wait=false")

    assert cluster.wait_for_phase("heir", "Succeeded")["restarts"] == 0
    cluster.wait_for(lambda: cluster.get("namespace", "doomed") is None, what="the namespace to go")
    cluster.wait_for(lambda: not any(map(alive, workers)), what="the workers to end")
    assert "Traceback" not in cluster.dev.log_tail("controller", 200)


def test_a_disruption_budget_stops_an_eviction_but_not_a_preemption(cluster):
    cluster.apply(job("guarded", SLEEP, "v5e-4", slices=2), priority_class("urgent", 100))
    cluster.wait_for_phase("guarded", "Running")
    cluster.kubectl("create", "pdb", "guard", f"--selector={names.JOB_LABEL}=guarded", "--min-available=2")

    def budget_is(**wanted):
        cluster.wait_for(lambda: wanted.items() <= cluster.status("guard", "pdb").items(), what=str(wanted))

    budget_is(currentHealthy=2, disruptionsAllowed=0)
    pods, victim = live_pods(cluster, "guarded"), cluster.pods("guarded")[1]["metadata"]["name"]
    assert "disruption budget" in evict(cluster, victim).stderr
    assert live_pods(cluster, "guarded") == pods

    cluster.patch("pdb", "guard", {"spec": {"minAvailable": 1}})
    budget_is(observedGeneration=2, disruptionsAllowed=1)
    assert evict(cluster, victim).returncode == 0
    status = cluster.wait_for(
        lambda: ((now := cluster.status("guarded"))["phase"], now["attempt"]) == ("Running", 2) and now
    )
    assert status["countedRestarts"] == 0, causes(status)

    cluster.patch("pdb", "guard", {"spec": {"minAvailable": 2}})
    budget_is(observedGeneration=3, disruptionsAllowed=0)
    cluster.apply(job("urgent", "true", "v5e-4", slices=2, priorityClassName="urgent"))
    cluster.wait_for_phase("urgent", "Succeeded")
    cluster.wait_for(lambda: cluster.status("guarded")["preemptions"] == 1)


def test_a_job_that_is_deleted_while_no_controller_runs_loses_its_pods(cluster):
    cluster.apply(job("orphan", SLEEP, "v5e-4", agent="Disabled"))
    cluster.wait_for_phase("orphan", "Running")
    cluster.dev.stop("controller")

    cluster.kubectl("delete", "msj", "orphan")

    cluster.wait_for(lambda: not cluster.items("pods,services", f"-l={names.JOB_LABEL}=orphan"))


@pytest.mark.skipif(
    os.environ.get(VERSION_VARIABLE) == "1.30",
    reason="1.30 evicts by taints only beside the node lifecycle controller, which the dev cluster lacks",
)
def test_a_deployment_replaces_a_pod_that_a_taint_evicts(cluster):
    labels = {"app": "web"}
    spec = {"containers": [container(SLEEP)]}
    template = {"metadata": {"labels": labels}, "spec": spec}
    cluster.apply(
        {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "web"},
            "spec": {"selector": {"matchLabels": labels}, "template": template},
        },
        pod("tolerant", SLEEP, "dev-cpu", tolerations=[{"key": "closing", "operator": "Exists"}]),
    )

    def running():
        return cluster.items("pods", "-l=app=web", "--field-selector=status.phase=Running")

    [first] = cluster.wait_for(running)
    assert first["spec"]["nodeName"] == "dev-cpu"
    cluster.kubectl("taint", "node", HOST, "google.com/tpu-")

    cluster.kubectl("taint", "node", "dev-cpu", "closing:NoExecute")

    cluster.wait_for(lambda: [each["spec"]["nodeName"] for each in running()] == [HOST])
    assert "deletionTimestamp" not in cluster.get("pod", "tolerant")["metadata"]


def test_a_worker_imports_the_helper_from_a_python_that_has_no_sliceway(cluster, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "own"], check=True)
    (tmp_path / "mine.py").write_text("STEP = 7")
    program = "import mine; from sliceway.worker import report_step; report_step(mine.STEP)"
    command = [tmp_path / "own/bin/python", "-c", program]

    cluster.apply(job("own-python", command, "v5e-4", env={"PYTHONPATH": tmp_path}))

    assert cluster.wait_for_phase("own-python", "Succeeded")["step"] == 7
