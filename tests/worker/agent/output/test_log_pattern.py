import os
import signal

import pytest

from sliceway.worker.agent.output.log_pattern import LogSteps
from sliceway.worker.protocol import coordinator_pb2 as pb
from tests.support.agents import running_pod
from tests.support.cluster import wait_for

BACKTRACKING = r"step ((?:\d+,?)+) done"
POISON = "step " + "1" * 50 + " x"


def read(pattern, text):
    """The step that is found in the text, and the complaints."""
    complaints = []
    steps = LogSteps(pattern, set(), complaints.append)
    try:
        steps.feed(text.encode())
        wait_for(steps.is_caught_up)
    finally:
        steps.close()
    return steps.timer.step, complaints


@pytest.mark.parametrize(
    ("pattern", "text", "step"),
    [
        (r"(?<!eval )step (\d+)(?=/)", "step 3/9\neval step 8/9\nstep 7\n", 3),
        (r"(\d+) of \1$", "4 of 4\r5 of 6\r", 4),
        (r"(?i)^ÉTAPE (?P<step>\d+)", "étape 12\n", 12),
        (r"step (\w+)", f"step 2\nstep two\nstep {'9' * 5000}\nstep {2**63}\n", 2),
        (r"step (\d+)", "x" * 1_000_000 + " step 6\n", 6),
    ],
    ids=["look-around", "back-reference", "unicode", "not a step", "huge line"],
)
def test_any_python_pattern_finds_the_last_step(pattern, text, step):
    assert read(pattern, text) == (step, [])


def test_lines_that_take_too_long_are_skipped_with_one_complaint():
    step, [complaint] = read(BACKTRACKING, "step 7 done\n" + f"{POISON}\n" * 5)
    assert step == 7
    assert "takes too long" in complaint


@pytest.mark.parametrize("pattern", ["(", "(" * 2000 + ")" * 2000, r"(\d{99999999999999999999})"], ids=len)
def test_pattern_that_does_not_compile_is_ignored(pattern):
    step, [complaint] = read(pattern, "1\n")
    assert step == -1
    assert "ignoring progress.logPattern" in complaint


def test_matcher_that_was_killed_is_started_again():
    spared = set()
    steps = LogSteps(r"(\d+)", spared, print)
    try:
        wait_for(steps.is_caught_up)
        os.kill(*spared, signal.SIGKILL)
        wait_for(lambda: steps.feed(b"5\n") or steps.timer.step == 5)
    finally:
        steps.close()
    wait_for(lambda: not spared)


@pytest.mark.slow
def test_agent_obeys_orders_during_a_flood_of_slow_lines(tmp_path):
    script = f"echo step 1 done; until [ -e go ]; do sleep 0.01; done; yes {POISON} | head -c 9000000"
    with running_pod(tmp_path) as pod:
        pod.launch("sh", "-c", f"{script}; echo flooded; sleep 1000")
        pod.start(reports=True, log_pattern=BACKTRACKING)
        pod.expect("progress", step=1)
        (tmp_path / "go").touch()
        wait_for(lambda: b"takes too long" in pod.read("stderr"))
        pod.order(propose=pb.Propose(attempt=1, id=1, plan=pb.SavePlan(step=5)))
        assert pod.expect("vote", proposal=1).accepted
        pod.wait_for_output(b"flooded")
        pod.stop()
        assert pod.ended().exit_code == 143
        wait_for(lambda: pod.workers() == [])


@pytest.mark.slow
def test_step_is_found_inside_a_flood(tmp_path):
    with running_pod(tmp_path) as pod:
        pod.launch("sh", "-c", f"noise() {{ yes {'x' * 99} | head -c 10000000; }}; noise; echo step 4; noise")
        pod.start(reports=True, log_pattern=r"step (\d+)")
        pod.expect("progress", step=4)


@pytest.mark.slow
def test_last_step_of_a_program_that_succeeds_is_reported_before_its_exit(tmp_path):
    with running_pod(tmp_path) as pod:
        pod.launch("sh", "-c", f"yes {POISON} | head -n 3; echo step 9 done")
        pod.start(reports=True, log_pattern=BACKTRACKING)
        pod.expect("state", exited=True)
        assert [progress.step for progress in pod.coordinator.all("progress")] == [9]


@pytest.mark.slow
def test_other_ranks_send_only_their_first_step_until_they_are_followed(tmp_path):
    script = "echo step 1; until [ -e go ]; do sleep 0.01; done; echo step 2"
    with running_pod(tmp_path) as pod:
        pod.launch("sh", "-c", script)
        pod.start(first_step_only=True, log_pattern=r"step (\d+)")
        pod.expect("progress", step=1)
        (tmp_path / "go").touch()
        pod.ended()
        assert [progress.step for progress in pod.coordinator.all("progress")] == [1]

        (tmp_path / "go").unlink()
        pod.start(2, first_step_only=True, log_pattern=r"step (\d+)")
        pod.expect("progress", attempt=2, step=1)
        pod.order(follow=pb.Follow(attempt=2))
        (tmp_path / "go").touch()
        pod.expect("progress", attempt=2, step=2)
