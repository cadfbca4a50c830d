from sliceway.scheduler.coordination.stack_dumps import LONGEST, StackDumps


def dump(rank, place):
    threads = "".join(f"Thread 0x{rank:x}{thread:x}:\n  in wait\n" for thread in range(300))
    return f"process {rank} (sleeping): python\n{threads}Current thread 0x{rank:x}:\n  in {place}"


def test_the_odd_rank_out_of_a_large_gang_is_kept_with_its_main_thread():
    stacks = StackDumps()
    for rank in range(200):
        stacks.add(1, f"--- rank {rank}\n", dump(rank, "load_batch" if rank == 170 else "all_reduce"))

    kept = stacks.by_attempt[1]
    assert [line for line in kept.splitlines() if line.startswith("---")] == ["--- rank 0", "--- rank 170"]
    assert "in load_batch" in kept and len(kept) < LONGEST
