"""Sliceway as it is shipped, in a cluster where nothing stands in but the chips.

The image is built from the Dockerfile, and Helm installs the chart. Agents come from that image, and reach
the controller by DNS through its Service. Both namespaces enforce the restricted Pod Security level.
"""

import json
import shutil
from pathlib import Path

import pytest

from tests.kubelets import images
from tests.kubelets.real_cluster import RealCluster
from tests.kubelets.sandbox import CGROUPS, Sandbox, what_is_missing
from tests.support.cluster import alive, container, job
from tests.support.helm import CHART
from tests.support.training import TRAINER, Training, causes

# The first test also waits for the image to be built.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

PLAIN, TPU = ["plain-0", "plain-1"], ["tpu-0", "tpu-1", "tpu-2"]
SYSTEM = "-n=sliceway-system"
CONTROLLERS = "-l=app.kubernetes.io/component=controller"
IMAGE = ["--set=image.repository={},image.tag={}".format(*images.SLICEWAY.split(":"))]
RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}

# It runs until the test leaves an exit code for it.
TRAIN = """
echo "attempt $SLICEWAY_ATTEMPT of slice $MEGASCALE_SLICE_ID runs $(cat $SLICEWAY_COMPILE_DIR/program)"
order=/shared/exit-$SLICEWAY_ATTEMPT-$SLICEWAY_RANK
until [ -s $order ]; do sleep 0.2; done
exit $(cat $order)
"""

GREET = """
if [ $RANK = 0 ]; then
    nc -l -p $MASTER_PORT -e echo hello from rank 0
else
    until nc $MASTER_ADDR $MASTER_PORT; do sleep 0.2; done
fi
echo greeted with $LD_PRELOAD
until [ -e /shared/greeters-may-end ]; do sleep 0.2; done
"""


@pytest.fixture(scope="module", autouse=True)
def _machine_can_run_kubelets():
    if reason := what_is_missing():
        pytest.skip(reason)


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("kubelets")) as sandbox:
        cluster = RealCluster(sandbox, [*PLAIN, *TPU])
        for name in TPU:
            make_tpu_host(cluster, name)
        cluster.apply(
            volume(cluster, "shared", "default"), volume(cluster, "sliceway-gateway", "sliceway-system")
        )
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        cluster.apply(
            {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "metadata": {"name": "shared"},
                "spec": claim,
            }
        )

        cluster.helm("install", "sliceway", CHART, "--create-namespace", *IMAGE)
        cluster.publish_services()
        wait_for_rollout(cluster, "sliceway-controller")
        # It warns of any pod that is already there and would be refused.
        enforce = ("pod-security.kubernetes.io/enforce=restricted", "--warnings-as-errors")
        cluster.kubectl("label", "namespace", "default", "sliceway-system", *enforce)
        yield cluster


def make_tpu_host(cluster, name):
    labels = {
        "cloud.google.com/gke-tpu-accelerator": "tpu-v5-lite-podslice",
        "cloud.google.com/gke-tpu-topology": "2x2",
    }
    taints = [{"key": "google.com/tpu", "value": "present", "effect": "NoSchedule"}]
    cluster.patch("node", name, {"metadata": {"labels": labels}, "spec": {"taints": taints}})
    chips = {"google.com/tpu": "4"}
    cluster.patch("node", name, {"status": {"capacity": chips, "allocatable": chips}}, "--subresource=status")


def volume(cluster, name, namespace):
    """For the claim of the same name. All nodes see it, since they are one machine."""
    folder = cluster.folder / name
    folder.mkdir()
    folder.chmod(0o777)
    spec = {
        "capacity": {"storage": "100Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": str(folder)},
        "claimRef": {"namespace": namespace, "name": name},
    }
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}


def wait_for_rollout(cluster, name):
    def done():
        deployment = cluster.get("deployment", name, SYSTEM)
        status, wanted = deployment["status"], deployment["spec"]["replicas"]
        counts = [status.get(key) for key in ("replicas", "updatedReplicas", "readyReplicas")]
        return (
            status.get("observedGeneration") == deployment["metadata"]["generation"]
            and counts == [wanted] * 3
        )

    cluster.wait_for(done, 180, f"{name} to roll out")


def training_job(name, script, accelerator, **spec):
    mounts = [{"name": "shared", "mountPath": "/shared"}, {"name": "tmp", "mountPath": "/tmp"}]
    pod = {
        "containers": [
            container(script, image=images.TRAINING, securityContext=RESTRICTED, volumeMounts=mounts)
        ],
        "volumes": [
            {"name": "shared", "persistentVolumeClaim": {"claimName": "shared"}},
            {"name": "tmp", "emptyDir": {}},
        ],
    }
    return job(name, script, accelerator, pod=pod, **spec)


def workers(cluster, name):
    """Those that are in the gang now, by slice and host."""
    pods = cluster.pods(name, "--field-selector=status.phase=Running")
    return [pod for pod in pods if not pod["metadata"].get("deletionTimestamp")]


def identities(pods):
    return [(pod["metadata"]["uid"], pod["status"]["containerStatuses"][0]["containerID"]) for pod in pods]


def wait_until_all_say(cluster, name, count, words):
    def said():
        pods = workers(cluster, name)
        return len(pods) == count and all(words in cluster.logs(pod) for pod in pods) and pods

    return cluster.wait_for(said, 180, f"the workers of {name} to say {words!r}")


def test_gang_is_compiled_for_restarts_in_place_and_then_moves_a_slice(real, request):
    compiling = {
        "command": [
            "sh",
            "-c",
            "echo the program for $SLICEWAY_NUM_SLICES slices > $SLICEWAY_COMPILE_DIR/program",
        ],
        "cacheDir": "/shared/compiled",
    }
    real.apply(training_job("gang", TRAIN, "v5e-4", slices=2, compile=compiling))
    first = wait_until_all_say(real, "gang", 2, "runs the program for 2 slices")
    assert [each["image"] for each in first[0]["spec"]["initContainers"]] == [images.SLICEWAY]
    placed = real.items("events", "--field-selector=reason=Scheduled")
    (compiled,) = [event for event in placed if event["involvedObject"]["name"].startswith("gang-compile-")]
    assert compiled["reportingComponent"] == "default-scheduler"
    assert compiled["message"].split()[-1] in PLAIN

    (real.folder / "shared/exit-1-1").write_text("3")
    second = wait_until_all_say(real, "gang", 2, "attempt 2 of slice")
    assert identities(second) == identities(first)

    left = second[1]["spec"]["nodeName"]
    request.addfinalizer(lambda: real.sliceway("drain", left, "--undo"))
    real.sliceway("drain", left)
    third = wait_until_all_say(real, "gang", 2, "attempt 3 of slice")
    assert identities(third)[0] == identities(first)[0]
    assert {left, *(pod["spec"]["nodeName"] for pod in third)} == set(TPU)
    assert "attempt 3 of slice 1 runs the program for 2 slices" in real.logs(third[1])
    script = "cat - /etc/hostname; echo $SLICEWAY_RANK >&2; exit 5"
    done = real.sliceway("exec", "gang", "-r", 1, "--", "sh", "-c", script, input="in ", check=False)
    assert (done.returncode, done.stdout, done.stderr) == (5, f"in {third[1]['metadata']['name']}\n", "1\n")

    for rank in range(2):
        (real.folder / f"shared/exit-3-{rank}").write_text("0")
    status = real.wait_for_phase("gang", "Succeeded")
    assert (status["attempt"], status["countedRestarts"]) == (3, 1)
    real.wait_for(lambda: {pod["status"]["phase"] for pod in real.pods("gang")} == {"Succeeded"})


def test_cpu_job_on_unlabelled_nodes_goes_on_through_helm_upgrade_uninstall_and_install(real, request):
    request.addfinalizer(lambda: real.helm("upgrade", "--install", "sliceway", CHART, *IMAGE))
    real.apply(training_job("greeters", GREET, "cpu-2", framework="PyTorch"))
    before = wait_until_all_say(real, "greeters", 2, f"greeted with {images.PRELOAD}")
    assert sorted(pod["spec"]["nodeName"] for pod in before) == PLAIN
    assert "hello from rank 0" in real.logs(before[1])

    old = {pod["metadata"]["name"] for pod in real.items("pods", SYSTEM, CONTROLLERS)}
    real.helm("upgrade", "sliceway", CHART, "--reuse-values", f"--set=config.agent.image={images.SLICEWAY}")
    real.wait_for(
        lambda: not old & {pod["metadata"]["name"] for pod in real.items("pods", SYSTEM, CONTROLLERS)},
        180,
        "the old controllers to go",
    )
    assert identities(workers(real, "greeters")) == identities(before)

    real.helm("uninstall", "sliceway")
    real.wait_for(lambda: not real.items("pods", SYSTEM), 180, "Sliceway's own pods to go")
    assert identities(workers(real, "greeters")) == identities(before)

    real.helm("install", "sliceway", CHART, *IMAGE)
    (real.folder / "shared/greeters-may-end").touch()
    assert real.wait_for_phase("greeters", "Succeeded", 180)["attempt"] == 1


def test_job_loses_a_host_resumes_from_its_checkpoint_and_finishes(real, request):
    shared = real.folder / "shared"
    train = Training(real, shared)
    for folder in (train.folder, train.checkpoints):
        folder.chmod(0o777)
    # It imports the helper, which this image does not have. It can write nowhere but in `shared`.
    command = ["python", shutil.copy(TRAINER, shared), str(train.folder), "--save-every=20"]
    worker = container(
        command,
        image=images.PYTHON,
        securityContext=RESTRICTED | {"runAsUser": 1000},
        volumeMounts=[{"name": "shared", "mountPath": str(shared)}],
    )
    volumes = [{"name": "shared", "persistentVolumeClaim": {"claimName": "shared"}}]
    request.addfinalizer(lambda: real.kubectl("delete", "msj", train.name, "--ignore-not-found"))

    with real.extra_node("tpu-doomed", 30):
        make_tpu_host(real, "tpu-doomed")
        real.kubectl("cordon", *TPU[1:])
        try:
            train.start(slices=2, pod={"containers": [worker], "volumes": volumes})
        finally:
            real.kubectl("uncordon", *TPU[1:])
        before = train.pods()
        assert before.keys() == {TPU[0], "tpu-doomed"}
        real.wait_for((train.checkpoints / "step_20/done").exists)

        real.power_off("tpu-doomed")

        resumed = real.wait_for(
            lambda: [each for each in train.journal("start") if each["host"] in TPU[1:]], 180, "another host"
        )[0]
        assert resumed["step"] >= 20
        train.training(resumed["attempt"])
        assert train.pods()[TPU[0]] == before[TPU[0]]
        status = train.finish()
    assert (status["restarts"], status["countedRestarts"]) == (1, 0), causes(status)


def test_agent_runs_in_an_image_on_musl_with_no_shell_and_nowhere_to_write(real):
    worker = container(["train"], image=images.MUSL, securityContext=RESTRICTED)
    progress = {"logPattern": r"completed step: (\d+)"}
    real.apply(job("musl", "", "v5e-4", pod={"containers": [worker]}, progress=progress))

    status = real.wait_for_phase("musl", "Succeeded", 180)

    assert (status["attempt"], status["step"]) == (1, 5)
    # The job can end before the kubelet has reported that its container started.
    assert f"with {images.PRELOAD} from /lib" in real.wait_for(lambda: real.logs(real.pods("musl")[0]))


def test_doctor_finds_everything_well(real):
    wait_for_rollout(real, "sliceway-controller")
    wait_for_rollout(real, "sliceway-gateway")
    report = json.loads(real.sliceway("doctor", "-o", "json").stdout)
    assert [check for check in report["checks"] if check["result"] != "ok"] == []
    assert [(each["family"], each["chips"]) for each in report["fleet"]] == [("cpu", 2), ("v5e", 12)]


def test_those_who_may_edit_a_namespace_may_run_jobs_but_not_write_their_status(real):
    for role in ("admin", "edit", "view"):
        real.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}")

    def may(user, *action):
        return real.kubectl("auth", "can-i", f"--as={user}", *action, check=False).returncode == 0

    real.wait_for(
        lambda: may("admin", "create", "msj") and may("edit", "create", "msj") and may("view", "list", "msj")
    )
    assert not may("view", "create", "msj")
    assert not may("admin", "update", "msj", "--subresource=status")
    assert not may("admin", "patch", "msj", "--subresource=status")


def test_containers_are_inside_the_cgroup_that_is_removed_afterwards(real):
    wait_for_rollout(real, "sliceway-controller")
    pods = real.items("pods", SYSTEM, CONTROLLERS)
    pods = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
    assert pods
    for pod in pods:
        identity = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
        roots = [*CGROUPS.glob(real.sandbox.cgroup), *CGROUPS.glob(f"pids/{real.sandbox.cgroup}")]
        assert any(roots[0].rglob(identity))


def test_sandbox_leaves_no_process_mount_or_cgroup_when_its_owner_fails(tmp_path):
    mounts = Path("/proc/self/mounts").read_text()
    with pytest.raises(ZeroDivisionError), Sandbox(tmp_path) as sandbox:
        cgroup = sandbox.make_cgroup("container")
        (members,) = [*CGROUPS.glob(f"pids{cgroup}/cgroup.procs"), *CGROUPS.glob(f".{cgroup}/cgroup.procs")]
        script = 'mount -t tmpfs tmpfs /var/log; echo 0 > "$0"; setsid sleep 1000 >/dev/null 2>&1 &'
        sandbox.run("sh", "-ec", script, members)
        (orphan,) = sandbox.first_process.children()
        raise ZeroDivisionError
    assert not alive(orphan)
    assert not [*CGROUPS.glob(sandbox.cgroup), *CGROUPS.glob(f"*/{sandbox.cgroup}")]
    assert Path("/proc/self/mounts").read_text() == mounts
