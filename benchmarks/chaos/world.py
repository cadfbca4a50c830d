"""The cluster under test: hollow nodes, two replicas behind proxies, the workers and the checker."""

import asyncio
import base64
import random
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import yaml

from benchmarks.chaos.checker import Checker, Json, chips_in, has_ended
from benchmarks.chaos.network import Network
from benchmarks.chaos.proxy import Proxy
from benchmarks.chaos.replica import Replica
from benchmarks.chaos.storage import Folder
from benchmarks.chaos.workers import Agent
from sliceway.api import names
from sliceway.api.names import SYSTEM_NAMESPACE
from sliceway.controller.capacity.objects import REQUEST_API
from sliceway.devcluster.cluster import DevCluster
from sliceway.devcluster.standin.autoscaler.settings import BEST_EFFORT, capacity
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client, connect
from sliceway.kube.watch import Watch
from sliceway.worker import protocol
from tests.support.cluster import variables

T = TypeVar("T")

# Two hosts are kept for the test of backfill, and never fail: any job may pass a gang that cannot fit.
BACKFILL_SLICE = "v6e-4"
FLEET = f"v5e-16=6,trn2-64=1,gb200-24=1,h100-8=1,{BACKFILL_SLICE}=2"
# These come only from the autoscaler: the first by placeholder pods, and the second by ProvisioningRequests.
RENTED = ("v5p-16", "v4-16")
_ON_DEMAND = [f"{name}=4" for name in RENTED]
_QUICK_CLOUD = {"delay": 0.3, "idle": 2, "booking": 5}
PATIENCE = 120.0
# Faults are noticed and forgiven quickly. The deadlines that would rescue a stuck launch stay long,
# so that they hide nothing.
CONFIG = {
    "lease": {"duration": "3s"},
    "capacity": [
        entry | {"timeout": "5s"} for entry in capacity(_ON_DEMAND[0]) + capacity(_ON_DEMAND[1], BEST_EFFORT)
    ],
    "timings": {
        **{"settle": "500ms", "reconnectGrace": "5s", "suspicion": "2s", "quarantine": "2s"},
        **{"backoff": "100ms", "maxBackoff": "500ms", "stopTimeout": "8s", "saveTimeout": "8s"},
    },
}


class World:
    def __init__(self, dev: DevCluster, client: Client, nodes: list[Json], seed: int) -> None:
        self.dev = dev
        self.client = client
        self.rng = random.Random(seed)
        chips = {node["metadata"]["name"]: chips_in(node["status"]["capacity"]) for node in nodes}
        self.checker = Checker(chips)
        self.hosts = sorted(name for name, count in chips.items() if count and BACKFILL_SLICE not in name)
        self.dead: set[str] = set()  # hosts on which nothing runs
        self.damaged: set[str] = set()  # hosts that await repair
        self.agents: dict[str, Agent] = {}  # by pod UID, dead ones too
        self.replicas: dict[Replica, Proxy] = {}
        self.interrupted = Counter[str]()  # the writes at which a leader was killed or paused
        self.tasks: set[asyncio.Task[Any]] = set()
        self.special: set[str] = set()  # jobs with a part of their own, which other faults do not choose
        self.folders: defaultdict[str, Folder] = defaultdict(Folder)  # by job name
        self.network = Network()
        self.largest_padding = 0  # that a job can have and still be stored, once that is known
        self._undoing: list[asyncio.Task[None]] = []
        self._queues = Watch[Json](client, paths.queues(), dict, self.checker.queue_changed, lambda _: None)
        self._pods = Watch[Json](client, paths.pods(), dict, self._pod_changed, self._pod_removed)
        self._jobs = Watch[Json](
            client, paths.jobs(), dict, self.checker.job_changed, self.checker.job_removed
        )
        self._requests = [
            Watch[Json](client, path, dict, self.checker.request_changed, self.checker.request_removed)
            for path in (
                paths.resource(REQUEST_API, "provisioningrequests"),
                paths.resource("v1", "podtemplates"),
            )
        ]

    def note(self, text: str) -> None:
        with (self.dev.dir / "logs" / "faults.log").open("a") as diary:
            print(datetime.now(UTC).time().isoformat("milliseconds"), text, file=diary)

    def spawn(self, work: Coroutine[Any, Any, Any]) -> None:
        self.tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self.tasks.discard)

    def later(self, seconds: float, undo: Callable[[], Awaitable[object]]) -> None:
        """Ends a fault after a while. Other faults happen meanwhile."""

        async def wait_and_undo() -> None:
            await asyncio.sleep(seconds)
            await undo()

        self._undoing.append(asyncio.create_task(wait_and_undo()))

    async def heal(self) -> None:
        """Returns once every fault has ended."""
        for host in sorted(self.damaged):
            await self.repair(host)
        while self._undoing:
            await self._undoing.pop()

    def status(self, job: Json) -> Json:
        """As last seen."""
        status: Json = self.checker.jobs.get(job["metadata"]["uid"], {}).get("status", {})
        return status

    async def until(self, holds: Callable[[], object], seconds: float = PATIENCE) -> None:
        async with asyncio.timeout(seconds):
            while not holds():
                await asyncio.sleep(0.05)

    async def insist(self, request: Callable[[], Awaitable[T]]) -> T | None:
        """Repeats a request through outages. None if its object has gone, been replaced or is invalid."""
        while True:
            try:
                return await request()
            except ApiError as error:
                if error.status in (404, 409, 422):
                    return None
                if not error.transient and error.status != 403:  # a server that is starting says 403
                    raise
                await asyncio.sleep(0.2)

    async def leader(self) -> Replica:
        """The live replica that holds the lease."""
        async with asyncio.timeout(PATIENCE):
            while True:
                leases = await self.insist(lambda: self.client.get(paths.leases(SYSTEM_NAMESPACE)))
                for lease in leases["items"] if leases else ():
                    for replica in self.replicas:
                        if replica.holds(lease["spec"].get("holderIdentity", "")):
                            return replica
                await asyncio.sleep(0.1)

    async def fail(self, host: str, silently: bool) -> None:
        self.checker.host_damaged(host, silently)
        await self.damage(host, lambda: asyncio.to_thread(self.dev.fail, host, silently=silently))

    async def damage(self, host: str, how: Callable[[], Awaitable[object]], deadly: bool = True) -> None:
        self.damaged.add(host)
        self.checker.host_damaged(host)
        if deadly:
            self.dead.add(host)
            for agent in self.agents.values():
                if agent.pod["spec"]["nodeName"] == host:
                    agent.die()
        await how()

    async def repair(self, host: str) -> None:
        # Pods that were running when it died get no agent: their kubelet is about to report them lost.
        await asyncio.to_thread(self.dev.repair, host)
        self.damaged.discard(host)
        self.dead.discard(host)
        for pod in list(self.checker.pods.values()):
            self._run_agent(pod)

    async def set_autoscaler(self, **behaviour: object) -> None:
        await asyncio.to_thread(self.dev.autoscaler, **_QUICK_CLOUD | behaviour)

    def watch(self) -> None:
        for each in (self._pods, self._jobs, self._queues, *self._requests):
            self.spawn(each.run())

    async def stop(self) -> None:
        tasks = [*self.tasks, *self._undoing, *(agent.task for agent in self.agents.values())]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _pod_changed(self, pod: Json) -> None:
        self.checker.pod_changed(pod, in_order=self._pods.error is None)
        self._run_agent(pod)

    def _pod_removed(self, pod: Json) -> None:
        self.checker.pod_removed(pod)
        if agent := self.agents.pop(pod["metadata"]["uid"], None):
            agent.die()

    def _run_agent(self, pod: Json) -> None:
        metadata = pod["metadata"]
        uid = metadata["uid"]
        if has_ended(pod) or "deletionTimestamp" in metadata:
            if uid in self.agents:
                self.agents[uid].die()
            return
        can_run = pod["status"]["phase"] == "Running" and pod["spec"]["nodeName"] not in self.dead
        if can_run and uid not in self.agents and protocol.ENV_TOKEN in variables(pod):
            # A hollow pod has no process whose exit would end it.
            end = {"metadata": {"uid": uid}, "spec": {"activeDeadlineSeconds": 1}}
            path = paths.pods(metadata["namespace"], metadata["name"])
            self.agents[uid] = Agent(
                pod,
                self.checker,
                self.folders[metadata["labels"][names.JOB_LABEL]],
                self.network,
                lambda: self.spawn(self.insist(lambda: self.client.patch(path, end))),
            )


@asynccontextmanager
async def running(folder: Path, seed: int, python: str) -> AsyncIterator[World]:
    """`python` is the interpreter whose Sliceway runs as the controller."""
    async with AsyncExitStack() as stack:
        pools = ",".join(_ON_DEMAND)
        dev = stack.enter_context(
            DevCluster.up(folder, FLEET, on_demand=pools, hollow=True, controller=False, config=CONFIG)
        )
        dev.wire_agents("none")
        client = await stack.enter_async_context(await connect(dev.kubeconfig))
        world = World(dev, client, (await client.get(paths.nodes()))["items"], seed)
        cluster = yaml.safe_load(dev.kubeconfig.read_text())["clusters"][0]["cluster"]
        authority = base64.b64decode(cluster["certificate-authority-data"]).decode()
        for name in ("replica-a", "replica-b"):
            proxy = Proxy(client.server, authority, dev.endpoints["token"], random.Random(seed))
            await proxy.start()
            stack.push_async_callback(proxy.stop)
            world.replicas[replica := Replica(dev, name, proxy.url, python)] = proxy
            stack.callback(replica.kill)
            replica.start()
        stack.push_async_callback(world.stop)
        world.watch()
        await world.set_autoscaler()
        yield world
