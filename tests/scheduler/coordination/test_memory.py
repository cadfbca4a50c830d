from dataclasses import replace

from sliceway.scheduler.coordination import MemoryCopies
from tests.support.inventories import ELEVEN, TEN, corrupt, gang


def copies(inventories, without=()):
    return MemoryCopies((f"r{rank}", each) for rank, each in inventories.items() if rank not in without)


def test_a_lost_slice_fetches_its_shards_and_its_own_state_from_the_others():
    left = copies(gang(5), without=(2, 3))
    assert left.whole_steps(10) == (TEN, ELEVEN)
    restore = left.restore(ELEVEN, "new", 3, 10, 2)
    assert len(restore.sources) == 3
    assert {source.shard_set for source in restore.sources} == {"set1"}
    assert (restore.local_source, restore.same_layout) == ("r5", True)
    assert left.restore(ELEVEN, "r0", 0, 10, 2) == ((), "", True, False)


def test_a_step_that_no_holder_of_one_shard_set_has_sealed_is_not_whole():
    held = gang(2)
    for rank in (1, 3):
        held[rank] = replace(held[rank], sealed=held[rank].sealed[:1])
    assert copies(held).whole_steps(4) == (TEN,)


def test_a_single_slice_or_a_model_sharded_across_slices_survives_a_crash_but_not_a_lost_host():
    for held in (gang(1, hosts=4), gang(2, replicated=False)):
        assert copies(held).whole_steps(4) == (TEN, ELEVEN)
        assert copies(held, without=(3,)).whole_steps(4) == ()


def test_a_rank_lost_together_with_its_keeper_matters_only_if_its_own_state_is_needed():
    assert copies(gang(3), without=(0, 2)).whole_steps(6) == ()
    assert copies(gang(3), without=(0, 2)).whole_steps(2) == (TEN, ELEVEN)
    assert copies(gang(3, local=False), without=(0, 2)).whole_steps(6) == (TEN, ELEVEN)


def test_a_gang_that_grows_fetches_for_its_new_slice_and_takes_nobodys_own_state():
    restore = copies(gang(2)).restore(ELEVEN, "new", 5, 6, 2)
    assert {source.address for source in restore.sources} == {"r1", "r3"}
    assert (restore.local_source, restore.same_layout) == ("", False)


def test_a_copy_that_the_majority_outvotes_is_named_and_is_no_source():
    held = gang(3)
    held[2] = corrupt(held[2], 11)
    found = copies(held)
    assert found.disagreement() == (ELEVEN, ("r2",))
    assert found.whole_steps(6) == (TEN, ELEVEN)
    restore = found.restore(ELEVEN, "r2", 2, 6, 2)
    assert restore.distrust_own and {source.address for source in restore.sources} == {"r0", "r4"}
    assert "r2" not in {source.address for source in found.all_sources(ELEVEN, 0)}


def test_when_two_replicas_differ_nobody_is_blamed_and_an_older_step_is_preferred():
    held = gang(2)
    held[2] = corrupt(held[2], 11)
    assert copies(held).disagreement() == (ELEVEN, ())
    assert copies(held).whole_steps(4) == (TEN,)
    held[2] = corrupt(held[2], 10)
    assert copies(held).whole_steps(4) == (TEN, ELEVEN)
    assert [source.address for source in copies(held).restore(ELEVEN, "r2", 2, 4, 2).sources] == ["r0"]


def one_save_ahead(held, rank):
    """Only this rank has sealed step 12, as when the gang is stopped in the middle of a save."""
    sealed = held[rank].sealed
    return held | {rank: replace(held[rank], sealed=(*sealed, replace(sealed[-1], step=12)))}


def test_what_an_outvoted_host_saved_later_is_not_used_although_nobody_can_outvote_it():
    held = gang(3, hosts=1, local=False)
    assert copies(one_save_ahead(held, 1)).whole_steps(3)[-1].step == 12
    held[1] = corrupt(held[1], 11)
    assert copies(one_save_ahead(held, 1)).whole_steps(3) == (TEN, ELEVEN)
    assert copies(one_save_ahead(held, 0)).whole_steps(3)[-1].step == 12


def test_an_outvoted_host_is_named_although_a_later_save_lacks_the_copy_that_would_outvote_it():
    held = gang(3, hosts=1, local=False)
    held[1] = corrupt(held[1], 11)
    assert copies(one_save_ahead(one_save_ahead(held, 1), 2)).disagreement() == (ELEVEN, ("r1",))


def test_a_lone_copy_after_a_tie_is_as_doubtful_as_the_tie():
    held = gang(2, hosts=1, local=False)
    held[1] = corrupt(held[1], 11)
    assert copies(one_save_ahead(held, 1)).whole_steps(2) == (TEN,)
