import asyncio
import os
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sliceway.worker import report_step, should_save
from sliceway.worker.agent.save_votes import SaveVoter
from sliceway.worker.helper import steps
from sliceway.worker.helper.control_file import ENV_FOLDER
from sliceway.worker.helper.step_timing import StepTimer
from sliceway.worker.protocol import coordinator_pb2 as pb
from tests.support.agents import PATIENCE
from tests.support.cluster import wait_for


class AgentSide:
    """The agent's side, with this process as the worker."""

    def __init__(self):
        self.saves = SaveVoter(pb.Start())

    def propose(self, memory=False, id=1, **plan):
        return asyncio.run(self.saves.vote(pb.Propose(id=id, plan=pb.SavePlan(**plan), memory=memory)))

    def decide(self, commit=True, proposal=1):
        asyncio.run(self.saves.decide(pb.Decide(proposal=proposal, commit=commit)))

    def agree(self, **plan):
        assert self.propose(**plan)
        self.decide()

    def read(self):
        return asyncio.run(self.saves.read())

    def close(self):
        asyncio.run(self.saves.close())


@pytest.fixture
def control(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    control = AgentSide()
    monkeypatch.setenv(ENV_FOLDER, control.saves.folder)
    monkeypatch.setattr(steps, "_client", steps._connect())
    yield control
    control.close()


@pytest.fixture
def held(control):
    """Makes a call in a thread, and checks that it waits."""

    def call(function, step):
        future = threads.submit(function, step)
        with pytest.raises(TimeoutError):
            future.result(0.05)
        return future

    with ThreadPoolExecutor() as threads:
        yield call
        control.close()


def saved_at(asked):
    return [step for step in asked if should_save(step)]


def test_plan_saves_at_the_first_step_asked_past_each_point(control):
    control.agree(step=5, every=10)
    assert saved_at(range(0, 40, 4)) == [8, 16, 28, 36]
    assert should_save(36), "asking again gives the same answer"


def test_new_plan_replaces_the_old_only_from_its_step_on(control):
    control.agree(step=2, every=3)
    control.agree(step=50)
    control.agree(step=10, every=20)
    assert saved_at(range(60)) == [2, 5, 8, 10, 30, 50]


def test_vote_is_against_a_step_already_asked_about(control):
    should_save(7)
    report_step(8)
    assert not control.propose(step=7)
    assert control.propose(step=8)


@pytest.mark.parametrize("commit", [True, False])
def test_proposal_holds_its_first_step_until_it_is_decided(control, held, commit):
    assert control.propose(step=3)
    assert not should_save(2)
    control.decide(proposal=99)
    answer = held(should_save, 3)
    control.decide(commit)
    assert answer.result(PATIENCE) is commit


def test_memory_and_storage_are_voted_on_apart(control, held):
    assert not steps.is_memory_save_due(4)
    assert not control.propose(memory=True, step=4)
    assert control.propose(id=1, step=4, every=10)
    assert control.propose(memory=True, id=2, step=5, every=2)
    control.decide(proposal=1)
    assert saved_at([4, 5]) == [4]
    answer = held(steps.is_memory_save_due, 5)
    control.decide(proposal=2)
    assert answer.result(PATIENCE)
    assert [step for step in range(6, 12) if steps.is_memory_save_due(step)] == [7, 9, 11]
    steps.record_memory_save(sealed_everywhere=9, blocked_seconds=0.5)
    state = control.read()
    assert (state.step, state.memory_step, state.memory_seconds) == (11, 9, 0.5)


def test_repeated_decision_changes_nothing(control):
    control.agree(step=2, every=2)
    assert control.propose(id=2, step=5)
    control.decide(proposal=2)
    control.decide(proposal=1)
    control.decide(proposal=2, commit=False)
    assert saved_at(range(10)) == [2, 4, 5]


def test_undecided_proposal_lapses(control, monkeypatch):
    monkeypatch.setattr("sliceway.worker.agent.save_votes._DECISION_SECONDS", 0.05)
    assert control.propose(step=3)
    assert not should_save(3)


def test_last_save_holds_the_next_step_unreported_until_a_new_plan(control, held):
    control.agree(step=3, last=True)
    assert saved_at([2, 4]) == [4]
    report_step(4)
    report = held(report_step, 5)
    wait_for(lambda: control.read().save_seconds)
    assert control.read().step == 4
    control.agree(step=9)
    report.result(PATIENCE)
    assert control.read().step == 5


def test_worker_goes_on_when_its_agent_is_gone(control, held):
    control.agree(step=1, last=True)
    assert should_save(1)
    answer = held(should_save, 2)
    control.close()
    assert answer.result(PATIENCE) is False


def test_step_time_leaves_out_saves_and_holds():
    pace = StepTimer()
    pace.reach(10, now=100)
    pace.reach(12, now=104)
    pace.begin_save()
    pace.reach(13, now=111)
    pace.leave_out(60)
    pace.reach(14, now=173)
    assert (pace.step_seconds, pace.save_seconds) == (2, 5)


@pytest.mark.slow
def test_processes_racing_the_agent_all_save_at_exactly_the_agreed_steps(control, tmp_path):
    program = """
import os, sys, time
from sliceway.worker import should_save
child = os.fork()
saved, step = [], 0
while not os.path.exists("end") or step <= int(open("end").read()):
    saved += [step] * should_save(step)
    step += 1
    time.sleep(0.0005 if child else 0.001)
os.write(1, f"{saved}\\n".encode())
"""
    workers = [
        subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, stdout=subprocess.PIPE, text=True)
        for _ in range(2)
    ]
    agreed, dice = [], random.Random(1)
    try:
        wait_for(lambda: control.read().asked >= 0)
        while len(agreed) < 100:
            step = max([control.read().asked + dice.randrange(3), *(step + 1 for step in agreed[-1:])])
            if control.propose(step=step):
                control.decide(commit := dice.random() < 0.7)
                agreed += [step] * commit
    finally:
        (tmp_path / "ending").write_text(str(max(agreed, default=0)))
        (tmp_path / "ending").rename(tmp_path / "end")
    for worker in workers:
        assert worker.communicate(timeout=PATIENCE)[0].splitlines() == [str(agreed)] * 2


@pytest.mark.parametrize("env", [{}, {ENV_FOLDER: "gone"}])
def test_helper_is_harmless_and_needs_only_the_standard_library_outside_sliceway(env, tmp_path):
    program = "import sliceway.worker as w; print(w.report_step(1), w.should_save(1))"
    env = env | {"PYTHONPATH": os.fspath(Path(steps.__file__).parents[3])}
    output = subprocess.check_output([sys.executable, "-S", "-c", program], env=env, cwd=tmp_path)
    assert output == b"None False\n"
