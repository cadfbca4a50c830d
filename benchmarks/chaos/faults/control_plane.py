"""Faults of the controller and of its way to the API server, each with some work under way."""

import asyncio
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from benchmarks.chaos import workload
from benchmarks.chaos.faults.hosts import crash_worker, delete_pod, fail_host
from benchmarks.chaos.proxy import Trap, Write
from benchmarks.chaos.replica import Replica
from benchmarks.chaos.world import PATIENCE, World

_TRAP_SECONDS = 2


async def kill_leader(world: World) -> bool:
    """kill -9, at one of the writes of a launch, an eviction or a recovery."""
    leader = await world.leader()

    async def kill(_: Write | None) -> None:
        leader.kill()
        leader.start()

    await _interrupt(world, leader, kill)
    if world.rng.random() < 0.5:
        await _provoke(world)  # while nobody leads
    return True


async def pause_leader(world: World) -> bool:
    """Freezes the leader until another has led for a while. Only then does its write in flight arrive."""
    leader = await world.leader()
    delay = world.rng.uniform(0, 2)

    async def pause(write: Write | None) -> None:
        leader.send(signal.SIGSTOP)
        if write and write.what in ("pod create", "pod binding"):
            world.checker.late_pods.add(write.name)
        async with asyncio.timeout(PATIENCE):
            while await world.leader() is leader:
                await asyncio.sleep(0.1)
        await asyncio.sleep(delay)
        leader.send(signal.SIGCONT)

    await _interrupt(world, leader, pause)
    return True


async def _interrupt(world: World, leader: Replica, how: Callable[[Write | None], Awaitable[None]]) -> None:
    """Calls `how` at one of the leader's next writes, or soon in any case."""
    proxy = world.replicas[leader]
    sprung = asyncio.Event()
    over = asyncio.Event()

    async def spring(write: Write | None) -> None:
        sprung.set()
        world.interrupted[write.what if write else "idle"] += 1
        world.note(f"  {leader.log.stem} at {write}")
        try:
            await how(write)
        finally:
            over.set()

    proxy.trap = Trap(world.rng.randrange(8), world.rng.random() < 0.5, spring)
    await _provoke(world)
    with suppress(TimeoutError):
        await asyncio.wait_for(sprung.wait(), _TRAP_SECONDS)
    if proxy.trap:
        proxy.trap = None
        await spring(None)
    await asyncio.wait_for(over.wait(), 2 * PATIENCE)


async def _provoke(world: World) -> None:
    await world.rng.choice([_launch, _evict, _evict, fail_host, delete_pod, crash_worker])(world)


async def _launch(world: World) -> bool:
    await workload.submit(world)
    return True


async def _evict(world: World) -> bool:
    kind = world.rng.choice(["plain", "pair", "rack"])
    await workload.submit(world, kind, priorityClassName=workload.URGENT)
    return True


async def restart_apiserver(world: World) -> bool:
    await asyncio.to_thread(world.dev.restart_apiserver)
    return True


async def drop_watches(world: World) -> bool:
    """The leader's watches fall behind, and then break."""
    proxy = world.replicas[await world.leader()]
    lag = world.rng.uniform(0, 1.5)
    proxy.stalled_until = time.monotonic() + lag + 0.1
    asyncio.get_running_loop().call_later(lag, proxy.drop_watches, world.rng.random() < 0.6)
    await _provoke(world)
    return True


async def throttle(world: World) -> bool:
    world.replicas[await world.leader()].throttled_until = time.monotonic() + world.rng.uniform(0.5, 2)
    await _provoke(world)
    return True


async def lose_replies(world: World) -> bool:
    """Writes take effect, but the controller is not told so."""
    world.replicas[await world.leader()].lossy_until = time.monotonic() + world.rng.uniform(0.5, 2)
    await _provoke(world)
    return True
