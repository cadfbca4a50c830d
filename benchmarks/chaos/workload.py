"""The jobs that the faults befall."""

import itertools

from benchmarks.chaos.checker import FINAL, Json
from benchmarks.chaos.workers import SECONDS
from benchmarks.chaos.world import World
from sliceway.api import names
from sliceway.kube import paths

NAMESPACE, URGENT = "default", "urgent"
_SAVES = {"checkpoint": {"dir": "/saved"}}
KINDS: dict[str, Json] = {
    "plain": {"accelerator": "v5e-16"},
    "pair": {"accelerator": "v5e-16", "slices": 2, **_SAVES},
    "elastic": {"accelerator": "v5e-16", "slices": 3, "minSlices": 1, **_SAVES},
    "spare": {"accelerator": "v5e-16", "spareSlices": 1},
    "compiled": {"accelerator": "trn2-32", "compile": {"command": ["compile"]}},
    "rack": {"accelerator": "gb200-12", **_SAVES},
    "small": {"accelerator": "h100-4"},
    # Nothing ends a hollow pod that has no agent, but for its job's time limit.
    "agentless": {"accelerator": "gb200-8", "agent": "Disabled", "timeLimit": "4s"},
}
_numbers = itertools.count(1)


async def prepare(world: World) -> None:
    await world.client.create(paths.priority_classes(), {"metadata": {"name": URGENT}, "value": 100})


def unfinished(world: World) -> list[Json]:
    return [job for job in _present(world) if job.get("status", {}).get("phase") not in FINAL]


def finished(world: World) -> list[Json]:
    return [job for job in _present(world) if job.get("status", {}).get("phase") in FINAL]


def _present(world: World) -> list[Json]:
    return [job for uid, job in world.checker.jobs.items() if uid not in world.checker.deleted]


async def submit(world: World, kind: str = "", name: str = "", **changes: object) -> None:
    kind = kind or world.rng.choice(sorted(KINDS))
    env = [{"name": SECONDS, "value": str(round(world.rng.uniform(1, 4), 1))}]
    template = {"containers": [{"name": "main", "image": "unused", "command": ["train"], "env": env}]}
    spec = {
        **KINDS[kind],
        "recovery": {"maxRestarts": 1000},
        "template": {"spec": template | {"terminationGracePeriodSeconds": 1}},
        **changes,
    }
    metadata = {"name": name or f"{kind}-{next(_numbers)}"}
    body = {"apiVersion": names.API_VERSION, "kind": names.JOB_KIND, "metadata": metadata, "spec": spec}
    if job := await world.insist(lambda: world.client.create(paths.jobs(NAMESPACE), body)):
        world.checker.expected[job["metadata"]["uid"]] = {"Failed" if "timeLimit" in spec else "Succeeded"}
        world.note(f"  submitted {metadata['name']} as {job['metadata']['uid']}")


async def edit(world: World, job: Json, **spec: object) -> None:
    path = paths.jobs(NAMESPACE, job["metadata"]["name"])
    patch = {"metadata": {"uid": job["metadata"]["uid"]}, "spec": spec}
    world.note(f"  {job['metadata']['name']}: {spec}")
    await world.insist(lambda: world.client.patch(path, patch))


async def delete(world: World, job: Json) -> None:
    name, uid = job["metadata"]["name"], job["metadata"]["uid"]
    world.checker.deleted.add(uid)
    world.note(f"  deleting {name}")
    await world.insist(lambda: world.client.delete(paths.jobs(NAMESPACE, name), uid))
