"""Clusters come up side by side and leave nothing behind."""

import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from sliceway.api.errors import InputError, SlicewayError
from sliceway.devcluster import binaries
from sliceway.devcluster.cluster import DevCluster
from tests.support.cluster import Cluster, alive, container, pod, wait_for

SLICEWAY = [sys.executable, "-m", "sliceway"]
OWNER = """
import sys
from sliceway.devcluster.cluster import DevCluster
cluster = DevCluster.up(sys.argv[1], "v5e-16=1", controller=False)
print(flush=True)
sys.stdin.read()
"""


def dev(folder, *args):
    return subprocess.run([*SLICEWAY, "dev", *args, "--dir", folder], capture_output=True, text=True)


def without_privileges():
    """Drops every capability. The user id stays, because the interpreter may lie in root's home."""
    drop = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    return drop if os.getuid() == 0 and shutil.which(drop[0]) else []


@pytest.mark.slow
def test_a_detached_hollow_cluster_and_an_owned_one_run_side_by_side_and_leave_no_process(tmp_path):
    detached, owned = tmp_path / ("a deep folder, " * 8), tmp_path / "owned"
    command = [*without_privileges(), sys.executable, "-c", OWNER, owned]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        try:
            started = dev(detached, "up", "--fleet", "trn2-64=2", "--hollow", "--no-controller")
            assert started.returncode == 0, started.stderr
            assert owner.stdout.readline()
            hollow, real = Cluster(DevCluster.open(detached)), Cluster(DevCluster.open(owned))

            hollow.apply(pod("p", "", "trn2-64-0-0", containers=[container(f"touch {tmp_path}/ran")]))
            real.apply(pod("p", "setsid sleep 600 & echo up; wait"))
            addresses = [each.wait_for_phase("p", "Running", kind="pod")["podIP"] for each in (hollow, real)]
            assert addresses[0].split(".")[1] != addresses[1].split(".")[1]
            hollow.kubectl("delete", "pod", "p")
            assert not (tmp_path / "ran").exists()

            again, typo = dev(detached, "up"), dev(detached, "fail", "trn2-64-1-33")
            assert again.returncode == 2 and "already running" in again.stderr
            assert typo.returncode == 2 and "nearest are trn2-64-1-3" in typo.stderr

            processes = hollow.processes()
            assert dev(detached, "down").returncode == 0
            wait_for(lambda: not any(map(alive, processes)), what="the detached cluster to end")
            assert {path.name for path in detached.iterdir()} <= {"cache", "cluster.lock", "logs"}

            real.wait_for(lambda: real.logs("p"))
            processes = real.processes()
            assert "sleep" in [process.name() for process in processes]
            owner.kill()
            wait_for(lambda: not any(map(alive, processes)), what="the cluster to follow its owner")
        finally:
            owner.kill()
            dev(detached, "down")


@pytest.mark.slow
@pytest.mark.parametrize("blow", ["ctrl-c", "kill the supervisor"])
def test_a_start_that_is_cut_short_leaves_no_process(tmp_path, blow):
    binaries.find()
    with subprocess.Popen(
        [*SLICEWAY, "dev", "up", "--dir", tmp_path],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:

        def with_apiserver():
            found = psutil.Process(command.pid).children(recursive=True)
            return len(found) >= 5 and found  # the supervisor, etcd, kube-apiserver and their two shims

        processes = wait_for(with_apiserver, what="kube-apiserver to start")
        command.send_signal(signal.SIGINT) if blow == "ctrl-c" else processes[0].kill()
        assert "Traceback" not in command.stderr.read()
    assert command.returncode != 0
    wait_for(lambda: not any(map(alive, processes)), what="every process to end")
    assert not (tmp_path / "state").exists()


@pytest.mark.slow
def test_a_control_plane_that_will_not_start_is_quoted(tmp_path):
    with pytest.raises(SlicewayError, match=r"(?s)apiserver exited.*no-such-flag"):
        DevCluster.up(tmp_path, controller=False, apiserver_flags=["--no-such-flag"])


def test_bad_input_is_refused_before_anything_starts_or_is_overwritten(tmp_path):
    with pytest.raises(InputError, match="v5e-17"):
        DevCluster.up(tmp_path, "v5e-17=1")
    with pytest.raises(InputError, match="has no executable etcd, kube-apiserver, kubectl"):
        DevCluster.up(tmp_path, binaries=tmp_path)
    with pytest.raises(InputError, match="no dev cluster is running"):
        DevCluster.open(tmp_path)

    for program in binaries.CONTROL_PLANE:
        (tmp_path / program).touch(mode=0o755)
    (tmp_path / "kubeconfig").write_text("mine")
    with pytest.raises(InputError, match="kubeconfig exists and is not a dev cluster's"):
        DevCluster.up(tmp_path, binaries=tmp_path)
    assert (tmp_path / "kubeconfig").read_text() == "mine"


def test_a_fetch_that_lacks_a_program_is_an_error_and_is_not_kept_as_done(tmp_path, monkeypatch):
    async def solve(*_, **__):
        return []

    monkeypatch.setattr("rattler.solve", solve)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv(binaries.VARIABLE, raising=False)

    with pytest.raises(SlicewayError, match="have no etcd, kube-apiserver, kubectl"):
        binaries.find()
    assert not list(tmp_path.rglob(".complete"))
