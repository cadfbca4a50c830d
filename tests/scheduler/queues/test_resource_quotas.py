"""A gang that its namespace's ResourceQuota cannot hold waits, and evicts nobody."""

from sliceway.scheduler import QuotaUsage, ResourceQuota, Scope
from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev
from tests.support.core import Bench, fleet

SLICE = QuotaUsage((("pods", 1000),), priority_class="high")
CAPPED = {"namespace": "capped", "quota_usage": SLICE, "priority": 10}


def limit(bench, pods, used=0, by_others=0, scopes=()):
    amounts = ({"pods": 1000 * each} for each in (pods, used, by_others))
    bench.tell(ev.ResourceQuotasChanged("capped", (ResourceQuota("q", *amounts, scopes),)))


def size(bench, name):
    return len(bench.core.job(name, bench.now).slices)


def full_fleet(slices):
    bench = Bench(fleet("v5e-4", slices))
    for index in range(slices):
        bench.submit(f"low-{index}", "v5e-4")
    return bench


def test_a_gang_waits_until_the_quota_holds_all_of_it():
    bench = full_fleet(3)
    limit(bench, 2)
    bench.submit("gang", "v5e-4", 3, **CAPPED)
    assert not bench.evicted()
    assert bench.why("gang").reason == "Held"
    assert "its pods count 3 of pods, but the ResourceQuota q has 2 left of 2" in bench.why("gang").message

    limit(bench, 3)
    assert bench.running() == {"gang"}


def test_of_two_gangs_that_fit_one_at_a_time_only_one_evicts():
    bench = full_fleet(4)
    limit(bench, 3)
    bench.tell(*(bench.submission(name, "v5e-4", 2, **CAPPED) for name in ("first", "second")))
    assert (size(bench, "first"), size(bench, "second"), len(bench.evicted())) == (2, 0, 2)

    bench.finish("first")
    assert "second" in bench.running()


def test_a_gang_behind_its_quota_reserves_nothing_and_blocks_nobody():
    bench = Bench(fleet("v5e-4", 2))
    limit(bench, 1)
    bench.tell(
        bench.submission("gang", "v5e-4", 2, **CAPPED),
        bench.submission("alike", "v5e-4", 2, **(CAPPED | {"namespace": "free"})),
    )
    assert bench.running() == {"alike"}
    bench.finish("alike")
    bench.submit("small", "v5e-4")
    assert bench.running() == {"small"}


def test_a_jobs_own_pods_count_once_and_it_grows_as_far_as_the_quota_allows():
    bench = Bench(fleet("v5e-4", 6))
    limit(bench, 3, used=1, by_others=1)
    bench.submit("elastic", "v5e-4", 4, min_slices=2, spare_slices=1, **CAPPED)
    assert size(bench, "elastic") == 2
    assert not bench.core.job("elastic", bench.now).spares

    bench.can_save.add("elastic")
    limit(bench, 4, used=3, by_others=1)
    view = bench.core.job("elastic", bench.now)
    assert len(view.slices) + len(view.spares) == 3


def test_an_elastic_gang_evicts_only_for_what_the_quota_holds():
    bench = full_fleet(4)
    limit(bench, 2)
    bench.submit("elastic", "v5e-4", 4, min_slices=2, **CAPPED)
    assert (size(bench, "elastic"), len(bench.evicted())) == (2, 2)


def test_pods_that_are_still_terminating_count_in_every_family():
    bench = Bench(fleet("v5e-4", 1) + fleet("h100-8", 1))
    limit(bench, 1)
    bench.submit("old", "v5e-4", **CAPPED)
    bench.submit("new", "h100-8", **CAPPED)
    bench.ignored.add(act.Release)
    bench.finish("old")
    assert not bench.running()

    [leaving] = bench.core.job("old", bench.now).leaving
    bench.tell(ev.SliceGone("old", leaving.id))
    assert bench.running() == {"new"}


def test_a_quota_for_another_priority_class_does_not_apply():
    bench = Bench(fleet("v5e-4", 1))
    limit(bench, 0, scopes=(Scope("PriorityClass", "In", ("low",)),))
    bench.submit("gang", "v5e-4", **CAPPED)
    assert bench.running() == {"gang"}


def test_a_new_leader_counts_the_slices_that_are_already_held():
    bench = Bench(fleet("v5e-4", 2))
    bench.submit("first", "v5e-4", **CAPPED)
    bench.change_leader()
    limit(bench, 1)
    bench.submit("second", "v5e-4", **CAPPED)
    assert bench.running() == {"first"}
