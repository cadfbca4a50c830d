"""Measures Sliceway beside its baselines on a real API server, and exits 1 if a target is missed.

Each part runs on a new dev cluster with hollow nodes. docs/performance.md explains the figures.
"""

import argparse
import asyncio
import sys

from benchmarks.scale import bare, launch, small, stack
from benchmarks.scale.gang import Gang
from benchmarks.scale.report import Report
from benchmarks.scale.rig import HOSTS_PER_SLICE, fleet, rig
from sliceway.api.errors import SlicewayError

PARTS = ("launch", "restart", "steady", "connections", "small", "stack")
FULL_SCALE_HOSTS, FULL_SCALE_JOBS = 12_736, 5_000


async def run(hosts: int, parts: list[str], cap: float, report: Report) -> None:
    report.heading(hosts)
    if set(parts) - {"small"}:
        floor = await launch.compare(hosts, report) if "launch" in parts else None
        recreate = await bare.recreate(hosts, report) if "restart" in parts else None
        async with rig(fleet(hosts)) as bench:
            gang = Gang(bench, hosts, report)
            launched = await gang.launch(floor)
            if "restart" in parts:
                await gang.restart(recreate, "shared")
                await gang.replace_slice(recreate)
            if "steady" in parts:
                await gang.idle("shared")
                await gang.cold_start("shared")
            if "connections" in parts:
                bench.cluster.wire_agents("separate")
                await gang.cold_start("separate")
                await gang.restart(recreate, "separate")
                await gang.idle("separate")
        if "stack" in parts:
            await stack.compare(hosts, launched, cap, report)
    if "small" in parts:
        await small.compare(hosts * FULL_SCALE_JOBS // FULL_SCALE_HOSTS, report)


def _sizes(text: str) -> list[int]:
    sizes = [int(word) if word.isdecimal() else 0 for word in text.split(",")]
    if any(size < 2 * HOSTS_PER_SLICE or size % HOSTS_PER_SLICE for size in sizes):
        raise argparse.ArgumentTypeError(f"give multiples of {HOSTS_PER_SLICE} from 128 up, not {text!r}")
    return sizes


def _parts(text: str) -> list[str]:
    if unknown := set(text.split(",")) - set(PARTS):
        raise argparse.ArgumentTypeError(f"no part {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    return text.split(",")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--hosts", type=_sizes, default="1280,12736", help="default: %(default)s")
    parser.add_argument("--only", type=_parts, default=",".join(PARTS), help="default: %(default)s")
    parser.add_argument("--cap", type=float, default=600, help="seconds given to the Indexed Job (600)")
    arguments, report = parser.parse_args(), Report()
    try:
        for hosts in arguments.hosts:
            asyncio.run(run(hosts, arguments.only, arguments.cap, report))
    except SlicewayError as error:
        print(f"benchmark: {error}", file=sys.stderr)
        return 1
    print("", *(f"MISSED: {what}" for what in report.missed), sep="\n")
    return 1 if report.missed else 0


if __name__ == "__main__":
    sys.exit(main())
