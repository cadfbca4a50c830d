"""Times a fault to the first new step on a dev cluster, and exits 1 if a target is missed.

    python -m benchmarks.recovery [--layers N ...] [--faults N]

Both sides run the demo's trainer on two one-host slices, lose one worker to SIGKILL, and restore their
newest checkpoint. One restarts in place and loads its precompiled step. The other has no agent and no
cache, so its pods are recreated and compile. A dev cluster's pod is a process, with no image, volume
or network to set up, which favours that side.
"""

import argparse
import os
import re
import shlex
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

from sliceway.devcluster.cluster import DevCluster
from sliceway.devcluster.services import free_port
from tests.support.cluster import Cluster, Json, alive, job

LEAST_SPEEDUP = 3
MOST_OWN_SECONDS = 1
RANKS = range(2)
PATIENCE = 600


@dataclass(frozen=True)
class Timing:
    total: float  # from the kill to the first step
    own: float  # from the last old worker's end to the last new one's start


def when(condition: Callable[[], object]) -> float:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"the job made no progress for {PATIENCE} s")
        time.sleep(0.01)
    return time.monotonic()


def manifest(folder: Path, layers: int, in_place: bool) -> Json:
    train = [sys.executable, "-m", "sliceway.demo.train", f"--layers={layers}", "--steps=1000000"]
    train += ["--save-every=4", "--min-step-seconds=0.25"]
    # `$$` is the shell's own process id, once the kubelet or the agent has halved it.
    log = f"{folder}/log-$SLICEWAY_ATTEMPT-$SLICEWAY_RANK"
    script = f"exec > {log} 2>&1; echo $$$$; exec {shlex.join(train)}"
    spec: Json = {"checkpoint": {"dir": f"{folder}/saved"}, "recovery": {"maxRestarts": 1000}}
    if in_place:
        spec["compile"] = {"command": train, "cacheDir": f"{folder}/cache"}
    else:
        # Without an agent the program finds its own checkpoint, and the dev cluster has no DNS.
        newest = f"`ls {folder}/saved | grep -x '[0-9]*' | sort -n | tail -1`"
        script = f"export SLICEWAY_RESUME_STEP={newest}; {script}"
        address = f"127.0.0.1:{free_port()}"
        spec["agent"] = "Disabled"
        spec["env"] = {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
    return job(folder.name, script, "v5e-4", slices=len(RANKS), **spec)


def time_fault(cluster: Cluster, folder: Path, attempt: int, compilations: int) -> Timing:
    def log(attempt: int, rank: int = 0) -> str:
        file = folder / f"log-{attempt}-{rank}"
        return file.read_text() if file.exists() else ""

    def steps(attempt: int) -> list[int]:
        return [int(step) for step in re.findall(r"^step (\d+) ", log(attempt), re.MULTILINE)]

    when(lambda: (done := steps(attempt)) and any((folder / "saved" / str(step)).exists() for step in done))
    seen = len(steps(attempt))
    when(lambda: len(steps(attempt)) > seen + 1)
    workers = [psutil.Process(int(log(attempt, rank).split()[0])) for rank in RANKS]

    killed = time.monotonic()
    workers[attempt % len(RANKS)].kill()
    gone = when(lambda: not any(map(alive, workers)))
    spawned = when(lambda: all(log(attempt + 1, rank) for rank in RANKS))
    stepped = when(lambda: steps(attempt + 1))

    when(lambda: "compilations" in log(attempt + 1))
    for expected in ("resumed from step", f"train step compilations: {compilations}"):
        if expected not in log(attempt + 1):
            sys.exit(f"expected {expected!r} in:\n{log(attempt + 1)}\n{cluster.describe()}")
    print(
        f"  {folder.name}: {stepped - killed:.1f} s, {spawned - gone:.2f} s between workers", file=sys.stderr
    )
    return Timing(stepped - killed, spawned - gone)


def measure(cluster: Cluster, root: Path, layers: int, in_place: bool, faults: int) -> list[Timing]:
    folder = root / f"{'in-place' if in_place else 'recreated'}-{layers}"
    (folder / "saved").mkdir(parents=True)
    cluster.apply(manifest(folder, layers, in_place))
    timings = [time_fault(cluster, folder, attempt, int(not in_place)) for attempt in range(1, faults + 1)]
    cluster.kubectl("delete", "msj", folder.name)
    cluster.wait_for(lambda: not cluster.pods(folder.name))
    return timings


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--layers", type=int, nargs="+", default=[2, 24], help="the model's depths")
    parser.add_argument("--faults", type=int, default=5, help="on each side; the median is shown")
    options = parser.parse_args()
    if min(options.faults, *options.layers) < 1:
        parser.error("--layers and --faults must be positive")

    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    print("layers  recreated, compiling  in place, precompiled  speed-up  Sliceway's part (worst)")
    # Without an agent no checkpoint is seen, so every crash would count as one in a row and back off.
    config = {"timings": {"backoff": "1ms", "maxBackoff": "1ms", "strikeWindow": "1s"}}
    speedups, own = [], []
    with (
        tempfile.TemporaryDirectory() as root,
        DevCluster.up(f"{root}/cluster", "v5e-4=2", config=config) as dev,
    ):
        for layers in options.layers:
            slow, fast = (
                measure(Cluster(dev), Path(root), layers, way, options.faults) for way in (False, True)
            )
            recreated, in_place = (statistics.median(each.total for each in side) for side in (slow, fast))
            speedups.append(recreated / in_place)
            own.append(max(each.own for each in fast))
            print(
                f"{layers:6}{recreated:20.1f} s{in_place:21.1f} s{speedups[-1]:9.1f}x{own[-1]:23.2f} s",
                flush=True,
            )

    targets = {
        f"at least {LEAST_SPEEDUP}x at {layers} layers": speedup >= LEAST_SPEEDUP
        for layers, speedup in zip(options.layers, speedups, strict=True)
    }
    targets[f"Sliceway's part under {MOST_OWN_SECONDS} s"] = max(own) < MOST_OWN_SECONDS
    for target, met in targets.items():
        print(f"{target}: {'met' if met else 'MISSED'}")
    return int(not all(targets.values()))


if __name__ == "__main__":
    sys.exit(main())
