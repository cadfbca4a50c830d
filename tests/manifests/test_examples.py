"""The example manifests, before a real API server and the controller."""

import re
from pathlib import Path

import pytest
import yaml

from tests.support.serving import condition, group_pod

pytestmark = pytest.mark.slow

FLEET = "v5e-4=2"
SERVING = "--field-selector=spec.schedulerName=sliceway"
EXAMPLES = sorted((Path(__file__).parents[2] / "manifests" / "examples").glob("*.yaml"))


def test_there_are_examples():
    assert len(EXAMPLES) >= 5


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_the_api_server_and_the_controller_accept_the_example(module_cluster, example):
    cluster = module_cluster
    documents = list(map(as_known_kind, yaml.safe_load_all(example.read_text())))
    text = yaml.safe_dump_all(documents)
    cluster.kubectl("apply", "--dry-run=server", "--validate=strict", "-f", "-", input=text)

    jobs = [each for each in documents if each["kind"] == "MultisliceJob"]
    for each in jobs:
        # Its pods are to be accepted, but not run.
        each["spec"]["template"]["spec"].setdefault("nodeSelector", {})["example"] = "nowhere"
        if "command" in each["spec"].get("compile", {}):
            each["spec"]["compile"]["nodeSelector"] = {"example": "nowhere"}
    needed = set(re.findall(r"claimName: ([\w-]+)", example.read_text()))
    cluster.apply(*map(claim, needed), *documents)

    for each in jobs:
        name = each["metadata"]["name"]
        status = cluster.wait_for(lambda name=name: (s := cluster.status(name)).get("phase") and s)
        assert status["reason"] in ("Compiling", "DoesNotFit"), status["message"]
        if "command" in each["spec"].get("compile", {}):
            cluster.wait_for(lambda name=name: cluster.pods(name), what="its compile pod")
    if "schedulerName: sliceway" in text:

        def scheduled():
            conditions = [condition(pod, "PodScheduled") for pod in cluster.items("pods", SERVING)]
            return all(conditions) and conditions

        for each in cluster.wait_for(scheduled):
            assert (
                each["status"] == "True"
                or each["reason"] == "Unschedulable"
                or "being bound" in each["message"]
            )
    cluster.kubectl("delete", "-f", "-", input=text)
    cluster.wait_for(lambda: not cluster.items("pods", SERVING))


def as_known_kind(document):
    """The cluster has no LeaderWorkerSet controller, so such a set is replaced by its first leader."""
    if document["kind"] != "LeaderWorkerSet":
        return document
    group = document["spec"]["leaderWorkerTemplate"]
    pod = group_pod(document["metadata"]["name"], 0, group["size"], "unset")
    pod["metadata"]["labels"] |= group["workerTemplate"]["metadata"]["labels"]
    return pod | {"spec": group["workerTemplate"]["spec"]}


def claim(name):
    spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}
