"""Logs that outlive pods, code shipped from a folder, and a shell in a worker, on a dev cluster."""

import json

import pytest

from tests.support.cluster import job
from tests.support.commands import sliceway

pytestmark = pytest.mark.slow

FLEET = "v5e-8=2"


@pytest.fixture(autouse=True)
def use_cluster(cluster, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))


def said(*arguments):
    """The program's own lines."""
    done = sliceway("logs", *arguments)
    return [line for line in done.out.splitlines() if "sliceway: " not in line]


def test_logs_outlive_a_failed_host_a_suspension_and_the_job_itself(cluster, tmp_path):
    script = "echo rank $SLICEWAY_RANK try $SLICEWAY_ATTEMPT; exec sleep 1000"
    cluster.apply(job("kept", script, "v5e-8", logs={"dir": str(tmp_path)}))
    cluster.wait_for(lambda: sum("try 1" in each.read_text() for each in tmp_path.rglob("*.log")) == 2)
    assert said("kept") == ["rank 0 try 1"]

    cluster.fail(cluster.pods("kept")[0]["spec"]["nodeName"])
    cluster.wait_for(lambda: said("kept") == ["rank 0 try 1", "rank 0 try 2"])
    cluster.wait_for(lambda: said("kept", "-r", 1) == ["rank 1 try 1", "rank 1 try 2"])
    assert said("kept", "--tail", 1) == ["rank 0 try 2"]

    sliceway("suspend", "kept")
    cluster.wait_for(
        lambda: sliceway("logs", "kept", "--tail", 1).out.startswith("sliceway: attempt 2 ended")
    )
    cluster.wait_for(lambda: all(each["metadata"].get("deletionTimestamp") for each in cluster.pods("kept")))
    assert sorted(said("kept", "-r", "all", "--attempt", 1)) == ["[0] rank 0 try 1", "[1] rank 1 try 1"]
    exact = json.loads(sliceway("logs", "kept", "-o", "json").out.splitlines()[1])
    assert (exact["rank"], exact["attempt"], exact["text"]) == (0, 1, "rank 0 try 1")

    cluster.kubectl("delete", "msj", "kept")
    assert sliceway("logs", "kept").code == 2
    assert said("kept", "--dir", tmp_path) == ["rank 0 try 1", "rank 0 try 2"]
    assert "no logs in" in sliceway("logs", "other", "--dir", tmp_path).err


def test_logs_says_where_output_is_that_it_cannot_reach(cluster):
    volumes = [{"name": "shared", "persistentVolumeClaim": {"claimName": "team"}}]
    manifest = job("far", "echo hello", "v5e-8", pod={"volumes": volumes}, logs={"dir": "/mnt/team/logs"})
    mounts = [{"name": "shared", "mountPath": "/mnt/team"}]
    manifest["spec"]["template"]["spec"]["containers"][0]["volumeMounts"] = mounts
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    metadata = {"name": "team"}
    cluster.apply({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim})
    cluster.apply(manifest)
    cluster.wait_for_phase("far", "Succeeded")
    cluster.kubectl("delete", "pods", "--all")

    done = sliceway("logs", "far")
    assert done.out == ""
    assert "/mnt/team/logs/v1/default/far/" in done.err
    assert "PersistentVolumeClaim team, under /logs" in done.err
    assert said("far", "--dir", cluster.dev.dir / "claims/default/team/logs") == ["hello"]


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"logs": {"dir": "logs"}}, "must be an absolute path"),
        ({"logs": {"dir": "http://host/logs"}}, "must be an absolute path"),
        ({"logs": {"dir": "/logs", "maxSize": "1Ki"}}, "maxSize"),
        ({"logs": {"dir": "/logs"}, "agent": "Disabled"}, "logs needs agent: Enabled"),
    ],
)
def test_bad_logs_are_refused_by_submit_and_by_the_server(cluster, fields, problem):
    manifest = job("bad", "true", "v5e-8", **fields)
    assert problem in sliceway("submit", "-", input=json.dumps(manifest)).err
    assert problem in cluster.apply(manifest, check=False).stderr
