"""A job's life through plain kubectl."""

import importlib.util
import json
import sys

import pytest

from tests.support.cluster import container, job

pytestmark = pytest.mark.slow

FLEET = "v5e-16=3,trn2-64=2"
FOREVER = "echo working; exec sleep 1000"


def environments(cluster, name):
    logs = [cluster.logs(pod) for pod in cluster.pods(name)]
    return [dict(line.split("=", 1) for line in log.splitlines() if "=" in line) for log in logs]


def test_tpu_job_goes_through_apply_get_describe_logs_wait_and_delete(cluster):
    cluster.apply(job("hello", "env", slices=2, env={"TPU_NAME": "mine"}))
    cluster.kubectl("wait", "--for=condition=Succeeded", "msj/hello", "--timeout=90s")

    assert cluster.kubectl("get", "msj").stdout.splitlines()[1].split()[:4] == [
        "hello",
        "Succeeded",
        "v5e-16",
        "2",
    ]
    cluster.wait_for(
        lambda: (
            "every worker exited 0" in cluster.kubectl("describe", "msj", "hello").stdout.split("Events:")[1]
        )
    )
    pods = cluster.pods("hello")
    ips = [pod["status"]["podIP"] for pod in pods]
    assert [pod["spec"]["nodeName"] for pod in pods] == [f"v5e-16-{s}-{h}" for s in (0, 1) for h in range(4)]
    for rank, env in enumerate(environments(cluster, "hello")):
        index, host = divmod(rank, 4)
        expected = {
            "SLICEWAY_ATTEMPT": "1",
            "SLICEWAY_RANK": str(rank),
            "SLICEWAY_WORLD_SIZE": "8",
            "SLICEWAY_SLICE_ID": str(index),
            "SLICEWAY_NUM_SLICES": "2",
            "SLICEWAY_ACCELERATOR": "v5e-16",
            "TPU_WORKER_ID": str(host),
            "TPU_WORKER_HOSTNAMES": ",".join(ips[4 * index : 4 * index + 4]),
            "TPU_ACCELERATOR_TYPE": "v5litepod-16",
            "TPU_TOPOLOGY": "4x4",
            "TPU_NAME": "mine",
            "MEGASCALE_NUM_SLICES": "2",
            "MEGASCALE_SLICE_ID": str(index),
            "MEGASCALE_COORDINATOR_ADDRESS": ips[0],
        }
        assert {name: env.get(name) for name in expected} == expected
        assert not any(name.startswith(("SLICEWAY_AGENT", "SLICEWAY_RESUME")) for name in env)
    assert pods[0]["spec"]["containers"][0]["resources"]["limits"] == {"google.com/tpu": "4"}
    assert pods[0]["spec"]["nodeSelector"]["cloud.google.com/gke-tpu-topology"] == "4x4"
    cluster.wait_for(lambda: {pod["status"]["phase"] for pod in cluster.pods("hello")} == {"Succeeded"})

    cluster.kubectl("delete", "msj", "hello")
    cluster.wait_for(lambda: not cluster.pods("hello"), what="its pods to go")


def test_trainium_workers_get_their_place_in_the_ultraserver(cluster):
    cluster.apply(job("four", "env", "trn2-64"), job("pairs", "env", "trn2-32", slices=2))
    for name in ("four", "pairs"):
        cluster.wait_for_phase(name, "Succeeded")

    first = cluster.pods("four")[0]["status"]["podIP"]
    for rank, env in enumerate(environments(cluster, "four")):
        assert env["NEURON_RT_ROOT_COMM_ID"].startswith(f"{first}:")
        assert env["NEURON_PJRT_PROCESSES_NUM_DEVICES"] == "64,64,64,64"
        assert env["NEURON_PJRT_PROCESS_INDEX"] == env["NEURON_RT_ULTRASERVER_NODE_ID"] == str(rank)
        assert env["NEURON_RT_ULTRASERVER_MODE"] == "1"
    pairs = environments(cluster, "pairs")
    assert [env["NEURON_RT_ULTRASERVER_NODE_ID"] for env in pairs] == ["0", "1", "0", "1"]
    assert len({env["NEURON_RT_ULTRASERVER_SERVER_ID"] for env in pairs}) == 2


@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs the jax extra")
@pytest.mark.parametrize(("accelerator", "slices"), [("v5e-16", 1), ("trn2-16", 2)])
def test_bare_jax_distributed_initialize_works(cluster, accelerator, slices):
    script = (
        "import jax; jax.distributed.initialize(); print('I am', jax.process_index(), jax.process_count())"
    )
    cluster.apply(job("bare", [sys.executable, "-c", script], accelerator, slices=slices))
    cluster.wait_for_phase("bare", "Succeeded", timeout=180)

    pods = cluster.pods("bare")
    for rank, pod in enumerate(pods):
        assert f"I am {rank} {len(pods)}\n" in cluster.logs(pod)


def test_job_that_does_not_fit_has_no_pods_and_says_why(cluster):
    cluster.apply(
        job("huge", "true", slices=4), job("absent", "true", "v6e-64"), job("first", FOREVER, slices=2)
    )
    cluster.wait_for_phase("first", "Running")
    cluster.apply(job("second", "true", slices=2))

    assert cluster.wait_for_phase("huge", "Queued")["message"].startswith("needs 4 x v5e-16; ")
    assert cluster.status("absent")["message"] == "needs 1 x v6e-64; the fleet has no v6e hosts"
    second = cluster.wait_for_phase("second", "Queued")
    assert second["message"] == "needs 2 x v5e-16; 1 free, 2 in use at the same priority"
    assert second["blockedBy"] == ["default/first"]
    assert cluster.pods("huge") == cluster.pods("absent") == cluster.pods("second") == []

    cluster.kubectl("delete", "msj", "first")
    cluster.wait_for_phase("second", "Succeeded")


def test_crashes_restart_in_the_same_pods_until_max_restarts(cluster, tmp_path):
    go = tmp_path / "go"
    crash = f"""
        [ $SLICEWAY_RANK = 2 ] || exec sleep 1000
        until [ -e {go} ]; do sleep 0.1; done
        echo "out of cheese in attempt $SLICEWAY_ATTEMPT"; exit $((6 + SLICEWAY_ATTEMPT))
    """
    cluster.apply(job("crash", crash, recovery={"maxRestarts": 2}))
    cluster.wait_for_phase("crash", "Running")
    before = cluster.uids("crash")
    go.touch()

    status = cluster.wait_for_phase("crash", "Failed")
    assert cluster.uids("crash") == before
    assert (status["attempt"], status["restarts"], status["countedRestarts"]) == (3, 2, 2)
    assert status["message"] == (
        "used up maxRestarts (2). First failure: rank 2 on v5e-16-0-2 exited with code 7. "
        "Last output:\nout of cheese in attempt 1"
    )
    assert (status["firstFailure"]["exitCode"], status["lastFailure"]["exitCode"]) == (7, 9)
    cluster.wait_for(lambda: {pod["status"]["phase"] for pod in cluster.pods("crash")} == {"Failed"})


def test_failed_host_moves_only_its_slice(cluster):
    cluster.apply(job("moves", FOREVER, slices=2))
    cluster.wait_for_phase("moves", "Running")
    before = cluster.uids("moves")

    cluster.fail("v5e-16-1-2")
    cluster.wait_for(lambda: cluster.status("moves").get("attempt") == 2)

    status = cluster.wait_for_phase("moves", "Running")
    pods = [pod for pod in cluster.pods("moves") if "deletionTimestamp" not in pod["metadata"]]
    assert [pod["metadata"]["uid"] for pod in pods[:4]] == before[:4]
    assert [pod["spec"]["nodeName"] for pod in pods[4:]] == [f"v5e-16-2-{host}" for host in range(4)]
    assert (status["restarts"], status["countedRestarts"]) == (1, 0)
    assert status["attempts"][0]["cause"] == "HostFault"


def test_bad_jobs_get_a_clear_message_take_no_chips_and_disturb_nobody(cluster):
    cluster.apply(job("bystander", FOREVER))
    cluster.wait_for_phase("bystander", "Running")
    before = cluster.uids("bystander")

    refused_at_once = {
        "spec.slices": job("zero", "true", slices=0),
        "100000": job("billion", "true", slices=10**9),
        "at most 40": job("x" * 60, "true"),
    }
    for words, bad in refused_at_once.items():
        assert words in cluster.apply(bad, check=False).stderr
    chips = {"limits": {"google.com/tpu": 3}}
    failed_soon = {
        "the nearest: v5e-16": job("shape", "true", "v5e-17"),
        "unknown accelerator 'z9-4'": job("family", "true", "z9-4"),
        "spec.containers[0].name": job(
            "name", "true", pod={"containers": [container("true", name="Not_Legal")]}
        ),
        'unknown field "spec.volume"': job("typo", "true", pod={"volume": []}),
        "has no command": job("silent", "true", pod={"containers": [{"name": "main", "image": "x"}]}),
        "gives 4": job("chips", "true", pod={"containers": [container("true", resources=chips)]}),
        "Expected `array`": job("type", "true", pod={"tolerations": "all"}),
        "unknown level 'row'": job("level", "true", within="row"),
    }
    cluster.apply(*failed_soon.values())
    for words, bad in failed_soon.items():
        status = cluster.wait_for_phase(bad["metadata"]["name"], "Failed")
        assert words in status["message"], json.dumps(status)

    assert [pod["metadata"]["uid"] for pod in cluster.items("pods")] == before
    assert cluster.status("bystander")["attempt"] == 1
