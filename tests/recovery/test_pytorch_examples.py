"""Each example of docs/pytorch.md, on two hosts, through a preemption."""

import importlib.util
import re
import sys
from pathlib import Path

import pytest

from tests.support.cluster import job, priority_class
from tests.support.training import causes

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

FLEET = "v5e-4=2"
PATIENCE = 400
EXAMPLES = Path(__file__).parents[2] / "manifests/examples/pytorch"
# Longer than the test waits, so a program that sits out its grace period fails it.
GRACE = {"terminationGracePeriodSeconds": 3600}


def needs(*modules):
    missing = [module for module in modules if not importlib.util.find_spec(module)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}, which .ci/run installs")


def preempt_and_resume(cluster, folder, command, checkpoint, ready=lambda: True, **spec):
    """Returns the step that was saved, and rank 0's output in each attempt."""

    def trains(attempt):
        status = cluster.status("example")
        assert not status.get("restarts"), status["lastFailure"]
        is_past = status.get("step", 0) > status.get("resumeStep", 0) + 1
        return status.get("attempt") == attempt and is_past and status

    logged = f"exec {command} --steps=100000000 > {folder}/log-$SLICEWAY_ATTEMPT-$SLICEWAY_RANK 2>&1"
    spec |= {"checkpoint": {"dir": str(folder / "checkpoints"), "interval": "1h", **checkpoint}}
    env = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": 1, "HF_HUB_OFFLINE": 1}
    cluster.apply(
        priority_class("high", 100),
        job("example", logged, "v5e-4", slices=2, framework="PyTorch", env=env, pod=GRACE, **spec),
    )
    cluster.wait_for(lambda: trains(1) and ready(), PATIENCE, "the first steps")

    cluster.apply(job("urgent", "true", "v5e-4", slices=2, priorityClassName="high"))
    cluster.wait_for_phase("urgent", "Succeeded", PATIENCE)
    status = cluster.wait_for(lambda: trains(2), PATIENCE, "steps after the preemption")

    assert causes(status) == ["Preempted", None]
    assert status["resumeStep"] > 1 and status["attempts"][0]["lostSteps"] == 0
    logs = [(folder / f"log-{attempt}-0").read_text() for attempt in (1, 2)]
    assert "sliceway: warning" not in "".join(logs)
    return status["resumeStep"], *logs


def steps(log):
    return [int(step) for step in re.findall(r"step (\d+) loss", log)]


@needs("torch")
def test_a_loop_under_torchrun(cluster, tmp_path):
    saved, before, after = preempt_and_resume(
        cluster, tmp_path, f"torchrun {EXAMPLES}/plain.py", {"format": "DCP"}
    )

    assert (steps(before)[-1], steps(after)[0]) == (saved, saved + 1)


@needs("transformers", "accelerate")
def test_the_hugging_face_trainer(cluster, tmp_path):
    layout = {"committed": "checkpoint-{step}/trainer_state.json"}
    saved, before, after = preempt_and_resume(
        cluster, tmp_path, f"torchrun {EXAMPLES}/with_trainer.py", layout
    )

    # It logs each step after the callback has reported it, and an epoch is 16 steps.
    assert before.count("'loss'") == saved
    epoch = float(re.search(r"'epoch': '?([\d.]+)", after)[1])
    assert epoch == pytest.approx((saved + 1) / 16, rel=1e-3)


@needs("lightning")
def test_lightning(cluster, tmp_path):
    layout = {"committed": "step-{step}.ckpt"}
    saved, before, after = preempt_and_resume(
        cluster, tmp_path, f"torchrun {EXAMPLES}/with_lightning.py", layout
    )

    # It prints a step before it reports it, so the step in which it waited for the stop may show.
    assert steps(before)[-1] in (saved, saved + 1)
    assert steps(after)[0] == saved + 1


# With no network, minutes can pass before Ray Train first warns. So a task repeats its words at once.
WITH_WARNING = """
import ray, runpy, sys

def init(start=ray.init):
    start()
    say = ray.remote(num_cpus=0)(lambda: print({warning!r}, "said it", sep="\\n", file=sys.stderr))
    ray.get(say.remote())

ray.init = init
runpy.run_path({example!r}, run_name="__main__")
"""


@needs("torch", "ray", "pyarrow", "pandas")
def test_ray_train_whose_log_is_free_of_warnings_about_the_state_api(cluster, tmp_path):
    [source] = Path(importlib.util.find_spec("ray").origin).parent.rglob("placement_group_cleaner.py")
    warning = "".join(re.search(r'"(.*)"\s+"(State API may be.*)"', source.read_text()).groups())
    driver = tmp_path / "driver.py"
    driver.write_text(WITH_WARNING.format(warning=warning, example=str(EXAMPLES / "with_ray_train.py")))

    def has_warned():
        return "said it" in (tmp_path / "log-1-0").read_text()

    _, before, after = preempt_and_resume(
        cluster, tmp_path, f"{sys.executable} {driver}", {"format": "DCP"}, has_warned, ray={}
    )

    assert "State API" not in before + after
