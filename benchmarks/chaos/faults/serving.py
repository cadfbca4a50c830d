"""Serving pods among the jobs. Each round begins with one replica, and ends with none."""

import asyncio
import itertools

from benchmarks.chaos import workload
from benchmarks.chaos.checker import SERVING, Json, has_ended, job_of
from benchmarks.chaos.world import World
from sliceway.api import names
from sliceway.kube import paths
from tests.support.serving import deployment, group_pod, template

# `chat` stays within its quota, so it takes chips back and is never evicted. The others only borrow.
_QUEUE = "serving"
_TERMS = {"quota": {"trn2": 32}, "limit": {"trn2": 32}}
_SERVICES = {
    "chat": ("trn2-16", _QUEUE, {"aws.amazon.com/neuron": "16"}),
    "embed": ("h100-2", names.DEFAULT_QUEUE, {"nvidia.com/gpu": "2"}),
}
_ANYWHERE = [{"operator": "Exists", "effect": "NoSchedule"}]
_numbers = itertools.count(1)


async def prepare(world: World) -> None:
    await workload.define_queue(world, _QUEUE, _TERMS)
    world.checker.most_chips[_QUEUE] = _TERMS["limit"]
    for name, (accelerator, queue, chips) in _SERVICES.items():
        pod = template(name, accelerator, queue, main={"resources": {"limits": chips}}, tolerations=_ANYWHERE)
        await world.client.create(_path(), deployment(name, 0, pod))


async def start(world: World) -> None:
    await _edit(world, "chat", {"replicas": 1})


async def scale(world: World) -> bool:
    name = world.rng.choice(sorted(_SERVICES))
    await _edit(world, name, {"replicas": world.rng.randint(2, 4)})
    world.later(world.rng.uniform(1, 5), lambda: _edit(world, name, {"replicas": int(name == "chat")}))
    return True


async def roll_out(world: World) -> bool:
    await _edit(world, "chat", {"template": {"metadata": {"annotations": {"version": str(next(_numbers))}}}})
    return True


async def add_group(world: World) -> bool:
    """Its pods come one by one, in any order, while other faults happen."""
    name = f"group{next(_numbers)}"
    for rank in world.rng.sample(range(4), 4):
        pod = group_pod(name, rank, 4, "v5e-16", queue=world.rng.choice(workload.TEAMS))

        async def create(pod: Json = pod) -> None:
            await world.insist(lambda: world.client.create(paths.pods(workload.NAMESPACE), pod))

        world.later(world.rng.uniform(0, 2), create)
    world.later(6, lambda: _delete_pods(world, f"app={name}"))
    return True


async def stop(world: World) -> None:
    """Once the faults have ended, the replica within quota must run. Then every serving pod must go."""

    def pods() -> list[Json]:
        return [pod for pod in world.checker.pods.values() if job_of(pod) == SERVING]

    def serves() -> bool:
        live = [pod for pod in pods() if pod["metadata"]["labels"]["app"] == "chat" and not has_ended(pod)]
        return [pod["status"]["phase"] for pod in live] == ["Running"]

    try:
        await world.until(serves)
    except TimeoutError:
        world.checker.object("the service within its quota did not settle at one running replica")
    for name in _SERVICES:
        await _edit(world, name, {"replicas": 0})
    for _ in range(120):  # a ReplicaSet keeps its failed pods, and may replace one more
        if not pods():
            return
        await _delete_pods(world, names.ACCELERATOR_LABEL)
        await asyncio.sleep(1)


def _path(name: str | None = None) -> str:
    return paths.resource("apps/v1", "deployments", workload.NAMESPACE, name)


async def _edit(world: World, name: str, spec: Json) -> None:
    world.note(f"  {name}: {spec}")
    await world.insist(lambda: world.client.patch(_path(name), {"spec": spec}, type=bytes))


async def _delete_pods(world: World, selector: str) -> None:
    await world.insist(lambda: world.client.delete(paths.pods(workload.NAMESPACE), labelSelector=selector))
