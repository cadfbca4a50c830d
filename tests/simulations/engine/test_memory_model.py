"""Runs with in-memory checkpoints whose every second can be worked out by hand."""

from pathlib import Path
from typing import Any

import pytest

from sliceway.simulations.report import tables
from sliceway.simulations.results.schema import Result, Resumes
from tests.support.scenarios import job, pools, run, spent

# Training begins at 0, and copies hold nothing up unless a test says so.
COSTS = {
    **dict.fromkeys(("detect", "podStart", "workerStart", "compile", "checkpoint", "memoryStall"), "0s"),
    **{"restore": "60s", "memoryRestore": "5s", "memorySave": "1s", "step": "10s"},
}


def fail(at: float, *slices: int, repair: str = "1d") -> list[dict[str, Any]]:
    return [{"at": f"{at}s", "fail": {"job": "a", "slice": each}, "repair": repair} for each in slices]


def crash(*times: float) -> list[dict[str, Any]]:
    return [{"at": f"{at}s", "crash": {"job": "a"}} for at in times]


def train(
    folder: Path,
    events: list[dict[str, Any]],
    *,
    policy: str = "sliceway",
    fleet: int = 8,
    memory: dict[str, Any] | None = None,
    costs: dict[str, str] | None = None,
    **spec: Any,
) -> Result:
    """An hour of work on four slices, saved to storage every 1,000 s and to memory at every step."""
    spec = {"slices": 4, "checkpoint": {"interval": "1000s", "memory": memory or {"steps": 1}}, **spec}
    return run(
        folder, policy, fleet=pools(fleet), jobs=[job(**spec)], events=events, costs=COSTS | (costs or {})
    )


@pytest.mark.parametrize(
    ("memory", "costs", "lost"),
    [
        ({"steps": 1}, {}, 17),  # the copy of 1,500 overlaps the step that is under way
        ({"steps": 1, "mode": "Blocking"}, {"memorySave": "0s"}, 7),
        ({"steps": 40}, {}, 307),
        ({"interval": "398s"}, {}, 307),  # rounded to 40 steps
        ({"steps": 5}, {"memorySave": "25s"}, 57),  # the copy of 1,500 would overlap three steps
    ],
)
def test_a_lost_slice_costs_the_steps_since_the_newest_sealed_copy(
    memory: dict[str, Any], costs: dict[str, str], lost: int, tmp_path: Path
) -> None:
    result = train(tmp_path, fail(1507, 1), memory=memory, costs=costs)

    assert spent(result) == {"productive": 3600, "lost": lost, "restoring": 5}
    assert result.jobs[0].resumed_from == Resumes(memory=1)


@pytest.mark.parametrize(
    ("memory", "costs", "saving"),
    [
        ({"steps": 1}, {"memoryStall": "0.1s"}, 360 * 0.1),
        ({"steps": 4, "mode": "Blocking"}, {}, 90 * 1),
        ({"steps": 1}, {"memorySave": "12s"}, 360 * 2),  # each copy waits for the last
        ({"steps": 1}, {"checkpoint": "5s"}, 3 * 5),
    ],
)
def test_copies_and_saves_to_storage_are_both_paid_for(
    memory: dict[str, Any], costs: dict[str, str], saving: float, tmp_path: Path
) -> None:
    result = train(tmp_path, [], memory=memory, costs=costs)

    assert spent(result) == pytest.approx({"productive": 3600, "saving": saving})


@pytest.mark.parametrize(
    ("slices", "events", "resumes", "lost"),
    [
        (1, crash(1507), Resumes(memory=1), 17),
        (1, fail(1507, 0), Resumes(storage=1), 507),
        (4, fail(1507, 0, 2), Resumes(memory=1), 17),
        (4, fail(1507, 1, 2), Resumes(storage=1), 507),  # slice 2 kept the local state of slice 1
        (4, fail(1507, 0, 1, 2, 3), Resumes(storage=1), 507),
        (4, fail(507, 0, 1, 2, 3), Resumes(start=1), 507),
        (4, fail(1507, 1) + fail(1509, 2), Resumes(memory=1, storage=1), 507),  # during the fetch
        (4, fail(1507, 1) + fail(1515, 2), Resumes(memory=2), 17 + 3),  # after it
        (4, fail(1507, 1) + fail(1612, 1, 2), Resumes(memory=1, storage=1), 507 + 100),
    ],
    ids=range(9),
)
def test_a_fault_that_takes_every_copy_of_something_goes_back_to_storage(
    slices: int, events: list[dict[str, Any]], resumes: Resumes, lost: int, tmp_path: Path
) -> None:
    result = train(tmp_path, events, slices=slices)

    assert result.jobs[0].resumed_from == resumes
    assert (spent(result)["lost"], spent(result)["productive"]) == (lost, 3600)


def test_storage_is_used_when_it_is_newer_than_memory(tmp_path: Path) -> None:
    result = train(tmp_path, fail(1107, 1), memory={"steps": 40})

    assert (result.jobs[0].resumed_from, spent(result)["lost"]) == (Resumes(storage=1), 107)


def test_two_crashes_just_after_resuming_from_memory_go_back_to_storage(tmp_path: Path) -> None:
    result = train(tmp_path, crash(1507, 1509, 1513), recovery={"maxRestarts": 9})

    assert (result.jobs[0].resumed_from, spent(result)["lost"]) == (Resumes(memory=2, storage=1), 507)


def test_memory_works_without_storage(tmp_path: Path) -> None:
    result = train(tmp_path, fail(1507, 1), checkpoint={"memory": {"steps": 1}}, costs={"checkpoint": "5s"})

    assert spent(result) == {"productive": 3600, "lost": 17, "restoring": 5}


def test_a_gang_shrinks_and_grows_from_memory_and_needs_no_local_state_for_it(tmp_path: Path) -> None:
    result = train(tmp_path, fail(1507, 1, 2, repair="207s"), fleet=4, minSlices=2)

    # At half speed from 1,512, steps take 20 s. It grows at 1,732, when a copy is sealed one step behind.
    assert result.jobs[0].resumed_from == Resumes(memory=2)
    assert spent(result) == {"productive": 3600 + 200 / 2, "lost": 17 + 20, "restoring": 10}


def test_each_job_learns_its_own_interval_from_what_its_copies_cost(tmp_path: Path) -> None:
    def saving(**modes: str) -> float:
        jobs = [
            job(name, "1d", checkpoint={"interval": "10m", "memory": {"mode": mode}})
            for name, mode in modes.items()
        ]
        costs = COSTS | {"memoryStall": "10ms"}
        return spent(
            run(tmp_path, fleet=pools(2), jobs=jobs, failures={"perThousandHostDays": 20}, costs=costs)
        )["saving"]

    assert saving(a="Overlapped", b="Blocking") == pytest.approx(saving(a="Overlapped"), rel=0.05)


def test_an_evicted_job_loses_its_copies_with_its_pods_and_resumes_from_its_last_save(tmp_path: Path) -> None:
    jobs = [job(checkpoint={"interval": "1000s", "memory": {}}), job("b", "1m", submitAt="1507s", priority=1)]

    result = run(tmp_path, fleet=pools(1), jobs=jobs, costs=COSTS)

    assert (result.jobs[0].resumed_from, result.jobs[1].started_at) == (Resumes(storage=1), 1510)
    assert "lost" not in spent(result)


@pytest.mark.parametrize("fleet", [8, 4], ids=["a slice is free", "it is requeued"])
def test_the_tuned_baseline_gets_the_same_tier_and_keeps_it_without_pods(fleet: int, tmp_path: Path) -> None:
    result = train(tmp_path, fail(1507, 1), policy="baseline-tuned", fleet=fleet)

    assert (result.jobs[0].resumed_from, spent(result)["lost"]) == (Resumes(memory=1), 17)


def test_the_plain_baseline_saves_to_storage_at_the_best_interval_instead(tmp_path: Path) -> None:
    result = train(tmp_path, fail(1507, 1), policy="baseline")

    # Saves that cost nothing are made every 30 s.
    assert (result.jobs[0].resumed_from, spent(result)["lost"]) == (Resumes(storage=1), 7)


def test_the_summary_says_where_attempts_resumed_from_and_which_costs_it_assumed(tmp_path: Path) -> None:
    result = train(tmp_path, fail(1507, 1) + fail(2507, 1, 2))

    rows = dict(tables.outcome_table([result]).rows)
    assert (rows["resumed from memory"], rows["resumed from storage"]) == ("1", "1")
    assert "memoryRestore 5s, step 10s." in tables.assumptions(result.costs)
