"""Restoring from a worker's own slots and from its peers', through every kind of fault."""

import threading

import numpy as np
import pytest

from sliceway.worker.agent.memory.server import PeerServer
from sliceway.worker.helper.memory.leaves import RestoreError
from sliceway.worker.protocol import coordinator_pb2 as pb
from tests.support.cluster import wait_for
from tests.support.memory_hosts import Position

AT = (1, 3)  # the attempt and the step that most tests resume from


def state_at(step):
    return {"first": np.full(50, step, np.float32), "second": np.arange(9) * step, "step": step}


def assert_restores(host, step, position=None):
    local = Position() if position else None
    np.testing.assert_equal(host.restore(state_at(0), local), state_at(step))
    assert local is None or local.value == position


def kept(host):
    return [(each.step, each.rank) for each in host.tier.inventory().kept]


@pytest.fixture
def gang(hosts):
    """Three replicas that have saved steps 1 to 4. Each one's keeper is the next."""
    gang = [hosts.add() for _ in range(3)]
    for rank, host in enumerate(gang):
        host.start(rank=rank, world=3, keeper=gang[(rank + 1) % 3].address)
    for step in range(1, 5):
        for rank, host in enumerate(gang):
            host.save(step, state_at(step), Position((rank, step)))
    return gang


def restart(*ranks, attempt=2, **plans):
    """Starts the hosts, in the order of their ranks. `rank0={...}` adds to that rank's plan."""
    for rank, host in enumerate(ranks):
        if host:
            host.start(attempt, rank, len(ranks), resume=AT, **plans.get(f"rank{rank}", {}))


def test_a_crash_is_restored_from_the_hosts_own_slots_and_later_steps_are_discarded(gang):
    restart(*gang)
    assert_restores(gang[1], 3, position=(1, 3))
    assert (gang[1].steps(), kept(gang[1]), gang[1].wants) == ([2, 3], [(1, 0), (2, 0), (3, 0)], 0)


def test_a_start_that_does_not_resume_discards_everything(gang):
    gang[0].start(2)
    assert (gang[0].steps(), kept(gang[0]), list(gang[0].folder.glob("slots/*.data"))) == ([], [], [])


def test_the_resumed_step_is_kept_until_a_newer_one_is_sealed_everywhere(gang):
    restart(*gang)
    seen = []
    for step in (4, 5, 6):
        gang[0].save(step, state_at(step))
        seen.append(gang[0].steps())
    assert seen == [[2, 3, 4], [3, 4, 5], [4, 5, 6]]


def test_a_new_host_fetches_a_replicas_shards_and_its_ranks_own_local_state(hosts, gang):
    gang[0].fail()
    new = hosts.add()
    plan = {"sources": [gang[2].source(AT)], "local_source": gang[1].address, "keeper": gang[2].address}
    restart(new, *gang[1:], rank0=plan)
    assert_restores(new, 3, position=(0, 3))
    (sealed,) = new.tier.inventory().sealed
    assert sealed == pb.Sealed(
        attempt=1,
        step=3,
        rank=0,
        world=3,
        copies=3,
        has_local=True,
        shard_set=gang[2].source(AT).shard_set,
        checksum=gang[2].tier.inventory().sealed[-1].checksum,
    )
    assert new.wants == 0
    wait_for(lambda: (3, 0) in kept(gang[2]))


def test_a_large_copy_of_several_processes_is_fetched_over_several_connections(hosts):
    def state(process):
        return [np.random.default_rng([process, part]).random(1 << 19) for part in range(6)]

    old, new = hosts.add(), hosts.add()
    old.start()
    for process in (0, 1):
        old.save(3, state(process), Position(process), index=process, count=2)
    new.tier.prepare_spare()
    wait_for((new.folder / "slots/reserve").exists)
    old.start(2, resume=AT)
    new.start(2, resume=AT, sources=[old.source(AT)], local_source=old.address)
    for process in (0, 1):
        local = Position()
        np.testing.assert_equal(new.restore(state(0), local, index=process, count=2), state(process))
        assert local.value == process
    assert new.wants == 0
    assert sorted(file.suffix for file in new.folder.glob("slots/*")) == [".data"] * 2 + [".manifest"] * 2


def test_a_fetch_passes_over_a_dead_source_and_a_damaged_one(hosts, gang):
    sources = [host.source(AT) for host in gang]
    gang[0].fail()
    gang[1].flip(AT)
    new = hosts.add()
    restart(new, *gang[1:], rank0={"sources": sources, "local_source": gang[1].address})
    assert_restores(new, 3, position=(0, 3))
    assert (new.steps(), new.wants) == ([3], 0)
    assert gang[1].steps() == [2]
    assert (3, 1) in kept(gang[1])


def test_a_damaged_shard_of_ones_own_is_read_from_a_replica(gang):
    gang[0].flip(AT, shard=1)
    restart(*gang)
    assert_restores(gang[0], 3, position=(0, 3))
    assert (gang[0].steps(), gang[0].wants) == ([2], 1)


def test_when_every_copy_is_damaged_the_restore_fails_and_no_inventory_offers_the_step(gang):
    for host in gang:
        host.flip(AT)
    restart(*gang)
    with pytest.raises(RestoreError, match=r"no good copy of \['first'\] is left .*fails its checksum"):
        gang[0].restore(state_at(0))
    assert [host.steps() for host in gang] == [[2]] * 3


def test_a_host_that_is_outvoted_takes_the_majoritys_shards_and_keeps_its_local_state(hosts):
    odd, good = hosts.add(), hosts.add()
    for rank, (host, content) in enumerate([(odd, 666), (good, 3)]):
        host.start(rank=rank, world=2)
        host.save(3, state_at(content), Position(f"rank {rank}"))
    restart(odd, good, rank0={"distrust_own": True, "sources": [good.source(AT)]})
    assert_restores(odd, 3, position="rank 0")


def test_a_restore_fails_if_the_ranks_local_state_is_gone(hosts, gang):
    gang[0].fail()
    gang[1].fail()
    new = hosts.add()
    restart(new, None, gang[2], rank0={"sources": [gang[2].source(AT)], "local_source": gang[1].address})
    with pytest.raises(RestoreError, match="the local state of rank 0 could not be fetched"):
        new.restore(state_at(0), Position())
    assert [sealed.rank for sealed in new.tier.inventory().sealed] == [2]


def test_local_state_is_left_alone_when_the_gang_changes_size(gang):
    restart(gang[2], rank0={"same_layout": False})
    local = Position("fresh")
    np.testing.assert_equal(gang[2].restore(state_at(0), local), state_at(3))
    assert local.value == "fresh"


def test_a_second_fault_during_a_fetch_leaves_no_half_copy(hosts, gang, monkeypatch):
    reading, go_on = threading.Event(), threading.Event()
    send_range = PeerServer._send_range

    def stall_once(*args):
        if not reading.is_set():
            reading.set()
            go_on.wait(30)
        send_range(*args)

    monkeypatch.setattr(PeerServer, "_send_range", stall_once)
    gang[0].fail()
    new = hosts.add()
    plan = {"sources": [gang[2].source(AT)], "local_source": gang[1].address}
    restart(new, *gang[1:], rank0=plan)
    assert reading.wait(30)
    new.tier.end_attempt()
    assert new.steps() == []

    restart(new, *gang[1:], attempt=3, rank0=plan)
    assert_restores(new, 3, position=(0, 3))
    go_on.set()
    wait_for(lambda: not list(new.folder.glob("slots/incoming*")))
    assert new.steps() == [3]


def test_a_state_of_another_structure_is_refused_with_the_differences(gang):
    restart(*gang)
    with pytest.raises(RestoreError) as refusal:
        gang[0].restore({"first": np.zeros(51, np.float32), "third": 1, "step": 0})
    assert str(refusal.value) == (
        "state_like does not match the state that was saved: ['third'] was not saved; "
        "['first'] is float32[51] in state_like, but saved as float32[50]; ['second'] is not in state_like"
    )


def test_an_agent_that_cannot_use_its_folder_fails_the_restore_instead_of_starting_from_storage(gang):
    (gang[0].folder / "attempt.json").unlink()
    (gang[0].folder / "attempt.json").mkdir()
    restart(*gang)
    assert "rank 0 cannot restore" in gang[0].state.memory.failure
