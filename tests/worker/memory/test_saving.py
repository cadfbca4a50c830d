"""Slots, pacing, and what a job is told when its state cannot be saved."""

import errno
import itertools
import os
import threading

import numpy as np
import pytest

from sliceway.worker.helper.memory import save
from sliceway.worker.helper.memory.slots import Slot, SlotFolder
from tests.support.cluster import wait_for
from tests.support.memory_hosts import Position, flip_byte


def state_at(step):
    return {"weights": np.full((4, 6), step, np.float32), "step": step}


@pytest.fixture
def host(hosts):
    host = hosts.add()
    host.start()
    return host


@pytest.fixture
def seals(monkeypatch):
    """Holds each seal back until the test releases this semaphore."""
    permits = threading.Semaphore(0)
    seal = Slot.seal
    monkeypatch.setattr(Slot, "seal", lambda *args: permits.acquire(timeout=30) and seal(*args))
    return permits


def test_the_three_newest_saves_are_kept(host):
    for step in range(1, 6):
        host.save(step, state_at(step))
    assert host.steps() == [3, 4, 5]


def test_a_step_that_is_named_again_is_not_saved_again(host):
    for step in (1, 2, 3, 3, 2):
        host.save(step, state_at(step))
    assert host.steps() == [1, 2, 3]


@pytest.mark.parametrize("blocking", [False, True])
def test_every_kind_of_plain_leaf_comes_back(hosts, blocking):
    state = {
        "transposed": np.arange(12.0).reshape(3, 4).T,
        "no axes": np.array(7, np.int16),
        "empty": np.zeros((0, 3)),
        "others": [np.float32(1.5), (True, None, "text", b"bytes", 2**80)],
    }
    host = hosts.add()
    host.start(blocking=blocking)
    host.save(1, state)
    host.start(2, resume=(1, 1))
    restored = host.restore(state)
    np.testing.assert_equal(restored, state)
    assert (restored["no axes"].dtype, type(restored["others"][0])) == (np.int16, np.float32)


def test_a_save_returns_before_it_is_sealed_and_later_changes_do_not_reach_it(host, monkeypatch):
    changed = threading.Event()
    write = save._write_shards
    monkeypatch.setattr(save, "_write_shards", lambda *args: changed.wait(30) and write(*args))
    state = state_at(1)
    host.saver(state).save(1, state, None)
    assert host.steps() == []
    state["weights"] += 1
    changed.set()
    host.saver(state).wait()
    host.start(2, resume=(1, 1))
    np.testing.assert_equal(host.restore(state), state_at(1))


def test_a_blocking_save_is_sealed_when_it_returns(hosts):
    host = hosts.add()
    host.start(blocking=True)
    host.saver(state_at(0)).save(1, state_at(1), None)
    assert host.steps() == [1]


def test_a_rank_does_not_run_two_saves_ahead_of_its_seals(host, seals):
    saver = host.saver(state_at(0))
    saver.save(1, state_at(1), None)
    second = threading.Thread(target=saver.save, args=(2, state_at(2), None))
    second.start()
    second.join(0.1)
    assert second.is_alive()
    seals.release(2)
    second.join()
    saver.wait()
    assert host.steps() == [1, 2]


def test_a_slot_is_not_listed_while_it_is_overwritten(host, seals):
    seals.release(3)
    for step in (1, 2, 3):
        host.save(step, state_at(step))
    host.saver(None).save(4, state_at(4), None)
    wait_for(lambda: host.steps() == [2, 3])
    seals.release()
    wait_for(lambda: host.steps() == [2, 3, 4])


@pytest.mark.parametrize(("blocking", "claims"), [(False, [10, 20]), (True, [10, 20, 30])])
def test_a_step_is_called_sealed_everywhere_only_after_a_later_step_proves_it(
    hosts, monkeypatch, blocking, claims
):
    told = []
    monkeypatch.setattr(save, "record_memory_save", lambda **news: told.append(news.get("sealed_everywhere")))
    host = hosts.add()
    host.start(blocking=blocking)
    for step in (10, 20, 30):
        host.save(step, state_at(step))
    host.saver(None).note_step(state_at(31))
    assert list(filter(None, told)) == claims


def test_a_worker_lists_a_step_only_when_all_its_processes_have_sealed_it(host):
    host.save(1, state_at(1), index=0, count=2)
    assert host.steps() == []
    host.save(1, state_at(1), index=1, count=2)
    assert host.steps() == [1]


def test_a_damaged_manifest_is_not_listed(host):
    host.save(1, state_at(1))
    ((slot, _),) = SlotFolder(host.folder).sealed()
    flip_byte(slot.manifest, 40)
    assert host.steps() == []


def test_replicas_agree_on_the_checksum_unless_an_array_differs(hosts):
    def sealed(weights, running_mean):
        host = hosts.add()
        host.start()
        host.save(1, {"weights": np.array([weights]), "norm.running_mean": np.array([running_mean])})
        return host.tier.inventory().sealed[0]

    first, healthy, odd = sealed(1.0, 0.1), sealed(1.0, 0.2), sealed(1.5, 0.1)
    assert first.shard_set == healthy.shard_set == odd.shard_set
    assert first.checksum == healthy.checksum != odd.checksum


def test_a_state_over_the_size_switches_saves_off_and_says_so(hosts):
    host = hosts.add(size=2 << 20)
    host.start()
    for step in (1, 2):
        host.save(step, np.zeros(1 << 20, np.uint8))
    problem = wait_for(lambda: host.state.memory.problem)
    assert problem == "3 copies of this worker's state take 3.0 MiB, and checkpoint.memory.size is 2.0 MiB"
    assert host.steps() == []


def test_a_full_volume_switches_saves_off_and_gives_its_pages_back(host, monkeypatch):
    allocate = os.posix_fallocate
    calls = []

    def room_for_two(*args):
        calls.append(args)
        if len(calls) > 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        allocate(*args)

    monkeypatch.setattr(os, "posix_fallocate", room_for_two)
    host.save(1, state_at(1))
    assert "No space left" in wait_for(lambda: host.state.memory.problem)
    assert list(host.folder.glob("slots/*")) == []


def test_a_state_that_could_not_be_restored_is_reported_at_the_first_save(host):
    host.saver({"weights": np.zeros((4, 6), np.float64), "step": 0})
    host.save(1, state_at(1))
    problem = wait_for(lambda: host.state.memory.problem)
    assert "['weights'] is float64[4, 6] in state_like, but saved as float32[4, 6]" in problem


def test_a_huge_local_state_switches_saves_off(host):
    host.save(1, state_at(1), Position(bytes(save.LARGEST_PICKLE + 100)))
    assert "`local` takes more than 8.0 MiB" in wait_for(lambda: host.state.memory.problem)


def test_saves_go_on_when_the_keeper_is_gone(hosts, capsys):
    host, keeper = hosts.add(), hosts.add()
    host.start(keeper=keeper.address)
    keeper.fail()
    for step in (1, 2):
        host.save(step, state_at(step), Position(step))
    assert host.steps() == [1, 2]
    assert capsys.readouterr().err.count("cannot keep `local`") == 1
    assert not host.tier.inventory().problem


def test_a_keeper_that_goes_on_failing_is_a_problem_until_it_answers_again(hosts):
    host, keeper = hosts.add(), hosts.add()
    host.start(keeper=keeper.address)
    keeper.start(attempt=2)  # so it refuses what attempt 1 saves
    steps = itertools.count(1)

    def problem_after_a_save():
        step = next(steps)
        host.save(step, state_at(step), Position(step))
        return host.state.memory.problem

    assert f"{keeper.address} cannot keep `local`" in wait_for(problem_after_a_save)
    keeper.start(attempt=1)
    wait_for(lambda: not problem_after_a_save())
    assert keeper.tier.inventory().kept
