"""Times a crash to the next step with a standby and in-memory checkpoints, and exits 1 if a target is missed.

    python -m benchmarks.standby [--layers N] [--faults N]

It is compared, in one run, with both sides of `benchmarks.recovery`: a restart in place that loads a
precompiled step and restores from storage, and new pods that compile. All three run the demo's trainer on
two one-host slices and lose one worker to SIGKILL. Each crash comes once the standbys are ready.
"""

import argparse
import os
import re
import shlex
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks import recovery
from benchmarks.recovery import when
from sliceway.devcluster.cluster import DevCluster
from tests.support.cluster import Cluster, Json

LEAST_SPEEDUP = {"in place": 3, "new pods": 8}
NAME = "standby"


def manifest(folder: Path, layers: int) -> Json:
    job = recovery.manifest(folder, layers, in_place=True)
    spec = job["spec"]
    spec["recovery"]["standby"] = True
    spec["checkpoint"]["memory"] = {"size": "256Mi", "steps": 1}
    # One log for all attempts, because a standby's shell cannot know its attempt.
    script = f"exec {shlex.join(spec['compile']['command'])} >> {folder}/log 2>&1"
    spec["template"]["spec"]["containers"][0]["command"] = ["sh", "-c", script]
    return job


def workers(folder: Path) -> list[psutil.Process]:
    """The job's trainers, without their standbys."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            is_ours = process.environ().get("SLICEWAY_CHECKPOINT_DIR") == f"{folder}/saved"
            if is_ours and os.sched_getscheduler(process.pid) == os.SCHED_OTHER:
                found.append(process)
    return found


def time_fault(cluster: Cluster, folder: Path, attempt: int) -> float:
    def log() -> str:
        return (folder / "log").read_text()

    def ready() -> int:
        logs = cluster.kubectl("logs", f"--selector=sliceway.dev/job={NAME}", "--tail=-1", check=False)
        return logs.stdout.count("the standby is ready")

    cluster.wait_for(lambda: ready() >= attempt * len(recovery.RANKS), recovery.PATIENCE, "the standbys")
    seen = len(log())
    when(lambda: log()[seen:].count("loss") >= 4)
    victim = workers(folder)[attempt % len(recovery.RANKS)]

    seen = len(log())
    killed = time.monotonic()
    victim.kill()
    seconds = when(lambda: re.search(r"(?s)resumed from step.*\nstep \d+ ", log()[seen:])) - killed

    for expected in ("train_step without tracing", "from memory"):
        if expected not in log()[seen:]:
            sys.exit(f"expected {expected!r} in:\n{log()[seen:]}\n{cluster.describe()}")
    print(f"  {NAME}: {seconds:.2f} s", file=sys.stderr)
    return seconds


def measure(cluster: Cluster, root: Path, layers: int, faults: int) -> float:
    folder = root / NAME
    (folder / "saved").mkdir(parents=True)
    cluster.apply(manifest(folder, layers))
    seconds = [time_fault(cluster, folder, attempt) for attempt in range(1, faults + 1)]
    cluster.kubectl("delete", "msj", NAME)
    cluster.wait_for(lambda: not cluster.pods(NAME))
    return statistics.median(seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--layers", type=int, default=2, help="the model's depth")
    parser.add_argument("--faults", type=int, default=5, help="on each side; the median is shown")
    options = parser.parse_args()
    if min(options.faults, options.layers) < 1:
        parser.error("--layers and --faults must be positive")

    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    config = {"timings": {"backoff": "1ms", "maxBackoff": "1ms", "strikeWindow": "1s"}}
    is_met = True
    with (
        tempfile.TemporaryDirectory() as root,
        DevCluster.up(f"{root}/cluster", "v5e-4=2", config=config) as dev,
    ):
        fast = measure(Cluster(dev), Path(root), options.layers, options.faults)
        print(f"standby and memory: {fast:.2f} s", flush=True)
        for way, least in LEAST_SPEEDUP.items():
            timings = recovery.measure(
                Cluster(dev), Path(root), options.layers, way == "in place", options.faults
            )
            slow = statistics.median(timing.total for timing in timings)
            verdict = "met" if slow / fast >= least else "MISSED"
            print(f"{way}: {slow:.2f} s, {slow / fast:.1f}x (at least {least}x: {verdict})", flush=True)
            is_met &= verdict == "met"
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
