"""The usual route: an Indexed Job, through the real kube-controller-manager and kube-scheduler.

It is given every advantage: no rate limits, plainer pods, and no queue or topology to respect.
"""

import asyncio
import os
import time
from contextlib import AsyncExitStack

import yaml

from benchmarks.scale import bare, meter
from benchmarks.scale.meter import Cost
from benchmarks.scale.report import Report
from benchmarks.scale.rig import SLICE, Rig, fleet, job, rig, until
from sliceway.devcluster import binaries
from sliceway.devcluster.process import Process
from sliceway.kube.client import Json

RATE = 10_000
_BINDINGS = "POST pods/binding"


async def compare(hosts: int, ours: Cost, cap: float, report: Report) -> None:
    async with rig(fleet(hosts), controller=False, scheduler=False) as bench, AsyncExitStack() as stack:
        pids = {name: await _start(stack, bench, name, flags) for name, flags in _programs(bench).items()}

        async def count_bound() -> int:
            return (await meter.writes(bench.client))[_BINDINGS]

        # One pod first proves that both have read their lists, which is no part of a launch.
        await bench.apply(_indexed_job("warm-up", 1))
        await until("kube-scheduler's first binding", count_bound, every=1)
        await bench.settle()

        async with bench.measure(**pids) as cost:
            await bench.apply(_indexed_job("big", hosts))
            while (bound := await count_bound() - 1) < hosts and time.time() < cost.began + cap:
                await asyncio.sleep(min(5, max(0.5, (hosts - bound) / 500)))
    report.cost(f"Indexed Job, until {bound:,} of {hosts:,} pods were bound", cost)
    note = "" if bound >= hosts else f"or more: it was stopped after {cap:g} s"
    report.figure("Indexed Job / Sliceway's launch", cost.seconds / ours.seconds, note)


def _programs(bench: Rig) -> dict[str, list[str]]:
    kubeconfig, config = str(bench.cluster.kubeconfig), bench.cluster.dir / "kube-scheduler.yaml"
    settings = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": kubeconfig, "qps": RATE, "burst": RATE},
        "leaderElection": {"leaderElect": False},
    }
    config.write_text(yaml.safe_dump(settings))
    limits = [f"--kube-api-qps={RATE}", f"--kube-api-burst={RATE}"]
    return {
        "kube-controller-manager": [
            f"--kubeconfig={kubeconfig}",
            "--controllers=job",
            "--leader-elect=false",
            *limits,
        ],
        "kube-scheduler": [f"--config={config}"],
    }


async def _start(stack: AsyncExitStack, bench: Rig, name: str, flags: list[str]) -> int:
    folder = bench.cluster.dir
    env = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
    argv = [str(binaries.find(name) / name), "--secure-port=0", *flags]
    process = await Process.start(argv, env, folder, folder / "logs" / f"{name}.log")
    stack.push_async_callback(process.wait)
    stack.callback(process.kill)
    return process.pid


def _indexed_job(name: str, pods: int) -> Json:
    manifest = job(name, SLICE)
    ours = bare.pods_of(manifest, [["any"]])[0]["spec"]
    container = manifest["spec"]["template"]["spec"]["containers"][0]
    spec = {key: ours[key] for key in ("nodeSelector", "tolerations", "restartPolicy", "enableServiceLinks")}
    spec["containers"] = [container | {"resources": ours["containers"][0]["resources"]}]
    size = {"completionMode": "Indexed", "completions": pods, "parallelism": pods}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {**size, "template": {"spec": spec}},
    }
