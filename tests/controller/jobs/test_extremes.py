"""On a real API server: no object that it accepts, however extreme, disturbs a healthy job."""

import base64
import json
import zlib
from contextlib import suppress

import pytest

from benchmarks.chaos.replica import errors_in
from sliceway.api import names
from sliceway.kube import paths
from sliceway.kube.client import ApiError
from tests.support.cluster import FINAL_PHASES, job, pod, priority_class, queue
from tests.support.extremes import Extremes, to_json

pytestmark = pytest.mark.slow

FLEET = "v5e-16=1,h100-8=3"
CLUSTER_OPTIONS = {"hollow": True, "config": {"unmanagedTimeout": "8s", "lease": {"duration": "4s"}}}
DEEP = "nested 9000 deep"


@pytest.fixture(autouse=True)
def healthy_job_is_unaffected(cluster):
    log = cluster.dev.dir / "logs" / "controller.log"
    earlier = len(errors_in(log))
    cluster.apply(queue("safe", quota={"h100": 16}), job("healthy", "train", "h100-8", queue="safe"))
    cluster.wait_for_phase("healthy", "Running")
    pods = cluster.uids("healthy")
    yield
    cluster.apply(job("probe", "train", "h100-8", queue="safe"))
    cluster.wait_for_phase("probe", "Running")
    assert (cluster.wait_for_phase("healthy", "Running")["attempt"], cluster.uids("healthy")) == (1, pods)
    assert [each for each in errors_in(log)[earlier:] if "leaving the job and its pods" not in each] == []


def send(cluster, verb, path, body, *more):
    """Without kubectl, which checks more than the server does. Returns whether the server accepted it."""

    async def request(client):
        with suppress(ApiError):
            return bool(await getattr(client, verb)(path, to_json(body), *more, type=bytes))
        return False

    return cluster.with_client(request)


def statuses(cluster):
    listed = cluster.with_client(lambda client: client.get(paths.jobs()))["items"]
    return {each["metadata"]["name"]: each.get("status", {}) for each in listed}


def live_pods(cluster, name):
    return [each for each in cluster.pods(name) if each["status"]["phase"] not in ("Succeeded", "Failed")]


def events_about(cluster, name):
    return {
        each["reason"] for each in cluster.items("events", f"--field-selector=involvedObject.name={name}")
    }


def cancel(cluster, name):
    assert send(cluster, "patch", paths.jobs("default", name), {"spec": {"cancel": True}})


def set_status(cluster, name, status):
    return send(cluster, "patch", paths.jobs("default", name, "status"), {"status": status})


def test_generated_jobs_queues_and_statuses_get_a_reason_and_can_be_cancelled(cluster):
    extremes = Extremes(seed=1)
    queues = [send(cluster, "create", paths.queues(), extremes.queue(f"q{number}")) for number in range(8)]
    generated = [extremes.job(f"extreme-{number}") for number in range(60)]
    for each in generated:
        each["spec"].pop("ttlSecondsAfterFinished", None)  # it would be deleted before it could be checked
    accepted = [
        each["metadata"]["name"] for each in generated if send(cluster, "create", paths.jobs("default"), each)
    ]
    assert any(queues)
    assert len(accepted) >= 20
    cluster.wait_for(
        lambda: all(each.get("reason") and each.get("message") for each in statuses(cluster).values())
    )

    forged = [set_status(cluster, name, extremes.status()) for name in accepted[::2]]
    cluster.dev.stop("controller")
    forged += [set_status(cluster, name, extremes.status()) for name in accepted[1::2]]
    cluster.dev.start("controller")
    assert sum(forged) >= 5

    for name in accepted:
        cancel(cluster, name)
    cluster.wait_for(lambda: all(statuses(cluster)[name]["phase"] in FINAL_PHASES for name in accepted))
    others = f"-l={names.JOB_LABEL}!=healthy"
    cluster.wait_for(
        lambda: all(
            each["status"]["phase"] in ("Succeeded", "Failed") for each in cluster.items("pods", others)
        )
    )
    for name in accepted:
        cluster.with_client(lambda client, name=name: client.delete(paths.jobs("default", name)))
    cluster.wait_for(lambda: not cluster.items("pods", others))


def test_jobs_beyond_the_limits_are_invalid_and_say_which(cluster):
    beyond = {
        "deep": ({"pod": {"x": DEEP}}, "spec.template: is nested more than 32 levels deep"),
        "ray": ({"ray": {"runtimeEnv": {"x": DEEP}}}, "spec.ray.runtimeEnv: is nested more than 32 levels"),
        "large": ({"env": {"X": "x" * 1_000_000}}, "the limit is 524,288"),
        "wide": ({"pod": {"x": [[]] * 300_000}}, "more than 50,000 values"),
    }
    for name, (fields, _) in beyond.items():
        assert send(cluster, "create", paths.jobs("default"), job(name, "train", **fields))
    cluster.wait_for(lambda: all(statuses(cluster).values()))
    for name, status in statuses(cluster).items():
        if name in beyond:
            assert (status["phase"], status["reason"]) == ("Failed", "Invalid")
            assert beyond[name][1] in status["message"]
            cancel(cluster, name)
            cluster.with_client(lambda client, name=name: client.delete(paths.jobs("default", name)))


def test_running_job_that_grows_too_large_for_a_status_still_stops_and_frees_its_chips(cluster):
    cluster.apply(job("grown", "train"))
    cluster.wait_for_phase("grown", "Running")
    cluster.dev.stop("controller")
    cancel(cluster, "grown")
    assert set_status(cluster, "grown", dict.fromkeys(("conditions", "attempts", "seconds", "message")))
    owner = {"apiVersion": "v1", "kind": "Other", "uid": "none"}
    fits, too_large = 1_500_000, 1_600_000
    while too_large - fits > 1:
        size = (fits + too_large) // 2
        metadata = {"ownerReferences": [owner | {"name": "x" * size}], "managedFields": [{}]}
        if send(cluster, "patch", paths.jobs("default", "grown"), {"metadata": metadata}):
            fits = size
        else:
            too_large = size
    cluster.dev.start("controller")

    cluster.apply(job("next", "train"))
    cluster.wait_for_phase("next", "Running")
    assert live_pods(cluster, "grown") == []
    cluster.wait_for(lambda: "StatusRefused" in events_about(cluster, "grown"))


def test_job_whose_status_a_policy_refuses_takes_no_chips_until_the_policy_goes(cluster):
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "no-status"}}
    rule = {
        "apiGroups": [names.GROUP],
        "apiVersions": ["*"],
        "operations": ["UPDATE"],
        "resources": ["*/status"],
    }
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "object.metadata.name != 'refused'"}],
    }
    cluster.dev.stop("controller")
    cluster.apply(
        kind | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
        kind
        | {
            "kind": "ValidatingAdmissionPolicyBinding",
            "spec": {"policyName": "no-status", "validationActions": ["Deny"]},
        },
        job("refused", "train"),
    )
    cluster.wait_for(lambda: not set_status(cluster, "refused", {}))
    cluster.dev.start("controller")
    cluster.wait_for(lambda: "StatusRefused" in events_about(cluster, "refused"))

    cluster.apply(job("next", "train"))
    cluster.wait_for_phase("next", "Running")
    assert cluster.pods("refused") == []
    cluster.kubectl("delete", "validatingadmissionpolicybinding/no-status", "msj/next")
    assert cluster.wait_for_phase("refused", "Running")["attempt"] == 1


def test_forged_record_of_another_epoch_does_not_depose_the_leader(cluster):
    def epoch():
        return cluster.get("lease", names.CONTROLLER, "-n", names.SYSTEM_NAMESPACE)["spec"][
            "leaseTransitions"
        ]

    cluster.apply(job("forged", "train"))
    text = cluster.wait_for_phase("forged", "Running")["placement"]
    before = epoch()
    record = json.loads(zlib.decompress(base64.b64decode(text[2:]))) | {"epoch": before + 1}
    packed = base64.b64encode(zlib.compress(json.dumps(record).encode())).decode()
    assert set_status(cluster, "forged", {"placement": f"1:{packed}"})
    cancel(cluster, "forged")
    assert cluster.wait_for_phase("forged", "Cancelled")["attempt"] == 1
    assert epoch() == before


def test_record_copied_from_another_job_takes_none_of_its_chips(cluster):
    cluster.dev.stop("controller")
    cluster.apply(job("copy", "train", "h100-8"))
    assert set_status(cluster, "copy", cluster.status("healthy"))
    cluster.dev.start("controller")

    cluster.wait_for(lambda: live_pods(cluster, "copy") or cluster.status("copy")["phase"] == "Failed")
    hosts = [each["spec"]["nodeName"] for name in ("healthy", "copy") for each in live_pods(cluster, name)]
    assert len(hosts) == len(set(hosts))


def test_job_that_cannot_be_taken_over_gives_up_its_chips_when_cancelled_or_in_time(cluster):
    cluster.apply(job("cancelled", "train", "h100-8"), job("forgotten", "train"))
    for name in ("cancelled", "forgotten"):
        cluster.wait_for_phase(name, "Running")
    cluster.dev.stop("controller")
    for name in ("cancelled", "forgotten"):
        assert set_status(cluster, name, {"placement": "1:damaged"})
    cluster.apply(job("next", "train"))
    cancel(cluster, "cancelled")
    cluster.dev.start("controller")

    cluster.wait_for(lambda: "NotManaged" in events_about(cluster, "forgotten"))
    cluster.wait_for_phase("cancelled", "Cancelled")
    status = cluster.wait_for_phase("forgotten", "Failed")
    assert status["reason"] == "Invalid"
    assert "status.placement is damaged" in status["message"]
    cluster.wait_for_phase("next", "Running")
    cluster.wait_for(lambda: not live_pods(cluster, "cancelled") and not live_pods(cluster, "forgotten"))


def test_nodes_pods_classes_and_the_lease_are_read_whatever_they_hold(cluster):
    ancient = {"type": "Ready", "status": "False", "lastTransitionTime": "0000-01-01T00:00:00Z"}
    cluster.apply(job("victim", "train"))
    cluster.wait_for_phase("victim", "Running")
    host = cluster.pods("victim")[0]["spec"]["nodeName"]
    cluster.dev.stop("controller")

    entry = {"manager": "x", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    deep = {"metadata": {"managedFields": [entry | {"fieldsV1": {"f:spec": "mapped 2000 deep"}}]}}
    cluster.apply(pod("other", "serve", "h100-8-2-0"), priority_class("lowest", -(2**31)))
    lease = paths.leases(names.SYSTEM_NAMESPACE, names.CONTROLLER)
    for path in (paths.pods("default", "other"), paths.nodes(host), paths.priority_classes("lowest"), lease):
        assert send(cluster, "patch", path, deep)
    assert send(cluster, "patch", lease, {"spec": {"leaseTransitions": 2**31 - 1}})
    assert send(cluster, "patch", paths.nodes(host, "status"), {"status": {"conditions": [ancient]}})
    cluster.dev.start("controller")

    cluster.wait_for(lambda: cluster.status("victim")["restarts"] == 1)
    assert cluster.status("victim")["attempts"][0]["cause"] == "HostFault"
