"""Replays a trace's busiest stretch against llama.cpp, and exits 1 if a target is missed.

    python -m benchmarks.serving TRACE.csv MODEL.gguf [--llama-server PATH] [--haproxy PATH]

The dev cluster has four slices. A Deployment holds one, and the demo's JAX trainer borrows the other three.
The replay scales the Deployment to 3 as the burst begins, and back to 1 while requests still arrive.
Requests keep the trace's arrival times (its first column), thinned to what CPUs can answer.

Binding is timed from the request to scale until the watch shows both new pods bound. The job's save is the
time that it shows the reason Saving.
"""

import argparse
import asyncio
import bisect
import csv
import json
import statistics
import sys
import tempfile
import time
from collections import Counter
from datetime import datetime
from pathlib import Path

import aiohttp

from benchmarks.serving import proxy as haproxy
from sliceway.devcluster.cluster import DevCluster
from sliceway.devcluster.services import free_port
from sliceway.kube import paths
from sliceway.kube.client import Client, connect
from sliceway.kube.watch import Watch
from tests.support.cluster import Cluster, Json, queue
from tests.support.serving import ElasticJax, deployment, is_ready, template

MOST_OWN_SECONDS = 3
PATIENCE = 300
SCALE_DOWN_AT = 0.75  # of the replay
# llama-server drops its requests on SIGTERM, so the hook waits for the proxy to let go and for them to end.
_DRAIN = """
import os, time, urllib.request
time.sleep(2)
url = f"http://{os.environ['POD_IP']}:{os.environ['PORT']}/slots"
while b'"is_processing":true' in urllib.request.urlopen(url).read():
    time.sleep(0.2)
"""


def burst(trace: Path, seconds: float, requests: int) -> tuple[list[float], int]:
    """Evenly chosen arrivals of the busiest stretch, from 0, and how many the stretch has in all."""
    with trace.open(newline="") as file:
        times = sorted(
            datetime.fromisoformat(row[0]).timestamp() for row in list(csv.reader(file))[1:] if row
        )
    first = max(range(len(times)), key=lambda index: bisect.bisect(times, times[index] + seconds) - index)
    stretch = times[first : bisect.bisect(times, times[first] + seconds)]
    chosen = sorted({index * len(stretch) // requests for index in range(requests)})
    return [stretch[index] - stretch[0] for index in chosen], len(stretch)


def service(program: str, model: Path, port: int) -> Json:
    address = {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
    main = {
        "env": [address, {"name": "PORT", "value": str(port)}],
        "readinessProbe": {
            "httpGet": {"path": "/health", "port": port},
            "periodSeconds": 1,
            "timeoutSeconds": 10,
        },
        "lifecycle": {"preStop": {"exec": {"command": [sys.executable, "-c", _DRAIN]}}},
    }
    command = [program, "-m", model.resolve(), "--host", "$(POD_IP)", "--port", port, "-t", 1, "-c", 1024]
    return deployment(
        "llm", 1, template("llm", command=command, main=main, terminationGracePeriodSeconds=120)
    )


class Replay:
    """Sends the requests, scales the Deployment, and notes what the watches show."""

    def __init__(self, client: Client, proxy: haproxy.Proxy) -> None:
        self.bound_at: dict[str, float] = {}
        self.ready_at: dict[str, float] = {}
        self.reasons: list[tuple[float, str]] = []  # of the job
        self.latencies: list[float] = []
        self.answers = Counter[str]()
        self.failures: list[str] = []
        self.scaled_at = 0.0
        self._client = client
        self._proxy = proxy
        self._pods = Watch[Json](client, paths.pods(), dict, self._pod, self._pod, labelSelector="app=llm")
        self._jobs = Watch[Json](client, paths.jobs(), dict, self._job, self._job)
        self._changed = asyncio.Event()

    async def run(self, arrivals: list[float], seconds: float) -> None:
        watching = [asyncio.create_task(each) for each in (self._pods.run(), self._jobs.run(), self._route())]
        async with asyncio.timeout(PATIENCE):
            while not self._proxy.servers:
                await asyncio.sleep(0.1)
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as session:
            self.scaled_at = time.monotonic()
            await asyncio.gather(
                self._scale(3, 0),
                self._scale(1, SCALE_DOWN_AT * seconds),
                *(self._ask(session, at) for at in arrivals),
            )
        for task in watching:
            task.cancel()

    async def _scale(self, replicas: int, after: float) -> None:
        await asyncio.sleep(after)
        path = paths.resource("apps/v1", "deployments", "default", "llm", "scale")
        await self._client.patch(path, {"spec": {"replicas": replicas}})

    async def _ask(self, session: aiohttp.ClientSession, after: float) -> None:
        await asyncio.sleep(after)
        began = time.monotonic()
        body = {"prompt": "The capital of France is", "n_predict": 2, "temperature": 0}
        try:
            async with session.post(
                f"{self._proxy.url}/completion", json=body, raise_for_status=True
            ) as reply:
                self.answers[(await reply.json())["content"]] += 1
            self.latencies.append(time.monotonic() - began)
        except (aiohttp.ClientError, TimeoutError) as error:
            self.failures.append(f"at {after:.1f} s: {error!r}")

    async def _route(self) -> None:
        while await self._changed.wait():
            self._changed.clear()
            pods = filter(is_ready, self._pods.objects.values())
            await self._proxy.route_to({pod["status"]["podIP"] for pod in pods})

    def _pod(self, pod: Json) -> None:
        if "nodeName" in pod["spec"]:
            self.bound_at.setdefault(pod["metadata"]["name"], time.monotonic())
        if is_ready(pod):
            self.ready_at.setdefault(pod["metadata"]["name"], time.monotonic())
        self._changed.set()

    def _job(self, job: Json) -> None:
        if not self.reasons or self.reasons[-1][1] != job["status"]["reason"]:
            self.reasons.append((time.monotonic(), job["status"]["reason"]))


def measure(options: argparse.Namespace, folder: Path) -> Json:
    arrivals, in_trace = burst(options.trace, options.seconds, options.requests)
    port = free_port()
    with (
        DevCluster.up(folder / "cluster", "v5e-4=4") as dev,
        haproxy.running(options.haproxy, folder, port) as proxy,
    ):
        cluster = Cluster(dev)
        cluster.apply(queue("serving", quota={"v5e": 12}), service(options.llama_server, options.model, port))
        cluster.wait_for(lambda: any(map(is_ready, cluster.items("pods"))), PATIENCE, "the first replica")
        training = ElasticJax(cluster, folder, slices=3)
        training.wait_for_steps(slices=3)

        async def replayed() -> Replay:
            async with await connect(dev.kubeconfig) as client:
                await (replay := Replay(client, proxy)).run(arrivals, options.seconds)
                return replay

        replay = asyncio.run(replayed())
        training.wait_for_steps(slices=3, after_attempt=1)
        attempts = cluster.status(training.name)["attempts"]
        lost_none = training.lost_no_steps()

    bound = sorted(at - replay.scaled_at for at in replay.bound_at.values() if at > replay.scaled_at)
    spans = zip(replay.reasons, replay.reasons[1:], strict=False)
    end = replay.scaled_at + max(bound, default=0)
    saving = sum(until - at for (at, reason), (until, _) in spans if reason == "Saving" and until <= end)
    return {
        "requestsInTrace": in_trace,
        "requests": len(arrivals),
        "failures": replay.failures,
        "answers": replay.answers,
        "medianLatencySeconds": round(statistics.median(replay.latencies or [0]), 2),
        "secondsToBind": [round(each, 2) for each in bound],
        "secondsToReady": sorted(round(at - replay.scaled_at, 2) for at in replay.ready_at.values())[1:],
        "secondsSaving": round(saving, 2),
        "jobReasons": [(round(at - replay.scaled_at, 2), reason) for at, reason in replay.reasons[1:]],
        "slicesByAttempt": [attempt["slices"] for attempt in attempts],
        "lostNoSteps": lost_none,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("trace", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--llama-server", default="llama-server")
    parser.add_argument("--haproxy", default="haproxy")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--requests", type=int, default=60)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="sliceway-serving-") as folder:
        result = measure(options, Path(folder))
    print(json.dumps(result, indent=2))
    bound = result["secondsToBind"]
    in_time = len(bound) == 2 and bound[-1] < MOST_OWN_SECONDS + result["secondsSaving"]
    sys.exit(0 if in_time and result["lostNoSteps"] and not result["failures"] else 1)


if __name__ == "__main__":
    main()
