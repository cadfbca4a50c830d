"""Whose fault a failure is: the job's, a host's or a checkpoint's."""

import signal

import pytest

from sliceway.api.names import QUARANTINE_ANNOTATION
from tests.support.cluster import job
from tests.support.training import NODE, causes, live_pods

pytestmark = pytest.mark.slow

FLEET = "v5e-4=3,v6e-4=3,h100-8=2"
CLUSTER_OPTIONS = {"config": {"timings": {"settle": "1s", "backoff": "0.1s", "reconnectGrace": "3s"}}}
LOGGED = {"logPattern": r"completed step: (\d+)"}


def rule(action, *codes, operator="In"):
    return {"action": action, "onExitCodes": {"operator": operator, "values": list(codes)}}


def quarantined(cluster):
    nodes = [node["metadata"] for node in cluster.items("nodes")]
    return [node["name"] for node in nodes if QUARANTINE_ANNOTATION in node.get("annotations", {})]


def knowing_its_node(manifest):
    manifest["spec"]["template"]["spec"]["containers"][0]["env"] = [NODE]
    return manifest


def on(host):
    return {"nodeSelector": {"kubernetes.io/hostname": host}}


def commit(train, step, content=None):
    folder = train.checkpoints / f"step_{step}"
    folder.mkdir()
    (folder / "rank-0").write_text(content or str(step))
    (folder / "done").touch()


def test_rules_decide_by_exit_code(cluster):
    rules = [rule("RestartUncounted", 41, 42), rule("Fail", 43, operator="NotIn")]
    recovery = {"maxRestarts": 1, "rules": rules}
    cluster.apply(
        job("ruled", "exit $((40 + SLICEWAY_ATTEMPT))", "v5e-4", recovery=recovery, pod=on("v5e-4-2-0"))
    )

    status = cluster.wait_for_phase("ruled", "Failed")

    assert (status["attempt"], status["restarts"], status["countedRestarts"]) == (4, 3, 1)
    assert status["reason"] == "FailedByRule" and "exited with code 44" in status["message"]


def test_crashes_in_a_row_back_off_for_longer_each_time(cluster, tmp_path):
    starts = tmp_path / "starts"
    script = f"date +%s.%N >> {starts}; exit 1"
    cluster.apply(job("loop", script, "v5e-4", recovery={"maxRestarts": 20}, pod=on("v5e-4-2-0")))

    cluster.wait_for(
        lambda: (s := cluster.status("loop")).get("reason") == "BackingOff" and s["attempt"] >= 7
    )

    times = [float(line) for line in starts.read_text().split()]
    assert times[5] - times[4] >= 0.8 and times[6] - times[5] >= 1.6


def test_a_dead_host_takes_the_blame_for_the_crash_of_its_peer(train, cluster):
    first, second = train.start(slices=2, recovery={"maxRestarts": 0})

    cluster.dev.fail(second["host"], silently=True)
    train.kill(first)

    train.training(2)
    status = train.finish()
    assert (causes(status), status["countedRestarts"]) == (["HostFault", "Completed"], 0)
    assert "firstFailure" not in status
    cluster.fail(second["host"])  # so that its repair ends the suspicion


def test_a_host_that_keeps_failing_first_is_quarantined_until_an_operator_says(cluster):
    script = "[ $NODE != v6e-4-0-0 ] || exit 1; exec sleep 1000"
    cluster.apply(knowing_its_node(job("victim", script, "v6e-4", slices=2, recovery={"maxRestarts": 9})))

    assert cluster.wait_for(lambda: quarantined(cluster)) == ["v6e-4-0-0"]
    cluster.wait_for(lambda: set(live_pods(cluster, "victim")) == {"v6e-4-1-0", "v6e-4-2-0"})
    cluster.apply(job("waits", "true", "v6e-4"))
    cluster.wait_for(lambda: "quarantined" in cluster.status("waits").get("message", ""))

    cluster.kubectl("annotate", "node", "v6e-4-0-0", f"{QUARANTINE_ANNOTATION}-")

    cluster.wait_for_phase("waits", "Succeeded")
    cluster.wait_for_phase("victim", "Running")
    assert set(live_pods(cluster, "victim")) == {"v6e-4-1-0", "v6e-4-2-0"}


def test_a_job_that_crashes_everywhere_leaves_no_host_in_quarantine(cluster):
    cluster.apply(job("buggy", "exit 1", "h100-8", recovery={"maxRestarts": 6}))

    status = cluster.wait_for_phase("buggy", "Failed")

    assert status["firstFailure"]["host"] != status["lastFailure"]["host"]
    cluster.wait_for(lambda: not quarantined(cluster), what="the quarantine to be lifted")


def test_log_pattern_gives_progress_hang_detection_and_goodput(train, cluster):
    [worker] = train.start("--without-helper", "--save-every=5", progress=LOGGED, pod=on("v5e-4-0-0"))
    train.until(lambda status: status.get("checkpointStep"))

    train.kill(worker, signal.SIGSTOP)
    train.edit(recovery={"hangTimeout": "1s"})
    train.until(lambda status: status["restarts"])
    train.edit(recovery={"hangTimeout": "10m"})

    train.training(2)
    status = train.finish()
    assert causes(status) == ["Hang", "Completed"]
    assert status["step"] == train.steps()[-1]
    assert 0 < float(status["goodput"]) < 1


def test_a_program_that_never_takes_a_step_meets_its_start_timeout(cluster):
    recovery = {"startTimeout": "10m", "maxRestarts": 0}
    cluster.apply(job("stuck", "exec sleep 1000", "v5e-4", progress=LOGGED, recovery=recovery))
    cluster.wait_for_phase("stuck", "Running")
    cluster.patch("msj", "stuck", {"spec": {"recovery": {"startTimeout": "1s"}}})

    assert "no first step within 1s" in cluster.wait_for_phase("stuck", "Failed")["message"]


def test_a_new_job_passes_over_torn_and_corrupt_checkpoints_and_deletes_none(train, cluster):
    commit(train, 1000)
    commit(train, 2000, "garbage")
    commit(train, 3000)
    (train.checkpoints / "step_3000" / "done").unlink()

    cluster.apply(train.manifest(pod=on("v5e-4-0-0")))
    train.training(3)
    assert [start["step"] for start in train.journal("start")] == [2000, 2000, 1000]

    train.edit(suspend=True)
    assert cluster.wait_for_phase("train", "Suspended")["checkpointStep"] == train.steps()[-1]
    assert {"step_1000", "step_2000", "step_3000"} < {path.name for path in train.checkpoints.iterdir()}


def test_when_no_checkpoint_restores_the_job_goes_back_to_the_newest(train, cluster):
    """It is the program that is broken, and when it mends it should not have lost its work."""
    commit(train, 10)
    commit(train, 20)
    script = "echo from $SLICEWAY_RESUME_STEP; [ $SLICEWAY_ATTEMPT = 5 ]"
    cluster.apply(train.manifest(command=script, progress=LOGGED, pod=on("v5e-4-0-0")))

    status = cluster.wait_for_phase("train", "Succeeded")

    assert [attempt["resumeStep"] for attempt in status["attempts"]] == [20, 20, 10, 10, 20]
    assert status["countedRestarts"] == 2


def test_an_unknown_layout_means_unknown_and_not_unsaved(train, cluster):
    (train.checkpoints / "weights.bin").touch()
    train.start(pod=on("v5e-4-0-0"))

    status = train.finish()

    assert not {"checkpointStep", "resumeStep", "goodput"} & status.keys()
