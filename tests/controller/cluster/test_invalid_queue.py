"""What a new leader makes of a Queue whose spec is invalid."""

from dataclasses import replace

import pytest

from sliceway.controller.cluster.queues import QueueObject, terms_from_status
from sliceway.kube.objects import Metadata
from sliceway.scheduler import QueueSpec
from tests.support.core import Bench, fleet


def terms(status):
    return terms_from_status(QueueObject(Metadata(name="team"), status=status))


def test_its_jobs_keep_the_chips_that_were_within_its_quota():
    bench = Bench(fleet("v5e-4", 2), [QueueSpec("team", {"v5e": 4}), QueueSpec("other", {"v5e": 8})])
    bench.submit("own", "v5e-4", queue="team", priority=1)
    bench.submit("borrowed", "v5e-4", queue="team")
    view = bench.core.queues()["team"]
    found = terms({"used": dict(view.used), "borrowed": dict(view.borrowed)})
    bench.state.quotas.define("team", replace(found, problem="a typo"))
    bench.change_leader()
    bench.submit("first", "v5e-4", queue="other")
    bench.submit("second", "v5e-4", queue="other")
    assert bench.running() == {"own", "first"}


@pytest.mark.parametrize("status", [None, {"used": "all"}, {"used": {"v5e": -4}}, {"used": {"v5e": 10**400}}])
def test_a_missing_or_forged_status_guarantees_nothing(status):
    assert terms(status) == QueueSpec("team")
