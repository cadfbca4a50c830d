"""With the default costs a worker starts in 30 s, or in 15 s from standby, and pods take 60 s."""

from pathlib import Path
from typing import Any

import pytest

from tests.support.scenarios import job, pools, run, spent

CRASH = {"at": "2000s", "crash": {"job": "a"}}
FAULT = {"at": "2000s", "fail": {"job": "a"}, "repair": "1d"}


@pytest.mark.parametrize(
    ("policy", "spec", "event", "restart"),
    [
        ("sliceway", {}, CRASH, 15),
        ("sliceway", {"spareSlices": 1}, FAULT, 15),
        ("sliceway", {"minSlices": 1, "slices": 3}, FAULT, 15),
        ("sliceway", {}, FAULT, 60 + 30),
        ("sliceway", {}, {**CRASH, "at": "394s"}, 30 - 4),
        ("baseline-tuned", {}, CRASH, 30),
    ],
    ids=["crash", "spare", "shrinking", "new pods", "still importing", "baseline"],
)
def test_a_restart_is_quicker_only_if_every_slice_has_a_standby(
    policy: str, spec: dict[str, Any], event: dict[str, Any], restart: int, tmp_path: Path
) -> None:
    standby = job(**{"slices": 2, **spec}, compile={}, recovery={"standby": True})

    result = run(tmp_path, policy, fleet=pools(3), jobs=[standby], events=[event])

    assert spent(result)["starting"] == 60 + 30 + restart


def test_an_attempt_that_ends_before_its_first_step_leaves_no_standby(tmp_path: Path) -> None:
    events = [CRASH, {**CRASH, "at": "2005s"}]

    result = run(tmp_path, fleet=pools(1), jobs=[job(compile={}, recovery={"standby": True})], events=events)

    # The second crash in a row is restarted after a second of back-off.
    assert spent(result)["starting"] == 60 + 30 + 15 - 10 + 1 + 30
