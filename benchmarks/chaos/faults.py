"""The faults. Each returns whether it found something to befall."""

import asyncio
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from benchmarks.chaos import workload
from benchmarks.chaos.checker import has_ended
from benchmarks.chaos.proxy import Trap, Write
from benchmarks.chaos.replica import Replica
from benchmarks.chaos.world import PATIENCE, World
from sliceway.kube import paths

Fault = Callable[[World], Awaitable[bool]]

_TRAP_SECONDS = 2
_MOST_DAMAGED = 3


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
    """It sleeps until another has led for a while, and only then does its write in flight arrive."""
    leader, delay = await world.leader(), world.rng.uniform(0, 2)

    async def pause(write: Write | None) -> None:
        leader.send(signal.SIGSTOP)
        if write and write.what == "pod create":
            world.checker.late_pods.add(write.name)
        async with asyncio.timeout(PATIENCE):
            while await world.leader() is leader:
                await asyncio.sleep(0.1)
        await asyncio.sleep(delay)
        leader.send(signal.SIGCONT)

    await _interrupt(world, leader, pause)
    return True


async def _interrupt(world: World, leader: Replica, how: Callable[[Write | None], Awaitable[None]]) -> None:
    proxy, sprung, over = world.replicas[leader], asyncio.Event(), asyncio.Event()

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
    """They fall behind, and then break."""
    proxy, lag = world.replicas[await world.leader()], world.rng.uniform(0, 1.5)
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


async def delete_pod(world: World) -> bool:
    pods = [pod["metadata"] for pod in world.checker.pods.values() if not has_ended(pod)]
    if pods:
        pod, grace = world.rng.choice(pods), world.rng.choice([None, 0])
        world.note(f"  deleting pod {pod['name']}")
        await world.insist(
            lambda: world.client.delete(paths.pods(pod["namespace"], pod["name"]), grace=grace)
        )
    return bool(pods)


async def crash_worker(world: World) -> bool:
    agents = [agent for agent in world.agents.values() if agent.working]
    if agents:
        agent = world.rng.choice(agents)
        world.note(f"  crashing {agent.pod['metadata']['name']}")
        agent.exit(1)
    return bool(agents)


async def fail_host(world: World, silently: bool = False) -> bool:
    host = await _host_to_damage(world)
    await world.damage(host, lambda: asyncio.to_thread(world.dev.fail, host, silently=silently))
    return True


async def delete_node(world: World) -> bool:
    host = await _host_to_damage(world)
    await world.damage(host, lambda: world.insist(lambda: world.client.delete(paths.nodes(host))))
    return True


async def announce_maintenance(world: World) -> bool:
    host = await _host_to_damage(world)
    await world.damage(host, lambda: asyncio.to_thread(world.dev.notice, host), deadly=False)
    return True


async def _host_to_damage(world: World) -> str:
    if len(world.damaged) >= _MOST_DAMAGED:
        await world.repair(world.rng.choice(sorted(world.damaged)))
    busy = {pod["spec"].get("nodeName") for pod in world.checker.pods.values() if not has_ended(pod)}
    sound = [host for host in world.hosts if host not in world.damaged]
    host: str = world.rng.choice([host for host in sound if host in busy] or sound)
    world.note(f"  damaging {host}")
    return host


async def delete_job(world: World, recreate: bool = False) -> bool:
    if jobs := workload.unfinished(world):
        await workload.delete(world, job := world.rng.choice(jobs))
        if recreate:
            name = job["metadata"]["name"]
            await workload.submit(world, name.partition("-")[0], name)
    return bool(jobs)


async def suspend_or_cancel(world: World) -> bool:
    if jobs := workload.unfinished(world):
        job = world.rng.choice(jobs)
        if world.rng.random() < 0.3:
            world.checker.expected[job["metadata"]["uid"]].add("Cancelled")
            await workload.edit(world, job, cancel=True)
        else:
            await workload.edit(world, job, suspend=True)
            await asyncio.sleep(world.rng.uniform(0, 0.5))
            await workload.edit(world, job, suspend=False)
    return bool(jobs)


# With how many of each a deck holds.
FAULTS: dict[str, tuple[Fault, int]] = {
    "leader killed": (kill_leader, 4),
    "leader paused": (pause_leader, 1),
    "API server restarted": (restart_apiserver, 1),
    "watches dropped": (drop_watches, 3),
    "429s": (throttle, 2),
    "replies lost": (lose_replies, 2),
    "pod deleted": (delete_pod, 2),
    "worker crashed": (crash_worker, 1),
    "host failed": (fail_host, 2),
    "host failed silently": (partial(fail_host, silently=True), 1),
    "node deleted": (delete_node, 1),
    "maintenance notice": (announce_maintenance, 1),
    "job deleted": (delete_job, 1),
    "job recreated": (partial(delete_job, recreate=True), 2),
    "job suspended or cancelled": (suspend_or_cancel, 1),
}
