"""`kubectl apply` changes a job's template and size while it trains."""

import os
import signal
import sys

import psutil
import pytest

from tests.support.cluster import job
from tests.support.training import FORGETFUL, causes, live_pods

pytestmark = pytest.mark.slow

FLEET = "v5e-4=2"
CLUSTER_OPTIONS = {"config": FORGETFUL["config"] | {"lease": {"duration": "3s"}}}

PRINT_VARIABLES = (
    "import os, sys, time; print(sys.argv[1:], *map(os.getenv, 'ABCDE'), flush=True); time.sleep(999)"
)


def manifest(train, *flags, rate="1", **spec):
    return train.manifest(*flags, env={"RATE": rate}, **spec)


def worker_of(manifest):
    return manifest["spec"]["template"]["spec"]["containers"][0]


def rates(workers):
    return [psutil.Process(worker["pid"]).environ()["RATE"] for worker in workers]


def compiled_on_cue(train, flag=""):
    """The compile of a rate waits for a file of that name, and exits with the code in it."""
    cue = f"{train.folder}/cue-$RATE{flag}"
    script = f"touch {cue}-awaited; until [ -s {cue} ]; do sleep 0.1; done; echo rate $RATE; exit `cat {cue}`"
    (train.folder / "cue-1").write_text("0")
    return {"command": ["sh", "-c", script]}


def warning(train, reason):
    def find(status):
        return next((each["message"] for each in status.get("warnings", ()) if each["reason"] == reason), "")

    return find(train.until(find))


def keeps_training(train, attempt):
    done = len(train.steps(attempt))
    return train.cluster.wait_for(lambda: len(train.steps(attempt)) > done + 2, what="more steps")


def restart_controller(cluster, meanwhile=lambda: None):
    cluster.dev.stop("controller")
    meanwhile()
    cluster.dev.start("controller")


def test_edit_in_place_costs_no_step_no_pod_and_no_place_in_the_queue(cluster, train):
    cluster.apply(manifest(train, slices=2))
    train.training(1)
    pods = train.pods()
    cluster.apply(job("next", "true", "v5e-4"))
    cluster.wait_for_phase("next", "Queued")

    cluster.apply(manifest(train, "--save-every=1000", rate="2", slices=2))

    workers = train.training(2)
    assert rates(workers) == ["2", "2"]
    assert all(psutil.Process(each["pid"]).cmdline()[-1] == "--save-every=1000" for each in workers)
    assert train.lost_no_steps() and train.pods() == pods
    status = train.status()
    assert (status["revision"], status["restarts"], causes(status)) == (2, 0, ["Edited", None])
    assert "startedAt" not in cluster.status("next")
    assert "Revision      2" in cluster.sliceway("explain", "train").stdout
    assert "revisionTemplate" not in cluster.sliceway("explain", "train", "-o", "json").stdout

    # A new leader still tells the old pods' agents what to run, and a new pod has it from the start.
    restart_controller(cluster)
    cluster.kubectl("delete", "pod", cluster.pods("train")[1]["metadata"]["name"], "--wait=false")
    assert rates(train.training(3)) == ["2", "2"]
    assert len(set(train.pods().values()) & set(pods.values())) == 1


def test_agent_gives_an_edited_program_what_a_kubelet_would(cluster):
    def edited(name, *words, **env):
        return job(name, [sys.executable, "-c", PRINT_VARIABLES, *words], "v5e-4", env=env)

    def printed(name, attempt):
        def line():
            pods = cluster.pods(name)
            after = cluster.logs(pods[0]).partition(f"attempt {attempt} starting")[2] if pods else ""
            return next((each for each in after.splitlines() if each.startswith("[")), None)

        return cluster.wait_for(line, what=f"attempt {attempt} of {name}")

    cluster.apply(edited("edited", A="a", B="$(A)b", C="c", D="d"))
    assert printed("edited", 1) == "[] a ab c d None"
    uids = cluster.uids("edited")
    cluster.apply(edited("edited", A="a", B="$(A)b", C="c", D="second"))
    assert printed("edited", 2) == "[] a ab c second None"

    last = {"A": "$$x $(D)", "B": "$(A)b", "D": "d", "E": "$(D)/$(SLICEWAY_RANK)/$(C)"}
    cluster.apply(edited("edited", "$(E)", "$$(E)", **last), edited("fresh", "$(E)", "$$(E)", **last))

    assert printed("edited", 3) == printed("fresh", 1)
    assert printed("fresh", 1) == "['d/0/$(C)', '$(E)'] $x $(D) $x $(D)b None d d/0/$(C)"
    assert cluster.uids("edited") == uids


def test_refused_edits_leave_the_old_revision_training_and_a_new_image_gets_new_pods(cluster, train):
    cluster.apply(manifest(train))
    train.training(1)
    pods = train.pods()
    mistyped, commandless, new_image = (manifest(train, rate="2") for _ in range(3))
    worker_of(mistyped)["imagePullPolicy"] = "Sometimes"
    del worker_of(commandless)["command"]
    worker_of(new_image)["image"] = "newer"

    cluster.apply(commandless)
    assert "has no command" in warning(train, "RevisionRefused")
    restart_controller(cluster, lambda: cluster.apply(mistyped))
    train.until(lambda status: "Sometimes" in str(status.get("warnings")))
    assert "it keeps revision 1" in cluster.sliceway("explain", "train").stdout
    assert keeps_training(train, 1) and train.pods() == pods

    # The spec no longer has the old template, and yet a lost pod is made from it.
    cluster.kubectl("delete", "pod", cluster.pods("train")[0]["metadata"]["name"], "--wait=false")
    assert rates(train.training(2)) == ["1"]
    [host] = train.pods()

    # The job's own pod fills the quota, so the dry run has none left.
    cluster.set_quota("one-pod", {"pods": "1"})
    claim = {"name": "data", "persistentVolumeClaim": {"claimName": "absent"}}
    cluster.apply(manifest(train, rate="2", pod={"volumes": [claim]}))
    train.until(lambda status: '"absent" not found' in str(status.get("warnings")))
    cluster.apply(new_image)
    assert rates(train.training(3)) == ["2"]
    [pod] = cluster.pods("train")
    assert (pod["spec"]["containers"][0]["image"], pod["spec"]["nodeName"]) == ("newer", host)
    assert "warnings" not in train.status()
    assert train.steps(3)[0] == train.steps(2)[-1] + 1


def test_old_revision_trains_while_an_edit_compiles_through_a_change_of_leader(cluster, train):
    compiling = compiled_on_cue(train)
    cluster.apply(manifest(train, compile=compiling))
    train.training(1)
    worker = cluster.pods("train")[-1]["metadata"]["uid"]

    (train.folder / "cue-bad").write_text("3")
    cluster.apply(manifest(train, rate="bad", compile=compiling))
    assert "does not compile: exit code 3: rate bad" in warning(train, "RevisionRefused")

    cluster.apply(manifest(train, rate="2", compile=compiled_on_cue(train, "-wide")))
    cluster.wait_for((train.folder / "cue-2-wide-awaited").exists)
    status = train.until(lambda status: "compiling revision 2" in status["message"])
    assert (status["phase"], status["revision"], status.get("warnings")) == ("Running", 1, None)
    os.kill(cluster.dev.pids()["controller"], signal.SIGKILL)
    restart_controller(cluster)
    assert keeps_training(train, 1)

    (train.folder / "cue-2-wide").write_text("0")
    assert rates(train.training(2)) == ["2"]
    assert train.lost_no_steps() and train.status()["revision"] == 2
    cluster.wait_for(lambda: len(cluster.pods("train")) == 2, what="the earlier compile pods to go")
    assert cluster.pods("train")[-1]["metadata"]["uid"] == worker


def test_one_leader_finds_an_edit_made_before_it_and_the_next_finishes_the_switch(cluster, train):
    patient = {"terminationGracePeriodSeconds": 300}
    cluster.apply(manifest(train, "--on-sigterm=ignore", pod=patient))
    [worker] = train.training(1)
    pods = train.pods()

    restart_controller(cluster, lambda: cluster.apply(manifest(train, rate="2", pod=patient)))
    train.until(lambda status: status["reason"] == "Stopping")
    restart_controller(cluster, lambda: train.kill(worker))

    assert rates(train.training(2)) == ["2"]
    assert train.lost_no_steps() and train.pods() == pods
    assert causes(train.status()) == ["Edited", None]


def test_growth_waits_for_free_slices_and_shrinking_frees_them(cluster, train):
    cluster.apply(job("other", "exec sleep 1000", "v5e-4"))
    cluster.wait_for_phase("other", "Running")
    train.start()
    pods = train.pods()

    train.edit(slices=2)
    assert "needs 1 x v5e-4 more" in warning(train, "RevisionDeferred")
    assert keeps_training(train, 1)
    cluster.kubectl("delete", "msj", "other")
    assert [each["world"] for each in train.training(2)] == [2, 2]
    assert pods.items() < train.pods().items()

    cluster.apply(job("next", "true", "v5e-4"))
    train.edit(slices=1)
    assert [each["world"] for each in train.training(3)] == [1]
    cluster.wait_for_phase("next", "Succeeded")
    assert train.pods() == pods and train.lost_no_steps()
    assert train.status()["revision"] == 1


def test_jobs_that_are_held_or_have_no_agent_can_be_edited(cluster):
    missing = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}]}
    cluster.apply(
        job("held", "true", "v5e-4", pod=missing), job("plain", "exec sleep 1000", "v5e-4", agent="Disabled")
    )
    cluster.wait_for(lambda: cluster.status("held").get("reason") == "Held")
    cluster.wait_for_phase("plain", "Running")
    [host] = live_pods(cluster, "plain")

    cluster.apply(job("held", "true", "v5e-4"), job("plain", "true", "v5e-4", agent="Disabled"))

    assert cluster.wait_for_phase("held", "Succeeded")["revision"] == 2
    assert causes(cluster.wait_for_phase("plain", "Succeeded"))[0] == "Edited"
    assert list(live_pods(cluster, "plain")) == [host]
