"""A researcher's week on the dev cluster, from the first submission to the team's bill."""

import json
import shutil
import time

import pytest

from sliceway.scheduler import view_record
from tests.support.cluster import job, priority_class, queue, wait_for
from tests.support.commands import sliceway
from tests.support.training import FORGETFUL, NODE, TRAINER, Training, causes

pytestmark = pytest.mark.slow

FLEET = "v5e-4=3"
CLUSTER_OPTIONS = FORGETFUL

TRAIN = """
echo "member $SLICEWAY_ARRAY_INDEX, attempt $SLICEWAY_ATTEMPT, rate $RATE"
exec python trainer.py "$1/lr-$SLICEWAY_ARRAY_INDEX"
"""
EVALUATE = """
import pathlib, sys
print("evaluated", *sorted({done.parts[-3] for done in pathlib.Path(sys.argv[1]).glob("*/step_*/done")}))
"""


def run(*arguments, manifest=None):
    done = sliceway(*arguments, input=json.dumps(manifest))
    assert done.code == 0, done.err
    return done


def said(*arguments):
    return [line for line in run("logs", *arguments).out.splitlines() if not line.startswith("sliceway: ")]


def bill(jobs):
    """Chip-seconds held and kept by queue, from the ledgers before status rounds them."""
    totals = {}
    for each in jobs:
        chips, name = 4 * each["spec"]["slices"], each["spec"]["queue"]
        seconds = view_record(each["status"]["placement"]).totals(time.time())
        assert {key: round(value) for key, value in seconds.items()} == each["status"]["seconds"]
        held = sum(spent for activity, spent in seconds.items() if activity != "queued")
        totals[name, "chipHours"] = totals.get((name, "chipHours"), 0) + chips * held
        kept = totals.get((name, "productiveChipHours"), 0)
        totals[name, "productiveChipHours"] = kept + chips * seconds.get("productive", 0)
    return totals


def usage():
    rows = run("usage", "-o", "json").json["rows"]
    return {
        (row["name"], key): 3600 * row[key] for row in rows for key in ("chipHours", "productiveChipHours")
    }


def test_a_researchers_week(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
    cluster.apply(queue("research"), queue("evaluation"), priority_class("high", 100))
    code, checkpoints, logs = (tmp_path / name for name in ("code", "checkpoints", "logs"))
    code.mkdir()
    shutil.copy(TRAINER, code)
    for name, text in {"train.sh": TRAIN, "evaluate.py": EVALUATE, ".gitignore": ".env", ".env": ""}.items():
        (code / name).write_text(text)
    flags = ("--workdir", code, "--accelerator=v5e-4", "--image=unused", f"--set=spec.logs.dir={logs}")

    # Submit a folder.
    run("submit", "--name=try", "--queue=research", *flags, "--", "ls", "-A")
    cluster.wait_for_phase("try", "Succeeded")
    assert sorted(said("try")) == [".gitignore", "evaluate.py", "train.sh", "trainer.py"]

    # Sweep it, and chain an evaluation.
    layout = {"dir": str(checkpoints), "committed": "step_{step}/done"}
    sweep = job("lr", ["sh", "train.sh", tmp_path], "v5e-4", env={"RATE": 0.1}, checkpoint=layout)
    sweep["spec"]["template"]["spec"]["containers"][0]["env"].append(NODE)
    members = edited, other = [Training(cluster, tmp_path, f"lr-{index}") for index in range(2)]
    run("submit", "-", "--array=0-1", "--queue=research", *flags, manifest=sweep)
    evaluation = ("--name=evaluate", "--after=lr", "--queue=evaluation")
    run("submit", *evaluation, *flags, "--", "python", "evaluate.py", checkpoints)
    shutil.rmtree(code)
    for member in members:
        member.training(1)

    # Edit a running member: it keeps its pod.
    pods = edited.pods()
    manifest = cluster.get("msj", "lr-0")
    manifest = {**manifest, "metadata": {"name": "lr-0"}, "status": {}}
    cluster.apply(json.loads(json.dumps(manifest).replace('"0.1"', '"0.01"')))
    edited.training(2)
    assert (edited.status()["revision"], edited.pods()) == (2, pods)

    # A higher priority takes the whole fleet.
    cluster.apply(job("urgent", "true", "v5e-4", slices=3, queue="research", priorityClassName="high"))
    cluster.wait_for_phase("urgent", "Succeeded")
    [worker] = edited.training(3)
    other.training(2)
    assert edited.lost_no_steps() and other.lost_no_steps()

    # A host fails.
    cluster.fail(worker["host"])
    [moved] = edited.training(4)
    assert moved["host"] != worker["host"]
    assert causes(edited.status()) == ["Edited", "Preempted", "HostFault", None]
    assert causes(other.status()) == ["Preempted", None]

    # The first attempt's pod has gone, and its log has not.
    assert not set(pods.values()) & set(cluster.uids("lr-0"))
    assert said("lr-0", "--attempt=1") == ["member 0, attempt 1, rate 0.1"]
    assert said("lr-0", "--attempt=4") == ["member 0, attempt 4, rate 0.01"]

    # The evaluation waits for the last member, although a slice is free.
    edited.finish()
    assert "startedAt" not in cluster.status("evaluate")
    other.finish()
    cluster.wait_for_phase("evaluate", "Succeeded")
    assert said("evaluate") == ["evaluated lr-0 lr-1"]

    # Delete everything. The logs and the bill stay.
    expected = bill(cluster.items("msj"))
    cluster.kubectl("delete", "msj", "--all")
    cluster.repair(worker["host"])
    cluster.wait_for(lambda: not cluster.items("pods,secrets"), what="the pods and the code to go")
    assert said("lr-0", "--attempt=1", "--dir", logs) == ["member 0, attempt 1, rate 0.1"]
    assert expected["research", "chipHours"] > expected["research", "productiveChipHours"] > 0
    # Each job's total is stored in whole chip-seconds, and JSON has millionths of an hour.
    jobs_in = {"research": 4, "evaluation": 1}
    rounded = {key: pytest.approx(each, abs=jobs_in[key[0]] / 2 + 0.01) for key, each in expected.items()}
    wait_for(lambda: usage() == rounded, what=f"usage to be {rounded}", explain=lambda: str(usage()))
