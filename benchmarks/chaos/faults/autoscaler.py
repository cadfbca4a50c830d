"""What a cloud does to those who rent from it. Each fault brings a job that needs rented nodes."""

import asyncio
from contextlib import suppress

from benchmarks.chaos import workload
from benchmarks.chaos.checker import has_ended
from benchmarks.chaos.world import RENTED, World
from sliceway.api.errors import InputError

_SETUP_SECONDS = 5


async def misbehave(world: World, **behaviour: object) -> bool:
    await world.set_autoscaler(**behaviour)
    world.later(world.rng.uniform(2, 5), world.set_autoscaler)
    await workload.submit(world, world.rng.choice(sorted(workload.RENTING_KINDS)))
    return True


async def revoke(world: World) -> bool:
    """Takes back a domain that a job holds or runs on."""

    def in_use() -> list[str]:
        pods = [*world.checker.pods.values(), *world.checker.asking.values()]
        nodes = (pod.get("spec", {}).get("nodeName", "") for pod in pods if not has_ended(pod))
        return sorted({node for node in nodes if node.startswith(RENTED)})

    if not in_use() and not any(job["spec"]["accelerator"] in RENTED for job in workload.unfinished(world)):
        await workload.submit(world, world.rng.choice(sorted(workload.RENTING_KINDS)))
    with suppress(TimeoutError, InputError):  # it may just have been scaled down
        await world.until(in_use, _SETUP_SECONDS)
        node = world.rng.choice(in_use())
        world.note(f"  revoking {node}")
        await asyncio.to_thread(world.dev.revoke, node)
        return True
    return False
