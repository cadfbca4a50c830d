"""What `convert` prints, before a real API server and the controller."""

import pytest
import yaml

from tests.convert.test_convert import SAMPLES
from tests.convert.test_kueue import SETUP, queued_job
from tests.support.commands import sliceway

pytestmark = pytest.mark.slow

FLEET = "h100-8=2"


def convert_and_apply(cluster, text):
    done = sliceway("convert", "-", input=text)
    assert done.code == 0, done.err
    cluster.kubectl("apply", "--validate=strict", "-f", "-", input=done.out)


def said(cluster, name):
    """What each rank printed, and rank 0's address."""
    cluster.wait_for_phase(name, "Succeeded")
    pods = cluster.pods(name)
    lines = [line for pod in pods for line in cluster.logs(pod).splitlines() if line.startswith("I am")]
    return lines, pods[0]["status"]["podIP"]


def test_a_pytorchjobs_pods_read_what_the_operator_gave_them(cluster):
    convert_and_apply(cluster, (SAMPLES / "pytorchjob.yaml").read_text())

    lines, head = said(cluster, "finetune")

    assert lines == [f"I am {rank} of 2, led by {head} and {head}:1234" for rank in range(2)]


def test_an_indexed_job_as_the_api_server_stores_it_converts_and_runs(cluster):
    flags = ("--dry-run=server", "-o", "yaml")
    stored = cluster.kubectl("apply", "-f", SAMPLES / "indexed-job.yaml", *flags).stdout
    assert "controller-uid" in stored
    convert_and_apply(cluster, stored)

    lines, head = said(cluster, "allreduce")

    assert lines == [f"I am allreduce/{index}, led by {head}" for index in range(2)]
    assert "controller-uid" not in str(cluster.get("msj", "allreduce"))


def test_a_team_moves_its_quotas_with_its_job(cluster):
    convert_and_apply(cluster, yaml.safe_dump_all([queued_job(), *SETUP]))

    assert len(said(cluster, "allreduce")[0]) == 2
    assert cluster.get("msj", "allreduce")["spec"]["queue"] == "speech"
    for name in ("company", "research", "speech", "vision"):
        assert "message" not in cluster.wait_for(lambda name=name: cluster.status(name, "queues"))
