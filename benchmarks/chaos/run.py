"""Rounds of faults. After each the cluster must settle by itself, or a later takeover could hide a leak."""

import asyncio
import json
import logging
import math
import random
import re
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from benchmarks.chaos import workload
from benchmarks.chaos.faults import FAULTS, serving
from benchmarks.chaos.replica import errors_in
from benchmarks.chaos.world import PATIENCE, World, running

JOBS_AT_ONCE = 6
DECK = [name for name, (_, count) in FAULTS.items() for _ in range(count)]


@dataclass
class Report:
    seed: int
    faults: dict[str, int] = field(default_factory=Counter)
    leader_interrupted_at: dict[str, int] = field(default_factory=dict)
    jobs: dict[str, int] = field(default_factory=Counter)  # by how they ended
    attempts: int = 0
    checkpoints: int = 0
    failed_listings: int = 0  # of a checkpoint folder, before a start
    workers_resumed: int = 0  # that started while their job had a checkpoint
    serving_pods_bound: int = 0
    seconds: int = 0
    violations: list[str] = field(default_factory=list)


async def run(
    folder: Path, seed: int, faults: int, deck: Sequence[str] = DECK, python: str = sys.executable
) -> Report:
    """Each round inflicts the faults of `deck` in a new order. A round with a violation is the last."""
    report = Report(seed)
    began = time.monotonic()
    order = random.Random(seed)
    async with running(folder, seed, python) as world:
        await workload.prepare(world)
        await serving.prepare(world)
        await world.leader()
        while (left := faults - sum(report.faults.values())) and not world.checker.violations:
            try:
                await workload.start_bystander(world)
                await serving.start(world)
                for name in order.sample(deck, min(left, len(deck))):
                    await _inflict(world, name)
                    report.faults[name] += 1
                await _settle(world, report)
            except TimeoutError:
                world.checker.object("for minutes no replica led, or nothing ran")
            world.checker.end_round()
            _check_replicas(world)
        report.jobs["deleted"] = len(world.checker.expected) - sum(report.jobs.values())
        report.leader_interrupted_at = dict(sorted(world.interrupted.items()))
        report.checkpoints = sum(each.saves for each in world.folders.values())
        report.failed_listings = sum(each.failed_listings for each in world.folders.values())
        report.serving_pods_bound = len(world.checker.served)
        report.workers_resumed = world.checker.resumes
        report.violations = list(world.checker.violations)
    report.faults = dict(sorted(report.faults.items()))
    report.jobs = dict(report.jobs)
    report.seconds = round(time.monotonic() - began)
    return report


def run_and_print(seed: int, faults: int, deck: Sequence[str], python: str) -> bool:
    """Returns whether the run passed. If not, its logs are kept."""
    logging.getLogger("sliceway.kube").setLevel(logging.ERROR)  # the checker's own watches break too
    folder = Path(tempfile.mkdtemp(prefix="sliceway-chaos-"))
    report = asyncio.run(run(folder, seed, faults, deck, python))
    print(json.dumps(asdict(report), indent=2), flush=True)
    if report.violations:
        print(f"seed {seed}: the logs and the list of faults are in {folder}", file=sys.stderr)
    else:
        shutil.rmtree(folder)
    return not report.violations


async def _inflict(world: World, name: str) -> None:
    async with asyncio.timeout(2 * PATIENCE):
        while True:
            for _ in range(JOBS_AT_ONCE - len(workload.unfinished(world))):
                await workload.submit(world)
            await asyncio.sleep(world.rng.uniform(0.05, 0.3))
            world.note(name)
            if await FAULTS[name][0](world):
                return
            for host in sorted(world.damaged):  # nothing suitable is running
                await world.repair(host)


async def _settle(world: World, report: Report) -> None:
    """The ordinary jobs must end while the lingering ones are still there. Then those must end too."""
    checker = world.checker
    world.note("calm")
    await world.heal()
    await serving.stop(world)
    await _tie_up(world)
    if checker.violations:
        return

    checker.bystander = ""
    for uid in checker.lingering - checker.deleted:
        if uid in checker.unwritable:
            await workload.delete(world, checker.jobs[uid])
        else:
            await workload.edit(world, checker.jobs[uid], cancel=True)
    checker.lingering.clear()
    await _tie_up(world)
    if checker.violations:
        return

    for job in workload.finished(world):
        report.jobs[job["status"]["phase"]] += 1
        report.attempts += job["status"].get("attempt", 0)
        await workload.delete(world, job)
    await _tie_up(world)


def _check_replicas(world: World) -> None:
    for replica in world.replicas:
        assert replica.process
        if replica.process.poll() is not None:
            world.checker.object(f"{replica.log.stem} exited by itself")
        for error in errors_in(replica.log):
            world.checker.object(f"{replica.log.stem} logged: {error}")


async def _tie_up(world: World) -> None:
    """A slow machine gets as long as it needs, provided that the loose ends keep getting fewer."""
    fewest = math.inf
    deadline = 0.0
    while ends := world.checker.loose_ends() or await _unfreed_chips(world):
        if len(ends) < fewest:
            fewest = len(ends)
            deadline = time.monotonic() + PATIENCE
        if time.monotonic() > deadline:
            for end in ends:
                world.checker.object(end)
            return
        await asyncio.sleep(0.2)


async def _unfreed_chips(world: World) -> list[str]:
    """Nodes that stay rented, or chips that the leader does not count as free, though no job is left."""
    if world.checker.lingering:
        return []
    if rented := await asyncio.to_thread(world.dev.rented):
        return [f"the rented node {name} is left over" for name in rented]
    metrics = await asyncio.to_thread((await world.leader()).metrics)
    counts = re.findall(r"^sliceway_chips\{(.*)\} (.*)$", metrics, re.MULTILINE)
    if not counts:
        return ["the leader shows no chips"]
    return [f"{count} chips stay {state}" for state, count in counts if float(count) and "free" not in state]
