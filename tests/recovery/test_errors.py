"""`explain` shows the exception that ended an attempt, behind real torchrun, Ray and a shell."""

import importlib.util
import sys
from pathlib import Path

import pytest

from tests.support.cluster import job
from tests.support.commands import sliceway

pytestmark = pytest.mark.slow

FLEET = "h100-2=2"
PROGRAMS = Path(__file__).parents[1] / "support/failures"
NAN = "ValueError: the loss is nan"


def fail(cluster, command, **spec):
    """Returns the failure in the job's status, and what `explain` prints under it."""
    env = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": 1}
    cluster.apply(job("broken", command, "h100-2", env=env, recovery={"maxRestarts": 0}, **spec))
    failure = cluster.wait_for_phase("broken", "Failed", timeout=300)["firstFailure"]
    explained = sliceway("explain", "broken", "--kubeconfig", cluster.kubeconfig).out
    return failure, explained.partition("First failure, in attempt 1:")[2]


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
def test_torch_rank_3_is_named_although_the_other_hosts_torchrun_exits_first(cluster):
    command = ["torchrun", PROGRAMS / "torch_ranks.py"]
    failure, shown = fail(cluster, command, framework="PyTorch", slices=2)

    assert failure["message"] == (
        f"rank 1 on {failure['host']} failed after PyTorch rank 3 raised {NAN}; "
        "rank 0 then exited with code 1"
    )
    assert f"| [rank3]: {NAN}" in shown and "torch_ranks.py" in shown
    assert "harmless" not in shown and "ChildFailedError" not in shown


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the ray extra")
def test_a_ray_task_is_named_behind_a_script_that_cleans_up(cluster):
    script = f"{sys.executable} {PROGRAMS}/ray_driver.py; seq 2000 >&2; exit 3"
    failure, shown = fail(cluster, script, ray={})

    assert "exited with code 3 after Ray's tokenize() on 127." in failure["message"]
    assert failure["message"].endswith(f" raised {NAN}")
    assert f"| {NAN}" in shown and "in tokenize" in shown
