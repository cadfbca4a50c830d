import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sliceway.worker import bundle
from sliceway.worker.protocol import coordinator_pb2 as pb
from tests.support.agents import PATIENCE, running_pod

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="bundles are for Linux")]

IMAGE_VARIABLES = {
    "PYTHONHOME": "/opt/conda",
    "PYTHONPATH": "/app",
    "PYTHONEXECUTABLE": "/opt/conda/bin/python",
    "PYTHONMALLOC": "nonsense",
    "LD_LIBRARY_PATH": "/app",
    "LD_PRELOAD": "/app/absent.so",
}


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """A root folder with nothing in it but the bundle."""
    root = tmp_path_factory.mktemp("image")
    subprocess.run([sys.executable, "-m", "sliceway.worker.bundle", root / "sliceway"], check=True)
    yield root
    shutil.rmtree(root)


@pytest.fixture
def chroot(image):
    command = ["unshare", "--root", str(image), *([] if os.geteuid() == 0 else ["--map-root-user"])]
    probe = [command[0], "--root", "/", *command[3:], "true"]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("changing the root folder needs root, or `unshare -r`")
    return command


def python(dest):
    return bundle.command(dest)[:-2]


def test_agent_runs_in_an_image_with_no_python_shell_or_libc(image, chroot, tmp_path):
    # gRPC reads this, which a container runtime provides in any image.
    (image / "dev").mkdir()
    (image / "dev/urandom").write_bytes(os.urandom(65_536))
    (image / "app").mkdir()
    for decoy in ("libz.so.1", "libm.so.6", "asyncio.py"):
        (image / "app" / decoy).write_text("the image's own, which the agent must not load")
    with running_pod(tmp_path) as pod:
        program = "import os; print(dict(os.environ))"
        env = IMAGE_VARIABLES | {"LC_ALL": "C"}
        pod.launch(*python("/sliceway"), "-c", program, env=env, agent=chroot + bundle.command("/sliceway"))
        pod.start()
        assert pod.ended().exit_code == 0
        pod.order(finish=pb.Finish())
        assert pod.agent.wait(PATIENCE) == 0
        seen = ast.literal_eval(pod.read().decode().splitlines()[1])
    for name in ("PATH", "TMPDIR", "SLICEWAY_HELPER_DIR"):
        del seen[name]
    assert seen == env | {"PYTHONPATH": "/app:/sliceway/helper"}


def test_storage_libraries_load_from_the_bundle(chroot):
    program = "import gcsfs, s3fs, botocore.session as s; s.Session().get_service_model('s3')"
    env = {"PATH": os.environ["PATH"], "GCSFS_NO_TELEMETRY": "1", "HOME": "/"}
    subprocess.run([*chroot, *python("/sliceway"), "-c", program], env=env, check=True)


def test_python_without_sliceway_gets_the_helper_from_the_bundled_agent(image, tmp_path):
    with running_pod(tmp_path) as pod:
        program = "import sliceway.worker as w; w.save_in_memory(3, {}); print(w.__file__)"
        pod.launch(sys.executable, "-S", "-c", program, agent=bundle.command(image / "sliceway"))
        pod.start(reports=True)
        assert pod.ended().exit_code == 0
        assert [progress.step for progress in pod.coordinator.all("progress")] == [3]
        assert b"/sliceway/helper/sliceway/worker/__init__.py" in pod.read()


def test_bundled_agent_reads_the_log_and_parks_a_python_without_sliceway(image, tmp_path):
    python = Path(sys.executable).resolve()  # outside the virtual environment
    program = "import os, time; print('step', os.environ['SLICEWAY_ATTEMPT']); time.sleep(1000)"
    with running_pod(tmp_path) as pod:
        pod.launch(str(python), "-c", program, agent=bundle.command(image / "sliceway"))
        for attempt in (1, 2):
            env = {"SLICEWAY_ATTEMPT": str(attempt)}
            pod.start(attempt, env=env, standby=True, reports=True, log_pattern=r"step (\d+)")
            pod.expect("progress", attempt=attempt, step=attempt)
            pod.wait_for_output(b"the standby is ready", "stderr")
        assert b"sliceway: using the standby" in pod.read("stderr")


def test_helper_does_not_hide_a_sliceway_that_the_image_has(image):
    env = {"PYTHONPATH": str(image / "sliceway/helper")}
    found = subprocess.check_output([sys.executable, "-c", "import sliceway.api as a; print(a)"], env=env)
    assert b"/helper/" not in found
