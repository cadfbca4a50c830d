"""The callbacks, in the real Trainer and the real Lightning, with this process as the only worker."""

import importlib.util
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tests.worker.helper.test_steps import control  # noqa: F401

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not all(map(importlib.util.find_spec, ("transformers", "accelerate", "lightning"))),
        reason="needs transformers, accelerate and lightning, which .ci/run installs",
    ),
]

EXAMPLES = Path(__file__).parents[4] / "manifests/examples/pytorch"


@pytest.fixture
def agent(control):  # noqa: F811
    return control


@pytest.fixture
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("SLICEWAY_CHECKPOINT_DIR", str(tmp_path / "checkpoints"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "checkpoints"


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def weights(model):
    return [each.tolist() for each in model.parameters()]


def hugging_face(steps, **settings):
    return runpy.run_path(f"{EXAMPLES}/with_trainer.py")["build"](steps, **settings)


def lightning(steps, resume_from=None, keep=None, **settings):
    from lightning import Trainer

    from sliceway.worker import LightningCallback

    model = runpy.run_path(f"{EXAMPLES}/with_lightning.py")["Model"]()
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    trainer = Trainer(max_steps=steps, callbacks=[LightningCallback(keep)], **quiet, **settings)
    trainer.fit(model, ckpt_path=resume_from)
    return model


def test_the_trainer_saves_when_told_and_a_resumed_run_equals_an_unbroken_one(agent, folder):
    agent.agree(step=3)
    unbroken = hugging_face(6, gradient_accumulation_steps=2)
    unbroken.train()
    assert (agent.read().step, names(folder)) == (6, ["checkpoint-3"])

    resumed = hugging_face(6, gradient_accumulation_steps=2)
    resumed.train(resume_from_checkpoint=str(folder / "checkpoint-3"))
    assert weights(resumed.model) == weights(unbroken.model)


def test_a_trainer_that_keeps_only_its_best_still_saves_when_told(agent, folder):
    agent.agree(step=4)
    best = {"save_strategy": "best", "metric_for_best_model": "loss", "greater_is_better": True}
    trainer = hugging_face(6, eval_strategy="steps", eval_steps=2, **best)
    trainer.train()

    assert names(folder) == ["checkpoint-2", "checkpoint-4"]  # the loss falls, so the first stays the best
    assert [each["step"] for each in trainer.state.log_history if "eval_loss" in each] == [2, 5, 6]


def test_a_trainer_that_ignores_the_jobs_checkpoints_is_warned(folder, monkeypatch, capsys):
    trainer = hugging_face(1)
    monkeypatch.setenv("SLICEWAY_RESUME_STEP", "40")
    monkeypatch.setenv("SLICEWAY_CHECKPOINT_DIR", "/elsewhere")
    trainer.train()

    said = capsys.readouterr().err
    assert "begins at step 0, although step 40 is saved. Pass resume_from_checkpoint=" in said
    assert f"saves to {folder}, but spec.checkpoint.dir is /elsewhere" in said


@pytest.mark.parametrize("batches", [1, 3])
def test_lightning_saves_when_told_and_a_resumed_run_equals_an_unbroken_one(agent, folder, batches):
    agent.agree(step=3)
    unbroken = lightning(6, accumulate_grad_batches=batches)
    assert (agent.read().step, names(folder)) == (6, ["step-3.ckpt"])

    resumed = lightning(6, folder / "step-3.ckpt", accumulate_grad_batches=batches)
    assert weights(resumed) == weights(unbroken)


def test_lightning_keeps_its_newest_and_deletes_nothing_else(agent, folder):
    from lightning.pytorch.plugins import AsyncCheckpointIO

    folder.mkdir()
    for other in ("last.ckpt", "step-99.ckpt"):
        (folder / other).touch()
    agent.agree(step=2, every=2)
    lightning(11, keep=2, plugins=[AsyncCheckpointIO()])

    assert names(folder) == ["last.ckpt", "step-10.ckpt", "step-8.ckpt", "step-99.ckpt"]


def test_outside_sliceway_neither_saves(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    lightning(2)
    hugging_face(2).train()

    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_the_helper_imports_neither_framework_until_its_callback_is_named():
    check = (
        "import sys, sliceway.worker; assert not {'torch', 'transformers', 'lightning'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
