"""Measures Sliceway beside its baselines on a real API server, and exits 1 if a target is missed.

Each part runs on a new dev cluster with hollow nodes. docs/performance.md explains the figures.
"""

import argparse
import asyncio
import sys

from benchmarks.scale import bare, hop, launch, released, small, stack
from benchmarks.scale.gang import Gang
from benchmarks.scale.meter import Cost
from benchmarks.scale.report import Report
from benchmarks.scale.rig import HOSTS_PER_SLICE, fleet, rig
from sliceway.api.errors import SlicewayError

PARTS = ("launch", "gang", "stack", "small", "rainier")
FULL_SCALE_HOSTS, FULL_SCALE_JOBS = 12_736, 5_000
RAINIER_HOSTS, RAINIER_SLICE = 31_200, "trn2-64"


async def run(hosts: int, parts: list[str], cap: float, report: Report) -> None:
    report.heading(hosts)
    if "launch" in parts:
        await launch.compare(hosts, report)
    if "gang" in parts or "stack" in parts:
        launched = await _one_gang(hosts, report)
        if "stack" in parts:
            await stack.compare(hosts, launched, cap, report)
    if "small" in parts:
        await small.compare(hosts * FULL_SCALE_JOBS // FULL_SCALE_HOSTS, report)
    if "rainier" in parts:
        await _rainier(report)


async def _one_gang(hosts: int, report: Report) -> Cost:
    """The baselines first, and then Sliceway. Returns the cost of its launch."""
    hop_seconds = await hop.measure(report)
    recreate = await bare.recreate(hosts, report)
    before = await released.measure(hosts)
    async with rig(fleet(hosts)) as bench:
        gang = Gang(bench, hosts, report)
        launched = await gang.launch(before)
        await gang.cold_start(before)
        await gang.restart(recreate, hop_seconds, before)
        await gang.replace_slice(recreate)
        await gang.idle()
        gang.judge_memory(300)
        await gang.withstand_flood()
    return launched


async def _rainier(report: Report) -> None:
    report.heading(RAINIER_HOSTS)
    async with rig(fleet(RAINIER_HOSTS, RAINIER_SLICE)) as bench:
        gang = Gang(bench, RAINIER_HOSTS, report, RAINIER_SLICE)
        await gang.launch(None)
        await gang.restart(None, 0, None)
        await gang.replace_slice(None)
        await gang.cold_start(None)
        gang.judge_memory(700)


def _hosts(text: str) -> int:
    hosts = int(text) if text.isdecimal() else 0
    if hosts < 2 * HOSTS_PER_SLICE or hosts % HOSTS_PER_SLICE:
        raise argparse.ArgumentTypeError(f"give a multiple of {HOSTS_PER_SLICE} from 128 up, not {text!r}")
    return hosts


def _parts(text: str) -> list[str]:
    if unknown := set(text.split(",")) - set(PARTS):
        raise argparse.ArgumentTypeError(f"no part {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    return text.split(",")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument(
        "--hosts", type=_hosts, default=FULL_SCALE_HOSTS, help="the targets are for %(default)s"
    )
    parser.add_argument("--only", type=_parts, default=",".join(PARTS), help="default: %(default)s")
    parser.add_argument("--cap", type=float, default=600, help="seconds given to the Indexed Job (600)")
    arguments, report = parser.parse_args(), Report()
    try:
        asyncio.run(run(arguments.hosts, arguments.only, arguments.cap, report))
    except SlicewayError as error:
        print(f"benchmark: {error}", file=sys.stderr)
        return 1
    print("", *(f"MISSED: {what}" for what in report.missed), sep="\n")
    return 1 if report.missed else 0


if __name__ == "__main__":
    sys.exit(main())
