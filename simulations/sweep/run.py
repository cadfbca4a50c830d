"""Runs a scenario over values, policies and seeds, and gives means with confidence intervals."""

import math
import re
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product

from sliceway.api.errors import InputError, quoted
from sliceway.simulations.engine.driver import simulate
from sliceway.simulations.results.schema import JsonObject
from sliceway.simulations.results.stats import margin, percentile
from sliceway.simulations.scenario.load import ResolvedScenario, load_scenario
from sliceway.simulations.sweep.parallel import map_locally, map_on_ray

MAX_POINTS = 1000
MAX_RUNS = 100_000

Figures = dict[str, float | None]


class Estimate(JsonObject):
    mean: float | None
    ci95: float | None  # half the interval's width


class Point(JsonObject):
    """One combination of values under one policy, averaged over the seeds."""

    values: dict[str, str]
    policy: str
    costs: dict[str, float]
    metrics: dict[str, Estimate]


class Sweep(JsonObject):
    version: int
    scenario: str
    seeds: list[int]
    points: list[Point]


@dataclass(frozen=True, slots=True)
class _Run:
    resolved: ResolvedScenario  # with its files already read, since a Ray worker does not have them
    policy: str
    check: bool


def run_sweep(
    scenario: str,
    axes: Sequence[str] = (),
    *,
    overrides: Sequence[str] = (),
    policies: Sequence[str] = ("sliceway",),
    seeds: int = 1,
    check: bool = False,
    ray_address: str | None = None,
    progress: Callable[[float], None] = lambda _: None,
) -> Sweep:
    """Each axis is `path=v1,v2`. Every point gets the same seeds, counting up from the scenario's."""
    parsed = _parse_axes(axes)
    count = math.prod(map(len, parsed.values()))
    if count > MAX_POINTS or count * len(policies) * seeds > MAX_RUNS:
        raise InputError(f"--sweep: the limits are {MAX_POINTS:,} combinations and {MAX_RUNS:,} runs")
    settings = [dict(zip(parsed, values, strict=True)) for values in product(*parsed.values())]
    variants = [load_scenario(scenario, [*overrides, *map("=".join, each.items())]) for each in settings]
    points = list(product(zip(settings, variants, strict=True), policies))
    runs = [
        _Run(replace(resolved, seed=resolved.seed + offset), policy, check)
        for (_, resolved), policy in points
        for offset in range(seeds)
    ]
    figures: list[Figures] = []
    for each in map_on_ray(_measure, runs, ray_address) if ray_address else map_locally(_measure, runs):
        figures.append(each)
        progress(len(figures) / len(runs))
    return Sweep(
        version=1,
        scenario=variants[0].name,
        seeds=[run.resolved.seed for run in runs[:seeds]],
        points=[
            Point(values, policy, resolved.assumed_costs(), _estimates(figures[index * seeds :][:seeds]))
            for index, ((values, resolved), policy) in enumerate(points)
        ],
    )


def _parse_axes(axes: Sequence[str]) -> dict[str, list[str]]:
    parsed = {}
    for text in axes:
        path, _, listed = (part.strip() for part in text.partition("="))
        values = _split_outside_brackets(listed)
        if not path or not all(values):
            raise InputError(f"--sweep {quoted(text)}: write path=v1,v2, as in failures.repair=1h,4h")
        if path in parsed:
            raise InputError(f"--sweep: {quoted(path)} is given twice; list all its values in one --sweep")
        if path in ("seed", "policy"):
            raise InputError("--sweep: use --seeds to vary the seed, and --compare to vary the policy")
        parsed[path] = values
    return parsed


def _split_outside_brackets(text: str) -> list[str]:
    values = [""]
    depth = 0
    for token in re.split(r"([][{},])", text):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and depth == 0:
            values.append("")
        else:
            values[-1] += token
    return [value.strip() for value in values]


def _measure(run: _Run) -> Figures:
    result = simulate(run.resolved, run.policy, check=run.check)
    waits = sorted(job.wait for job in result.jobs if job.wait is not None)
    return {
        "goodput": result.fleet.goodput,
        "utilization": result.fleet.utilization,
        "productiveChipHours": result.fleet.productive_chip_hours,
        "duration": result.duration,
        "medianWait": percentile(waits, 0.5),
        "p95Wait": percentile(waits, 0.95),
        "faults": result.fleet.faults,
        "restarts": sum(job.restarts for job in result.jobs),
        "preemptions": sum(job.preemptions for job in result.jobs),
        "resumedFromMemory": sum(job.resumed_from.memory for job in result.jobs),
        "resumedFromStorage": sum(job.resumed_from.storage for job in result.jobs),
    }


def _estimates(runs: Sequence[Figures]) -> dict[str, Estimate]:
    estimates = {}
    for metric in runs[0]:
        values = [value for run in runs if (value := run[metric]) is not None]
        mean = statistics.fmean(values) if values else None
        half_width = margin(values)
        estimates[metric] = Estimate(
            *(None if each is None else round(each, 6) for each in (mean, half_width))
        )
    return estimates
