"""Where a job with in-memory checkpoints resumes from, when more than one thing goes wrong."""

import json
import sys
from pathlib import Path

import pytest

from tests.support.training import FORGETFUL, causes

pytestmark = pytest.mark.slow

FLEET = "v5e-4=4"
CLUSTER_OPTIONS = FORGETFUL
TRAINER = Path(__file__).parents[1] / "support" / "trainers" / "memory_plain_trainer.py"


def start(train, size="8Mi", **spec):
    command = [sys.executable, TRAINER, train.folder]
    return train.start(command=command, checkpoint={"memory": {"size": size, "steps": 1}}, **spec)


def saved_in_memory(train, after=2):
    train.until(lambda status: status.get("memoryStep", 0) > after)


def from_memory(train, attempt, lost_at_most=2):
    """Checks that the attempt resumed a recent, right state without storage. Returns its workers."""
    workers = train.training(attempt)
    (step,) = {worker["step"] for worker in workers}
    reached = max(entry["step"] for entry in train.journal("step") if entry["attempt"] < attempt)
    assert reached - step <= lost_at_most
    assert [worker["right"] for worker in workers] == [True] * len(workers)
    assert train.journal("storage", attempt) == []
    assert (train.status()["resumeSource"], train.status()["resumeStep"]) == ("Memory", step)
    saved_in_memory(train, after=step)
    return workers


def has_own_cursors(workers):
    return all(worker["cursor"] == [worker["rank"], worker["step"]] for worker in workers)


def warning(train, reason):
    def find(status):
        return [each["message"] for each in status.get("warnings", ()) if each["reason"] == reason]

    return find(train.until(find))[0]


def test_memory_serves_through_a_change_of_leader_and_a_second_fault_until_every_copy_is_lost(cluster, train):
    first, second = start(train, slices=2)
    saved_in_memory(train)

    # A host fails while there is no controller.
    cluster.dev.stop("controller")
    cluster.fail(first["host"])
    cluster.dev.start("controller")
    workers = from_memory(train, 2)
    assert has_own_cursors(workers)

    # Another host fails, and so does its replacement, before it has resumed.
    cluster.repair(first["host"])
    (train.folder / "hold").touch()
    cluster.fail(second["host"])
    train.until(lambda status: status["attempt"] == 3)
    (replacement,) = train.pods().keys() - {worker["host"] for worker in workers}
    cluster.fail(replacement)
    train.until(lambda status: status["attempt"] == 4)
    (train.folder / "hold").unlink()
    workers = from_memory(train, 4)
    assert has_own_cursors(workers)

    # Both slices fail at once.
    cluster.repair(second["host"])
    cluster.repair(replacement)
    (train.folder / "hold").touch()
    cluster.dev.stop("controller")
    for worker in workers:
        cluster.fail(worker["host"])
    cluster.dev.start("controller")
    (train.folder / "hold").unlink()
    assert [worker["step"] for worker in train.training(5)] == [2, 2]
    assert (train.status()["resumeSource"], train.status().get("countedRestarts", 0)) == ("Storage", 0)


def test_a_gang_shrinks_from_memory_and_a_state_that_keeps_crashing_is_given_up(cluster, train):
    cluster.kubectl("cordon", "v5e-4-2-0", "v5e-4-3-0")
    first, _ = start(train, slices=2, minSlices=1, recovery={"maxRestarts": 10})
    saved_in_memory(train)

    cluster.fail(first["host"])
    (worker,) = from_memory(train, 2)
    assert worker["cursor"] is None

    (train.folder / "crash").touch()
    train.kill(worker)
    assert [worker["step"] for worker in train.training(5)] == [2]
    status = train.status()
    assert causes(status) == ["HostFault", "Crash", "Crash", "Crash", None]
    assert [each["resumeSource"] for each in status["attempts"][2:]] == ["Memory", "Memory", "Storage"]


def test_a_gang_with_no_storage_grows_from_memory(cluster, train):
    cluster.kubectl("cordon", "v5e-4-1-0", "v5e-4-2-0", "v5e-4-3-0")
    manifest = train.manifest(command=[sys.executable, TRAINER, train.folder], slices=2, minSlices=1)
    manifest["spec"]["checkpoint"] = {"memory": {"size": "8Mi", "steps": 1}}
    cluster.apply(manifest)
    assert len(train.training(1)) == 1
    saved_in_memory(train)

    cluster.kubectl("uncordon", "v5e-4-1-0")
    assert len(from_memory(train, 2)) == 2


def test_a_replica_that_differs_is_reported_and_replaced_by_the_majoritys(train):
    workers = start(train, slices=3)
    (train.folder / "odd-1").touch()
    saved_in_memory(train, after=train.steps()[-1] + 4)
    (train.folder / "odd-1").unlink()

    train.kill(workers[0])
    assert has_own_cursors(from_memory(train, 2))
    assert workers[1]["host"] in warning(train, "SuspectedCorruption")


def test_a_job_whose_volumes_fit_on_no_host_says_so_and_uses_storage_under_any_leader(cluster, train):
    workers = start(train, size="64Ti", slices=2)
    train.until(lambda status: status.get("checkpointStep"))

    cluster.dev.stop("controller")
    cluster.fail(workers[0]["host"])
    cluster.dev.start("controller")
    assert [worker["step"] for worker in train.training(2)] == [2, 2]
    assert train.status()["resumeSource"] == "Storage"
    assert "too few hosts have room" in warning(train, "MemoryCheckpointsOff")
    for pod in cluster.pods(train.name):
        assert not any(volume.get("emptyDir") for volume in pod["spec"]["volumes"])
    cluster.repair(workers[0]["host"])


def test_a_job_whose_state_does_not_fit_says_so_and_uses_storage(train):
    workers = start(train, size="1Mi", slices=2)
    assert "checkpoint.memory.size" in warning(train, "MemoryCheckpointsOff")
    train.until(lambda status: status.get("checkpointStep"))

    train.kill(workers[0])
    assert [worker["step"] for worker in train.training(2)] == [2, 2]


def test_an_edit_in_place_resumes_from_memory(cluster, train):
    start(train, slices=2)
    saved_in_memory(train)
    pods = train.pods()

    variable = {"op": "add", "path": "/spec/template/spec/containers/0/env/-", "value": {"name": "NEW"}}
    cluster.kubectl("patch", "msj", "train", "--type=json", "-p", json.dumps([variable]))

    assert has_own_cursors(from_memory(train, 2))
    assert (causes(train.status()), train.pods()) == (["Edited", None], pods)
