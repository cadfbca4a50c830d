import pytest

from sliceway.api.job import MultisliceJobSpec
from sliceway.api.validation import validate
from sliceway.render.admitted_pod import read_pod
from sliceway.render.environment import Peer
from sliceway.render.memory_volume import with_memory_volumes
from sliceway.render.resolved_job import resolve
from sliceway.topology.catalogue import BUILTIN

GI = 2**30


def resolved(pod=None, container=None, namespace="team", **spec):
    template = {
        "spec": {"containers": [{"name": "main", "command": ["true"], **(container or {})}], **(pod or {})}
    }
    spec = validate(MultisliceJobSpec, {"accelerator": "v5e-4", "template": template, **spec}, "spec")
    return resolve("uid", namespace, "job", spec, BUILTIN)


def folder(directory, volume=None, at="/mnt", namespace="team", on_host=False, **mount):
    pod = {"volumes": [{"name": "v", **volume}]} if volume else {}
    container = {"volumeMounts": [{"name": "v", "mountPath": at, **mount}]} if volume else {}
    job = resolved(pod, container, namespace, checkpoint={"dir": directory})
    return job.checkpoint_folder(on_host=on_host)


CLAIM = {"persistentVolumeClaim": {"claimName": "saves"}}
FUSE = {
    "driver": "gcsfuse.csi.storage.gke.io",
    "volumeAttributes": {"bucketName": "b", "mountOptions": "only-dir=x"},
}


def test_a_folder_has_one_identity_however_it_is_reached():
    places = [
        {
            folder("gs://b/x/run"),
            folder("gcs://b/x//run/", namespace="other"),
            folder("/mnt/run", {"csi": FUSE}),
        },
        {folder("s3://b/x/run")},
        {folder("/mnt/run", {"azureFile": {"secretName": "s", "shareName": "a"}})},
        {folder("/mnt/run", {"azureFile": {"secretName": "s", "shareName": "b"}})},
        {folder("/mnt/a/run", CLAIM), folder("/data/run/", CLAIM, at="/data/", subPath="a")},
        {folder("/mnt/a/run", CLAIM, namespace="other")},
        {folder("/mnt/a/run2", CLAIM)},
        {
            folder("/mnt/run", {"nfs": {"server": "s", "path": "/e/x"}}),
            folder("/mnt/x/run", {"nfs": {"server": "s", "path": "/e"}}, namespace="other"),
        },
        {folder("/mnt/run", {"hostPath": {"path": "/srv"}}), folder("file:///srv/run", on_host=True)},
    ]
    assert [len(each) for each in places] == [1] * len(places)
    assert len(set.union(*places) - {""}) == len(places)


def test_a_folder_that_is_private_to_a_pod_has_no_identity():
    assert folder("/tmp/run") == ""
    assert folder("/mnt2/run", CLAIM) == ""
    assert folder("run", on_host=True) == ""
    assert folder("/mnt/run", {"emptyDir": {}}, on_host=True) == ""
    assert folder("/mnt/run", CLAIM, subPathExpr="$(POD)") == ""
    assert resolved(checkpoint={"memory": {"size": "1Gi"}}).checkpoint_folder(on_host=True) == ""


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({}, {"requests": {"memory": str(GI)}}),
        ({"limits": {"memory": "2Gi"}}, {"limits": {"memory": str(3 * GI)}}),
        (
            {"requests": {"memory": "2Gi", "cpu": "1"}, "limits": {"memory": "2Gi"}},
            {"requests": {"memory": str(3 * GI), "cpu": "1"}, "limits": {"memory": str(3 * GI)}},
        ),
    ],
)
def test_a_ram_volume_is_added_to_the_workers_memory(stated, expected):
    job = resolved(container={"resources": stated}, checkpoint={"memory": {"size": "1Gi"}})
    pod = with_memory_volumes(job.template.spec, job.template.workers, job.template.memory_bytes)
    assert pod["containers"][0]["resources"] == expected
    assert [each["emptyDir"] for each in pod["volumes"]] == [{"medium": "Memory", "sizeLimit": str(GI)}]
    assert (
        dict(read_pod(pod, "", 1).constraints.requests.amounts)["memory"] == (3 if stated else 1) * GI * 1000
    )
    assert job.template.spec["containers"][0]["resources"] == stated


def test_standby_variables_hold_for_every_attempt_and_give_torchrun_the_pods_grace():
    job = resolved({"terminationGracePeriodSeconds": 300}, framework="PyTorch", checkpoint={"dir": "/saves"})
    early = job.standby_variables(2)
    assert early["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"] == "300"
    assert early["SLICEWAY_CHECKPOINT_DIR"] == "/saves"
    for attempt in (1, 2):
        gang = job.gang(attempt, [[Peer(f"10.0.{attempt}.1")], [Peer(f"10.0.{attempt}.2")]], (attempt, "/p"))
        for index in (0, 1):
            [[env]] = gang.environments(index)
            assert early.items() <= env.items()
