"""Simulates goodput at 50,944 chips against its target, and exits 1 if that is missed.

    python benchmarks/goodput.py              each policy and mode of saving, over seeds 1 to 10
    python benchmarks/goodput.py --doubling   also how each moves as each assumed cost doubles

The target is judged on `tpu-v5e-50k-memory` as it is bundled: overlapped copies, and hourly saves to storage.
"""

import argparse
import sys
from typing import NamedTuple

from sliceway.api.durations import format_duration
from sliceway.simulations.scenario.load import load_scenario
from sliceway.simulations.sweep.run import Estimate, run_sweep

TARGET = 0.99
SEEDS = 10
SCENARIO = "tpu-v5e-50k-memory"
BLOCKING = "jobs.big.spec.checkpoint.memory.mode=Blocking"


class Case(NamedTuple):
    name: str
    policy: str = "sliceway"
    overrides: tuple[str, ...] = ()
    scenario: str = SCENARIO


OVERLAPPED = Case("overlapped")
WITH_MEMORY = (
    OVERLAPPED,
    Case("blocking", overrides=(BLOCKING,)),
    Case("overlapped", "baseline-tuned"),
    Case("blocking", "baseline-tuned", (BLOCKING,)),
)
OTHERS = (
    Case("overlapped, no standby", overrides=("jobs.big.spec.recovery.standby=false",)),
    Case("overlapped, storage on auto", overrides=("jobs.big.spec.checkpoint.interval=auto",)),
    # As many incidents as before, each of which takes four neighbouring hosts on average.
    Case("overlapped, bursts of 4 hosts", overrides=("failures.burst=4", "failures.perThousandHostDays=3.2")),
    Case("storage only", scenario="tpu-v5e-50k"),
    Case("storage only", "baseline-tuned", scenario="tpu-v5e-50k"),
    Case("storage only", "baseline"),
)


def measure(case: Case, *overrides: str) -> dict[str, Estimate]:
    sweep = run_sweep(
        case.scenario, overrides=[*case.overrides, *overrides], policies=[case.policy], seeds=SEEDS
    )
    return sweep.points[0].metrics


def print_cases() -> dict[Case, float]:
    """Returns each case's mean goodput."""
    print(f"{'policy':16}{'checkpoints':32}goodput, 95% interval   resumes from memory, storage")
    means = {}
    for case in (*WITH_MEMORY, *OTHERS):
        metrics = measure(case)
        goodput = metrics["goodput"]
        means[case] = goodput.mean
        resumes = f"{metrics['resumedFromMemory'].mean:18.1f}{metrics['resumedFromStorage'].mean:9.1f}"
        print(
            f"{case.policy:16}{case.name:32}{goodput.mean:.3%} \u00b1 {100 * goodput.ci95:.3f}    {resumes}",
            flush=True,
        )
    return means


def print_doubling(means: dict[Case, float]) -> None:
    print("\nGoodput with one cost doubled, and the change in points. Columns:")
    print("; ".join(f"{case.policy} {case.name}" for case in WITH_MEMORY))
    for cost, seconds in load_scenario(SCENARIO).assumed_costs().items():
        row = f"{cost:14}{format_duration(2 * seconds):6}"
        for case in WITH_MEMORY:
            mean = measure(case, f"costs.{cost}={2 * seconds}s")["goodput"].mean
            row += f"{mean:9.2%} ({100 * (mean - means[case]):+.2f})"
        print(row, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--doubling", action="store_true", help="also double each assumed cost in turn")
    doubling = parser.parse_args().doubling
    means = print_cases()
    if doubling:
        print_doubling(means)
    met = means[OVERLAPPED] >= TARGET
    print(f"\nSimulated goodput {means[OVERLAPPED]:.3%}, target {TARGET:.1%}: {'met' if met else 'MISSED'}")
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
