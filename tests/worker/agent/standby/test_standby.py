"""A standby gives the same result as a cold start, or is not used."""

import os
import sys

import psutil
import pytest

from sliceway.render.environment import Gang, Peer, Program, UltraServerPlace
from sliceway.worker import protocol
from sliceway.worker.agent.standby.command import shell_scripts, why_not_early
from sliceway.worker.helper.standby.variables import lasting
from sliceway.worker.protocol import coordinator_pb2 as pb
from tests.support.agents import PATIENCE, running_pod
from tests.support.cluster import wait_for

slow = pytest.mark.slow

PROGRAM = """
import os, pathlib, subprocess, sys, time
import model
from sliceway.worker import report_step
print("imported; step 999")
rate = open("rate.txt").read()
{early}
resumed = os.environ.get("SLICEWAY_RESUME_STEP", "nothing")
attempt = int(os.environ["SLICEWAY_ATTEMPT"])
print(f"attempt {{attempt}} from {{resumed}}: {{model.NAME}} {{rate}} {{sys.argv[1:]}}", flush=True)
pathlib.Path("pid").write_text(str(os.getpid()))
report_step(attempt)
time.sleep(1000)
"""


@pytest.fixture
def pod(tmp_path):
    with running_pod(tmp_path) as pod:
        write_program(pod)
        yield pod


def write_program(pod, early=""):
    (pod.folder / "train.py").write_text(PROGRAM.format(early=early))
    (pod.folder / "model.py").write_text("NAME = 'old'")
    (pod.folder / "rate.txt").write_text("1")


def start(pod, attempt, standby=True, **env):
    env |= {"SLICEWAY_ATTEMPT": str(attempt), "SLICEWAY_CHECKPOINT_DIR": str(pod.folder / "saves")}
    if attempt > 1:
        env["SLICEWAY_RESUME_STEP"] = "50"
    pod.start(attempt, env=env, standby=standby, reports=True)
    return pod.expect("progress", attempt=attempt, step=attempt)


def worker(pod):
    return psutil.Process(int(pod.read("pid")))


def parked(pod, times=1):
    pod.wait_for_output(b"the standby is ready", "stderr", times)
    *_, newest = sorted(
        (process for process in pod.workers() if process.name().startswith("python")),
        key=psutil.Process.create_time,
    )
    return newest


def priority(process):
    with open(f"/proc/{process.pid}/oom_score_adj") as score:  # noqa: PTH123
        return os.sched_getscheduler(process.pid), int(score.read())


@slow
@pytest.mark.parametrize("script", ["exec $PYTHON train.py", "$PYTHON train.py | cat"])
def test_each_attempt_takes_over_the_process_that_was_parked(pod, script):
    pod.launch("sh", "-c", script, env={"PYTHON": sys.executable})
    assert start(pod, 1).can_park
    for attempt in (2, 3):
        standby = parked(pod, times=attempt - 1)
        usual = priority(worker(pod))
        assert priority(standby) == (os.SCHED_BATCH, 1000)
        assert pod.read().count(b"imported") == attempt - 1, "a standby's output is held back"
        worker(pod).kill()
        pod.ended(attempt - 1)
        start(pod, attempt)
        assert worker(pod) == standby
        assert priority(standby) == usual
        pod.wait_for_output(b"(rank ?)\nimported; step 999\nattempt %d from 50: old 1 []" % attempt)

    standby = parked(pod, times=3)
    pod.order(finish=pb.Finish())
    assert pod.agent.wait(PATIENCE) == 0
    wait_for(lambda: not standby.is_running() or standby.status() == psutil.STATUS_ZOMBIE)
    assert not list(pod.folder.glob("sliceway-*"))


@slow
@pytest.mark.parametrize(
    ("change", "env", "reason", "result"),
    [
        ({"model.py": "NAME = 'newer'"}, {}, "model.py has changed", "newer 1"),
        ({"rate.txt": "2"}, {}, "rate.txt has changed", "old 2"),
        ({}, {"UNFORESEEN": "1"}, "UNFORESEEN has changed", "old 1"),
        ({}, {"standby": False}, "no longer asks", "old 1"),
    ],
)
def test_standby_that_could_differ_from_a_cold_start_is_killed(pod, change, env, reason, result):
    pod.launch(sys.executable, "train.py")
    start(pod, 1)
    standby = parked(pod)
    for name, text in change.items():
        (pod.folder / name).write_text(text)
    start(pod, 2, **env)
    pod.wait_for_output(f"attempt 2 from 50: {result}".encode())
    assert reason in pod.read("stderr").decode()
    assert not standby.is_running()


@slow
def test_attempt_starts_cold_after_its_standby_has_died(pod):
    pod.launch(sys.executable, "train.py")
    start(pod, 1)
    parked(pod).kill()
    pod.wait_for_output(b"there is no standby: it exited with code 137", "stderr")
    assert not pod.coordinator.all("state")[-1].exited
    start(pod, 2)


@slow
@pytest.mark.parametrize(
    "early",
    [
        "open('log', 'w').write(str(os.getpid()))",
        "import socket; port = socket.socket(socket.AF_UNIX); port.bind(f'\\0{os.getcwd()}')",
        "rate = dict(os.environ).get('SLICEWAY_RESUME_STEP', '0')[:0] + rate",
        "rate = str(len(os.listdir('saves')))",
    ],
    ids=["overwrites a file", "binds a socket", "copies the environment", "lists the checkpoints"],
)
def test_standby_parks_before_it_disturbs_the_worker_or_learns_something_stale(pod, early):
    write_program(pod, f"{early}; open('passed', 'a').write('.')")
    (pod.folder / "saves").mkdir()
    pod.launch(sys.executable, "train.py")
    start(pod, 1)
    standby = parked(pod)
    assert pod.read("passed") == b"."
    (pod.folder / "saves/50").touch()
    start(pod, 2)
    assert worker(pod) == standby
    pod.wait_for_output(b"attempt 2 from 50: old 1")


@slow
@pytest.mark.parametrize(
    "command",
    [
        ["sh", "-c", "echo run >> runs; echo step 1; sleep 1000"],
        [
            sys.executable,
            "-c",
            "import time; print('run', file=open('runs', 'a')); print('step 1'); time.sleep(1000)",
        ],
    ],
    ids=["shell", "python"],
)
def test_program_with_no_parking_point_is_never_run_twice(pod, command):
    pod.launch(*command)
    pod.start(standby=True, reports=True, log_pattern=r"step (\d+)")
    assert not pod.expect("progress", step=1).can_park
    pod.wait_for_output(b"reached no point at which one could park", "stderr")
    assert pod.read("runs") == b"run\n"


@slow
def test_variable_that_a_hidden_script_passes_on_makes_the_start_cold(pod):
    (pod.folder / "inner").write_text('exec $PYTHON train.py "$SLICEWAY_RESUME_STEP"')
    (pod.folder / "outer.sh").write_text(". ./inner")
    pod.launch("sh", "outer.sh", env={"PYTHON": sys.executable})
    start(pod, 1)
    pod.wait_for_output(b"its shell uses a variable that changes with each attempt", "stderr")
    start(pod, 2)
    pod.wait_for_output(b"from 50: old 1 ['50']")


@slow
def test_spare_parks_before_it_has_had_an_attempt_and_keeps_the_images_sitecustomize(pod):
    (pod.folder / "image").mkdir()
    (pod.folder / "image/sitecustomize.py").write_text(
        "import sys; sys.argv += ['own'] * ('train.py' in sys.argv)"
    )
    command = protocol.encode_command([sys.executable, "train.py"])
    pod.launch(env={protocol.ENV_COMMAND: command, "PYTHONPATH": str(pod.folder / "image")})
    for _ in range(2):
        pod.order(standby=pb.Standby(env={"SLICEWAY_CHECKPOINT_DIR": str(pod.folder / "saves")}))
    standby = parked(pod)
    assert pod.workers() == [standby]
    assert pod.read() == b""
    start(pod, 7)
    assert worker(pod) == standby
    pod.wait_for_output(b"attempt 7 from 50: old 1 ['own']")


@pytest.mark.parametrize(
    ("command", "template", "reason"),
    [
        (["python", "train.py", "--out=$(SLICEWAY_CHECKPOINT_DIR)"], {}, None),
        (
            ["sh", "-c", 'cd "$(dirname x)"; torchrun --master-port=$MASTER_PORT a.py'],
            {"MASTER_PORT": "1"},
            None,
        ),
        (["python", "train.py", "--rank=$(SLICEWAY_RANK)"], {}, "the command uses SLICEWAY_RANK"),
        (["sh", "-c", "train ${SLICEWAY_RESUME_PATH:+--resume}"], {}, "uses SLICEWAY_RESUME_PATH"),
        (["train"], {"LOG": "log-$(SLICEWAY_ATTEMPT)"}, "the variable LOG uses SLICEWAY_ATTEMPT"),
        (["sh", "-c", "train --from $(ls -t saves | head -1)"], {}, "the output of another command"),
        (["bash", "-c", "cd . && bash run.sh; echo done"], {}, "run.sh uses PET_NODE_RANK"),
        (["python", "-m", "sliceway.worker.ray_node", "--", "train"], {}, "Ray"),
    ],
)
def test_command_that_needs_its_attempt_is_not_started_early(
    command, template, reason, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run.sh").write_text("# $RANK in a comment\ntorchrun --node-rank $PET_NODE_RANK a.py")
    found = why_not_early(command, template, shell_scripts(command, {}))
    assert found is None if reason is None else reason in found


@pytest.mark.parametrize("vendor", ["tpu", "neuron", "nvidia", "none"])
@pytest.mark.parametrize("framework", ["JAX", "PyTorch", "None"])
def test_spare_is_given_every_variable_that_it_could_not_wait_for(vendor, framework):
    program = Program("any", vendor, framework, hosts_per_slice=1, workers_per_host=2, devices_per_worker=4)
    slices = [[Peer("10.0.0.1", UltraServerPlace(4, "server", "node"))]] * 2
    gang = Gang(program, "job", 3, slices, 9000, compile_dir="/c", checkpoint_dir="/s", resume=(5, "/s/5"))
    [[env, _]] = gang.environments(0)
    assert lasting(env) == lasting(program.worker_variables(2, "/c", "/s"))


@slow
def test_standby_of_the_command_before_an_edit_is_not_used(pod):
    pod.launch(sys.executable, "train.py", "--old")
    start(pod, 1)
    parked(pod)

    edited = [pb.Program(command=[sys.executable, "train.py", "--new"])] * 2
    env = {"SLICEWAY_ATTEMPT": "2", "SLICEWAY_CHECKPOINT_DIR": str(pod.folder / "saves")}
    pod.start(2, env=env, standby=True, reports=True, programs=edited)

    pod.wait_for_output(b"not using the standby: the command has changed", "stderr")
    pod.wait_for_output(b"attempt 2 from nothing: old 1 ['--new']")
    assert parked(pod, times=2).cmdline()[-1] == "--new"
