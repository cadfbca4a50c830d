"""Times the pause in training when a job's learning rate changes, and exits 1 if the target is missed.

    python -m benchmarks.edit [--layers N ...] [--rounds N]

The demo's trainer runs on two one-host slices. The rate is a constant of its compiled step, so each change
needs a compile. The pause lasts from the old rate's last step to the new rate's first. The ways take turns:

- the job is edited with `kubectl apply`;
- the same job is deleted, and submitted again at once;
- likewise, but the job has no compile pod, and its workers compile for themselves.

The target compares the first two, which have the same manifest. No other job waits, and a dev cluster's pod
is only a process. Both favour submitting again.
"""

import argparse
import os
import re
import shlex
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from benchmarks.recovery import when
from sliceway.devcluster.cluster import DevCluster
from tests.support.cluster import Cluster, Json, job

LEAST_SPEEDUP = 3
SAVE_EVERY = 8
NAME = "train"


class Way(StrEnum):
    EDIT = "edit in place"
    RESUBMIT = "delete and submit again"
    RESUBMIT_PLAIN = "the same with no compile pod"


@dataclass(frozen=True)
class Cost:
    pause: float
    total: float  # from the command to the new rate's first step
    lost_steps: int
    new_pods: int  # of workers


def manifest(folder: Path, layers: int, rate: str, way: Way) -> Json:
    train = [sys.executable, "-m", "sliceway.demo.train", f"--layers={layers}", "--steps=1000000"]
    train += [f"--save-every={SAVE_EVERY}", "--min-step-seconds=0.25", "--learning-rate=$(RATE)"]
    spec: Json = {"checkpoint": {"dir": f"{folder}/saved"}}
    if way is not Way.RESUBMIT_PLAIN:
        spec["compile"] = {"command": train, "cacheDir": f"{folder}/cache"}
    script = f"exec {shlex.join(train)} >> {folder}/log-$RATE-$SLICEWAY_RANK 2>&1"
    return job(NAME, script, "v5e-4", env={"RATE": rate}, slices=2, **spec)


def measure(cluster: Cluster, folder: Path, layers: int, way: Way) -> Cost:
    old, new = "0.005", "0.004"

    def steps(rate: str) -> list[int]:
        log = folder / f"log-{rate}-0"
        return list(
            map(int, re.findall(r"^step (\d+) ", log.read_text() if log.exists() else "", re.MULTILINE))
        )

    def workers() -> set[str]:
        return {
            pod["metadata"]["uid"] for pod in cluster.pods(NAME) if "-compile-" not in pod["metadata"]["name"]
        }

    def change() -> None:
        if way is not Way.EDIT:
            cluster.kubectl("delete", "msj", NAME)
        cluster.apply(manifest(folder, layers, new, way))

    (folder / "saved").mkdir(parents=True)
    cluster.apply(manifest(folder, layers, old, way))
    when(lambda: steps(old))
    pods = workers()
    when(
        lambda: (
            (folder / "saved" / str(SAVE_EVERY)).exists() and steps(old)[-1] % SAVE_EVERY == SAVE_EVERY // 2
        )
    )

    began = time.monotonic()
    seen = {steps(old)[-1]: began}

    def has_switched() -> bool:
        seen.setdefault(steps(old)[-1], time.monotonic())
        return bool(steps(new))

    with ThreadPoolExecutor(1) as pool:
        changing = pool.submit(change)
        switched = when(has_switched)
        changing.result()
    last = steps(old)[-1]
    cost = Cost(switched - seen[last], switched - began, last + 1 - steps(new)[0], len(workers() - pods))
    print(f"  {layers} layers, {way}: {cost}", file=sys.stderr)
    cluster.kubectl("delete", "msj", NAME)
    cluster.wait_for(lambda: not cluster.pods(NAME))
    return cost


def report(layers: int, costs: dict[Way, list[Cost]]) -> dict[str, bool]:
    """Returns whether each target is met."""
    pauses = {way: statistics.median(each.pause for each in side) for way, side in costs.items()}
    for way, side in costs.items():
        total = statistics.median(each.total for each in side)
        lost, pods = max(each.lost_steps for each in side), max(each.new_pods for each in side)
        ratio = pauses[way] / pauses[Way.EDIT]
        print(
            f"{layers:6}  {way:30}{pauses[way]:6.1f} s{ratio:6.1f}x{total:14.1f} s{lost:12}{pods:10}",
            flush=True,
        )
    return {
        f"at {layers} layers, a pause {LEAST_SPEEDUP}x shorter": pauses[Way.RESUBMIT]
        >= LEAST_SPEEDUP * pauses[Way.EDIT],
        f"at {layers} layers, no step and no pod lost": not any(
            each.lost_steps or each.new_pods for each in costs[Way.EDIT]
        ),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--layers", type=int, nargs="+", default=[2, 24], help="the model's depths")
    parser.add_argument("--rounds", type=int, default=3, help="the median time and the worst loss are shown")
    options = parser.parse_args()
    if min(options.rounds, *options.layers) < 1:
        parser.error("--layers and --rounds must be positive")

    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    print(f"layers  {'way':30}   pause  ratio  to the new step  lost steps  new pods")
    targets: dict[str, bool] = {}
    with tempfile.TemporaryDirectory() as root, DevCluster.up(f"{root}/cluster", "v5e-4=2") as dev:
        for layers in options.layers:
            costs: dict[Way, list[Cost]] = {way: [] for way in Way}
            for number in range(options.rounds):
                for way in Way:
                    costs[way].append(
                        measure(Cluster(dev), Path(root, f"{layers}-{number}-{way.name}"), layers, way)
                    )
            targets |= report(layers, costs)
    for target, met in targets.items():
        print(f"{target}: {'met' if met else 'MISSED'}")
    return int(not all(targets.values()))


if __name__ == "__main__":
    sys.exit(main())
