"""How near `submit --estimate` and `expectedStart` come to the real starts: `python -m benchmarks.estimate`.

In each round, jobs of random sizes fill a dev cluster and its queue, and each runs until its time limit.
Then one more is estimated and submitted, and every waiting job's `expectedStart` is noted.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sliceway.api.names import parse_time
from sliceway.devcluster.cluster import DevCluster

SLICES = 4
JOBS = 8
LIMITS = (20, 40)  # seconds
SEEDS = (1, 2, 3)
TARGET_SHARE, TARGET_SECONDS = 0.1, 10  # an error may be the larger of the two
PATIENCE = 600


def sliceway(cluster: DevCluster, *words: str) -> Any:
    command = [
        sys.executable,
        "-m",
        "sliceway",
        "--kubeconfig",
        str(cluster.kubeconfig),
        words[0],
        "-o",
        "json",
    ]
    return json.loads(subprocess.run([*command, *words[1:]], check=True, capture_output=True).stdout)


def write_job(file: Path, name: str, chance: random.Random) -> None:
    container = {"name": "main", "image": "unused", "command": ["sleep", "1000"]}
    spec = {
        "accelerator": "v5e-4",
        "slices": chance.randint(1, SLICES),
        "timeLimit": f"{chance.randint(*LIMITS)}s",
        "template": {"spec": {"containers": [container]}},
    }
    job = {"apiVersion": "sliceway.dev/v1", "kind": "MultisliceJob", "metadata": {"name": name}, "spec": spec}
    with file.open("a") as out:
        out.write(f"---\n{json.dumps(job)}\n")


def statuses_once(cluster: DevCluster, holds: Callable[[Any], object]) -> dict[str, Any]:
    """The jobs' statuses, as soon as `holds` is true of them all."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        jobs = {
            each["metadata"]["name"]: each.get("status", {}) for each in sliceway(cluster, "jobs")["items"]
        }
        if all(map(holds, jobs.values())):
            return jobs
        time.sleep(1)
    raise TimeoutError(f"the jobs are still: {jobs}")


def errors_of_round(cluster: DevCluster, folder: Path, seed: int) -> list[tuple[str, float, float]]:
    """For each promise: who made it, the real wait, and how much later than promised the job started."""
    chance = random.Random(seed)
    others, last = folder / f"others-{seed}.yaml", folder / f"last-{seed}.yaml"
    for index in range(JOBS):
        write_job(others, f"job-{seed}-{index}", chance)
    write_job(last, f"last-{seed}", chance)

    def is_foreseen(status: Any) -> object:
        return status.get("startedAt") or status.get("expectedStart")

    sliceway(cluster, "submit", str(others))
    statuses_once(cluster, is_foreseen)
    [estimate] = sliceway(cluster, "submit", str(last), "--estimate")["jobs"]
    promises = [("--estimate", f"last-{seed}", time.time(), estimate["expectedStart"])]
    sliceway(cluster, "submit", str(last))
    for name, status in statuses_once(cluster, is_foreseen).items():
        if not status.get("startedAt"):
            promises.append(("expectedStart", name, time.time(), status["expectedStart"]))

    ended = statuses_once(cluster, lambda status: status.get("finishedAt"))
    return [
        (source, start - made, start - parse_time(promised))
        for source, name, made, promised in promises
        for start in [parse_time(ended[name]["startedAt"])]
    ]


def main() -> int:
    missed = False
    with (
        tempfile.TemporaryDirectory() as scratch,
        DevCluster.up(Path(scratch, "cluster"), f"v5e-4={SLICES}") as cluster,
    ):
        for seed in SEEDS:
            for source, wait, error in errors_of_round(cluster, Path(scratch), seed):
                is_met = abs(error) <= max(TARGET_SECONDS, TARGET_SHARE * wait)
                missed |= not is_met
                print(f"{source:<14} waited {wait:4.0f} s, {error:+3.0f} s off", "" if is_met else "MISSED")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
