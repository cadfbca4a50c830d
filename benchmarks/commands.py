"""`sliceway fleet` and `explain` on 13,120 nodes, beside the first release: `python -m benchmarks.commands`.

The API server and the nodes are a dev cluster's. One job holds 199 slices and another waits for it. The core
writes their statuses directly, since these commands read no pods. It needs a full git clone.
"""

import asyncio
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.release import CHECKOUT, unpack
from sliceway.api import names
from sliceway.devcluster.cluster import DevCluster
from sliceway.kube import paths
from sliceway.kube.client import connect
from sliceway.scheduler import JobSpec, Scheduler, events
from sliceway.topology.catalogue import BUILTIN
from sliceway.topology.synthetic import synthetic_hosts

SHAPE = BUILTIN.shape("v5e-256")
DOMAINS = 205
JOBS = {"holder": 199, "waiter": 10}
COMMANDS = ("fleet", "explain holder", "explain waiter")
RUNS = 3
TARGET = 4


@dataclass(frozen=True)
class Run:
    seconds: float
    own_cpu: float
    server_cpu: float
    output: str


async def add_jobs(cluster: DevCluster) -> None:
    now = time.time()
    scheduler = Scheduler()
    for host in synthetic_hosts(SHAPE, DOMAINS):
        scheduler.handle(events.HostChanged(host), now)
    template = {"spec": {"containers": [{"name": "main", "image": "unused", "command": ["true"]}]}}
    async with await connect(cluster.kubeconfig) as client:
        for name, slices in JOBS.items():
            scheduler.handle(events.Submitted(name, JobSpec(name, SHAPE, slices=slices)), now)
            scheduler.decide(now)
            view = scheduler.job(name, now)
            assert view is not None
            why = scheduler.explain(name, now)
            status = {
                "phase": view.phase,
                "reason": why.reason,
                "message": why.message,
                "blockedBy": why.blocked_by,
                "placement": scheduler.record(name, epoch=1),
            }
            spec = {"accelerator": SHAPE.name, "slices": slices, "template": template}
            kind = {"apiVersion": names.API_VERSION, "kind": names.JOB_KIND}
            await client.create(paths.jobs("default"), {**kind, "metadata": {"name": name}, "spec": spec})
            await client.patch(paths.jobs("default", name, "status"), {"status": status})


def run(cluster: DevCluster, tree: Path, command: str) -> Run:
    """Runs the command from the source in `tree`."""
    server = psutil.Process(cluster.pids()["apiserver"])
    env = {**os.environ, "KUBECONFIG": str(cluster.kubeconfig), "PYTHONPATH": str(tree / "src")}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    argv = [sys.executable, "-m", "sliceway", *command.split()]

    def clocks() -> tuple[float, float, float]:
        own = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.monotonic(), own.ru_utime + own.ru_stime, sum(server.cpu_times()[:2])

    before = clocks()
    output = subprocess.run(argv, env=env, check=True, capture_output=True, text=True).stdout
    seconds, own_cpu, server_cpu = (end - start for start, end in zip(before, clocks(), strict=True))
    # This last remedy goes on to advise an edit, which the release did not have.
    output = output.partition("If its program can run on fewer slices")[0]
    return Run(seconds, own_cpu, server_cpu, re.sub(r"\S+ ago", "a while ago", output))


def report(label: str, runs: list[Run]) -> float:
    """Prints the medians, and returns that of the elapsed time."""
    seconds = statistics.median(each.seconds for each in runs)
    own = statistics.median(each.own_cpu for each in runs)
    server = statistics.median(each.server_cpu for each in runs)
    print(f"  {label:<10}{seconds:6.2f} s   CPU: command {own:.2f} s, API server {server:.2f} s")
    return seconds


def main() -> int:
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        unpack(release := Path(scratch, "release"))
        fleet = f"{SHAPE.name}={DOMAINS}"
        with DevCluster.up(
            Path(scratch, "cluster"), fleet, hollow=True, controller=False, controller_manager=False
        ) as cluster:
            asyncio.run(add_jobs(cluster))
            for tree in (release, CHECKOUT):
                run(cluster, tree, "fleet")  # writes the bytecode
            for command in COMMANDS:
                turns = [
                    (run(cluster, release, command), run(cluster, CHECKOUT, command)) for _ in range(RUNS)
                ]
                print(f"sliceway {command} (load average {os.getloadavg()[0]:.1f})")
                ratio = report("release", [old for old, _ in turns]) / report(
                    "now", [new for _, new in turns]
                )
                same = all(old.output == new.output for old, new in turns)
                met = same and ratio >= TARGET
                missed |= not met
                outcome = f"{ratio:.1f}x faster, with {'the same' if same else 'DIFFERENT'} output"
                print(f"  {outcome}   target {TARGET}x: {'met' if met else 'MISSED'}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
