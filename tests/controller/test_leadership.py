"""Training goes on while no controller is up, and the next leader carries on from the API alone."""

import os
import signal
import sys

import pytest

from benchmarks.chaos.replica import Replica
from tests.support.cluster import job

pytestmark = pytest.mark.slow

FLEET = "trn2-64=2"
CLUSTER_OPTIONS = {"config": {"lease": {"duration": "3s"}}}

# It announces a last save, and commits it only once it is let to.
SLOW_SAVER = """
import itertools, os, pathlib, sys, time
from sliceway.worker import report_step, should_save

folder = pathlib.Path(sys.argv[1])
for step in itertools.count(int(os.environ.get("SLICEWAY_RESUME_STEP", 0)) + 1):
    time.sleep(0.05)
    report_step(step)
    if should_save(step):
        (folder / "saving").touch()
        while not (folder / "go").exists():
            time.sleep(0.05)
        (folder / f"step_{step}").mkdir()
        (folder / f"step_{step}" / "done").touch()
"""


def noting_pid(folder, name, then="exec sleep 1000"):
    return f"echo $$$$ > {folder}/{name}.$SLICEWAY_ATTEMPT.$SLICEWAY_RANK; {then}"


def until(path):
    return f"until [ -e {path} ]; do sleep 0.1; done"


def pids(cluster, folder, name, ranks, attempt=1):
    files = [folder / f"{name}.{attempt}.{rank}" for rank in range(ranks)]
    cluster.wait_for(lambda: all(file.exists() and file.read_text() for file in files), what="workers")
    return [int(file.read_text()) for file in files]


def exists(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def wait_for_status(cluster, name, **fields):
    return cluster.wait_for(
        lambda: fields.items() <= (status := cluster.status(name)).items() and status,
        what=f"{name} to have {fields}",
    )


def test_running_compiling_held_and_finished_jobs_are_undisturbed_by_kill_9(cluster, tmp_path):
    compile_once = {"command": ["sh", "-c", f"echo run >> {tmp_path}/compiles; {until(tmp_path / 'go')}"]}
    cluster.apply(
        job("running", noting_pid(tmp_path, "running", until(tmp_path / "end")), "trn2-32"),
        job("compiling", "true", "trn2-16", compile=compile_once),
        job("held", "true", "trn2-16", priorityClassName="later"),
        job("finished", "true", "trn2-16"),
    )
    workers = pids(cluster, tmp_path, "running", 2)
    finished = cluster.wait_for_phase("finished", "Succeeded")
    wait_for_status(cluster, "held", reason="Held")
    cluster.wait_for((tmp_path / "compiles").exists)
    before = {name: cluster.uids(name) for name in ("running", "compiling", "finished")}

    cluster.dev.stop("controller", kill=True)
    cluster.dev.start("controller")
    cluster.apply(job("probe", "true", "trn2-16"))
    cluster.wait_for_phase("probe", "Succeeded")

    assert wait_for_status(cluster, "running", reason="Running")["attempt"] == 1
    assert all(map(exists, workers))
    assert {name: cluster.uids(name) for name in before} == before
    assert cluster.status("finished")["finishedAt"] == finished["finishedAt"]
    assert "does not exist" in wait_for_status(cluster, "held", reason="Held")["message"]
    assert cluster.pods("held") == []

    (tmp_path / "go").touch()
    (tmp_path / "end").touch()
    cluster.kubectl("create", "priorityclass", "later", "--value=1")
    for name in ("running", "compiling", "held"):
        assert cluster.wait_for_phase(name, "Succeeded")["attempt"] == 1
    assert (tmp_path / "compiles").read_text() == "run\n"


def test_what_happened_while_nobody_led_is_dealt_with_afterwards(cluster, tmp_path):
    cluster.apply(
        *(job(name, noting_pid(tmp_path, name), "trn2-32") for name in ("host", "pod")),
        job("crash", noting_pid(tmp_path, "crash"), "trn2-16"),
        job("done", noting_pid(tmp_path, "done", until(tmp_path / "end")), "trn2-16"),
    )
    [crashing], [ending] = pids(cluster, tmp_path, "crash", 1), pids(cluster, tmp_path, "done", 1)
    for name in ("host", "pod"):
        pids(cluster, tmp_path, name, 2)
    crash_pods = cluster.uids("crash")

    cluster.dev.stop("controller", kill=True)
    cluster.fail(cluster.pods("host")[1]["spec"]["nodeName"])
    cluster.kubectl("delete", "pod", cluster.pods("pod")[0]["metadata"]["name"])
    os.kill(crashing, signal.SIGKILL)
    (tmp_path / "end").touch()
    cluster.wait_for(lambda: not exists(ending))
    cluster.dev.start("controller")

    assert cluster.wait_for_phase("done", "Succeeded")["attempt"] == 1
    for name, cause, ranks in (("host", "HostFault", 2), ("pod", "PodLost", 2), ("crash", "Crash", 1)):
        assert all(map(exists, pids(cluster, tmp_path, name, ranks, attempt=2)))
        status = wait_for_status(cluster, name, phase="Running", attempt=2)
        assert (status["restarts"], status["attempts"][0]["cause"]) == (1, cause)
    assert cluster.uids("crash") == crash_pods


def test_save_before_a_planned_stop_is_seen_through_by_the_next_leader(cluster, tmp_path):
    checkpoint = {"dir": str(tmp_path), "committed": "step_{step}/done"}
    cluster.apply(
        job("saver", [sys.executable, "-c", SLOW_SAVER, tmp_path], "trn2-16", checkpoint=checkpoint)
    )
    cluster.wait_for(lambda: cluster.status("saver").get("step", 0) > 3)
    cluster.patch("msj", "saver", {"spec": {"suspend": True}})
    cluster.wait_for((tmp_path / "saving").exists)

    cluster.dev.stop("controller", kill=True)
    cluster.dev.start("controller")
    cluster.apply(job("probe", "true", "trn2-16"))
    cluster.wait_for_phase("probe", "Succeeded")
    assert cluster.status("saver")["reason"] == "Saving"
    (tmp_path / "go").touch()

    # Sooner than saveTimeout, after which it would be stopped in any case.
    status = cluster.wait_for_phase("saver", "Suspended", timeout=45)
    saved = [int(done.parent.name.removeprefix("step_")) for done in tmp_path.glob("step_*/done")]
    assert (status["checkpointStep"], status["restarts"]) == (max(saved), 0)


def test_standby_takes_over_from_a_leader_that_is_told_to_stop(cluster, tmp_path):
    cluster.apply(job("steady", noting_pid(tmp_path, "steady", until(tmp_path / "end")), "trn2-32"))
    workers = pids(cluster, tmp_path, "steady", 2)
    standby = Replica(cluster.dev, "standby")
    standby.start()
    try:
        cluster.wait_for(standby.metrics)
        cluster.dev.stop("controller")
        cluster.wait_for(lambda: "sliceway_leader 1.0" in standby.metrics())
        assert all(map(exists, workers))
        (tmp_path / "end").touch()
        assert cluster.wait_for_phase("steady", "Succeeded")["attempt"] == 1
    finally:
        standby.kill()
