from pathlib import Path

import pytest

from sliceway.simulations.engine.baselines import PROFILES, fill
from sliceway.simulations.results.history import History
from tests.support.scenarios import job, pools, run, spent

SAVES = {"checkpoint": {"interval": "1000s"}}


@pytest.mark.parametrize(
    ("rooms", "count", "taken"),
    [([3, 3, 2, 1], 7, [3, 3, 0, 1]), ([3, 2, 2, 1, 1], 6, [3, 2, 0, 1, 0]), ([5, 4, 2], 3, [0, 3, 0])],
)
def test_best_fit_ends_on_the_tightest_place(rooms: list[int], count: int, taken: list[int]) -> None:
    plan = fill({str(index): (room, 0) for index, room in enumerate(rooms)}, count)

    assert [plan.get(str(index), 0) for index in range(len(rooms))] == taken


@pytest.mark.parametrize(
    ("policy", "starting", "compiling"),
    [("sliceway", 120, 300), ("baseline", 180, 600), ("baseline-tuned", 120, 300)],
)
def test_only_the_plain_baseline_recreates_pods_and_compiles_again(
    policy: str, starting: int, compiling: int, tmp_path: Path
) -> None:
    events = [{"at": "2000s", "crash": {"job": "a"}}]

    seconds = spent(run(tmp_path, policy, fleet=pools(1), jobs=[job(compile={}, **SAVES)], events=events))

    assert (seconds["starting"], seconds["compiling"]) == (starting, compiling)


@pytest.mark.parametrize(("policy", "victim"), [("sliceway", "saves"), ("baseline", "young")])
def test_a_baseline_evicts_the_youngest_whatever_it_loses(policy: str, victim: str, tmp_path: Path) -> None:
    jobs = [job("saves", **SAVES), job("young", submitAt="1m"), job("urgent", submitAt="50m", priority=1)]

    result = run(tmp_path, policy, fleet=pools(2), jobs=jobs)

    assert [each.name for each in result.jobs if each.preemptions] == [victim]


@pytest.mark.parametrize(("policy", "big_starts"), [("sliceway", 3600), ("baseline", 5400)])
def test_a_baseline_reserves_nothing(policy: str, big_starts: int, tmp_path: Path) -> None:
    jobs = [job("first"), job("big", submitAt="1m", slices=2), job("small", submitAt="30m")]

    assert run(tmp_path, policy, fleet=pools(2), jobs=jobs, costs="none").jobs[1].started_at == big_starts


def test_every_policy_meets_the_same_faults(tmp_path: Path) -> None:
    histories = {policy: History() for policy in PROFILES}
    scenario = {
        "duration": "2d",
        "fleet": pools(6),
        "jobs": [job(work=None, slices=4, spareSlices=1, **SAVES)],
    }

    for policy, history in histories.items():
        run(tmp_path, policy, history, failures={"perThousandHostDays": 300}, **scenario)

    assert len(histories["sliceway"].incidents) > 5
    assert all(history.incidents == histories["sliceway"].incidents for history in histories.values())
