"""What a gang's agents hold in memory."""

from dataclasses import replace

from sliceway.scheduler import MemoryStep
from sliceway.scheduler.coordination.reports import Inventory, Kept, Sealed

TEN, ELEVEN = MemoryStep(1, 10), MemoryStep(1, 11)


def gang(slices, hosts=2, steps=(10, 11), replicated=True, local=True):
    """Inventories by rank. Each rank's local state is also kept by the same host of the next slice."""
    world = slices * hosts

    def inventory(rank):
        shards, copies = (f"set{rank % hosts}", slices) if replicated else (f"set{rank}", 1)
        sealed = tuple(
            Sealed(1, step, rank, world, shards, f"{shards}@{step}", copies, local) for step in steps
        )
        kept = tuple(Kept(1, step, (rank - hosts) % world) for step in steps if local and slices > 1)
        return Inventory(9000, sealed, kept)

    return {rank: inventory(rank) for rank in range(world)}


def corrupt(inventory, step):
    return replace(
        inventory, sealed=tuple(replace(s, checksum="odd") if s.step == step else s for s in inventory.sealed)
    )
