"""A program that saves on SIGTERM can do so, whatever it has started and whatever it runs behind."""

import importlib.util
import socket
import sys

import pytest

from tests.support.agents import running_pod
from tests.support.cluster import wait_for

pytestmark = pytest.mark.slow

# To save, it needs its data loader and its standard output, for a while after the signal.
TRAINER = """
import multiprocessing, os, pathlib, signal, time
def load(pipe):
    while pipe.recv():
        time.sleep(0.05)
        pipe.send("batch")
ours, theirs = multiprocessing.Pipe()
multiprocessing.get_context("fork").Process(target=load, args=(theirs,), daemon=True).start()
theirs.close()
signals = []
signal.signal(signal.SIGTERM, lambda *_: signals.append(1))
def step():
    ours.send("next")
    print(ours.recv(), flush=True)
rank = os.environ.get("LOCAL_RANK", "0")
while not signals:
    step()
    pathlib.Path(f"training-{rank}").touch()
for _ in range(15):
    step()
pathlib.Path(f"saved-{rank}").write_text(f"after {len(signals)} signal")
"""
LAUNCHER = "import subprocess, sys; subprocess.run([sys.executable, 'train.py'])"
# As a Go program does: it catches the signal, and exits without passing it on.
CATCHING_LAUNCHER = f"import os, signal; signal.signal(signal.SIGTERM, lambda *_: os._exit(1)); {LAUNCHER}"


def stop_and_expect_saves(folder, script, ranks=1):
    (folder / "train.py").write_text(TRAINER)
    with running_pod(folder) as pod:
        pod.launch("bash", "-c", script, env={"PYTHON": sys.executable})
        pod.start()
        wait_for(lambda: len(list(folder.glob("training-*"))) == ranks)
        pod.stop()
        pod.ended()  # long before the grace period ends
        assert [file.read_text() for file in folder.glob("saved-*")] == ["after 1 signal"] * ranks
        assert pod.workers() == []


@pytest.mark.parametrize(
    "script",
    [
        "exec $PYTHON train.py",
        "$PYTHON train.py 2>&1 | tee log",
        "(cd . && $PYTHON train.py; sleep 1000) | cat | while read line; do echo $line; done",
        "trap 'echo stopping' TERM; yes | $PYTHON train.py | tee log",
        "exec > >(tee log); sleep 1000 & exec $PYTHON train.py",
        f'exec $PYTHON -c "{LAUNCHER}"',
        f'exec $PYTHON -c "{CATCHING_LAUNCHER}"',
    ],
)
def test_program_saves_with_its_data_loader_and_its_output(tmp_path, script):
    stop_and_expect_saves(tmp_path, script)


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
def test_every_process_under_torchrun_saves(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = f"$PYTHON -m torch.distributed.run --master-addr=127.0.0.1 --master-port={port}"
    stop_and_expect_saves(tmp_path, f"{torchrun} --nproc-per-node=2 train.py | tee log", ranks=2)


def test_program_without_a_handler_is_stopped_even_at_the_end_of_a_pipe(tmp_path):
    with running_pod(tmp_path) as pod:
        pod.launch("sh", "-c", "sleep 1000 | (echo ready; sleep 1000)")
        pod.start()
        pod.wait_for_output(b"ready")
        pod.stop()
        assert pod.ended().exit_code == 143
