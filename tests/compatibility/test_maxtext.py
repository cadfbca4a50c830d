"""MaxText as published, in an environment that has no Sliceway, on the dev cluster's CPUs."""

import os
import re
from pathlib import Path

import pytest

from tests.support.cluster import job

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

FLEET = "v5e-4=3"
PATIENCE = 600
ENVIRONMENT = Path(os.environ["MAXTEXT_ENVIRONMENT"])
TINY = """
    run_name=tiny dataset_type=synthetic steps=100000 dtype=float32 attention=dot_product vocab_size=128
    base_emb_dim=32 base_mlp_dim=32 base_num_decoder_layers=1 base_num_query_heads=2 base_num_kv_heads=2
    head_dim=16 max_target_length=16 max_prefill_predict_length=8 per_device_batch_size=1
    learning_rate=0.001 warmup_steps_fraction=0
    enable_autocheckpoint=true enable_tensorboard=false enable_goodput_recording=false monitor_goodput=false
"""


def maxtext(name, folder, *flags):
    [settings] = ENVIRONMENT.glob("lib/python*/site-packages/maxtext/configs/base.yml")
    command = [ENVIRONMENT / "bin/python", "-m", "maxtext.trainers.pre_train.train", settings]
    return job(
        name,
        [*command, *TINY.split(), f"base_output_directory={folder}", *flags],
        "v5e-4",
        slices=2,
        checkpoint={"dir": f"{folder}/tiny/checkpoints", "format": "Orbax"},
        logs={"dir": f"{folder}/logs"},  # to read after a failure
        progress={"logPattern": r"completed step: (\d+)"},
    )


def losses(cluster, name, attempt):
    """Rank 1's, by step. Its host is never failed, so its log is whole."""
    log = cluster.sliceway("logs", name, "--rank=1", f"--attempt={attempt}", check=False).stdout
    return {int(step): loss for step, loss in re.findall(r"completed step: (\d+),.*? loss: ([\d.]+)", log)}


def fail_first_host(cluster, name, when):
    """Returns the losses before and after, once the second attempt has passed the first."""

    def holds(condition):
        status = cluster.status(name)
        assert status.get("phase") != "Failed" and status.get("restarts", 0) <= 1, status
        return condition(status)

    cluster.wait_for(lambda: holds(when), PATIENCE, "MaxText to train")
    cluster.fail(cluster.pods(name)[0]["spec"]["nodeName"])
    cluster.wait_for(lambda: holds(lambda _: losses(cluster, name, 2)), PATIENCE, "MaxText to train again")
    before = losses(cluster, name, 1)
    cluster.wait_for(lambda: max(losses(cluster, name, 2)) > max(before), PATIENCE, "new progress")
    return before, losses(cluster, name, 2)


def test_it_resumes_from_storage_after_a_host_fails_and_repeats_the_same_losses(cluster, tmp_path):
    cluster.apply(maxtext("storage", tmp_path, "checkpoint_period=50"))

    def between_saves(status):
        return status.get("checkpointStep", 0) >= 50 and 5 <= status.get("step", 0) % 50 <= 30

    before, after = fail_first_host(cluster, "storage", between_saves)

    status = cluster.status("storage")
    print(f"failed after step {max(before)}; resumed from {status['resumeStep']}")
    assert status["restarts"] == 1 and status["resumeStep"] >= 50
    assert min(after) == status["resumeStep"] + 1
    repeated = before.keys() & after.keys()
    assert len(set(before.values())) > 1, "the loss must move, or equal losses would show nothing"
    assert repeated and all(before[step] == after[step] for step in repeated)
