"""One malformed job, queue, node or record never stops the controller serving the others."""

import base64
import json
import sys
import zlib

import pytest

from benchmarks.chaos.replica import Replica, errors_in
from sliceway.api import names
from tests.support.cluster import container, job, pod, queue

pytestmark = pytest.mark.slow

FLEET = "v5e-16=2,h100-8=8"
CLUSTER_OPTIONS = {"hollow": True}
TPU = "cloud.google.com/gke-tpu-"

# Stands in for `python -P -m sliceway`: a controller with a defect that only the job "poison" sets off.
DEFECTIVE_CONTROLLER = f"""#!/bin/sh
shift 3
exec {sys.executable} -P -c '
from sliceway.cli.main import main
from sliceway.controller.jobs import status

build = status.build
status.build = lambda job, *rest: 1 / 0 if job.spec.name == "poison" and job.slices else build(job, *rest)
main()
' "$@"
"""


@pytest.fixture
def errors(cluster):
    """Gives those that the controller has logged during the test."""
    log = cluster.dev.dir / "logs" / "controller.log"
    earlier = len(errors_in(log))
    return lambda: errors_in(log)[earlier:]


def restart_controller(cluster):
    cluster.dev.stop("controller")
    cluster.dev.start("controller")


def assert_still_serving(cluster, name="probe"):
    cluster.apply(job(name, "train", "h100-1"))
    cluster.wait_for_phase(name, "Running")


def test_jobs_that_the_schema_lets_through_fail_or_wait_with_a_reason(cluster, errors):
    def bad(name, pod=None, **spec):
        return job(name, "train", "h100-1", pod=pod, **spec)

    def one(**fields):
        return {"containers": [container("train", **fields)]}

    def required(term):
        terms = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        return {"affinity": {"nodeAffinity": terms}}

    failing = [
        bad("quantity", one(resources={"limits": {"cpu": "lots"}})),
        bad("exponent", one(resources={"limits": {"cpu": "1e999999999"}})),
        bad("env", {"containers": [container("train") | {"env": [{"value": "nameless"}]}]}),
        bad("command", {"containers": [container("train") | {"command": "train"}]}),
        bad("volumes", {"volumes": [7]}),
        bad("claim", {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "../pods"}}]}),
        bad("operator", required({"matchExpressions": [{"key": "a", "operator": "Near"}]})),
        bad("class", {"priorityClassName": ["high"]}),
        bad("deadline", {"activeDeadlineSeconds": 5}),
        bad("pattern", progress={"logPattern": "(unclosed"}),
        bad("forever", timeLimit="99999999d"),
        bad("idle", agent="Disabled", spareSlices=1),
        bad("compile", compile={"command": ["x"], "resources": {"limits": {"cpu": "lots"}}}),
    ]
    waiting = [
        bad("queue", queue="absent"),
        bad("priority", priorityClassName="absent"),
        bad("many", slices=100_000, spareSlices=100_000, minSlices=99_999),
        bad("greater", required({"matchExpressions": [{"key": "a", "operator": "Gt", "values": ["1"]}]})),
    ]
    # The longest wait that can be written must not overflow a date when another job waits behind it.
    patient = job(
        "patient", "train", slices=2, timeLimit="36500d", pod={"terminationGracePeriodSeconds": 2**62}
    )
    cluster.apply(*failing, *waiting, patient, job("behind", "train"))

    def settled():
        found = {each["metadata"]["name"]: each.get("status", {}) for each in cluster.items("msj")}
        return all(each.get("phase") in ("Failed", "Queued", "Running") for each in found.values()) and found

    statuses = cluster.wait_for(settled)
    for phase, jobs in (("Failed", failing), ("Queued", waiting)):
        for status in (statuses[each["metadata"]["name"]] for each in jobs):
            assert status["phase"] == phase, status
            assert "the controller cannot read" not in status["message"]
    assert statuses["priority"]["message"] == "the PriorityClass 'absent' does not exist"
    assert_still_serving(cluster)
    restart_controller(cluster)
    assert_still_serving(cluster, "afterwards")
    assert errors() == []


def test_edit_that_cannot_be_read_leaves_the_job_running_and_able_to_be_cancelled(cluster, errors):
    cluster.apply(job("edited", "train"))
    cluster.wait_for_phase("edited", "Running")
    cluster.patch("msj", "edited", {"spec": {"timeLimit": "99999999d"}})
    cluster.wait_for(lambda: "too long" in cluster.kubectl("describe", "msj", "edited").stdout)

    restart_controller(cluster)
    assert_still_serving(cluster)
    assert cluster.status("edited")["phase"] == "Running"
    cluster.patch("msj", "edited", {"spec": {"cancel": True}})
    assert cluster.wait_for_phase("edited", "Cancelled", timeout=30)["attempt"] == 1
    assert errors() == []


def test_queue_with_a_mistake_admits_nobody_until_it_is_mended(cluster, errors):
    cluster.apply(queue("typo", limit={"v5ee": 16}))
    cluster.apply(job("member", "train", queue="typo"))

    cluster.wait_for(lambda: "v5ee" in cluster.status("member").get("message", ""))
    cluster.wait_for(lambda: "v5ee" in cluster.status("typo", "queue").get("message", ""))
    assert_still_serving(cluster)
    cluster.apply(queue("typo", limit={"v5e": 16}))
    cluster.wait_for_phase("member", "Running")
    assert errors() == []


def test_nodes_and_pods_that_make_no_sense_are_passed_over(cluster, errors):
    def node(name, labels, capacity):
        metadata = {"name": name, "labels": labels, "annotations": {names.QUARANTINE_ANNOTATION: "soon"}}
        return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"capacity": capacity}}

    v5e = {f"{TPU}accelerator": "tpu-v5-lite-podslice", "cloud.google.com/gke-nodepool": "odd"}
    impostor = pod("impostor", "serve", "h100-8-7-0")
    impostor["metadata"] |= {
        "labels": {names.JOB_UID_LABEL: "x"},
        "annotations": {"sliceway.dev/berth": "²/"},
    }
    cluster.apply(job("steady", "train"))
    cluster.wait_for_phase("steady", "Running")
    host = cluster.pods("steady")[0]["spec"]["nodeName"]
    cluster.kubectl("label", "node", host, f"{TPU}topology=4xx4", "--overwrite")
    cluster.apply(
        node("model", {f"{TPU}accelerator": "tpu-v99"}, {"google.com/tpu": "4"}),
        node("shape", v5e | {f"{TPU}topology": "0x0"}, {"google.com/tpu": "4"}),
        node("count", v5e | {f"{TPU}topology": "4x4"}, {"google.com/tpu": "1e18"}),
        node("lonely", v5e | {f"{TPU}topology": "16x16"}, {"google.com/tpu": "4"}),
        pod(
            "greedy",
            "serve",
            "h100-8-6-0",
            containers=[container("x", resources={"limits": {"cpu": "1e99"}})],
        ),
        impostor,
    )

    cluster.wait_for(lambda: "cannot use node count" in cluster.dev.log_tail("controller", 1000))
    assert_still_serving(cluster)
    assert (cluster.status("steady")["phase"], cluster.status("steady")["attempt"]) == ("Running", 1)
    assert cluster.get("pod", "impostor")
    assert errors() == []


def test_job_whose_record_cannot_be_trusted_is_left_alone_with_its_chips(cluster, errors):
    def tampered(text, **memory):
        saved = json.loads(zlib.decompress(base64.b64decode(text[2:])))
        saved["memory"] |= memory
        return "1:" + base64.b64encode(zlib.compress(json.dumps(saved).encode())).decode()

    def refused():
        events = cluster.items("events", "--field-selector=reason=NotManaged")
        return {each["involvedObject"]["name"] for each in events}

    damage = {
        "newer": lambda text: "2" + text[1:],
        "cut": lambda text: text[:40],
        "no-attempts": lambda text: tampered(text, attempts=[]),
        "queued": lambda text: tampered(text, stage="Queued"),
        "no-date": lambda text: tampered(text, started_at=1e300),
    }
    cluster.apply(*(job(name, "train", "h100-8") for name in damage))
    records = {name: cluster.wait_for_phase(name, "Running")["placement"] for name in damage}
    pods = cluster.items("pods")

    cluster.dev.stop("controller")
    for name, change in damage.items():
        cluster.patch("msj", name, {"status": {"placement": change(records[name])}}, "--subresource=status")
    cluster.dev.start("controller")

    cluster.apply(job("rest", "train", "h100-8", slices=2))
    cluster.wait_for_phase("rest", "Running")
    assert_still_serving(cluster)
    assert cluster.items("pods", f"-l={names.JOB_LABEL} notin (rest,probe)") == pods
    taken = {each["spec"]["nodeName"] for each in pods}
    assert taken.isdisjoint(each["spec"]["nodeName"] for each in cluster.pods("rest"))
    assert not any("internal error" in each for each in errors())
    cluster.wait_for(lambda: refused() == damage.keys())

    cluster.kubectl("delete", "msj", "cut")
    cluster.wait_for(lambda: not cluster.pods("cut"))


def test_job_that_keeps_causing_internal_errors_is_skipped_and_can_be_cancelled(cluster, tmp_path):
    cluster.apply(job("poison", "train"), job("steady", "train"))
    for name in ("poison", "steady"):
        cluster.wait_for_phase(name, "Running")
    launcher = tmp_path / "python"
    launcher.write_text(DEFECTIVE_CONTROLLER)
    launcher.chmod(0o755)
    cluster.dev.stop("controller")
    replica = Replica(cluster.dev, "defective", python=str(launcher))
    replica.start()
    try:
        cluster.wait_for(lambda: cluster.status("poison")["reason"] == "NotManaged")
        cluster.patch("msj", "poison", {"spec": {"cancel": True}})
        cluster.apply(job("next", "train"))
        cluster.wait_for_phase("poison", "Cancelled")
        cluster.wait_for_phase("next", "Running")
        assert cluster.wait_for_phase("steady", "Running")["attempt"] == 1
        assert sum("internal error" in each for each in errors_in(replica.log)) == 2
        assert "sliceway_skipped_objects 1.0" in replica.metrics()
    finally:
        replica.kill()
