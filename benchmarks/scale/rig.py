"""A hollow dev cluster, and the few things that every part of the benchmark does with one."""

import asyncio
import os
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, TypeVar

import msgspec

from benchmarks.scale import meter
from sliceway.api import names
from sliceway.api.errors import SlicewayError
from sliceway.devcluster.cluster import DevCluster
from sliceway.kube import paths
from sliceway.kube.client import Client, Json, connect
from sliceway.topology.catalogue import BUILTIN
from sliceway.topology.synthetic import parse_fleet, synthetic_nodes

T = TypeVar("T")

SLICE, HOSTS_PER_SLICE = "v5e-256", 64
OTHER, OTHER_HOSTS = "other", 4  # the name and namespace of a bystander, and its size
AT_ONCE = 32  # requests in flight, for the bare client as for the controller
FASTEST_CREATES = 1000  # a second, on a few cores
PATIENCE = 600
QUIET_CORES = 0.35
# The benchmark crashes one job again and again, and the wait between such crashes is policy, not speed.
_CONFIG = {"timings": {"backoff": "1ms", "maxBackoff": "1ms"}}


def fleet(hosts: int, accelerator: str = SLICE) -> str:
    """With one slice to move to, and two small ones for a second job."""
    return f"{accelerator}={hosts // BUILTIN.shape(accelerator).hosts + 1},v5e-16=2"


def host_names(fleet: str) -> list[str]:
    """Domain by domain."""
    return [node.name for node in synthetic_nodes(parse_fleet(fleet))]


def job(name: str, accelerator: str, slices: int = 1) -> Json:
    container = {"name": "main", "image": "example.com/train:1", "command": ["python", "train.py"]}
    return {
        "apiVersion": names.API_VERSION,
        "kind": names.JOB_KIND,
        "metadata": {"name": name},
        "spec": {
            "accelerator": accelerator,
            "slices": slices,
            # Hollow workers print one step. A job that kept crashing before its first would get new pods.
            "progress": {"logPattern": r"step (\d+)"},
            "recovery": {"maxRestarts": 100, "hangTimeout": "1d"},
            "template": {"spec": {"containers": [container]}},
        },
    }


async def for_each(items: Iterable[T], request: Callable[[T], Awaitable[object]]) -> None:
    remaining = iter(items)

    async def work() -> None:
        for item in remaining:
            await request(item)

    await asyncio.gather(*(work() for _ in range(AT_ONCE)))


async def until(what: str, condition: Callable[[], Awaitable[T]], every: float = 0.1) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (value := await condition()):
        if time.monotonic() > deadline:
            raise SlicewayError(f"waited {PATIENCE} s for {what}")
        await asyncio.sleep(every)
    return value


class Rig:
    def __init__(self, cluster: DevCluster, client: Client) -> None:
        self.cluster, self.client = cluster, client

    def pids(self) -> dict[str, int]:
        pids = self.cluster.pids()
        pids["nodes"] = pids.pop("supervisor")
        return {**pids, "client": os.getpid()}

    def measure(self, **others: int) -> AbstractAsyncContextManager[meter.Cost]:
        return meter.measure(self.client, self.pids() | others)

    async def settle(self) -> None:
        """Waits until the cluster has finished with what came before."""
        pids = self.pids()

        async def is_quiet() -> bool:
            before = sum(meter.cpu_seconds(pids).values())
            await asyncio.sleep(1)
            return sum(meter.cpu_seconds(pids).values()) - before < QUIET_CORES

        await until("the cluster to go quiet", is_quiet, every=0)

    async def count_pods(self, namespace: str = "default") -> int:
        page = await self.client.get(paths.pods(namespace), limit=1)
        return len(page["items"]) + int(page["metadata"].get("remainingItemCount", 0))

    async def has_pods(self, count: int) -> None:
        """Counting costs the API server time, so it is done often only near the end."""

        async def enough() -> bool:
            missing = count - await self.count_pods()
            await asyncio.sleep(max(0, missing) / FASTEST_CREATES)
            return missing <= 0

        await until(f"{count} pods", enough, every=0.05)

    async def apply(self, manifest: Json, namespace: str = "default") -> str:
        """Through kubectl. Returns the UID."""
        cluster, pipe = self.cluster, asyncio.subprocess.PIPE
        flags = [f"--kubeconfig={cluster.kubeconfig}", f"--cache-dir={cluster.dir}/cache", f"-n={namespace}"]
        kubectl = await asyncio.create_subprocess_exec(
            cluster.kubectl, *flags, "apply", "-f=-", "-o=jsonpath={.metadata.uid}", stdin=pipe, stdout=pipe
        )
        uid, _ = await kubectl.communicate(msgspec.json.encode(manifest))
        if kubectl.returncode:
            raise SlicewayError(f"kubectl apply exited {kubectl.returncode}")
        return uid.decode()

    async def started(self, uid: str, attempt: int, workers: int) -> float:
        """Waits until every worker has been told to start this attempt. Returns when the last was."""

        async def last() -> float:
            latest, count, at = await asyncio.to_thread(self.cluster.starts, uid)
            if latest > attempt:
                raise SlicewayError(
                    f"attempt {attempt} ended unasked:\n{self.cluster.log_tail('controller')}"
                )
            return at if (latest, count) == (attempt, workers) else 0

        return await until(f"{workers} workers to start attempt {attempt}", last)

    async def start_other_job(self) -> tuple[str, str]:
        """Returns its UID and one of its hosts, once it runs."""
        await self.client.create(paths.namespaces(), {"metadata": {"name": OTHER}})
        uid = await self.apply(job(OTHER, "v5e-16"), OTHER)
        await self.started(uid, 1, OTHER_HOSTS)
        await self.settle()
        return uid, await self.host_of(OTHER, 0, OTHER)

    async def host_of(self, name: str, slice_index: int, namespace: str = "default") -> str:
        selector = f"{names.JOB_LABEL}={name},{names.SLICE_INDEX_LABEL}={slice_index}"
        pods = (await self.client.get(paths.pods(namespace), labelSelector=selector))["items"]
        return str(pods[-1]["spec"]["nodeName"])


@asynccontextmanager
async def rig(fleet: str, **options: Any) -> AsyncIterator[Rig]:
    """A new cluster each time, so that nothing is measured on another's leftovers."""
    with (
        tempfile.TemporaryDirectory(prefix="sliceway-bench-") as folder,
        DevCluster.up(
            folder, fleet, hollow=True, controller_manager=False, config=_CONFIG, **options
        ) as cluster,
    ):
        async with await connect(cluster.kubeconfig) as client:
            yield Rig(cluster, client)
