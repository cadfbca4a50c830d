"""Services beside training, and moves, as a scenario sees them."""

from pathlib import Path
from typing import Any

import pytest

from sliceway.api.errors import InputError
from tests.support.scenarios import job, pools, run, scenario_of

PEAK = [{"at": "0s", "count": 1}, {"at": "1h", "count": 3}, {"at": "2h", "count": 1}]


def service(**fields: Any) -> dict[str, Any]:
    return {"name": "chat", "queue": "serving", "accelerator": "v5e-16", **fields}


def shared_fleet(**fields: Any) -> dict[str, Any]:
    return {
        "duration": "3h",
        "costs": "none",
        "fleet": pools(4),
        "queues": [{"name": "serving", "quota": {"v5e": 48}}],
        "services": [service(replicas=PEAK)],
        "jobs": [job("train", None, slices=3, minSlices=1, checkpoint={"interval": "25m"}, submitAt="1s")],
        **fields,
    }


def test_an_elastic_job_yields_at_a_peak_and_grows_back(tmp_path: Path) -> None:
    result = run(tmp_path, **shared_fleet())

    [chat], [train] = result.services, result.jobs
    assert (chat.replica_hours, chat.missing_replica_hours) == pytest.approx((5, 0))
    assert (train.preemptions, train.seconds["lost"]) == (0, 0)
    # Of 7 idle slice-hours, it misses 2 slices for the 5 minutes of growDelay.
    assert result.trained_share == pytest.approx((7 - 2 * 5 / 60) / 7, abs=1e-3)


def test_a_baseline_evicts_the_whole_job(tmp_path: Path) -> None:
    result = run(tmp_path, "baseline-tuned", **shared_fleet())

    assert (result.served_share, result.jobs[0].preemptions) == (1, 1)
    assert result.jobs[0].seconds["lost"] == pytest.approx(600, abs=2)


def test_replicas_that_find_no_chips_are_missing(tmp_path: Path) -> None:
    result = run(tmp_path, **shared_fleet(fleet=pools(2), jobs=[]))

    [chat] = result.services
    assert (chat.replica_hours, chat.missing_replica_hours, result.served_share) == (4, 1, 0.8)


def test_a_replica_is_replaced_when_its_host_fails(tmp_path: Path) -> None:
    (tmp_path / "faults.csv").write_text("host,start,end\nany,1800,5400\n")
    changes = {"fleet": pools(1), "jobs": [], "services": [service(replicas=1)]}

    [chat] = run(tmp_path, **shared_fleet(**changes, failures={"trace": "faults.csv"})).services

    assert (chat.replica_hours, chat.missing_replica_hours) == pytest.approx((2, 1))


def test_a_trace_of_requests_scales_up_at_once_and_down_after_a_delay(tmp_path: Path) -> None:
    quiet = [f"2023-11-16 18:00:{second:02}.6805900,9" for second in range(30)]
    burst = [f"2023-11-16 18:01:{10 + index // 5}.0000000,9" for index in range(150)]
    (tmp_path / "requests.csv").write_text("\n".join(["TIMESTAMP,ContextTokens", *burst, *quiet]))
    trace = {"file": "requests.csv", "requestsPerSecond": 1}

    [chat] = scenario_of(tmp_path, **shared_fleet(services=[service(trace=trace)])).services

    assert chat.schedule == [(0, 1), (120, 3), (420, 1)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"duration": None, "jobs": []}, "needs a duration"),
        ({"services": [service()]}, "either replicas or trace"),
        ({"services": [service(replicas=1)] * 2}, "used twice"),
        ({"services": [service(replicas=1, queue="typo")]}, "not one of the `queues`"),
        ({"services": [service(replicas=PEAK * 2)]}, "two counts at"),
        ({"services": [service(replicas=10**6)]}, "100,?000"),
        ({"queues": [{"name": "serving", "parent": "serving"}]}, "cycle"),
        ({"queues": [{"name": "serving", "parent": "typo"}]}, "typo, does not exist"),
    ],
)
def test_a_mistake_is_refused(changes: dict[str, Any], message: str, tmp_path: Path) -> None:
    with pytest.raises(InputError, match=message):
        scenario_of(tmp_path, **shared_fleet(**changes))


@pytest.mark.parametrize(("policy", "moves"), [("sliceway", 1), ("baseline-tuned", 0)])
def test_only_sliceway_moves_a_job_to_make_room(policy: str, moves: int, tmp_path: Path) -> None:
    halves = {"left": "5h", "filler": "10m", "right": "5h"}
    jobs = [job(name, work, "h100-4", checkpoint={"interval": "1h"}) for name, work in halves.items()]
    jobs.append(job("large", "1h", "h100-8", submitAt="30m"))

    result = run(tmp_path, policy, fleet=pools(2, "h100-8"), jobs=jobs, defragment=True)

    assert sum(each.moves for each in result.jobs) == moves
    assert (result.jobs[-1].wait < 60) == bool(moves)
    assert not any(each.seconds["lost"] or each.preemptions for each in result.jobs)
