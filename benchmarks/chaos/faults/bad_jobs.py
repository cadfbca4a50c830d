"""Jobs that the API server accepts and that cannot succeed. Each must harm only itself."""

import msgspec

from benchmarks.chaos import workload
from benchmarks.chaos.checker import Json
from benchmarks.chaos.world import World
from sliceway.kube import paths
from sliceway.kube.client import ApiError

_ETCD_LIMIT = 1536 * 1024
# Each asks for every slice that the bystander leaves, so that holding chips would block other jobs.
_GREEDY: Json = {"accelerator": "v5e-16", "slices": 4}

# Changes to a job's spec, to its pod's spec and to its container.
_INVALID: dict[str, tuple[Json, Json, Json]] = {
    "deep": ({}, {"x": msgspec.Raw(b"[" * 2000 + b"]" * 2000)}, {}),
    "deep-ray": ({"ray": {"runtimeEnv": msgspec.Raw(b'{"a":' * 2000 + b"1" + b"}" * 2000)}}, {}, {}),
    "accelerator": ({"accelerator": "v5e-" + "9" * 59}, {}, {}),
    "level": ({"within": "galaxy"}, {}, {}),
    "pattern": ({"progress": {"logPattern": "(" * 1000}}, {}, {}),
    "grace": ({}, {"terminationGracePeriodSeconds": 1e300}, {}),
    "selector": ({}, {"nodeSelector": ["not", "a", "map"]}, {}),
    "quantity": ({}, {}, {"resources": {"requests": {"cpu": "many"}}}),
    "chips": ({}, {}, {"resources": {"limits": {"google.com/tpu": 2**62}}}),
    "name": ({}, {}, {"name": "Not A Name\x1b[2J"}),
}
_UNSCHEDULABLE: dict[str, tuple[Json, Json, Json]] = {
    "vast": ({"slices": 100_000, "spareSlices": 100_000}, {}, {}),
    "nowhere": ({}, {"nodeSelector": {"no-such": "label"}}, {}),
    "memory": ({}, {}, {"resources": {"requests": {"memory": "7Ei"}}}),
    "classless": ({"priorityClassName": "missing"}, {}, {}),
    "trespasser": ({"slices": 1, "queue": workload.PRIVATE, "priorityClassName": workload.URGENT}, {}, {}),
}


def _manifest(kind: str, spec: Json, pod: Json, container: Json) -> Json:
    job = workload.manifest(kind, workload.FOR_EVER, **_GREEDY | spec)
    job["spec"]["template"]["spec"] |= pod
    job["spec"]["template"]["spec"]["containers"][0] |= container
    return job


async def invalid_job(world: World) -> bool:
    """It must fail, and never get a pod."""
    kind = world.rng.choice(sorted(_INVALID))
    job = _manifest(kind, *_INVALID[kind])
    world.checker.podless.add(job["metadata"]["name"])
    return await workload.create(world, job, "Failed", special=True) is not None


async def unschedulable_job(world: World) -> bool:
    """It may wait until the round ends, but must not keep others waiting, and must obey a cancel."""
    kind = world.rng.choice(sorted(_UNSCHEDULABLE))
    job = _manifest(kind, *_UNSCHEDULABLE[kind])
    world.checker.podless.add(job["metadata"]["name"])
    if created := await workload.create(world, job, "Failed", "Cancelled", special=True):
        world.checker.lingering.add(created["metadata"]["uid"])
    return created is not None


async def crashing_job(world: World) -> bool:
    """Its workers crash wherever they run. It must fail in the end, and the hosts must serve others again."""
    accelerator = world.rng.choice(["v5e-16", "gb200-8", "h100-4"])
    job = workload.manifest(
        "crashing", 0.05, exit_code=1, accelerator=accelerator, recovery={"maxRestarts": 3}
    )
    return await workload.create(world, job, "Failed", special=True) is not None


async def huge_job(world: World) -> bool:
    """About the largest job that etcd stores, which leaves no room for a status. It must hold no chips."""
    job = _manifest("huge", {}, {}, {})
    padding = {"name": "PADDING", "value": ""}
    job["spec"]["template"]["spec"]["containers"][0]["env"].append(padding)
    world.checker.podless.add(job["metadata"]["name"])
    for size in range(world.largest_padding or _ETCD_LIMIT - 1500, 0, -150):
        padding["value"] = "x" * size
        try:
            created = await world.client.create(paths.jobs(workload.NAMESPACE), job)
        except ApiError as error:
            if not error.too_large:
                return False
        else:
            world.largest_padding = size
            world.note(f"  submitted {job['metadata']['name']} with {size:,} bytes of padding")
            uid = created["metadata"]["uid"]
            world.special.add(uid)
            world.checker.lingering.add(uid)
            world.checker.unwritable.add(uid)
            world.checker.expected[uid] = {"Failed"}
            return True
    return False
