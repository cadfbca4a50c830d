"""Recovery with real JAX and Orbax, and with real torchrun. Each test is one job's eventful life."""

import importlib.util
import re
import shlex
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from sliceway.api.names import SLICE_INDEX_LABEL
from tests.support.cluster import container, job, priority_class
from tests.support.training import FORGETFUL, causes, live_pods

pytestmark = pytest.mark.slow
needs_jax = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs the jax extra")

FLEET = "v5e-4=4"
CLUSTER_OPTIONS = FORGETFUL
TRAIN = [
    sys.executable,
    "-m",
    "sliceway.demo.train",
    "--steps=1000000",
    "--layers=1",
    "--min-step-seconds=0.1",
]
PATIENCE = 180


class Demo:
    """The demo's trainer as a job on two slices. Its output goes to files, which outlast its pods."""

    def __init__(self, cluster, folder, **spec):
        self.cluster, self.folder, self.checkpoints = cluster, folder, folder / "checkpoints"
        command = [*TRAIN, "--save-every=10"]
        logged = f"exec {shlex.join(command)} > {folder}/log-$SLICEWAY_ATTEMPT-$SLICEWAY_RANK 2>&1"
        spec |= {
            "compile": {"command": command, "cacheDir": str(folder / "cache")},
            "checkpoint": {"dir": str(self.checkpoints)},
        }
        cluster.apply(job("demo", logged, "v5e-4", slices=2, **spec))

    def log(self, attempt, rank=0):
        file = self.folder / f"log-{attempt}-{rank}"
        return file.read_text() if file.exists() else ""

    def losses(self, attempt):
        return {
            int(step): loss for step, loss in re.findall(r"^step (\d+) loss (\S+)\n", self.log(attempt), re.M)
        }

    def training(self, attempt):
        """Waits for steps, checks that no rank compiled them, and returns the hosts by rank."""
        self.cluster.wait_for(lambda: len(self.losses(attempt)) > 4, PATIENCE, f"steps of attempt {attempt}")
        slices = [
            pod
            for pod in self.cluster.pods("demo")
            if pod["metadata"]["labels"].get(SLICE_INDEX_LABEL, "").isdigit()
        ]
        hosts = [pod["spec"]["nodeName"] for pod in slices if "deletionTimestamp" not in pod["metadata"]]
        for rank in range(len(hosts)):
            assert "train step compilations: 0" in self.log(attempt, rank)
        return hosts

    def workers(self):
        by_rank = {}
        for process in self.cluster.processes():
            with suppress(psutil.Error):
                if process.cmdline()[1:3] == TRAIN[1:3] and "SLICEWAY_RANK" in process.environ():
                    by_rank[process.environ()["SLICEWAY_RANK"]] = process
        return [by_rank[rank] for rank in sorted(by_rank)]

    def committed(self):
        return sorted(int(path.name) for path in self.checkpoints.glob("*") if path.name.isdigit())

    def freeze(self, in_mid_save):
        """Stops every worker, either while a save is half written or while none is. Returns them."""
        workers, deadline = self.workers(), time.monotonic() + PATIENCE

        def is_the_moment():
            return any(self.checkpoints.glob("*.orbax-checkpoint-tmp/*")) == in_mid_save

        while time.monotonic() < deadline:
            if is_the_moment():
                for worker in workers:
                    worker.suspend()
                self.cluster.wait_for(lambda: all(each.status() == psutil.STATUS_STOPPED for each in workers))
                if is_the_moment():
                    return workers
                for worker in workers:
                    worker.resume()
            time.sleep(0.005)
        pytest.fail("the moment never came")

    def set_hang_timeout(self, duration):
        self.cluster.patch("msj", "demo", {"spec": {"recovery": {"hangTimeout": duration}}})


@needs_jax
def test_a_jax_job_survives_every_kind_of_fault_without_compiling(cluster, tmp_path):
    gate = tmp_path / "open"
    gate.touch()
    wait = container(f"until [ -e {gate} ]; do sleep 0.1; done", name="wait")
    cluster.apply(priority_class("high", 100))
    demo = Demo(cluster, tmp_path, priorityClassName="high", pod={"initContainers": [wait]})
    first, second = demo.training(1)
    pods = live_pods(cluster, "demo")
    cluster.wait_for(demo.committed)

    # A kill in mid-save: it restarts in place, from the save before.
    workers = demo.freeze(in_mid_save=True)
    whole = demo.committed()[-1]
    workers[1].kill()
    demo.training(2)
    assert f"resumed from step {whole}\n" in demo.log(2)
    assert live_pods(cluster, "demo") == pods

    # A hang, after which the newest checkpoint turns out to be corrupt.
    cluster.wait_for(lambda: demo.committed()[-1] > whole)
    workers = demo.freeze(in_mid_save=False)
    *_, good, corrupt = demo.committed()
    for file in demo.checkpoints.glob(f"{corrupt}/ocdbt.process_*/d/*"):
        file.write_bytes(b"")
    demo.set_hang_timeout("1s")
    hung = cluster.wait_for(
        lambda: "stacks" in (failure := cluster.status("demo")["lastFailure"]) and failure
    )
    demo.set_hang_timeout("10m")
    assert "demo/train.py" in hung["stacks"]
    demo.training(5)
    assert [each["resumeStep"] for each in cluster.status("demo")["attempts"][2:]] == [corrupt, corrupt, good]
    # New pods are tried before a checkpoint is blamed, on the same hosts.
    renewed = live_pods(cluster, "demo")
    assert renewed.keys() == pods.keys() and renewed[first] != pods[first]

    # Two hosts fail, the second while the first is being replaced.
    gate.unlink()
    cluster.fail(first)
    cluster.wait_for(lambda: live_pods(cluster, "demo").keys() - pods.keys())
    cluster.fail(second)
    cluster.wait_for(lambda: second not in live_pods(cluster, "demo"))
    gate.touch()
    third, fourth = demo.training(6)

    # A maintenance notice, with only a lower priority's slice to go to.
    cluster.repair(first)
    cluster.apply(job("low", "exec sleep 1000", "v5e-4"))
    cluster.wait_for_phase("low", "Running")
    cluster.notice(third)
    assert demo.training(7) == [first, fourth]
    assert min(demo.losses(7)) == max(demo.losses(6)) + 1
    assert cluster.status("low")["preemptions"] == 1

    # With nowhere to go, it waits.
    cluster.fail(fourth)
    cluster.wait_for_phase("demo", "Queued")
    cluster.repair(second)
    assert set(demo.training(8)) == {first, second}

    status = cluster.status("demo")
    assert causes(status) == [
        "Crash",
        "Hang",
        "Crash",
        "Crash",
        "HostFault",
        "Maintenance",
        "HostFault",
        None,
    ]
    assert (status["restarts"], status["countedRestarts"]) == (6, 3)
    seen = {}
    for attempt in range(1, 9):
        for step, loss in demo.losses(attempt).items():
            assert seen.setdefault(step, loss) == loss
    assert sorted(seen) == list(range(1, len(seen) + 1))


@needs_jax
def test_a_jax_job_uses_its_spare_then_shrinks_and_grows_back_without_compiling(cluster, tmp_path):
    cluster.kubectl("cordon", "v5e-4-3-0")
    demo = Demo(cluster, tmp_path, minSlices=1, spareSlices=1)
    first, second = demo.training(1)
    pods = live_pods(cluster, "demo")
    cluster.wait_for(demo.committed)

    cluster.fail(first)
    spare, _ = demo.training(2)
    assert live_pods(cluster, "demo")[spare] == pods[spare]

    cluster.wait_for(lambda: len(list(tmp_path.glob("cache/default/*/programs/train_step-*"))) == 2, PATIENCE)
    cluster.fail(spare)
    assert demo.training(3) == [second]
    assert "resumed from step" in demo.log(3)
    assert cluster.status("demo")["reason"] == "Shrunk"

    cluster.repair(first)
    assert demo.training(4) == [second, first]
    assert min(demo.losses(4)) == max(demo.losses(3)) + 1
    status = cluster.status("demo")
    assert causes(status) == ["HostFault", "HostFault", "Growth", None]
    assert (status["slices"], status["countedRestarts"]) == (2, 0)


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch (a CPU build will do)")
def test_torchrun_resumes_from_a_distributed_checkpoint_after_a_fault(cluster, tmp_path):
    script = Path(__file__).parents[1] / "support" / "trainers" / "torch_trainer.py"
    spec = {
        "framework": "PyTorch",
        "checkpoint": {"dir": str(tmp_path), "format": "DCP"},
        "progress": {"logPattern": r"completed step: (\d+)"},
        "env": {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": 1},
    }
    cluster.apply(job("torch", ["torchrun", script], "v5e-4", slices=2, **spec))

    status = cluster.wait_for_phase("torch", "Succeeded", timeout=300)

    assert (status["attempt"], status["resumeStep"], status["checkpointStep"], status["step"]) == (
        2,
        20,
        30,
        30,
    )
    for rank, pod in enumerate(cluster.pods("torch")):
        assert f"rank {rank} of 2 resumed at 20; same: True" in cluster.logs(pod)
