"""Faults of the agents that relay for a group of hosts. The bystander has one, and must not restart."""

from benchmarks.chaos.workers import Agent
from benchmarks.chaos.world import World
from sliceway.worker.agent.network.links import RELAY_SILENCE_SECONDS


def _choose_relay(world: World, but_not_of: str = "") -> Agent | None:
    relays = [agent for agent in world.agents.values() if agent.endpoint.is_relay and agent.job != but_not_of]
    if not relays:
        return None
    relay = world.rng.choice(relays)
    world.note(f"  the relay in {relay.pod['metadata']['name']}")
    return relay


async def kill_relay(world: World) -> bool:
    """The relay dies with whatever it had not passed on. Its host and its worker are well."""
    if relay := _choose_relay(world):
        relay.endpoint.drop()
    return relay is not None


async def freeze_relay(world: World) -> bool:
    """For a moment, or for so long that its members leave it."""
    if relay := _choose_relay(world):
        seconds = world.rng.choice([1, RELAY_SILENCE_SECONDS + 2])
        world.later(0, lambda: relay.endpoint.freeze(seconds))
    return relay is not None


async def fail_relays_host(world: World) -> bool:
    """Its whole group is cut off at once, and only this host may be blamed."""
    if relay := _choose_relay(world, but_not_of=world.checker.bystander):
        await world.fail(relay.pod["spec"]["nodeName"], silently=world.rng.random() < 0.5)
    return relay is not None
