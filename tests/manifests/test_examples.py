"""The example manifests, before a real API server and the controller."""

import re
from pathlib import Path

import pytest
import yaml

pytestmark = pytest.mark.slow

FLEET = "v5e-4=2"
EXAMPLES = sorted((Path(__file__).parents[2] / "manifests" / "examples").glob("*.yaml"))


def test_there_are_examples():
    assert len(EXAMPLES) >= 5


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_the_api_server_and_the_controller_accept_the_example(module_cluster, example):
    cluster = module_cluster
    cluster.kubectl("apply", "--dry-run=server", "--validate=strict", "-f", example)

    documents = list(yaml.safe_load_all(example.read_text()))
    jobs = [each for each in documents if each["kind"] == "MultisliceJob"]
    for each in jobs:
        if compiling := each["spec"].get("compile"):
            compiling["nodeSelector"] = {"example": "nowhere"}  # its pod is to be accepted, but not run
    needed = set(re.findall(r"claimName: ([\w-]+)", example.read_text()))
    cluster.apply(*map(claim, needed), *documents)

    for each in jobs:
        name = each["metadata"]["name"]
        status = cluster.wait_for(lambda name=name: (s := cluster.status(name)).get("phase") and s)
        assert status["reason"] in ("Compiling", "DoesNotFit"), status["message"]
        if "compile" in each["spec"]:
            cluster.wait_for(lambda name=name: cluster.pods(name), what="its compile pod")
    cluster.kubectl("delete", "-f", example)


def claim(name):
    spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}
