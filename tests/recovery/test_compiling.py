"""Compiling while the job waits, mostly with a shell script for a compiler."""

import sys

import pytest

from tests.support import cuda_plugin
from tests.support.cluster import container, job

pytestmark = pytest.mark.slow

FLEET = "v5e-4=2,h100-8=2"


def compiled_job(name, folder, compiler, command="true", env=None, slices=1, minSlices=None, **options):
    options |= {"command": ["sh", "-c", compiler], "cacheDir": str(folder / "cache")}
    return job(name, command, "v5e-4", env=env, slices=slices, minSlices=minSlices or slices, compile=options)


def test_a_compile_error_fails_the_job_in_the_compilers_words_before_it_takes_a_chip(cluster, tmp_path):
    broken = "echo 'RESOURCE_EXHAUSTED: out of HBM'; seq 500; exit 3"
    cluster.apply(
        compiled_job("fails", tmp_path, broken),
        compiled_job("goes-on", tmp_path, broken, onFailure="Continue"),
        compiled_job("slow", tmp_path, "exec sleep 1000", timeout="1s"),
    )

    status = cluster.wait_for_phase("fails", "Failed")
    assert status["reason"] == "CompileFailed" and "RESOURCE_EXHAUSTED: out of HBM" in status["message"]
    assert "startedAt" not in status
    assert [pod["spec"]["nodeName"] for pod in cluster.pods("fails")] == ["dev-cpu"]

    cluster.wait_for_phase("goes-on", "Succeeded")

    assert "longer than compile.timeout (1s)" in cluster.wait_for_phase("slow", "Failed")["message"]
    cluster.wait_for(lambda: not cluster.pods("slow"), what="the overdue compile pod to go")


def test_an_identical_job_reuses_the_entry_and_any_other_does_not(cluster, tmp_path):
    runs = tmp_path / "runs"
    compiler = f"echo >> {runs}; echo program > $SLICEWAY_COMPILE_DIR/step"
    worker = "grep program $(SLICEWAY_COMPILE_DIR)/step && echo in $JAX_COMPILATION_CACHE_DIR"
    cluster.apply(compiled_job("first", tmp_path, compiler, worker))
    cluster.wait_for_phase("first", "Succeeded")
    [entry] = tmp_path.glob("cache/default/*")
    assert f"in {entry}/jax" in cluster.logs(cluster.pods("first")[-1])

    cluster.apply(compiled_job("same", tmp_path, compiler, worker))
    cluster.wait_for_phase("same", "Succeeded")
    assert runs.read_text() == "\n"

    elsewhere = compiled_job("first", tmp_path, compiler, worker)
    elsewhere["metadata"]["namespace"] = "other"
    new_image = compiled_job("image", tmp_path, compiler, worker)
    new_image["spec"]["template"]["spec"]["containers"][0]["image"] = "newer"
    cluster.apply(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "other"}},
        elsewhere,
        new_image,
        compiled_job("flags", tmp_path, compiler, worker, env={"XLA_FLAGS": "--fast"}),
        compiled_job("size", tmp_path, compiler, worker, slices=2),
    )
    cluster.kubectl("wait", "--for=condition=Succeeded", "msj", "--all", "-A", "--timeout=90s")
    assert runs.read_text() == "\n" * 5
    assert len(list(tmp_path.glob("cache/other/*/step"))) == 1


def test_a_deleted_compile_pod_is_made_again_and_smaller_sizes_do_not_hold_the_job_up(cluster, tmp_path):
    compiler = f"touch {tmp_path}/began; until [ -e {tmp_path}/go-$SLICEWAY_NUM_SLICES ]; do sleep 0.1; done"
    cluster.apply(compiled_job("elastic", tmp_path, compiler, "exec sleep 1000", slices=2, minSlices=1))
    cluster.wait_for((tmp_path / "began").exists)
    assert cluster.status("elastic")["phase"] == "Compiling"

    cluster.kubectl("delete", "pods", "--all")
    (tmp_path / "go-2").touch()

    cluster.wait_for_phase("elastic", "Running")
    cluster.wait_for(lambda: any("-compile-1-" in pod["metadata"]["name"] for pod in cluster.pods("elastic")))


def test_a_compiling_job_quotes_what_the_kubelet_says_only_in_an_event(cluster, tmp_path):
    stuck = compiled_job("stuck", tmp_path, "true")
    stuck["spec"]["template"]["spec"]["initContainers"] = [container("exec sleep 600", name="first")]
    cluster.apply(stuck)
    [pod] = cluster.wait_for(lambda: cluster.pods("stuck"))
    about = {"kind": "Pod", **{key: pod["metadata"][key] for key in ("name", "namespace", "uid")}}
    words = 'MountVolume.SetUp failed for volume "keys" : secret "keys" not found'
    event = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "mount"}, "involvedObject": about}
    cluster.apply(event | {"type": "Warning", "reason": "FailedMount", "message": words})
    cluster.wait_for(lambda: words in cluster.status("stuck")["message"])
    assert cluster.status("stuck")["phase"] == "Compiling"


def test_a_job_with_only_a_cache_has_no_compile_pod_and_finds_what_an_earlier_attempt_left(cluster, tmp_path):
    worker = "ls $JAX_COMPILATION_CACHE_DIR || { mkdir -p $JAX_COMPILATION_CACHE_DIR; exit 1; }"
    cluster.apply(job("cached", worker, "v5e-4", compile={"cacheDir": str(tmp_path)}))

    assert cluster.wait_for_phase("cached", "Succeeded")["restarts"] == 1
    assert len(list(tmp_path.glob("default/*/jax"))) == 1
    assert not [pod for pod in cluster.pods("cached") if "-compile-" in pod["metadata"]["name"]]


@cuda_plugin.needs_cuda_plugin
def test_a_step_for_16_h100s_compiles_on_a_cpu_and_one_too_large_fails_before_it_takes_a_chip(
    cluster, tmp_path
):
    options = {"command": [sys.executable, "-c", cuda_plugin.STEP], "cacheDir": str(tmp_path)}
    for name, width in (("fits", 2**10), ("too-large", 2**20)):
        env = cuda_plugin.VARIABLES | {"WIDTH": width}
        cluster.apply(job(name, "true", "h100-8", slices=2, env=env, compile=options))

    status = cluster.wait_for_phase("too-large", "Failed", timeout=180)
    assert status["reason"] == "CompileFailed" and "startedAt" not in status
    assert "GiB on each NVIDIA H100 80GB HBM3, which has 79.1 GiB" in status["message"]
    assert [pod["spec"]["nodeName"] for pod in cluster.pods("too-large")] == ["dev-cpu"]

    cluster.wait_for_phase("fits", "Succeeded", timeout=180)
    assert "step compiles for 16 x NVIDIA H100" in cluster.logs(cluster.pods("fits")[0])
