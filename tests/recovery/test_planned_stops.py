"""Stops that are known in advance lose no work."""

import json
import shlex
from itertools import pairwise

import psutil
import pytest

from tests.support.cluster import alive, container, job, priority_class
from tests.support.training import FORGETFUL, causes

pytestmark = pytest.mark.slow

FLEET = "v5e-4=3,v5e-16=2"
CLUSTER_OPTIONS = {"config": {"timings": {**FORGETFUL["config"]["timings"], "saveTimeout": "20s"}}}
LOGGED = {"logPattern": r"completed step: (\d+)"}


def evict(cluster, pod):
    name = pod["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/default/pods/{name}/eviction"
    cluster.kubectl("create", "--raw", path, "-f", "-", input=json.dumps(eviction))


def test_no_planned_stop_loses_a_step_or_uses_up_a_restart(train, cluster):
    first, _ = train.start(slices=2, recovery={"maxRestarts": 0})

    cluster.notice(first["host"])
    moved, second = train.training(2)
    assert moved["host"] != first["host"]
    cluster.repair(first["host"])

    cluster.kubectl("annotate", "node", second["host"], "sliceway.dev/drain=new fans")
    assert train.training(3)[1]["host"] == first["host"]
    cluster.kubectl("annotate", "node", second["host"], "sliceway.dev/drain-")

    train.edit(suspend=True)
    cluster.wait_for_phase("train", "Suspended")
    cluster.wait_for(lambda: not cluster.pods("train"), what="its pods to go")
    train.edit(suspend=False)
    train.training(4)

    cluster.apply(
        priority_class("high", 100), job("urgent", "true", "v5e-4", slices=2, priorityClassName="high")
    )
    train.training(5)

    evict(cluster, cluster.pods("train")[1])
    train.training(6)

    status = train.finish()
    assert causes(status) == ["Maintenance", "Maintenance", "Suspended", "Preempted", "PodLost", "Completed"]
    assert train.lost_no_steps()
    assert len(train.journal("save")) == 5 * 2
    assert (status["restarts"], status["countedRestarts"], status["preemptions"]) == (1, 0, 1)


def test_a_cordon_only_blocks_placement(train, cluster):
    [worker] = train.start()
    cluster.kubectl("cordon", "v5e-4-0-0", "v5e-4-1-0", "v5e-4-2-0")
    cluster.apply(job("late", "true", "v5e-4"))
    cluster.wait_for(lambda: "cordoned" in cluster.status("late").get("message", ""))
    assert causes(train.status()) == [None]

    train.kill(worker)

    assert train.training(2)[0]["host"] == worker["host"]


def test_every_rank_saves_at_the_same_steps_at_the_interval(train, cluster):
    train.start(slices=3, checkpoint={"interval": "1s"})
    cluster.wait_for(lambda: len(train.journal("save")) >= 4 * 3)
    status = train.finish()

    saves = [[save["step"] for save in train.journal("save") if save["rank"] == rank] for rank in range(3)]
    assert saves[0][:3] == saves[1][:3] == saves[2][:3]
    assert all(0 < later - earlier <= 25 for earlier, later in pairwise(saves[0]))  # a step takes over 50 ms
    assert status["checkpointStep"] >= saves[0][2]


def test_a_whole_pool_vanishes_on_15_seconds_notice(train, cluster):
    """As on Spot: each kubelet sends SIGTERM, with no word to the API server, and then the nodes are gone."""
    workers = train.start(
        accelerator="v5e-16", recovery={"maxRestarts": 0}, pod={"terminationGracePeriodSeconds": 15}
    )
    agents = [psutil.Process(worker["pid"]).parent() for worker in workers]

    for agent in agents:
        agent.terminate()
    cluster.wait_for(lambda: not any(map(alive, agents)), what="the agents to save and exit")
    cluster.kubectl("delete", "nodes", *(worker["host"] for worker in workers))

    def on_the_other_pool():
        return [each for each in train.journal("start") if each["host"][:-2] != workers[0]["host"][:-2]]

    train.training(cluster.wait_for(on_the_other_pool)[0]["attempt"])
    assert train.finish()["countedRestarts"] == 0
    assert train.lost_no_steps()


def test_exit_0_on_sigterm_is_not_success(train, cluster):
    [worker] = train.start("--without-helper", "--on-sigterm=exit-0", progress=LOGGED)

    cluster.notice(worker["host"])
    train.training(2)
    evict(cluster, cluster.pods("train")[0])
    train.training(3)

    assert causes(train.finish()) == ["Maintenance", "PodLost", "Completed"]


def test_grace_lasts_until_a_wrapped_program_has_saved(train, cluster):
    """The shell's trap exits at once, while the program behind the pipe is still saving."""
    program = shlex.join(train.command("--without-helper", "--on-sigterm=save-slowly"))
    script = f"trap 'echo trapped; exit 143' TERM; {program} | tee {train.folder}/log & wait $!"
    first, _ = train.start(command=["bash", "-c", script], slices=2, progress=LOGGED)

    cluster.notice(first["host"])
    train.training(2)
    assert "trapped" in cluster.logs(cluster.pods("train")[-1])
    evict(cluster, cluster.pods("train")[-1])
    train.training(3)

    status = train.finish()
    assert len(train.journal("farewell")) == 2 * 2
    assert [attempt.get("resumeStep") for attempt in status["attempts"][1:]] == [
        save["step"] for save in train.journal("save")
    ]
    assert status["countedRestarts"] == 0


def test_a_save_that_never_commits_delays_the_stop_only_so_long(train, cluster):
    train.start(checkpoint={"committed": "step_{step}/never"})

    train.edit(suspend=True)

    train.until(lambda status: status["reason"] == "Saving")
    assert "checkpointStep" not in cluster.wait_for_phase("train", "Suspended")


def test_two_workers_in_a_pod_stop_and_restart_together_while_sidecars_decide_nothing(train, cluster):
    def worker(name):
        return container(train.command(), name=name, resources={"limits": {"google.com/tpu": 2}})

    containers = [
        container("exit 3", name="broken"),
        worker("a"),
        worker("b"),
        container("sleep 999", name="idle"),
    ]
    native = container("sleep 999", name="native", restartPolicy="Always")
    workers = train.start(slices=2, pod={"containers": containers, "initContainers": [native]})
    assert [each["host"] for each in workers] == ["v5e-4-0-0"] * 2 + ["v5e-4-1-0"] * 2

    cluster.notice("v5e-4-0-0")
    workers = train.training(2)
    assert train.lost_no_steps()
    train.kill(workers[3])
    train.training(3)

    status = train.finish()
    assert causes(status) == ["Maintenance", "Crash", "Completed"]
    assert status["lastFailure"]["rank"] == 3
    cluster.apply(job("next", "true", "v5e-4", slices=2))
    cluster.wait_for_phase("next", "Succeeded")  # the sidecars do not keep the chips
