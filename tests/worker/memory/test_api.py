"""`resume` and `save_in_memory` as a program calls them: which branch it takes, and its mistakes."""

import subprocess
import sys

import numpy as np
import pytest

from sliceway.worker import resume, save_in_memory
from sliceway.worker.helper.memory import api
from sliceway.worker.helper.memory.leaves import RestoreError
from tests.support.cluster import wait_for

STATE = {"weights": np.arange(4)}


def from_storage():
    return 7, "from storage"


@pytest.fixture
def host(hosts, monkeypatch):
    """The test is a new process of this host's worker."""
    host = hosts.add()
    for name, value in host.start().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(api, "_saver", None)
    monkeypatch.setattr(api, "_has_chosen", False)
    return host


def test_outside_sliceway_resume_calls_otherwise_and_nothing_is_imported():
    program = (
        "import sys; from sliceway.worker import resume, save_in_memory;"
        "print(resume({}, lambda: (3, 'state')), save_in_memory(4, {}),"
        " {'jax', 'torch', 'numpy', 'grpc'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "(3, 'state') None set()\n"


def test_otherwise_is_called_when_the_attempt_does_not_resume_from_memory(host):
    host.save(9, STATE)
    host.start(2)
    assert resume(STATE, from_storage) == (7, "from storage")


def test_otherwise_is_not_called_when_it_does(host):
    host.save(9, STATE)
    host.start(2, resume=(1, 9))
    np.testing.assert_equal(resume({"weights": np.zeros(4, int)}, pytest.fail), (9, STATE))


def test_a_failed_restore_is_reported_and_raised_and_never_falls_back(host):
    host.start(2, resume=(1, 9))
    with pytest.raises(RestoreError):
        resume(STATE, pytest.fail)
    failure = wait_for(lambda: host.state.memory.failure)
    assert failure == "rank 0 cannot restore step 9: no copy of the step can be reached"
    host.start(3)
    assert host.tier.inventory().failure == ""


def test_a_process_that_its_launcher_restarted_discards_its_own_saves(host):
    host.save(9, STATE)
    resume(STATE, from_storage)
    assert host.steps() == []


def test_saving_without_resume_is_reported(host):
    save_in_memory(1, STATE)
    assert "without having called resume" in wait_for(lambda: host.state.memory.problem)


def test_resume_is_called_once(host):
    resume(STATE, from_storage)
    with pytest.raises(RuntimeError, match="call resume once"):
        resume(STATE, from_storage)


def test_two_processes_may_not_share_slots(host):
    resume(STATE, from_storage)
    program = "from sliceway.worker import resume; resume({}, lambda: (0, {}))"
    second = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "give each its own LOCAL_RANK" in second.stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"otherwise": (0, STATE)}, "must be a function"),
        ({"otherwise": lambda: STATE}, r"must return \(step, state\), not dict"),
        ({"otherwise": from_storage, "local": iter([])}, "list_iterator has neither pair"),
    ],
)
def test_wrong_arguments_are_named_even_outside_sliceway(arguments, complaint):
    with pytest.raises(TypeError, match=complaint):
        resume(STATE, **arguments)
