"""Random fleets, queues, jobs and faults, run with the invariant check. Each seed is one scenario."""

import os
from itertools import pairwise
from pathlib import Path
from random import Random
from typing import Any

import pytest

from sliceway.simulations.engine.baselines import PROFILES
from sliceway.simulations.engine.driver import simulate
from sliceway.simulations.results.history import Evicted, History
from sliceway.simulations.results.schema import to_json
from tests.support.scenarios import job, scenario_of

# Set this to a few thousand after changing the core.
SEEDS = int(os.environ.get("PROPERTY_SEEDS", "120"))

# Domains under each carving, and the slices that jobs ask of them.
FLEETS = [
    ({"domain": "v5e-16"}, "v5e", ["v5e-16"]),
    ({"domain": "trn2-64"}, "trn2", ["trn2-16", "trn2-32", "trn2-64"]),
    ({"domain": "h100-8"}, "h100", ["h100-1", "h100-2", "h100-3", "h100-8"]),
    ({"domain": "gb200-24"}, "gb200", ["gb200-4", "gb200-8", "gb200-20"]),
    ({"domain": "v4-4x4x8", "carve": "cubes"}, "v4", ["v4-2x2x1", "v4-2x4x4", "v4-4x4x4", "v4-4x4x8"]),
]


def minutes(draw: Random, most: int) -> str:
    """Often a round number, so that many things happen at one instant."""
    return f"{draw.choice([draw.randint(1, most), draw.randint(1, most // 10) * 10])}m"


def random_job(draw: Random, name: str, accelerators: list[str], queues: list[str]) -> dict[str, Any]:
    slices = draw.choice([1, 1, 2, 3, 4])
    fields: dict[str, Any] = {
        "slices": slices,
        "queue": draw.choice(queues),
        "priority": draw.choice([0, 0, 1, 2]),
    }
    if draw.random() < 0.15:
        fields["agent"] = "Disabled"
    else:
        fields |= {
            "minSlices": draw.choice([slices, draw.randint(1, slices)]),
            "spareSlices": draw.choice([0, 0, 1]),
        }
    options = {
        "checkpoint": (0.75, {"interval": draw.choice(["7m", "20m", "auto"])}),
        "compile": (0.4, {}),
        "within": (0.2, "block"),
        "timeLimit": (0.3, minutes(draw, 200)),
        "submitAt": (0.8, minutes(draw, 120)),
        "recovery": (0.2, {"maxRestarts": draw.randint(0, 1)}),
    }
    fields |= {key: value for key, (chance, value) in options.items() if draw.random() < chance}
    return job(name, minutes(draw, 90), draw.choice(accelerators), **fields)


def random_scenario(seed: int) -> dict[str, Any]:
    draw = Random(seed)
    kinds = draw.sample(FLEETS, draw.choice([1, 1, 2]))
    fleet = [
        {**domain, "count": draw.randint(1, 6), "perBlock": draw.randint(1, 4)} for domain, _, _ in kinds
    ]
    queues = []
    for name in ("red", "blue")[: draw.randint(0, 2)]:
        quota = {family: draw.choice([0, 8, 16, 32, 64, 128]) for _, family, _ in kinds}
        limit = {
            family: chips + draw.choice([0, 16, 64]) for family, chips in quota.items() if draw.random() < 0.3
        }
        queues.append({"name": name, "quota": quota, "limit": limit, "weight": draw.choice([1, 1, 3])})
    accelerators = [name for _, _, names in kinds for name in names]
    names = ["default", *(queue["name"] for queue in queues)]
    jobs = [random_job(draw, f"job-{index}", accelerators, names) for index in range(draw.randint(2, 12))]
    events = [
        {
            "at": minutes(draw, 200),
            draw.choice(["fail", "crash", "hang", "notice"]): {"job": draw.choice(jobs)["name"]},
        }
        for _ in range(draw.randint(0, 8))
    ]
    scenario = {"seed": seed, "fleet": fleet, "queues": queues, "jobs": jobs, "events": events}
    if draw.random() < 0.7:
        scenario["failures"] = {
            "perThousandHostDays": draw.choice([50, 200]),
            "repair": draw.choice(["0s", "5m", "40m"]),
            "burst": draw.choice([1, 3]),
            "badHosts": {"share": 0.1, "factor": draw.choice([1, 20])},
        }
    if draw.random() < 0.3:
        scenario["costs"] = "none"
    return scenario


def with_memory(scenario: dict[str, Any]) -> dict[str, Any]:
    """The same scenario, in which most jobs that have an agent also save in memory."""
    draw = Random(scenario["seed"])
    for spec in (each["spec"] for each in scenario["jobs"]):
        if "agent" not in spec and draw.random() < 0.8:
            schedule = draw.choice([{}, {"steps": 1}, {"steps": 7}, {"interval": "3m"}])
            spec.setdefault("checkpoint", {})["memory"] = {
                **schedule,
                "mode": draw.choice(["Overlapped", "Blocking"]),
            }
            spec.setdefault("recovery", {})["standby"] = draw.random() < 0.5
    return scenario


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("memory", [False, True], ids=["storage", "memory"])
def test_a_random_scenario_settles_and_its_books_add_up(seed: int, memory: bool, tmp_path: Path) -> None:
    written = with_memory(random_scenario(seed)) if memory else random_scenario(seed)
    plan = scenario_of(tmp_path, **written)
    history = History()
    policy = "sliceway" if seed % 4 else list(PROFILES)[1 + seed // 4 % 2]

    result = simulate(plan, policy, check=True, history=history)

    assert not [note for note in result.notes if "stopped" in note]
    alone = simulate_each_waiting_job_alone(seed, tmp_path, policy, result.jobs)
    assert not alone, "these jobs were left waiting, though each can start on this fleet"
    for planned, each in zip(plan.jobs, result.jobs, strict=True):
        assert each.phase in ("Succeeded", "Failed", "Queued")
        assert each.message
        end = result.duration if each.finished_at is None else each.finished_at
        assert sum(each.seconds.values()) == pytest.approx(end - planned.submit_at, abs=1e-3)
        if each.phase == "Succeeded":
            # The modelled program and the core's ledger count work separately.
            assert each.goodput * (end - each.started_at) == pytest.approx(planned.work, abs=1)
    evictions = [each for each in history.decisions if isinstance(each, Evicted)]
    assert len(evictions) == sum(each.preemptions for each in result.jobs)
    swaps = {(each.at, each.job, each.preemptor) for each in evictions}
    assert not [each for each in evictions if (each.at, each.preemptor, each.job) in swaps]
    held = sum(queue.chip_hours for queue in result.queues)
    assert result.fleet.productive_chip_hours <= held + 1e-3
    assert held <= result.fleet.chips * result.duration / 3600 + 1e-3


def with_sharing(scenario: dict[str, Any]) -> dict[str, Any]:
    """The same scenario with a tree of queues, lending limits, past use, services and moves."""
    draw = Random(scenario["seed"])
    queues = scenario["queues"] = [{"name": "top"}, *scenario["queues"]]
    for index, queue in enumerate(queues[1:], 1):
        queue["parent"] = draw.choice([None, *(each["name"] for each in queues[:index] * 2)])
        if draw.random() < 0.3:
            draw.choice([queue, queues[0]])["lendingLimit"] = dict.fromkeys(queue["quota"], 8)
        if draw.random() < 0.2:
            queues[0]["limit"] = dict.fromkeys(queue["quota"], 64)
    accelerators = [each["spec"]["accelerator"] for each in scenario["jobs"]]
    services = [
        {
            "name": f"service-{index}",
            "queue": draw.choice(queues)["name"],
            "accelerator": draw.choice(accelerators),
            "priority": draw.choice([0, 1]),
            "replicas": [{"at": f"{at}m", "count": draw.randint(0, 4)} for at in draw.sample(range(200), 6)],
        }
        for index in range(draw.randint(1, 2))
    ]
    settings = {"duration": "6h", "defragment": True, "fairShare": {"halfLife": "1h"}}
    return {**scenario, **settings, "services": services}


@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_a_random_shared_fleet_settles_and_its_books_add_up(seed: int, tmp_path: Path) -> None:
    written = with_memory(random_scenario(seed)) if seed % 2 else random_scenario(seed)
    plan = scenario_of(tmp_path, **with_sharing(written))

    result = simulate(plan, "sliceway" if seed % 5 else "baseline-tuned", check=True)

    served = 0.0
    for planned, each in zip(plan.services, result.services, strict=True):
        steps = pairwise([*planned.schedule, (result.duration, 0)])
        asked = sum(count * (until - at) for (at, count), (until, _) in steps) / 3600
        assert each.replica_hours + each.missing_replica_hours == pytest.approx(asked, abs=1e-3)
        assert each.missing_replica_hours >= 0
        served += each.replica_hours * each.chips_per_replica
    for planned, each in zip(plan.jobs, result.jobs, strict=True):
        if each.phase == "Succeeded":
            assert each.goodput * (each.finished_at - each.started_at) == pytest.approx(planned.work, abs=1)
    held = sum(queue.chip_hours for queue in result.queues)
    assert result.fleet.productive_chip_hours + served <= held + 1e-3
    assert held <= result.fleet.chips * result.duration / 3600 + 1e-3


def simulate_each_waiting_job_alone(seed: int, folder: Path, policy: str, jobs: list[Any]) -> list[str]:
    """The names of those that start when they have the fleet to themselves, without faults."""
    scenario = {**random_scenario(seed), "events": [], "failures": None}
    waiting = [entry for entry, each in zip(scenario["jobs"], jobs, strict=True) if each.phase == "Queued"]
    alone = (
        simulate(scenario_of(folder, **{**scenario, "jobs": [entry]}), policy).jobs[0] for entry in waiting
    )
    return [each.name for each in alone if each.started_at is not None]


@pytest.mark.parametrize("seed", range(5))
def test_a_random_scenario_repeats_exactly(seed: int, tmp_path: Path) -> None:
    plan = scenario_of(tmp_path, **random_scenario(seed))

    assert to_json(simulate(plan)) == to_json(simulate(plan, check=True, history=History()))
