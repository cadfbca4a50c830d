import os
import signal
import subprocess
import sys

import grpc
import psutil
import pytest

from sliceway.worker import protocol
from sliceway.worker.agent.settings import read_settings
from sliceway.worker.protocol import coordinator_pb2 as pb
from tests.support.agents import PATIENCE, certificate, running_pod
from tests.support.cluster import wait_for

pytestmark = pytest.mark.slow

TRAINER = """
import time
from sliceway.worker import report_step, should_save
for step in range(1, 100_000):
    time.sleep(0.01)
    report_step(step)
    if should_save(step):
        print("saved", step, flush=True)
        open(f"checkpoints/{step}.done", "w").close()
"""


@pytest.fixture
def pod(tmp_path):
    with running_pod(tmp_path) as pod:
        yield pod


def test_worker_gets_each_attempts_variables_and_none_of_the_agents(pod):
    command = ["sh", "-c", 'echo "$@"; env', "sh", "$(SLICEWAY_RANK)", "$$(MINE)", "$(NONE)", "$(MINE)"]
    pod.launch(env={protocol.ENV_COMMAND: protocol.encode_command(command), "MINE": "template"})
    hello = pod.expect("hello")
    assert hello == pb.Hello(
        job_uid="job-uid",
        pod="pod-0",
        pod_uid="pod-uid",
        worker=1,
        token="secret",
        ip="127.0.0.1",
        state={},
        sequence=1,
        takes_programs=True,
    )
    for attempt, rank in [(1, "3"), (2, "5")]:
        pod.start(attempt, env={"SLICEWAY_RANK": rank, "MINE": "controller"})
        state = pod.ended(attempt)
        assert (state.exited, state.exit_code, state.asked, state.output) == (True, 0, False, "")
    log = pod.read().decode()
    assert protocol.ATTEMPT_STARTED_PATTERN.findall(log) == [("1", "3"), ("2", "5")]
    assert "(rank 3)\n3 $(MINE) $(NONE) template\n" in log
    assert "(rank 5)\n5 $(MINE) $(NONE) template\n" in log
    assert "SLICEWAY_AGENT_" not in log
    assert "LC_CTYPE" not in log or sys.platform != "linux"
    assert not [c for c in psutil.Process(pod.agent.pid).net_connections() if c.status == "LISTEN"]

    pod.order(finish=pb.Finish(exit_code=7))
    assert pod.agent.wait(PATIENCE) == 7
    assert not list(pod.folder.glob("sliceway-*"))


def test_template_variable_may_refer_to_each_attempts_variables(pod):
    command = protocol.encode_command(["sh", "-c", 'echo "got $MINE"'])
    pod.launch(env={protocol.ENV_COMMAND: command, "MINE": "$(SLICEWAY_RANK) $(NONE) $$"})
    pod.expect("hello")
    for attempt, rank in [(1, "3"), (2, "5")]:
        pod.start(attempt, env={"SLICEWAY_RANK": rank})
        pod.ended(attempt)
        assert f"got {rank} $(NONE) $$\n" in pod.read().decode()


def test_output_passes_unchanged_and_a_crash_reports_its_end(pod):
    data = bytes(range(256)) + b"x" * 3_000_000 + b"\r50%\r100%"
    (pod.folder / "data").write_bytes(data)
    pod.launch("sh", "-c", "cat data; until [ -e go ]; do sleep 0.01; done; echo '\nboom' >&2; exit 3")
    pod.start()
    pod.wait_for_output(b"\r100%")  # before any newline, and while it runs
    (pod.folder / "go").touch()
    state = pod.expect("state", exited=True)
    assert (state.exit_code, state.asked, state.output) == (3, False, "boom")
    pod.ended()
    assert pod.read() == (
        b"sliceway: attempt 1 starting (rank ?)\n" + data + b"\nsliceway: attempt 1 ended (exit code 3)\n"
    )
    assert pod.read("stderr") == b"\nboom\n"


def test_command_that_cannot_run_exits_as_in_a_shell(pod):
    (pod.folder / "data").touch()
    pod.launch("$(PROGRAM)")
    for attempt, program, code, reason in [(1, "absent", 127, "No such file"), (2, "./data", 126, "denied")]:
        pod.start(attempt, env={"PROGRAM": program})
        state = pod.ended(attempt)
        assert state.exit_code == code
        assert program in state.output and reason in state.output


def test_exit_is_reported_before_leftovers_are_stopped(pod):
    pod.launch("sh", "-c", "trap '' TERM; sleep 1000 & kill -SEGV $$$$")
    pod.start()
    state = pod.expect("state", exited=True)
    assert (state.running, state.exit_code) == (True, 128 + signal.SIGSEGV)
    pod.stop(grace=0)
    assert not pod.ended().asked
    assert pod.workers() == []


def test_grace_lasts_until_the_group_is_empty(pod):
    saver = (
        "trap 'until [ -e go ]; do sleep 0.01; done; echo saved; exit' TERM; echo ready; sleep 1000 & wait"
    )
    pod.launch("bash", "-c", "trap 'exit 0' TERM; sh -c \"$0\" | (trap '' TERM; tee log) & wait", saver)
    pod.start()
    pod.wait_for_output(b"ready")
    wait_for(lambda: {"sleep", "tee"} <= {process.name() for process in pod.workers()})
    pod.stop()
    state = pod.expect("state", exited=True)
    assert (state.running, state.exit_code, state.asked) == (True, 0, True)
    (pod.folder / "go").touch()
    pod.ended()
    assert pod.read("log") == b"ready\nsaved\n"


def test_later_stop_shortens_the_grace_and_sweeps_those_that_left_the_group(pod):
    program = """
import signal, subprocess, time
signal.signal(signal.SIGTERM, lambda *_: print("ignored", flush=True))
subprocess.run("sleep 1000 &", shell=True, start_new_session=True)
print("ready", flush=True)
time.sleep(1000)
"""
    pod.launch(sys.executable, "-c", program)
    pod.start()
    pod.wait_for_output(b"ready")
    workers = pod.workers()
    assert len({os.getpgid(process.pid) for process in workers}) == 2
    pod.stop()
    pod.wait_for_output(b"ignored")
    pod.stop(grace=0)
    assert pod.ended().exit_code == 137
    assert not any(process.is_running() for process in workers)


def test_new_attempt_kills_the_old_and_stale_orders_are_ignored(pod):
    pod.launch("sh", "-c", "echo ready $N; exec sleep 1000")
    pod.start(1, env={"N": "1"})
    pod.wait_for_output(b"ready 1")
    [old] = pod.workers()
    pod.start(3, env={"N": "3"})
    pod.wait_for_output(b"ready 3")
    assert not old.is_running()
    pod.start(2)
    pod.start(3)
    pod.stop(1, grace=0)
    pod.order()  # of a kind that this agent does not know
    pod.order(propose=pb.Propose(attempt=1, id=4))
    assert not pod.expect("vote", proposal=4).accepted
    assert pod.coordinator.all("state")[-1] == pb.State(attempt=3, running=True)


def test_frozen_worker_gives_its_stacks_and_dies_of_sigterm(pod):
    program = """
import os, signal, time, sliceway.worker
def stuck_in_collective():
    os.kill(os.getpid(), signal.SIGSTOP)
    time.sleep(1000)
stuck_in_collective()
"""
    pod.launch("sh", "-c", '"$@"; true', "sh", sys.executable, "-c", f"#{' ' * 200}\n{program}")
    pod.start()
    pod.expect("state", running=True)
    wait_for(lambda: psutil.STATUS_STOPPED in [process.status() for process in pod.workers()])
    pod.stop(dump_stacks=True)
    state = pod.ended()
    assert state.exit_code == 143
    assert "(stopped" in state.stacks and "in stuck_in_collective" in state.stacks


def test_worker_outlives_the_coordinator_and_its_news_is_sent_again(pod):
    script = r"printf 'step 4\rstep 5\r'; until [ -e go ]; do sleep 0.01; done; printf 'step 6'; exit 9"
    pod.coordinator.refusals = [grpc.StatusCode.NOT_FOUND, grpc.StatusCode.UNAUTHENTICATED]
    pod.launch("sh", "-c", script, env={"https_proxy": "http://127.0.0.1:" + str(pod.coordinator.port)})
    pod.start(reports=True, log_pattern=r"step (\d+)")
    assert not pod.expect("progress", step=5).can_save
    pod.coordinator.stop()
    (pod.folder / "go").touch()
    pod.wait_for_output(b"ended")
    pod.coordinator.start()
    assert pod.expect("progress", step=6).step_seconds > 0
    state = pod.expect("hello").state
    assert (state.attempt, state.exited, state.exit_code) == (1, True, 9)


def test_hello_names_the_open_vote_and_the_last_committed_one(pod):
    pod.launch("sleep", "1000")
    pod.start()
    committed = pb.Propose(attempt=1, id=1, plan=pb.SavePlan(step=5, every=5))
    aborted = pb.Propose(attempt=1, id=2, plan=pb.SavePlan(step=6))
    undecided = pb.Propose(attempt=1, id=3, plan=pb.SavePlan(step=7), memory=True)
    for proposal, commit in [(committed, True), (aborted, False), (undecided, None)]:
        pod.order(propose=proposal)
        assert pod.expect("vote", proposal=proposal.id).accepted
        if commit is not None:
            pod.order(decide=pb.Decide(attempt=1, proposal=proposal.id, commit=commit))

    def reconnect():
        pod.coordinator.stop()
        pod.coordinator.start()
        hello = pod.expect("hello")
        return list(hello.undecided_proposal), list(hello.committed_proposal)

    assert reconnect() == ([undecided], [committed])
    for proposal in (3, 3, 2):
        pod.order(decide=pb.Decide(attempt=1, proposal=proposal, commit=True))
    pod.order(scan=pb.Scan(id=1))
    pod.expect("checkpoints", scan=1)  # so the orders before it have arrived
    assert reconnect() == ([], [committed, undecided])


def test_bad_log_pattern_does_not_stop_the_worker(pod):
    pod.launch("echo", "step 1")
    pod.start(reports=True, log_pattern=r"step \d+")
    assert pod.ended().exit_code == 0
    assert b"no group" in pod.read("stderr")


def test_sigterm_is_forwarded_and_the_workers_code_is_the_agents(pod):
    pod.launch("sh", "-c", "trap 'exit 5' TERM; echo ready; while :; do sleep 0.01; done")
    pod.start()
    pod.wait_for_output(b"ready")
    pod.agent.terminate()
    assert pod.agent.wait(PATIENCE) == 5
    state = pod.ended()
    assert (state.terminating, state.asked, state.exit_code) == (True, True, 5)


def test_worker_that_ignores_the_agents_sigterm_is_killed_after_the_grace(pod):
    pod.launch("sh", "-c", "trap '' TERM; echo ready; sleep 1000", env={protocol.ENV_GRACE: "0.1"})
    pod.start()
    pod.wait_for_output(b"ready")
    pod.agent.terminate()
    assert pod.agent.wait(PATIENCE) == 137


def test_terminating_agent_lets_an_agreed_save_lose_no_step(pod):
    (pod.folder / "checkpoints").mkdir()
    layout = pb.CheckpointLayout(dir=str(pod.folder / "checkpoints"), committed="{step}.done")
    pod.launch(sys.executable, "-c", TRAINER)
    pod.start(reports=True, watch=layout, plan=pb.SavePlan(step=2))
    pod.wait_for_output(b"saved 2\n")
    pod.agent.terminate()
    pod.expect("state", terminating=True)

    step = 2
    for proposal in range(1, 20):
        pod.order(propose=pb.Propose(attempt=1, id=proposal, plan=pb.SavePlan(step=step, last=True)))
        if pod.expect("vote", proposal=proposal).accepted:
            break
        step = pod.expect("progress", can_save=True).step + 10 * 2**proposal
    assert proposal > 1, "step 2 had been asked about"
    pod.order(decide=pb.Decide(attempt=1, proposal=proposal, commit=True))
    saved = [pb.Checkpoint(step=n, path=f"{layout.dir}/{n}.done") for n in (2, step)]
    pod.expect("checkpoints", attempt=1, scan=0, committed=saved)
    pod.order(scan=pb.Scan(id=8, layout=layout))
    assert pod.expect("checkpoints", scan=8).committed == saved

    pod.stop()
    assert pod.agent.wait(PATIENCE) == 143
    pod.ended()
    assert pod.coordinator.all("progress")[-1].step == step


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({protocol.ENV_TOKEN: ""}, "SLICEWAY_AGENT_TOKEN is not set"),
        ({protocol.ENV_CA: "hello"}, "must be a certificate"),
        ({protocol.ENV_GRACE: "30s"}, "must be a number"),
        ({protocol.ENV_COMMAND: "python train.py"}, "JSON list of strings"),
        ({protocol.ENV_COMMAND: protocol.encode_command([])}, "JSON list of strings"),
    ],
)
def test_bad_settings_are_named(change, complaint):
    env = dict.fromkeys(
        [protocol.ENV_COORDINATOR, protocol.ENV_TOKEN, protocol.ENV_JOB, protocol.ENV_POD], "value"
    )
    env |= {protocol.ENV_CA: certificate()[1].decode(), protocol.ENV_COMMAND: protocol.encode_command(["a"])}
    with pytest.raises(ValueError, match=complaint):
        read_settings([], env | change)


def test_agent_run_by_hand_says_what_is_missing():
    done = subprocess.run([sys.executable, "-m", "sliceway.worker.agent"], capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.startswith("sliceway agent: there is no command")
