"""Orbax's own local checkpoint managers on SLICEWAY_MEMORY_DIR, in a program that does not use the helper."""

import importlib.util
import json
import sys
from pathlib import Path

import pytest

from tests.support.cluster import job
from tests.support.training import FORGETFUL, causes

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs the jax extra"),
]

FLEET = "v5e-4=3"
CLUSTER_OPTIONS = FORGETFUL
TRAINER = Path(__file__).parents[1] / "support" / "trainers" / "orbax_local_trainer.py"


def after(last_step):
    """What each of the two processes must hold."""
    weights = list(range(8))
    for step in range(last_step + 1):
        weights = [3 * weight + step for weight in weights]
    return [{"step": last_step, "weights": weights}] * 2


@pytest.mark.parametrize("manager", ["emergency", "p2p"])
def test_a_lost_slice_gets_its_state_from_the_other_slices_memory(cluster, tmp_path, manager):
    storage = tmp_path / "checkpoints"
    storage.mkdir()

    def recorded(event):
        def is_there():
            assert not cluster.status(manager).get("countedRestarts"), logs()
            return len(list(tmp_path.glob(f"{event}-*"))) == 2

        cluster.wait_for(is_there, timeout=180, what=f"both processes to have {event}")
        return [json.loads(file.read_text()) for file in tmp_path.glob(f"{event}-*")]

    def logs():
        return "\n".join(cluster.logs(pod) for pod in cluster.pods(manager))

    cluster.apply(
        job(
            manager,
            f'exec {sys.executable} {TRAINER} {manager} "$LOCAL" {storage} {tmp_path}',
            "v5e-4",
            slices=2,
            checkpoint={"dir": str(storage), "format": "Orbax", "memory": {"size": "16Mi"}},
            progress={"logPattern": r"completed step: (\d+)"},
            env={"JAX_NUM_CPU_DEVICES": 2, "LOCAL": "$(SLICEWAY_MEMORY_DIR)"},
            pod={"terminationGracePeriodSeconds": 1},  # JAX swallows SIGTERM
        )
    )
    assert recorded("saved") == after(3)
    assert [folder.name for folder in storage.iterdir() if folder.name.isdecimal()] == ["0"]

    # The emergency manager keeps no local copy in slice 0, so that is the slice that it can lose.
    cluster.fail(cluster.pods(manager)[0]["spec"]["nodeName"])

    assert recorded("restored") == after(3)
    assert recorded("finished") == after(5)
    status = cluster.wait_for_phase(manager, "Succeeded")
    assert causes(status)[:-1] == ["HostFault"]
    assert not status.get("warnings")
    # Sliceway sees only storage.
    assert (status["resumeSource"], status["resumeStep"], status.get("memoryStep")) == ("Storage", 0, None)
