"""Simulates serving beside training, and moves on job traces. Exits 1 if `prime-day` misses a target.

    python -m benchmarks.sharing                            prime-day, beside static splits and the baselines
    python -m benchmarks.sharing --trace crux.csv 250 187   a job trace, on fleets of so many hosts

A trace's jobs run on h100-8 hosts with the default costs, save every hour, and meet no faults. Nothing but a
move then stops a job, so the growth in unproductive chip-hours is what the moves cost.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from sliceway.api.durations import format_duration
from sliceway.simulations.engine.driver import simulate
from sliceway.simulations.results.schema import Result
from sliceway.simulations.results.stats import percentile
from sliceway.simulations.scenario.load import load_scenario

MOST_SECONDS = 60
LEAST_SERVED = 0.995
LEAST_TRAINED = 0.9
CHIPS = 80_000
LARGE = 8  # chips: such a job needs at least one whole host


def split(serving: int) -> list[str]:
    """Neither side may use the other's chips."""
    sides = {"serving": serving, "training": CHIPS - serving}
    queues = [{"name": name, "quota": {"trn2": n}, "limit": {"trn2": n}} for name, n in sides.items()]
    return [f"queues={json.dumps(queues)}"]


def small_jobs() -> list[str]:
    """The same training as 40 jobs, which suits a policy that can only evict whole ones."""
    checkpoint = {"interval": "30m", "memory": {"interval": "auto", "mode": "Overlapped"}}
    spec = {"queue": "training", "accelerator": "trn2-64", "slices": 25, "checkpoint": checkpoint}
    spec |= {"minSlices": 8, "compile": {}, "recovery": {"standby": True}}
    return [f"jobs={json.dumps([{'name': f'train-{index}', 'spec': spec} for index in range(40)])}"]


def prime_day() -> bool:
    cases = [
        ("as bundled", "sliceway", []),
        ("split for the peak: 72,000 serve", "sliceway", split(72_000)),
        ("split for a usual day: 32,000 serve", "sliceway", split(32_000)),
        ("as bundled", "baseline-tuned", []),
        ("as bundled", "baseline", []),
        *(("40 small jobs", policy, small_jobs()) for policy in ("sliceway", "baseline-tuned", "baseline")),
    ]
    print(f"{'policy':16}{'scenario':38}{'served':>8}{'trained':>9}{'evictions':>11}{'CPU':>9}")
    met = []
    for name, policy, overrides in cases:
        began = time.process_time()
        result = simulate(load_scenario("prime-day", overrides), policy)
        seconds = time.process_time() - began
        served, trained = result.served_share or 0, result.trained_share or 0
        evictions = sum(job.preemptions for job in result.jobs)
        print(f"{policy:16}{name:38}{served:8.2%}{trained:9.1%}{evictions:11}{seconds:7.1f} s", flush=True)
        met.append(served >= LEAST_SERVED and trained >= LEAST_TRAINED and seconds < MOST_SECONDS)
    targets = f"{LEAST_SERVED:.1%} served, {LEAST_TRAINED:.0%} trained, under {MOST_SECONDS} s"
    print(f"Simulated. Targets for the first row, {targets}: {'met' if met[0] else 'MISSED'}")
    return met[0]


def replay(trace: Path, hosts: int, defragment: bool) -> Result:
    spec = {"checkpoint": {"interval": "1h"}}
    scenario = {
        "fleet": [{"domain": "h100-8", "count": hosts}],
        "trace": {"file": str(trace.resolve()), "accelerator": "h100", "spec": spec},
        "defragment": defragment,
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "replay.yaml")
        path.write_text(json.dumps(scenario))
        return simulate(load_scenario(path))


def waits(result: Result, large: bool) -> str:
    found = sorted(job.wait for job in result.jobs if job.wait is not None and (job.chips >= LARGE) == large)
    if not found:
        return "none"
    figures = (statistics.fmean(found), percentile(found, 0.95) or 0, found[-1])
    return f"{len(found):,} wait " + ", ".join(format_duration(round(each)) for each in figures)


def moves(trace: Path, hosts: int) -> None:
    print(
        f"{trace.name} on {hosts} hosts, simulated. Waits are the mean, the 95th percentile and the longest."
    )
    wasted = []
    for defragment in (False, True):
        result = replay(trace, hosts, defragment)
        wasted.append(sum(result.fleet.unproductive_chip_hours.values()))
        print(f"  defragment: {defragment}, {sum(job.moves for job in result.jobs):,} moves")
        print(f"    large jobs: {waits(result, True)}; others: {waits(result, False)}", flush=True)
    kept = result.fleet.productive_chip_hours
    print(f"  The moves cost {wasted[1] - wasted[0]:,.1f} chip-hours, beside {kept:,.0f} of training.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trace", type=Path, help="a job trace, to replay instead of prime-day")
    parser.add_argument("hosts", type=int, nargs="*", help="the sizes of the fleets that replay it")
    arguments = parser.parse_args()
    if bool(arguments.trace) != bool(arguments.hosts):
        parser.error("give --trace together with one or more numbers of hosts")
    for hosts in arguments.hosts:
        moves(arguments.trace, hosts)
    return 0 if arguments.trace or prime_day() else 1


if __name__ == "__main__":
    sys.exit(main())
