"""Times `sliceway simulate` against its targets, and exits 1 if one is missed.

    python -m benchmarks.simulator [--philly philly_trace.csv] [--rounds N]

The first rows are whole commands, start-up and JSON included, timed in turns with the first release's.
Targets are judged on CPU time, which a busy machine disturbs less than wall time.
"""

import argparse
import gc
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import release
from sliceway.simulations.engine.driver import simulate
from sliceway.simulations.scenario.load import load_scenario

MOST_GROWTH = 15
LOAD = 0.7
SIZES = (1, 1, 1, 2, 4, 8, 8, 16, 32)
MEAN_WORK = 7200


def run_command(python: Path, scenario: str) -> tuple[float, float]:
    """CPU seconds, and peak megabytes."""
    command = [
        str(python),
        "-c",
        "from sliceway.cli.main import main; main()",
        "simulate",
        scenario,
        "--json",
    ]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=python.parent)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{python} could not simulate {scenario}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def time_command(
    released: Path, rounds: int, scenario: str, speed_up: float = 1, megabytes: float | None = None
) -> bool:
    """Whether the median run is `speed_up` times as fast as the release's, and stays within the memory."""
    pairs = [
        (run_command(released, scenario), run_command(Path(sys.executable), scenario)) for _ in range(rounds)
    ]
    before = statistics.median(old[0] for old, _ in pairs)
    cpu = statistics.median(new[0] for _, new in pairs)
    peak = max(new[1] for _, new in pairs)
    met = before >= speed_up * cpu and (megabytes is None or peak < megabytes)
    figures = f"{cpu:6.1f} s CPU, release {before:6.1f} s, {before / cpu:.2f}x as fast, {peak:5.0f} MB"
    target = f"at least {speed_up:g}x" + (f", under {megabytes:g} MB" if megabytes else "")
    print(f"{Path(scenario).stem:14}{figures}   {target}: {verdict(met)}", flush=True)
    return met


def steady_load(folder: Path, hosts: int, jobs: int) -> float:
    """CPU seconds for Poisson arrivals of mixed sizes that fill the same share of any fleet."""
    draw, now = random.Random(1), 0.0
    gap = MEAN_WORK * sum(SIZES) / len(SIZES) / (LOAD * hosts * 8)
    rows = ["submit,duration,gpus"]
    for _ in range(jobs):
        now += draw.expovariate(1 / gap)
        rows.append(f"{now:.1f},{draw.expovariate(1 / MEAN_WORK):.1f},{draw.choice(SIZES)}")
    (folder / "steady.csv").write_text("\n".join(rows))
    return time_in_process(
        folder,
        fleet=[{"domain": "h100-8", "count": hosts}],
        trace={"file": "steady.csv", "accelerator": "h100"},
        failures={"perThousandHostDays": 2.34},
    )


def one_gang(folder: Path, pools: int) -> float:
    """CPU seconds for one job that fills the fleet, under one fault rate for each host."""
    spec = {"accelerator": "v5e-256", "slices": pools * 96 // 100, "checkpoint": {"interval": "10m"}}
    return time_in_process(
        folder,
        duration="30d",
        fleet=[{"domain": "v5e-256", "count": pools}],
        jobs=[{"name": "big", "spec": spec}],
        failures={"perThousandHostDays": 0.8},
    )


def time_in_process(folder: Path, **scenario: object) -> float:
    """Without the interpreter's start-up, which would flatter the ratios."""
    (folder / "scaling.yaml").write_text(json.dumps(scenario))
    gc.collect()  # or this run would pay for the last one's garbage
    began = time.process_time()
    simulate(load_scenario(folder / "scaling.yaml"))
    return time.process_time() - began


def compare(name: str, small: float, large: float) -> bool:
    met = large / small <= MOST_GROWTH
    print(f"{name:44}{small:5.2f} -> {large:5.2f} s CPU, {large / small:4.1f}x: {verdict(met)}")
    return met


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--philly", type=Path, help="WorkloadGen/data/philly_trace.csv of shuoshuc/RFold")
    parser.add_argument("--rounds", type=int, default=3, help="of each command, in each version")
    arguments = parser.parse_args()
    philly = arguments.philly
    if philly and not philly.is_file():
        parser.error(f"--philly: {philly} is not a file")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        released = release.unpack(folder / "release")
        for python in (released, Path(sys.executable)):
            run_command(python, "shared-cluster")  # writes the bytecode, which no timed run should pay for
        met = [
            time_command(released, arguments.rounds, "tpu-v5e-50k"),
            time_command(released, arguments.rounds, "rainier", megabytes=1000),
        ]
        if philly:
            trace = {"file": str(philly.resolve()), "accelerator": "h100"}
            scenario = {"fleet": [{"domain": "h100-8", "count": 312}], "trace": trace}
            (folder / "philly.yaml").write_text(json.dumps(scenario))
            met.append(time_command(released, arguments.rounds, str(folder / "philly.yaml"), speed_up=2))
        else:
            print("philly        skipped: give the path of the trace with --philly")
        steady_load(folder, 200, 100)  # builds the schemas and fills the caches
        base = steady_load(folder, 200, 3000)
        met += [
            compare("10x the jobs (3,000), for 10x as long", base, steady_load(folder, 200, 30_000)),
            compare("10x the hosts (200) and so 10x the jobs", base, steady_load(folder, 2000, 30_000)),
            compare(
                "10x the hosts (3,200) and faults, one gang", one_gang(folder, 50), one_gang(folder, 500)
            ),
        ]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
