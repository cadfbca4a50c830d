"""The release's own code, taken from git history, beside today's."""

import importlib.util
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest
import yaml

from benchmarks.release import CHECKOUT, RELEASE, unpack
from tests.support.cluster import alive
from tests.support.jax_gang import Gang
from tests.support.training import Training, causes

pytestmark = pytest.mark.slow

PRECOMPILED = """
import jax, numpy as np
from sliceway.worker import get_mesh, precompiled

get_mesh()
def step(x):
    return x.sum()
print("result", precompiled(jax.jit(step), jax.ShapeDtypeStruct((4,), np.float32))(np.ones(4, np.float32)))
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The release's tree, with a virtual environment in which `sliceway` is the release."""
    if subprocess.run(["git", "-C", CHECKOUT, "cat-file", "-e", RELEASE], capture_output=True).returncode:
        pytest.skip(f"needs a full git clone, which has the release's commit {RELEASE}")
    tree = tmp_path_factory.mktemp("release")
    python = unpack(tree)

    where = [python, "-c", "import sliceway.controller.crew as m; print(m.__file__)"]
    assert subprocess.check_output(where, cwd=tree, text=True).startswith(str(tree))
    return tree


@contextmanager
def released_controller(cluster, release):
    """Runs until the block ends, and is then stopped as in a rolling update."""
    settings = yaml.safe_load((cluster.dev.dir / "controller.yaml").read_text())
    del settings["timings"]["growDelay"]  # the dev cluster sets it, and the release has no such key
    config = release / "controller.yaml"
    config.write_text(yaml.safe_dump(settings))
    flags = [f"--kubeconfig={cluster.kubeconfig}", f"--config={config}"]
    controller = subprocess.Popen(
        [release / ".venv/bin/python", "-m", "sliceway", "controller", *flags], cwd=release
    )
    try:
        yield
    finally:
        controller.terminate()
        controller.wait(30)


def install_crds(cluster, tree):
    cluster.kubectl("apply", "--server-side", "--force-conflicts", "-f", tree / "manifests/crds")


def test_a_running_job_with_released_agents_goes_on_through_an_upgrade(start_cluster, release, tmp_path):
    python = str(release / ".venv/bin/python")
    cluster = start_cluster("v5e-4=3", controller=False, config={"agent": {"python": python}})
    train = Training(cluster, tmp_path)
    command = [python, str(release / "tests/support/trainer.py"), str(train.folder)]
    install_crds(cluster, release)
    with released_controller(cluster, release):
        workers = train.start(slices=2, command=command)
    pods, last_reported = train.pods(), train.status()["step"]
    assert {pod["spec"]["containers"][0]["command"][0] for pod in cluster.pods("train")} == {python}

    install_crds(cluster, CHECKOUT)
    cluster.dev.start("controller")

    # Today's controller hears the released agents, and has restarted nothing.
    status = train.until(lambda status: status["step"] > last_reported)
    assert (status["phase"], causes(status), status["restarts"]) == ("Running", [None], 0)
    assert train.pods() == pods
    assert all(alive(psutil.Process(worker["pid"])) for worker in workers)
    assert len(train.journal("start")) == 2

    # They vote on a save when asked, and lose no step.
    cluster.notice(workers[0]["host"])
    moved, stayed = train.training(2)
    assert [entry["step"] for entry in train.journal("save")] == [moved["step"]] * 2
    assert train.lost_no_steps()
    assert train.pods()[stayed["host"]] == pods[workers[1]["host"]]

    # They restart in place, from that save.
    pods = train.pods()
    train.kill(stayed)
    assert [worker["step"] for worker in train.training(3)] == [moved["step"]] * 2
    assert train.pods() == pods

    # They cannot be told another command, so an edit of it replaces their pods.
    cluster.apply(train.manifest(slices=2, command=[*command, "--save-every=1000"]))
    assert psutil.Process(train.training(4)[0]["pid"]).cmdline()[-1] == "--save-every=1000"
    assert train.pods().keys() == pods.keys() and set(train.pods().values()).isdisjoint(pods.values())

    assert causes(train.finish()) == ["Maintenance", "Crash", "Edited", "Completed"]


@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs the jax extra")
def test_todays_helper_loads_a_program_that_the_release_compiled(release, tmp_path):
    gang = Gang(tmp_path / "key")
    compiled = gang.compile([str(release / ".venv/bin/python"), "-c", PRECOMPILED])
    assert "compiled step" in compiled.output

    [worker] = gang.run([sys.executable, "-c", PRECOMPILED])

    assert "loaded precompiled step" in worker.output
    assert "result 4.0" in worker.output
