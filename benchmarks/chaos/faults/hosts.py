"""Faults of workers, pods and hosts. They spare the bystander's."""

import asyncio

from benchmarks.chaos.checker import Json, has_ended, job_of
from benchmarks.chaos.world import World
from sliceway.kube import paths

_MOST_DAMAGED = 3


def _live_pods(world: World) -> list[Json]:
    return [pod for pod in world.checker.pods.values() if not has_ended(pod)]


async def delete_pod(world: World) -> bool:
    pods = [pod["metadata"] for pod in _live_pods(world) if job_of(pod) != world.checker.bystander]
    if pods:
        pod = world.rng.choice(pods)
        grace = world.rng.choice([None, 0])
        world.note(f"  deleting pod {pod['name']}")
        await world.insist(
            lambda: world.client.delete(paths.pods(pod["namespace"], pod["name"]), grace=grace)
        )
    return bool(pods)


async def crash_worker(world: World) -> bool:
    agents = [
        agent for agent in world.agents.values() if agent.working and agent.job != world.checker.bystander
    ]
    if agents:
        agent = world.rng.choice(agents)
        world.note(f"  crashing {agent.pod['metadata']['name']}")
        agent.crash()
    return bool(agents)


async def fail_host(world: World, silently: bool = False) -> bool:
    await world.fail(await _host_to_damage(world), silently)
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
    busy = {pod["spec"].get("nodeName") for pod in _live_pods(world)}
    spared = {pod["spec"]["nodeName"] for pod in _live_pods(world) if job_of(pod) == world.checker.bystander}
    sound = [host for host in world.hosts if host not in world.damaged | spared]
    host: str = world.rng.choice([host for host in sound if host in busy] or sound)
    world.note(f"  damaging {host}")
    return host
