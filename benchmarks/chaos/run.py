"""Rounds of faults. After each the cluster must settle by itself, or a later takeover could hide a leak."""

import asyncio
import math
import random
import re
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.chaos import workload
from benchmarks.chaos.faults import FAULTS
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
    seconds: int = 0
    violations: list[str] = field(default_factory=list)


async def run(folder: Path, seed: int, faults: int) -> Report:
    report, began, order = Report(seed), time.monotonic(), random.Random(seed)
    async with running(folder, seed) as world:
        await workload.prepare(world)
        await world.leader()
        while (left := faults - sum(report.faults.values())) and not world.checker.violations:
            try:
                for name in order.sample(DECK, min(left, len(DECK))):
                    await _inflict(world, name)
                    report.faults[name] += 1
                await _settle(world, report)
            except TimeoutError:
                world.checker.object("for minutes no replica led, or nothing ran")
            _check_replicas(world)
        report.jobs["deleted"] = len(world.checker.expected) - sum(report.jobs.values())
        report.leader_interrupted_at = dict(sorted(world.interrupted.items()))
        report.violations = list(world.checker.violations)
    report.faults, report.jobs = dict(sorted(report.faults.items())), dict(report.jobs)
    report.seconds = round(time.monotonic() - began)
    return report


async def _inflict(world: World, name: str) -> None:
    async with asyncio.timeout(3 * PATIENCE):
        while True:
            for _ in range(JOBS_AT_ONCE - len(workload.unfinished(world))):
                await workload.submit(world)
            await asyncio.sleep(world.rng.uniform(0.05, 0.5))
            world.note(name)
            if await FAULTS[name][0](world):
                return
            for host in sorted(world.damaged):  # nothing is running
                await world.repair(host)


async def _settle(world: World, report: Report) -> None:
    world.note("calm")
    for host in sorted(world.damaged):
        await world.repair(host)
    await _tie_up(world)
    if not world.checker.violations:
        for job in workload.finished(world):
            report.jobs[job["status"]["phase"]] += 1
            report.attempts += job["status"]["attempt"]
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
    fewest, deadline = math.inf, 0.0
    while ends := world.checker.loose_ends() or await _unfreed_chips(world):
        if len(ends) < fewest:
            fewest, deadline = len(ends), time.monotonic() + PATIENCE
        if time.monotonic() > deadline:
            for end in ends:
                world.checker.object(end)
            return
        await asyncio.sleep(0.2)


async def _unfreed_chips(world: World) -> list[str]:
    """Chips that the leader's books have lost."""
    metrics = await asyncio.to_thread((await world.leader()).metrics)
    counts = re.findall(r"^sliceway_chips\{(.*)\} (.*)$", metrics, re.MULTILINE)
    if not counts:
        return ["the leader shows no chips"]
    return [f"{count} chips stay {state}" for state, count in counts if float(count) and "free" not in state]
